//! The three model APIs: requests from stored entries, and replies from streams.
//!
//! A request is a pure function of the entries, the frozen prefix and the model's configuration,
//! and a longer transcript only adds bytes before its closing brackets. Only a provider's final
//! event makes a reply. No error holds a key.
//!
//! | Module | Job |
//! |---|---|
//! | `model`, `catalogue` | An approved model, with its defaults and prices |
//! | `request` | Encode entries as a request |
//! | [`framing`] | Keep a box's text from passing as the user's |
//! | `endpoint`, [`http`], [`key`] | Send a request to a provider, with its key |
//! | `stream`, `surrogates` | Read the events of a reply, under a size limit and a deadline |
//! | `dialect` | What the JSON of each API looks like |
//! | `reply`, `opaque` | Turn what the events held into an entry to store |
//! | `error`, `raw_error` | Why a call failed, and whether to try again |
//! | `json` | Lenient reads of a provider's JSON |

mod catalogue;
mod dialect;
mod endpoint;
mod error;
pub mod framing;
pub mod http;
mod json;
pub mod key;
mod model;
mod opaque;
mod raw_error;
mod reply;
mod request;
mod stream;
mod surrogates;
#[cfg(test)]
mod tests;

pub use endpoint::{AttemptProgress, ModelEndpoint};
pub use error::{Error, ErrorCause};
pub use model::Model;
pub use request::{BYTES_PER_TOKEN, MAX_REQUEST_BYTES, Omissions, RequestBody, RequestEncoder};
