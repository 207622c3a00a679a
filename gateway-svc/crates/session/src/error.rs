//! Why a session could not be read or changed.

use gateway_domain::{
    Refused,
    advice::{Advice, Advise, Remedy},
};
use gateway_support::task;
use tonic::Status;

/// Why a session could not be read or changed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The session's rules do not allow the request.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// The request is worth another try.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Holds the name or id that was asked for.
    #[error("there is no session {0:?}")]
    NotFound(String),
}

/// Why a session could not be read or changed just now. Each is worth another try.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// A query or a commit failed.
    #[error(transparent)]
    Database(#[from] gateway_store::Error),
    /// The task that ran the write panicked or was stopped.
    #[error(transparent)]
    Task(#[from] task::Error),
    /// The change was made from a state that turned out not to be the stored one.
    #[error(
        "the database held another version of the session, which has now been read; repeat the \
        command"
    )]
    Stale,
}

impl Advise for Error {
    fn advice(&self) -> Option<Advice> {
        match self {
            Self::Refused(refused) => refused.advice(),
            Self::Store(_) => None,
            Self::NotFound(_) => Some(Remedy::ListSessions.into()),
        }
    }
}

impl From<gateway_store::Error> for Error {
    fn from(error: gateway_store::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<task::Error> for Error {
    fn from(error: task::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = gateway_text::chain(&error);
        match error {
            Error::Refused(Refused::Fenced) => Self::aborted(message),
            Error::Refused(Refused::OtherSession) => Self::permission_denied(message),
            Error::Refused(Refused::Invalid(_)) => Self::invalid_argument(message),
            Error::Refused(Refused::NotNow(_)) => Self::failed_precondition(message),
            Error::Refused(Refused::Limit(_)) => Self::resource_exhausted(message),
            Error::Store(_) => Self::unavailable(message),
            Error::NotFound(_) => Self::not_found(message),
        }
    }
}
