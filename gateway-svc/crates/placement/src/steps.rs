//! The steps of a move. Each is safe to repeat and is stored when done, so a restart resumes at the next.

use gateway_domain::Generation;
use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use outrigger_protocol::ids::EnvironmentId;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Driver, Error, checkpoint::all_of_it, fail_on_panic, progress::EndPhase};
use gateway_anchor::{Collected, Reason};
use gateway_domain::{
    Refused, environment,
    placement::{BoxAssignment, Destination, Event, MoveMode, Owner, Step},
    session::SessionState,
};
use gateway_environment::{Claim, Environment};
use gateway_support::clock;

/// How long the source has to end its processes. It is fenced either way.
const CLOSE_DEADLINE: Duration = Duration::from_secs(15);
/// How long a forced move gives its source to answer before leaving it.
const FORCED_DEADLINE: Duration = Duration::from_secs(5);
/// A first start hashes and unpacks the worker, which a short heartbeat deadline says nothing about.
const LEAST_START_TIME: Duration = Duration::from_secs(30);

/// One step of one move.
#[derive(Clone, Copy, PartialEq)]
struct Task {
    generation: Generation,
    step: Step,
    /// Forcing a move restarts its step, with less patience.
    mode: MoveMode,
    /// So does losing the source, after which nothing may be left for the barrier.
    source: Option<EnvironmentId>,
}

/// What a move leaves at its source.
#[derive(Clone, Copy)]
enum Left {
    Nothing,
    IgnoredFiles,
    Work,
}

impl Left {
    fn if_ignored(any: bool) -> Self {
        if any {
            Self::IgnoredFiles
        } else {
            Self::Nothing
        }
    }
}

impl Task {
    fn of(state: &SessionState) -> Option<Self> {
        let placement = &state.placement;
        let moving = state.placement.moving.as_ref()?;
        let source = placement
            .assignment()
            .map(|assignment| assignment.environment);
        Some(Self {
            generation: placement.generation,
            step: moving.step,
            mode: moving.mode,
            source,
        })
    }
}

impl Driver {
    pub(super) async fn take_steps(&self) -> Infallible {
        let step = |task: Task| async move {
            if let Err(error) = fail_on_panic("a move", self.step(task)).await {
                // A step can hear that its source is gone before the session does. The move then goes on without it.
                let environments = &self.parts().environments;
                let is_gone = |id: &_| environments.get(*id).is_none_or(|it| it.is_lost());
                let event = match task.source.filter(is_gone) {
                    Some(environment) => Event::Lost { environment },
                    None => Event::Abort {
                        generation: task.generation,
                        error: Some(gateway_text::chain(&error)),
                    },
                };
                self.insist("move.abort", |draft| draft.place(event.clone()))
                    .await;
            }
        };
        let moves = self.follow(
            |state| Task::of(state).map(drop),
            |()| async {
                let _end_phase = EndPhase(&self.session);
                match self.follow(Task::of, step).await {}
            },
        );
        moves.await
    }

    async fn step(&self, task: Task) -> Result<(), Error> {
        let Task {
            generation,
            step,
            mode,
            ..
        } = task;
        let feed = &self.session.feed;
        let mut left = Left::Nothing;
        let mut aside = Vec::new();
        let has_set_up = self
            .destination()
            .is_ok_and(|destination| destination.record().set_up);
        if step <= Step::Start {
            self.check_destination().await?;
        }
        let name = match step {
            Step::Request => return self.lease(generation).await,
            Step::Provision => self.provision().await.map(|()| "move.provision")?,
            Step::Sync => self.copy_ahead(mode).await.map(|()| "move.sync")?,
            Step::Start => self.start().await.map(|()| "move.start")?,
            Step::StopAdmission => "move.stop_admission",
            Step::Drain => {
                feed.phase("draining", "");
                self.while_source_answers(mode, self.drain(mode))
                    .await
                    .map(|()| "move.drain")?
            }
            Step::Revoke => "move.revoke",
            // A loop commits its results and flushes its events before it reports that it has stopped.
            Step::Flush => "move.flush",
            // The loop's answer to Close completes this step, so reaching the end here means that none came.
            Step::EndProcesses => {
                let deadline = if mode == MoveMode::Forced {
                    FORCED_DEADLINE
                } else {
                    CLOSE_DEADLINE
                };
                self.while_source_answers(mode, sleep(deadline))
                    .await
                    .map(|()| "move.end_processes")?
            }
            Step::Fence => "move.fence",
            Step::Reconcile => {
                feed.phase("reconciling", "");
                left = self.reconcile(mode).await?;
                "move.reconcile"
            }
            Step::Activate => {
                aside = self.aside().await;
                "move.activate"
            }
        };
        self.insist(name, |draft| {
            Task::of(draft.state())
                .filter(|now| *now == task)
                .ok_or(Refused::Fenced)?;
            draft.place(Event::Done { generation, step })?;
            draft.commits_lost_their_names(&aside);
            match left {
                Left::Nothing => {}
                Left::IgnoredFiles => draft.ignored_files_stayed(),
                Left::Work => draft
                    .lose("The session left its box by force, without collecting all of its work."),
            }
            if step == Step::Activate {
                draft.tell_of_ignored_files(has_set_up);
            }
            Ok(())
        })
        .await;
        Ok(())
    }

    async fn lease(&self, generation: Generation) -> Result<(), Error> {
        let parts = self.parts();
        let state = self.session.state();
        let Some(Destination::Profile(profile)) =
            state.placement.moving.as_ref().map(|moving| &moving.to)
        else {
            return Ok(());
        };
        // First, so that the box just left can be the one taken now.
        self.release_strays().await;
        self.prepare_to_claim().await;
        parts.environments.preflight(profile).await?;
        let claim = Claim {
            session: self.session.id(),
            generation: generation.get(),
        };
        let leasing = self.leasing.clone().lock_owned().await;
        let record = parts
            .environments
            .acquire(claim, profile, &self.session.identity.dir, leasing)
            .await?
            .record();
        let assignment = BoxAssignment {
            environment: record.id,
            profile: profile.clone(),
            is_embedded: parts.hosted,
            worker: None,
            not_isolated: record.not_isolated.clone(),
        };
        self.insist("move.lease", |draft| {
            draft.place(Event::Leased {
                generation,
                assignment: assignment.clone(),
            })
        })
        .await;
        Ok(())
    }

    async fn provision(&self) -> Result<(), Error> {
        let destination = self.destination()?;
        let report = async {
            let mut records = destination.watch();
            let mut shown = None;
            loop {
                let is_copying = !self.session.state().anchored;
                let record = records.borrow_and_update().clone();
                // Why the last attempt to lease or to dial failed, if it did.
                let trouble = record.error.clone().unwrap_or_default();
                let load = self.parts().environments.load();
                let limit = self.parts().config.limits.max_workers;
                let now = match record.state {
                    environment::State::Requested if load.workers >= limit => (
                        "queued",
                        format!(
                            "all {limit} boxes are in use (limits.max_workers); {} waiting",
                            load.queued
                        ),
                    ),
                    environment::State::Requested | environment::State::Provisioning => {
                        ("provisioning", trouble)
                    }
                    _ => ("bootstrapping", trouble),
                };
                if shown.replace(now.clone()).as_ref() != Some(&now) {
                    self.session.feed.phase(now.0, now.1);
                }
                tokio::select! {
                    biased;
                    // The folder's copy has shown its own progress meanwhile.
                    () = self.session.until(|state| state.anchored.then_some(())), if is_copying => shown = None,
                    Ok(()) = records.changed() => {}
                    else => return pending::<Infallible>().await,
                }
            }
        };
        tokio::select! {
            ready = destination.ready() => Ok(ready?),
            never = report => match never {},
        }
    }

    /// Fills the destination while the source works on, so that the barrier has only the last changes to send.
    async fn copy_ahead(&self, mode: MoveMode) -> Result<(), Error> {
        let destination = self.destination()?;
        self.anchored().await?;
        self.session.feed.phase("syncing", "");
        let state = self.session.state();
        let from_box = state.placement.assignment().is_some();
        // The barrier fills the destination anyway, and an idle session that returns to its warm box has no pause to
        // shorten and no set-up to run.
        let returning = state.placement.reusable == Some(destination.id())
            && state.placement.writer().is_some();
        if returning && !state.working() {
            return Ok(());
        }
        let _files = self.files.lock().await;
        // A forced move leaves its source alone until the barrier.
        if from_box && mode != MoveMode::Forced {
            self.persist(|| self.save_locked(Reason::Move))
                .await
                .and_then(all_of_it)?;
        }
        if destination.needs_set_up() {
            return self.persist(|| self.send_for_set_up(&destination)).await;
        }
        self.persist(|| self.send(&destination)).await.map(drop)
    }

    async fn start(&self) -> Result<(), Error> {
        let destination = self.destination()?;
        let session = self.session.clone();
        session.feed.phase("starting", "");
        let admitted = async {
            let caller = |state: &SessionState| state.placement.next_assignment()?.caller();
            loop {
                let current = session.until(caller).await;
                tokio::select! {
                    () = session.attached(current) => return,
                    () = session.until(|state| (caller(state) != Some(current)).then_some(())) => {}
                }
            }
        };
        let late = || {
            Error::Worker(format!(
                "the worker did not start; see `gateway-svc env audit {}`",
                destination.id()
            ))
        };
        timeout(self.patience().max(LEAST_START_TIME), admitted)
            .await
            .map_err(|_| late())?;
        let anchor = self.anchor().await?;
        let output = Arc::new(move |text: &str| session.feed.phase("setup", text));
        self.persist(|| async {
            if destination
                .set_up(anchor.working_directory(), output.clone())
                .await?
            {
                let note = async |remote| anchor.note_set_up(&remote).await;
                destination
                    .finish_set_up(self.transfer(&destination, "from box", note).await?)
                    .await?;
            }
            destination.prepare().await?;
            if destination.record().set_up
                && self.session.state().placement.reusable != Some(destination.id())
            {
                // The box is sealed, so the session's own changes may follow the files that set-up ran on.
                let _files = self.files.lock().await;
                self.send(&destination).await?;
            }
            Ok(())
        })
        .await
    }

    /// Waits for the running step to end, and cuts it short if it takes too long.
    async fn drain(&self, mode: MoveMode) {
        let timing = self.parts().config.timing;
        let expiry = self
            .source()
            .ok()
            .flatten()
            .and_then(|source| source.record().expires_at);
        let left = expiry.map_or(Duration::MAX, |at| {
            Duration::from_millis((at - clock::now()).max(0) as u64)
        });
        let deadline = if mode == MoveMode::Forced {
            Duration::ZERO
        } else {
            timing.drain_deadline.min(left / 3)
        };
        let drained = || {
            self.session.until(|state| {
                state
                    .turn
                    .as_ref()
                    .is_none_or(|turn| turn.parked)
                    .then_some(())
            })
        };
        if timeout(deadline, drained()).await.is_err() {
            self.record("move.interrupt", |draft| draft.interrupt_turn())
                .await;
            timeout(timing.cancel_grace, drained()).await.ok();
        }
    }

    /// Waits for something that needs the source. If that stays silent, a forced move goes on and another fails.
    async fn while_source_answers(
        &self,
        mode: MoveMode,
        wait: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let patience = if mode == MoveMode::Forced {
            Duration::ZERO
        } else {
            self.patience()
        };
        let silent = async {
            loop {
                let cause = self
                    .session
                    .until(|state| state.placement.unreachable.clone())
                    .await;
                let back = self
                    .session
                    .until(|state| state.placement.unreachable.is_none().then_some(()));
                if timeout(patience, back).await.is_err() {
                    return cause;
                }
            }
        };
        tokio::select! {
            () = wait => Ok(()),
            cause = silent => if mode == MoveMode::Forced { Ok(()) } else { Err(Error::Unreachable(cause)) },
        }
    }

    /// Collects from the source and sends the last changes on.
    async fn reconcile(&self, mode: MoveMode) -> Result<Left, Error> {
        self.anchored().await?;
        let _files = self.files.lock().await;
        let mut left = Left::Nothing;
        if self.session.state().placement.assignment().is_some() {
            match fail_on_panic("a checkpoint", self.collect_last(mode)).await {
                Err(error) if mode == MoveMode::Forced => {
                    tracing::warn!(
                        session = self.session.identity.name,
                        "left by force: {}",
                        gateway_text::chain(&error)
                    );
                    left = Left::Work;
                }
                Err(error) if error.is_connection() => {
                    return Err(Error::Unreachable(gateway_text::chain(&error)));
                }
                collected => left = Left::if_ignored(collected?.left_ignored),
            }
        }
        if self.session.state().placement.next_assignment().is_some() {
            let destination = self.destination()?;
            let sent = self.persist(|| self.send(&destination)).await?;
            if self.session.state().placement.owner == Owner::Gateway {
                left = Left::if_ignored(sent.left_ignored);
            }
        }
        Ok(left)
    }

    async fn collect_last(&self, mode: MoveMode) -> Result<Collected, Error> {
        let collected = if mode == MoveMode::Forced {
            let source = self.source()?.ok_or(Error::BoxGone)?;
            source.disconnect();
            let answered = timeout(FORCED_DEADLINE, source.workspace()).await;
            answered.map_err(|_| Error::Unreachable("no answer in time".into()))??;
            let collected = unless_stalled(
                self.session.feed.subscribe(),
                self.patience(),
                self.save_locked(Reason::Move),
            );
            collected
                .await
                .ok_or_else(|| Error::Unreachable("its files do not come".into()))??
        } else {
            self.persist(|| self.save_locked(Reason::Move)).await?
        };
        all_of_it(collected)
    }

    /// What the model is to know of its stash and other branches. Not knowing stops no move.
    async fn aside(&self) -> Vec<String> {
        let Ok(anchor) = self.anchor().await else {
            return Vec::new();
        };
        anchor.aside().await.unwrap_or_default()
    }

    fn destination(&self) -> Result<Arc<Environment>, Error> {
        let id = self
            .session
            .state()
            .placement
            .next_assignment()
            .map(|assignment| assignment.environment);
        id.and_then(|id| self.parts().environments.get(id))
            .ok_or(Error::BoxGone)
    }
}

/// Lets work take as long as it needs, unless it shows no progress for `patience`.
async fn unless_stalled<T>(
    mut progress: watch::Receiver<()>,
    patience: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let stalled = async { while let Ok(Ok(())) = timeout(patience, progress.changed()).await {} };
    tokio::select! {
        done = work => Some(done),
        () = stalled => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_forced_move_waits_for_slow_files_but_not_for_stalled_ones() {
        let collect = async |pauses: &[u64]| {
            let (moved, progress) = watch::channel(());
            let transfer = async {
                for &pause in pauses {
                    sleep(Duration::from_secs(pause)).await;
                    moved.send_replace(());
                }
            };
            unless_stalled(progress, Duration::from_secs(10), transfer).await
        };
        assert_eq!(
            (collect(&[9, 9, 9]).await, collect(&[9, 11, 1]).await),
            (Some(()), None)
        );
    }
}
