//! What a command needs of its Gateway.

use crate::cli::error::{Error, Result};

/// Decides whether a command may embed a Gateway, and how it waits for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayNeed {
    /// A quick read, which any Gateway can answer.
    Read,
    /// A long read, which waits through a restart of `serve`.
    Watch,
    /// The command may run turns or touch boxes.
    Work,
    /// A Gateway that outlives the command. The text names what needs it, for the error.
    Serve(&'static str),
}

impl GatewayNeed {
    /// Fails if an embedded Gateway would not do.
    pub(super) fn check_allows_embedded(self) -> Result {
        match self {
            Self::Serve(purpose) => Err(Error::NotServing(purpose)),
            Self::Read | Self::Watch | Self::Work => Ok(()),
        }
    }
}
