//! One session's driver: its duties, which run side by side, and what they share.

use std::{
    convert::Infallible,
    future::{Future, pending},
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{sleep, timeout},
};

use super::{Error, Parts, Placements, fail_on_panic, progress::Meter};
use crate::runner::{Folders, Runner};
use gateway_anchor::Anchor;
use gateway_domain::{
    Refused,
    entry::Level,
    placement::{Event, Owner, Step},
    session::{Draft, SessionState},
};
use gateway_session::Session;
use gateway_support::task;

/// How long a driver with nothing to do stays, so that the next message finds everything warm.
const LINGER: Duration = Duration::from_mins(5);
/// The least time between two runs of a duty for the same state, so that none can spin.
const REPEAT_PAUSE: Duration = Duration::from_millis(200);

pub struct Driver {
    pub(super) placements: Arc<Placements>,
    pub(super) session: Arc<Session>,
    anchor: OnceCell<Arc<Anchor>>,
    /// Held across a checkpoint, a transfer or an edit of the anchor, together with storing its result.
    pub(super) files: tokio::sync::Mutex<()>,
    /// Held while a box is claimed or given back.
    pub(super) leasing: Arc<tokio::sync::Mutex<()>>,
    runner: Mutex<Weak<Runner>>,
}

impl Driver {
    pub(super) fn new(placements: Arc<Placements>, session: Arc<Session>) -> Self {
        let (anchor, files, leasing, runner) = Default::default();
        Self {
            placements,
            session,
            anchor,
            files,
            leasing,
            runner,
        }
    }

    pub(super) fn parts(&self) -> &Parts {
        &self.placements.parts
    }

    /// Each duty rereads the stored state when it starts, so one that panics is restarted and the others go on.
    pub(super) async fn run(self: Arc<Self>) {
        let name = &format!("the driver of session {}", self.session.identity.name);
        let children = self.session.state().children.clone();
        task::supervise(name, || self.record("session.recover", |_| ())).await;
        tokio::select! {
            () = task::supervise(name, || self.until_idle()) => {}
            never = task::supervise(name, || self.copy_folder()) => match never {},
            never = task::supervise(name, || self.run_locally()) => match never {},
            never = task::supervise(name, || self.attend_boxes()) => match never {},
            never = task::supervise(name, || self.release_boxes()) => match never {},
            never = task::supervise(name, || self.take_steps()) => match never {},
            never = task::supervise(name, || self.take_checkpoints()) => match never {},
            never = task::supervise(name, || self.end_cancelled_turns()) => match never {},
            never = task::supervise(name, || self.watch_lifetime()) => match never {},
            never = task::supervise(name, || self.mind_family(&children)) => match never {},
        }
    }

    pub async fn anchor(&self) -> Result<Arc<Anchor>, Error> {
        let open = || async {
            self.parts()
                .anchors
                .open(self.session.id())
                .await?
                .ok_or(Error::NoAnchor)
        };
        self.anchor.get_or_try_init(open).await.cloned()
    }

    /// The anchor, once the user's folder has been copied.
    pub(super) async fn anchored(&self) -> Result<Arc<Anchor>, Error> {
        self.session
            .until(|state| state.anchored.then_some(()))
            .await;
        self.anchor().await
    }

    /// Runs `act` whenever `key` gives something, and drops it as soon as that changes.
    pub(super) async fn follow<K, F>(
        &self,
        key: impl Fn(&SessionState) -> Option<K>,
        act: impl Fn(K) -> F,
    ) -> Infallible
    where
        K: Clone + PartialEq,
        F: Future<Output = ()>,
    {
        loop {
            let current = self.session.until(&key).await;
            let acting = Box::pin(async {
                act(current.clone()).await;
                sleep(REPEAT_PAUSE).await;
            });
            tokio::select! {
                biased;
                () = self.session.until(|state| (key(state).as_ref() != Some(&current)).then_some(())) => {}
                () = acting => {}
            }
        }
    }

    /// Makes a change, waiting out a database that cannot be written. A refusal means that the state has moved on.
    pub(super) async fn insist<T>(
        &self,
        name: &'static str,
        edit: impl Fn(&mut Draft) -> Result<T, Refused>,
    ) {
        self.session.insist(name, edit).await.ok();
    }

    /// Like [`Self::insist`], for a transition that cannot refuse.
    pub(super) async fn record<T>(&self, name: &'static str, edit: impl Fn(&mut Draft) -> T) {
        self.insist(name, |draft| Ok(edit(draft))).await;
    }

    async fn until_idle(&self) {
        let id = self.session.id();
        loop {
            let quiet = async {
                loop {
                    self.session
                        .until(|state| (!state.needs_driver()).then_some(()))
                        .await;
                    if timeout(
                        LINGER,
                        self.session
                            .until(|state| state.needs_driver().then_some(())),
                    )
                    .await
                    .is_err()
                    {
                        break;
                    }
                }
            };
            let deleted = tokio::select! {
                () = self.session.deleted() => true,
                () = quiet => false,
            };
            self.release_strays().await;
            let busy = self
                .runner
                .lock()
                .upgrade()
                .is_some_and(|runner| runner.has_background_processes());
            // Checked under the lock that `drive` takes, so that new work finds this driver running or gone.
            let mut drivers = self.placements.drivers.lock();
            if deleted || !busy && !self.session.state().needs_driver() {
                drivers.running.remove(&id);
                return;
            }
        }
    }

    async fn copy_folder(&self) -> Infallible {
        let wanted = |state: &SessionState| {
            !state.anchored && (state.working() || state.placement.moving.is_some())
        };
        let copy = |()| async {
            let copied = fail_on_panic("copying the folder", self.create_anchor()).await;
            let copied = copied.map_err(|error| gateway_text::chain(&error));
            self.record("anchor.ready", |draft| match &copied {
                Ok(notices) => {
                    for notice in notices {
                        draft.notice(Level::Warning, notice);
                    }
                    draft.anchor_created();
                }
                Err(error) => draft.anchor_failed(error.clone()),
            })
            .await;
        };
        self.follow(|state| wanted(state).then_some(()), copy).await
    }

    /// Gives what the user should know of the copy.
    async fn create_anchor(&self) -> Result<Vec<String>, Error> {
        let anchors = &self.parts().anchors;
        let identity = &self.session.identity;
        let meter = Meter::new(&self.session, "copying");
        self.session.feed.phase("copying", "");
        let offered = self.placements.drivers.lock().surveys.remove(&identity.id);
        if offered.is_none() && anchors.open(identity.id).await?.is_some() {
            return Ok(Vec::new());
        }
        let (anchor, notices) = if let Some(parent) = identity.parent {
            let parent = anchors.open(parent).await?.ok_or(Error::NoAnchor)?;
            (
                anchors.fork(&parent, identity.id, &identity.name).await?,
                Vec::new(),
            )
        } else {
            let survey = match offered {
                Some(survey) => survey,
                None => {
                    gateway_anchor::survey(
                        Path::new(&identity.dir),
                        &self.session.frozen().await?.sync,
                    )
                    .await?
                }
            };
            let notices = survey.notices().to_vec();
            (
                anchors
                    .create(identity.id, &identity.name, survey, meter.reporter())
                    .await?,
                notices,
            )
        };
        self.anchor.set(anchor).ok();
        Ok(notices)
    }

    async fn run_locally(&self) -> Infallible {
        let wanted = |state: &SessionState| {
            state.placement.owner == Owner::Gateway && state.placement.step() < Some(Step::Fence)
        };
        let run = |()| async {
            match fail_on_panic("starting the agent's loop", self.new_runner()).await {
                Ok(runner) => match runner.serve(&self.placements.tasks).await {
                    // It was closed for a move that was then given up, so the next is a new loop.
                    Ok(()) => {
                        self.insist("loop.restart", |draft| draft.place(Event::Restart))
                            .await
                    }
                    Err(panic) => {
                        self.record("loop.failed", |draft| draft.loop_failed(panic.to_string()))
                            .await
                    }
                },
                Err(error) => {
                    self.session
                        .until(|state| state.working().then_some(()))
                        .await;
                    self.record("turn.give_up", |draft| {
                        draft.give_up(gateway_text::chain(&error))
                    })
                    .await;
                }
            }
        };
        self.follow(|state| wanted(state).then_some(()), run).await
    }

    async fn new_runner(&self) -> Result<Arc<Runner>, Error> {
        let anchor = self.anchored().await?;
        let parts = self.parts();
        let state = parts.local_state.join(self.session.id().to_string());
        let leftovers = state.clone();
        let ended =
            tokio::task::spawn_blocking(move || outrigger_agent::end_leftovers(&leftovers)).await;
        if let Some(ended) = ended.ok().filter(|ended| !ended.is_empty()) {
            self.record("loop.leftovers", |draft| draft.processes_ended(&ended))
                .await;
        }
        let folders = Folders {
            root: anchor.root().into(),
            working_directory: anchor.working_directory().into(),
            state,
        };
        let exec = parts.config.gateway.local_exec;
        let runner = Arc::new(Runner::new(
            self.session.clone(),
            parts.services.clone(),
            exec,
            folders,
        ));
        *self.runner.lock() = Arc::downgrade(&runner);
        Ok(runner)
    }

    /// Stop needs no reply: a loop that does not report in time has its turn ended for it.
    async fn end_cancelled_turns(&self) -> Infallible {
        let cancelled = |state: &SessionState| {
            state
                .turn
                .as_ref()
                .filter(|turn| turn.cancel_through.is_some())
                .map(|turn| turn.run)
        };
        let end = |run| async move {
            sleep(self.parts().config.timing.cancel_grace).await;
            self.record("turn.end_cancelled", |draft| draft.end_cancelled(run))
                .await;
        };
        self.follow(cancelled, end).await
    }

    async fn release_boxes(&self) -> Infallible {
        let assignments = |state: &SessionState| {
            let placement = &state.placement;
            Some((
                placement.generation,
                placement.moving.is_some(),
                placement
                    .assignment()
                    .map(|assignment| assignment.environment),
            ))
        };
        let release = |_| async {
            if self.release_strays().await {
                pending().await
            }
        };
        self.follow(assignments, release).await
    }
}
