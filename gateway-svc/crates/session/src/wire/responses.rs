//! What a loop is told about its session.

use gateway_domain::{
    entry::{EntryBody, ToolCall},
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
            LoopDirective::Step => (infer_result::Next::Step, self.calls_to_run(result).await?),
            LoopDirective::Stop => (infer_result::Next::Stop, Vec::new()),
            LoopDirective::Drain => (infer_result::Next::Drain, Vec::new()),
        };
        Ok(worker::InferResult {
            next: next.into(),
            leaf: result.leaf.get(),
            calls,
            mcp_servers: Vec::new(),
        })
    }

    async fn calls_to_run(&self, result: CallResult) -> Result<Vec<worker::ToolCall>, Error> {
        let leaf = self.entry(result.leaf).await?;
        if let EntryBody::Assistant(reply) = &leaf.body {
            return self.to_wire(&reply.calls).await;
        }

        // The leaf is a helper's report, so the calls are those that followed its `task` call.
        let state = self.state();
        let Some(turn) = state
            .running(&result.scope)
            .filter(|turn| !turn.open.is_empty())
        else {
            return Ok(Vec::new());
        };
        let EntryBody::Assistant(reply) = &self.entry(turn.calls_entry).await?.body else {
            return Ok(Vec::new());
        };
        let answered = reply.calls.len().saturating_sub(turn.open.len());
        self.to_wire(&reply.calls[answered..]).await
    }

    async fn to_wire(&self, calls: &[ToolCall]) -> Result<Vec<worker::ToolCall>, Error> {
        let prefix = self.prefix().await?;
        let calls = calls.iter().map(|call| worker::ToolCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
            on_gateway: prefix.runs_on_gateway(&call.name),
        });
        Ok(calls.collect())
    }
}
