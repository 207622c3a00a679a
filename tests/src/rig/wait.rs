//! Waiting on conditions, never for a length of time.

use std::time::{Duration, Instant};

/// Generous, since tests share a loaded machine. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);
/// Polls start quick, for benchmarks, and slow down so that a long wait costs little.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until the check gives a value: `eventually("it exists", || async { read(..).ok() }).await`.
pub async fn eventually<T, F: Future<Output = Option<T>>>(
    what: &str,
    mut check: impl FnMut() -> F,
) -> T {
    let start = Instant::now();
    within(what, async {
        loop {
            if let Some(value) = check().await {
                return value;
            }
            tokio::time::sleep((start.elapsed() / 16).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        }
    })
    .await
}

/// Polls until a plain condition holds.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || std::future::ready(holds().then_some(()))).await;
}

/// Awaits a future under the deadline.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
