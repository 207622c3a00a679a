//! What a loop is told about its session.

use gateway_domain::{
    entry::{EntryBody, EntryId},
    session::{CallResult, LoopDirective},
};
use outrigger_protocol::worker::{self, infer_result};

use crate::{Error, Session};

impl Session {
    /// The placement, and how far each of the run's streams has come. `environment_id` is left for
    /// the caller, which knows the tunnel.
    pub fn status(&self) -> worker::StatusResponse {
        let state = self.state();
        let turn = state.turn.as_ref();
        let events_seq = match *self.events_ack.lock() {
            Some(ack) if state.running(&ack).is_some() => ack.seq,
            _ => 0,
        };

        worker::StatusResponse {
            session_id: self.id().into(),
            environment_id: String::new(),
            placement: state.placement.state().word().into(),
            owner_epoch: state.placement.epoch.get(),
            lifecycle_revision: state.placement.generation.get(),
            run_id: turn.map(|turn| turn.run.into()).unwrap_or_default(),
            leaf: state.leaf.get(),
            transcript_seq: turn.map_or(0, |turn| turn.transcript_ack.seq),
            inference_seq: turn.map_or(0, |turn| turn.inference_ack),
            events_seq,
        }
    }

    /// A model call's stored result, with the tool calls that it opened.
    pub async fn infer_result(&self, result: CallResult) -> Result<worker::InferResult, Error> {
        let (next, calls) = match result.next {
            LoopDirective::Step => (
                infer_result::Next::Step,
                self.tool_calls_in(result.leaf).await?,
            ),
            LoopDirective::Stop => (infer_result::Next::Stop, Vec::new()),
            LoopDirective::Drain => (infer_result::Next::Drain, Vec::new()),
        };
        Ok(worker::InferResult {
            next: next.into(),
            leaf: result.leaf.get(),
            calls,
        })
    }

    async fn tool_calls_in(&self, id: EntryId) -> Result<Vec<worker::ToolCall>, Error> {
        let entry = self.entry(id).await?;
        let frozen = self.frozen().await?;
        let EntryBody::Assistant(reply) = &entry.body else {
            return Ok(Vec::new());
        };

        let calls = reply.calls.iter().map(|call| worker::ToolCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
            on_gateway: frozen.prefix.runs_on_gateway(&call.name),
        });
        Ok(calls.collect())
    }
}
