//! Turns a model call away before any work is done for it, if the Gateway has too many running.

use std::sync::Arc;

use tonic::Status;

use super::middleware::{Middleware, Next, Request, Response, hold_until_body_ends};
use crate::{
    allowlist::{self, WorkKind},
    load::LoadShedder,
};

pub struct ShedLoad(pub Arc<LoadShedder>);

impl Middleware for ShedLoad {
    async fn call(&self, request: Request, next: Next) -> Result<Response, Status> {
        match allowlist::find(request.uri().path()).map(|rpc| rpc.work) {
            Some(WorkKind::Model) => {
                let place = self.0.admit_model_call()?;
                Ok(hold_until_body_ends(next.call(request).await, place))
            }
            Some(WorkKind::Upkeep | WorkKind::Tool | WorkKind::Network) | None => {
                Ok(next.call(request).await)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use outrigger_protocol::reconnect::retry_hint;
    use tonic::Code;

    use super::*;
    use crate::{layers::testing::*, load::SHEDDING_LINGER};
    use gateway_config::gateway::Limits;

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
        tokio::time::advance(SHEDDING_LINGER).await;
        assert!(!load.is_shedding());
    }
}
