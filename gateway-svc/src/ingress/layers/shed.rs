//! Turns new work away, with a retry hint, when all boxes together have too much open. Nothing is stored for it.

use std::{sync::Arc, time::Duration};

use outrigger_protocol::{ids::random_bytes, reconnect::retry_later};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use tonic::Status;

use super::{Concern, Inner, Request, Response, holding};
use crate::{
    config::gateway::Limits,
    ingress::allowlist::{self, Work},
    metrics,
};

/// Egress connections and Gateway tool calls at once. Each holds a socket.
pub const MAX_NETWORK_CALLS: usize = 2048;
/// The least wait that a hint asks for. Up to 255 ms is added, so that shed workers do not return in step.
const RETRY_MS: u64 = 100;
/// How long the state shows after a call was shed, so that it does not flicker.
const LINGER: Duration = Duration::from_secs(5);

pub struct Load {
    model: Pool,
    network: Pool,
    last_shed: Mutex<Option<Instant>>,
}

struct Pool {
    places: Arc<Semaphore>,
    when_full: String,
}

impl Load {
    pub fn new(limits: &Limits) -> Self {
        let pool = |size: usize, what| Pool {
            places: Arc::new(Semaphore::new(size.min(Semaphore::MAX_PERMITS))),
            when_full: format!("the Gateway is busy with {size} {what}"),
        };
        Self {
            model: pool(limits.max_model_calls, "model calls (limits.max_model_calls)"),
            network: pool(MAX_NETWORK_CALLS, "egress connections and tool calls"),
            last_shed: Mutex::default(),
        }
    }

    pub fn is_shedding(&self) -> bool {
        self.last_shed.lock().is_some_and(|at| at.elapsed() < LINGER)
    }
}

pub struct Shed(pub Arc<Load>);

impl Concern for Shed {
    async fn call(&self, request: Request, inner: Inner) -> Result<Response, Status> {
        let pool = match allowlist::find(request.uri().path()).map(|rpc| rpc.work) {
            Some(Work::Model) => &self.0.model,
            Some(Work::Network) => &self.0.network,
            Some(Work::Upkeep) | None => return Ok(inner.call(request).await),
        };
        let Ok(place) = pool.places.clone().try_acquire_owned() else {
            *self.0.last_shed.lock() = Some(Instant::now());
            metrics::SHED.add(1);
            let [jitter] = random_bytes();
            return Err(retry_later(&pool.when_full, Duration::from_millis(RETRY_MS + u64::from(jitter))));
        };
        Ok(holding(inner.call(request).await, place))
    }
}

#[cfg(test)]
mod tests {
    use outrigger_protocol::reconnect::retry_hint;
    use tonic::Code;

    use super::*;
    use crate::ingress::layers::testing::*;

    #[tokio::test(start_paused = true)]
    async fn new_work_is_shed_until_a_body_ends_and_upkeep_never_is() {
        let load = Arc::new(Load::new(&Limits { max_model_calls: 1, ..Limits::default() }));
        let (bench, service) = (Bench::new(), over(Shed(load.clone()), echo()));
        let (request, input) = bench.request("Infer");
        let streaming = call(&service, request).await;
        assert!(!load.is_shedding());

        let shed = bench.outcome(&service, "Infer").await;
        assert!(retry_hint(&shed).is_some() && shed.message().contains("limits.max_model_calls"), "{shed:?}");
        assert!(load.is_shedding());
        for upkeep in ["Attach", "Cancel", "CommitTranscript", "RenewCredential"] {
            assert_eq!(bench.outcome(&service, upkeep).await.code(), Code::Ok);
        }

        drop(input);
        finish(streaming).await;
        assert_eq!(bench.outcome(&service, "Infer").await.code(), Code::Ok);
        tokio::time::advance(LINGER).await;
        assert!(!load.is_shedding());
    }
}
