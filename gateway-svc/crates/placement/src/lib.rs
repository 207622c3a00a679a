//! Keeps each session where its stored placement says it should be.
//!
//! A session with anything to do has a driver, which rereads the stored state and acts on it. A restart starts the
//! same drivers, so recovery is the everyday path.

mod checkpoint;
mod commands;
mod destination;
mod driver;
mod family;
mod hosting;
mod lifetime;
mod link;
mod progress;
pub mod runner;
mod steps;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

pub use checkpoint::all_of_it;
pub use destination::check_sync_rules;
pub use driver::Driver;
use futures_util::FutureExt;
use outrigger_protocol::ids::SessionId;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::runner::Services;
use gateway_anchor::{Anchors, Survey};
use gateway_config::Config;
use gateway_environment::{Environments, Pool, Release};
use gateway_session::{Session, Sessions, credentials::Credentials};
use gateway_store::Store;
use gateway_support::task;

/// The pause between resuming one session and the next, which spreads their SSH handshakes.
const RESUME_PACE: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Session(#[from] gateway_session::Error),
    #[error(transparent)]
    Anchor(#[from] gateway_anchor::Error),
    #[error(transparent)]
    Environment(#[from] gateway_environment::Error),
    #[error(transparent)]
    Task(#[from] task::Error),
    #[error(
        "the session's folder has not been copied yet; wait for its first turn, or send it a message"
    )]
    NoAnchor,
    #[error(
        "set-up runs only on your own files, which were deleted with this session's parent; \
        move the session to `local`, or to a profile without `setup`"
    )]
    NoFilesForSetUp,
    #[error("the box is gone")]
    BoxGone,
    #[error("{0}")]
    Worker(String),
    #[error("the worker was not admitted: {0}")]
    NotAdmitted(String),
    #[error(
        "the box does not answer ({0}); wait for it, or go on from the last checkpoint with --force"
    )]
    Unreachable(String),
    #[error("{0}; have the agent mend or remove them, or leave them behind with `move --force`")]
    Held(String),
}

impl Error {
    /// Whether a new connection could get past it.
    fn is_connection(&self) -> bool {
        match self {
            Self::Anchor(error) => error.is_connection(),
            Self::Environment(error) => error.is_connection(),
            Self::Worker(_) | Self::Unreachable(_) => true,
            Self::Session(_)
            | Self::Task(_)
            | Self::NoAnchor
            | Self::NoFilesForSetUp
            | Self::BoxGone
            | Self::NotAdmitted(_)
            | Self::Held(_) => false,
        }
    }
}

/// Makes a panic in `work` fail it like any other error, so that whoever waits for it is told.
fn fail_on_panic<T>(
    name: &str,
    work: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    task::catch_panic(name, work).map(|result| result?)
}

pub struct Parts {
    pub config: Arc<Config>,
    pub store: Store,
    pub sessions: Arc<Sessions>,
    pub credentials: Arc<Credentials>,
    pub environments: Arc<Environments>,
    pub anchors: Arc<Anchors>,
    pub services: Arc<dyn Services>,
    /// Holds a state directory for each local loop.
    pub local_state: PathBuf,
    /// Whether a command hosts this Gateway, and so takes its boxes with it.
    pub hosted: bool,
}

pub struct Placements {
    parts: Parts,
    drivers: Mutex<Drivers>,
    tasks: TaskTracker,
    /// Set once no command is left that could resume a session of this hosted Gateway.
    commands_gone: CancellationToken,
    stop: CancellationToken,
}

#[derive(Default)]
struct Drivers {
    /// A driver outlives its task while an operator's command holds it.
    known: HashMap<SessionId, Weak<Driver>>,
    running: HashSet<SessionId>,
    /// Folders checked for sessions about to be stored, which spares a second scan.
    surveys: HashMap<SessionId, Survey>,
    /// The sessions whose boxes a hosting command gives up when it ends.
    owed: HashSet<SessionId>,
    /// Whether anything has been resumed.
    acted: bool,
}

impl Placements {
    pub fn new(parts: Parts) -> Arc<Self> {
        let this = Arc::new(Self {
            parts,
            drivers: Mutex::default(),
            tasks: TaskTracker::new(),
            commands_gone: CancellationToken::new(),
            stop: CancellationToken::new(),
        });
        let weak = Arc::downgrade(&this);
        this.parts
            .sessions
            .on_work(move |session| drop(weak.upgrade().map(|this| this.drive(session))));
        this
    }

    /// Resumes every session that has anything to do, in the background.
    pub fn resume(self: &Arc<Self>) {
        self.act();
        let this = self.clone();
        self.tasks
            .spawn(self.stop.clone().run_until_cancelled_owned(async move {
                if let Err(error) = task::supervise("resuming sessions", || this.resume_all()).await
                {
                    tracing::error!("cannot resume sessions: {}", gateway_text::chain(&error));
                }
            }));
    }

    /// Lets boxes be looked after. Until this is called, nothing is resumed.
    pub fn act(&self) {
        if !std::mem::replace(&mut self.drivers.lock().acted, true) {
            self.parts.environments.resume(if self.parts.hosted {
                Pool::None
            } else {
                Pool::Keep
            });
        }
    }

    /// The session's driver, started if it was not running.
    ///
    /// A damaged session's is never started: its placeholder state names no box, so it would give the real one up.
    pub fn drive(self: &Arc<Self>, session: &Arc<Session>) -> Arc<Driver> {
        self.act();
        let mut drivers = self.drivers.lock();
        let driver = self.driver_of(session, &mut drivers);
        if session.state().damaged.is_none() && drivers.running.insert(session.id()) {
            self.tasks.spawn(
                self.stop
                    .clone()
                    .run_until_cancelled_owned(Box::pin(driver.clone().run())),
            );
        }
        driver
    }

    /// The session's one driver, running or not.
    fn driver_of(self: &Arc<Self>, session: &Arc<Session>, drivers: &mut Drivers) -> Arc<Driver> {
        if let Some(driver) = drivers.known.get(&session.id()).and_then(Weak::upgrade) {
            return driver;
        }
        let driver = Arc::new(Driver::new(self.clone(), session.clone()));
        drivers.known.retain(|_, driver| driver.strong_count() > 0);
        drivers.known.insert(session.id(), Arc::downgrade(&driver));
        driver
    }

    /// Keeps a survey for a session about to be stored, or with `None` forgets it.
    pub fn offer_survey(&self, session: SessionId, survey: Option<Survey>) {
        let surveys = &mut self.drivers.lock().surveys;
        match survey {
            Some(survey) => surveys.insert(session, survey),
            None => surveys.remove(&session),
        };
    }

    /// Stops every driver and local loop. Boxes are left as they are.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tasks.close();
        tokio::time::timeout(self.parts.config.timing.cancel_grace, self.tasks.wait())
            .await
            .ok();
    }

    async fn resume_all(self: &Arc<Self>) -> Result<(), Error> {
        let Parts {
            store,
            sessions,
            environments,
            ..
        } = &self.parts;
        let mut ids = store
            .sessions_to_resume()
            .await
            .map_err(gateway_session::Error::from)?;
        // A crash between a move and the release of its source leaves a box that only its claim points to.
        ids.extend(
            environments
                .live()
                .iter()
                .filter_map(|environment| Some(environment.record().claim?.session)),
        );
        ids.sort();
        ids.dedup();
        for id in ids {
            match sessions.get(id).await {
                Ok(session) => match session.check_readable() {
                    Ok(()) => drop(self.drive(&session)),
                    Err(error) => tracing::error!(session = %id, "cannot resume: {error}"),
                },
                Err(gateway_session::Error::NotFound(_)) => {
                    for environment in environments.held_by(id) {
                        environment.release(Release::Destroy).await?;
                    }
                }
                Err(error) => {
                    tracing::error!(session = %id, "cannot resume: {}", gateway_text::chain(&error))
                }
            }
            tokio::time::sleep(RESUME_PACE).await;
        }
        for id in store
            .unfinished_deletions()
            .await
            .map_err(gateway_session::Error::from)?
        {
            if let Err(error) = self.remove_files(id).await {
                tracing::error!(session = %id, "cannot remove a deleted session's files: {}", gateway_text::chain(&error));
            }
        }
        Ok(())
    }

    /// Removes what a deleted session left on disk. Safe to repeat.
    async fn remove_files(&self, id: SessionId) -> Result<(), Error> {
        tokio::fs::remove_dir_all(self.parts.local_state.join(id.to_string()))
            .await
            .ok();
        self.parts.anchors.delete(id).await?;
        Ok(self
            .parts
            .store
            .finish_deletion(id)
            .await
            .map_err(gateway_session::Error::from)?)
    }
}
