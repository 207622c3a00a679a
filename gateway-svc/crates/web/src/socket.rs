//! One browser tab's WebSocket. `assets/socket.js` is the other half.
//!
//! Views wait for room in a short queue, and pull their events only then, so a stalled tab costs no
//! more than a few frames.

use std::{sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use gateway_ops::Error;
use serde::Deserialize;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, watch},
    time::MissedTickBehavior,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    action::UiAction,
    advice, assets,
    frame::{TabFrame, ViewSender},
    login::Login,
    patch::DomPatch,
    perform::perform,
    state::WebState,
    views,
};

/// Room for the longest message with its images. `assets/socket.js` refuses a larger one, and says
/// why.
const MAX_REQUEST_BYTES: usize = 48 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;
const MAX_QUEUED_FRAMES: usize = 2;
/// Heartbeats keep proxies from closing the socket, and let the tab notice a dead one.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);

/// One message from a tab.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum TabRequest {
    /// Show the page at `url` in place of the present one. Its frames carry `view`.
    Open { view: u64, url: String },
    /// Show these sessions in the sidebar.
    List { search: String, limit: u32 },
    /// Carry out an action. Its reply carries `id`.
    Act { id: u64, action: UiAction },
}

/// What the Gateway keeps for one tab. Dropping it ends the tab's views, but not its actions.
struct BrowserTab {
    state: Arc<WebState>,
    login: Login,
    frames: mpsc::Sender<TabFrame>,
    action_ended: watch::Sender<()>,
    page_view: Option<AbortOnDropHandle<()>>,
    sidebar_view: Option<AbortOnDropHandle<()>>,
}

/// Returns when the tab has gone, or its login has ended.
pub async fn serve(
    state: Arc<WebState>,
    login: Login,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_message_size(Some(MAX_REQUEST_BYTES))
        .max_frame_size(Some(MAX_REQUEST_BYTES));
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;

    let (frames, mut queue) = mpsc::channel(MAX_QUEUED_FRAMES);
    let mut revocations = state.logins.revocations();
    let mut tab = BrowserTab {
        state,
        login,
        frames,
        action_ended: watch::Sender::new(()),
        page_view: None,
        sidebar_view: None,
    };
    let mut heartbeat = tokio::time::interval(HEARTBEAT_INTERVAL);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);

    loop {
        // Each arm gives the frame to send, or `None` to close the socket.
        let frame = tokio::select! {
            biased;
            _ = revocations.changed() => tab.heartbeat_if_signed_in().await,
            _ = heartbeat.tick() => tab.heartbeat_if_signed_in().await,
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => match tab.start_request(&text) {
                    Some(refusal) => Some(refusal),
                    None => continue,
                },
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => None,
            },
            frame = queue.recv() => frame,
        };
        let Some(json) = frame.and_then(|frame| serde_json::to_string(&frame).ok()) else {
            break;
        };
        if socket.send(Message::text(json)).await.is_err() {
            return;
        }
    }
    socket.close(None).await.ok();
}

impl BrowserTab {
    async fn heartbeat_if_signed_in(&self) -> Option<TabFrame> {
        let is_valid = self
            .state
            .logins
            .is_valid(&self.login)
            .await
            .unwrap_or(false);
        if !is_valid {
            return None;
        }
        Some(TabFrame {
            version: Some(&assets::VERSION),
            ..TabFrame::default()
        })
    }

    /// Starts what a request asks for. Gives a frame only if the request is refused.
    fn start_request(&mut self, json: &str) -> Option<TabFrame> {
        let request = match serde_json::from_str(json) {
            Ok(request) => request,
            Err(error) => return Some(unreadable_request(&error)),
        };
        let ops = self.state.ops.clone();
        ops.reload_config();
        match request {
            TabRequest::Open { view, url } => {
                let page = views::show_page(ops, url, self.view_sender(Some(view)));
                self.page_view = Some(AbortOnDropHandle::new(tokio::spawn(page)));
            }
            TabRequest::List { search, limit } => {
                let sidebar = views::show_sidebar(ops, search, limit, self.view_sender(None));
                self.sidebar_view = Some(AbortOnDropHandle::new(tokio::spawn(sidebar)));
            }
            TabRequest::Act { id, action } => {
                if let Err(error) = self.start_action(id, action) {
                    return Some(reply_frame(id, Err(error)));
                }
            }
        }
        None
    }

    fn view_sender(&self, view: Option<u64>) -> ViewSender {
        ViewSender::new(view, self.frames.clone(), self.action_ended.subscribe())
    }

    /// The action runs to its end, even if the tab is closed meanwhile.
    fn start_action(&self, id: u64, action: UiAction) -> Result<(), Error> {
        let permit = self.state.admit_action()?;
        let state = self.state.clone();
        let login = self.login.clone();
        let frames = self.frames.clone();
        let action_ended = self.action_ended.clone();
        self.state.spawn(async move {
            let result = perform(action, &state, login).await;
            // Loading a fragment changes nothing, so the views need not read their pages again.
            let is_loaded_fragment = matches!(result, Ok(Some(DomPatch::Here { .. })));
            if !is_loaded_fragment {
                action_ended.send_replace(());
            }
            frames.send(reply_frame(id, result)).await.ok();
            drop(permit);
        });
        Ok(())
    }
}

fn unreadable_request(error: &serde_json::Error) -> TabFrame {
    let text = format!("The Gateway cannot read that ({error}). Reload the page.");
    TabFrame {
        patches: vec![DomPatch::toast(text)],
        ..TabFrame::default()
    }
}

fn reply_frame(action_id: u64, result: Result<Option<DomPatch>, Error>) -> TabFrame {
    let mut frame = TabFrame {
        reply: Some(action_id),
        ..TabFrame::default()
    };
    match result {
        Ok(patch) => frame.patches.extend(patch),
        Err(error) => frame.error = Some(advice::explain(&error)),
    }
    frame
}
