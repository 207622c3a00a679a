//! How a reply ended: what a provider's reason for stopping means, and whether the reply is one to act on.

use super::{Cause, error::Problem, unparsed};
use gateway_domain::entry::{Assistant, Flaw, Stop, ToolSpec};

const MAX_REASON_CHARS: usize = 100;

/// A provider's reason for stopping.
#[derive(Clone)]
pub struct Ending {
    pub meaning: Meaning,
    /// In the provider's own word.
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Finished,
    CallsTools,
    /// The provider wants the reply sent back so that it can go on.
    Paused,
    OutputLimit,
    Refused,
    MalformedCall,
    Unknown,
}

impl Ending {
    /// One table serves every API, since proxies pass on the words of the provider behind them.
    pub fn parse(reason: &str) -> Result<Self, Problem> {
        let reason = gateway_text::one_line(reason, MAX_REASON_CHARS);
        let failure = |cause| {
            Problem::new(
                cause,
                format!("the reply stopped for the reason \"{reason}\""),
            )
        };
        let meaning = match reason.to_lowercase().as_str() {
            "stop" | "end_turn" | "stop_sequence" | "end" | "eos" | "eos_token" | "complete"
            | "completed" => Meaning::Finished,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Meaning::CallsTools,
            "pause_turn" => Meaning::Paused,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" => Meaning::OutputLimit,
            "refusal"
            | "safety"
            | "recitation"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "sensitive"
            | "guardrail_intervened" => Meaning::Refused,
            "model_context_window_exceeded" | "context_length_exceeded" => {
                return Err(failure(Cause::Overflow));
            }
            "error"
            | "abort"
            | "cancelled"
            | "timeout"
            | "network_error"
            | "insufficient_system_resource" => {
                return Err(failure(Cause::Server));
            }
            other if other.contains("malformed") || other == "unexpected_tool_call" => {
                Meaning::MalformedCall
            }
            other if other.starts_with("content_filter") => Meaning::Refused,
            _ => Meaning::Unknown,
        };
        Ok(Self { meaning, reason })
    }

    /// Whether the reply's calls and opaque blocks can be trusted to be whole.
    pub fn is_whole(&self) -> bool {
        !matches!(
            self.meaning,
            Meaning::OutputLimit | Meaning::Refused | Meaning::MalformedCall
        )
    }

    /// How a reply without calls is stored.
    pub fn stop(&self) -> Stop {
        match self.meaning {
            Meaning::Paused => Stop::Pause,
            Meaning::OutputLimit => Stop::Length,
            Meaning::Refused => Stop::Refusal,
            Meaning::Finished | Meaning::CallsTools | Meaning::MalformedCall | Meaning::Unknown => {
                Stop::End
            }
        }
    }

    /// Why a reply that ended like this does not answer the user, although it asks for nothing more.
    pub fn flaw(&self, reply: &Assistant, tools: &[ToolSpec]) -> Option<Flaw> {
        if !reply.calls.is_empty() {
            return None;
        }
        let reason = self.reason.clone();
        let is_blank = reply.text.trim().is_empty();
        match self.meaning {
            Meaning::Paused | Meaning::OutputLimit => None,
            Meaning::Refused => Some(Flaw::Refused { reason }),
            Meaning::CallsTools | Meaning::MalformedCall => Some(Flaw::MissingCall { reason }),
            _ if is_blank && reply.thinking.trim().is_empty() => Some(Flaw::Empty { reason }),
            _ if is_blank || unparsed::is_only_reasoning(&reply.text) => Some(Flaw::OnlyReasoning),
            _ if unparsed::holds_call(&reply.text, tools) => Some(Flaw::CallAsText),
            Meaning::Unknown => Some(Flaw::UnknownEnd { reason }),
            Meaning::Finished => None,
        }
    }
}
