//! The egress connections of all boxes together, shared out fairly.
//!
//! While there is room, any box may open a connection. Once the pool is full, a new connection
//! evicts the quietest one of the box that holds the most. So no box stays below an even share
//! while others are above theirs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use outrigger_protocol::ids::EnvironmentId;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Room for `limits.max_egress_connections` connections.
pub struct EgressPool {
    size: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    by_box: HashMap<EnvironmentId, Vec<Arc<PooledConnection>>>,
    /// The connections of all boxes together.
    taken: usize,
}

struct PooledConnection {
    last_used: Mutex<Instant>,
    evicted: CancellationToken,
}

/// One connection's room in the pool, which is freed on drop.
pub struct EgressPermit {
    pool: Arc<EgressPool>,
    environment: EnvironmentId,
    connection: Arc<PooledConnection>,
}

impl EgressPool {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            size,
            state: Mutex::default(),
        })
    }

    /// Makes room for a new connection, evicting another if need be. Gives `None` if the pool is
    /// full and this box has its share.
    pub fn take(self: &Arc<Self>, environment: EnvironmentId) -> Option<EgressPermit> {
        let mut state = self.state.lock();
        if state.taken >= self.size {
            let (holder, connection) = state.victim_for(environment)?;
            state.remove(holder, &connection);
            connection.evicted.cancel();
        }

        let connection = Arc::new(PooledConnection {
            last_used: Instant::now().into(),
            evicted: CancellationToken::new(),
        });
        state
            .by_box
            .entry(environment)
            .or_default()
            .push(connection.clone());
        state.taken += 1;

        Some(EgressPermit {
            pool: self.clone(),
            environment,
            connection,
        })
    }
}

impl PoolState {
    /// The connection that should make way for a new one of this box, and the box that holds it.
    fn victim_for(
        &self,
        environment: EnvironmentId,
    ) -> Option<(EnvironmentId, Arc<PooledConnection>)> {
        let own_count = self.by_box.get(&environment).map_or(0, Vec::len);
        let (&holder, connections) = self
            .by_box
            .iter()
            .max_by_key(|(_, connections)| connections.len())?;
        // With a difference of only one, the two boxes would evict each other's connections in
        // turn.
        if connections.len() <= own_count + 1 {
            return None;
        }

        let quietest = connections
            .iter()
            .min_by_key(|connection| *connection.last_used.lock())?;
        Some((holder, quietest.clone()))
    }

    /// Frees a connection's room. It does nothing if an eviction has already freed it.
    fn remove(&mut self, holder: EnvironmentId, connection: &Arc<PooledConnection>) {
        let Some(connections) = self.by_box.get_mut(&holder) else {
            return;
        };
        let Some(index) = connections
            .iter()
            .position(|held| Arc::ptr_eq(held, connection))
        else {
            return;
        };

        connections.swap_remove(index);
        self.taken -= 1;
        if connections.is_empty() {
            self.by_box.remove(&holder);
        }
    }
}

impl EgressPermit {
    /// Notes that bytes have passed.
    pub fn mark_used(&self) {
        *self.connection.last_used.lock() = Instant::now();
    }

    /// Waits until the room has been given to another box. The connection must then close.
    pub async fn evicted(&self) {
        self.connection.evicted.cancelled().await;
    }

    /// Waits until no bytes have passed for `limit`.
    pub async fn idle_for(&self, limit: Duration) {
        loop {
            let idle = self.connection.last_used.lock().elapsed();
            if idle >= limit {
                return;
            }
            sleep(limit - idle).await;
        }
    }
}

impl Drop for EgressPermit {
    fn drop(&mut self) {
        self.pool
            .state
            .lock()
            .remove(self.environment, &self.connection);
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use futures_util::FutureExt;
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn is_held(permit: &EgressPermit) -> bool {
        permit.evicted().now_or_never().is_none()
    }

    fn take_all(pool: &Arc<EgressPool>, environment: EnvironmentId) -> Vec<EgressPermit> {
        iter::from_fn(|| pool.take(environment)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn greedy_boxes_end_with_even_shares_and_the_pool_is_never_exceeded() {
        let pool = EgressPool::new(2048);
        let mut boxes: Vec<_> = (0..64)
            .map(|_| take_all(&pool, EnvironmentId::random()))
            .collect();
        boxes.iter_mut().for_each(|permits| permits.retain(is_held));
        assert_eq!(boxes.iter().map(Vec::len).sum::<usize>(), 2048);
        assert!(
            boxes
                .iter()
                .all(|permits| (31..=33).contains(&permits.len()))
        );

        drop(boxes);
        assert_eq!(take_all(&pool, EnvironmentId::random()).len(), 2048);
    }

    #[tokio::test(start_paused = true)]
    async fn the_quietest_connection_makes_way() {
        let pool = EgressPool::new(3);
        let permits = take_all(&pool, EnvironmentId::random());
        advance(SECOND).await;
        permits[0].mark_used();
        permits[2].mark_used();
        assert_eq!(take_all(&pool, EnvironmentId::random()).len(), 1);
        assert_eq!(
            permits.iter().map(is_held).collect::<Vec<_>>(),
            [true, false, true]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn use_puts_off_the_idle_limit() {
        let permit = EgressPool::new(1).take(EnvironmentId::random()).unwrap();
        let started_at = Instant::now();
        let use_once = async {
            sleep(6 * SECOND).await;
            permit.mark_used();
        };
        tokio::join!(permit.idle_for(10 * SECOND), use_once);
        assert_eq!(started_at.elapsed(), 16 * SECOND);
    }
}
