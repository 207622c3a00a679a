//! A token bucket, for every rate in the ingress.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Debug)]
pub struct TokenBucket {
    per_second: f64,
    burst: f64,
    /// The tokens there were at an instant. Below zero is a debt.
    level: Mutex<(f64, Instant)>,
}

impl TokenBucket {
    /// Starts full.
    pub fn new(per_second: u64, burst: u64) -> Self {
        Self {
            per_second: per_second as f64,
            burst: burst as f64,
            level: Mutex::new((burst as f64, Instant::now())),
        }
    }

    /// Takes one token, or says how long until there is one.
    pub fn try_take(&self) -> Result<(), Duration> {
        self.update(|tokens| {
            if *tokens < 1.0 {
                return Err(self.time_for(1.0 - *tokens));
            }
            *tokens -= 1.0;
            Ok(())
        })
    }

    /// Takes tokens, on credit if need be, and waits until that is paid off.
    pub async fn pace(&self, count: usize) {
        let debt = self.update(|tokens| {
            *tokens -= count as f64;
            -*tokens
        });
        if debt > 0.0 {
            tokio::time::sleep(self.time_for(debt)).await;
        }
    }

    fn update<T>(&self, edit: impl FnOnce(&mut f64) -> T) -> T {
        let (tokens, at) = &mut *self.level.lock();
        let now = Instant::now();
        *tokens = self
            .burst
            .min(*tokens + (now - *at).as_secs_f64() * self.per_second);
        *at = now;
        edit(tokens)
    }

    /// Rounded up, so that a caller who waits this long is served.
    fn time_for(&self, tokens: f64) -> Duration {
        Duration::from_millis((tokens * 1000.0 / self.per_second).ceil() as u64)
    }
}
