//! Reads server-sent events into a draft, under a size limit and a deadline on real output.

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
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Cause, Decoder, Model, dialect, draft::Draft, error::Problem, surrogates::Surrogates};
use gateway_domain::entry::Assistant;

/// How long to wait for what follows a reply's end: its usage, or the end of the HTTP body.
const TRAILER_DEADLINE: Duration = Duration::from_secs(5);
/// An event may repeat a whole reply, escaped, and the request's system text and tools.
const EVENT_OVERHEAD_BYTES: usize = 1 << 20;
/// Events that are waiting are passed on together, up to about this much. A larger piece could push watchers off the
/// feed, and each would then need a copy of the whole reply.
const DELTA_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Limits {
    pub stall: Duration,
    pub reply_bytes: usize,
}

/// Is given new text and new reasoning, once for each piece that arrives from the network.
pub type OnDelta<'a> = &'a mut (dyn FnMut(&str, &str) + Send);

pub struct Reader {
    events: SseByteStream<BoxStream<'static, io::Result<Bytes>>>,
    received: Arc<AtomicUsize>,
    /// The value of `received` past which the event being read is too large.
    ceiling: Arc<AtomicUsize>,
    limits: Limits,
    surrogates: Surrogates,
    pub draft: Draft,
}

impl Reader {
    pub fn new(
        body: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        limits: Limits,
    ) -> Self {
        let received = Arc::<AtomicUsize>::default();
        let ceiling = Arc::<AtomicUsize>::default();
        let count = received.clone();
        let limit = ceiling.clone();
        let counted = body.map(move |piece| {
            let piece = piece?;
            let within = count.fetch_add(piece.len(), Relaxed) <= limit.load(Relaxed);
            if within {
                Ok(piece)
            } else {
                Err(io::ErrorKind::FileTooLarge.into())
            }
        });
        let reader = Self {
            events: SseByteStream::new(counted.boxed()),
            received,
            ceiling,
            limits,
            surrogates: Surrogates::default(),
            draft: Draft::default(),
        };
        reader.allow_an_event();
        reader
    }

    pub fn received(&self) -> usize {
        self.received.load(Relaxed)
    }

    pub async fn read(
        &mut self,
        model: &Model,
        on_delta: OnDelta<'_>,
    ) -> Result<Assistant, Problem> {
        let mut decoder = dialect(model.api).decoder();
        let mut deadline = Instant::now() + self.limits.stall;
        while !self.draft.ended {
            let Ok(first) = timeout_at(deadline, self.events.next()).await else {
                // A Chat server that has given its reason for stopping owes nothing more.
                if self.draft.ending.is_some() {
                    break;
                }
                return Err(stalled(self.limits.stall));
            };
            let text = self.draft.text.len();
            let thinking = self.draft.thinking.len();
            let size = self.draft.size;
            let mut taken = self.take(first, &mut *decoder);
            while taken.is_ok()
                && !self.draft.ended
                && self.draft.size - size < DELTA_BYTES
                && let Some(next) = self.events.next().now_or_never()
            {
                taken = self.take(next, &mut *decoder);
            }
            if (text, thinking) != (self.draft.text.len(), self.draft.thinking.len()) {
                on_delta(&self.draft.text[text..], &self.draft.thinking[thinking..]);
            }
            taken?;
            if self.draft.size > size {
                deadline = Instant::now() + self.limits.stall;
            }
            if self.draft.ending.is_some() {
                deadline = deadline.min(Instant::now() + TRAILER_DEADLINE);
            }
        }
        self.draft.finish(&mut *decoder, model)
    }

    /// Reads to the end of the HTTP body, without which the connection could not be used again.
    pub async fn drain(mut self) {
        timeout(TRAILER_DEADLINE, async {
            while self.events.next().await.is_some() {}
        })
        .await
        .ok();
    }

    fn allow_an_event(&self) {
        let allowance = self
            .limits
            .reply_bytes
            .saturating_mul(2)
            .saturating_add(EVENT_OVERHEAD_BYTES);
        self.ceiling
            .store(self.received().saturating_add(allowance), Relaxed);
    }

    fn take(
        &mut self,
        next: Option<Result<Sse, sse_stream::Error>>,
        decoder: &mut dyn Decoder,
    ) -> Result<(), Problem> {
        let limit = self.limits.reply_bytes;
        let too_large = || Problem::new(Cause::TooLarge, format!("over {limit} bytes"));
        let event = match next {
            Some(Ok(event)) => event,
            Some(Err(_)) if self.received() > self.ceiling.load(Relaxed) => return Err(too_large()),
            Some(Err(error)) if self.draft.ending.is_none() => {
                return Err(Problem::broken(format!(
                    "the stream broke off: {}",
                    gateway_text::chain(&error)
                )));
            }
            None | Some(Err(_)) => Sse::default().data("[DONE]"),
        };
        self.allow_an_event();
        let name = event.event.as_deref().unwrap_or_default();
        match event.data.as_deref().unwrap_or_default().trim() {
            "" | "null" if name != "error" => {}
            "[DONE]" => self.draft.ended = true,
            _ if matches!(name, "ping" | "keepalive") => {}
            data => {
                let value = self.parse(data)?;
                if !value["error"].is_null() || value["type"] == "error" || name == "error" {
                    return Err(Problem::reported(None, &value));
                }
                // A large event is held only once while it is decoded.
                drop(event);
                decoder.event(value, &mut self.draft)?;
            }
        }
        if self.draft.size > limit {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    fn parse(&mut self, data: &str) -> Result<Value, Problem> {
        let parsed = serde_json::from_str(data)
            .or_else(|_| serde_json::from_str(&self.surrogates.mend(data)));
        let object = parsed.ok().filter(Value::is_object);
        object.ok_or_else(|| Problem::broken(format!("an event is not a JSON object: {data}")))
    }
}

pub fn stalled(deadline: Duration) -> Problem {
    Problem::new(
        Cause::Stalled,
        format!("no output for {}", humantime::format_duration(deadline)),
    )
}
