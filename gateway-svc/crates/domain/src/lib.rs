//! The pure state machines and the values they work on. Nothing here does I/O or reads a clock.
//!
//! - [`session`]: a session's state, and every transition of it.
//! - [`placement`]: who owns a session, and the steps of a move.
//! - [`entry`]: what a transcript is made of.
//! - [`environment`]: the life of a box, and [`lifetime`]: when a session gives its box up.
//! - [`advice`]: a problem and its way out, as data.
//! - [`audit`]: the record of what crossed a boundary.
//!
//! How sessions are stored is the store's business, so a field here can be renamed freely.

pub mod advice;
pub mod audit;
mod caller;
mod counter;
pub mod entry;
pub mod environment;
pub mod lifetime;
pub mod placement;
pub mod session;

use advice::{Advice, Advise, Problem};
pub use caller::CallerEnvironment;
pub use counter::{Epoch, Generation};

/// Unix time in milliseconds.
pub type Millis = i64;

/// Why a transition did not happen. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    /// The request comes from an earlier epoch or run, or from a loop that is not the owner.
    #[error("fenced: this loop no longer owns the run")]
    Fenced,
    /// The request's scope is not that of the session which its credential is for.
    #[error("the request names another session")]
    OtherSession,
    /// The request is wrong in any state.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the present state.
    #[error("{0}")]
    NotNow(Problem),
    /// A named limit is reached.
    #[error("{0}")]
    Limit(String),
}

impl Advise for Refused {
    fn advice(&self) -> Option<Advice> {
        match self {
            Self::NotNow(problem) => problem.advice.clone(),
            Self::Fenced | Self::OtherSession | Self::Invalid(_) | Self::Limit(_) => None,
        }
    }
}
