//! Tests that run all three APIs, and the helpers that they share.
//!
//! - `samples`: one reply as each API streams it.
//! - `decoding`: those streams split, cut and mangled in every way.
//! - `oddities`: streams from servers that depart from their API.
//! - `providers`: what single providers need or report in their own way.
//! - `requests`: what is sent.
//! - `errors`: the failures that providers report.

mod decoding;
mod errors;
mod oddities;
mod providers;
mod requests;
mod samples;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream;
use gateway_config::Config;
use gateway_domain::entry::{Api, Assistant, EntryBody, EntryId, Prefix, ToolOutcome, ToolResult};
use serde_json::Value;

use crate::{
    ErrorCause, Model, RequestEncoder,
    stream::{ReplyReader, StreamLimits},
};

const LIMITS: StreamLimits = StreamLimits {
    stall_deadline: Duration::from_mins(1),
    max_reply_bytes: 1 << 16,
};

struct DecodedStream {
    reply: Result<Assistant, ErrorCause>,
    /// The text that watchers were shown.
    shown: String,
}

/// `options` are more lines for the provider's table.
fn model(api: Api, id: &str, options: &str) -> Arc<Model> {
    let table = format!(
        "[models.p]\napi = {:?}\nbase_url = 'http://example.com'\nmodels = [{id:?}]\n{options}",
        api.word()
    );
    let config = Config::parse("config.toml".as_ref(), table).unwrap();
    Arc::new(Model::new("p", &config.models["p"], id))
}

/// The events as the body of a response.
fn to_wire(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!(": a comment\ndata: {event}\n\n"))
        .collect()
}

/// Reads a body that arrives in chunks of random sizes.
async fn decode(api: Api, wire: &[u8], random: &mut Rng) -> DecodedStream {
    let mut rest = Bytes::copy_from_slice(wire);
    let mut chunks = Vec::new();
    let longest = 1 << random.u32(..10);
    while !rest.is_empty() {
        let length = random.usize(1..=longest).min(rest.len());
        chunks.push(io::Result::Ok(rest.split_to(length)));
    }

    let mut shown = String::new();
    let reply = ReplyReader::new(stream::iter(chunks), LIMITS)
        .read(&model(api, "m", ""), &mut |text, _| shown.push_str(text))
        .await
        .map_err(|error| error.cause);
    DecodedStream { reply, shown }
}

async fn decode_text(api: Api, wire: &str) -> DecodedStream {
    decode(api, wire.as_bytes(), &mut Rng::with_seed(1)).await
}

async fn reply_of(api: Api, events: &[Value]) -> Result<Assistant, ErrorCause> {
    decode_text(api, &to_wire(events)).await.reply
}

/// The request for these entries, which are numbered from 1.
fn request(model: Arc<Model>, bodies: &[EntryBody]) -> String {
    let prefix = Prefix {
        system: "system".into(),
        tools: Vec::new(),
    };
    let mut encoder = RequestEncoder::new(model, Arc::new(prefix));
    for (id, body) in (1..).zip(bodies) {
        encoder.push(EntryId::new(id), body);
    }
    String::from_utf8(encoder.body().to_vec()).unwrap()
}

fn user(text: &str) -> EntryBody {
    EntryBody::User {
        text: text.into(),
        images: Vec::new(),
    }
}

/// A user's message, the reply, and a result for each of its calls.
fn exchange(reply: Assistant) -> Vec<EntryBody> {
    let reply = Arc::new(reply);
    let mut bodies = vec![user("go"), EntryBody::Assistant(reply.clone())];
    for call in &reply.calls {
        bodies.push(EntryBody::ToolResult(ToolResult {
            call_id: call.id.clone(),
            tool: "exec".into(),
            outcome: ToolOutcome::Ok,
            text: "ok".into(),
            images: Vec::new(),
        }));
    }
    bodies
}
