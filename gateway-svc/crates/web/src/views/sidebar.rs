//! The sidebar: the list of sessions, which is read when one changes, and the Gateway's load.

use std::{sync::Arc, time::Duration};

use gateway_ops::Ops;
use outrigger_protocol::control::ListSessionsRequest;

use super::POLL_INTERVAL;
use crate::{frame::ViewSender, patch::SentRegions, render::sidebar};

/// However busy the sessions are, the list is read at most this often.
const MIN_LIST_INTERVAL: Duration = Duration::from_millis(200);

pub async fn show_sidebar(ops: Arc<Ops>, search: String, limit: u32, sender: ViewSender) {
    let request = ListSessionsRequest {
        limit,
        search: search.trim().into(),
        page: String::new(),
    };
    let mut watcher = ops.watch_session_list();
    let mut regions = SentRegions::default();
    let mut is_list_stale = true;
    loop {
        let mut patches = Vec::new();
        patches.extend(regions.update("gateway", sidebar::gateway_load(&ops.gateway())));
        if is_list_stale {
            watcher.mark_seen();
            let listed = ops.list_sessions(request.clone()).await;
            is_list_stale = listed.is_err();
            let html = match listed {
                Ok(listed) => sidebar::session_list(&listed, &request),
                Err(error) => sidebar::failure(&error),
            };
            patches.extend(regions.update("sessions", html));
        }
        sender.send(patches).await;

        tokio::time::sleep(MIN_LIST_INTERVAL).await;
        let change = tokio::time::timeout(POLL_INTERVAL, watcher.changed()).await;
        if change.is_ok() {
            is_list_stale = true;
        }
    }
}
