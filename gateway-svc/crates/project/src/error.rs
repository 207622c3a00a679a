//! Why a request about a project fails.

use gateway_domain::advice::{Advice, Advise, Remedy};

/// Why a project cannot be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong in any state. The text gives the cause and the fix.
    #[error("{0}")]
    Invalid(String),
    /// A token names nothing that is on offer now.
    #[error("that is not what the project has to offer now, so nothing was trusted")]
    Changed {
        /// The project's root.
        root: String,
    },
    /// The folder's checkout could not be found.
    #[error(transparent)]
    Folder(gateway_anchor::Error),
    /// The project's record could not be read or written.
    #[error(transparent)]
    Store(#[from] gateway_store::Error),
    /// The thread that looked over the project has panicked, or the Gateway is stopping.
    #[error("cannot look over the project")]
    Stopped(#[from] tokio::task::JoinError),
}

impl Advise for Error {
    fn advice(&self) -> Option<Advice> {
        match self {
            Self::Changed { root } => Some(Remedy::TrustProject.on(root)),
            Self::Folder(error) => error.advice(),
            Self::Invalid(_) | Self::Store(_) | Self::Stopped(_) => None,
        }
    }
}
