//! Moving files between the anchor and a session's boxes: checkpoints, transfers and the operator's edits.

use std::{
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use outrigger_protocol::reconnect::Backoff;
use tokio::time::{sleep, timeout};

use super::{Driver, Error, fail_on_panic, progress::Meter};
use gateway_anchor::{Anchor, BoxChanges, Collected, Reason, Remote, Sent, Stamp};
use gateway_config::workspace::CheckpointPolicy;
use gateway_domain::{
    Refused,
    audit::{Audit, Kind},
    entry::Level,
    placement::{MoveMode, Owner, Step},
    session::SessionState,
};
use gateway_environment::Environment;
use gateway_support::metrics;

const FIRST_WAIT: Duration = Duration::from_millis(50);
/// Short, so that work is collected soon after a link is back.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// After any other failure, since each try is a whole scan and an audit row.
const LASTING_WAIT: Duration = Duration::from_mins(2);
/// Cuts that a transfer outlasts however long it has run, since each attempt goes on from the last.
const MIN_ATTEMPTS: u32 = 4;

/// Fails if the box has something that the checkpoint could not take.
pub fn all_of_it(mut collected: Collected) -> Result<Collected, Error> {
    collected
        .held
        .take()
        .map_or(Ok(collected), |files| Err(Error::Held(files)))
}

impl Driver {
    /// Checkpoints the workspace now, wherever it is.
    pub async fn save(&self, reason: Reason) -> Result<Collected, Error> {
        self.check_settled()?;
        let _files = self.files.lock().await;
        self.check_settled()?;
        self.persist(|| self.save_locked(reason)).await
    }

    /// Changes the anchor between turns, after a checkpoint, and gives the result to the box. The model gets `note`.
    pub async fn edit<T, F>(
        &self,
        note: &str,
        edit: impl FnOnce(Arc<Anchor>, Stamp) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, gateway_anchor::Error>>,
    {
        let busy = || {
            Refused::NotNow(
                "a turn or a move is under way; wait for it, or `gateway-svc cancel` it".into(),
            )
        };
        let quiet = |state: &SessionState| !state.working() && state.placement.moving.is_none();
        if !quiet(&self.session.state()) {
            return Err(Error::Session(busy().into()));
        }
        self.check_settled()?;
        let _files = self.files.lock().await;
        self.persist(|| self.save_locked(Reason::BeforeEdit))
            .await
            .and_then(all_of_it)?;
        // From here no turn is admitted, and nothing is collected, until the box has the edited anchor.
        let hold = self.session.change("anchor.edit", |draft| {
            draft.require_box_resync();
            if quiet(draft.state()) && !draft.state().checkpoint_due() {
                Ok(())
            } else {
                Err(busy())
            }
        });
        hold.await?;
        let output = edit(
            self.anchor().await?,
            self.stamp(Reason::Edit, &self.session.state()),
        )
        .await;
        if output
            .as_ref()
            .is_err_and(gateway_anchor::Error::is_bad_request)
        {
            self.record("anchor.unedited", |draft| draft.clear_box_resync())
                .await;
        }
        let output = output?;
        self.record("anchor.edited", |draft| draft.note(note)).await;
        self.persist(|| self.save_locked(Reason::Edit)).await?;
        Ok(output)
    }

    pub(super) async fn take_checkpoints(&self) -> Infallible {
        // Fencing drops a checkpoint in progress, so that a fenced box updates the anchor only through its move.
        // So do the steps of a forced move that must not wait for a stuck one.
        let owner = |state: &SessionState| {
            let placement = &state.placement;
            let forced = placement.moving.as_ref().is_some_and(|moving| {
                moving.mode == MoveMode::Forced
                    && (matches!(moving.step, Step::Sync | Step::Start) || placement.in_barrier())
            });
            let owned = state.anchored
                && placement.owner != Owner::Nobody
                && !placement.fenced()
                && !forced;
            owned.then(|| {
                placement
                    .assignment()
                    .map(|assignment| assignment.environment)
            })
        };
        self.follow(owner, |_| self.checkpoint_when_due()).await
    }

    async fn checkpoint_when_due(&self) {
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT);
        let mut lasting = Backoff::new(FIRST_WAIT, LASTING_WAIT);
        let mut renewal_failing = false;
        loop {
            let long_turn = async {
                self.session
                    .until(|state| state.turn.is_some().then_some(()))
                    .await;
                sleep(self.policy().interval).await;
            };
            let reason = tokio::select! {
                biased;
                () = self.session.until(|state| (state.checkpoint_due() || state.workspace.box_needs_resync).then_some(())) => Reason::Turn,
                () = self.renewal_fails(&mut renewal_failing) => Reason::FailedRenewal,
                () = long_turn => Reason::Interval,
            };
            let files = self.files.lock().await;
            let state = self.session.state();
            if reason == Reason::Turn
                && !state.checkpoint_due()
                && !state.workspace.box_needs_resync
            {
                continue;
            }
            let Err(error) = fail_on_panic("a checkpoint", self.save_locked(reason)).await else {
                backoff.reset();
                lasting.reset();
                continue;
            };
            drop(files);
            if error.is_connection() || matches!(error, Error::BoxGone) {
                backoff.wait().await;
            } else {
                self.record("checkpoint.failed", |draft| {
                    draft.checkpoint_failed(gateway_text::chain(&error))
                })
                .await;
                let next_turn = self.session.until(|now| {
                    (now.workspace.turns_ended > state.workspace.turns_ended).then_some(())
                });
                timeout(lasting.next_wait(), next_turn).await.ok();
            }
        }
    }

    /// Warns when the box's lease stops being renewed, since the provider may then take it at any time.
    async fn renewal_fails(&self, failing: &mut bool) {
        let Ok(Some(source)) = self.source() else {
            return pending().await;
        };
        let mut records = source.watch();
        loop {
            let error = records.borrow_and_update().renewal_error.clone();
            let was_failing = std::mem::replace(failing, error.is_some());
            if let Some(error) = error.filter(|_| !was_failing) {
                let text = format!(
                    "The box's lease could not be renewed, so a checkpoint is being taken: {error}"
                );
                return self
                    .record("lease.warning", |draft| draft.notice(Level::Warning, &text))
                    .await;
            } else if records.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// One attempt at a checkpoint. The caller holds `files`.
    pub(super) async fn save_locked(&self, reason: Reason) -> Result<Collected, Error> {
        let began = Instant::now();
        let anchor = self.anchor().await?;
        let source = self.source()?;
        if self.session.state().workspace.box_needs_resync {
            if let Some(source) = &source {
                self.send(source).await?;
            }
            self.record("anchor.sent", |draft| draft.clear_box_resync())
                .await;
        }
        let state = self.session.state();
        let saved = state.saved();
        let stamp = self.stamp(reason, &state);
        let collected = match &source {
            None => anchor.checkpoint(stamp).await?,
            Some(source) => {
                let meter = Meter::new(&self.session, "checkpoint");
                let progress = meter.reporter();
                self.transfer(source, "from box", |remote| async move {
                    anchor.collect(&remote, stamp, progress).await
                })
                .await?
            }
        };
        self.record("checkpoint.stored", |draft| {
            collected
                .notices
                .iter()
                .for_each(|notice| draft.notice(Level::Warning, notice));
            if source.is_some() {
                draft.audit(Audit {
                    bytes_out: collected.bytes,
                    ..Audit::new(Kind::Transfer, "from box", Audit::OK)
                });
            }
            draft.checkpointed(saved, collected.diverged.clone(), collected.held.clone());
        })
        .await;
        metrics::CHECKPOINT.since(began);
        Ok(collected)
    }

    /// One attempt at making a box equal to the anchor. The caller holds `files`.
    pub(super) async fn send(&self, to: &Environment) -> Result<Sent, Error> {
        let state = self.session.state();
        let is_new = state
            .placement
            .assignment()
            .is_none_or(|assignment| assignment.environment != to.id());
        let another_box_owns =
            is_new && state.placement.assignment().is_some() && !state.placement.fenced();
        let theirs = if is_new && to.record().set_up_changed_files {
            BoxChanges::KeepSetUp
        } else {
            BoxChanges::Undo
        };
        let anchor = self.anchor().await?;
        let meter = Meter::new(&self.session, "syncing");
        let send = async |remote| {
            if another_box_owns {
                anchor.send_ahead(&remote, theirs, meter.reporter()).await
            } else {
                anchor.send(&remote, theirs, meter.reporter()).await
            }
        };
        let sent = self.transfer(to, "to box", send).await?;
        self.record_sent(to, &sent).await;
        Ok(sent)
    }

    /// One attempt at sending a box the user's own files, for its set-up command. The caller holds `files`.
    pub(super) async fn send_for_set_up(&self, to: &Environment) -> Result<(), Error> {
        let anchor = self.anchor().await?;
        let origin = match self.session.identity.parent {
            Some(parent) => self
                .parts()
                .anchors
                .open(parent)
                .await?
                .ok_or(Error::NoFilesForSetUp)?,
            None => anchor.clone(),
        };
        let meter = Meter::new(&self.session, "syncing");
        let send = async |remote| {
            anchor
                .send_for_set_up(&origin, &remote, meter.reporter())
                .await
        };
        let sent = self.transfer(to, "to box", send).await?;
        self.record_sent(to, &sent).await;
        Ok(())
    }

    async fn record_sent(&self, to: &Environment, sent: &Sent) {
        self.record("transfer.sent", |draft| {
            sent.notices
                .iter()
                .for_each(|notice| draft.notice(Level::Warning, notice));
            let audit = Audit::new(Kind::Transfer, "to box", Audit::OK);
            draft.audit(Audit {
                environment: Some(to.id()),
                bytes_in: sent.bytes,
                ..audit
            });
        })
        .await;
    }

    /// Repeats an attempt across cuts in the connection, until the box has been silent for too long.
    pub(super) async fn persist<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT / 5);
        let mut first_cut = None;
        let mut attempts = 0;
        loop {
            attempts += 1;
            match attempt().await {
                Err(error) if error.is_connection() => {
                    if first_cut.get_or_insert_with(Instant::now).elapsed() > self.patience()
                        && attempts >= MIN_ATTEMPTS
                    {
                        return Err(error);
                    }
                    backoff.wait().await;
                }
                result => return result,
            }
        }
    }

    /// How long an operation waits for a box that does not answer: time to notice a hung worker and replace it.
    pub(super) fn patience(&self) -> Duration {
        (self.parts().config.timing.heartbeat_deadline * 3).max(Duration::from_secs(10))
    }

    /// The box that owns the session, if one does.
    pub(super) fn source(&self) -> Result<Option<Arc<Environment>>, Error> {
        let id = self
            .session
            .state()
            .placement
            .assignment()
            .map(|assignment| assignment.environment);
        id.map(|id| self.parts().environments.get(id).ok_or(Error::BoxGone))
            .transpose()
    }

    pub(super) async fn transfer<T, F>(
        &self,
        with: &Environment,
        way: &str,
        run: impl FnOnce(Remote) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, gateway_anchor::Error>>,
    {
        let result = run(Remote::new(with.workspace().await?)).await;
        if let Err(error) = &result {
            with.forget_workspace();
            let audit = Audit::new(Kind::Transfer, way, gateway_text::chain(error));
            let audit = Audit {
                environment: Some(with.id()),
                session: Some(self.session.id()),
                ..audit
            };
            self.parts().store.audit(audit).await.ok();
        }
        Ok(result?)
    }

    /// Refuses an operator's request at once when it could only wait.
    fn check_settled(&self) -> Result<(), Error> {
        self.session.check_readable()?;
        let placement = &self.session.state().placement;
        if let Some(cause) = &placement.unreachable {
            return Err(Error::Unreachable(cause.clone()));
        } else if placement.fenced() {
            let moving = Refused::NotNow(
                "the session is moving, which takes a checkpoint; try again after".into(),
            );
            return Err(Error::Session(moving.into()));
        }
        Ok(())
    }

    fn stamp(&self, reason: Reason, state: &SessionState) -> Stamp {
        Stamp {
            epoch: state.placement.epoch.get(),
            leaf: state.leaf.get(),
            reason,
            keep: self.policy().keep,
        }
    }

    fn policy(&self) -> CheckpointPolicy {
        let profile = self.session.state().placement.last_profile.clone();
        let profile = profile.and_then(|name| self.parts().config.profiles.get(&name));
        profile
            .map(|profile| profile.checkpoint.clone())
            .unwrap_or_default()
    }
}
