//! Bounds what one box can cost: its open calls, its rates, and each message's size, shape and time on the way.
//!
//! Too many calls are refused with a retry hint. Too many bytes are only slowed down, or wait for the shared memory
//! budget. The request body that goes on has one whole message in each frame.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::try_unfold;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use outrigger_protocol::{
    credit::HEADER_BYTES,
    reconnect::retry_later,
    schema::{Shape, WORKER},
};
use tokio::time::{Instant, timeout};
use tonic::{Status, body::Body};

use super::{Middleware, Next, Request, Response, extension, hold_until_body_ends};
use crate::{
    allowlist::{RequestCount, RpcPolicy},
    budget::{MemoryBudget, Reservation},
    peer::Peer,
};
use gateway_config::gateway::Limits;

/// A message counts as at least this many bytes, since even an empty one takes work.
const LEAST_CHARGE: usize = 64;
/// About how long a broken call takes to be cleared away.
const CROWDED_RETRY: Duration = Duration::from_millis(50);
/// The read deadline starts afresh after this many bytes, so a slow link is not cut off, and a trickle is.
const PROGRESS_BYTES: usize = 256 << 10;

pub struct EnforceLimits {
    max_message_bytes: usize,
    read_deadline: Duration,
    budget: MemoryBudget,
}

impl EnforceLimits {
    pub fn new(limits: &Limits, read_deadline: Duration) -> Self {
        Self {
            max_message_bytes: limits.max_message_bytes,
            read_deadline,
            budget: MemoryBudget::new(limits),
        }
    }
}

impl Middleware for EnforceLimits {
    async fn call(&self, mut request: Request, inner: Next) -> Result<Response, Status> {
        let (peer, rpc): (Arc<Peer>, &'static RpcPolicy) = (
            extension(request.extensions())?,
            extension(request.extensions())?,
        );
        let too_fast = |wait| {
            retry_later(
                "this box is calling too fast (limits.calls_per_second)",
                wait,
            )
        };
        peer.calls.try_take().map_err(too_fast)?;
        let crowded = |_| {
            retry_later(
                format!("a box may have {} of these calls open", rpc.max_open),
                CROWDED_RETRY,
            )
        };
        let place = peer.open[rpc.path]
            .clone()
            .try_acquire_owned()
            .map_err(crowded)?;
        let reservation = Reservation::default();
        request.extensions_mut().insert(reservation.clone());
        let request = request.map(|body| {
            let messages = MessageReader {
                body,
                unread: Bytes::new(),
                is_first: true,
                peer,
                rpc,
                shape: WORKER.request(rpc.path),
                configured: self.max_message_bytes,
                timer: ReadTimer::new(self.read_deadline),
                budget: self.budget.clone(),
                reservation,
            };
            Body::new(StreamBody::new(try_unfold(
                messages,
                |mut messages| async {
                    Ok::<_, Status>(
                        messages
                            .next()
                            .await?
                            .map(|message| (Frame::data(message), messages)),
                    )
                },
            )))
        });
        Ok(hold_until_body_ends(inner.call(request).await, place))
    }
}

/// Cuts a body into gRPC messages, each with its header.
struct MessageReader {
    body: Body,
    unread: Bytes,
    is_first: bool,
    peer: Arc<Peer>,
    rpc: &'static RpcPolicy,
    /// `None` for reflection, which is not ours to define.
    shape: Option<Shape<'static>>,
    /// `limits.max_message_bytes`.
    configured: usize,
    timer: ReadTimer,
    budget: MemoryBudget,
    reservation: Reservation,
}

/// Counts the time spent waiting for the box. Waits for the rate limits or the budget are not the box's doing.
struct ReadTimer {
    deadline: Duration,
    waited: Duration,
    received: usize,
}

impl ReadTimer {
    fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            waited: Duration::ZERO,
            received: 0,
        }
    }

    fn restart(&mut self) {
        *self = Self::new(self.deadline);
    }

    async fn time(
        &mut self,
        read: impl Future<Output = Result<Option<Bytes>, Status>>,
    ) -> Result<Option<Bytes>, Status> {
        let started_at = Instant::now();
        let Ok(outcome) = timeout(self.deadline.saturating_sub(self.waited), read).await else {
            let deadline = humantime::format_duration(self.deadline);
            return Err(retry_later(
                format!("a request stalled for {deadline} (timing.read_deadline)"),
                CROWDED_RETRY,
            ));
        };
        let data = outcome?;
        self.waited += started_at.elapsed();
        self.received += data.as_ref().map_or(0, Bytes::len);
        if self.received >= PROGRESS_BYTES {
            self.restart();
        }
        Ok(data)
    }
}

/// Whether the box owes the bytes that are being waited for.
#[derive(Clone, Copy)]
enum Wait {
    Timed,
    Untimed,
}

impl MessageReader {
    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        self.timer.restart();
        // A stream may be quiet between messages for as long as it likes.
        let wait = if self.rpc.requests == RequestCount::One {
            Wait::Timed
        } else {
            Wait::Untimed
        };
        let has_ended = self.unread.is_empty() && !self.refill(wait).await?;
        let is_first = std::mem::take(&mut self.is_first);
        // tonic would call these internal errors, which are not audited.
        if self.rpc.requests == RequestCount::One && has_ended == is_first {
            return Err(Status::invalid_argument(
                "this call takes exactly one message",
            ));
        } else if has_ended {
            return Ok(None);
        }
        self.peer.messages.pace(1).await;
        self.gather(HEADER_BYTES).await?;
        let mut header = &self.unread[..HEADER_BYTES];
        let flags = header.get_u8();
        let declared = header.get_u32();
        let length = declared as usize;
        let limit = self.rpc.max_bytes.min(self.configured);
        if flags != 0 {
            return Err(Status::invalid_argument(
                "a message is compressed, or its gRPC header is malformed",
            ));
        } else if length > limit {
            let setting = if limit == self.configured {
                " (limits.max_message_bytes)"
            } else {
                ""
            };
            return Err(Status::out_of_range(format!(
                "a message of {length} bytes is over the limit of {limit}{setting}"
            )));
        }
        // A stream's messages are short, and a heartbeat must not wait behind the box's upload.
        if self.rpc.requests == RequestCount::One {
            self.budget
                .reserve(&self.peer, declared, &self.reservation)
                .await;
        }
        self.gather(HEADER_BYTES + length).await?;
        let message = self.unread.split_to(HEADER_BYTES + length);
        let checked = self
            .shape
            .map_or(Ok(()), |shape| shape.check(&message[HEADER_BYTES..]));
        checked.map_err(|violation| Status::invalid_argument(violation.to_string()))?;
        Ok(Some(message))
    }

    /// Makes `unread` at least this long. Memory grows with what arrives, and not with what a header claims.
    async fn gather(&mut self, length: usize) -> Result<(), Status> {
        if self.unread.len() >= length {
            return Ok(());
        }
        let mut gathered = BytesMut::from(&self.unread[..]);
        while gathered.len() < length {
            if !self.refill(Wait::Timed).await? {
                return Err(Status::invalid_argument(
                    "the stream ended inside a message",
                ));
            }
            gathered.extend_from_slice(&self.unread);
        }
        self.unread = gathered.freeze();
        Ok(())
    }

    /// Replaces `unread` with the next bytes. False at the end of the body.
    async fn refill(&mut self, wait: Wait) -> Result<bool, Status> {
        loop {
            let read = next_data(&mut self.body);
            let data = match wait {
                Wait::Timed => self.timer.time(read).await?,
                Wait::Untimed => read.await?,
            };
            let Some(data) = data else { return Ok(false) };
            self.unread = data;
            self.peer
                .bytes(self.rpc.path)
                .pace(self.unread.len().max(LEAST_CHARGE))
                .await;
            if !self.unread.is_empty() {
                return Ok(true);
            }
        }
    }
}

/// `None` at the end of the body.
async fn next_data(body: &mut Body) -> Result<Option<Bytes>, Status> {
    // A stream that breaks is not a refusal, and must not pass for one that ended.
    let frame = body
        .frame()
        .await
        .transpose()
        .map_err(|_| Status::unavailable("the stream broke"))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use outrigger_protocol::{
        reconnect::retry_hint,
        worker::{ConnectRequest, connect_request::Frame::Data},
    };
    use prost::Message;
    use tokio::{
        sync::mpsc,
        task::JoinHandle,
        time::{advance, sleep},
    };
    use tonic::Code;

    use super::*;
    use crate::layers::{Stack, testing::*};

    const MAX: usize = 10_000;
    const MIB: usize = 1 << 20;
    const DEADLINE: Duration = Duration::from_secs(45);

    fn service() -> Stack {
        wrap(
            EnforceLimits::new(
                &Limits {
                    max_message_bytes: MAX,
                    ..Limits::default()
                },
                DEADLINE,
            ),
            echo(),
        )
    }

    /// Its budget holds two requests of `text_of(MIB - 8)`.
    fn service_with_a_small_budget() -> Stack {
        let limits = Limits {
            max_message_bytes: MIB,
            max_incoming_bytes: MIB,
            ..Limits::default()
        };
        wrap(EnforceLimits::new(&limits, DEADLINE), echo())
    }

    /// A call whose body has begun with these bytes, and is still open.
    struct PendingCall {
        input: mpsc::Sender<Result<Bytes, Status>>,
        outcome: JoinHandle<Status>,
    }

    async fn open_call(test_box: &TestBox, service: &Stack, method: &str, first: Bytes) -> PendingCall {
        let (request, input) = test_box.request(method);
        input.send(Ok(first)).await.unwrap();
        let outcome = tokio::spawn(finish(call(service, request).await));
        tokio::task::yield_now().await;
        PendingCall { input, outcome }
    }

    /// How many seconds a whole request of this length takes to pass.
    async fn seconds_to_pass(service: &Stack, length: usize) -> u64 {
        let started_at = Instant::now();
        let (_, status) = TestBox::new()
            .exchange(service, "Infer", vec![text_of(length)])
            .await;
        assert_eq!(status.code(), Code::Ok);
        started_at.elapsed().as_secs()
    }

    /// A request with one string in field 4, which for `Infer` is the model.
    fn text_of(length: usize) -> Bytes {
        let mut message = Vec::new();
        prost::encoding::string::encode(4, &"a".repeat(length), &mut message);
        framed(&message)
    }

    #[tokio::test(start_paused = true)]
    async fn calls_over_the_rate_are_refused_until_the_hinted_time() {
        let test_box = TestBox::with(Limits {
            calls_per_second: 3,
            ..Limits::default()
        });
        let service = service();
        for _ in 0..3 {
            assert_eq!(test_box.outcome(&service, "Status").await.code(), Code::Ok);
        }
        advance(retry_hint(&test_box.outcome(&service, "Status").await).unwrap()).await;
        assert_eq!(test_box.outcome(&service, "Status").await.code(), Code::Ok);
        assert_eq!(
            test_box.outcome(&service, "Status").await.code(),
            Code::ResourceExhausted
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_keeps_its_place_until_its_body_ends() {
        let test_box = TestBox::new();
        let service = service();
        let first = call(&service, test_box.request("Attach").0).await;
        let _second = call(&service, test_box.request("Attach").0).await;
        assert_eq!(
            test_box.outcome(&service, "Attach").await.code(),
            Code::ResourceExhausted
        );
        assert_eq!(test_box.outcome(&service, "Status").await.code(), Code::Ok);
        assert_eq!(
            TestBox::new().outcome(&service, "Attach").await.code(),
            Code::Ok
        );
        finish(first).await;
        assert_eq!(test_box.outcome(&service, "Attach").await.code(), Code::Ok);
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_over_the_rate_are_slowed_and_heartbeats_do_not_wait_for_them() {
        let test_box = TestBox::with(Limits {
            bytes_per_second: 1024,
            ..Limits::default()
        });
        let service = service();
        let started_at = Instant::now();
        let upload = test_box.exchange(&service, "Infer", vec![text_of(4 * 1024 - 8)]);
        let heartbeat = async {
            test_box
                .exchange(&service, "Attach", vec![framed(&[2 << 3 | 2, 0])])
                .await;
            started_at.elapsed()
        };
        let ((_, status), heartbeat_took) = tokio::join!(biased; upload, heartbeat);
        assert_eq!(
            (status.code(), started_at.elapsed().as_secs(), heartbeat_took),
            (Code::Ok, 3, Duration::ZERO)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn large_requests_wait_for_the_budget_which_one_box_cannot_fill() {
        let service = service_with_a_small_budget();
        let half = text_of(MIB - 8).slice(..MIB / 2);
        let greedy = TestBox::new();
        let mut stalled = Vec::new();
        for method in [
            "Infer",
            "Infer",
            "Infer",
            "CommitTranscript",
            "CommitTranscript",
        ] {
            stalled.push(open_call(&greedy, &service, method, half.clone()).await);
        }
        assert_eq!(seconds_to_pass(&service, MIB - 8).await, 0);

        stalled.push(open_call(&TestBox::new(), &service, "Infer", half).await);
        assert_eq!(seconds_to_pass(&service, 1000).await, 0);
        assert_eq!(seconds_to_pass(&service, MIB - 8).await, DEADLINE.as_secs());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_stalls_is_refused_by_name_and_may_be_repeated() {
        let cases = [
            ("Infer", Bytes::new()),
            ("Infer", text_of(10).slice(..3)),
            ("Infer", text_of(10)),
            ("Attach", text_of(10).slice(..8)),
        ];
        for (method, first) in cases {
            let call = open_call(&TestBox::new(), &service(), method, first).await;
            let status = call.outcome.await.unwrap();
            assert!(
                status.message().contains("timing.read_deadline") && retry_hint(&status).is_some(),
                "{status:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_request_and_a_quiet_stream_go_on_and_a_trickle_does_not() {
        let service = service_with_a_small_budget();
        let quiet = open_call(&TestBox::new(), &service, "Attach", framed(&[])).await;
        for (piece_bytes, code) in [
            (PROGRESS_BYTES, Code::Ok),
            (PROGRESS_BYTES / 4, Code::ResourceExhausted),
        ] {
            let call = open_call(&TestBox::new(), &service, "Infer", Bytes::new()).await;
            for piece in text_of(MIB - 16).chunks(piece_bytes) {
                sleep(DEADLINE * 3 / 4).await;
                call.input
                    .send(Ok(Bytes::copy_from_slice(piece)))
                    .await
                    .ok();
            }
            drop(call.input);
            assert_eq!(call.outcome.await.unwrap().code(), code);
        }
        assert!(!quiet.outcome.is_finished());
    }

    #[tokio::test(start_paused = true)]
    async fn a_bad_message_is_refused_by_name() {
        let cases = [
            (
                text_of(MAX).slice(..HEADER_BYTES),
                Code::OutOfRange,
                "limits.max_message_bytes",
            ),
            (
                text_of(10).slice(..12),
                Code::InvalidArgument,
                "ended inside",
            ),
            (
                Bytes::from_static(&[1, 0, 0, 0, 0]),
                Code::InvalidArgument,
                "compressed",
            ),
            (
                framed(&[15 << 3, 1]),
                Code::InvalidArgument,
                "InferRequest has no field 15",
            ),
            (Bytes::new(), Code::InvalidArgument, "exactly one message"),
            (
                framed(&[0xff]),
                Code::InvalidArgument,
                "not a valid InferRequest",
            ),
        ];
        for (bytes, code, why) in cases {
            let (passed, status) = TestBox::new()
                .exchange(&service(), "Infer", vec![bytes])
                .await;
            assert!(
                passed.is_empty() && status.code() == code && status.message().contains(why),
                "{status:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn messages_come_out_whole_however_the_bytes_are_cut() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let data = |bytes| {
                framed(
                    &ConnectRequest {
                        frame: Some(Data(vec![7; bytes].into())),
                    }
                    .encode_to_vec(),
                )
            };
            let messages: Vec<_> = (0..6)
                .map(|_| data(rng.usize(..200)))
                .chain([framed(&[])])
                .collect();
            let mut rest = Bytes::from(messages.concat());
            let mut pieces = Vec::new();
            while !rest.is_empty() {
                let longest = if rng.bool() { 6 } else { 400 };
                pieces.push(rest.split_to(rng.usize(..longest).min(rest.len())));
            }
            let (passed, status) = TestBox::new().exchange(&service(), "Connect", pieces).await;
            assert_eq!((passed, status.code()), (messages, Code::Ok), "seed {seed}");
        }
    }
}
