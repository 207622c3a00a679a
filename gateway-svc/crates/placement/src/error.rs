//! What can go wrong with a move, a checkpoint or a worker's connection.

use futures_util::FutureExt;
use gateway_domain::{
    Refused,
    advice::{Advice, Advise, Problem, Remedy},
};
use gateway_support::task;

/// Why a session could not be moved, saved or reached.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The session refused the change, or it could not be stored.
    #[error(transparent)]
    Session(#[from] gateway_session::Error),
    /// The workspace could not be read, stored or transferred.
    #[error(transparent)]
    Anchor(#[from] gateway_anchor::Error),
    /// A box could not be had or used.
    #[error(transparent)]
    Environment(#[from] gateway_environment::Error),
    /// A task panicked, or the Gateway is stopping.
    #[error(transparent)]
    Task(#[from] task::Error),
    /// The session has no anchor yet.
    #[error(
        "the session's folder has not been copied yet; \
         wait for its first turn, or send it a message"
    )]
    NoAnchor,
    /// A child's set-up needs the starting files in its parent's anchor, which is gone.
    #[error(
        "set-up runs only on your own files, which were deleted with this session's parent; \
         move the session to `local`, or to a profile without `setup`"
    )]
    NoFilesForSetUp,
    /// A box that the placement names has ended.
    #[error("the box is gone")]
    BoxGone,
    /// The box answers, but its worker did not start or connect.
    #[error("{0}")]
    Worker(Problem),
    /// Ingress turned the worker away.
    #[error("the worker was not admitted: {0}")]
    NotAdmitted(String),
    /// The box that owns the session is silent.
    #[error("the box does not answer ({0}); wait for it")]
    Unreachable(String),
    /// The box has files that a checkpoint could not take.
    #[error("{0}; have the agent mend or remove them")]
    UncollectedFiles(String),
}

impl Error {
    /// A refusal of something that does not fit the session's present state.
    pub(crate) fn not_now(why: impl Into<Problem>) -> Self {
        Self::Session(Refused::NotNow(why.into()).into())
    }

    /// Whether a new connection could get past the error.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Anchor(error) => error.is_connection(),
            Self::Environment(error) => error.is_transient(),
            Self::Worker(_) | Self::Unreachable(_) => true,
            Self::Session(_)
            | Self::Task(_)
            | Self::NoAnchor
            | Self::NoFilesForSetUp
            | Self::BoxGone
            | Self::NotAdmitted(_)
            | Self::UncollectedFiles(_) => false,
        }
    }
}

impl Advise for Error {
    fn advice(&self) -> Option<Advice> {
        match self {
            Self::Session(error) => error.advice(),
            Self::Anchor(error) => error.advice(),
            Self::Worker(problem) => problem.advice.clone(),
            Self::Unreachable(_) => Some(Remedy::ForceMove.into()),
            Self::UncollectedFiles(_) => Some(Remedy::LeaveFilesBehind.into()),
            Self::Environment(_)
            | Self::Task(_)
            | Self::NoAnchor
            | Self::NoFilesForSetUp
            | Self::BoxGone
            | Self::NotAdmitted(_) => None,
        }
    }
}

impl From<gateway_store::Error> for Error {
    fn from(error: gateway_store::Error) -> Self {
        Self::Session(error.into())
    }
}

/// Makes a panic in `work` fail it like any other error, so that whoever waits for it is told.
pub(crate) fn fail_on_panic<T>(
    name: &str,
    work: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    task::catch_panic(name, work).map(|result| result?)
}
