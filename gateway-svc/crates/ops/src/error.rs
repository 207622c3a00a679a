//! Sorts the failures of the lower layers by what the operator can do about them.

use gateway_domain::Refused;
use gateway_support::task;
use gateway_text::chain;

/// A refusal or a failure. The text names the cause and the way out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such session, box or entry.
    #[error("{0}")]
    NotFound(String),
    /// The request is wrong in any state. Nothing was stored.
    #[error("{0}")]
    Invalid(String),
    /// The name is taken.
    #[error("{0}")]
    Exists(String),
    /// The request does not fit the present state.
    #[error("{0}")]
    NotNow(String),
    /// A named limit is reached, and the request may succeed later.
    #[error("{0}")]
    Limit(String),
    /// The database or a box could not be used, and the request should be repeated.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Refuses something that an embedded Gateway cannot offer.
    pub(crate) fn needs_serve(what: &str) -> Self {
        Self::NotNow(format!(
            "{what} needs a running Gateway; start `gateway-svc serve` first"
        ))
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        let message = refused.to_string();
        match refused {
            Refused::Invalid(_) | Refused::OtherSession => Self::Invalid(message),
            Refused::NotNow(_) | Refused::Fenced => Self::NotNow(message),
            Refused::Limit(_) => Self::Limit(message),
        }
    }
}

impl From<gateway_store::Error> for Error {
    fn from(error: gateway_store::Error) -> Self {
        Self::Unavailable(chain(&error))
    }
}

impl From<task::Error> for Error {
    fn from(error: task::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<gateway_session::Error> for Error {
    fn from(error: gateway_session::Error) -> Self {
        match error {
            gateway_session::Error::Refused(refused) => refused.into(),
            gateway_session::Error::Store(error) => Self::Unavailable(chain(&error)),
            gateway_session::Error::NotFound(_) => Self::NotFound(error.to_string()),
        }
    }
}

impl From<gateway_anchor::Error> for Error {
    fn from(error: gateway_anchor::Error) -> Self {
        if error.is_bad_request() {
            Self::Invalid(chain(&error))
        } else {
            Self::NotNow(chain(&error))
        }
    }
}

impl From<gateway_environment::Error> for Error {
    fn from(error: gateway_environment::Error) -> Self {
        Self::NotNow(chain(&error))
    }
}

impl From<gateway_placement::Error> for Error {
    fn from(error: gateway_placement::Error) -> Self {
        match error {
            gateway_placement::Error::Session(error) => error.into(),
            gateway_placement::Error::Anchor(error) => error.into(),
            error => Self::NotNow(chain(&error)),
        }
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound(message) => Self::not_found(message),
            Error::Invalid(message) => Self::invalid_argument(message),
            Error::Exists(message) => Self::already_exists(message),
            Error::NotNow(message) => Self::failed_precondition(message),
            Error::Limit(message) => Self::resource_exhausted(message),
            Error::Unavailable(message) => Self::unavailable(message),
        }
    }
}
