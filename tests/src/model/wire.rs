//! A reply as each API's server-sent events.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{Api, Dialect, Ending, Fault, history::sign};

pub struct Wire {
    pub api: Api,
    pub dialect: Option<Dialect>,
    /// Names the request's prefix.
    pub mark: String,
    pub input_tokens: usize,
    pub cached_tokens: usize,
    /// Events that have yet to be sent.
    pub out: String,
    pub blocks: usize,
    pub calls: usize,
    pub output_tokens: usize,
}

impl Wire {
    fn event(&mut self, data: Value) {
        if let Some(name) = data["type"].as_str() {
            writeln!(self.out, "event: {name}").ok();
        }
        writeln!(self.out, "data: {data}\n").ok();
    }

    fn chat(&mut self, delta: Value) {
        self.event(json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] }));
    }

    fn open(&mut self, block: Value) {
        self.event(match self.api {
            Api::Anthropic => json!({ "type": "content_block_start", "index": self.blocks, "content_block": block }),
            _ => json!({ "type": "response.output_item.added", "output_index": self.blocks, "item": block }),
        });
    }

    fn delta(&mut self, kind: &str, field: &str, text: &str) {
        let index = self.blocks;
        self.event(match self.api {
            Api::Anthropic => {
                json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, field: text } })
            }
            _ => json!({ "type": kind, "output_index": index, field: text }),
        });
    }

    /// Ends a block. Responses repeats the whole item here.
    fn close(&mut self, item: Value) {
        self.event(match self.api {
            Api::Anthropic => json!({ "type": "content_block_stop", "index": self.blocks }),
            _ => json!({ "type": "response.output_item.done", "output_index": self.blocks, "item": item }),
        });
        self.blocks += 1;
    }

    pub fn start(&mut self) {
        let usage = json!({
            "input_tokens": 0,
            "cache_read_input_tokens": self.cached_tokens,
            "cache_creation_input_tokens": self.input_tokens - self.cached_tokens,
            "output_tokens": 1,
        });
        match self.api {
            Api::Anthropic => {
                self.event(json!({ "type": "message_start", "message": { "usage": usage } }))
            }
            Api::Responses => {
                self.event(json!({ "type": "response.created", "response": { "id": "resp_1" } }))
            }
            Api::Chat => self.chat(json!({ "role": "assistant", "content": "" })),
        }
    }

    pub fn ping(&mut self) {
        match self.api {
            Api::Anthropic => self.event(json!({ "type": "ping" })),
            Api::Responses => self.event(json!({ "type": "keepalive" })),
            Api::Chat => {
                self.out.push_str(": PROCESSING\n\n");
                self.chat(json!({ "content": "" }));
            }
        }
    }

    pub fn thinking(&mut self, text: &str) {
        let signature = sign(&self.mark, text);
        match self.api {
            Api::Anthropic => {
                self.open(json!({ "type": "thinking", "thinking": "", "signature": "" }));
                self.delta("thinking_delta", "thinking", text);
                self.delta("signature_delta", "signature", &signature);
                self.close(Value::Null);
                self.open(json!({ "type": "redacted_thinking", "data": sign(&self.mark, "") }));
                self.close(Value::Null);
            }
            Api::Responses => {
                let id = format!("rs_{}", self.mark);
                self.open(json!({ "type": "reasoning", "id": id, "summary": [], "encrypted_content": "incomplete" }));
                self.delta("response.reasoning_summary_text.delta", "delta", text);
                let summary = json!([{ "type": "summary_text", "text": text }]);
                self.close(
                    json!({ "type": "reasoning", "id": id, "summary": summary, "encrypted_content": signature }),
                );
            }
            Api::Chat => {
                for piece in text.split_inclusive(' ') {
                    let details = json!([{ "type": "reasoning.text", "index": 0, "text": piece }]);
                    self.chat(json!({ "reasoning": piece, "reasoning_details": details }));
                }
                let last = json!({ "type": "reasoning.text", "index": 0, "text": "", "signature": signature });
                self.chat(json!({ "reasoning_details": [last] }));
            }
        }
    }

    pub fn open_text(&mut self) {
        match self.api {
            Api::Anthropic => self.open(json!({ "type": "text", "text": "" })),
            Api::Responses => {
                self.open(json!({ "type": "message", "role": "assistant", "content": [] }))
            }
            Api::Chat => {}
        }
    }

    /// Written without building a value, because benchmarks send these by the hundred thousand.
    pub fn token(&mut self, text: &str) {
        let text = Value::from(text);
        let index = self.blocks;
        self.output_tokens += 1;
        let written = match self.api {
            Api::Anthropic => write!(
                self.out,
                "event: content_block_delta\ndata: {{\"type\":\"content_block_delta\",\"index\":{index},\
                 \"delta\":{{\"type\":\"text_delta\",\"text\":{text}}}}}\n\n"
            ),
            Api::Responses => write!(
                self.out,
                "event: response.output_text.delta\ndata: {{\"type\":\"response.output_text.delta\",\
                 \"output_index\":{index},\"delta\":{text}}}\n\n"
            ),
            Api::Chat => {
                write!(
                    self.out,
                    "data: {{\"choices\":[{{\"index\":0,\"delta\":{{\"content\":{text}}}}}]}}\n\n"
                )
            }
        };
        written.ok();
    }

    pub fn close_text(&mut self, text: &str) {
        if self.api != Api::Chat {
            let id = format!("msg_{}", self.mark);
            let content = json!([{ "type": "output_text", "text": text }]);
            self.close(
                json!({ "type": "message", "id": id, "role": "assistant", "phase": "commentary", "content": content }),
            );
        }
    }

    pub fn call(&mut self, id: &str, name: &str, arguments: &str) {
        let halves = <[&str; 2]>::from(
            arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2)),
        );
        self.output_tokens += arguments.len() / 4;
        match self.api {
            Api::Anthropic => {
                self.open(json!({ "type": "tool_use", "id": id, "name": name, "input": {} }));
                halves
                    .into_iter()
                    .for_each(|half| self.delta("input_json_delta", "partial_json", half));
                self.close(Value::Null);
            }
            Api::Responses => {
                let item = |text| json!({ "type": "function_call", "call_id": id, "name": name, "arguments": text });
                self.open(item(""));
                halves.into_iter().for_each(|half| {
                    self.delta("response.function_call_arguments.delta", "delta", half)
                });
                self.close(item(arguments));
            }
            Api::Chat => {
                let index = match self.dialect {
                    Some(Dialect::SameIndex) => Some(0),
                    Some(Dialect::NoIndex) => None,
                    _ => Some(self.calls),
                };
                let id = if self.dialect == Some(Dialect::NoIds) {
                    None
                } else {
                    Some(id)
                };
                let function = json!({ "name": name, "arguments": halves[0] });
                self.chat(
                    json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] }),
                );
                self.chat(json!({ "tool_calls": [{ "index": index, "function": { "arguments": halves[1] } }] }));
            }
        }
        self.calls += 1;
    }

    pub fn finish(&mut self, ending: Option<Ending>, reason: Option<&str>) {
        let terse = self.dialect == Some(Dialect::Terse);
        let (anthropic, responses, chat) = match ending {
            Some(Ending::Length) => ("max_tokens", Some("max_output_tokens"), "length"),
            Some(Ending::Refusal) => ("refusal", Some("content_filter"), "content_filter"),
            Some(Ending::Pause) => ("pause_turn", None, "stop"),
            None if self.calls > 0 => ("tool_use", None, if terse { "stop" } else { "tool_calls" }),
            None => ("end_turn", None, "stop"),
        };
        let anthropic = reason.unwrap_or(anthropic);
        let responses = reason.or(responses);
        let chat = reason.unwrap_or(chat);
        let input = self.input_tokens;
        let output = self.output_tokens;
        let cached = json!({ "cached_tokens": self.cached_tokens });
        match self.api {
            Api::Anthropic => {
                let usage = json!({ "input_tokens": null, "output_tokens": output });
                self.event(json!({ "type": "message_delta", "delta": { "stop_reason": anthropic }, "usage": usage }));
                self.event(json!({ "type": "message_stop" }));
            }
            Api::Responses => {
                let usage = json!({ "input_tokens": input, "input_tokens_details": cached, "output_tokens": output });
                let kind = if responses.is_some() {
                    "response.incomplete"
                } else {
                    "response.completed"
                };
                let details = responses.map(|reason| json!({ "reason": reason }));
                self.event(json!({ "type": kind, "response": { "usage": usage, "incomplete_details": details } }));
            }
            Api::Chat => {
                self.event(
                    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": chat }] }),
                );
                if !terse {
                    let usage = json!({ "prompt_tokens": input, "prompt_tokens_details": cached, "completion_tokens": output });
                    self.event(json!({ "choices": [], "usage": usage }));
                    self.out.push_str("data: [DONE]\n\n");
                }
            }
        }
    }

    pub fn overloaded(&mut self) {
        let error = |code| json!({ "type": code, "code": code, "message": "Overloaded" });
        self.event(match self.api {
            Api::Anthropic => json!({ "type": "error", "error": error("overloaded_error") }),
            Api::Responses => {
                json!({ "type": "response.failed", "response": { "error": error("server_error") } })
            }
            Api::Chat => json!({ "error": { "code": 502, "message": "Overloaded" } }),
        });
    }
}

/// The status and body of a fault that comes instead of a stream.
pub fn refusal(api: Api, fault: Fault, key: &str) -> Option<(u16, Value)> {
    let quoting = format!("scripted failure for the key {key}");
    let (status, code, message) = match (fault, api) {
        (Fault::Status(status), _) => (status, "scripted", quoting.as_str()),
        (Fault::RetryAfter(_), _) => (429, "rate_limit_exceeded", "slow down"),
        (Fault::Quota, Api::Anthropic) => (
            429,
            "enforced_spend_limit_reached",
            "the spend limit is reached",
        ),
        (Fault::Quota, _) => (429, "insufficient_quota", "you exceeded your current quota"),
        (Fault::Overflow, Api::Anthropic) => (400, "", "prompt is too long"),
        (Fault::Overflow, Api::Responses) => (
            400,
            "context_length_exceeded",
            "the input exceeds the window",
        ),
        (Fault::Overflow, Api::Chat) => {
            (400, "", "this model's maximum context length is exceeded")
        }
        (Fault::BadImage, _) => (400, "", "could not process image"),
        (Fault::StaleReasoning, Api::Anthropic) => (
            400,
            "",
            "the signature is bound to a different conversation",
        ),
        (Fault::StaleReasoning, _) => {
            (400, "invalid_encrypted_content", "it could not be verified")
        }
        _ => return None,
    };
    let error = match api {
        Api::Anthropic => {
            json!({ "type": "api_error", "message": message, "details": { "error_code": code } })
        }
        _ => json!({ "message": message, "code": code }),
    };
    Some((status, json!({ "error": error })))
}
