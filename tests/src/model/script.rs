//! Scripts, and how they travel inside a prompt.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A script starts a line, so one that is quoted inside JSON arguments is not mistaken for it.
const OPEN: &str = "\n<script>";
const CLOSE: &str = "</script>";

/// One reply of the model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub(super) text: Option<String>,
    pub(super) thinking: Option<String>,
    pub(super) calls: Option<Vec<(String, String)>>,
    pub(super) filler: Option<usize>,
    pub(super) tokens: Option<(usize, Option<u32>)>,
    pub(super) pause_ms: Option<u64>,
    pub(super) gate: Option<String>,
    pub(super) gate_midway: Option<String>,
    pub(super) faults: Option<Vec<(Fault, usize)>>,
    pub(super) ending: Option<Ending>,
    pub(super) reason: Option<String>,
    pub(super) dialect: Option<Dialect>,
    pub(super) split_seed: Option<u64>,
    pub(super) input_tokens: Option<usize>,
    pub(super) times: Option<usize>,
}

/// A way to fail. Those that stream send the whole reply first, tool calls included, and leave out only its end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// This HTTP status, with a hint to retry after a millisecond. The body quotes the request's key.
    Status(u16),
    /// 429, with `retry-after` in seconds.
    RetryAfter(u64),
    /// 429 for a spent quota, which waiting does not cure.
    Quota,
    /// The prompt is too long.
    Overflow,
    /// The provider cannot use an image.
    BadImage,
    /// The provider no longer accepts its own earlier reasoning.
    StaleReasoning,
    /// An error event in a 200 stream, before any output.
    EarlyError,
    /// An error event after the output.
    ErrorEvent,
    /// A clean close with no final event.
    NoFinalEvent,
    /// The connection breaks.
    Cut,
    /// An event that is not JSON.
    Garbage,
    /// Silence.
    Stall,
    /// Nothing but pings.
    Pings,
}

/// A stop reason other than the natural one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Length,
    Refusal,
    /// Anthropic's `pause_turn`.
    Pause,
}

/// How a Chat Completions server departs from OpenAI's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dialect {
    /// Every call has index 0.
    SameIndex,
    NoIndex,
    NoIds,
    /// It finishes with `stop` despite its calls, and sends neither usage nor `[DONE]`.
    Terse,
}

impl Step {
    /// Stands for filler in the arguments of a step that is [`Step::filled`].
    pub const FILLER: &str = "@FILLER@";

    pub fn say(text: impl Into<String>) -> Self {
        Self::default().saying(text)
    }

    pub fn tool(name: &str, arguments: Value) -> Self {
        Self::tools([(name, arguments)])
    }

    pub fn exec(command: impl AsRef<str>) -> Self {
        Self::tool("exec", json!({ "command": command.as_ref() }))
    }

    /// Several calls in one reply: `(name, arguments)` pairs, or steps such as [`Step::exec`].
    pub fn tools(calls: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        let calls = calls
            .into_iter()
            .flat_map(|call| call.into().calls.unwrap_or_default());
        Self {
            calls: Some(calls.collect()),
            ..Self::default()
        }
    }

    /// A call whose arguments need not be JSON.
    pub fn raw_tool(name: &str, arguments: impl Into<String>) -> Self {
        Self {
            calls: Some(vec![(name.into(), arguments.into())]),
            ..Self::default()
        }
    }

    /// Streams tokens at a rate, or at once. Each is the time it was sent, by [`super::now_micros`], and a space.
    pub fn tokens(count: usize, per_second: Option<u32>) -> Self {
        Self {
            tokens: Some((count, per_second)),
            ..Self::default()
        }
    }

    /// Adds text before the calls.
    pub fn saying(self, text: impl Into<String>) -> Self {
        Self {
            text: Some(text.into()),
            ..self
        }
    }

    /// Adds a call after the text or the tokens.
    pub fn calling(mut self, call: impl Into<Step>) -> Self {
        self.calls
            .get_or_insert_default()
            .extend(call.into().calls.unwrap_or_default());
        self
    }

    /// Adds signed reasoning, which must come back unchanged. On Anthropic, a redacted block follows it.
    pub fn thinking(self, text: impl Into<String>) -> Self {
        Self {
            thinking: Some(text.into()),
            ..self
        }
    }

    /// Replaces [`Step::FILLER`] in the text and the arguments with this many bytes, keeping the prompt small.
    pub fn filled(self, bytes: usize) -> Self {
        Self {
            filler: Some(bytes),
            ..self
        }
    }

    /// Pauses after each word.
    pub fn slowly(self, pause: Duration) -> Self {
        Self {
            pause_ms: Some(pause.as_millis() as u64),
            ..self
        }
    }

    /// Waits, before any output, until the test opens this gate.
    pub fn gate(self, name: &str) -> Self {
        Self {
            gate: Some(name.into()),
            ..self
        }
    }

    /// Waits after the text, before the calls and the end.
    pub fn gate_midway(self, name: &str) -> Self {
        Self {
            gate_midway: Some(name.into()),
            ..self
        }
    }

    /// Fails the next `times` requests for this step. Sessions that run the very same script share the count.
    pub fn fail(mut self, fault: Fault, times: usize) -> Self {
        self.faults.get_or_insert_default().push((fault, times));
        self
    }

    pub fn ending(self, ending: Ending) -> Self {
        Self {
            ending: Some(ending),
            ..self
        }
    }

    /// Ends with this word as the reason, in place of the API's own. On Responses the reply is then incomplete.
    pub fn stopping_for(self, reason: &str) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    pub fn dialect(self, dialect: Dialect) -> Self {
        Self {
            dialect: Some(dialect),
            ..self
        }
    }

    /// Sends the stream in pieces cut at random bytes.
    pub fn split(self, seed: u64) -> Self {
        Self {
            split_seed: Some(seed),
            ..self
        }
    }

    /// Reports this size for the prompt, as a server does that cuts long ones.
    pub fn counting(self, input_tokens: usize) -> Self {
        Self {
            input_tokens: Some(input_tokens),
            ..self
        }
    }

    /// Makes this the next `times` replies.
    pub fn times(self, times: usize) -> Self {
        Self {
            times: Some(times),
            ..self
        }
    }

    pub(super) fn fill(&self, text: &str) -> String {
        self.filler.map_or_else(
            || text.into(),
            |bytes| text.replace(Self::FILLER, &"x".repeat(bytes)),
        )
    }

    /// The fault of the request with this number, from 0.
    pub(super) fn fault(&self, attempt: usize) -> Option<Fault> {
        self.faults
            .iter()
            .flatten()
            .flat_map(|&(fault, times)| std::iter::repeat_n(fault, times))
            .nth(attempt)
    }
}

impl From<(&str, Value)> for Step {
    fn from((name, arguments): (&str, Value)) -> Self {
        Self::raw_tool(name, arguments.to_string())
    }
}

/// A prompt that makes the scripted model play these steps. Text may be put before or after it.
pub fn script(steps: impl IntoIterator<Item = Step>) -> String {
    let compact = |step| {
        let mut fields = json!(step);
        fields
            .as_object_mut()
            .expect("a step is an object")
            .retain(|_, value| !value.is_null());
        fields
    };
    // With "<" escaped, a script can hold another, as the prompt of a child session.
    let steps = Value::from_iter(steps.into_iter().map(compact))
        .to_string()
        .replace('<', "\\u003c");
    format!("Follow the script.{OPEN}{steps}{CLOSE}")
}

pub(super) struct Script {
    pub id: blake3::Hash,
    /// As it stands in a prompt.
    pub source: String,
    steps: Vec<Step>,
}

impl Script {
    /// The last script in the text, and the text after it.
    pub fn find(text: &str) -> Option<(Arc<Self>, &str)> {
        let (json, rest) = text.rsplit_once(OPEN)?.1.split_once(CLOSE)?;
        let steps = serde_json::from_str(json).ok()?;
        let script = Self {
            id: blake3::hash(json.as_bytes()),
            source: format!("{OPEN}{json}{CLOSE}"),
            steps,
        };
        Some((Arc::new(script), rest))
    }

    pub fn step(&self, index: usize) -> Option<&Step> {
        self.steps
            .iter()
            .flat_map(|step| std::iter::repeat_n(step, step.times.unwrap_or(1)))
            .nth(index)
    }
}
