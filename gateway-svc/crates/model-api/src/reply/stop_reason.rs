//! What a provider's reason for stopping means, and whether the reply is one to act on.

use gateway_domain::entry::{Assistant, Flaw, ReplyStop, ToolSpec};

use super::unparsed;
use crate::{error::ErrorCause, raw_error::RawError};

/// The word goes into notices, and a server may send anything in its place.
const MAX_WORD_CHARS: usize = 100;
const MAX_DETAIL_CHARS: usize = 400;

/// A provider's reason for stopping.
pub struct StopReason {
    pub meaning: StopMeaning,
    /// As the provider spelt it.
    word: String,
}

/// What the providers' many words for stopping come down to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopMeaning {
    Finished,
    CallsTools,
    /// The provider wants the reply sent back so that it can go on.
    Paused,
    OutputLimit,
    Refused,
    /// The model tried to call a tool, and its server could not parse the call.
    MalformedCall,
    Unknown,
}

impl StopReason {
    /// Fails for a word that means that the call failed.
    ///
    /// One table serves every API, since proxies pass on the words of the provider behind them.
    pub fn parse(word: &str) -> Result<Self, RawError> {
        let word = gateway_text::one_line(word, MAX_WORD_CHARS);
        match meaning_of(&word.to_lowercase()) {
            Ok(meaning) => Ok(Self { meaning, word }),
            Err(cause) => {
                let detail = format!("the reply stopped for the reason \"{word}\"");
                Err(RawError::new(cause, detail))
            }
        }
    }

    /// The same reason, followed by more of the provider's words about it.
    pub fn with_detail(mut self, detail: &str) -> Self {
        if !detail.is_empty() {
            self.word += &format!(": {}", gateway_text::one_line(detail, MAX_DETAIL_CHARS));
        }
        self
    }

    /// Whether the reply's calls and opaque blocks can be trusted to be whole.
    pub fn is_reply_whole(&self) -> bool {
        !matches!(
            self.meaning,
            StopMeaning::OutputLimit | StopMeaning::Refused | StopMeaning::MalformedCall
        )
    }

    /// The reason that is stored with a reply that has no calls.
    pub fn stored_stop(&self) -> ReplyStop {
        match self.meaning {
            StopMeaning::Paused => ReplyStop::Pause,
            StopMeaning::OutputLimit => ReplyStop::Length,
            StopMeaning::Refused => ReplyStop::Refusal,
            StopMeaning::Finished
            | StopMeaning::CallsTools
            | StopMeaning::MalformedCall
            | StopMeaning::Unknown => ReplyStop::End,
        }
    }

    /// Why a reply that stopped for this reason neither calls a tool nor answers the user.
    pub fn flaw(&self, reply: &Assistant, tools: &[ToolSpec]) -> Option<Flaw> {
        if !reply.calls.is_empty() {
            return None;
        }

        let reason = self.word.clone();
        match self.meaning {
            StopMeaning::Paused | StopMeaning::OutputLimit => None,
            StopMeaning::Refused => Some(Flaw::Refused { reason }),
            StopMeaning::CallsTools | StopMeaning::MalformedCall => {
                Some(Flaw::MissingCall { reason })
            }
            StopMeaning::Finished => self.flaw_of_text(reply, tools),
            StopMeaning::Unknown => self
                .flaw_of_text(reply, tools)
                .or(Some(Flaw::UnknownEnd { reason })),
        }
    }

    fn flaw_of_text(&self, reply: &Assistant, tools: &[ToolSpec]) -> Option<Flaw> {
        let is_blank = reply.text.trim().is_empty();
        if is_blank && reply.thinking.trim().is_empty() {
            let reason = self.word.clone();
            Some(Flaw::Empty { reason })
        } else if is_blank || unparsed::is_only_reasoning(&reply.text) {
            Some(Flaw::OnlyReasoning)
        } else if unparsed::holds_call(&reply.text, tools) {
            Some(Flaw::CallAsText)
        } else {
            None
        }
    }
}

fn meaning_of(lowercase_word: &str) -> Result<StopMeaning, ErrorCause> {
    match lowercase_word {
        "stop" | "end_turn" | "stop_sequence" | "end" | "eos" | "eos_token" | "complete"
        | "completed" => Ok(StopMeaning::Finished),
        "tool_calls" | "tool_call" | "tool_use" | "function_call" => Ok(StopMeaning::CallsTools),
        "pause_turn" => Ok(StopMeaning::Paused),
        "length" | "model_length" | "max_tokens" | "max_output_tokens" => {
            Ok(StopMeaning::OutputLimit)
        }
        "refusal"
        | "safety"
        | "recitation"
        | "blocklist"
        | "prohibited_content"
        | "spii"
        | "sensitive"
        | "guardrail_intervened" => Ok(StopMeaning::Refused),
        "model_context_window_exceeded" | "context_length_exceeded" => Err(ErrorCause::Overflow),
        "error"
        | "abort"
        | "cancelled"
        | "timeout"
        | "network_error"
        | "insufficient_system_resource" => Err(ErrorCause::Server),
        "unexpected_tool_call" => Ok(StopMeaning::MalformedCall),
        other if other.contains("malformed") => Ok(StopMeaning::MalformedCall),
        other if other.starts_with("content_filter") => Ok(StopMeaning::Refused),
        _ => Ok(StopMeaning::Unknown),
    }
}
