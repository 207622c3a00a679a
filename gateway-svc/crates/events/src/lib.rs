//! Fan-out to watchers.
//!
//! A session's feed numbers its events and keeps the latest in a ring. Watchers pull at their own pace and hold only
//! a cursor, so a slow one costs nothing; one that falls off the ring gets a snapshot. The feed also holds the live
//! part of that snapshot, under the same lock as the ring, which is what makes the two meet exactly.

#[cfg(test)]
mod tests;
pub mod view;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use outrigger_protocol::{
    control::{self, Progress, Reply, Snapshot, ToolOutput, event::Event},
    ids::random_bytes,
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use gateway_domain::{
    entry::{Body, Entry},
    session::{Identity, Scope, SessionState},
};

/// How long and how much the ring keeps: enough for a reload or a short break.
const KEEP: (Duration, usize) = (Duration::from_mins(5), 128 << 10);
/// A burst may take more for a moment, so that it does not push prompt watchers off.
const BURST: (Duration, usize) = (Duration::from_secs(1), 4 << 20);
/// What an event costs in memory beyond its encoding.
const EVENT_OVERHEAD: usize = 300;
const BATCH_BYTES: usize = 512 << 10;
/// The end of a running tool's output that a snapshot shows.
const OUTPUT_TAIL: usize = 16 << 10;

pub struct Feed {
    /// Tells this feed's cursors from those of an earlier process.
    id: u64,
    inner: Arc<Mutex<Inner>>,
    published: watch::Sender<()>,
}

/// A place in a feed: the number of the last event seen. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(u64);

pub enum Read {
    /// The events after the cursor, possibly none.
    Events(Vec<control::Event>, Cursor),
    /// The cursor is unknown or too old. The caller adds the stored entries, up to the session's `last_entry`.
    Snapshot(Box<Snapshot>, Cursor),
}

#[derive(Default)]
struct Inner {
    last: u64,
    ring: VecDeque<(Event, usize, Instant)>,
    ring_bytes: usize,
    /// Whether a task is waiting to trim the ring after a burst.
    trim_is_due: bool,
    session: control::Session,
    /// The model call whose deltas are wanted, and what it has said.
    calling: Option<Scope>,
    partial: Reply,
    open_calls: Vec<String>,
    running: Vec<ToolOutput>,
    progress: Option<Progress>,
}

impl Feed {
    pub fn new(identity: &Identity, state: &SessionState) -> Self {
        let mut inner = Inner {
            session: view::session(identity, state),
            ..Inner::default()
        };
        inner.follow(state);
        Self {
            id: u64::from_le_bytes(random_bytes()),
            inner: Arc::new(Mutex::new(inner)),
            published: watch::Sender::new(()),
        }
    }

    /// Publishes a committed change.
    pub fn committed(
        &self,
        session: control::Session,
        state: &SessionState,
        entries: &[Arc<Entry>],
    ) {
        let replied = entries
            .iter()
            .any(|entry| matches!(entry.body, Body::Assistant(_)));
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| Event::Entry(Box::new(view::entry(entry))))
            .collect();
        self.publish(|inner| {
            if inner.calling != state.calling()
                && std::mem::take(&mut inner.partial) != Reply::default()
                && !replied
            {
                inner.push(Event::ReplyDropped(true));
            }
            inner.follow(state);
            entries.into_iter().for_each(|entry| inner.push(entry));
            if inner.session != session {
                inner.session = session.clone();
                inner.push(Event::Session(Box::new(session)));
            }
        });
    }

    /// Publishes more of a reply, unless its call has ended.
    pub fn delta(&self, call: &Scope, delta: Reply) {
        self.publish(|inner| {
            if inner.calling == Some(*call) {
                inner.partial.text += &delta.text;
                inner.partial.thinking += &delta.thinking;
                inner.push(Event::Delta(delta));
            }
        });
    }

    /// Publishes that an open call has started or printed more.
    pub fn tool_output(&self, output: ToolOutput) {
        self.publish(|inner| {
            if !inner.open_calls.contains(&output.call_id) {
                return;
            }
            if !inner
                .running
                .iter()
                .any(|tool| tool.call_id == output.call_id)
            {
                inner.running.push(ToolOutput {
                    call_id: output.call_id.clone(),
                    text: String::new(),
                });
            }
            for tool in inner
                .running
                .iter_mut()
                .filter(|tool| tool.call_id == output.call_id)
            {
                tool.text += &output.text;
                tool.text.drain(
                    ..tool
                        .text
                        .ceil_char_boundary(tool.text.len().saturating_sub(OUTPUT_TAIL)),
                );
            }
            inner.push(Event::ToolOutput(output));
        });
    }

    pub fn tool_end(&self, call_id: String) {
        self.publish(|inner| {
            if let Some(index) = inner
                .running
                .iter()
                .position(|tool| tool.call_id == call_id)
            {
                inner.running.remove(index);
                inner.push(Event::ToolEnd(call_id));
            }
        });
    }

    /// Says what is under way.
    pub fn progress(&self, progress: Progress) {
        self.publish(|inner| {
            inner.progress = Some(progress.clone());
            inner.push(Event::Progress(progress));
        });
    }

    pub fn phase(&self, phase: &str, detail: impl Into<String>) {
        self.progress(Progress {
            phase: phase.into(),
            detail: detail.into(),
            done: 0,
            total: 0,
        });
    }

    /// Says that the phase under way, if any, is over.
    pub fn end_phase(&self) {
        self.publish(Inner::end_phase);
    }

    /// The same, if it is this phase.
    pub fn end_phase_if(&self, phase: &str) {
        self.publish(|inner| {
            if inner
                .progress
                .as_ref()
                .is_some_and(|progress| progress.phase == phase)
            {
                inner.end_phase();
            }
        });
    }

    /// Changes whenever there may be more to read.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    pub fn cursor(&self) -> Cursor {
        Cursor(self.inner.lock().last)
    }

    pub fn format(&self, cursor: Cursor) -> String {
        format!("{:x}-{}", self.id, cursor.0)
    }

    /// The cursor that this text stands for, if this feed made it.
    pub fn parse(&self, text: &str) -> Option<Cursor> {
        let cursor = Cursor(text.split_once('-')?.1.parse().ok()?);
        (self.format(cursor) == text).then_some(cursor)
    }

    pub fn read(&self, after: Option<Cursor>) -> Read {
        let inner = self.inner.lock();
        let dropped = inner.last - inner.ring.len() as u64;
        let Some(Cursor(mut seen)) =
            after.filter(|cursor| (dropped..=inner.last).contains(&cursor.0))
        else {
            let snapshot = Snapshot {
                session: Some(inner.session.clone()),
                entries: Vec::new(),
                partial: Some(inner.partial.clone()).filter(|partial| *partial != Reply::default()),
                running: inner.running.clone(),
                progress: inner.progress.clone(),
            };
            return Read::Snapshot(Box::new(snapshot), Cursor(inner.last));
        };
        let mut events = Vec::new();
        let mut bytes = 0;
        for (event, size, _) in inner.ring.range((seen - dropped) as usize..) {
            seen = seen + 1;
            bytes = bytes + size;
            events.push(control::Event {
                cursor: self.format(Cursor(seen)),
                event: Some(event.clone()),
            });
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Read::Events(events, Cursor(seen))
    }

    fn publish(&self, edit: impl FnOnce(&mut Inner)) {
        let mut inner = self.inner.lock();
        let before = inner.last;
        edit(&mut inner);
        let grew = inner.last > before;
        if inner.ring_bytes > KEEP.1 && !inner.trim_is_due {
            inner.trim_is_due = true;
            tokio::spawn(trim_after_burst(Arc::downgrade(&self.inner)));
        }
        drop(inner);
        if grew {
            self.published.send_replace(());
        }
    }
}

/// Frees what a burst took, which would otherwise stay until the next event, however long the session idles.
async fn trim_after_burst(inner: Weak<Mutex<Inner>>) {
    loop {
        tokio::time::sleep(BURST.0).await;
        let Some(inner) = inner.upgrade() else { return };
        let mut inner = inner.lock();
        inner.trim(Instant::now());
        if inner.ring_bytes <= KEEP.1 {
            inner.ring.shrink_to_fit();
            inner.trim_is_due = false;
            return;
        }
    }
}

impl Inner {
    fn end_phase(&mut self) {
        if self.progress.take().is_some() {
            self.push(Event::Progress(Progress::default()));
        }
    }

    fn follow(&mut self, state: &SessionState) {
        self.calling = state.calling();
        self.open_calls = state
            .turn
            .iter()
            .flat_map(|turn| &turn.open)
            .map(|call| call.id.clone())
            .collect();
        self.running
            .retain(|tool| self.open_calls.contains(&tool.call_id));
    }

    fn push(&mut self, event: Event) {
        let now = Instant::now();
        let size = EVENT_OVERHEAD + event.encoded_len();
        self.ring.push_back((event, size, now));
        self.last = self.last + 1;
        self.ring_bytes = self.ring_bytes + size;
        self.trim(now);
    }

    fn trim(&mut self, now: Instant) {
        while let Some(&(_, size, at)) = self.ring.front()
            && ![KEEP, BURST]
                .iter()
                .any(|&(age, bytes)| now - at < age && self.ring_bytes <= bytes)
        {
            self.ring.pop_front();
            self.ring_bytes -= size;
        }
    }
}
