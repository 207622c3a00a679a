//! Tests of the limits on calls and on messages, through the layer.

use bytes::Bytes;
use outrigger_protocol::{
    credit::HEADER_BYTES,
    reconnect::retry_hint,
    worker::{ConnectRequest, connect_request::Frame::Data},
};
use prost::Message;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, advance, sleep},
};
use tonic::Code;

use super::*;
use crate::layers::{Stack, message_reader::PROGRESS_BYTES, testing::*};

const MAX_MESSAGE_BYTES: usize = 10_000;
const MIB: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(45);

fn service() -> Stack {
    let limits = Limits {
        max_message_bytes: MAX_MESSAGE_BYTES,
        ..Limits::default()
    };
    wrap(EnforceLimits::new(&limits, DEADLINE), echo())
}

/// A service whose memory budget holds two requests of `text_of(MIB - 8)`.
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

/// A `Connect` request with this many bytes of data.
fn data_request(length: usize) -> Bytes {
    let request = ConnectRequest {
        frame: Some(Data(vec![7; length].into())),
    };
    framed(&request.encode_to_vec())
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
    let refusal = test_box.outcome(&service, "Status").await;

    advance(retry_hint(&refusal).unwrap()).await;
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
        (
            status.code(),
            started_at.elapsed().as_secs(),
            heartbeat_took
        ),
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
    for (chunk_bytes, code) in [
        (PROGRESS_BYTES, Code::Ok),
        (PROGRESS_BYTES / 4, Code::ResourceExhausted),
    ] {
        let call = open_call(&TestBox::new(), &service, "Infer", Bytes::new()).await;
        for chunk in text_of(MIB - 16).chunks(chunk_bytes) {
            sleep(DEADLINE * 3 / 4).await;
            call.input
                .send(Ok(Bytes::copy_from_slice(chunk)))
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
            text_of(MAX_MESSAGE_BYTES).slice(..HEADER_BYTES),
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
        let messages: Vec<_> = (0..6)
            .map(|_| data_request(rng.usize(..200)))
            .chain([framed(&[])])
            .collect();
        let mut rest = Bytes::from(messages.concat());
        let mut chunks = Vec::new();
        while !rest.is_empty() {
            let longest = if rng.bool() { 6 } else { 400 };
            chunks.push(rest.split_to(rng.usize(..longest).min(rest.len())));
        }
        let (passed, status) = TestBox::new().exchange(&service(), "Connect", chunks).await;
        assert_eq!((passed, status.code()), (messages, Code::Ok), "seed {seed}");
    }
}
