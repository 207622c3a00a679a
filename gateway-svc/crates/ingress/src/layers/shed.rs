//! Turns new work away, with a retry hint, when all boxes together have too much open. Nothing is stored for it.

use std::{sync::Arc, time::Duration};

use outrigger_protocol::{
    ids::{EnvironmentId, random_bytes},
    reconnect::retry_later,
};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tonic::Status;

use super::{Middleware, Next, Request, Response, hold_until_body_ends};
use crate::{
    allowlist::{self, WorkKind},
    egress_pool::{EgressPool, EgressPermit},
};
use gateway_config::gateway::Limits;
use gateway_support::metrics;

/// The least wait that a hint asks for. Up to 255 ms is added, so that shed workers do not return in step.
const RETRY_MS: u64 = 100;
/// How long the state shows after a call was shed, so that it does not flicker.
const LINGER: Duration = Duration::from_secs(5);

pub struct LoadShedder {
    limits: Limits,
    model_calls: Arc<Semaphore>,
    egress: Arc<EgressPool>,
    last_shed: Mutex<Option<Instant>>,
}

impl LoadShedder {
    pub fn new(limits: &Limits) -> Self {
        Self {
            limits: *limits,
            model_calls: Arc::new(Semaphore::new(
                limits.max_model_calls.min(Semaphore::MAX_PERMITS),
            )),
            egress: EgressPool::new(limits.max_egress_connections),
            last_shed: Mutex::default(),
        }
    }

    pub fn is_shedding(&self) -> bool {
        self.last_shed
            .lock()
            .is_some_and(|at| at.elapsed() < LINGER)
    }

    /// Taking a place can close another box's connection, so this is only for a caller that has passed every layer.
    pub fn admit_connection(&self, environment: EnvironmentId) -> Result<EgressPermit, Status> {
        self.egress.take(environment).ok_or_else(|| {
            let size = self.limits.max_egress_connections;
            self.shed(format!(
                "the Gateway is busy with {size} egress connections (limits.max_egress_connections), \
                 and this box has its share"
            ))
        })
    }

    fn admit_model_call(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.model_calls.clone().try_acquire_owned().map_err(|_| {
            let size = self.limits.max_model_calls;
            self.shed(format!(
                "the Gateway is busy with {size} model calls (limits.max_model_calls)"
            ))
        })
    }

    fn shed(&self, why: String) -> Status {
        *self.last_shed.lock() = Some(Instant::now());
        metrics::SHED.add(1);
        let [jitter] = random_bytes();
        retry_later(why, Duration::from_millis(RETRY_MS + u64::from(jitter)))
    }
}

pub struct ShedLoad(pub Arc<LoadShedder>);

impl Middleware for ShedLoad {
    async fn call(&self, request: Request, inner: Next) -> Result<Response, Status> {
        match allowlist::find(request.uri().path()).map(|rpc| rpc.work) {
            Some(WorkKind::Model) => {
                let place = self.0.admit_model_call()?;
                Ok(hold_until_body_ends(inner.call(request).await, place))
            }
            Some(WorkKind::Upkeep | WorkKind::Tool | WorkKind::Network) | None => Ok(inner.call(request).await),
        }
    }
}

#[cfg(test)]
mod tests {
    use outrigger_protocol::reconnect::retry_hint;
    use tonic::Code;

    use super::*;
    use crate::layers::testing::*;

    #[tokio::test(start_paused = true)]
    async fn new_work_is_shed_until_a_body_ends_and_upkeep_never_is() {
        let load = Arc::new(LoadShedder::new(&Limits {
            max_model_calls: 1,
            ..Limits::default()
        }));
        let test_box = TestBox::new();
        let service = wrap(ShedLoad(load.clone()), echo());
        let (request, input) = test_box.request("Infer");
        let streaming = call(&service, request).await;
        assert!(!load.is_shedding());

        let shed = test_box.outcome(&service, "Infer").await;
        assert!(
            retry_hint(&shed).is_some() && shed.message().contains("limits.max_model_calls"),
            "{shed:?}"
        );
        assert!(load.is_shedding());
        for upkeep in ["Attach", "Cancel", "CommitTranscript", "RenewCredential"] {
            assert_eq!(test_box.outcome(&service, upkeep).await.code(), Code::Ok);
        }

        drop(input);
        finish(streaming).await;
        assert_eq!(test_box.outcome(&service, "Infer").await.code(), Code::Ok);
        tokio::time::advance(LINGER).await;
        assert!(!load.is_shedding());
    }
}
