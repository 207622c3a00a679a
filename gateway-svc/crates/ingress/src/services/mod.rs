//! The five worker services. Each finds its caller from the credential, never from the request.

mod admit;
mod attach;
mod egress;
mod inference;
mod session;
mod spans;
mod worker;

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use outrigger_protocol::worker::{
    DESCRIPTORS, egress_service_server::EgressServiceServer,
    gateway_tool_service_server::GatewayToolServiceServer,
    inference_service_server::InferenceServiceServer, session_service_server::SessionServiceServer,
    worker_service_server::WorkerServiceServer,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, service::Routes};

use super::{
    Parts,
    audit::Auditor,
    layers::{LoadShedder, Stack, extension},
};
use gateway_session::{
    Caller, Session,
    credentials::{Binding, Credential},
};

type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

struct WorkerServices {
    parts: Arc<Parts>,
    auditor: Auditor,
    load: Arc<LoadShedder>,
}

pub fn routes(parts: Arc<Parts>, auditor: Auditor, load: Arc<LoadShedder>) -> Stack {
    // The limits layer has already refused what is too large.
    let max = parts.config.limits.max_message_bytes;
    let services = Arc::new(WorkerServices {
        parts,
        auditor,
        load,
    });
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS);
    let routes = Routes::new(WorkerServiceServer::from_arc(services.clone()))
        .add_service(
            SessionServiceServer::from_arc(services.clone()).max_decoding_message_size(max),
        )
        .add_service(
            InferenceServiceServer::from_arc(services.clone()).max_decoding_message_size(max),
        )
        .add_service(GatewayToolServiceServer::from_arc(services.clone()))
        .add_service(EgressServiceServer::from_arc(services))
        .add_service(
            reflection
                .build_v1()
                .expect("the build wrote these descriptors"),
        );
    Stack::new(routes.prepare())
}

impl WorkerServices {
    /// The worker that made a call, and the one session that it may touch.
    async fn caller(
        &self,
        extensions: &http::Extensions,
    ) -> Result<(Caller, Arc<Session>), Status> {
        let credential: Arc<Credential> = extension(extensions)?;
        let binding = binding(&credential)?;
        let caller = Caller::Worker {
            environment: binding.environment,
            key: binding.worker_key,
        };
        Ok((caller, self.parts.sessions.get(binding.session).await?))
    }
}

/// The span of a call that belongs to the session's turn. It ends when it is dropped.
fn rpc_span(session: &Session, method: &str) -> tracing::Span {
    let name = format_args!("outrigger.worker.v1.{method}");
    tracing::info_span!(parent: session.turn_span(), "rpc", otel.name = name, otel.kind = "server", rpc.system.name = "grpc", rpc.method = name)
}

fn binding(credential: &Credential) -> Result<&Binding, Status> {
    credential
        .binding
        .as_ref()
        .ok_or_else(|| Status::permission_denied("this credential is read-only"))
}

/// The replies of a task that must keep reading its requests even while the box reads nothing. The stream owns the
/// task, and ends with its error, if it has one.
fn replies_from_task<T, F>(task: impl FnOnce(mpsc::Sender<T>) -> F) -> ReplyStream<T>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, replies) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(task(sender)));
    let ending = futures_util::stream::once(task).filter_map(|outcome| async {
        outcome
            .unwrap_or_else(|_| Err(Status::unavailable("the Gateway is stopping")))
            .err()
            .map(Err)
    });
    ReceiverStream::new(replies).map(Ok).chain(ending).boxed()
}
