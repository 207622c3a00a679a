//! The state behind every service, and how a service finds its caller.

use std::sync::Arc;

use gateway_session::{
    Caller, Session,
    credentials::{Credential, WorkerBinding},
};
use tonic::Status;

use crate::{audit::Auditor, deps::IngressDeps, layers::extension, load::LoadShedder};

/// The one type that implements all five services.
pub struct WorkerServices {
    pub parts: Arc<IngressDeps>,
    pub auditor: Auditor,
    pub load: Arc<LoadShedder>,
}

impl WorkerServices {
    /// The worker that made a call, and the one session that it may touch.
    pub async fn caller(
        &self,
        extensions: &http::Extensions,
    ) -> Result<(Caller, Arc<Session>), Status> {
        let credential: Arc<Credential> = extension(extensions)?;
        let binding = worker_binding(&credential)?;
        let caller = Caller::Worker {
            environment: binding.environment,
            key: binding.worker_key,
        };
        let session = self.parts.sessions.get(binding.session).await?;
        Ok((caller, session))
    }
}

/// What a worker's credential was made for. It fails for an operator's read-only credential.
pub fn worker_binding(credential: &Credential) -> Result<&WorkerBinding, Status> {
    credential
        .binding
        .as_ref()
        .ok_or_else(|| Status::permission_denied("this credential is read-only"))
}

/// The span of a call that belongs to the session's turn. The span ends when it is dropped.
pub fn rpc_span(session: &Session, method: &str) -> tracing::Span {
    let name = format_args!("outrigger.worker.v1.{method}");
    tracing::info_span!(
        parent: session.turn_span(),
        "rpc",
        otel.name = name,
        otel.kind = "server",
        rpc.system.name = "grpc",
        rpc.method = name,
    )
}
