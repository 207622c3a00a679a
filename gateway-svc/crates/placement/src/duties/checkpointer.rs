//! Taking a session's checkpoints, and making the operator's edits to its anchor.

use std::{
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use gateway_anchor::{Anchor, CheckpointOutcome, CheckpointReason, CheckpointStamp};
use gateway_config::{LiveConfig, workspace::CheckpointPolicy};
use gateway_domain::{
    Refused,
    advice::{Problem, Remedy},
    audit::{Audit, AuditKind},
    entry::NoticeLevel,
    placement::{MoveMode, MoveStep, Owner, Placement},
    session::{CheckpointReport, SessionState},
};
use gateway_session::Session;
use gateway_support::metrics;
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use tokio::time::{sleep, timeout};

use crate::{
    Error,
    claims::{BoxClaims, owner_id},
    error::fail_on_panic,
    follow::{commit, follow, wait_until},
    patience::Patience,
    session_anchor::{FilesGuard, SessionAnchor},
    transfer::{TransferDirection, Transfers},
};

/// The first wait after a checkpoint has failed.
const FIRST_WAIT: Duration = Duration::from_millis(50);
/// The longest wait while the link is down. It is short, so that work is collected soon after.
const LONGEST_WAIT_FOR_LINK: Duration = Duration::from_secs(5);
/// The longest wait after any other failure, since each try is a whole scan and an audit row.
const LONGEST_WAIT_AFTER_FAILURE: Duration = Duration::from_mins(2);

/// Fails if the box has something that the checkpoint could not take.
pub fn require_complete(mut collected: CheckpointOutcome) -> Result<CheckpointOutcome, Error> {
    match collected.uncollected_files.take() {
        Some(files) => Err(Error::UncollectedFiles(files)),
        None => Ok(collected),
    }
}

/// Saves the session's workspace in its anchor, from wherever the workspace is.
pub(crate) struct Checkpointer {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub claims: Arc<BoxClaims>,
    pub transfers: Arc<Transfers>,
    pub config: LiveConfig,
    pub patience: Patience,
}

/// Where the workspace that is checkpointed lives.
#[derive(Clone, PartialEq)]
enum CheckpointSource {
    Gateway,
    Box(EnvironmentId),
}

impl Checkpointer {
    /// The duty of taking a checkpoint after each turn, and at intervals during a long one.
    pub async fn run(&self) -> Infallible {
        follow(&self.session, CheckpointSource::of, |_| {
            self.save_when_due()
        })
        .await
    }

    /// Takes a checkpoint because an operator or a tool has asked for one.
    pub async fn save_on_request(
        &self,
        reason: CheckpointReason,
    ) -> Result<CheckpointOutcome, Error> {
        self.refuse_if_unavailable()?;
        let files = self.anchor.lock_files().await;
        // The wait for the lock may have been long.
        self.refuse_if_unavailable()?;
        self.save(&files, reason).await
    }

    /// Changes the anchor between turns, after a checkpoint, and sends the result to the box. The
    /// model is given `note`.
    pub async fn edit<T, F>(
        &self,
        note: &str,
        edit: impl FnOnce(Arc<Anchor>, CheckpointStamp) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, gateway_anchor::Error>>,
    {
        let session = &self.session;
        if !is_at_rest(&session.state()) {
            return Err(Error::not_now(busy()));
        }
        self.refuse_if_unavailable()?;
        let files = self.anchor.lock_files().await;
        require_complete(self.save(&files, CheckpointReason::BeforeEdit).await?)?;

        // From here no turn is admitted, and nothing is collected, until the box has the edit.
        let begin = session.change("anchor.edit", |draft| {
            draft.require_box_resync();
            if !is_at_rest(draft.state()) || draft.state().is_checkpoint_due() {
                return Err(Refused::NotNow(busy()));
            }
            Ok(())
        });
        begin.await?;

        let anchor = self.anchor.get().await?;
        let edited = edit(anchor, self.stamp(CheckpointReason::Edit, &session.state())).await;
        // A refused edit has changed nothing. After any other failure the anchor may have changed.
        if edited.as_ref().is_err_and(|error| error.is_bad_request()) {
            commit(session, "anchor.unedited", |draft| draft.clear_box_resync()).await;
        }
        let output = edited?;

        commit(session, "anchor.edited", |draft| draft.note(note)).await;
        self.save(&files, CheckpointReason::Edit).await?;
        Ok(output)
    }

    /// Takes a checkpoint, trying again across cuts in the connection.
    pub async fn save(
        &self,
        files: &FilesGuard<'_>,
        reason: CheckpointReason,
    ) -> Result<CheckpointOutcome, Error> {
        self.patience
            .retry_on_disconnect(|| self.save_once(files, reason))
            .await
    }

    /// Makes one attempt at a checkpoint.
    pub async fn save_once(
        &self,
        files: &FilesGuard<'_>,
        reason: CheckpointReason,
    ) -> Result<CheckpointOutcome, Error> {
        let began = Instant::now();
        let session = &self.session;
        let anchor = self.anchor.get().await?;
        let owner = self.claims.owner()?;

        // Collecting from a box that lacks an edit of the anchor would undo that edit.
        if session.state().workspace.box_needs_resync {
            if let Some(owner) = &owner {
                self.transfers.send(files, owner).await?;
            }
            commit(session, "anchor.sent", |draft| draft.clear_box_resync()).await;
        }

        // Only the turns that have ended by now are sure to be in the checkpoint.
        let state = session.state();
        let saved = state.checkpoint_coverage();
        let stamp = self.stamp(reason, &state);
        let collected = match &owner {
            Some(owner) => self.transfers.collect(files, owner, stamp).await?,
            None => anchor.checkpoint(stamp).await?,
        };

        commit(session, "checkpoint.stored", |draft| {
            for notice in &collected.notices {
                draft.notice(NoticeLevel::Warning, notice.clone());
            }
            if owner.is_some() {
                draft.audit(Audit {
                    bytes_out: collected.bytes,
                    ..Audit::new(
                        AuditKind::Transfer,
                        TransferDirection::FromBox.words(),
                        Audit::OK,
                    )
                });
            }
            draft.record_checkpoint(CheckpointReport {
                id: collected.checkpoint.id,
                saved,
                diverged: collected.diverged.clone(),
                uncollected_files: collected.uncollected_files.clone(),
            });
        })
        .await;
        metrics::METRICS.checkpoint.observe_since(began);
        Ok(collected)
    }

    async fn save_when_due(&self) {
        let mut link_backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT_FOR_LINK);
        let mut failure_backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT_AFTER_FAILURE);
        let mut is_renewal_failing = false;
        loop {
            let reason = tokio::select! {
                biased;
                () = wait_until(&self.session, is_behind) => CheckpointReason::Turn,
                () = self.until_renewal_fails(&mut is_renewal_failing) => CheckpointReason::FailedRenewal,
                () = self.until_turn_is_long() => CheckpointReason::Interval,
            };

            let files = self.anchor.lock_files().await;
            let state = self.session.state();
            // Whoever held the lock may have taken this checkpoint already.
            if reason == CheckpointReason::Turn && !is_behind(&state) {
                continue;
            }
            let saved = fail_on_panic("a checkpoint", self.save_once(&files, reason)).await;
            drop(files);

            let Err(error) = saved else {
                link_backoff.reset();
                failure_backoff.reset();
                continue;
            };
            if error.is_transient() || matches!(error, Error::BoxGone) {
                link_backoff.wait().await;
            } else {
                self.record_failure(gateway_text::chain(&error)).await;
                // The next turn may mend the cause, so its end cuts the wait short.
                let turns_ended = state.workspace.turns_ended;
                let next_turn =
                    wait_until(&self.session, |now| now.workspace.turns_ended > turns_ended);
                timeout(failure_backoff.next_wait(), next_turn).await.ok();
            }
        }
    }

    async fn record_failure(&self, error: String) {
        commit(&self.session, "checkpoint.failed", |draft| {
            draft.checkpoint_failed(error.clone());
        })
        .await;
    }

    async fn until_turn_is_long(&self) {
        wait_until(&self.session, |state| state.turn.is_some()).await;
        sleep(self.policy().interval).await;
    }

    /// Waits until the box's lease stops being renewed, and warns the user. The provider may then
    /// take the box at any time.
    ///
    /// `is_failing` lasts between calls, so that a row of failures gives one warning.
    async fn until_renewal_fails(&self, is_failing: &mut bool) {
        let Ok(Some(owner)) = self.claims.owner() else {
            return pending().await;
        };
        let mut records = owner.watch();
        let error = loop {
            let error = records.borrow_and_update().renewal_error.clone();
            let was_failing = std::mem::replace(is_failing, error.is_some());
            if !was_failing && let Some(error) = error {
                break error;
            }
            if records.changed().await.is_err() {
                return pending().await;
            }
        };

        let text = format!(
            "The box's lease could not be renewed, so a checkpoint is being taken: {error}"
        );
        commit(&self.session, "lease.warning", |draft| {
            draft.notice(NoticeLevel::Warning, text.as_str());
        })
        .await;
    }

    /// Refuses an operator's request at once when it could only wait.
    fn refuse_if_unavailable(&self) -> Result<(), Error> {
        self.session.check_readable()?;
        let placement = &self.session.state().placement;
        if let Some(cause) = &placement.unreachable {
            return Err(Error::Unreachable(cause.clone()));
        }
        if placement.is_fenced() {
            return Err(Error::not_now(
                "the session is moving, which takes a checkpoint; try again after",
            ));
        }
        Ok(())
    }

    fn stamp(&self, reason: CheckpointReason, state: &SessionState) -> CheckpointStamp {
        CheckpointStamp {
            epoch: state.placement.epoch,
            leaf: state.leaf,
            reason,
            keep: self.policy().keep,
        }
    }

    /// The policy of the latest profile that the session had, or else the default.
    fn policy(&self) -> CheckpointPolicy {
        let state = self.session.state();
        let name = state.placement.last_profile.as_ref();
        let config = self.config.get();
        match name.and_then(|name| config.profiles.get(name)) {
            Some(profile) => profile.checkpoint.clone(),
            None => CheckpointPolicy::default(),
        }
    }
}

impl CheckpointSource {
    /// `None` while the duty must take no checkpoint. One that is under way is then dropped.
    fn of(state: &SessionState) -> Option<Self> {
        let placement = &state.placement;
        if !state.anchored || placement.owner == Owner::Nobody {
            return None;
        }
        // A fenced box updates the anchor only through its move.
        if placement.is_fenced() || forced_move_needs_files(placement) {
            return None;
        }
        Some(owner_id(placement).map_or(Self::Gateway, Self::Box))
    }
}

/// Whether a forced move is at a step that must not wait behind a stuck checkpoint.
fn forced_move_needs_files(placement: &Placement) -> bool {
    placement.moving.as_ref().is_some_and(|moving| {
        let sends_files = matches!(moving.step, MoveStep::Sync | MoveStep::Start);
        moving.mode == MoveMode::Forced && (sends_files || placement.is_in_barrier())
    })
}

/// Whether the anchor lacks a finished turn's work, or the box lacks an edit of the anchor.
fn is_behind(state: &SessionState) -> bool {
    state.is_checkpoint_due() || state.workspace.box_needs_resync
}

fn is_at_rest(state: &SessionState) -> bool {
    !state.is_working() && state.placement.moving.is_none()
}

fn busy() -> Problem {
    Problem::new("a turn or a move is under way; wait for it", Remedy::Cancel)
}
