//! Turns a new model call away before any work is done for it, if the Gateway has too many running.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tonic::Status;

use super::middleware::{Middleware, Next, Request, Response, extension};
use crate::{
    allowlist::{self, WorkKind},
    load::LoadShedder,
    peer::Peer,
};

pub struct ShedLoad(pub Arc<LoadShedder>);

impl Middleware for ShedLoad {
    async fn call(&self, request: Request, next: Next) -> Result<Response, Status> {
        let rpc = allowlist::find(request.uri().path());
        if rpc.is_some_and(|rpc| rpc.work == WorkKind::Model) {
            // When a worker's stream breaks, its call runs on and still counts against the limit.
            // The worker then asks again to rejoin that call, which is no new work. If it asks for
            // a new call instead, inference applies the limit.
            let peer: Arc<Peer> = extension(request.extensions())?;
            let may_be_rejoining = peer.awaits_model_result.load(Relaxed);
            if !may_be_rejoining {
                self.0.check_model_call()?;
            }
        }
        Ok(next.call(request).await)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use gateway_config::gateway::Limits;
    use outrigger_protocol::reconnect::retry_hint;
    use tonic::Code;

    use super::*;
    use crate::{layers::testing::*, load::SHEDDING_LINGER};

    #[tokio::test(start_paused = true)]
    async fn new_work_is_shed_while_inference_is_full_and_upkeep_never_is() {
        let is_full = Arc::new(AtomicBool::new(false));
        let load = Arc::new(LoadShedder::new(&Limits::default(), {
            let is_full = is_full.clone();
            move || is_full.load(Relaxed)
        }));
        let test_box = TestBox::new();
        let service = wrap(ShedLoad(load.clone()), echo());
        assert_eq!(test_box.outcome(&service, "Infer").await.code(), Code::Ok);
        assert!(!load.is_shedding());

        is_full.store(true, Relaxed);
        let shed = test_box.outcome(&service, "Infer").await;
        assert!(
            retry_hint(&shed).is_some() && shed.message().contains("limits.max_model_calls"),
            "{shed:?}"
        );
        assert!(load.is_shedding());
        for upkeep in ["Attach", "Cancel", "CommitTranscript", "RenewCredential"] {
            assert_eq!(test_box.outcome(&service, upkeep).await.code(), Code::Ok);
        }

        is_full.store(false, Relaxed);
        assert_eq!(test_box.outcome(&service, "Infer").await.code(), Code::Ok);
        tokio::time::advance(SHEDDING_LINGER).await;
        assert!(!load.is_shedding());
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_may_rejoin_its_call_while_inference_is_full() {
        let load = Arc::new(LoadShedder::new(&Limits::default(), || true));
        let test_box = TestBox::new();
        test_box.peer.awaits_model_result.store(true, Relaxed);

        let service = wrap(ShedLoad(load), echo());
        assert_eq!(test_box.outcome(&service, "Infer").await.code(), Code::Ok);
    }
}
