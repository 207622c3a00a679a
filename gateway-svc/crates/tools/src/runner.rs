//! Runs each call of a Gateway tool once, on a task of its own, and stores its result.

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use gateway_config::LiveConfig;
use gateway_domain::{
    Refused,
    audit::{Audit, AuditKind},
    entry::{Entry, EntryBody, EntryId, ToolCall, ToolOutcome},
    session::{GatewayCall, RunScope},
};
use gateway_environment::Environments;
use gateway_session::{Caller, Error, Session, Sessions};
use gateway_support::{failpoint, task};
use outrigger_protocol::{
    ids::SessionId,
    worker::{CallRequest, CallResponse, StreamKind, live_event::Event},
};
use parking_lot::Mutex;
use tonic::Status;
use tracing::Instrument;

use crate::{
    invocation::{GatewayInvocation, ToolFailure},
    registry,
    tool::{SaveWorkspace, ToolServices},
};

/// Runs the Gateway's tools for every session, wherever its loop runs.
pub struct GatewayTools {
    services: ToolServices,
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
    pub fn new(
        config: LiveConfig,
        sessions: Arc<Sessions>,
        environments: Arc<Environments>,
        save: SaveWorkspace,
    ) -> Arc<Self> {
        let services = ToolServices {
            config,
            sessions,
            environments,
            save,
        };
        Arc::new(Self {
            services,
            running: Mutex::default(),
        })
    }

    /// Runs the call, or joins it if it is running. It goes on when the caller hangs up.
    pub async fn call(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: CallRequest,
    ) -> Result<CallResponse, Status> {
        let leaf = self.run_or_join(session, caller, request).await?;
        Ok(CallResponse { leaf: leaf.get() })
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
            Ok(text) => requested.store_result(ToolOutcome::Ok, text).await,
            Err(failure) => requested.store_result(failure.outcome, failure.text).await,
        }
    }

    async fn run(&self, requested: &RequestedCall) -> Result<String, ToolFailure> {
        let tool = registry::find(&requested.call.name)?;
        let invocation = GatewayInvocation {
            session: requested.session.clone(),
            caller: requested.caller,
            scope: requested.scope,
            call: requested.call.clone(),
            approval: tool.approval,
        };
        (tool.run)(&self.services, &invocation).await
    }
}

impl RequestedCall {
    /// The tool has acted, so its result is offered until the database takes it.
    async fn store_result(&self, outcome: ToolOutcome, text: String) -> Result<EntryId, Error> {
        let call = &self.call;
        let audit = Audit {
            environment: self.caller.environment(),
            bytes_out: call.arguments.len() as u64,
            bytes_in: text.len() as u64,
            ..Audit::new(AuditKind::Tool, &call.name, outcome.word())
        };

        let finishing =
            self.session.commit_with_retry("tool.finish", |draft| {
                draft.audit(audit.clone());
                // A refusal is wrapped in `Ok`, so that the audit row is kept even if the run is
                // over.
                Ok(draft.finish_gateway_call(
                    self.caller,
                    &self.scope,
                    &call.id,
                    outcome,
                    text.clone(),
                ))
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
