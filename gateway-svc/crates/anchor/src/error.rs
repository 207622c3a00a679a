//! What can go wrong with an anchor.

use std::{io, path::PathBuf, time::Duration};

use tonic::{Code, Status};

/// Of what a box or a program says.
const MAX_MESSAGE: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the folder {}; pass an existing folder with --dir", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error(
        "{} {why}; say where the project is with `gateway-svc apply {session} --dir {now}`, or the same for `publish`",
        path.display()
    )]
    ProjectMoved {
        path: PathBuf,
        why: &'static str,
        session: String,
        now: String,
    },
    #[error("{} is not the session's project: {why}", path.display())]
    OtherProject { path: PathBuf, why: String },
    #[error("another apply, or another program, has kept {} locked for ten minutes; try again later", .0.display())]
    Locked(PathBuf),
    #[error("cannot undo: {0}")]
    CannotUndo(String),
    #[error(
        "the session has no file or folder called {0}; `diff` takes one session, and then paths from the top of its \
         workspace"
    )]
    NoSuchPath(String),
    #[error("git tracks the key file {}, so a box would get it; keep the key outside the repository", .0.display())]
    KeyInGit(PathBuf),
    #[error("{} is git metadata; pass a folder of a checkout with --dir", .0.display())]
    NoCheckout(PathBuf),
    #[error(
        "the workspace has {what}; leave some out with the profile's sync.exclude, or raise sync.{setting}"
    )]
    Limit { what: String, setting: &'static str },
    #[error("the connection for the workspace broke: {0}")]
    Connection(String),
    #[error("the box could not handle the workspace: {0}")]
    Box(String),
    #[error("nothing was taken from the box, because it sent {0}")]
    Misbehaving(String),
    #[error(
        "files kept changing while they were being copied; try again when less is writing to the workspace"
    )]
    Busy,
    #[error("the session's workspace has been deleted")]
    Deleted,
    #[error("the session's stored workspace record is damaged")]
    Damaged(#[from] prost::DecodeError),
    #[error(
        "there is no checkpoint {0}; `gateway-svc checkpoint SESSION --list` shows those that are kept"
    )]
    NoCheckpoint(u64),
    #[error("the box and the anchor have not diverged, so there is nothing to resolve")]
    NotDiverged,
    #[error(
        "{0} is too large for a patch; use `gateway-svc apply`, or ask for the diff without binary content"
    )]
    TooLargeForPatch(String),
    #[error(
        "your repository no longer has the history that the session started from; fetch it, or use `gateway-svc apply`"
    )]
    HistoryGone,
    #[error("cannot publish: {0}")]
    Unpublishable(String),
    #[error("nothing was pushed, because {0}")]
    PublishRefused(String),
    #[error(
        "the publish was stopped. The remote may have taken the push already; `gateway-svc publish` can be run again"
    )]
    PublishStopped,
    #[error("it gave no sign of life for {}, which is publish.timeout", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error(
        "cannot {step}: {cause}; the work is safe on the Gateway, and `gateway-svc publish` can be run again"
    )]
    Publish { step: String, cause: String },
    #[error(transparent)]
    Engine(#[from] outrigger_workspace::Error),
    #[error(transparent)]
    Store(#[from] gateway_store::Error),
}

impl Error {
    /// Whether to reconnect and repeat.
    pub fn is_connection(&self) -> bool {
        matches!(self, Self::Connection(_))
    }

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
    pub(super) fn is_stale(&self) -> bool {
        matches!(self, Self::Engine(outrigger_workspace::Error::Missing))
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

/// Foreign text, fit for a message.
pub(super) fn brief(said: &str) -> String {
    gateway_text::one_line(said, MAX_MESSAGE)
}
