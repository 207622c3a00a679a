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

use super::{Cause, Decoder, Model, dialect, draft::Draft, error::Problem};
use crate::{domain::entry::Assistant, text};

/// How long to wait for what follows a reply's end: its usage, or the end of the HTTP body.
const TRAILER_DEADLINE: Duration = Duration::from_secs(5);
/// An event may repeat a whole reply, escaped, and the request's system text and tools.
const EVENT_OVERHEAD_BYTES: usize = 1 << 20;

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
    pub draft: Draft,
}

impl Reader {
    pub fn new(body: impl Stream<Item = io::Result<Bytes>> + Send + 'static, limits: Limits) -> Self {
        let (received, ceiling) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let (count, limit) = (received.clone(), ceiling.clone());
        let counted = body.map(move |piece| {
            let piece = piece?;
            let within = count.fetch_add(piece.len(), Relaxed) <= limit.load(Relaxed);
            if within { Ok(piece) } else { Err(io::ErrorKind::FileTooLarge.into()) }
        });
        let reader =
            Self { events: SseByteStream::new(counted.boxed()), received, ceiling, limits, draft: Draft::default() };
        reader.allow_an_event();
        reader
    }

    pub fn received(&self) -> usize {
        self.received.load(Relaxed)
    }

    pub async fn read(&mut self, model: &Model, on_delta: OnDelta<'_>) -> Result<Assistant, Problem> {
        let mut decoder = dialect(model.api).decoder();
        let mut deadline = Instant::now() + self.limits.stall;
        while !self.draft.ended {
            let Ok(first) = timeout_at(deadline, self.events.next()).await else {
                // A Chat server that has given its reason for stopping owes nothing more.
                if self.draft.stop.is_some() {
                    break;
                }
                return Err(stalled(self.limits.stall));
            };
            let (text, thinking, size) = (self.draft.text.len(), self.draft.thinking.len(), self.draft.size);
            let mut taken = self.take(first, &mut *decoder);
            while taken.is_ok()
                && !self.draft.ended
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
            if self.draft.stop.is_some() {
                deadline = deadline.min(Instant::now() + TRAILER_DEADLINE);
            }
        }
        self.draft.finish(&mut *decoder, model)
    }

    /// Reads to the end of the HTTP body, without which the connection could not be used again.
    pub async fn drain(mut self) {
        timeout(TRAILER_DEADLINE, async { while self.events.next().await.is_some() {} }).await.ok();
    }

    fn allow_an_event(&self) {
        let allowance = self.limits.reply_bytes.saturating_mul(2).saturating_add(EVENT_OVERHEAD_BYTES);
        self.ceiling.store(self.received().saturating_add(allowance), Relaxed);
    }

    fn take(&mut self, next: Option<Result<Sse, sse_stream::Error>>, decoder: &mut dyn Decoder) -> Result<(), Problem> {
        let too_large = || Problem::new(Cause::TooLarge, format!("over {} bytes", self.limits.reply_bytes));
        let event = match next {
            Some(Ok(event)) => event,
            Some(Err(_)) if self.received() > self.ceiling.load(Relaxed) => return Err(too_large()),
            Some(Err(error)) if self.draft.stop.is_none() => {
                return Err(Problem::broken(format!("the stream broke off: {}", text::chain(&error))));
            }
            None | Some(Err(_)) => Sse::default().data("[DONE]"),
        };
        self.allow_an_event();
        match event.data.as_deref().unwrap_or_default().trim() {
            "" => {}
            "[DONE]" => self.draft.ended = true,
            data => {
                let value = serde_json::from_str(data).ok().filter(Value::is_object);
                let value = value.ok_or_else(|| Problem::broken(format!("an event is not a JSON object: {data}")))?;
                if !value["error"].is_null() || value["type"] == "error" || event.event.as_deref() == Some("error") {
                    return Err(Problem::reported(None, &value));
                }
                decoder.event(value, &mut self.draft)?;
            }
        }
        if self.draft.size > self.limits.reply_bytes { Err(too_large()) } else { Ok(()) }
    }
}

pub fn stalled(deadline: Duration) -> Problem {
    Problem::new(Cause::Stalled, format!("no output for {}", humantime::format_duration(deadline)))
}
