//! What all requests and tabs share.

use std::sync::Arc;

use gateway_ops::{Error, Ops};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{login::Logins, origins::KnownOrigins};

/// Far more tabs than a person opens. Each costs a few tasks and a copy of one page.
const MAX_TABS: usize = 256;
/// Actions under way in all tabs together. A move or a new box can take minutes.
const MAX_ACTIONS: usize = 1024;

pub struct WebState {
    pub ops: Arc<Ops>,
    pub origins: KnownOrigins,
    pub logins: Arc<Logins>,
    tab_permits: Arc<Semaphore>,
    action_permits: Arc<Semaphore>,
    /// Ends the tasks that [`Self::spawn`] started.
    stopped: CancellationToken,
}

impl WebState {
    pub fn new(ops: Arc<Ops>, origins: KnownOrigins, logins: Arc<Logins>) -> Self {
        Self {
            ops,
            origins,
            logins,
            tab_permits: Arc::new(Semaphore::new(MAX_TABS)),
            action_permits: Arc::new(Semaphore::new(MAX_ACTIONS)),
            stopped: CancellationToken::new(),
        }
    }

    /// The permit is held for as long as the tab's socket is open.
    pub fn admit_tab(&self) -> Result<OwnedSemaphorePermit, Error> {
        let permit = self.tab_permits.clone().try_acquire_owned();
        permit.map_err(|_| Error::Limit(format!("{MAX_TABS} tabs are open; close some").into()))
    }

    /// The permit is held until the action's reply is queued.
    pub fn admit_action(&self) -> Result<OwnedSemaphorePermit, Error> {
        let permit = self.action_permits.clone().try_acquire_owned();
        permit.map_err(|_| {
            Error::Limit(
                format!("{MAX_ACTIONS} actions are under way; wait for some to end").into(),
            )
        })
    }

    /// Runs a task that may outlive its request, but not the server.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    pub fn stop_tasks_on_drop(&self) -> DropGuard {
        self.stopped.clone().drop_guard()
    }
}
