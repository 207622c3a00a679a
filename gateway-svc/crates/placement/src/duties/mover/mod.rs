//! Taking the steps of a move. Each is safe to repeat and is stored when it is done, so a restart
//! resumes at the next.
//!
//! - `destination` has the first four steps, which ready a new box while the source works on.
//!   `preparation` follows that box's set-up.
//! - `barrier` has the rest, which stop the source and bring its last changes across.

mod barrier;
mod destination;
mod preparation;

use std::{convert::Infallible, sync::Arc};

use gateway_domain::{
    Generation, Refused,
    advice::Problem,
    placement::{MoveMode, MoveStep, PlacementEvent},
    session::{FactSheet, SessionState},
};
use gateway_session::Session;
use outrigger_protocol::ids::EnvironmentId;
use parking_lot::Mutex;
use tracing::{Instrument, Span};

use self::barrier::LeftBehind;
pub(crate) use self::{barrier::BarrierSteps, destination::DestinationSteps};
use crate::{
    Error,
    claims::{BoxClaims, owner_id},
    error::fail_on_panic,
    facts::FactFinder,
    follow::{commit_unless_stale, follow, follow_while},
};

/// Takes each step that the session's stored move calls for, and stores that it is done.
pub(crate) struct Mover {
    pub session: Arc<Session>,
    pub claims: Arc<BoxClaims>,
    pub facts: FactFinder,
    pub destination: DestinationSteps,
    pub barrier: BarrierSteps,
}

/// One step of one move. The step starts over if any of this changes.
#[derive(Clone, Copy, PartialEq)]
struct DueStep {
    generation: Generation,
    step: MoveStep,
    /// A move that becomes forced repeats its step with less patience.
    mode: MoveMode,
    /// A move that loses its source must stop waiting for it.
    source: Option<EnvironmentId>,
}

/// What a finished step has to tell the user or the model.
#[derive(Default)]
struct StepNews {
    left_behind: LeftBehind,
    /// Commits that were in the stash or on another branch, and have lost that name.
    unnamed_commits: Vec<String>,
    /// Whether the destination ran a set-up command, which may have made ignored files anew.
    destination_has_set_up: bool,
    /// The facts of the new box, if the session arrives on one.
    facts: Option<FactSheet>,
}

impl Mover {
    pub async fn run(&self) -> Infallible {
        let is_moving = |state: &SessionState| state.placement.moving.is_some();
        follow_while(&self.session, is_moving, || self.take_steps()).await
    }

    /// Runs until the session is no longer moving, and is dropped then.
    async fn take_steps(&self) {
        // Each step replaces the phase of the one before, so only the last needs ending.
        let _end_phase = self.session.feed.end_phase_on_drop();
        let barrier_span = BarrierSpan::default();
        let steps = follow(&self.session, DueStep::of, |due| {
            let span = barrier_span.for_step(&self.session, due);
            self.take_or_abort(due).instrument(span)
        });
        match steps.await {}
    }

    async fn take_or_abort(&self, due: DueStep) {
        let Err(error) = fail_on_panic("a move", self.take(due)).await else {
            return;
        };
        let event = match due.source {
            // A step can hear that its source is gone before the session does. The move then goes
            // on without it.
            Some(environment) if self.claims.is_lost(environment) => {
                PlacementEvent::Lost { environment }
            }
            _ => PlacementEvent::Abort {
                generation: due.generation,
                error: Some(Problem::of(&error)),
            },
        };
        commit_unless_stale(&self.session, "move.abort", |draft| {
            draft.place(event.clone())
        })
        .await;
    }

    async fn take(&self, due: DueStep) -> Result<(), Error> {
        if due.step <= MoveStep::Start {
            self.destination.check_profile().await?;
        }

        let mut news = StepNews::default();
        match due.step {
            // This step is completed by storing the box's assignment.
            MoveStep::Request => return self.destination.claim_box(due.generation).await,
            MoveStep::Provision => self.destination.wait_until_ready().await?,
            MoveStep::Sync => self.destination.copy_ahead(due.mode).await?,
            MoveStep::Start => self.destination.start().await?,
            MoveStep::Drain => self.barrier.drain(due.mode).await?,
            MoveStep::EndProcesses => self.barrier.wait_for_close(due.mode).await?,
            MoveStep::Reconcile => news.left_behind = self.barrier.reconcile(due.mode).await?,
            MoveStep::Activate => {
                news.destination_has_set_up = self.destination.has_set_up();
                news.unnamed_commits = self.barrier.unnamed_commits().await;
                if let Ok(destination) = self.claims.destination() {
                    news.facts = Some(self.facts.on_box(&destination).await);
                }
            }
            // These take effect by being stored, since the loop's orders follow from the state.
            MoveStep::StopAdmission | MoveStep::Revoke | MoveStep::Fence => {}
            // A loop commits its results and flushes its events before it reports that it has stopped.
            MoveStep::Flush => {}
        }
        self.complete(due, &news).await;
        Ok(())
    }

    async fn complete(&self, due: DueStep, news: &StepNews) {
        commit_unless_stale(&self.session, failpoint_of(due.step), |draft| {
            if DueStep::of(draft.state()) != Some(due) {
                return Err(Refused::Fenced);
            }
            draft.place(PlacementEvent::Done {
                generation: due.generation,
                step: due.step,
            })?;

            draft.commits_lost_their_names(&news.unnamed_commits);
            match news.left_behind {
                LeftBehind::Nothing => {}
                LeftBehind::IgnoredFiles => draft.ignored_files_stayed(),
                LeftBehind::Work => draft.record_loss(
                    "The session left its box by force, without collecting all of its work.",
                ),
            }
            if let Some(facts) = &news.facts {
                draft.learn_facts(facts);
            }
            if due.step == MoveStep::Activate {
                draft.tell_of_ignored_files(news.destination_has_set_up);
            }
            Ok(())
        })
        .await;
    }
}

impl DueStep {
    fn of(state: &SessionState) -> Option<Self> {
        let placement = &state.placement;
        let moving = placement.moving.as_ref()?;
        Some(Self {
            generation: placement.generation,
            step: moving.step,
            mode: moving.mode,
            source: owner_id(placement),
        })
    }
}

/// The name of the change that completes a step.
fn failpoint_of(step: MoveStep) -> &'static str {
    match step {
        MoveStep::Request => "move.lease",
        MoveStep::Provision => "move.provision",
        MoveStep::Sync => "move.sync",
        MoveStep::Start => "move.start",
        MoveStep::StopAdmission => "move.stop_admission",
        MoveStep::Drain => "move.drain",
        MoveStep::Revoke => "move.revoke",
        MoveStep::Flush => "move.flush",
        MoveStep::EndProcesses => "move.end_processes",
        MoveStep::Fence => "move.fence",
        MoveStep::Reconcile => "move.reconcile",
        MoveStep::Activate => "move.activate",
    }
}

/// The tracing span that all the steps of one barrier share, with the move that it belongs to.
#[derive(Default)]
struct BarrierSpan(Mutex<Option<(Generation, Span)>>);

impl BarrierSpan {
    fn for_step(&self, session: &Session, due: DueStep) -> Span {
        let mut current = self.0.lock();
        if due.step < MoveStep::StopAdmission {
            *current = None;
            return Span::none();
        }
        if let Some((generation, span)) = &*current
            && *generation == due.generation
        {
            return span.clone();
        }

        let session = &session.identity.name;
        let span = tracing::info_span!("barrier", session, generation = due.generation.get());
        *current = Some((due.generation, span.clone()));
        span
    }
}
