//! Admits model calls, and starts a task for each new one.

use std::{sync::Arc, time::Duration};

use gateway_config::LiveConfig;
use gateway_domain::{
    Refused,
    entry::EntryId,
    session::{Admission, CallPurpose, CallResult, Draft, RetryMode, RunScope},
};
use gateway_session::{Caller, Session, Sessions, wire};
use gateway_store::Store;
use gateway_support::{task, weak_map::WeakMap};
use outrigger_protocol::{
    ids::SessionId,
    reconnect::retry_later,
    worker::{self, InferRequest, StreamKind},
};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;

use crate::{
    call::{LatestCall, ModelCall, gateway_stopping},
    cost,
    error::Error,
    limit::CallLimit,
    models::{ApprovedModel, ApprovedModels},
    request_cache::RequestCaches,
    run::{AdmittedCall, CallTask, compact_between_turns},
};

/// How soon a loop should ask again for a call that was over the limit.
const OVER_LIMIT_WAIT: Duration = Duration::from_millis(250);

/// Makes the model calls of every session, wherever its loop runs.
pub struct Inference {
    config: LiveConfig,
    store: Store,
    sessions: Arc<Sessions>,
    models: ApprovedModels,
    limit: CallLimit,
    latest_calls: Mutex<WeakMap<SessionId, tokio::sync::Mutex<LatestCall>>>,
    request_caches: RequestCaches,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// What to do with a request, once the session has admitted it.
enum CallPlan {
    /// It is a new call, and its first attempt is recorded.
    Start(ApprovedModel, OwnedSemaphorePermit),
    /// It repeats a call that is still running.
    Join(ModelCall),
    /// It has its result already, and no provider is to be asked.
    Finished(CallResult),
}

/// A call as its loop sees it, and the work behind it if it is new.
struct AcceptedCall {
    call: ModelCall,
    task: Option<CallTask>,
}

impl Inference {
    /// Does no I/O: keys are read, and clients built, when first needed.
    pub fn new(config: LiveConfig, store: Store, sessions: Arc<Sessions>) -> Self {
        let tasks = TaskTracker::new();
        let stopping = CancellationToken::new();
        Self {
            models: ApprovedModels::new(config.clone()),
            limit: CallLimit::new(config.get().limits.max_model_calls),
            latest_calls: Mutex::default(),
            request_caches: RequestCaches::new(tasks.clone(), stopping.clone()),
            config,
            store,
            sessions,
            tasks,
            stopping,
        }
    }

    /// Checks, at no cost, that the model is approved, its key can be read and its server is there.
    pub async fn preflight(&self, model: &str) -> Result<(), Error> {
        self.models.get(model, None)?.preflight().await
    }

    /// Checks that the model's calls have a price, without which a cost limit would never be reached.
    pub fn check_price(&self, model: &str) -> Result<(), String> {
        let approved = self
            .models
            .get(model, None)
            .map_err(|error| error.to_string())?;
        cost::check_price(&approved.model)
    }

    /// Has the conversation summarised: now if no turn is running, and otherwise at its next model
    /// call. It goes on when the caller hangs up.
    pub async fn compact(
        self: &Arc<Self>,
        session: &Arc<Session>,
    ) -> Result<(), gateway_session::Error> {
        let inference = self.clone();
        let session = session.clone();
        let compacting = self
            .tasks
            .track_future(async move { inference.run_compaction(session).await });
        task::run_to_end("a compaction", compacting).await?
    }

    async fn run_compaction(&self, session: Arc<Session>) -> Result<(), gateway_session::Error> {
        let state = session.state();
        let model = self
            .models
            .get(&state.model, state.options.effort.as_deref());
        let model = model.map_err(|error| Refused::NotNow(error.to_string().into()))?;
        let _permit = self.limit.try_acquire()?;
        session
            .change("session.compact", |draft| draft.request_compaction())
            .await?;

        // The lock keeps two requests from paying for one summary twice.
        let latest_call = self.latest_call(session.id());
        let _latest = latest_call.lock().await;
        let Some(scope) = session.state().compacting_between_turns() else {
            return Ok(());
        };
        let compacted = compact_between_turns(&self.admitted(session, scope), &model).await;
        Ok(compacted.map_err(Refused::NotNow)?)
    }

    fn admitted(&self, session: Arc<Session>, scope: RunScope) -> AdmittedCall {
        AdmittedCall {
            session,
            scope,
            sessions: self.sessions.clone(),
            config: self.config.get(),
            store: self.store.clone(),
            tasks: self.tasks.clone(),
            stopping: self.stopping.clone(),
        }
    }

    /// Starts a call, joins it if it is running, or gives its stored result.
    pub async fn infer(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: InferRequest,
    ) -> Result<ModelCall, Status> {
        let inference = self.clone();
        let session = session.clone();
        let (respond, response) = oneshot::channel();

        // Admission is on the call's task too. Otherwise a loop that hung up during the commit
        // would leave a call that is open in the store and that nothing runs.
        self.tasks.spawn(async move {
            match inference.admit(session, caller, request).await {
                Ok(AcceptedCall { call, task }) => {
                    respond.send(Ok(call)).ok();
                    if let Some(task) = task {
                        task.run().await;
                    }
                }
                Err(error) => {
                    respond.send(Err(refusal_status(error))).ok();
                }
            }
        });
        response.await.unwrap_or_else(|_| Err(gateway_stopping()))
    }

    /// Ends a call that its loop no longer wants, and hangs up on the provider. Safe to repeat.
    pub async fn cancel(
        &self,
        session: &Arc<Session>,
        caller: Caller,
        scope: &worker::Scope,
    ) -> Result<(), Status> {
        let scope = session
            .scope(Some(scope), StreamKind::Inference)
            .map_err(gateway_session::Error::from)?;
        session
            .change("call.cancel", |draft| draft.cancel_call(caller, &scope))
            .await?;
        Ok(())
    }

    /// How many calls count toward `limits.max_model_calls` now.
    pub fn calls_running(&self) -> usize {
        self.limit.in_use()
    }

    /// Whether a new call would be put off. A caller can ask this before it reads a large request.
    pub fn is_at_call_limit(&self) -> bool {
        self.limit.is_reached()
    }

    /// Hangs up on every provider. The calls stay open in the store, so the next start of the
    /// Gateway retries their turns.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn admit(
        &self,
        session: Arc<Session>,
        caller: Caller,
        request: InferRequest,
    ) -> Result<AcceptedCall, gateway_session::Error> {
        let scope = session.scope(request.scope.as_ref(), StreamKind::Inference)?;
        let base_leaf = EntryId::new(request.base_leaf);
        let appends = wire::appends(request.appends).await?;

        // Locked from before the commit until the call is registered. Otherwise a repeat of the
        // request could find the call open in the store but not here, and fail it as lost.
        let latest_call = self.latest_call(session.id());
        let mut latest = latest_call.lock().await;
        let running = latest.running(&scope);

        let admitting = session.change("call.admit", |draft| {
            match draft.admit_call(caller, &scope, &request.model, base_leaf, appends)? {
                Admission::Start => self.plan_new_call(draft, &scope, &request.model),
                Admission::Running => plan_repeat(draft, &scope, running),
                Admission::Finished(result) => Ok(CallPlan::Finished(result)),
            }
        });
        let (model, permit) = match admitting.await? {
            CallPlan::Start(model, permit) => (model, permit),
            CallPlan::Join(call) => return Ok(AcceptedCall { call, task: None }),
            CallPlan::Finished(result) => {
                let call = ModelCall::finished(session.infer_result(result).await?);
                return Ok(AcceptedCall { call, task: None });
            }
        };

        let (call, writer) = ModelCall::new();
        latest.set(scope, call.clone());
        let task = CallTask {
            cache: self.request_caches.get(&session),
            call: self.admitted(session, scope),
            model,
            writer,
            permit,
            _latest_call: latest_call.clone(),
        };
        Ok(AcceptedCall {
            call,
            task: Some(task),
        })
    }

    fn latest_call(&self, session: SessionId) -> Arc<tokio::sync::Mutex<LatestCall>> {
        let mut latest_calls = self.latest_calls.lock();
        latest_calls.get_or_insert_with(session, Default::default)
    }

    /// A refusal undoes the whole admission, so nothing is stored for a call over the limit.
    fn plan_new_call(
        &self,
        draft: &mut Draft,
        scope: &RunScope,
        model: &str,
    ) -> Result<CallPlan, Refused> {
        let model = match self
            .models
            .get(model, draft.state().options.effort.as_deref())
        {
            Ok(model) => model,
            Err(error) => {
                let result = draft.fail_call(scope, error.to_string().into(), RetryMode::Never)?;
                return Ok(CallPlan::Finished(result));
            }
        };
        let permit = self.limit.try_acquire()?;
        draft.record_attempt(scope, CallPurpose::Reply)?;
        Ok(CallPlan::Start(model, permit))
    }
}

/// Plans for a request whose call is open in the store. `running` is that call, if a task has it.
fn plan_repeat(
    draft: &mut Draft,
    scope: &RunScope,
    running: Option<ModelCall>,
) -> Result<CallPlan, Refused> {
    if let Some(call) = running {
        return Ok(CallPlan::Join(call));
    }
    let result = draft.fail_call(scope, "its model call was lost".into(), RetryMode::AsNewRun)?;
    Ok(CallPlan::Finished(result))
}

fn refusal_status(error: gateway_session::Error) -> Status {
    match error {
        gateway_session::Error::Refused(Refused::Limit(why)) => retry_later(why, OVER_LIMIT_WAIT),
        error => error.into(),
    }
}
