//! How a reply ended: what a provider's reason for stopping means, and whether the reply is one to act on.

use outrigger_agent::TOOL_NAMES;

use super::{Cause, error::Problem};
use gateway_domain::entry::{Assistant, Flaw, Stop};

const MAX_REASON_CHARS: usize = 100;
/// The tags in which chat templates have models write a call.
const CALL_TAGS: [&str; 7] = [
    "tool_call",
    "tool_calls",
    "tool_use",
    "function",
    "function_call",
    "function_calls",
    "invoke",
];
/// How the templates that use no such tag start a call.
const CALL_TOKENS: [&str; 5] = [
    "[TOOL_CALLS]",
    "<|tool_call",
    "<|python_tag|>",
    "<｜tool▁call",
    "<｜DSML｜",
];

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
    pub fn flaw(&self, reply: &Assistant) -> Option<Flaw> {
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
            _ if is_blank => Some(Flaw::OnlyReasoning),
            _ if holds_call(&reply.text) => Some(Flaw::CallAsText),
            Meaning::Unknown => Some(Flaw::UnknownEnd { reason }),
            Meaning::Finished => None,
        }
    }
}

/// Whether the model wrote a tool call that its server left in the text. One that is quoted as code is no call.
fn holds_call(text: &str) -> bool {
    let mut in_fence = false;
    for line in text.lines().map(str::trim_start) {
        if line.starts_with("```") || line.starts_with("~~~") {
            in_fence = !in_fence;
        } else if !in_fence && starts_call(line) {
            return true;
        }
    }
    let last_tag = text
        .trim_end()
        .strip_suffix('>')
        .and_then(|rest| rest.rsplit_once("</"));
    last_tag.is_some_and(|(_, name)| is_call_tag(name) || TOOL_NAMES.contains(&name))
}

fn starts_call(line: &str) -> bool {
    let tag = line
        .strip_prefix('<')
        .and_then(|rest| rest.split(['>', '=', ' ']).next());
    tag.is_some_and(is_call_tag) || CALL_TOKENS.iter().any(|token| line.starts_with(token))
}

/// Some makers put a namespace before the name.
fn is_call_tag(name: &str) -> bool {
    CALL_TAGS.contains(&name.split_once(':').map_or(name, |(_, local)| local))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_in_the_text_is_told_from_talk_about_one() {
        let calls = [
            "<tool_call>\n{\"name\": \"exec\"}\n</tool_call>\nDone.",
            "Looking. <tool_call>{\"name\": \"exec\"}</tool_call>\n",
            "Looking.\n  <function=exec>",
            "<maker:tool_call>\n<invoke name=\"exec\">",
            "[TOOL_CALLS]exec[ARGS]{}",
            "<exec><command>ls</command></exec>",
        ];
        let talk = [
            "The parser now takes <tool_call> tags.",
            "It ends with `</tool_call>`",
            "Like this:\n```xml\n<tool_call>\n</tool_call>\n```",
            "<details>More</details>",
        ];
        assert_eq!(calls.map(holds_call), [true; 6]);
        assert_eq!(talk.map(holds_call), [false; 4]);
    }
}
