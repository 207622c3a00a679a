//! Starting a driver for each session that has something to do.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use gateway_anchor::{CheckpointReason, Survey};
use gateway_environment::{FreeBoxPolicy, ReleaseMode};
use gateway_session::{Session, WorkQueue};
use gateway_support::{task, weak_map::WeakMap};
use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Error,
    control::SessionControl,
    deps::PlacementDeps,
    driver::{Driver, RunningDrivers, SessionResources},
    duties::folder_copier::OfferedSurveys,
    error::fail_on_panic,
    save_channel::{SaveRequest, SaveRequests},
};

/// The pause between resuming one session and the next, which spreads their SSH handshakes.
const RESUME_PACE: Duration = Duration::from_millis(10);

/// The drivers of all sessions.
pub struct Placements {
    pub(crate) deps: Arc<PlacementDeps>,
    /// The sessions that a change has left with something to do.
    work: WorkQueue,
    /// Held from taking a session off `work` until its driver counts as running. Otherwise a check
    /// between the two would find neither, and take the session for abandoned.
    starting_drivers: Mutex<()>,

    /// An operator's command may hold these for longer than the driver runs.
    resources: Mutex<WeakMap<SessionId, SessionResources>>,
    running: Arc<RunningDrivers>,
    surveys: Arc<OfferedSurveys>,
    has_started_reconcilers: AtomicBool,
    /// The sessions whose boxes an embedded Gateway gives up when its command ends.
    pub(crate) to_release_on_exit: Mutex<HashSet<SessionId>>,
    /// Cancelled once no command is left that could resume a session of an embedded Gateway.
    pub(crate) commands_gone: CancellationToken,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Placements {
    /// Starts answering `work` and `saves`. Nothing that is stored is resumed yet.
    pub fn start(deps: PlacementDeps, work: WorkQueue, saves: SaveRequests) -> Arc<Self> {
        let this = Arc::new(Self {
            deps: Arc::new(deps),
            work,
            starting_drivers: Mutex::default(),
            resources: Mutex::default(),
            running: Arc::default(),
            surveys: Arc::default(),
            has_started_reconcilers: AtomicBool::new(false),
            to_release_on_exit: Mutex::default(),
            commands_gone: CancellationToken::new(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        this.spawn(this.clone().answer_work());
        this.spawn(this.clone().answer_saves(saves));
        this
    }

    /// Resumes every box, and in the background every session that has anything to do.
    pub fn resume(self: &Arc<Self>) {
        self.start_reconcilers();
        let this = self.clone();
        self.spawn(async move {
            let resumed = task::supervise("resuming sessions", || this.resume_all()).await;
            if let Err(error) = resumed {
                tracing::error!("cannot resume sessions: {}", gateway_text::chain(&error));
            }
        });
    }

    /// Starts the reconcilers of all boxes, unless that has been done. An embedded Gateway that
    /// only reads never does it.
    pub fn start_reconcilers(&self) {
        if self.has_started_reconcilers.swap(true, Relaxed) {
            return;
        }
        let pool = if self.deps.is_embedded {
            FreeBoxPolicy::None
        } else {
            FreeBoxPolicy::Keep
        };
        self.deps.environments.resume(pool);
    }

    /// Starts the session's driver unless it is running, and gives the commands that rely on it.
    pub fn drive(self: &Arc<Self>, session: &Arc<Session>) -> Arc<SessionControl> {
        Arc::new(SessionControl {
            resources: self.start_driver(session),
            deps: self.deps.clone(),
            tasks: self.tasks.clone(),
        })
    }

    /// Keeps the survey of a folder for a session that is about to be stored, or with `None`
    /// forgets it.
    pub fn offer_survey(&self, session: SessionId, survey: Option<Survey>) {
        let mut surveys = self.surveys.lock();
        match survey {
            Some(survey) => surveys.insert(session, survey),
            None => surveys.remove(&session),
        };
    }

    /// Stops every driver and local loop. Boxes are left as they are.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tasks.close();
        let grace = self.deps.config.get().timing.cancel_grace;
        timeout(grace, self.tasks.wait()).await.ok();
    }

    pub(crate) fn has_started_reconcilers(&self) -> bool {
        self.has_started_reconcilers.load(Relaxed)
    }

    pub(crate) fn is_driven(&self, session: SessionId) -> bool {
        self.running.lock().contains(&session)
    }

    /// Starts a driver for each session in the queue. When it returns, all of them count as running.
    pub(crate) fn start_queued_drivers(self: &Arc<Self>) {
        let _starting = self.starting_drivers.lock();
        while let Some(session) = self.work.try_next() {
            self.start_driver(&session);
        }
    }

    /// The session's one set of resources, whether or not its driver is running.
    pub(crate) fn resources_of(&self, session: &Arc<Session>) -> Arc<SessionResources> {
        self.resources.lock().get_or_insert_with(session.id(), || {
            SessionResources::new(session.clone(), &self.deps)
        })
    }

    fn start_driver(self: &Arc<Self>, session: &Arc<Session>) -> Arc<SessionResources> {
        self.start_reconcilers();
        let resources = self.resources_of(session);
        // A damaged session's placeholder state names no box, so a driver would give the real one up.
        if session.state().damaged.is_some() {
            return resources;
        }

        let was_stopped = self.running.lock().insert(session.id());
        if was_stopped {
            let this = self.clone();
            let driver = Driver::new(
                resources.clone(),
                &self.deps,
                self.tasks.clone(),
                self.surveys.clone(),
                Box::new(move |relative| this.start_driver(relative).anchor.clone()),
            );
            self.spawn(Box::pin(driver.run(self.running.clone())));
        }
        resources
    }

    /// Runs a task until it ends or the Gateway stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.tasks.spawn(task);
    }

    async fn answer_work(self: Arc<Self>) {
        task::supervise("starting drivers", || async {
            loop {
                self.start_queued_drivers();
                self.work.added().await;
            }
        })
        .await
    }

    async fn answer_saves(self: Arc<Self>, mut saves: SaveRequests) {
        while let Some(request) = saves.0.recv().await {
            self.spawn(self.clone().answer_save(request));
        }
    }

    async fn answer_save(self: Arc<Self>, mut request: SaveRequest) {
        let save = fail_on_panic("a checkpoint", async {
            let control = self.drive(&request.session);
            control.save(CheckpointReason::Publish).await?;
            control.anchor().await
        });
        let saved = tokio::select! {
            saved = save => saved,
            () = request.reply.closed() => return,
        };
        request.reply.send(saved).ok();
    }

    async fn resume_all(self: &Arc<Self>) -> Result<(), Error> {
        let mut ids = self.deps.store.sessions_to_resume().await?;
        // A crash between a move and the release of its source leaves a box whose session has
        // nothing to do. Only the box's claim points to that session.
        for environment in self.deps.environments.live() {
            ids.extend(environment.record().claim.map(|claim| claim.session));
        }
        ids.sort();
        ids.dedup();
        for id in ids {
            self.resume_session(id).await?;
            sleep(RESUME_PACE).await;
        }

        for id in self.deps.store.unfinished_deletions().await? {
            if let Err(error) = self.deps.remove_files_of(id).await {
                let error = gateway_text::chain(&error);
                tracing::error!(session = %id, "cannot remove a deleted session's files: {error}");
            }
        }
        Ok(())
    }

    async fn resume_session(self: &Arc<Self>, id: SessionId) -> Result<(), Error> {
        match self.deps.sessions.get(id).await {
            Ok(session) => match session.check_readable() {
                Ok(()) => {
                    self.start_driver(&session);
                }
                Err(error) => tracing::error!(session = %id, "cannot resume: {error}"),
            },
            // A crash came between deleting the session and releasing its boxes.
            Err(gateway_session::Error::NotFound(_)) => {
                for environment in self.deps.environments.held_by(id) {
                    environment.release_for(id, ReleaseMode::Destroy).await?;
                }
            }
            Err(error) => {
                tracing::error!(session = %id, "cannot resume: {}", gateway_text::chain(&error));
            }
        }
        Ok(())
    }
}
