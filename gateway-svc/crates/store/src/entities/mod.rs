//! One sea-orm entity for each table. The files in `schema/` create the tables.
//!
//! - A session: [`session`], [`session_state`], [`entry`], [`inbox`], [`model_call`], [`turn`] and
//!   [`deletion`].
//! - Its anchor: [`workspace`] and [`checkpoint`].
//! - Boxes: [`environment`].
//! - Projects: [`project`] and [`snapshot`].
//! - The audit: [`audit`] and [`audit_hour`].
//! - The home itself: [`gateway`] and [`login`].
//!
//! Times are Unix milliseconds. The JSON in a column has a type in [`crate::records`].

pub mod audit;
pub mod audit_hour;
pub mod checkpoint;
pub mod deletion;
pub mod entry;
pub mod environment;
pub mod gateway;
pub mod inbox;
pub mod login;
pub mod model_call;
pub mod project;
pub mod session;
pub mod session_state;
pub mod snapshot;
pub mod turn;
pub mod workspace;
