//! One session's driver. It builds the session's duties, starts them, and drops them when the
//! session has had nothing to do for a while.

use std::{collections::HashSet, sync::Arc, time::Duration};

use gateway_domain::session::SessionState;
use gateway_session::Session;
use gateway_support::task::supervise;
use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::{
    box_plan::BoxPlanner,
    claims::BoxClaims,
    deps::PlacementDeps,
    duties::{
        cancel_deadline::CancelDeadline,
        checkpointer::Checkpointer,
        children::{ChildSupervisor, StartDriver},
        folder_copier::{FolderCopier, OfferedSurveys},
        idle_reaper::IdleReaper,
        local_loop::LocalLoop,
        mover::{BarrierSteps, DestinationSteps, Mover},
        worker_link::WorkerLink,
    },
    facts::FactFinder,
    follow::{commit, wait_until},
    patience::Patience,
    session_anchor::SessionAnchor,
    transfer::Transfers,
};

/// How long a driver with nothing to do stays, so that the next message finds everything warm.
const LINGER: Duration = Duration::from_mins(5);

/// The sessions whose drivers are running.
pub(crate) type RunningDrivers = Mutex<HashSet<SessionId>>;

/// What one session's duties share with each other, and with an operator's commands.
///
/// A session has at most one at a time, since it holds the locks that keep those apart.
pub(crate) struct SessionResources {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub planner: Arc<BoxPlanner>,
    pub claims: Arc<BoxClaims>,
    pub transfers: Arc<Transfers>,
    pub checkpointer: Arc<Checkpointer>,
}

impl SessionResources {
    pub fn new(session: Arc<Session>, deps: &PlacementDeps) -> Self {
        let anchor = Arc::new(SessionAnchor::new(session.clone(), deps.anchors.clone()));
        let planner = Arc::new(BoxPlanner {
            session: session.clone(),
            anchor: anchor.clone(),
            projects: deps.projects.clone(),
            config: deps.config.clone(),
        });
        let claims = Arc::new(BoxClaims::new(session.clone(), deps.environments.clone()));
        let transfers = Arc::new(Transfers {
            session: session.clone(),
            anchor: anchor.clone(),
            store: deps.store.clone(),
        });
        let checkpointer = Arc::new(Checkpointer {
            session: session.clone(),
            anchor: anchor.clone(),
            claims: claims.clone(),
            transfers: transfers.clone(),
            config: deps.config.clone(),
            patience: Patience::new(&deps.config.get()),
        });
        Self {
            session,
            anchor,
            planner,
            claims,
            transfers,
            checkpointer,
        }
    }
}

/// The duties of one session.
pub(crate) struct Driver {
    resources: Arc<SessionResources>,
    folder_copier: FolderCopier,
    local_loop: LocalLoop,
    worker_link: WorkerLink,
    mover: Mover,
    cancel_deadline: CancelDeadline,
    idle_reaper: IdleReaper,
    child_supervisor: ChildSupervisor,
}

impl Driver {
    pub fn new(
        resources: Arc<SessionResources>,
        deps: &PlacementDeps,
        tasks: TaskTracker,
        surveys: Arc<OfferedSurveys>,
        start_driver: StartDriver,
    ) -> Self {
        let session = &resources.session;
        let anchor = &resources.anchor;
        Self {
            folder_copier: FolderCopier {
                session: session.clone(),
                anchor: anchor.clone(),
                anchors: deps.anchors.clone(),
                surveys,
            },
            local_loop: LocalLoop {
                session: session.clone(),
                anchor: anchor.clone(),
                facts: new_fact_finder(&resources, deps),
                services: deps.loop_services.clone(),
                config: deps.config.clone(),
                state_folder: deps.local_state_of(session.id()),
                tasks,
                runner: Mutex::default(),
            },
            worker_link: WorkerLink {
                session: session.clone(),
                anchor: anchor.clone(),
                environments: deps.environments.clone(),
                credentials: deps.credentials.clone(),
                serve_tunnel: deps.serve_tunnel.clone(),
                heartbeat_deadline: deps.config.get().timing.heartbeat_deadline,
            },
            mover: new_mover(&resources, deps),
            cancel_deadline: CancelDeadline {
                session: session.clone(),
                grace: deps.config.get().timing.cancel_grace,
            },
            idle_reaper: IdleReaper {
                session: session.clone(),
                environments: deps.environments.clone(),
                config: deps.config.clone(),
            },
            child_supervisor: ChildSupervisor {
                session: session.clone(),
                anchor: anchor.clone(),
                sessions: deps.sessions.clone(),
                start_driver,
            },
            resources,
        }
    }

    /// Runs the duties until the session is idle or deleted, and then leaves `running`.
    ///
    /// Each duty rereads the stored state when it starts. So one that panics is simply restarted,
    /// and the others go on.
    pub async fn run(self, running: Arc<RunningDrivers>) {
        let SessionResources {
            session,
            claims,
            checkpointer,
            ..
        } = &*self.resources;
        let name = &format!("the driver of session {}", session.identity.name);
        let children = session.state().children.clone();

        // A session's first change in a process settles whatever died with the last process.
        supervise(name, || commit(session, "session.recover", |_| ())).await;

        tokio::select! {
            () = supervise(name, || self.retire_when_idle(&running)) => {}
            never = supervise(name, || self.folder_copier.run()) => match never {},
            never = supervise(name, || self.local_loop.run()) => match never {},
            never = supervise(name, || self.worker_link.run()) => match never {},
            never = supervise(name, || claims.keep_releasing_strays()) => match never {},
            never = supervise(name, || self.mover.run()) => match never {},
            never = supervise(name, || checkpointer.run()) => match never {},
            never = supervise(name, || self.cancel_deadline.run()) => match never {},
            never = supervise(name, || self.idle_reaper.run()) => match never {},
            never = supervise(name, || self.child_supervisor.run(&children)) => match never {},
        }
    }

    async fn retire_when_idle(&self, running: &RunningDrivers) {
        let session = &self.resources.session;
        loop {
            let is_deleted = tokio::select! {
                () = session.deleted() => true,
                () = until_long_idle(session) => false,
            };
            self.resources.claims.release_strays().await;
            // Dropping the local loop would end the processes that it has left running.
            let has_processes = self.local_loop.has_background_processes();

            // The state is read under the lock that starting a driver takes. Otherwise work could
            // be stored after this check, find the driver still listed, and never be picked up.
            let mut running = running.lock();
            let is_needed = has_processes || session.state().needs_driver();
            if is_deleted || !is_needed {
                running.remove(&session.id());
                return;
            }
        }
    }
}

fn new_fact_finder(resources: &SessionResources, deps: &PlacementDeps) -> FactFinder {
    FactFinder {
        session: resources.session.clone(),
        anchor: resources.anchor.clone(),
        credentials: deps.credentials.clone(),
    }
}

fn new_mover(resources: &SessionResources, deps: &PlacementDeps) -> Mover {
    let patience = Patience::new(&deps.config.get());
    Mover {
        session: resources.session.clone(),
        claims: resources.claims.clone(),
        facts: new_fact_finder(resources, deps),
        destination: DestinationSteps {
            session: resources.session.clone(),
            anchor: resources.anchor.clone(),
            claims: resources.claims.clone(),
            transfers: resources.transfers.clone(),
            checkpointer: resources.checkpointer.clone(),
            environments: deps.environments.clone(),
            planner: resources.planner.clone(),
            config: deps.config.clone(),
            patience,
            is_embedded: deps.is_embedded,
        },
        barrier: BarrierSteps {
            session: resources.session.clone(),
            anchor: resources.anchor.clone(),
            claims: resources.claims.clone(),
            transfers: resources.transfers.clone(),
            checkpointer: resources.checkpointer.clone(),
            patience,
            drain_deadline: deps.config.get().timing.drain_deadline,
            cancel_grace: deps.config.get().timing.cancel_grace,
        },
    }
}

/// Waits until the session has not needed a driver for [`LINGER`].
async fn until_long_idle(session: &Session) {
    loop {
        wait_until(session, |state| !state.needs_driver()).await;
        let needed_again = wait_until(session, SessionState::needs_driver);
        if timeout(LINGER, needed_again).await.is_err() {
            return;
        }
    }
}
