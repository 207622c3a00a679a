//! One tab's WebSocket. `assets/socket.js` is the other half.
//!
//! Views wait for room in a short queue, and pull their events only then, so a stalled tab costs a few frames.

use std::{sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, watch},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::task::AbortOnDropHandle;

use super::{MAX_ACTIONS, Shared, action::Action, assets, login::Login, patch::Patch, views};
use gateway_ops::Error;

/// Room for the longest message with its images. `assets/socket.js` refuses a larger one with an explanation.
const MAX_REQUEST_BYTES: usize = 48 << 20;
const READ_BUFFER: usize = 8 << 10;
const QUEUED_FRAMES: usize = 2;
/// Keeps proxies from closing the socket, and lets the tab notice a dead one.
const HEARTBEAT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Request {
    /// Show this page. Its frames carry `view`, so that the tab can drop those of a page that it has left.
    Open {
        view: u64,
        url: String,
    },
    List {
        search: String,
        limit: u32,
    },
    Act {
        id: u64,
        action: Action,
    },
}

#[derive(Default, Serialize)]
struct Frame {
    patches: Vec<Patch>,
    view: Option<u64>,
    /// The action that this answers, and why it failed.
    reply: Option<u64>,
    error: Option<String>,
    /// In a heartbeat: the version of the assets.
    version: Option<&'static str>,
}

/// A view's way to its tab.
pub struct Out {
    view: Option<u64>,
    frames: mpsc::Sender<Frame>,
    acted: watch::Receiver<()>,
}

impl Out {
    pub async fn send(&self, patches: impl IntoIterator<Item = Patch>) {
        let patches: Vec<_> = patches.into_iter().collect();
        if !patches.is_empty() {
            // A closed queue means that this view is about to be aborted.
            self.frames
                .send(Frame {
                    patches,
                    view: self.view,
                    ..Frame::default()
                })
                .await
                .ok();
        }
    }

    /// Waits this long, or until one of the tab's actions has ended, since that has probably changed the page.
    /// Says whether one has.
    pub async fn pause(&mut self, longest: Duration) -> bool {
        matches!(
            tokio::time::timeout(longest, self.acted.changed()).await,
            Ok(Ok(()))
        )
    }
}

struct Tab {
    shared: Arc<Shared>,
    login: Login,
    frames: mpsc::Sender<Frame>,
    acted: watch::Sender<()>,
    page: Option<AbortOnDropHandle<()>>,
    list: Option<AbortOnDropHandle<()>>,
}

/// Returns when the tab has gone, or its login has ended.
pub async fn serve(shared: Arc<Shared>, login: Login, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let limit = Some(MAX_REQUEST_BYTES);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .max_message_size(limit)
        .max_frame_size(limit);
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
    let (frames, mut queue) = mpsc::channel(QUEUED_FRAMES);
    let mut revoked = shared.logins.revocations();
    let mut tab = Tab {
        shared,
        login,
        frames,
        acted: watch::Sender::new(()),
        page: None,
        list: None,
    };
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            biased;
            _ = revoked.changed() => tab.heartbeat().await,
            _ = heartbeat.tick() => tab.heartbeat().await,
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => match tab.handle(&text) {
                    None => continue,
                    refusal => refusal,
                },
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => None,
            },
            frame = queue.recv() => frame,
        };
        let Some(text) = frame.and_then(|frame| serde_json::to_string(&frame).ok()) else {
            break;
        };
        if socket.send(Message::text(text)).await.is_err() {
            return;
        }
    }
    socket.close(None).await.ok();
}

impl Tab {
    /// `None` once the login has ended.
    async fn heartbeat(&self) -> Option<Frame> {
        let valid = self
            .shared
            .logins
            .is_valid(&self.login)
            .await
            .unwrap_or(false);
        valid.then(|| Frame {
            version: Some(&assets::VERSION),
            ..Frame::default()
        })
    }

    /// Starts what a request asks for. Gives a frame if it is refused.
    fn handle(&mut self, text: &str) -> Option<Frame> {
        let out = |view| Out {
            view,
            frames: self.frames.clone(),
            acted: self.acted.subscribe(),
        };
        let ops = self.shared.ops.clone();
        match serde_json::from_str(text) {
            Ok(Request::Open { view, url }) => {
                self.page = Some(AbortOnDropHandle::new(tokio::spawn(views::page(
                    ops,
                    url,
                    out(Some(view)),
                ))));
            }
            Ok(Request::List { search, limit }) => {
                self.list = Some(AbortOnDropHandle::new(tokio::spawn(views::list(
                    ops,
                    search,
                    limit,
                    out(None),
                ))));
            }
            Ok(Request::Act { id, action }) => {
                return self
                    .act(id, action)
                    .err()
                    .map(|error| reply(id, Err(error)));
            }
            Err(error) => {
                let patches = vec![Patch::toast(format!(
                    "The Gateway cannot read that ({error}). Reload the page."
                ))];
                return Some(Frame {
                    patches,
                    ..Frame::default()
                });
            }
        }
        None
    }

    /// Runs an action to its end, even if the tab is closed meanwhile.
    fn act(&self, id: u64, action: Action) -> Result<(), Error> {
        let full = |_| {
            Error::Limit(format!(
                "{MAX_ACTIONS} actions are under way; wait for some to end"
            ))
        };
        let place = self
            .shared
            .actions
            .clone()
            .try_acquire_owned()
            .map_err(full)?;
        let shared = self.shared.clone();
        let login = self.login.clone();
        let frames = self.frames.clone();
        let acted = self.acted.clone();
        self.shared.spawn(async move {
            let result = action.run(&shared, login).await;
            if !matches!(result, Ok(Some(Patch::Here { .. }))) {
                acted.send_replace(());
            }
            frames.send(reply(id, result)).await.ok();
            drop(place);
        });
        Ok(())
    }
}

fn reply(id: u64, result: Result<Option<Patch>, Error>) -> Frame {
    match result {
        Ok(patch) => Frame {
            reply: Some(id),
            patches: patch.into_iter().collect(),
            ..Frame::default()
        },
        Err(error) => Frame {
            reply: Some(id),
            error: Some(super::render::sentence(&error)),
            ..Frame::default()
        },
    }
}
