//! One session's feed of events.
//!
//! A feed numbers its events and keeps the latest in a ring. Watchers pull at their own pace and
//! hold only a cursor, so a slow one costs nothing; one that falls off the ring gets a snapshot. The
//! ring and the live part of the snapshot share a lock, so the events after a snapshot's cursor are
//! exactly those that the snapshot lacks.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};

use gateway_domain::{
    entry::{Entry, EntryBody},
    session::{RunScope, SessionIdentity, SessionState},
};
use outrigger_protocol::{
    control::{self, Progress, Reply, Snapshot, ToolOutput, event::Event},
    ids::random_bytes,
    tool_display::ToolDisplayLookup,
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::{
    Phase,
    live::LiveState,
    ring::{BURST, EventRing, FeedCursor},
    view,
};

/// One read ends with the event that takes it past this size.
const BATCH_BYTES: usize = 512 << 10;

/// A handle on one session's events. Clones share them.
#[derive(Clone)]
pub struct Feed {
    /// Random, so that a cursor from an earlier process is not taken for one of this feed's.
    id: u64,
    state: Arc<Mutex<FeedState>>,
    published: watch::Sender<()>,
    tool_display: ToolDisplayLookup,
}

/// What a watcher gets from [`Feed::read`], with the cursor for its next read.
pub enum FeedRead {
    /// The events after the cursor, possibly none.
    Events(Vec<control::Event>, FeedCursor),
    /// The cursor is unknown or too old. The caller adds the stored entries, up to the session's
    /// `last_entry`.
    Snapshot(Box<Snapshot>, FeedCursor),
}

#[derive(Default)]
struct FeedState {
    ring: EventRing,
    live: LiveState,
    /// Whether a task is waiting to trim the ring after a burst.
    is_trim_scheduled: bool,
}

impl Feed {
    /// A feed with no events, for a session in this state.
    pub fn new(
        identity: &SessionIdentity,
        session: &SessionState,
        tool_display: ToolDisplayLookup,
    ) -> Self {
        let mut state = FeedState::default();
        state.live.session = view::session(identity, session);
        state.live.follow(session);
        Self {
            id: u64::from_le_bytes(random_bytes()),
            state: Arc::new(Mutex::new(state)),
            published: watch::Sender::new(()),
            tool_display,
        }
    }

    /// Publishes a committed change: its entries, and then the session's view if that has changed.
    pub fn committed(&self, view: control::Session, state: &SessionState, entries: &[Arc<Entry>]) {
        let has_reply = entries
            .iter()
            .any(|entry| matches!(entry.body, EntryBody::Assistant(_)));
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| view::entry(entry, self.tool_display))
            .collect();

        self.publish(|FeedState { ring, live, .. }| {
            if live.model_call != state.calling() {
                let partial_reply = std::mem::take(&mut live.partial_reply);
                if !has_reply && partial_reply != Reply::default() {
                    ring.push(Event::ReplyDropped(true));
                }
            }
            live.follow(state);

            for entry in entries {
                ring.push(Event::Entry(Box::new(entry)));
            }
            if live.session != view {
                live.session = view.clone();
                ring.push(Event::Session(Box::new(view)));
            }
        });
    }

    /// Publishes more of a reply, unless its model call has ended.
    pub fn delta(&self, call: &RunScope, delta: Reply) {
        self.publish(|FeedState { ring, live, .. }| {
            if live.model_call == Some(*call) {
                live.partial_reply.text += &delta.text;
                live.partial_reply.thinking += &delta.thinking;
                ring.push(Event::Delta(delta));
            }
        });
    }

    /// Publishes that a tool call has started or printed more, unless it has a result already.
    pub fn tool_output(&self, output: ToolOutput) {
        self.publish(|FeedState { ring, live, .. }| {
            if live.add_tool_output(&output) {
                ring.push(Event::ToolOutput(output));
            }
        });
    }

    /// Publishes that a running tool call has ended. Its result follows as an entry.
    pub fn tool_end(&self, call_id: String) {
        self.publish(|FeedState { ring, live, .. }| {
            if live.end_tool(&call_id) {
                ring.push(Event::ToolEnd(call_id));
            }
        });
    }

    /// Publishes what is under way, in place of any earlier phase.
    pub fn progress(&self, progress: Progress) {
        self.publish(|FeedState { ring, live, .. }| {
            live.progress = Some(progress.clone());
            ring.push(Event::Progress(progress));
        });
    }

    /// Starts a phase that counts no bytes. `detail` is a line for people, and may be empty.
    pub fn phase(&self, phase: Phase, detail: impl Into<String>) {
        self.progress(Progress {
            phase: phase.word().into(),
            detail: detail.into(),
            done: 0,
            total: 0,
        });
    }

    /// Ends the phase under way, if there is one.
    pub fn end_phase(&self) {
        self.publish(FeedState::end_phase);
    }

    /// Ends this phase, unless another has taken its place.
    pub fn end_phase_if(&self, phase: Phase) {
        self.publish(|state| {
            let current = state.live.progress.as_ref();
            if current.is_some_and(|progress| progress.phase == phase.word()) {
                state.end_phase();
            }
        });
    }

    /// A receiver that changes whenever there may be more to read.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    /// The cursor of a watcher that has seen every event so far.
    pub fn cursor(&self) -> FeedCursor {
        self.state.lock().ring.end()
    }

    /// A cursor as clients get it. Only this feed's [`Self::parse`] accepts the text.
    pub fn format(&self, cursor: FeedCursor) -> String {
        format!("{:x}-{}", self.id, cursor.0)
    }

    /// The cursor that this text stands for, if this feed made it.
    pub fn parse(&self, text: &str) -> Option<FeedCursor> {
        let (_, number) = text.split_once('-')?;
        let cursor = FeedCursor(number.parse().ok()?);
        if self.format(cursor) == text {
            Some(cursor)
        } else {
            None
        }
    }

    /// The next batch of events, or a snapshot if there is no cursor or the ring has moved past it.
    pub fn read(&self, after: Option<FeedCursor>) -> FeedRead {
        let state = self.state.lock();
        if let Some(cursor) = after
            && let Some(batch) = self.read_batch(&state.ring, cursor)
        {
            return batch;
        }
        FeedRead::Snapshot(Box::new(state.live.snapshot()), state.ring.end())
    }

    fn read_batch(&self, ring: &EventRing, mut cursor: FeedCursor) -> Option<FeedRead> {
        let mut events = Vec::new();
        let mut bytes = 0;
        for kept in ring.after(cursor)? {
            cursor = kept.cursor;
            events.push(control::Event {
                cursor: self.format(cursor),
                event: Some(kept.event.clone()),
            });
            bytes += kept.bytes;
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Some(FeedRead::Events(events, cursor))
    }

    /// Runs an edit under the lock, and wakes the watchers if it pushed any event.
    fn publish(&self, edit: impl FnOnce(&mut FeedState)) {
        let mut state = self.state.lock();
        let end_before = state.ring.end();
        edit(&mut state);
        let has_grown = state.ring.end() != end_before;

        if state.ring.is_swollen() && !state.is_trim_scheduled {
            state.is_trim_scheduled = true;
            tokio::spawn(trim_after_burst(Arc::downgrade(&self.state)));
        }
        drop(state);

        if has_grown {
            self.published.send_replace(());
        }
    }
}

impl FeedState {
    fn end_phase(&mut self) {
        if self.live.progress.take().is_some() {
            self.ring.push(Event::Progress(Progress::default()));
        }
    }
}

/// Frees what a burst took. Otherwise only the next event would, however long the session idles.
async fn trim_after_burst(state: Weak<Mutex<FeedState>>) {
    loop {
        tokio::time::sleep(BURST.age).await;
        let Some(state) = state.upgrade() else { return };

        let mut state = state.lock();
        state.ring.trim(Instant::now());
        if !state.ring.is_swollen() {
            state.ring.shrink();
            state.is_trim_scheduled = false;
            return;
        }
    }
}
