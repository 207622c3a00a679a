//! The pure state machines and the values they work on. Nothing here does I/O or reads a clock.
//!
//! - [`session`]: a session's state, and every transition of it.
//! - [`placement`]: who owns a session, and the steps of a move.
//! - [`entry`]: what a transcript is made of.
//! - [`environment`]: the life of a box, and [`lifetime`]: when a session gives its box up.
//! - [`audit`]: the record of what crossed a boundary.
//!
//! How sessions are stored is the store's business, so a field here can be renamed freely.

pub mod audit;
mod counter;
pub mod entry;
pub mod environment;
pub mod lifetime;
pub mod placement;
pub mod session;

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
    NotNow(String),
    /// A named limit is reached.
    #[error("{0}")]
    Limit(String),
}
