//! A call's hold on its session. Every wait and commit goes through it, and ends when the call is
//! no longer wanted.

use std::{sync::Arc, time::Duration};

use gateway_config::Config;
use gateway_domain::{
    Refused,
    advice::Problem,
    audit::Audit,
    entry::NoticeLevel,
    session::{CallPurpose, CallResult, Draft, RetryMode, RunScope},
};
use gateway_events::Phase;
use gateway_model_api::{AttemptProgress, Model};
use gateway_session::{Session, Sessions};
use gateway_store::Store;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::retry::format_wait;
use crate::{budget, cost};

/// A call that is open in its session's state.
pub struct AdmittedCall {
    pub session: Arc<Session>,
    pub scope: RunScope,
    /// For the session's parent, whose cost limit it is under.
    pub sessions: Arc<Sessions>,
    pub config: Arc<Config>,
    /// For the audit rows of a session that has been deleted.
    pub store: Store,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

/// Why a call gets no reply.
pub enum CallAbort {
    /// The call was cancelled or fenced, its session was deleted, or the Gateway is stopping.
    Unwanted,
    /// The call is still open, and is to be given this failure as its result.
    Failed { error: Problem, retry: RetryMode },
}

impl AdmittedCall {
    /// How many times the turn has been retried since its last good reply.
    pub fn turn_retries(&self) -> u32 {
        let state = self.session.state();
        state.turn.as_ref().map_or(0, |turn| turn.retries)
    }

    /// The call's result, if any change to the session has stored one.
    pub fn stored_result(&self) -> Option<CallResult> {
        let last_call = self.session.state().last_call;
        last_call.filter(|result| result.scope == self.scope)
    }

    /// Runs `work`, and drops it as soon as the call is no longer wanted.
    pub async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Result<T, CallAbort> {
        let closed = self
            .session
            .until(|state| (!state.wants_call(&self.scope)).then_some(()));
        tokio::select! {
            biased;
            () = closed => Err(CallAbort::Unwanted),
            () = self.session.deleted() => Err(CallAbort::Unwanted),
            () = self.stopping.cancelled() => Err(CallAbort::Unwanted),
            output = work => Ok(output),
        }
    }

    /// Waits before a retry, and tells watchers why.
    pub async fn wait(&self, wait: Duration, why: &str) -> Result<(), CallAbort> {
        let detail = format!("in {}: {why}", format_wait(wait));
        let _phase = self.session.feed.begin_phase(Phase::Retrying, &detail);
        self.while_wanted(sleep(wait)).await
    }

    /// Fails the call, so that its turn pauses, if the cost limit forbids another request.
    pub async fn check_cost(&self, model: &Model) -> Result<(), CallAbort> {
        let payer = cost::payer(&self.sessions, &self.session).await?;
        cost::check_limit(&payer, model).map_err(|why| CallAbort::failed(why, RetryMode::Pause))
    }

    /// Stores that a request is about to be sent.
    pub async fn record_attempt(&self, purpose: CallPurpose) -> Result<(), CallAbort> {
        let record = |draft: &mut Draft| draft.record_attempt(&self.scope, purpose);
        self.commit("call.attempt", None, record).await?;
        Ok(())
    }

    /// Stores a failure as the call's result.
    pub async fn fail(&self, error: &Problem, retry: RetryMode) -> Result<CallResult, CallAbort> {
        let fail = |draft: &mut Draft| draft.fail_call(&self.scope, error.clone(), retry);
        self.commit("call.fail", None, fail).await
    }

    /// Commits a transition, with an audit row that is kept even if the transition is refused.
    ///
    /// A reply that has been paid for is not given up for a full disk: the write is repeated for as
    /// long as the call is wanted.
    pub async fn commit<T>(
        &self,
        name: &'static str,
        audit: Option<Audit>,
        transition: impl Fn(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, CallAbort> {
        let edit = |draft: &mut Draft| {
            if let Some(audit) = &audit {
                self.charge(draft, audit.clone());
            }
            // A refusal is wrapped in `Ok`, so that it does not undo the audit row.
            Ok(transition(draft))
        };
        let pause = |wait, cause: String| async move { self.wait(wait, &cause).await };

        match self.session.commit_with_pauses(name, edit, pause).await? {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(_refused)) => Err(CallAbort::Unwanted),
            Err(_session_gone) => {
                if let Some(audit) = audit {
                    self.audit_without_session(audit).await;
                }
                Err(CallAbort::Unwanted)
            }
        }
    }

    /// Frees a whole reply's connection for the next call, without holding up this one.
    pub fn release_connection(&self, progress: AttemptProgress) {
        let stopping = self.stopping.clone();
        let draining = stopping.run_until_cancelled_owned(progress.drain());
        self.tasks.spawn(draining);
    }

    /// Adds an attempt to the session's totals, and warns if they pass its profile's budget.
    fn charge(&self, draft: &mut Draft, audit: Audit) {
        let before = draft.state().usage;
        draft.audit(audit);
        let after = draft.state().usage;

        let profile_name = draft.state().placement.last_profile.as_ref();
        let Some(profile) = profile_name.and_then(|name| self.config.profiles.get(name)) else {
            return;
        };
        for warning in budget::warnings(&profile.budget, before, after) {
            tracing::warn!(session = self.session.identity.name, "{warning}");
            draft.notice(NoticeLevel::Warning, warning);
        }
    }

    /// What a deleted session used is still on the Gateway's account.
    async fn audit_without_session(&self, mut audit: Audit) {
        audit.session = Some(self.session.id());
        self.store.audit(audit).await.ok();
    }
}

impl CallAbort {
    pub fn failed(error: impl Into<Problem>, retry: RetryMode) -> Self {
        Self::Failed {
            error: error.into(),
            retry,
        }
    }
}

/// For reads of the session. A refused commit is no failure: see [`AdmittedCall::commit`].
impl From<gateway_session::Error> for CallAbort {
    fn from(error: gateway_session::Error) -> Self {
        use gateway_session::Error;
        match error {
            Error::NotFound(_) => Self::Unwanted,
            // A read is refused when what is stored is damaged, which no retry mends.
            Error::Refused(_) => Self::failed(Problem::of(&error), RetryMode::Never),
            Error::Store(_) => Self::failed(Problem::of(&error), RetryMode::AsNewRun),
        }
    }
}

impl From<gateway_model_api::Error> for CallAbort {
    fn from(error: gateway_model_api::Error) -> Self {
        if error.is_transient {
            Self::failed(Problem::of(&error), RetryMode::AsNewRun)
        } else {
            Self::failed(Problem::of(&error), RetryMode::Never)
        }
    }
}
