//! The frames that the Gateway sends on a tab's socket, and how a view queues them.

use std::time::Duration;

use serde::Serialize;
use tokio::sync::{mpsc, watch};

use crate::patch::DomPatch;

/// One message to a tab. `assets/socket.js` reads it.
#[derive(Default, Serialize)]
pub struct TabFrame {
    pub patches: Vec<DomPatch>,
    /// The page that the patches are for. The tab drops those of a page that it has left.
    pub view: Option<u64>,
    /// The id of the action that this frame answers.
    pub reply: Option<u64>,
    /// Why that action failed.
    pub error: Option<String>,
    /// In a heartbeat, the version of the assets.
    pub version: Option<&'static str>,
}

/// A view's connection to its tab.
pub struct ViewSender {
    /// `None` for the sidebar, which belongs to no one page.
    view: Option<u64>,
    frames: mpsc::Sender<TabFrame>,
    action_ended: watch::Receiver<()>,
}

impl ViewSender {
    pub fn new(
        view: Option<u64>,
        frames: mpsc::Sender<TabFrame>,
        action_ended: watch::Receiver<()>,
    ) -> Self {
        Self {
            view,
            frames,
            action_ended,
        }
    }

    /// Sends the patches as one frame, when the tab's queue has room. With none, it sends nothing.
    pub async fn send(&self, patches: impl IntoIterator<Item = DomPatch>) {
        let patches: Vec<_> = patches.into_iter().collect();
        if patches.is_empty() {
            return;
        }
        let frame = TabFrame {
            patches,
            view: self.view,
            ..TabFrame::default()
        };
        // A closed queue means that this view is about to be aborted.
        self.frames.send(frame).await.ok();
    }

    /// Waits until one of the tab's actions ends, which has probably changed the page, or for
    /// `timeout`. Says whether an action has ended.
    pub async fn wait_for_action(&mut self, timeout: Duration) -> bool {
        let waited = tokio::time::timeout(timeout, self.action_ended.changed()).await;
        matches!(waited, Ok(Ok(())))
    }
}
