//! A watcher that records every event of a session, and resumes from its cursor after any break.

use std::time::Duration;

use outrigger_protocol::control::{self, Event, Session, WatchRequest, event};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::Rig;

/// It hangs up after this many batches, so that resuming is tested where nothing breaks, too.
const BATCHES_PER_CONNECTION: usize = 25;
const REDIAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Log {
    pub events: Vec<Event>,
    /// The session as the events last showed it.
    pub view: Option<Session>,
}

pub struct Watcher {
    pub log: watch::Receiver<Log>,
    _task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub fn start(rig: &Rig, session: &str, cursor: String) -> Self {
        let (sender, log) = watch::channel(Log::default());
        let mut client = rig.sessions();
        let mut request = WatchRequest {
            session: session.into(),
            cursor,
        };
        let task = tokio::spawn(async move {
            loop {
                let Ok(mut batches) = client.watch(request.clone()).await else {
                    tokio::time::sleep(REDIAL).await;
                    continue;
                };
                for _ in 0..BATCHES_PER_CONNECTION {
                    let Ok(Some(control::WatchResponse { events })) =
                        batches.get_mut().message().await
                    else {
                        break;
                    };
                    request.cursor = events
                        .last()
                        .expect("a batch holds an event")
                        .cursor
                        .clone();
                    sender.send_modify(|log| events.into_iter().for_each(|event| log.push(event)));
                }
            }
        });
        Self {
            log,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

impl Log {
    fn push(&mut self, event: Event) {
        self.view = view(&event).cloned().or(self.view.take());
        self.events.push(event);
    }
}

/// The session, if this event shows it.
pub fn view(event: &Event) -> Option<&Session> {
    match event.event.as_ref()? {
        event::Event::Snapshot(snapshot) => snapshot.session.as_ref(),
        event::Event::Session(session) => Some(session),
        _ => None,
    }
}
