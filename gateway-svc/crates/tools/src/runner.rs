//! Runs each call of a Gateway tool once, on a task of its own, and stores its result.

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use gateway_domain::{
    Refused,
    audit::{Audit, AuditKind},
    entry::{Entry, EntryBody, EntryId, Image, ToolCall, ToolOutcome},
    session::{GatewayCall, ReportedResult, RunScope},
};

use gateway_session::{Caller, Error, Session};
use gateway_support::{failpoint, task};
use outrigger_protocol::{
    ids::SessionId,
    worker::{CallRequest, CallResponse, InferRequest, InferResult, StreamKind, live_event::Event},
};
use parking_lot::Mutex;
use tonic::Status;
use tracing::Instrument;

use crate::{
    invocation::{GatewayInvocation, ToolFailure, ToolOutput},
    mcp::McpHubs,
    registry,
    tool::ToolServices,
};

/// Runs the Gateway's tools for every session, wherever its loop runs.
pub struct GatewayTools {
    services: ToolServices,
    mcp: Arc<McpHubs>,
    running: Mutex<HashMap<ToolCallKey, RunningTool>>,
}

/// A call's id is unique only within its reply.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ToolCallKey {
    session: SessionId,
    reply: EntryId,
    call_id: String,
}

/// Gives the session's leaf, once the call's result is stored.
type RunningTool = Shared<BoxFuture<'static, Result<EntryId, Error>>>;

/// A loop's request for an open call.
struct RequestedCall {
    session: Arc<Session>,
    caller: Caller,
    scope: RunScope,
    call: ToolCall,
}

impl GatewayTools {
    /// Does no I/O.
    pub fn new(services: ToolServices) -> Arc<Self> {
        Arc::new(Self {
            mcp: Arc::new(McpHubs::new(
                services.config.clone(),
                services.projects.clone(),
            )),
            services,
            running: Mutex::default(),
        })
    }

    /// Brings the session's MCP tools up to date. It comes before each model call, and any result
    /// that it gives answers the request in place of that call.
    pub async fn prepare_model_call(
        &self,
        session: &Arc<Session>,
        caller: Caller,
        request: &mut InferRequest,
    ) -> Result<Option<InferResult>, Status> {
        Ok(self.mcp.prepare_call(session, caller, request).await?)
    }

    /// Ends the MCP servers that the Gateway runs.
    pub fn shutdown(&self) {
        self.mcp.close();
    }

    /// Runs the call, or joins it if it is running. It goes on when the caller hangs up.
    pub async fn call(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: CallRequest,
    ) -> Result<CallResponse, Status> {
        let leaf = self.run_or_join(session, caller, request).await?;
        Ok(CallResponse {
            leaf: leaf.get(),
            starts_helper: session.state().is_helper_starting(),
        })
    }

    async fn run_or_join(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: CallRequest,
    ) -> Result<EntryId, Error> {
        let scope = session.scope(request.scope.as_ref(), StreamKind::GatewayTool)?;
        let call_id = request.call_id;
        let reply = match session.state().gateway_call(caller, &scope, &call_id)? {
            GatewayCall::Open { entry, .. } => session.entry(entry).await?,
            GatewayCall::Closed { leaf } => return Ok(leaf),
        };

        let requested = RequestedCall {
            session: session.clone(),
            caller,
            scope,
            call: find_call(&reply, &call_id).ok_or(Refused::Fenced)?.clone(),
        };
        let key = ToolCallKey {
            session: session.id(),
            reply: reply.id,
            call_id,
        };
        // The task is spawned under the lock, so it cannot remove its key before the key is there.
        let running = self
            .running
            .lock()
            .entry(key.clone())
            .or_insert_with(|| self.clone().spawn(key, requested))
            .clone();
        running.await
    }

    fn spawn(self: Arc<Self>, key: ToolCallKey, requested: RequestedCall) -> RunningTool {
        let span = tracing::info_span!(
            parent: requested.session.turn_span(),
            "execute_tool",
            gen_ai.tool.name = requested.call.name,
        );
        let task = tokio::spawn(async move {
            let leaf = self.run_and_store(&requested).instrument(span).await;
            self.running.lock().remove(&key);
            leaf
        });
        task.map(|joined| joined.unwrap_or(Err(Refused::Fenced.into())))
            .boxed()
            .shared()
    }

    async fn run_and_store(&self, requested: &RequestedCall) -> Result<EntryId, Error> {
        let started = Event::ToolStart(requested.call.id.clone());
        requested.session.publish_event(started);

        let result = task::catch_panic("a Gateway tool", self.run(requested))
            .await
            .unwrap_or_else(|panic| {
                let text = format!("Whether the call took effect is unknown: {panic}");
                Err(ToolFailure::new(ToolOutcome::Unknown, text))
            });
        failpoint!("tool.ran");

        match result {
            Ok(ToolOutput::Helper(prompt)) => requested.start_helper(prompt).await,
            Ok(ToolOutput::Result { text, images }) => {
                requested.store_result(ToolOutcome::Ok, text, images).await
            }
            Err(failure) => {
                requested
                    .store_result(failure.outcome, failure.text, Vec::new())
                    .await
            }
        }
    }

    async fn run(&self, requested: &RequestedCall) -> Result<ToolOutput, ToolFailure> {
        let tool = registry::find(&requested.call.name)?;
        let invocation = GatewayInvocation {
            session: requested.session.clone(),
            caller: requested.caller,
            scope: requested.scope,
            call: requested.call.clone(),
            approval: tool.approval,
            mcp: self.mcp.clone(),
        };
        (tool.run)(&self.services, &invocation).await
    }
}

impl RequestedCall {
    /// Gives the leaf of the helper's conversation, or that after the call's result if the turn is
    /// being cancelled.
    async fn start_helper(&self, prompt: String) -> Result<EntryId, Error> {
        let starting = self.session.commit_with_retry("helper.start", |draft| {
            draft.start_helper(self.caller, &self.scope, &self.call.id, prompt.clone())
        });
        match starting.await {
            Err(Error::Refused(Refused::NotNow(why))) => {
                let text = format!("The helper did not start: {why}.");
                self.store_result(ToolOutcome::Cancelled, text, Vec::new())
                    .await
            }
            started => started,
        }
    }

    /// The tool has acted, so its result is offered until the database takes it.
    async fn store_result(
        &self,
        outcome: ToolOutcome,
        text: String,
        images: Vec<Image>,
    ) -> Result<EntryId, Error> {
        let call = &self.call;
        let audit = Audit {
            environment: self.caller.environment(),
            bytes_out: call.arguments.len() as u64,
            bytes_in: text.len() as u64,
            ..Audit::new(AuditKind::Tool, &call.name, outcome.word())
        };

        let result = ReportedResult {
            call_id: call.id.clone(),
            outcome,
            text,
            images,
            instructions: Vec::new(),
        };
        let finishing = self.session.commit_with_retry("tool.finish", |draft| {
            draft.audit(audit.clone());
            // A refusal is wrapped in `Ok`, so that the audit row is kept even if the run is
            // over.
            Ok(draft.finish_gateway_call(self.caller, &self.scope, result.clone()))
        });
        Ok(finishing.await??)
    }
}

fn find_call<'a>(reply: &'a Entry, call_id: &str) -> Option<&'a ToolCall> {
    let EntryBody::Assistant(reply) = &reply.body else {
        return None;
    };
    reply.calls.iter().find(|call| call.id == call_id)
}
