//! What can go wrong with an anchor.

use std::{io, path::PathBuf, time::Duration};

use gateway_domain::advice::{Advice, Advise, Problem, Remedy};
use tonic::{Code, Status};

/// How many characters of what a box or a program says go into a message.
const MAX_QUOTED: usize = 500;

/// Why an operation on an anchor failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A folder that the user named cannot serve as a project.
    #[error("cannot use the folder {}", path.display())]
    Folder {
        /// The folder as the user named it.
        path: PathBuf,
        /// What is wrong with it.
        source: io::Error,
    },
    /// The user's project is not where it was last known to be.
    #[error(
        "{} {why}",
        path.display()
    )]
    ProjectMoved {
        /// Where the project was.
        path: PathBuf,
        /// What was found there, as the rest of a sentence about `path`.
        why: &'static str,
        /// The session's name.
        session: String,
        /// The project's new path if it was only renamed, and otherwise a placeholder.
        now: String,
    },
    /// The user said that the project has moved to a folder that holds something else.
    #[error("{} is not the session's project: {why}", path.display())]
    OtherProject {
        /// The folder as the user named it.
        path: PathBuf,
        /// How that is known.
        why: String,
    },
    /// An apply gave up waiting for the lock on this folder.
    #[error(
        "another apply, or another program, has kept {} locked for ten minutes; try again later",
        .0.display()
    )]
    Locked(PathBuf),
    /// There is no apply that the request could undo, for this reason.
    #[error("cannot undo: {0}")]
    CannotUndo(String),
    /// A diff was asked for a path that the session neither has nor had.
    #[error("the session has no file or folder called {0}")]
    NoSuchPath(String),
    /// One of the Gateway's key files is in the project's index.
    #[error(
        "git tracks the key file {}, so a box would get it; keep the key outside the repository",
        .0.display()
    )]
    KeyInGit(PathBuf),
    /// The folder is a git directory, or lies inside one.
    #[error("{} is git metadata", .0.display())]
    NoCheckout(PathBuf),
    /// The workspace is over one of the profile's limits.
    #[error(
        "the workspace has {what}; leave some out with the profile's sync.exclude, or raise \
         sync.{setting}"
    )]
    Limit {
        /// What there is too much of.
        what: String,
        /// The limit's key in the profile's `sync` table.
        setting: &'static str,
    },
    /// The link to the box broke. The transfer can be repeated on a new one.
    #[error("the connection for the workspace broke: {0}")]
    Connection(String),
    /// The box answered with an error of its own.
    #[error("the box could not handle the workspace: {0}")]
    Box(String),
    /// The box sent something that a sound worker never sends.
    #[error("nothing was taken from the box, because it sent {0}")]
    Misbehaving(String),
    /// Every attempt at a transfer met files that had changed since their scan.
    #[error(
        "files kept changing while they were being copied; try again when less is writing to the \
         workspace"
    )]
    Busy,
    /// The anchor was deleted while this handle was held.
    #[error("the session's workspace has been deleted")]
    Deleted,
    /// A row of the anchor's cannot be decoded.
    #[error("the session's stored workspace record is damaged")]
    Damaged(#[from] prost::DecodeError),
    /// The checkpoint with this id never existed, or is no longer kept.
    #[error("there is no checkpoint {0}")]
    NoCheckpoint(u64),
    /// A side was chosen although there is no divergence.
    #[error("the box and the anchor have not diverged, so there is nothing to resolve")]
    NotDiverged,
    /// The file at this path is too large for git to write as a binary patch.
    #[error("{0} is too large for a patch; ask for the diff without binary content")]
    TooLargeForPatch(String),
    /// The session's commits do not join any history in the user's repository.
    #[error("your repository no longer has the history that the session started from; fetch it")]
    HistoryGone,
    /// There is nothing to publish, or nowhere to publish it.
    #[error("cannot publish: {0}")]
    Unpublishable(Problem),
    /// The publish would do something that the request does not allow.
    #[error("nothing was pushed, because {0}")]
    PublishRefused(Problem),
    /// The publish was cancelled.
    #[error("the publish was stopped. The remote may have taken the push already")]
    PublishStopped,
    /// A program that talks to the remote or the forge printed nothing for this long.
    #[error(
        "it gave no sign of life for {}, which is publish.timeout",
        humantime::format_duration(*.0)
    )]
    Silent(Duration),
    /// One step of a publish failed.
    #[error("cannot {step}: {cause}; the work is safe on the Gateway")]
    Publish {
        /// What was being done, starting with a verb.
        step: String,
        /// What went wrong, without any credentials.
        cause: String,
    },
    /// Reading files, writing them or running git failed.
    #[error(transparent)]
    Engine(#[from] outrigger_workspace::Error),
    /// The database failed.
    #[error(transparent)]
    Store(#[from] gateway_store::Error),
}

impl Error {
    /// Whether to reconnect to the box and repeat the operation.
    pub fn is_connection(&self) -> bool {
        matches!(self, Self::Connection(_))
    }

    /// Whether the fault lies in what was asked, so that a repeat would fail the same way.
    pub fn is_bad_request(&self) -> bool {
        matches!(
            self,
            Self::Folder { .. }
                | Self::OtherProject { .. }
                | Self::NoSuchPath(_)
                | Self::KeyInGit(_)
                | Self::NoCheckout(_)
                | Self::Limit { .. }
                | Self::NoCheckpoint(_)
                | Self::NotDiverged
                | Self::TooLargeForPatch(_)
                | Self::Unpublishable(_)
        )
    }

    /// Whether content changed between a scan and its use, so that scanning again helps.
    pub(crate) fn is_stale(&self) -> bool {
        matches!(self, Self::Engine(outrigger_workspace::Error::Missing))
    }

    pub(crate) fn misbehaving(what: &str) -> Self {
        Self::Misbehaving(what.into())
    }
}

impl Advise for Error {
    fn advice(&self) -> Option<Advice> {
        let advice = match self {
            Self::Folder { .. } => Remedy::NameFolder.into(),
            Self::ProjectMoved { session, now, .. } => {
                Remedy::LocateProject.on(session).with_argument(now)
            }
            Self::NoSuchPath(_) => Remedy::NamePaths.into(),
            Self::NoCheckout(_) => Remedy::NameCheckout.into(),
            Self::NoCheckpoint(_) => Remedy::ListCheckpoints.into(),
            Self::TooLargeForPatch(_) | Self::HistoryGone => Remedy::OrApply.into(),
            Self::PublishStopped | Self::Publish { .. } => Remedy::PublishAgain.into(),
            Self::Unpublishable(problem) | Self::PublishRefused(problem) => {
                return problem.advice.clone();
            }
            _ => return None,
        };
        Some(advice)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let message = brief(status.message());
        match status.code() {
            Code::Unavailable | Code::Cancelled => Self::Connection(message),
            Code::Aborted => outrigger_workspace::Error::Missing.into(),
            _ => Self::Box(message),
        }
    }
}

/// Shortens what a box or a program said to one line that fits in a message.
pub fn brief(said: &str) -> String {
    gateway_text::one_line(said, MAX_QUOTED)
}
