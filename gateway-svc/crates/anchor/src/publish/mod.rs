//! Pushing the session branch, from the user's own repository and with their credentials. Nothing
//! runs in the anchor but plumbing that reads commits, and no hook runs anywhere. Every step can be
//! repeated.
//!
//! `publisher` runs these steps:
//! 1. `source`: gather all that is needed from the anchor, so that its lock can be let go.
//! 2. `outgoing`: ask the `remote` what it has, and make a plan. `screen` looks through the commits
//!    for secrets, and for the user's uncommitted work, which `users_work` recognises.
//! 3. `consent`: stop unless the request allows all of the plan.
//! 4. `sign` the commits, push them, and open a pull request on the `forge`.
//!
//! `network` runs the programs that reach the remote and the forge. `url` takes their addresses
//! apart.

mod consent;
mod forge;
mod network;
mod outgoing;
mod publisher;
mod remote;
mod screen;
mod sign;
mod source;
mod url;
mod users_work;

pub use self::{
    consent::check_consent,
    publisher::{PublishQueue, Publisher},
};
use crate::{Error, error::brief};

/// Wraps an error as the failure of a step, with no credentials in its text.
fn step_failed(step: &str, error: &Error) -> Error {
    Error::Publish {
        step: step.into(),
        cause: brief(&url::without_credentials(&gateway_text::chain(error))),
    }
}
