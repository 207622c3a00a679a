//! The latest events of a feed, numbered from 1 and bounded by age and size.

use std::{collections::VecDeque, time::Duration};

use outrigger_protocol::control::event::Event;
use tokio::time::Instant;

/// What the ring keeps in quiet times: enough for a reload or a short break.
pub const STEADY: RingLimit = RingLimit {
    age: Duration::from_mins(5),
    bytes: 128 << 10,
};
/// What a burst may take for a moment, so that it does not push prompt watchers off the ring.
pub const BURST: RingLimit = RingLimit {
    age: Duration::from_secs(1),
    bytes: 4 << 20,
};
/// What an event costs in memory beyond its encoding.
const EVENT_OVERHEAD_BYTES: usize = 300;

/// Lets the ring keep its oldest event while that is younger than `age` and the ring fits in `bytes`.
pub struct RingLimit {
    pub age: Duration,
    pub bytes: usize,
}

/// A place in a feed: the number of the last event seen. The default is the feed's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FeedCursor(pub(crate) u64);

pub struct KeptEvent {
    pub event: Event,
    /// The cursor of a watcher that has just seen this event.
    pub cursor: FeedCursor,
    pub bytes: usize,
    published_at: Instant,
}

#[derive(Default)]
pub struct EventRing {
    events: VecDeque<KeptEvent>,
    /// The number of the newest event, whether or not it is still kept.
    newest: u64,
    bytes: usize,
}

impl EventRing {
    /// The cursor of a watcher that has seen every event.
    pub fn end(&self) -> FeedCursor {
        FeedCursor(self.newest)
    }

    /// Whether a burst has left the ring larger than it may stay.
    pub fn is_swollen(&self) -> bool {
        self.bytes > STEADY.bytes
    }

    pub fn push(&mut self, event: Event) {
        let now = Instant::now();
        let bytes = EVENT_OVERHEAD_BYTES + event.encoded_len();
        self.newest += 1;
        self.bytes += bytes;
        self.events.push_back(KeptEvent {
            event,
            cursor: FeedCursor(self.newest),
            bytes,
            published_at: now,
        });
        self.trim(now);
    }

    /// The events after a cursor. `None` if some of them are gone, or the cursor is in the future.
    pub fn after(&self, cursor: FeedCursor) -> Option<impl Iterator<Item = &KeptEvent>> {
        let dropped = self.newest - self.events.len() as u64;
        if !(dropped..=self.newest).contains(&cursor.0) {
            return None;
        }
        Some(self.events.range((cursor.0 - dropped) as usize..))
    }

    /// Drops the oldest events until one of the limits lets the rest stay.
    pub fn trim(&mut self, now: Instant) {
        while let Some(oldest) = self.events.front() {
            let age = now - oldest.published_at;
            if STEADY.allows(age, self.bytes) || BURST.allows(age, self.bytes) {
                return;
            }
            self.bytes -= oldest.bytes;
            self.events.pop_front();
        }
    }

    /// Gives back the slots that a burst took.
    pub fn shrink(&mut self) {
        self.events.shrink_to_fit();
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.events.capacity()
    }
}

impl RingLimit {
    fn allows(&self, age: Duration, bytes: usize) -> bool {
        age < self.age && bytes <= self.bytes
    }
}
