//! Tools that need the Gateway's keys or network.
//!
//! A loop only names an open call. The arguments come from our own transcript, policy is checked at each call, and
//! the call is marked as started before it acts, so that nothing makes it act twice.

mod dispatch;
mod publish;
pub mod search;

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use outrigger_protocol::{
    ids::SessionId,
    worker::{CallRequest, CallResponse, StreamKind, live_event::Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tonic::Status;
use tracing::Instrument;

use gateway_anchor::Anchor;
use gateway_config::Config;
use gateway_domain::{
    Refused,
    audit::{Audit, Kind},
    entry::{Body, EntryId, ToolCall, ToolOutcome, ToolSpec},
    session::{Draft, GatewayCall, Scope},
};
use gateway_environment::Environments;
use gateway_session::{Caller, Session, Sessions};
use gateway_support::{failpoint, task};

/// Takes a checkpoint of a session wherever it runs, and gives its anchor.
pub type Save =
    Box<dyn Fn(Arc<Session>) -> BoxFuture<'static, Result<Arc<Anchor>, String>> + Send + Sync>;

type Key = (SessionId, EntryId, String);
type Running = Shared<BoxFuture<'static, Result<EntryId, gateway_session::Error>>>;

pub struct GatewayTools {
    config: Arc<Config>,
    sessions: Arc<Sessions>,
    environments: Arc<Environments>,
    save: Save,
    running: Mutex<HashMap<Key, Running>>,
}

/// One call of a Gateway tool.
struct Invocation {
    session: Arc<Session>,
    caller: Caller,
    scope: Scope,
    call: ToolCall,
}

/// Why a call did not succeed, as the model is told.
struct Failure(ToolOutcome, String);

/// The tools that a new session is offered: those that are configured.
pub fn specs(config: &Config) -> Vec<ToolSpec> {
    let search = config.search.is_some().then(search::spec);
    let publish = config.publish.tool.then(publish::spec);
    let dispatch = (!config.profiles.is_empty() && config.agent.max_children > 0)
        .then(|| dispatch::spec(config));
    [search, publish, dispatch].into_iter().flatten().collect()
}

impl GatewayTools {
    pub fn new(
        config: Arc<Config>,
        sessions: Arc<Sessions>,
        environments: Arc<Environments>,
        save: Save,
    ) -> Arc<Self> {
        Arc::new(Self {
            config,
            sessions,
            environments,
            save,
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
        Ok(CallResponse {
            leaf: self.run_once(session, caller, request).await?.get(),
        })
    }

    async fn run_once(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: CallRequest,
    ) -> Result<EntryId, gateway_session::Error> {
        let scope = session.scope(request.scope.as_ref(), StreamKind::GatewayTool)?;
        let entry = match session
            .state()
            .gateway_call(caller, &scope, &request.call_id)?
        {
            GatewayCall::Open { entry, .. } => session.entry(entry).await?,
            GatewayCall::Closed { leaf } => return Ok(leaf),
        };
        let Body::Assistant(reply) = &entry.body else {
            return Err(Refused::Fenced.into());
        };
        let call = reply
            .calls
            .iter()
            .find(|call| call.id == request.call_id)
            .ok_or(Refused::Fenced)?
            .clone();
        let key = (session.id(), entry.id, request.call_id);
        let start = || {
            let span = tracing::info_span!(parent: session.turn_span(), "execute_tool", gen_ai.tool.name = call.name);
            let this = self.clone();
            let key = key.clone();
            let invocation = Invocation {
                session: session.clone(),
                caller,
                scope,
                call,
            };
            let task = tokio::spawn(async move {
                let leaf = this.run(&invocation).instrument(span).await;
                this.running.lock().remove(&key);
                leaf
            });
            task.map(|joined| joined.unwrap_or(Err(Refused::Fenced.into())))
                .boxed()
                .shared()
        };
        let running = self
            .running
            .lock()
            .entry(key.clone())
            .or_insert_with(start)
            .clone();
        running.await
    }

    async fn run(&self, invocation: &Invocation) -> Result<EntryId, gateway_session::Error> {
        let Invocation {
            session,
            caller,
            scope,
            call,
        } = invocation;
        session.publish_event(Event::ToolStart(call.id.clone()));
        let result = task::catch_panic("a Gateway tool", self.act(invocation))
            .await
            .unwrap_or_else(|panic| {
                Err(Failure(
                    ToolOutcome::Unknown,
                    format!("Whether the call took effect is unknown: {panic}"),
                ))
            });
        failpoint!("tool.ran");
        let (outcome, text) = result.map_or_else(
            |Failure(outcome, text)| (outcome, text),
            |text| (ToolOutcome::Ok, text),
        );
        let audit = Audit {
            environment: caller.environment(),
            bytes_out: call.arguments.len() as u64,
            bytes_in: text.len() as u64,
            ..Audit::new(Kind::Tool, &call.name, outcome.word())
        };
        // The tool has acted, so its result is kept until it can be stored, and audited even if its run is over.
        let finish = session.insist("tool.finish", |draft| {
            draft.audit(audit.clone());
            Ok(draft.finish_gateway_call(*caller, scope, &call.id, outcome, text.clone()))
        });
        Ok(finish.await??)
    }

    async fn act(&self, invocation: &Invocation) -> Result<String, Failure> {
        match invocation.call.name.as_str() {
            publish::NAME => self.publish(invocation).await,
            dispatch::NAME => self.dispatch(invocation).await,
            search::NAME => self.search(invocation).await,
            // A session's tools are frozen, so it may know one that this version does not.
            other => Err(Failure(
                ToolOutcome::Error,
                format!("The Gateway has no tool called `{other}`."),
            )),
        }
    }

    async fn search(&self, invocation: &Invocation) -> Result<String, Failure> {
        let config = self
            .config
            .search
            .as_ref()
            .ok_or_else(|| Failure::denied("Web search is no longer configured."))?;
        invocation.start(|_| Ok(())).await?;
        invocation
            .unless_stopped(search::run(config, &invocation.call.arguments))
            .await?
            .map_err(Failure::error)
    }
}

impl Invocation {
    fn arguments<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let wrong = |error| {
            Failure(
                ToolOutcome::Error,
                format!("The arguments are wrong: {error}"),
            )
        };
        serde_json::from_str(&self.call.arguments).map_err(wrong)
    }

    /// Records that the tool is about to act, together with whatever else `also` stores.
    async fn start(
        &self,
        also: impl FnOnce(&mut Draft) -> Result<(), Refused>,
    ) -> Result<(), Failure> {
        let start = self.session.change("tool.start", |draft| {
            draft.start_gateway_call(self.caller, &self.scope, &self.call.id)?;
            also(draft)
        });
        start.await.map_err(Failure::error)
    }

    /// Waits for something that is safe to abandon when the turn is stopped.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let stopped = self.session.until(|state| {
            let turn = state.running(&self.scope);
            turn.is_none_or(|turn| turn.cancel_through.is_some() || turn.interrupted)
                .then_some(())
        });
        tokio::select! {
            output = work => Ok(output),
            () = stopped => Err(Failure(ToolOutcome::Cancelled, "The call was cut short.".into())),
        }
    }
}

impl Failure {
    fn error(error: impl std::error::Error + 'static) -> Self {
        Self(ToolOutcome::Error, gateway_text::chain(&error))
    }

    fn denied(why: impl Into<String>) -> Self {
        Self(ToolOutcome::Denied, why.into())
    }
}
