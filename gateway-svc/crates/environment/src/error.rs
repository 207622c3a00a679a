//! What can go wrong with a box.

use std::{io, path::PathBuf};

use outrigger_protocol::ids::EnvironmentId;

use gateway_support::task;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Profile(String),
    #[error(
        "{0} requests for a box are waiting already (limits.max_queued); try again later, or raise the limit"
    )]
    QueueFull(usize),
    #[error("cannot use the worker at {}; install worker-svc beside gateway-svc, both from one build", path.display())]
    Bundle { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Store(gateway_store::Error),
    #[error(transparent)]
    Provider(gateway_provider::Error),
    #[error(transparent)]
    Ssh(gateway_ssh::Error),
    #[error("cannot put the worker on {server}: {why}")]
    Install { server: String, why: String },
    #[error("the box's folder {0} has been removed")]
    FolderGone(String),
    #[error("the box answers, but its worker does not")]
    WorkerSilent,
    #[error("the box failed its hygiene check: {0}")]
    Hygiene(String),
    #[error("{0}")]
    Setup(String),
    #[error("box {id} is not available: {why}")]
    Lost { id: EnvironmentId, why: String },
    #[error(transparent)]
    Task(#[from] task::Error),
}

impl Error {
    /// Whether the same call is worth repeating. A box that once let us in and now does not is unreachable, not lost,
    /// even if the cause is a key: its work is still there.
    pub fn is_connection(&self) -> bool {
        match self {
            // A missing or killed program means that the box changed under us; the next call bootstraps it again.
            Self::Ssh(gateway_ssh::Error::Command { status, .. }) => {
                matches!(status, None | Some(126 | 127))
            }
            Self::Ssh(_) | Self::Store(_) | Self::Task(_) => true,
            Self::Provider(error) => error.is_passing(),
            _ => false,
        }
    }

    pub fn is_worker_silent(&self) -> bool {
        matches!(self, Self::WorkerSilent)
    }
}
