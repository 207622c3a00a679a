//! The five gRPC services that a worker calls. Each learns who is calling from the credential, and
//! never from the request.
//!
//! - `worker`: `WorkerService`, with `admit` for its checks, and `attach` and `spans` for its
//!   stream.
//! - `session`: `SessionService` and `GatewayToolService`.
//! - `inference`: `InferenceService`.
//! - `egress`: `EgressService`, with `dial` to open a connection, `relay` to carry it and `refusal`
//!   to report one that is not allowed.
//! - `context` and `replies`: what the services share.

mod admit;
mod attach;
mod context;
mod dial;
mod egress;
mod inference;
mod refusal;
mod relay;
mod replies;
mod session;
mod spans;
mod worker;

use std::sync::Arc;

use outrigger_protocol::worker::{
    DESCRIPTORS, egress_service_server::EgressServiceServer,
    gateway_tool_service_server::GatewayToolServiceServer,
    inference_service_server::InferenceServiceServer, session_service_server::SessionServiceServer,
    worker_service_server::WorkerServiceServer,
};
use tonic::service::Routes;

use self::context::WorkerServices;
use crate::{audit::Auditor, deps::IngressDeps, layers::Stack, load::LoadShedder};

/// The services and gRPC reflection, with no layers around them yet.
pub fn routes(parts: Arc<IngressDeps>, auditor: Auditor, load: Arc<LoadShedder>) -> Stack {
    // Two services take messages over tonic's default limit. The limits layer has already refused
    // any that is over ours.
    let max_bytes = parts.config.limits.max_message_bytes;
    let services = Arc::new(WorkerServices {
        parts,
        auditor,
        load,
    });

    let worker = WorkerServiceServer::from_arc(services.clone());
    let session = SessionServiceServer::from_arc(services.clone());
    let inference = InferenceServiceServer::from_arc(services.clone());
    let tools = GatewayToolServiceServer::from_arc(services.clone());
    let egress = EgressServiceServer::from_arc(services);
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .build_v1()
        .expect("the build wrote these descriptors");

    let routes = Routes::new(worker)
        .add_service(session.max_decoding_message_size(max_bytes))
        .add_service(inference.max_decoding_message_size(max_bytes))
        .add_service(tools)
        .add_service(egress)
        .add_service(reflection);
    Stack::new(routes.prepare())
}
