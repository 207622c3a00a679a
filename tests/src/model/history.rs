//! What a request's history amounts to: where the script stands, and a hash that binds signatures to the prefix.
//!
//! A request that extends a recent one is checked from where that one ended, so long histories stay quick.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Map, Value, value::RawValue};

use super::{Api, rules, script::Script};

/// How a request ends when its history comes last.
pub const CLOSE: &[u8] = b"]}";
/// More conversations than the largest benchmark runs at once.
const CACHED: usize = 2048;
/// Compared first, since conversations differ at their ends and share their starts.
const TAIL: usize = 256;

/// How the Gateway's request for a summary starts, and how it marks replies.
const COMPACTION: &str = "<transcript>";
const REPLY: &str = "\n[assistant]\n";
/// Follows the script in a summary, with the number of steps already played.
const PLAYED: &str = "<played>";

#[derive(Default)]
pub struct History {
    pub script: Option<Arc<Script>>,
    /// Replies since the script.
    pub step: usize,
    pub compaction: bool,
    /// Covers the model, the system text, the tools and every message so far.
    pub chain: blake3::Hasher,
    pub open_calls: Vec<String>,
    pub call_ids: HashSet<String>,
    /// The role or type of the last message.
    pub last: String,
    /// The hash of what came before the reply being read, and whether that reply has shown its reasoning.
    pub reply: (String, bool),
    /// How much of the request repeats an earlier one.
    pub cached_bytes: usize,
}

impl History {
    /// Names the prefix so far.
    pub fn mark(&self) -> String {
        self.chain.finalize().to_hex()[..12].into()
    }

    pub fn hear(&mut self, text: &str) {
        self.compaction = text.starts_with(COMPACTION);
        let mut rest = text;
        if let Some((script, after)) = Script::find(text) {
            // A summary may quote the user's prompt after our own copy of the script.
            let played = format!("{}{PLAYED}", script.source);
            let own_copy = text.rsplit_once(&played).map(|(_, tail)| tail);
            let first_entry = |tail: &&str| {
                !tail[..tail.len().saturating_sub(after.len())].contains("\n[user]\n")
            };
            self.step = own_copy
                .filter(first_entry)
                .and_then(leading_number)
                .unwrap_or(0);
            self.script = Some(script);
            rest = after;
        }
        if self.compaction {
            // The Gateway may leave out old replies, but a call's id tells its step.
            if let Some((_, tail)) = rest.rsplit_once("call_s") {
                self.step = leading_number(tail).map_or(self.step, |step| step + 1);
                rest = tail;
            }
            self.step += rest.matches(REPLY).count();
        }
    }

    /// A summary from which the script goes on.
    pub fn summary(&self) -> String {
        let script = self
            .script
            .as_ref()
            .map(|script| format!("{}{PLAYED}{} ", script.source, self.step));
        format!("A scripted summary.{}", script.unwrap_or_default())
    }
}

fn leading_number(text: &str) -> Option<usize> {
    text.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Ties opaque data to the prefix that it was made after.
pub fn sign(mark: &str, text: &str) -> String {
    format!(
        "sig+{}/=",
        &blake3::hash(format!("{mark}{text}").as_bytes()).to_hex()[..24]
    )
}

/// The id of a call. It tells the step, whether the reply had reasoning, and the prefix.
pub fn call_id(step: usize, index: usize, reasoned: bool, mark: &str) -> String {
    format!(
        "call_s{step}_{index}_{}{mark}",
        if reasoned { "r" } else { "" }
    )
}

/// Recent requests, without their closing brackets.
#[derive(Default)]
pub struct Cache(Mutex<VecDeque<(Api, Bytes, History)>>);

impl Cache {
    /// Checks a request and shows its history to `look`. The error says which rule it breaks.
    pub fn read<T>(
        &self,
        api: Api,
        body: &Bytes,
        look: impl FnOnce(&History) -> T,
    ) -> Result<T, String> {
        let (mut history, messages, history_is_last) = match self.take(api, body) {
            Some((history, messages)) => (history, messages, true),
            None => parse(api, body)?,
        };
        for message in &messages {
            rules::message(api, &mut history, message)?;
            history.chain.update(message.to_string().as_bytes());
        }
        rules::end(api, &history)?;
        let seen = look(&history);
        if history_is_last && !history.compaction {
            let mut recent = self.0.lock();
            recent.push_front((api, body.slice(..body.len() - CLOSE.len()), history));
            recent.truncate(CACHED);
        }
        Ok(seen)
    }

    /// The history of the request that this one extends, and the messages that are new.
    fn take(&self, api: Api, body: &[u8]) -> Option<(History, Vec<Value>)> {
        let mut recent = self.0.lock();
        let extended = |(known, open, _): &(Api, Bytes, History)| {
            let tail = open.len().saturating_sub(TAIL);
            *known == api
                && body.get(tail..open.len()) == Some(&open[tail..])
                && body.starts_with(open)
        };
        let index = recent.iter().position(extended)?;
        let (_, open, history) = recent.remove(index)?;
        let new = body[open.len()..].strip_suffix(b"}")?;
        let mut messages: Vec<Value> = serde_json::from_slice(&[b"[null", new].concat()).ok()?;
        messages.remove(0);
        Some((
            History {
                cached_bytes: open.len(),
                ..history
            },
            messages,
        ))
    }
}

fn parse(api: Api, body: &[u8]) -> Result<(History, Vec<Value>, bool), String> {
    let malformed = |error: serde_json::Error| format!("the body is malformed: {error}");
    let mut fields: HashMap<String, &RawValue> = serde_json::from_slice(body).map_err(malformed)?;
    let messages = fields
        .remove(if api == Api::Responses {
            "input"
        } else {
            "messages"
        })
        .ok_or("no history")?
        .get();
    let mut head = Map::new();
    for (name, value) in fields {
        head.insert(name, serde_json::from_str(value.get()).map_err(malformed)?);
    }
    let head = Value::Object(head);
    rules::head(api, &head)?;
    let mut history = History::default();
    for part in ["model", "system", "instructions", "tools"] {
        history.chain.update(head[part].to_string().as_bytes());
    }
    let history_is_last = body
        .strip_suffix(b"}")
        .is_some_and(|rest| rest.ends_with(messages.as_bytes()));
    Ok((
        history,
        serde_json::from_str(messages).map_err(malformed)?,
        history_is_last,
    ))
}
