//! Running the agent loop on the Gateway, for as long as the Gateway owns the session.

use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, Weak},
};

use gateway_config::LiveConfig;
use gateway_domain::{
    advice::Problem,
    placement::{MoveStep, Owner, PlacementEvent},
    session::SessionState,
};
use gateway_session::Session;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::task::TaskTracker;

use crate::{
    Error,
    error::fail_on_panic,
    facts::FactFinder,
    follow::{commit, commit_unless_stale, follow_while, wait_until},
    runner::{LoopFolders, LoopServices, Runner},
    session_anchor::SessionAnchor,
};

/// Keeps a [`Runner`] going in the session's anchor, and replaces one that ends.
pub(crate) struct LocalLoop {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub facts: FactFinder,
    pub services: Arc<dyn LoopServices>,
    pub config: LiveConfig,
    pub state_folder: PathBuf,
    pub tasks: TaskTracker,
    /// The runner, while there is one.
    pub runner: Mutex<Weak<Runner>>,
}

impl LocalLoop {
    pub async fn run(&self) -> Infallible {
        follow_while(&self.session, runs_locally, || self.run_one_loop()).await
    }

    /// Whether a command that the agent left running in the background is still alive.
    pub fn has_background_processes(&self) -> bool {
        let runner = self.runner.lock().upgrade();
        runner.is_some_and(|runner| runner.has_background_processes())
    }

    async fn run_one_loop(&self) {
        let session = &self.session;
        let runner = match fail_on_panic("starting the agent's loop", self.new_runner()).await {
            Ok(runner) => runner,
            Err(error) => return self.fail_next_turn(Problem::of(&error)).await,
        };

        if let Err(panic) = runner.serve(&self.tasks).await {
            let panic = panic.to_string();
            commit(session, "loop.failed", |draft| {
                draft.loop_failed(panic.clone())
            })
            .await;
        } else {
            // The loop was closed for a move that was then given up. The next is a new loop.
            commit_unless_stale(session, "loop.restart", |draft| {
                draft.place(PlacementEvent::Restart)
            })
            .await;
        }
    }

    async fn fail_next_turn(&self, error: Problem) {
        wait_until(&self.session, SessionState::is_working).await;
        commit(&self.session, "turn.give_up", |draft| {
            draft.give_up(error.clone());
        })
        .await;
    }

    async fn new_runner(&self) -> Result<Arc<Runner>, Error> {
        let anchor = self.anchor.when_copied().await?;
        self.end_leftover_processes().await;
        let exec = self.config.get().gateway.local_exec;
        let facts = self.facts.on_gateway(exec).await?;
        commit(&self.session, "loop.facts", |draft| {
            draft.learn_facts(&facts)
        })
        .await;

        let folders = LoopFolders {
            root: anchor.root().into(),
            working_directory: anchor.working_directory().into(),
            state: self.state_folder.clone(),
        };
        let runner = Arc::new(Runner::new(
            self.session.clone(),
            self.services.clone(),
            self.config.clone(),
            folders,
        ));
        *self.runner.lock() = Arc::downgrade(&runner);
        Ok(runner)
    }

    /// Ends the commands of an earlier loop that died, and tells the model of them.
    async fn end_leftover_processes(&self) {
        let folder = self.state_folder.clone();
        let ended = spawn_blocking(move || outrigger_agent::end_leftovers(&folder)).await;
        let ended = ended.unwrap_or_default();
        if !ended.is_empty() {
            commit(&self.session, "loop.leftovers", |draft| {
                draft.processes_ended(&ended);
            })
            .await;
        }
    }
}

/// The loop stays until a move has ended its processes.
fn runs_locally(state: &SessionState) -> bool {
    state.placement.owner == Owner::Gateway && state.placement.step() < Some(MoveStep::Fence)
}
