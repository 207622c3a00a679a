//! Model calls on behalf of an agent loop: admitted, recorded, sent, streamed to watchers and
//! stored.
//!
//! A call runs on a task of its own, so a loop that hangs up changes nothing, and one that asks
//! again joins the call or gets its stored result. Each request to a provider is in the database
//! before it is sent.
//!
//! | Module | Job |
//! |---|---|
//! | `service` | [`Inference`], which admits a call and starts its task |
//! | `models`, `limit` | The approved models, and how many calls may run at once |
//! | `run` | One admitted call, from its first attempt to its stored result |
//! | `request_cache` | A session's request, kept encoded from one call to the next |
//! | `compaction` | The request for a summary, and the summary that is stored |
//! | `call`, `spool` | What a loop sees of a running call |
//! | `cost`, `budget` | The limit on what a session may spend, and warnings about what it has spent |
//! | `setup` | Questions to a model server for `init` and `doctor`, and about its window |

mod budget;
mod call;
mod compaction;
mod cost;
mod error;
mod limit;
mod models;
mod request_cache;
mod run;
mod service;
mod setup;
mod spool;

pub use call::ModelCall;
pub use error::Error;
pub use service::Inference;
pub use setup::{check_model, local_server};
