//! Wall-clock time, and deadlines that survive its jumps.
//!
//! The monotonic clock stands still while a laptop sleeps, and the wall clock can be set back. So a
//! stored moment is in [`Millis`], and a wait that must count sleep is a [`Deadline`], which
//! watches both clocks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use gateway_domain::Millis;
use tokio::time::Instant;

/// How often [`sleep_until`] reads the wall clock, and so how soon it notices a laptop waking.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A [`Deadline`] is at most a century away, so that adding it to a clock cannot overflow.
const LONGEST_DEADLINE: Duration = Duration::from_hours(100 * 365 * 24);

/// The wall-clock time, in milliseconds since the Unix epoch.
pub fn now() -> Millis {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    millis(since_epoch.unwrap_or_default())
}

/// The duration in whole milliseconds, or [`Millis::MAX`] if it is longer than that.
pub fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}

/// Sleeps until a wall-clock time, even if the machine is suspended meanwhile.
pub async fn sleep_until(deadline: Millis) {
    loop {
        let remaining_millis = deadline.saturating_sub(now());
        if remaining_millis <= 0 {
            return;
        }
        let remaining = Duration::from_millis(remaining_millis.unsigned_abs());
        tokio::time::sleep(remaining.min(CLOCK_CHECK_INTERVAL)).await;
    }
}

/// A moment that has passed as soon as either the monotonic clock or the wall clock says so.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    monotonic: Instant,
    wall: Millis,
}

impl Deadline {
    /// The deadline that is `duration` from now.
    pub fn after(duration: Duration) -> Self {
        let duration = duration.min(LONGEST_DEADLINE);
        Self {
            monotonic: Instant::now() + duration,
            wall: now() + millis(duration),
        }
    }

    /// The deadline on the wall clock, which is the form to store or send.
    pub fn wall(self) -> Millis {
        self.wall
    }

    /// Whether either clock has reached the deadline.
    pub fn has_passed(self) -> bool {
        Instant::now() >= self.monotonic || now() >= self.wall
    }

    /// Waits until either clock reaches the deadline.
    pub async fn passed(self) {
        tokio::time::timeout_at(self.monotonic, sleep_until(self.wall))
            .await
            .ok();
    }

    /// For tests: this deadline as it would be after the machine was suspended for `duration`.
    pub fn after_sleeping(self, duration: Duration) -> Self {
        Self {
            wall: self.wall - millis(duration),
            ..self
        }
    }
}
