//! The steps that ready a move's new box, while the session works on at its source.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use gateway_anchor::CheckpointReason;
use gateway_config::LiveConfig;
use gateway_domain::{
    Generation,
    advice::{Problem, Remedy},
    entry::NoticeLevel,
    environment::{EnvironmentRecord, EnvironmentState, Preparation},
    placement::{BoxAssignment, Caller, Destination, MoveMode, PlacementEvent},
    session::SessionState,
};
use gateway_environment::{BoxRequest, Environment, Environments};
use gateway_events::Phase;
use gateway_session::Session;
use tokio::time::{sleep, timeout};

use super::preparation::PreparationFollower;
use crate::{
    Error,
    box_plan::BoxPlanner,
    claims::BoxClaims,
    duties::checkpointer::{Checkpointer, require_complete},
    follow::{commit, commit_unless_stale, wait_until},
    patience::Patience,
    session_anchor::{FilesGuard, SessionAnchor},
    sync_rules::check_sync_rules,
    transfer::Transfers,
};

/// A worker's first start hashes and unpacks its program, which takes as long however short the
/// heartbeat deadline is.
const LEAST_START_TIME: Duration = Duration::from_secs(30);

/// The steps `Request`, `Provision`, `Sync` and `Start`.
pub(crate) struct DestinationSteps {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub claims: Arc<BoxClaims>,
    pub transfers: Arc<Transfers>,
    pub checkpointer: Arc<Checkpointer>,
    pub environments: Arc<Environments>,
    pub planner: Arc<BoxPlanner>,
    pub config: LiveConfig,
    pub patience: Patience,
    pub is_embedded: bool,
}

/// What watchers are told of a box that is not ready yet.
#[derive(PartialEq)]
struct BootProgress {
    phase: Phase,
    detail: String,
}

impl DestinationSteps {
    /// Checks the move against the configuration, which a restart may have changed since the move
    /// was requested.
    pub(super) async fn check_profile(&self) -> Result<(), Error> {
        if let Some(profile) = destination_profile(&self.session.state()) {
            check_sync_rules(&self.config.get(), &self.session, profile).await?;
        }
        Ok(())
    }

    /// Whether the destination is a box that has run a set-up command.
    pub(super) fn has_set_up(&self) -> bool {
        let destination = self.claims.destination();
        destination.is_ok_and(|destination| destination.record().preparation.has_set_up())
    }

    /// Claims a box, and stores it as the move's destination.
    pub(super) async fn claim_box(&self, generation: Generation) -> Result<(), Error> {
        let state = self.session.state();
        let Some(profile) = destination_profile(&state) else {
            return Ok(());
        };
        // This comes first, so that a box which the session has just left can be taken again.
        self.claims.release_strays().await;
        self.wait_after_losses().await;
        let request = self.planner.request(profile).await?;

        // If an embedded Gateway dies between the claim and the assignment, the next one must be
        // able to tell that the box is its to release.
        commit(&self.session, "move.claim", |draft| {
            draft.begin_claim(self.is_embedded);
        })
        .await;
        let record = self.claim(generation, request).await?.record();

        commit_unless_stale(&self.session, "move.lease", |draft| {
            let assignment = BoxAssignment {
                environment: record.id,
                profile: profile.to_owned(),
                is_embedded: self.is_embedded,
                worker: None,
                not_isolated: record.not_isolated.clone(),
            };
            draft.place(PlacementEvent::Leased {
                generation,
                assignment,
            })?;

            if let Some(snapshot) = record.snapshot {
                let text = format!(
                    "Set-up did not run: the box has its result, from snapshot {snapshot}."
                );
                draft.notice(NoticeLevel::Info, text);
            }
            Ok(())
        })
        .await;
        Ok(())
    }

    /// Claims a box. One that may start from a snapshot is seen through its start, so that a bad
    /// snapshot costs another box and not the move.
    async fn claim(
        &self,
        generation: Generation,
        request: BoxRequest,
    ) -> Result<Arc<Environment>, Error> {
        let environment = self.claims.claim(generation, request.clone()).await?;
        if !environment.may_start_from_snapshot() {
            return Ok(environment);
        }
        let Err(error) = self.watch_boot(&environment).await else {
            return Ok(environment);
        };

        let record = environment.record();
        if record.snapshot.is_none() {
            return Err(record.cause.clone().map_or(error, Error::not_now));
        }
        // The box's reconciler has dropped the snapshot.
        self.claims.destroy(&environment).await?;
        self.claims.claim(generation, request).await
    }

    /// Slows down a turn that keeps losing its boxes.
    async fn wait_after_losses(&self) {
        let wait = self.session.state().wait_before_next_box();
        if !wait.is_zero() {
            let detail = format!("a box was lost again; the next in {}s", wait.as_secs());
            self.session.feed.phase(Phase::Retrying, detail);
            sleep(wait).await;
        }
    }

    /// Waits for the box's reconciler to provision and bootstrap it.
    pub(super) async fn wait_until_ready(&self) -> Result<(), Error> {
        let destination = self.claims.destination()?;
        self.watch_boot(&destination).await
    }

    async fn watch_boot(&self, destination: &Environment) -> Result<(), Error> {
        tokio::select! {
            ready = destination.ready() => Ok(ready?),
            never = self.show_boot_progress(destination) => match never {},
        }
    }

    async fn show_boot_progress(&self, destination: &Environment) -> Infallible {
        let mut records = destination.watch();
        let mut shown = None;
        loop {
            let is_copying = !self.session.state().anchored;
            let record = records.borrow_and_update().clone();
            let progress = self.boot_progress(&record);
            if shown.as_ref() != Some(&progress) {
                let detail = progress.detail.clone();
                self.session.feed.phase(progress.phase, detail);
                shown = Some(progress);
            }

            tokio::select! {
                biased;
                // The copy of the user's folder has shown its own phase meanwhile.
                () = wait_until(&self.session, |state| state.anchored), if is_copying => {
                    shown = None;
                }
                Ok(()) = records.changed() => {}
                else => return pending().await,
            }
        }
    }

    fn boot_progress(&self, record: &EnvironmentRecord) -> BootProgress {
        let load = self.environments.load();
        let limit = self.config.get().limits.max_workers;
        if record.state == EnvironmentState::Requested && load.boxes >= limit {
            let waiting = load.queued;
            return BootProgress {
                phase: Phase::Queued,
                detail: format!(
                    "all {limit} boxes are in use (limits.max_workers); {waiting} waiting"
                ),
            };
        }

        if record.awaits_set_up {
            return BootProgress {
                phase: Phase::Queued,
                detail: "another box is running the same set-up, and this one will start from its result".into(),
            };
        }

        let phase = match record.state {
            EnvironmentState::Requested | EnvironmentState::Provisioning => Phase::Provisioning,
            _ => Phase::Bootstrapping,
        };
        // The error says why the last attempt to lease or to dial failed, if it did.
        let detail = record.error.clone().unwrap_or_default();
        BootProgress { phase, detail }
    }

    /// Fills the destination ahead of time, so that the barrier has only the last changes to send.
    pub(super) async fn copy_ahead(&self, mode: MoveMode) -> Result<(), Error> {
        let destination = self.claims.destination()?;
        self.anchor.when_copied().await?;
        self.session.feed.phase(Phase::Syncing, "");

        // The barrier fills the destination anyway. An idle session that returns to its warm box
        // has no pause to shorten, and no set-up to run.
        let state = self.session.state();
        let placement = &state.placement;
        let is_returning =
            placement.reusable == Some(destination.id()) && placement.writer().is_some();
        if is_returning && !state.is_working() {
            return Ok(());
        }

        let files = self.anchor.lock_files().await;
        // A forced move leaves its source alone until the barrier, since it may not answer.
        if placement.assignment().is_some() && mode != MoveMode::Forced {
            require_complete(
                self.checkpointer
                    .save(&files, CheckpointReason::Move)
                    .await?,
            )?;
        }
        self.patience
            .retry_on_disconnect(|| self.fill(&files, &destination))
            .await
    }

    /// Sends the destination the files that it may have by now.
    async fn fill(&self, files: &FilesGuard<'_>, destination: &Environment) -> Result<(), Error> {
        let record = destination.record();
        if record.snapshot.is_some() {
            return self.fill_over_snapshot(files, destination).await;
        }

        if destination.made_from().setup.is_none() || record.preparation.is_sealed() {
            self.transfers.send(files, destination).await?;
        } else if record.preparation == Preparation::Pending {
            self.transfers.send_for_set_up(files, destination).await?;
        }
        // Otherwise the loss of the source has brought the move back to this step. Sending now would
        // undo what set-up has written, or put the session's files in its snapshot.
        Ok(())
    }

    /// Nothing runs before the seal on a box from a snapshot, so it gets the session's files at once.
    async fn fill_over_snapshot(
        &self,
        files: &FilesGuard<'_>,
        destination: &Environment,
    ) -> Result<(), Error> {
        let fill = async {
            if let Some(changes) = destination.snapshot_changes().await? {
                self.anchor.get().await?.import_set_up(changes).await?;
            }
            self.transfers.send(files, destination).await
        };
        match fill.await {
            Ok(_) => Ok(()),
            Err(error) if error.is_transient() || destination.is_lost() => Err(error),
            // If the snapshot is the cause, it would fail every later session too.
            Err(error) => {
                destination.distrust_snapshot().await?;
                Err(error)
            }
        }
    }

    /// Waits for the destination's worker, and has the box prepared for its first turn.
    pub(super) async fn start(&self) -> Result<(), Error> {
        let destination = self.claims.destination()?;
        self.session.feed.phase(Phase::Starting, "");

        let limit = self.patience.duration().max(LEAST_START_TIME);
        if timeout(limit, self.until_worker_attached()).await.is_err() {
            let advice = Remedy::ReadAudit.on(destination.id());
            return Err(Error::Worker(Problem::new(
                "the worker did not start",
                advice,
            )));
        }
        self.patience
            .retry_on_disconnect(|| self.prepare_and_fill(&destination))
            .await
    }

    /// Waits until the destination's worker has attached, whichever process that is by then.
    async fn until_worker_attached(&self) {
        loop {
            let worker = self.session.until(destination_worker).await;
            let replaced = wait_until(&self.session, |state| {
                destination_worker(state) != Some(worker)
            });
            tokio::select! {
                () = self.session.attached(worker) => return,
                () = replaced => {}
            }
        }
    }

    async fn prepare_and_fill(&self, destination: &Environment) -> Result<(), Error> {
        let follower = PreparationFollower {
            session: &self.session,
            anchor: &self.anchor,
            transfers: &self.transfers,
            destination,
        };
        follower.run().await?;

        // A box that ran its set-up command has so far been given only the user's own files. Now
        // that it is sealed, the session's changes may follow.
        let record = destination.record();
        let has_run_set_up = record.preparation.has_set_up() && record.snapshot.is_none();
        let is_returning = self.session.state().placement.reusable == Some(destination.id());
        if has_run_set_up && !is_returning {
            let files = self.anchor.lock_files().await;
            self.transfers.send(&files, destination).await?;
        }
        Ok(())
    }
}

/// The profile that the session is moving to, if it is moving to a box.
fn destination_profile(state: &SessionState) -> Option<&str> {
    match &state.placement.moving.as_ref()?.to {
        Destination::Profile(profile) => Some(profile),
        Destination::Gateway | Destination::Release => None,
    }
}

/// The worker that has greeted on the destination, if one has.
fn destination_worker(state: &SessionState) -> Option<Caller> {
    state.placement.next_assignment()?.caller()
}
