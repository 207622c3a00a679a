//! Turns new work away, with a retry hint, when all boxes together have too much open.

use std::{sync::Arc, time::Duration};

use gateway_config::gateway::Limits;
use gateway_support::metrics::METRICS;
use outrigger_protocol::{
    ids::{EnvironmentId, random_bytes},
    reconnect::retry_later,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::Status;

use crate::egress_pool::{EgressPermit, EgressPool};

/// The shortest wait that a retry hint asks for. Up to 255 ms is added at random, so that workers
/// which were shed together do not return together.
const MIN_RETRY_MS: u64 = 100;
/// How long the Gateway shows as shedding after a call was shed, so that the state does not
/// flicker.
pub const SHEDDING_LINGER: Duration = Duration::from_secs(5);

/// Decides which model calls and egress connections to shed, and remembers when it last shed one.
pub struct LoadShedder {
    limits: Limits,
    /// Asks inference, which holds the one limit on model calls, whether that limit is reached.
    is_at_call_limit: Box<dyn Fn() -> bool + Send + Sync>,
    egress: Arc<EgressPool>,
    last_shed: Mutex<Option<Instant>>,
}

impl LoadShedder {
    pub fn new(
        limits: &Limits,
        is_at_call_limit: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            limits: *limits,
            is_at_call_limit: Box::new(is_at_call_limit),
            egress: EgressPool::new(limits.max_egress_connections),
            last_shed: Mutex::default(),
        }
    }

    pub fn is_shedding(&self) -> bool {
        self.last_shed
            .lock()
            .is_some_and(|at| at.elapsed() < SHEDDING_LINGER)
    }

    /// Makes room for an egress connection, or sheds it. Making room can close another box's
    /// connection, so call this only for a request that has passed every layer.
    pub fn admit_connection(&self, environment: EnvironmentId) -> Result<EgressPermit, Status> {
        self.egress.take(environment).ok_or_else(|| {
            let size = self.limits.max_egress_connections;
            self.shed(format!(
                "the Gateway is busy with {size} egress connections \
                 (limits.max_egress_connections), and this box has its share"
            ))
        })
    }

    /// Sheds a new model call that inference would refuse anyway, before its body is read.
    pub fn check_model_call(&self) -> Result<(), Status> {
        if !(self.is_at_call_limit)() {
            return Ok(());
        }
        let size = self.limits.max_model_calls;
        Err(self.shed(format!(
            "the Gateway is busy with {size} model calls (limits.max_model_calls)"
        )))
    }

    fn shed(&self, why: String) -> Status {
        *self.last_shed.lock() = Some(Instant::now());
        METRICS.shed.inc();

        let [jitter] = random_bytes();
        retry_later(why, Duration::from_millis(MIN_RETRY_MS + u64::from(jitter)))
    }
}
