//! Live sessions: the one place where a transition is run, stored and published.
//!
//! A session is in memory while anything holds it, and then there is exactly one of it. Its changes
//! run one at a time, and nothing is published or answered before it is durable.
//!
//! - `registry`: [`Sessions`], which finds, creates and deletes them. `names` makes up their names.
//! - `session`: a [`Session`], and waiting for its state.
//! - `commit`: [`Session::change`], the one way to write. `retry` waits out a database that is down.
//! - `work_queue`: how the placement layer learns of a session that has something to do.
//! - `transcript`: reading entries and branches. `watching`: a client's stream of events.
//! - `prefix`: the system prompt and the tools that the model has now.
//! - [`wire`]: a loop's requests. `attach` and `orders`: its stream of orders.
//! - `approval`: asking the operator about a tool call.
//! - [`credentials`]: the secrets by which boxes prove who they are.
//! - [`spans`]: a turn's place in a trace.

mod approval;
mod attach;
mod commit;
pub mod credentials;
mod error;
mod names;
mod orders;
mod prefix;
mod recent;
mod registry;
mod retry;
mod session;
pub mod spans;
mod transcript;
mod watching;
pub mod wire;
mod work_queue;

pub use gateway_domain::placement::Caller;

pub use crate::{
    attach::AttachedLoop,
    error::{Error, StoreError},
    registry::{NewSession, Sessions},
    session::{Session, SessionListChange},
    transcript::Branch,
    work_queue::SessionQueue,
};

/// The sessions that need a driver.
pub type WorkQueue = SessionQueue<std::sync::Arc<Session>>;
