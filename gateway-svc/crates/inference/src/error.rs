//! The failures of checks that are made before any model call.

/// Why a model cannot be used. A call that fails later is reported through its session instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration does not list the model.
    #[error("{0}")]
    NotApproved(String),
    /// The provider cannot be reached, or its key is missing or refused.
    #[error(transparent)]
    Provider(#[from] gateway_model_api::Error),
    /// No configuration could be made for the server that `init` was given.
    #[error("cannot use that model server: {0}")]
    Server(String),
}
