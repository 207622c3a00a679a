//! A loop's requests, checked and turned into transitions. Local and remote loops come through the
//! same functions, so neither is trusted more than the other.
//!
//! - `scope`: the scope that every request carries.
//! - `results`: tool results on their way into the transcript, and `images`: the pictures in them,
//!   with `scaling` for those that are too large.
//! - `events`: live events on their way to watchers.
//! - `responses`: the answers to a loop's status requests and model calls.

mod events;
mod images;
mod responses;
mod results;
mod scaling;
mod scope;

use gateway_domain::Refused;

pub use self::{
    images::{images, images_of_result},
    results::appends,
};

fn invalid(message: impl Into<String>) -> Refused {
    Refused::Invalid(message.into())
}
