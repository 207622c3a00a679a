//! Reads server-sent events into a reply, under a size limit and a deadline on real output.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream::BoxStream};
use gateway_domain::entry::Assistant;
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    dialect::{ReplyDecoder, dialect_of},
    error::ErrorCause,
    model::Model,
    raw_error::RawError,
    reply::PartialReply,
    surrogates::SurrogateJoiner,
};

/// How long to wait for what follows a reply's end: its usage, or the end of the HTTP body.
const TRAILER_DEADLINE: Duration = Duration::from_secs(5);
/// Room in one event for the request's system text and tools, which some servers echo.
const EVENT_OVERHEAD_BYTES: usize = 1 << 20;
/// Events that have already arrived are passed on as one delta, up to about this size. A larger
/// delta could push watchers off the feed, and each would then need a copy of the whole reply.
const MAX_DELTA_BYTES: usize = 64 << 10;

/// Takes new text and new reasoning, in that order, once for each chunk from the network.
pub type OnDelta<'a> = &'a mut (dyn FnMut(&str, &str) + Send);

/// What the event stream yields: an event, a failure, or `None` at the end of the HTTP body.
type NextEvent = Option<Result<Sse, sse_stream::Error>>;

#[derive(Clone, Copy)]
pub struct StreamLimits {
    /// How long a reply may go without output. Pings do not count.
    pub stall_deadline: Duration,
    pub max_reply_bytes: usize,
}

/// Reads one reply.
pub struct ReplyReader {
    events: SseByteStream<BoxStream<'static, io::Result<Bytes>>>,
    meter: Arc<BodyMeter>,
    limits: StreamLimits,
    surrogates: SurrogateJoiner,
    pub reply: PartialReply,
}

/// Counts the body's bytes on their way into the event parser, which would buffer an endless event.
#[derive(Default)]
struct BodyMeter {
    received: AtomicUsize,
    /// The value of `received` past which the event being read is too large.
    ceiling: AtomicUsize,
}

impl ReplyReader {
    pub fn new(
        body: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        limits: StreamLimits,
    ) -> Self {
        let meter = Arc::<BodyMeter>::default();
        meter.allow_next_event(limits);
        let metered_body = {
            let meter = meter.clone();
            body.map(move |chunk| meter.count(chunk?))
        };
        Self {
            events: SseByteStream::new(metered_body.boxed()),
            meter,
            limits,
            surrogates: SurrogateJoiner::default(),
            reply: PartialReply::default(),
        }
    }

    pub fn received_bytes(&self) -> usize {
        self.meter.received.load(Relaxed)
    }

    /// Reads up to the reply's last event.
    pub async fn read(
        &mut self,
        model: &Model,
        on_delta: OnDelta<'_>,
    ) -> Result<Assistant, RawError> {
        let mut decoder = dialect_of(model.api).decoder();
        let mut deadline = Instant::now() + self.limits.stall_deadline;

        while !self.reply.has_ended {
            let Ok(event) = timeout_at(deadline, self.events.next()).await else {
                // A Chat server that has given its reason for stopping owes nothing more.
                if self.reply.stop_reason.is_some() {
                    break;
                }
                return Err(RawError::stalled(self.limits.stall_deadline));
            };

            let text_start = self.reply.text.len();
            let thinking_start = self.reply.thinking.len();
            let output_before = self.reply.output_bytes;
            let decoded = self.decode_batch(event, &mut *decoder);

            // Watchers are shown what came before a failure too.
            let new_text = &self.reply.text[text_start..];
            let new_thinking = &self.reply.thinking[thinking_start..];
            if !new_text.is_empty() || !new_thinking.is_empty() {
                on_delta(new_text, new_thinking);
            }
            decoded?;

            if self.reply.output_bytes > output_before {
                deadline = Instant::now() + self.limits.stall_deadline;
            }
            if self.reply.stop_reason.is_some() {
                deadline = deadline.min(Instant::now() + TRAILER_DEADLINE);
            }
        }
        self.reply.finish(model, |reply| decoder.finish(reply))
    }

    /// Reads to the end of the HTTP body, without which the connection could not be used again.
    pub async fn drain(mut self) {
        let draining = async { while self.events.next().await.is_some() {} };
        timeout(TRAILER_DEADLINE, draining).await.ok();
    }

    /// Decodes `first`, and the events after it that need no wait.
    fn decode_batch(
        &mut self,
        first: NextEvent,
        decoder: &mut dyn ReplyDecoder,
    ) -> Result<(), RawError> {
        let output_before = self.reply.output_bytes;
        self.decode(first, decoder)?;
        while !self.reply.has_ended
            && self.reply.output_bytes - output_before < MAX_DELTA_BYTES
            && let Some(next) = self.events.next().now_or_never()
        {
            self.decode(next, decoder)?;
        }
        Ok(())
    }

    fn decode(&mut self, next: NextEvent, decoder: &mut dyn ReplyDecoder) -> Result<(), RawError> {
        let event = match next {
            Some(Ok(event)) => event,
            Some(Err(_)) if self.meter.is_over_ceiling() => return Err(self.too_large()),
            Some(Err(error)) if self.reply.stop_reason.is_none() => {
                let detail = format!("the stream broke off: {}", gateway_text::chain(&error));
                return Err(RawError::broken(detail));
            }
            // The body is over. Whether the reply is whole depends on what came before.
            None | Some(Err(_)) => Sse::default().data("[DONE]"),
        };
        self.meter.allow_next_event(self.limits);

        let name = event.event.as_deref().unwrap_or_default();
        match event.data.as_deref().unwrap_or_default().trim() {
            "" | "null" if name != "error" => {}
            "[DONE]" => self.reply.has_ended = true,
            _ if matches!(name, "ping" | "keepalive") => {}
            data => {
                let json = self.parse(data)?;
                if name == "error" || json["type"] == "error" || !json["error"].is_null() {
                    return Err(RawError::reported(None, &json));
                }
                // Freeing the event's text first keeps one copy less of a large event in memory.
                drop(event);
                decoder.decode(json, &mut self.reply)?;
            }
        }

        if self.reply.output_bytes > self.limits.max_reply_bytes {
            return Err(self.too_large());
        }
        Ok(())
    }

    fn parse(&mut self, data: &str) -> Result<Value, RawError> {
        let parsed = serde_json::from_str(data)
            .or_else(|_| serde_json::from_str(&self.surrogates.repair(data)));
        match parsed {
            Ok(object @ Value::Object(_)) => Ok(object),
            _ => Err(RawError::broken(format!(
                "an event is not a JSON object: {data}"
            ))),
        }
    }

    fn too_large(&self) -> RawError {
        let detail = format!("over {} bytes", self.limits.max_reply_bytes);
        RawError::new(ErrorCause::TooLarge, detail)
    }
}

impl BodyMeter {
    /// Passes a chunk on, unless the chunks before it had already passed the ceiling.
    fn count(&self, chunk: Bytes) -> io::Result<Bytes> {
        let received_before = self.received.fetch_add(chunk.len(), Relaxed);
        if received_before > self.ceiling.load(Relaxed) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(chunk)
    }

    /// Raises the ceiling by enough for an event that repeats a whole reply, escaped.
    fn allow_next_event(&self, limits: StreamLimits) {
        let escaped_reply = limits.max_reply_bytes.saturating_mul(2);
        let allowance = escaped_reply.saturating_add(EVENT_OVERHEAD_BYTES);
        let ceiling = self.received.load(Relaxed).saturating_add(allowance);
        self.ceiling.store(ceiling, Relaxed);
    }

    fn is_over_ceiling(&self) -> bool {
        self.received.load(Relaxed) > self.ceiling.load(Relaxed)
    }
}
