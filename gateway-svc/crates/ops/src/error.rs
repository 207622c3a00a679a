//! Sorts the failures of the lower layers by what the operator can do about them.

use gateway_domain::{
    Refused,
    advice::{Problem, Remedy},
};
use gateway_support::task;
use gateway_text::chain;

/// A refusal or a failure. Each front end words the way out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such session, box or entry.
    #[error("{0}")]
    NotFound(Problem),
    /// The request is wrong in any state. Nothing was stored.
    #[error("{0}")]
    Invalid(Problem),
    /// The name is taken.
    #[error("{0}")]
    Exists(Problem),
    /// The request does not fit the present state.
    #[error("{0}")]
    NotNow(Problem),
    /// A named limit is reached, and the request may succeed later.
    #[error("{0}")]
    Limit(Problem),
    /// The database or a box could not be used, and the request should be repeated.
    #[error("{0}")]
    Unavailable(Problem),
}

impl Error {
    /// What went wrong, and the way out.
    pub fn problem(&self) -> &Problem {
        match self {
            Self::NotFound(problem)
            | Self::Invalid(problem)
            | Self::Exists(problem)
            | Self::NotNow(problem)
            | Self::Limit(problem)
            | Self::Unavailable(problem) => problem,
        }
    }

    /// Refuses a request that is wrong in any state.
    pub fn invalid(cause: impl Into<Problem>) -> Self {
        Self::Invalid(cause.into())
    }

    /// Refuses something that an embedded Gateway cannot offer.
    pub(crate) fn needs_serve(what: &str) -> Self {
        Self::NotNow(Problem::new(
            format!("{what} needs a running Gateway"),
            Remedy::Serve,
        ))
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        let problem = Problem::of(&refused);
        match refused {
            Refused::Invalid(_) | Refused::OtherSession => Self::Invalid(problem),
            Refused::NotNow(_) | Refused::Fenced => Self::NotNow(problem),
            Refused::Limit(_) => Self::Limit(problem),
        }
    }
}

impl From<gateway_store::Error> for Error {
    fn from(error: gateway_store::Error) -> Self {
        Self::Unavailable(chain(&error).into())
    }
}

impl From<task::Error> for Error {
    fn from(error: task::Error) -> Self {
        Self::Unavailable(error.to_string().into())
    }
}

impl From<gateway_session::Error> for Error {
    fn from(error: gateway_session::Error) -> Self {
        match error {
            gateway_session::Error::Refused(refused) => refused.into(),
            gateway_session::Error::Store(error) => Self::Unavailable(chain(&error).into()),
            gateway_session::Error::NotFound(_) => Self::NotFound(Problem::of(&error)),
        }
    }
}

impl From<gateway_anchor::Error> for Error {
    fn from(error: gateway_anchor::Error) -> Self {
        if error.is_bad_request() {
            Self::Invalid(Problem::of(&error))
        } else {
            Self::NotNow(Problem::of(&error))
        }
    }
}

impl From<gateway_project::Error> for Error {
    fn from(error: gateway_project::Error) -> Self {
        match error {
            gateway_project::Error::Folder(error) => error.into(),
            gateway_project::Error::Store(error) => error.into(),
            gateway_project::Error::Invalid(_) => Self::Invalid(Problem::of(&error)),
            gateway_project::Error::Changed { .. } => Self::NotNow(Problem::of(&error)),
            gateway_project::Error::Stopped(_) => Self::Unavailable(Problem::of(&error)),
        }
    }
}

impl From<gateway_environment::Error> for Error {
    fn from(error: gateway_environment::Error) -> Self {
        Self::NotNow(chain(&error).into())
    }
}

impl From<gateway_placement::Error> for Error {
    fn from(error: gateway_placement::Error) -> Self {
        match error {
            gateway_placement::Error::Session(error) => error.into(),
            gateway_placement::Error::Anchor(error) => error.into(),
            error => Self::NotNow(Problem::of(&error)),
        }
    }
}
