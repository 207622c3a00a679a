//! The user's project: the checkout or plain folder that a session started from.
//!
//! - `find`: [`ProjectFinder`] finds it again, and makes sure that it is still the same.
//! - `checkout`: [`UserCheckout`] is the project once it has been found.
//! - `export`: giving it the session branch.

mod checkout;
mod export;
mod find;

pub use self::{
    checkout::UserCheckout,
    export::{export_branches, remember_move},
    find::{ProjectFinder, ProjectKind},
};
