//! What can go wrong with a box.

use std::{io, path::PathBuf};

use gateway_support::task;
use outrigger_protocol::ids::EnvironmentId;

/// The shell's exit statuses for a program that cannot be run, and for one that is not there.
const NOT_EXECUTABLE: u32 = 126;
const NOT_FOUND: u32 = 127;

/// Why a box could not be had, reached or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The profile is not configured, or its settings are wrong.
    #[error("{0}")]
    Profile(String),
    /// The queue for boxes is full. The number is its length.
    #[error(
        "{0} requests for a box are waiting already (limits.max_queued); \
         try again later, or raise the limit"
    )]
    QueueFull(usize),
    /// The worker's program on the Gateway's machine is missing, unreadable or of another version.
    #[error(
        "cannot use the worker at {}; install worker-svc beside gateway-svc, both from one build",
        path.display()
    )]
    Bundle {
        /// Where the program should be.
        path: PathBuf,
        /// What is wrong with it.
        source: io::Error,
    },
    /// A record could not be read or stored.
    #[error(transparent)]
    Store(gateway_store::Error),
    /// A call to the provider failed.
    #[error(transparent)]
    Provider(gateway_provider::Error),
    /// A connection to the box failed, or a command on it did.
    #[error(transparent)]
    Ssh(gateway_ssh::Error),
    /// The machine answers, but cannot hold or run the worker's program.
    #[error("cannot put the worker on {server}: {why}")]
    Install {
        /// The SSH server, as the user would name it.
        server: String,
        /// What the install script reported.
        why: String,
    },
    /// The box's folder, and so its workspace, no longer exists.
    #[error("the box's folder {0} has been removed")]
    FolderGone(String),
    /// SSH works, but the worker hangs.
    #[error("the box answers, but its worker does not")]
    WorkerSilent,
    /// A hygiene check found something that the profile does not waive.
    #[error("the box failed its hygiene check: {0}")]
    Hygiene(String),
    /// The set-up command or the seal failed.
    #[error("{0}")]
    Setup(String),
    /// The box started from a snapshot whose record cannot be read.
    #[error("the record of the box's snapshot is damaged, so it has been dropped; try again")]
    SnapshotDamaged,
    /// A dropped snapshot could not be removed, for the reason that is given.
    #[error("cannot remove snapshot {0}: {1}")]
    SnapshotStays(EnvironmentId, String),
    /// The box is gone or being torn down, or has no lease yet.
    #[error("box {id} is not available: {why}")]
    Lost {
        /// The box's environment.
        id: EnvironmentId,
        /// Its cause, in words for the user.
        why: String,
    },
    /// A task panicked, or the Gateway is stopping.
    #[error(transparent)]
    Task(#[from] task::Error),
}

impl Error {
    /// Whether the same call is worth repeating.
    ///
    /// A box that once let the Gateway in and now does not is unreachable rather than lost, even if
    /// it rejects the key: its work is still there.
    pub fn is_transient(&self) -> bool {
        match self {
            // A killed or missing program means that the box has changed under the Gateway. The
            // next call installs the worker again.
            Self::Ssh(gateway_ssh::Error::Command { status, .. }) => {
                matches!(*status, None | Some(NOT_EXECUTABLE | NOT_FOUND))
            }
            Self::Ssh(_) | Self::Store(_) | Self::Task(_) => true,
            Self::Provider(error) => error.is_transient(),
            _ => false,
        }
    }
}
