//! The agent's Backend on a box. Each call is the same request, repeated until the Gateway answers it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use outrigger_agent::{Backend, Verdict};
use outrigger_protocol::{
    credit::cost,
    worker::{
        CallRequest, CallResponse, CancelRequest, CommitTranscriptRequest,
        CommitTranscriptResponse, InferRequest, InferResult, LiveEvent, Scope, Span, ToolCall,
        gateway_tool_service_client::GatewayToolServiceClient, infer_response::Frame,
        inference_service_client::InferenceServiceClient,
        session_service_client::SessionServiceClient,
    },
};
use tokio::sync::mpsc;
use tonic::{Response, Status};

use super::{events::Events, link::Links};

pub struct Remote {
    pub links: Links,
    pub events: Events,
    pub spans: mpsc::Sender<Span>,
}

#[async_trait]
impl Backend for Remote {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status> {
        let request = &request;
        let received = &AtomicU64::new(0);
        let call = self.links.repeat(|link| async move {
            let request = InferRequest {
                resume_offset: received.load(Relaxed),
                ..request.clone()
            };
            let (request, _, mut inflow) = link.stream(request);
            // The Gateway bounds a reply, by a limit that its operator sets.
            let mut client = InferenceServiceClient::new(link.channel.clone())
                .max_decoding_message_size(usize::MAX);
            let mut frames = client.infer(request).await?.into_inner();
            while let Some(response) = frames.message().await? {
                let cost = cost(&response);
                match response.frame {
                    Some(Frame::Result(result)) => return Ok(result),
                    Some(Frame::Delta(text)) => {
                        drop(received.fetch_add(text.len() as u64, Relaxed))
                    }
                    None => {}
                }
                inflow.consume(cost);
            }
            Err(Status::unavailable("the stream ended before its result"))
        });
        call.await
    }

    async fn cancel_infer(&self, scope: &Scope) {
        let call = self.links.repeat(|link| async move {
            let request = link.request(CancelRequest {
                scope: Some(scope.clone()),
            });
            InferenceServiceClient::new(link.channel.clone())
                .cancel(request)
                .await
        });
        call.await.ok();
    }

    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status> {
        let request = &request;
        let call = self.links.repeat(|link| async move {
            SessionServiceClient::new(link.channel.clone())
                .commit_transcript(link.request(request.clone()))
                .await
        });
        call.await.map(Response::into_inner)
    }

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status> {
        let request = &request;
        let call = self.links.repeat(|link| async move {
            GatewayToolServiceClient::new(link.channel.clone())
                .call(link.request(request.clone()))
                .await
        });
        call.await.map(Response::into_inner)
    }

    async fn approve(&self, _run: &Scope, _call: &ToolCall, _summary: &str) -> Verdict {
        Verdict::Run
    }

    fn publish(&self, run: &Scope, event: LiveEvent) {
        self.events.publish(run, event);
    }

    async fn flush_events(&self) {
        self.events.flush().await;
    }

    fn span(&self, span: Span) {
        self.spans.try_send(span).ok();
    }
}
