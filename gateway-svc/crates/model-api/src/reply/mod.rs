//! A reply from its first event to the entry that is stored, whichever API it came through.
//!
//! - `partial`: the reply while it streams.
//! - `arguments`: one tool call's arguments while they stream.
//! - `stop_reason`: why the provider stopped, and whether the reply is one to act on.
//! - `unparsed`: reasoning and calls that a server has left in the text.

mod arguments;
mod partial;
mod stop_reason;
mod unparsed;

pub use arguments::StreamedArguments;
pub use partial::{PartialReply, check_call_count, end_paragraph, replayable};
pub use stop_reason::{StopMeaning, StopReason};
