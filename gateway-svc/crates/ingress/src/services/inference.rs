//! `InferenceService`: a view of a model call that runs elsewhere, so a slow or broken stream holds nothing up.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use outrigger_protocol::{
    credit::{MAX_PIECE, Outflow, cost},
    worker::{
        CancelRequest, CancelResponse, InferRequest, InferResponse, infer_response::Frame,
        inference_service_server::InferenceService,
    },
};
use tonic::{Request, Response, Status};

use super::{ReplyStream, WorkerServices, rpc_span};
use crate::layers::take_outflow;
use gateway_inference::Call;

/// How long deltas gather. Watchers get theirs directly, and the worker acts only on the result, which never waits.
const GATHER: Duration = Duration::from_secs(5);

#[tonic::async_trait]
impl InferenceService for WorkerServices {
    type InferStream = ReplyStream<InferResponse>;

    async fn infer(
        &self,
        request: Request<InferRequest>,
    ) -> Result<Response<Self::InferStream>, Status> {
        let (_, extensions, request) = request.into_parts();
        let (caller, session) = self.caller(&extensions).await?;
        let span = rpc_span(&session, "InferenceService/Infer");
        let outflow = take_outflow(&extensions)?;
        let offset = Some(request.resume_offset)
            .filter(|_| !request.options.is_some_and(|options| options.omit_deltas));
        let call = self
            .parts
            .inference
            .infer(&session, caller, request)
            .await?;
        // The request is stored, so its part of the memory budget need not wait for the model.
        drop(extensions);
        let (first, rest) = InferFrames {
            call,
            outflow,
            offset,
            is_behind: false,
            _span: span,
        }
        .next()
        .await?;
        // The headers have waited for the first frame, so that a short reply crosses the tunnel as one packet.
        let rest = stream::try_unfold(rest, |rest| async {
            match rest {
                Some(frames) => frames.next().await.map(Some),
                None => Ok(None),
            }
        });
        Ok(Response::new(stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    async fn cancel(
        &self,
        request: Request<CancelRequest>,
    ) -> Result<Response<CancelResponse>, Status> {
        let (caller, session) = self.caller(request.extensions()).await?;
        self.parts
            .inference
            .cancel(
                &session,
                caller,
                &request.into_inner().scope.unwrap_or_default(),
            )
            .await?;
        Ok(Response::new(CancelResponse {}))
    }
}

struct InferFrames {
    call: Call,
    outflow: Outflow,
    /// The delta text sent so far. `None` if the worker wants none.
    offset: Option<u64>,
    /// The last piece was full, so more is probably waiting.
    is_behind: bool,
    _span: tracing::Span,
}

impl InferFrames {
    /// The next frame, and what follows it unless it is the result.
    async fn next(mut self) -> Result<(InferResponse, Option<Self>), Status> {
        let delta = async {
            let offset = self.offset.as_mut()?;
            if !self.is_behind {
                tokio::time::sleep(GATHER).await;
            }
            let text = self.call.delta(*offset, MAX_PIECE).await?;
            *offset = *offset + text.len() as u64;
            self.is_behind = text.len() == MAX_PIECE;
            let response = InferResponse {
                frame: Some(Frame::Delta(text)),
            };
            self.outflow.spend(cost(&response)).await;
            Some(response)
        };
        let response = tokio::select! {
            biased;
            result = self.call.result() => return Ok((InferResponse { frame: Some(Frame::Result(result?)) }, None)),
            Some(response) = delta => response,
        };
        Ok((response, Some(self)))
    }
}
