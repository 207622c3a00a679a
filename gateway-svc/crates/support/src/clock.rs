//! Wall-clock time, and deadlines that survive its jumps.
//!
//! The monotonic clock stands still while a laptop sleeps, and the wall clock can be set back. So a moment that is
//! stored is in [`Millis`], and a wait that must count sleep is a [`Deadline`], which watches both clocks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use gateway_domain::Millis;
use tokio::time::Instant;

pub fn now() -> Millis {
    millis(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default(),
    )
}

pub fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}

/// Sleeps until a wall-clock time, looking at the clock often enough to notice a laptop waking.
pub async fn sleep_until(deadline: Millis) {
    const LONGEST_NAP_MS: u64 = 30_000;
    while let Ok(left @ 1..) = u64::try_from(deadline.saturating_sub(now())) {
        tokio::time::sleep(Duration::from_millis(left.min(LONGEST_NAP_MS))).await;
    }
}

/// The end of a length of time. It has passed once either clock says so.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    monotonic: Instant,
    wall: Millis,
}

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        /// Keeps the arithmetic on clocks in range.
        const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);
        let duration = duration.min(LONGEST);
        Self {
            monotonic: Instant::now() + duration,
            wall: now() + millis(duration),
        }
    }

    pub fn wall(self) -> Millis {
        self.wall
    }

    pub fn has_passed(self) -> bool {
        Instant::now() >= self.monotonic || now() >= self.wall
    }

    pub async fn passed(self) {
        tokio::time::timeout_at(self.monotonic, sleep_until(self.wall))
            .await
            .ok();
    }

    /// This deadline after the machine has slept for `duration`.
    pub fn after_sleeping(self, duration: Duration) -> Self {
        Self {
            wall: self.wall - millis(duration),
            ..self
        }
    }
}
