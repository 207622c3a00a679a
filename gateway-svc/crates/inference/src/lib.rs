//! Model calls on behalf of a loop: admitted, recorded, sent, streamed to watchers and stored.
//!
//! A call runs on a task of its own, so a loop that hangs up changes nothing, and one that asks again joins the call
//! or gets its stored result. Each request to a provider is in the database before it is sent.

mod budget;
mod call;
mod compaction;
mod lane;
mod run;
mod servers;
mod spool;

use gateway_domain::entry::EntryId;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use call::Call;
use outrigger_protocol::{
    reconnect::retry_later,
    worker::{self, InferRequest, StreamKind},
};
use parking_lot::Mutex;
pub use servers::{check_model, local_server};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;

use self::{lane::Lanes, run::Run};
use gateway_config::Config;
use gateway_domain::{
    Refused,
    session::{Admission, Retry},
};
use gateway_model_api::{Cause, Endpoint, Model};
use gateway_session::{Caller, Session, wire};
use gateway_store::Store;

/// How soon a shed call should be asked for again.
const SHED_WAIT: Duration = Duration::from_millis(250);
/// How long a provider that answered is taken to be up, so that a burst of new sessions asks it once.
const PREFLIGHT_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotApproved(String),
    #[error(transparent)]
    Provider(#[from] gateway_model_api::Error),
    #[error("cannot use that model server: {0}")]
    Server(String),
}

struct Provider {
    endpoint: Endpoint,
    answered_at: Mutex<Option<Instant>>,
}

pub struct Inference {
    config: Arc<Config>,
    store: Store,
    /// By `provider/model`.
    models: HashMap<String, (Arc<Provider>, Arc<Model>)>,
    lanes: Lanes,
    slots: Arc<Semaphore>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Inference {
    /// Does no I/O: keys are read, and clients built, when first needed.
    pub fn new(config: Arc<Config>, store: Store) -> Self {
        let mut models = HashMap::new();
        for (name, table) in &config.models {
            let endpoint = Endpoint::new(name, table, config.limits.max_reply_bytes);
            let provider = Arc::new(Provider {
                endpoint,
                answered_at: Mutex::default(),
            });
            let approved = table
                .models
                .iter()
                .map(|id| Arc::new(Model::new(name, table, id)));
            models
                .extend(approved.map(|model| (model.reference.clone(), (provider.clone(), model))));
        }
        let (lanes, tasks, stopping) = Default::default();
        let slots = Arc::new(Semaphore::new(
            config.limits.max_model_calls.min(Semaphore::MAX_PERMITS),
        ));
        Self {
            config,
            store,
            models,
            lanes,
            slots,
            tasks,
            stopping,
        }
    }

    /// Checks, at no cost, that the model is approved, its key can be read and its server is there.
    pub async fn preflight(&self, model: &str) -> Result<(), Error> {
        let (provider, _) = self.model(model)?;
        if provider
            .answered_at
            .lock()
            .is_some_and(|at| at.elapsed() < PREFLIGHT_LIFETIME)
        {
            return Ok(());
        }
        // Any answer will do: a proxy or a restricted key may refuse to list models, and still serve them.
        let down = |error: &gateway_model_api::Error| {
            matches!(error.cause, Cause::NoKey | Cause::Unreachable)
        };
        if let Some(error) = provider.endpoint.get("models").await.err().filter(down) {
            return Err(error.into());
        }
        *provider.answered_at.lock() = Some(Instant::now());
        Ok(())
    }

    /// Admits a call, joins it if it is running, or gives its stored result.
    pub async fn infer(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: InferRequest,
    ) -> Result<Call, Status> {
        let inference = self.clone();
        let session = session.clone();
        let (answer, answered) = oneshot::channel();
        // On a task, because a call that is admitted must run even if its loop hangs up during the commit.
        self.tasks.spawn(async move {
            let (call, run) = match inference.admit(session, caller, request).await {
                Ok((call, run)) => (Ok(call), run),
                Err(gateway_session::Error::Refused(Refused::Limit(why))) => {
                    (Err(retry_later(why, SHED_WAIT)), None)
                }
                Err(error) => (Err(error.into()), None),
            };
            answer.send(call).ok();
            if let Some(run) = run {
                run.drive().await;
            }
        });
        answered.await.unwrap_or_else(|_| Err(call::stopped()))
    }

    pub async fn cancel(
        &self,
        session: &Arc<Session>,
        caller: Caller,
        scope: &worker::Scope,
    ) -> Result<(), Status> {
        let scope = session
            .scope(Some(scope), StreamKind::Inference)
            .map_err(gateway_session::Error::from)?;
        Ok(session
            .change("call.cancel", |draft| draft.cancel_call(caller, &scope))
            .await?)
    }

    pub fn calls_running(&self) -> usize {
        self.config
            .limits
            .max_model_calls
            .min(Semaphore::MAX_PERMITS)
            - self.slots.available_permits()
    }

    /// Hangs up on every provider. The calls stay open in the store, so the next start retries their turns.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn model(&self, reference: &str) -> Result<&(Arc<Provider>, Arc<Model>), Error> {
        let refusal = || Error::NotApproved(self.config.model(reference).err().unwrap_or_default());
        self.models.get(reference).ok_or_else(refusal)
    }

    async fn admit(
        self: Arc<Self>,
        session: Arc<Session>,
        caller: Caller,
        request: InferRequest,
    ) -> Result<(Call, Option<Run>), gateway_session::Error> {
        let scope = session.scope(request.scope.as_ref(), StreamKind::Inference)?;
        let appends = wire::appends(request.appends)?;
        let lane = self.lane(&session);
        // Held until the call is registered, so that a repeat of it always finds it.
        let mut latest = lane.latest.lock().await;
        let joinable = latest
            .as_ref()
            .filter(|(known, call)| *known == scope && call.is_served())
            .cloned();

        enum Admitted<S> {
            Start(S),
            Join(Call),
            Finished(gateway_domain::session::CallResult),
        }
        let admit = session.change("call.admit", |draft| {
            let admission = draft.admit_call(
                caller,
                &scope,
                &request.model,
                EntryId::new(request.base_leaf),
                appends,
            )?;
            Ok(match (admission, joinable, self.model(&request.model)) {
                (Admission::Finished(result), ..) => Admitted::Finished(result),
                (Admission::Running, Some((_, call)), _) => Admitted::Join(call),
                (Admission::Running, None, _) => Admitted::Finished(draft.fail_call(
                    &scope,
                    "its model call was lost".into(),
                    Retry::AsNewTurn,
                )?),
                (Admission::Start, _, Err(error)) => {
                    Admitted::Finished(draft.fail_call(&scope, error.to_string(), Retry::Never)?)
                }
                (Admission::Start, _, Ok(model)) => {
                    let full = |_| {
                        Refused::Limit(
                            "the Gateway is at its limit of model calls (max_model_calls)".into(),
                        )
                    };
                    let slot = self.slots.clone().try_acquire_owned().map_err(full)?;
                    draft.record_attempt(&scope, run::REPLY)?;
                    Admitted::Start((model.clone(), slot))
                }
            })
        });
        match admit.await? {
            Admitted::Finished(result) => {
                Ok((Call::finished(session.infer_result(result).await?), None))
            }
            Admitted::Join(call) => Ok((call, None)),
            Admitted::Start(((provider, model), slot)) => {
                let (call, outlet) = Call::new();
                *latest = Some((scope, call.clone()));
                let run = Run {
                    inference: self,
                    session,
                    lane: lane.clone(),
                    scope,
                    provider,
                    model,
                    outlet,
                    slot,
                };
                Ok((call, Some(run)))
            }
        }
    }
}
