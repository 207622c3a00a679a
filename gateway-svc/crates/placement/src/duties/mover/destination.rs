//! The steps that ready a move's new box, while the session works on at its source.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use gateway_anchor::CheckpointReason;
use gateway_config::LiveConfig;
use gateway_domain::{
    Generation,
    advice::{Problem, Remedy},
    environment::{EnvironmentRecord, EnvironmentState},
    placement::{BoxAssignment, Caller, Destination, MoveMode, PlacementEvent},
    session::SessionState,
};
use gateway_environment::{BoxRequest, Customization, Environment, Environments, PreparationEvent};
use gateway_events::Phase;
use gateway_project::{PlanRequest, Projects};
use gateway_session::Session;
use tokio::time::{sleep, timeout};

use crate::{
    Error,
    claims::BoxClaims,
    duties::checkpointer::{Checkpointer, require_complete},
    follow::{commit, commit_unless_stale, wait_until},
    patience::Patience,
    session_anchor::SessionAnchor,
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
    pub projects: Arc<Projects>,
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
        let request = self.plan_box(profile).await?;

        // If an embedded Gateway dies between the claim and the assignment, the next one must be
        // able to tell that the box is its to release.
        commit(&self.session, "move.claim", |draft| {
            draft.begin_claim(self.is_embedded);
        })
        .await;
        let record = self.claims.claim(generation, request).await?.record();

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
            })
        })
        .await;
        Ok(())
    }

    /// Finds what the session's project adds to the profile, and tells the user.
    async fn plan_box(&self, profile: &str) -> Result<BoxRequest, Error> {
        let frozen = self.session.frozen().await?;
        let config = self.config.get();
        let project = &self.session.identity.dir;
        let request = PlanRequest {
            dir: project.as_ref(),
            profile,
            can_lend: config
                .profiles
                .get(profile)
                .is_some_and(gateway_environment::lends),
            caller: &frozen.caller,
        };
        let plan = self.projects.plan(request).await.map_err(Error::Worker)?;

        if !plan.notices.is_empty() {
            commit(&self.session, "move.plan", |draft| {
                for (level, notice) in &plan.notices {
                    draft.notice(*level, notice.clone());
                }
            })
            .await;
        }
        Ok(BoxRequest {
            profile: profile.into(),
            project: project.clone(),
            customization: Customization {
                settings: plan.settings,
                loan: plan.loan,
                snapshot_key: None,
            },
        })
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
        tokio::select! {
            ready = destination.ready() => Ok(ready?),
            never = self.show_boot_progress(&destination) => match never {},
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
        if destination.needs_set_up() {
            self.patience
                .retry_on_disconnect(|| self.transfers.send_for_set_up(&files, &destination))
                .await?;
        } else {
            self.patience
                .retry_on_disconnect(|| self.transfers.send(&files, &destination))
                .await?;
        }
        Ok(())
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
        self.prepare(destination).await?;

        // A box with a set-up command has so far been given only the user's own files. Now that it
        // is sealed, the session's changes may follow.
        let is_returning = self.session.state().placement.reusable == Some(destination.id());
        if destination.record().preparation.has_set_up() && !is_returning {
            let files = self.anchor.lock_files().await;
            self.transfers.send(&files, destination).await?;
        }
        Ok(())
    }

    /// Asks the box's reconciler for set-up, the seal and the hygiene check, and waits for them.
    async fn prepare(&self, destination: &Environment) -> Result<(), Error> {
        let anchor = self.anchor.get().await?;
        let mut preparation = destination.prepare(anchor.working_directory());
        loop {
            match preparation.next_event().await {
                PreparationEvent::SetUpOutput(text) => self.session.feed.phase(Phase::Setup, text),
                PreparationEvent::SetUpSucceeded(answer) => {
                    let effect = self.transfers.collect_set_up(destination).await?;
                    // If the reconciler has stopped, the next event says so.
                    answer.send(effect).ok();
                }
                PreparationEvent::Finished(result) => return Ok(result?),
            }
        }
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
