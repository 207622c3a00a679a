//! A token bucket, for every rate in the ingress.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

/// Allows `per_second` tokens a second on average, and up to `burst` at once.
#[derive(Debug)]
pub struct TokenBucket {
    per_second: f64,
    burst: f64,
    level: Mutex<TokenLevel>,
}

#[derive(Debug)]
struct TokenLevel {
    /// A negative number is a debt, run up by [`TokenBucket::pace`].
    tokens: f64,
    measured_at: Instant,
}

impl TokenBucket {
    /// A full bucket.
    pub fn new(per_second: u64, burst: u64) -> Self {
        let level = TokenLevel {
            tokens: burst as f64,
            measured_at: Instant::now(),
        };
        Self {
            per_second: per_second as f64,
            burst: burst as f64,
            level: Mutex::new(level),
        }
    }

    /// A full bucket that holds one second's tokens.
    pub fn per_second(rate: u64) -> Self {
        Self::new(rate, rate)
    }

    /// Takes one token, or says how long it will be until there is one.
    pub fn try_take(&self) -> Result<(), Duration> {
        let mut level = self.refill();
        if level.tokens < 1.0 {
            return Err(self.time_to_earn(1.0 - level.tokens));
        }
        level.tokens -= 1.0;
        Ok(())
    }

    /// Takes `count` tokens, going into debt if need be, and waits until the debt is paid off.
    pub async fn pace(&self, count: usize) {
        let debt = {
            let mut level = self.refill();
            level.tokens -= count as f64;
            -level.tokens
        };
        if debt > 0.0 {
            tokio::time::sleep(self.time_to_earn(debt)).await;
        }
    }

    /// Locks the level, and adds the tokens that were earned since it was last measured.
    fn refill(&self) -> MutexGuard<'_, TokenLevel> {
        let mut level = self.level.lock();
        let now = Instant::now();
        let earned = (now - level.measured_at).as_secs_f64() * self.per_second;
        level.tokens = self.burst.min(level.tokens + earned);
        level.measured_at = now;
        level
    }

    /// The time is rounded up, so that a caller who waits this long is served.
    fn time_to_earn(&self, tokens: f64) -> Duration {
        Duration::from_millis((tokens * 1000.0 / self.per_second).ceil() as u64)
    }
}
