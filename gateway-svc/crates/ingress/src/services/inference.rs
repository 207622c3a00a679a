//! `InferenceService`: a worker's view of a model call. The call runs on a task of its own, so a
//! slow or broken stream holds nothing up.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use gateway_inference::ModelCall;
use outrigger_protocol::{
    credit::{MAX_CHUNK_BYTES, Outflow, cost},
    worker::{
        CancelRequest, CancelResponse, InferRequest, InferResponse, infer_response::Frame,
        inference_service_server::InferenceService,
    },
};
use tonic::{Request, Response, Status};

use super::{
    context::{WorkerServices, rpc_span},
    replies::ReplyStream,
};
use crate::{
    layers::{extension, take_outflow},
    peer::Peer,
};

/// How long deltas gather before they are sent. They can wait, because watchers get theirs directly
/// and the worker acts only on the result, which is sent at once.
const DELTA_INTERVAL: Duration = Duration::from_secs(5);

#[tonic::async_trait]
impl InferenceService for WorkerServices {
    type InferStream = ReplyStream<InferResponse>;

    async fn infer(
        &self,
        request: Request<InferRequest>,
    ) -> Result<Response<Self::InferStream>, Status> {
        let (_, extensions, mut request) = request.into_parts();
        let (caller, session) = self.caller(&extensions).await?;
        let span = rpc_span(&session, "InferenceService/Infer");
        let peer: Arc<Peer> = extension(&extensions)?;
        let outflow = take_outflow(&extensions)?;
        let omits_deltas = request.options.is_some_and(|options| options.omit_deltas);
        let offset = if omits_deltas {
            None
        } else {
            Some(request.resume_offset)
        };

        let preparing = self
            .parts
            .tools
            .prepare_model_call(&session, caller, &mut request);
        if let Some(result) = preparing.await? {
            let response = InferResponse {
                frame: Some(Frame::Result(result)),
            };
            return Ok(Response::new(stream::iter([Ok(response)]).boxed()));
        }
        let call = self
            .parts
            .inference
            .infer(&session, caller, request)
            .await?;
        peer.awaits_model_result.store(true, Relaxed);
        // The request is stored, so its part of the memory budget need not wait for the model.
        drop(extensions);

        let mut frames = InferFrames {
            call,
            peer,
            outflow,
            offset,
            is_behind: false,
            _span: span,
        };
        // The headers wait for the first frame, so that a short reply crosses the tunnel as one
        // packet.
        let first = frames.next().await?;
        Ok(Response::new(frames.into_stream(first)))
    }

    async fn cancel(
        &self,
        request: Request<CancelRequest>,
    ) -> Result<Response<CancelResponse>, Status> {
        let (caller, session) = self.caller(request.extensions()).await?;
        let scope = request.into_inner().scope.unwrap_or_default();
        self.parts
            .inference
            .cancel(&session, caller, &scope)
            .await?;
        Ok(Response::new(CancelResponse {}))
    }
}

/// Makes the responses of one `Infer` call: any number of deltas, and then the result.
struct InferFrames {
    call: ModelCall,
    peer: Arc<Peer>,
    outflow: Outflow,
    /// How many bytes of delta text the worker has, or `None` if it wants no deltas.
    offset: Option<u64>,
    /// Whether the last delta was full, so that more text is probably waiting.
    is_behind: bool,
    _span: tracing::Span,
}

impl InferFrames {
    /// The stream of `first` and the frames that follow it.
    fn into_stream(self, first: InferResponse) -> ReplyStream<InferResponse> {
        let rest = stream::try_unfold(self.unless_ended_by(&first), |frames| async {
            let Some(mut frames) = frames else {
                return Ok(None);
            };
            let response = frames.next().await?;
            let rest = frames.unless_ended_by(&response);
            Ok(Some((response, rest)))
        });
        stream::iter([Ok(first)]).chain(rest).boxed()
    }

    /// Drops `self` if `response` is the result. That frees the stream's number and ends the span
    /// before the worker sees the result.
    fn unless_ended_by(self, response: &InferResponse) -> Option<Self> {
        match response.frame {
            Some(Frame::Result(_)) => None,
            _ => Some(self),
        }
    }

    /// The result as soon as there is one, and until then the next delta.
    async fn next(&mut self) -> Result<InferResponse, Status> {
        let next_delta = async {
            let offset = self.offset.as_mut()?;
            if !self.is_behind {
                tokio::time::sleep(DELTA_INTERVAL).await;
            }
            let text = self.call.delta(*offset, MAX_CHUNK_BYTES).await?;
            *offset += text.len() as u64;
            self.is_behind = text.len() == MAX_CHUNK_BYTES;

            let response = InferResponse {
                frame: Some(Frame::Delta(text)),
            };
            self.outflow.spend(cost(&response)).await;
            Some(response)
        };

        let result = tokio::select! {
            biased;
            result = self.call.result() => result,
            Some(delta) = next_delta => return Ok(delta),
        };
        self.peer.awaits_model_result.store(false, Relaxed);
        Ok(InferResponse {
            frame: Some(Frame::Result(result?)),
        })
    }
}
