//! Wall-clock time. Lifetimes use it, because the monotonic clock stands still while a laptop sleeps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Unix time in milliseconds.
pub type Millis = i64;

pub fn now() -> Millis {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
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
