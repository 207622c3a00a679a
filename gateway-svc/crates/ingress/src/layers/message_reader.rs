//! Reads a request's body as whole gRPC messages, and enforces the limits on each.
//!
//! A message that is too large, malformed or too slow is refused. A box that sends too many bytes
//! is only slowed down, or waits for the shared memory budget.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::try_unfold;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use outrigger_protocol::{
    credit::HEADER_BYTES,
    reconnect::retry_later,
    schema::{MessageShape, WORKER},
};
use tokio::time::{Instant, timeout};
use tonic::{Status, body::Body};

use crate::{
    allowlist::{RequestCount, RpcPolicy},
    budget::{MemoryBudget, Reservation},
    peer::Peer,
};

/// About how long a broken call takes to be cleared away, and so how soon a box should try again.
pub const CLEANUP_WAIT: Duration = Duration::from_millis(50);
/// The read deadline starts afresh after this many bytes. So a slow link is not cut off, but a
/// trickle is.
pub const PROGRESS_BYTES: usize = 256 << 10;
/// An HTTP/2 frame counts as at least this many bytes, since even an empty one takes work.
const MIN_CHARGE_BYTES: usize = 64;

/// The limits on request bodies that are the same for every box.
#[derive(Clone)]
pub struct BodyLimits {
    /// The value of `limits.max_message_bytes`.
    pub max_message_bytes: usize,
    /// The value of `timing.read_deadline`.
    pub read_deadline: Duration,
    pub budget: MemoryBudget,
}

/// Cuts one request's body into checked gRPC messages, each with its header.
pub struct MessageReader {
    body: Body,
    /// Bytes that have been received and are not yet part of a message that was passed on.
    unread: Bytes,
    has_read_a_message: bool,
    peer: Arc<Peer>,
    rpc: &'static RpcPolicy,
    /// The fields that a message may have. It is `None` for reflection, whose proto is not ours.
    shape: Option<MessageShape<'static>>,
    limits: BodyLimits,
    timer: ReadTimer,
    reservation: Reservation,
}

/// Whether a wait for bytes counts against the read deadline.
#[derive(Clone, Copy)]
enum ReadWait {
    Timed,
    Untimed,
}

impl MessageReader {
    /// A reader that puts the memory for a large request in `reservation`.
    pub fn new(
        body: Body,
        peer: Arc<Peer>,
        rpc: &'static RpcPolicy,
        limits: BodyLimits,
        reservation: Reservation,
    ) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            has_read_a_message: false,
            peer,
            rpc,
            shape: WORKER.request(rpc.path),
            timer: ReadTimer::new(limits.read_deadline),
            limits,
            reservation,
        }
    }

    /// A body with one whole message in each frame.
    pub fn into_body(self) -> Body {
        let frames = try_unfold(self, |mut reader| async {
            let message = reader.next_message().await?;
            Ok::<_, Status>(message.map(|message| (Frame::data(message), reader)))
        });
        Body::new(StreamBody::new(frames))
    }

    /// The next message with its header, or `None` at the end of the body.
    async fn next_message(&mut self) -> Result<Option<Bytes>, Status> {
        self.timer.restart();
        if !self.wait_for_message().await? {
            return Ok(None);
        }
        self.has_read_a_message = true;
        self.peer.messages.pace(1).await;

        self.fill_to(HEADER_BYTES).await?;
        let length = self.check_header()?;
        // A stream takes no part of the budget. Its messages are short, and a heartbeat must not
        // wait behind the same box's upload.
        if self.rpc.requests == RequestCount::One {
            self.limits
                .budget
                .reserve(&self.peer, length, &self.reservation)
                .await;
        }

        let framed_length = HEADER_BYTES + length as usize;
        self.fill_to(framed_length).await?;
        let message = self.unread.split_to(framed_length);
        if let Some(shape) = self.shape {
            shape
                .check(&message[HEADER_BYTES..])
                .map_err(|violation| Status::invalid_argument(violation.to_string()))?;
        }
        Ok(Some(message))
    }

    /// Waits for the first byte of a message. Gives `false` if the body rightly ends instead.
    async fn wait_for_message(&mut self) -> Result<bool, Status> {
        let wait = match self.rpc.requests {
            RequestCount::One => ReadWait::Timed,
            // A stream may be quiet between messages for as long as it likes.
            RequestCount::Many => ReadWait::Untimed,
        };
        let has_message = !self.unread.is_empty() || self.receive(wait).await?;

        // tonic would report these two faults as internal errors, which are not audited.
        let is_empty = !has_message && !self.has_read_a_message;
        let has_second_message = has_message && self.has_read_a_message;
        if self.rpc.requests == RequestCount::One && (is_empty || has_second_message) {
            return Err(Status::invalid_argument(
                "this call takes exactly one message",
            ));
        }
        Ok(has_message)
    }

    /// Checks the gRPC header at the start of `unread`, and gives the length that it declares.
    fn check_header(&self) -> Result<u32, Status> {
        let mut header = &self.unread[..HEADER_BYTES];
        let flags = header.get_u8();
        let length = header.get_u32();
        if flags != 0 {
            return Err(Status::invalid_argument(
                "a message is compressed, or its gRPC header is malformed",
            ));
        }

        let limit = self.rpc.max_bytes.min(self.limits.max_message_bytes);
        if length as usize > limit {
            let mut why = format!("a message of {length} bytes is over the limit of {limit}");
            if limit == self.limits.max_message_bytes {
                why += " (limits.max_message_bytes)";
            }
            return Err(Status::out_of_range(why));
        }
        Ok(length)
    }

    /// Makes `unread` at least `length` bytes long. Memory grows with what arrives, and not with
    /// what a header claims.
    async fn fill_to(&mut self, length: usize) -> Result<(), Status> {
        if self.unread.len() >= length {
            return Ok(());
        }

        let mut gathered = BytesMut::from(&self.unread[..]);
        while gathered.len() < length {
            if !self.receive(ReadWait::Timed).await? {
                return Err(Status::invalid_argument(
                    "the stream ended inside a message",
                ));
            }
            gathered.extend_from_slice(&self.unread);
        }
        self.unread = gathered.freeze();
        Ok(())
    }

    /// Replaces `unread` with the next bytes of the body. Gives `false` at the end of the body.
    async fn receive(&mut self, wait: ReadWait) -> Result<bool, Status> {
        loop {
            let read = next_data(&mut self.body);
            let data = match wait {
                ReadWait::Timed => self.timer.time(read).await?,
                ReadWait::Untimed => read.await?,
            };
            let Some(data) = data else { return Ok(false) };
            self.unread = data;

            let charge = self.unread.len().max(MIN_CHARGE_BYTES);
            self.peer.byte_rate(self.rpc.path).pace(charge).await;
            if !self.unread.is_empty() {
                return Ok(true);
            }
        }
    }
}

/// The bytes of the body's next frame, or `None` at its end. Trailers count as an empty frame.
async fn next_data(body: &mut Body) -> Result<Option<Bytes>, Status> {
    match body.frame().await {
        Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
        // A stream that breaks is not a refusal, and must not pass for one that ended.
        Some(Err(_)) => Err(Status::unavailable("the stream broke")),
        None => Ok(None),
    }
}

/// Adds up the time spent waiting for the box to send. Time spent waiting for a rate limit or for
/// the budget does not count, since it is not the box's doing.
struct ReadTimer {
    deadline: Duration,
    waited: Duration,
    received_bytes: usize,
}

impl ReadTimer {
    fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            waited: Duration::ZERO,
            received_bytes: 0,
        }
    }

    fn restart(&mut self) {
        *self = Self::new(self.deadline);
    }

    /// Awaits one read, and fails if it takes the total wait past the deadline.
    async fn time(
        &mut self,
        read: impl Future<Output = Result<Option<Bytes>, Status>>,
    ) -> Result<Option<Bytes>, Status> {
        let started_at = Instant::now();
        let time_left = self.deadline.saturating_sub(self.waited);
        let Ok(outcome) = timeout(time_left, read).await else {
            let deadline = humantime::format_duration(self.deadline);
            let why = format!("a request stalled for {deadline} (timing.read_deadline)");
            return Err(retry_later(why, CLEANUP_WAIT));
        };
        let data = outcome?;

        self.waited += started_at.elapsed();
        self.received_bytes += data.as_ref().map_or(0, Bytes::len);
        if self.received_bytes >= PROGRESS_BYTES {
            self.restart();
        }
        Ok(data)
    }
}
