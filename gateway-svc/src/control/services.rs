//! The control services: each RPC is one function of `ops`.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use outrigger_protocol::control::{
    changes_service_server::{ChangesService, ChangesServiceServer},
    environment_service_server::{EnvironmentService, EnvironmentServiceServer},
    gateway_service_server::{GatewayService, GatewayServiceServer},
    session_service_server::{SessionService, SessionServiceServer},
    *,
};
use tonic::{Request, Response, Status, service::Routes};

use gateway_ops::Ops;

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Api(Arc<Ops>);

pub async fn routes(ops: Arc<Ops>) -> Routes {
    let limit = ops.config.limits.max_message_bytes;
    let api = Api(ops);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<SessionServiceServer<Api>>().await;
    reporter.set_serving::<ChangesServiceServer<Api>>().await;
    reporter
        .set_serving::<EnvironmentServiceServer<Api>>()
        .await;
    reporter.set_serving::<GatewayServiceServer<Api>>().await;
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()
        .expect("the descriptors were made by the build");
    Routes::new(SessionServiceServer::new(api.clone()).max_decoding_message_size(limit))
        .add_service(ChangesServiceServer::new(api.clone()))
        .add_service(EnvironmentServiceServer::new(api.clone()))
        .add_service(GatewayServiceServer::new(api))
        .add_service(health)
        .add_service(reflection)
        .prepare()
}

/// Implements a service whose unary RPCs go to the `ops` functions of the same name. `$rest` holds the others.
macro_rules! service {
    ($service:ident { $($rpc:ident($request:ty) -> $response:ty;)* } $($rest:tt)*) => {
        #[tonic::async_trait]
        impl $service for Api {
            $(async fn $rpc(&self, request: Request<$request>) -> Reply<$response> {
                Ok(Response::new(self.0.$rpc(request.into_inner()).await?))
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
        delete_session(DeleteSessionRequest) -> DeleteSessionResponse;
    }

    type WatchStream = Stream<WatchResponse>;
    type ExportSessionStream = Stream<ExportSessionResponse>;

    async fn r#move(&self, request: Request<MoveRequest>) -> Reply<Session> {
        Ok(Response::new(self.0.move_session(request.into_inner()).await?))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        Ok(Response::new(self.0.watch(request.into_inner()).await?.err_into().boxed()))
    }

    async fn export_session(&self, request: Request<ExportSessionRequest>) -> Reply<Self::ExportSessionStream> {
        let pieces = self.0.export_session(request.into_inner()).await?;
        Ok(Response::new(pieces.map_ok(|data| ExportSessionResponse { data }).err_into().boxed()))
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

    type DiffStream = Stream<DiffResponse>;

    async fn diff(&self, request: Request<DiffRequest>) -> Reply<Self::DiffStream> {
        let pieces = self.0.diff(request.into_inner()).await?;
        Ok(Response::new(pieces.map_ok(|data| DiffResponse { data }).err_into().boxed()))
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
        list_audit(ListAuditRequest) -> ListAuditResponse;
        create_debug_credential(EnvironmentRef) -> DebugCredential;
    }
}

#[tonic::async_trait]
impl GatewayService for Api {
    async fn get_gateway(&self, _: Request<GetGatewayRequest>) -> Reply<Gateway> {
        Ok(Response::new(self.0.gateway()))
    }

    async fn create_login_url(
        &self,
        _: Request<CreateLoginUrlRequest>,
    ) -> Reply<CreateLoginUrlResponse> {
        Ok(Response::new(CreateLoginUrlResponse {
            url: self.0.create_login_url()?,
        }))
    }
}
