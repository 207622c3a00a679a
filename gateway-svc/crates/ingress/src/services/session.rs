//! `SessionService` and `GatewayToolService`: a worker's transcript entries, live events, and calls
//! of the tools that run on the Gateway.

use futures_util::StreamExt;
use outrigger_protocol::worker::{
    CallRequest, CallResponse, CommitTranscriptRequest, CommitTranscriptResponse,
    PublishEventsRequest, PublishEventsResponse, gateway_tool_service_server::GatewayToolService,
    session_service_server::SessionService,
};
use tonic::{Request, Response, Status, Streaming};

use super::{
    context::{WorkerServices, rpc_span},
    replies::ReplyStream,
};

#[tonic::async_trait]
impl SessionService for WorkerServices {
    async fn commit_transcript(
        &self,
        request: Request<CommitTranscriptRequest>,
    ) -> Result<Response<CommitTranscriptResponse>, Status> {
        // The extensions hold the request's part of the memory budget until it is stored.
        let (_, extensions, request) = request.into_parts();
        let (caller, session) = self.caller(&extensions).await?;
        let _span = rpc_span(&session, "SessionService/CommitTranscript");
        Ok(Response::new(
            session.commit_results(caller, request).await?,
        ))
    }

    type PublishEventsStream = ReplyStream<PublishEventsResponse>;

    async fn publish_events(
        &self,
        request: Request<Streaming<PublishEventsRequest>>,
    ) -> Result<Response<Self::PublishEventsStream>, Status> {
        let (_, extensions, batches) = request.into_parts();
        let (caller, session) = self.caller(&extensions).await?;
        let replies = batches.map(move |batch| Ok(session.publish_events(caller, batch?)?));
        Ok(Response::new(replies.boxed()))
    }
}

#[tonic::async_trait]
impl GatewayToolService for WorkerServices {
    async fn call(&self, request: Request<CallRequest>) -> Result<Response<CallResponse>, Status> {
        let (caller, session) = self.caller(request.extensions()).await?;
        let _span = rpc_span(&session, "GatewayToolService/Call");
        let request = request.into_inner();
        let response = self.parts.tools.call(&session, caller, request).await?;
        Ok(Response::new(response))
    }
}
