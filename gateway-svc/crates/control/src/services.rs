//! The control services: each RPC is one function of `ops`.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use gateway_ops::{Error, Ops};
use outrigger_protocol::control::{
    changes_service_server::{ChangesService, ChangesServiceServer},
    environment_service_server::{EnvironmentService, EnvironmentServiceServer},
    gateway_service_server::{GatewayService, GatewayServiceServer},
    project_service_server::{ProjectService, ProjectServiceServer},
    session_service_server::{SessionService, SessionServiceServer},
    *,
};
use tonic::{Request, Response, Status, service::Routes};

use super::advice::{WordAdvice, worded};

type RpcResult<T> = Result<Response<T>, Status>;
type RpcStream<T> = BoxStream<'static, Result<T, Status>>;

/// Implements every service.
#[derive(Clone)]
struct ControlApi(Arc<Ops>);

/// The services, with the standard health and reflection services beside them.
pub async fn routes(ops: Arc<Ops>) -> Routes {
    let max_request_bytes = ops.max_request_bytes();
    let api = ControlApi(ops);

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter
        .set_serving::<SessionServiceServer<ControlApi>>()
        .await;
    reporter
        .set_serving::<ChangesServiceServer<ControlApi>>()
        .await;
    reporter
        .set_serving::<EnvironmentServiceServer<ControlApi>>()
        .await;
    reporter
        .set_serving::<GatewayServiceServer<ControlApi>>()
        .await;
    reporter
        .set_serving::<ProjectServiceServer<ControlApi>>()
        .await;

    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()
        .expect("the descriptors were made by the build");

    Routes::new(SessionServiceServer::new(api.clone()).max_decoding_message_size(max_request_bytes))
        .add_service(ChangesServiceServer::new(api.clone()))
        .add_service(EnvironmentServiceServer::new(api.clone()))
        .add_service(ProjectServiceServer::new(api.clone()))
        .add_service(GatewayServiceServer::new(api))
        .add_service(health)
        .add_service(reflection)
        .prepare()
}

fn respond<T: WordAdvice>(result: Result<T, Error>) -> RpcResult<T> {
    to_wire(result).map(Response::new)
}

fn to_wire<T: WordAdvice>(result: Result<T, Error>) -> Result<T, Status> {
    let mut message = result.map_err(status)?;
    message.word_advice();
    Ok(message)
}

fn status(error: Error) -> Status {
    let message = worded(error.problem());
    match error {
        Error::NotFound(_) => Status::not_found(message),
        Error::Invalid(_) => Status::invalid_argument(message),
        Error::Exists(_) => Status::already_exists(message),
        Error::NotNow(_) => Status::failed_precondition(message),
        Error::Limit(_) => Status::resource_exhausted(message),
        Error::Unavailable(_) => Status::unavailable(message),
    }
}

/// Implements a service whose unary RPCs go to the `ops` functions of the same name.
/// `$rest` holds the items that are written out: the streams, and any RPC with another name.
macro_rules! service {
    ($service:ident { $($rpc:ident($request:ty) -> $response:ty;)* } $($rest:tt)*) => {
        #[tonic::async_trait]
        impl $service for ControlApi {
            $(async fn $rpc(&self, request: Request<$request>) -> RpcResult<$response> {
                respond(self.0.$rpc(request.into_inner()).await)
            })*
            $($rest)*
        }
    };
}

service! {
    SessionService {
        create_session(CreateSessionRequest) -> SendResponse;
        send(SendRequest) -> SendResponse;
        cancel(SessionRef) -> Session;
        decide(DecideRequest) -> Approval;
        get_session(SessionRef) -> Session;
        get_message(GetMessageRequest) -> GetMessageResponse;
        list_sessions(ListSessionsRequest) -> ListSessionsResponse;
        list_entries(ListEntriesRequest) -> ListEntriesResponse;
        keep_alive(KeepAliveRequest) -> Session;
        update_session(UpdateSessionRequest) -> Session;
        compact(SessionRef) -> Session;
        delete_session(DeleteSessionRequest) -> DeleteSessionResponse;
    }

    type WatchStream = RpcStream<WatchResponse>;
    type ExportSessionStream = RpcStream<ExportSessionResponse>;

    async fn r#move(&self, request: Request<MoveRequest>) -> RpcResult<Session> {
        respond(self.0.move_session(request.into_inner()).await)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> RpcResult<Self::WatchStream> {
        let batches = self.0.watch(request.into_inner()).await.map_err(status)?;
        Ok(Response::new(batches.map(to_wire).boxed()))
    }

    async fn export_session(
        &self,
        request: Request<ExportSessionRequest>,
    ) -> RpcResult<Self::ExportSessionStream> {
        let chunks = self.0.export_session(request.into_inner()).await.map_err(status)?;
        let responses = chunks.map_ok(|data| ExportSessionResponse { data });
        Ok(Response::new(responses.map_err(status).boxed()))
    }
}

service! {
    ChangesService {
        get_changes(SessionRef) -> Changes;
        get_path(SessionRef) -> GetPathResponse;
        apply(ApplyRequest) -> ApplyResponse;
        publish(PublishRequest) -> PublishResponse;
        stop_publish(SessionRef) -> StopPublishResponse;
        create_checkpoint(SessionRef) -> Checkpoint;
        list_checkpoints(SessionRef) -> ListCheckpointsResponse;
        restore_checkpoint(RestoreCheckpointRequest) -> Checkpoint;
        resolve(ResolveRequest) -> ResolveResponse;
    }

    type DiffStream = RpcStream<DiffResponse>;

    async fn diff(&self, request: Request<DiffRequest>) -> RpcResult<Self::DiffStream> {
        let chunks = self.0.diff(request.into_inner()).await.map_err(status)?;
        let responses = chunks.map_ok(|data| DiffResponse { data });
        Ok(Response::new(responses.map_err(status).boxed()))
    }
}

service! {
    EnvironmentService {
        list_environments(ListEnvironmentsRequest) -> ListEnvironmentsResponse;
        get_environment(EnvironmentRef) -> Environment;
        create_environment(CreateEnvironmentRequest) -> Environment;
        destroy_environment(DestroyEnvironmentRequest) -> Environment;
        begin_trial(CreateEnvironmentRequest) -> Environment;
        end_trial(EnvironmentRef) -> Environment;
        list_snapshots(ListSnapshotsRequest) -> ListSnapshotsResponse;
        drop_snapshot(DropSnapshotRequest) -> DropSnapshotResponse;
        list_audit(ListAuditRequest) -> ListAuditResponse;
        create_debug_credential(EnvironmentRef) -> DebugCredential;
    }
}

service! {
    ProjectService {
        get_project(ProjectRef) -> Project;
        trust_project(TrustProjectRequest) -> TrustProjectResponse;
        allow_host(AllowHostRequest) -> AllowHostResponse;
        check_project(ProjectRef) -> CheckProjectResponse;
    }
}

#[tonic::async_trait]
impl GatewayService for ControlApi {
    async fn get_gateway(&self, _: Request<GetGatewayRequest>) -> RpcResult<Gateway> {
        Ok(Response::new(self.0.gateway()))
    }

    async fn create_login_url(
        &self,
        _: Request<CreateLoginUrlRequest>,
    ) -> RpcResult<CreateLoginUrlResponse> {
        Ok(Response::new(CreateLoginUrlResponse {
            url: self.0.create_login_url().map_err(status)?,
        }))
    }
}
