//! The agent's [`Backend`] on a box. Each call is the same request, repeated until the Gateway
//! answers it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use async_trait::async_trait;
use outrigger_agent::{ApprovalVerdict, Backend};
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
use tonic::Status;

use super::{current_link::CurrentLink, events::EventPublisher, link::AdmittedLink};

/// Reaches the session through gRPC calls to the Gateway.
pub struct RemoteBackend {
    pub current_link: CurrentLink,
    pub events: EventPublisher,
    pub spans: mpsc::Sender<Span>,
}

#[async_trait]
impl Backend for RemoteBackend {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status> {
        let received_bytes = AtomicU64::new(0);
        self.current_link
            .call_with_retry(|link| infer_on(link, &request, &received_bytes))
            .await
    }

    async fn cancel_infer(&self, scope: &Scope) {
        let call = self.current_link.call_with_retry(|link| async move {
            let mut client = InferenceServiceClient::new(link.channel.clone());
            let request = CancelRequest {
                scope: Some(scope.clone()),
            };
            client.cancel(link.request(request)).await
        });
        call.await.ok();
    }

    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status> {
        let request = &request;
        let call = self.current_link.call_with_retry(|link| async move {
            let mut client = SessionServiceClient::new(link.channel.clone());
            client
                .commit_transcript(link.request(request.clone()))
                .await
        });
        Ok(call.await?.into_inner())
    }

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status> {
        let request = &request;
        let call = self.current_link.call_with_retry(|link| async move {
            let mut client = GatewayToolServiceClient::new(link.channel.clone());
            client.call(link.request(request.clone())).await
        });
        Ok(call.await?.into_inner())
    }

    /// A box is disposable, so its commands need no approval.
    async fn approve(&self, _run: &Scope, _call: &ToolCall, _summary: &str) -> ApprovalVerdict {
        ApprovalVerdict::Run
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

/// Makes or resumes a model call on one link.
///
/// The loop has no use for the reply's text, so the text is only counted, in `received_bytes`. A
/// try on a later link resumes from there.
async fn infer_on(
    link: Arc<AdmittedLink>,
    request: &InferRequest,
    received_bytes: &AtomicU64,
) -> Result<InferResult, Status> {
    let mut stream = link.open_stream(InferRequest {
        resume_offset: received_bytes.load(Relaxed),
        ..request.clone()
    });
    // The Gateway bounds a reply, by a limit that its operator sets.
    let mut client =
        InferenceServiceClient::new(link.channel.clone()).max_decoding_message_size(usize::MAX);
    let mut responses = client.infer(stream.request).await?.into_inner();

    while let Some(response) = responses.message().await? {
        let response_cost = cost(&response);
        match response.frame {
            Some(Frame::Result(result)) => return Ok(result),
            Some(Frame::Delta(text)) => {
                received_bytes.fetch_add(text.len() as u64, Relaxed);
            }
            None => {}
        }
        stream.inflow.consume(response_cost);
    }
    Err(Status::unavailable("the stream ended before its result"))
}
