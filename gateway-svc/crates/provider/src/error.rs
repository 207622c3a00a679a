//! The four ways in which a call to a provider can fail.

/// Why a call failed. The variant says whether to try again, and whether the call may have left a
/// lease behind.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The call cannot work, and it made nothing.
    #[error("{0}")]
    Refused(String),
    /// The call may work later, and it made nothing.
    #[error("{0}")]
    Unreachable(String),
    /// The call cannot work, and a lease may exist.
    #[error("{0}")]
    Failed(String),
    /// The call may work later, and a lease may exist.
    #[error("{0}")]
    Unknown(String),
}

impl Error {
    /// Whether the same call may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unknown(_))
    }

    /// Whether it is certain that this call left no lease behind.
    pub fn made_nothing(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Unreachable(_))
    }
}
