//! What boxes share in the Gateway, and that none can take it all: egress connections, memory and credit.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use outrigger_protocol::{
    credit::cost,
    reconnect::retry_hint,
    worker::{
        CommitTranscriptRequest, LiveEvent, PublishEventsRequest, StartTurn, StreamKind,
        live_event, order, session_service_client::SessionServiceClient,
    },
};
use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, within},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::{
    audited,
    impostor::{Attached, Impostor, encoded, rig_with, scope, step, tool_result},
    last_output,
};

const WINDOW: u64 = 64 << 10;

/// A serving rig whose sandboxes may reach one host, which is the listener.
async fn rig_with_a_host(config: &str) -> (Rig, TcpListener) {
    let rig = Rig::new().await;
    let host = TcpListener::bind("127.0.0.2:0").await.unwrap();
    rig.configure(&format!(
        "{config}\nprofiles.sandbox.egress.agent = ['{}']",
        host.local_addr().unwrap()
    ));
    rig.serve().await;
    (rig, host)
}

/// Accepts a connection and reads its request.
async fn next_request(host: &TcpListener) -> (TcpStream, String) {
    let (mut connection, _) = within("a box connects", host.accept()).await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        request.push(
            within("the request comes", connection.read_u8())
                .await
                .unwrap(),
        );
    }
    (connection, String::from_utf8(request).unwrap())
}

#[tokio::test]
async fn a_box_that_holds_every_egress_connection_gives_one_up_for_another_box() {
    let (rig, host) = rig_with_a_host("limits.max_egress_connections = 3").await;
    let address = host.local_addr().unwrap();
    let hoard =
        format!("for n in 1 2 3 4; do curl -s http://{address}/greedy >/dev/null 2>&1 & done");
    rig.run(
        "greedy",
        &rig.plain_project("a"),
        "sandbox",
        &script([Step::exec(hoard), Step::say("done")]),
    )
    .await;
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(next_request(&host).await);
    }
    audited(&rig, "greedy", "refusal", "the limit", |row| {
        row.outcome.contains("limits.max_egress_connections")
    })
    .await;

    let fetch = script([
        Step::exec(format!("curl -sS http://{address}/modest")),
        Step::say("done"),
    ]);
    rig.create("modest", &rig.plain_project("b"), "sandbox", &fetch)
        .await;
    let (mut connection, request) = next_request(&host).await;
    assert!(request.contains("/modest"), "{request}");
    connection
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nserved")
        .await
        .unwrap();
    rig.completed("modest").await;
    assert_eq!(last_output(&rig, "modest").await, "served");
    audited(&rig, "greedy", "egress", "the eviction", |row| {
        row.outcome.contains("to make room")
    })
    .await;
}

#[tokio::test]
async fn an_idle_egress_connection_is_closed_by_name() {
    let (rig, host) = rig_with_a_host("timing.egress_idle = '1s'").await;
    let fetch = Step::exec(format!("curl -sS http://{}/", host.local_addr().unwrap()));
    rig.create(
        "s",
        &rig.plain_project("app"),
        "sandbox",
        &script([fetch, Step::say("done")]),
    )
    .await;
    let (mut connection, _) = within("the box connects", host.accept()).await.unwrap();
    within(
        "the connection is closed",
        connection.read_to_end(&mut Vec::new()),
    )
    .await
    .ok();
    rig.completed("s").await;
    audited(&rig, "s", "egress", "the limit", |row| {
        row.outcome.contains("timing.egress_idle")
    })
    .await;
}

#[tokio::test]
async fn half_sent_requests_time_out_by_name_and_a_large_commit_is_never_shed() {
    let config = "limits = { max_message_bytes = 1048576, max_incoming_bytes = 1048576 }\ntiming.read_deadline = '3s'";
    let (rig, _sshd) = rig_with(config).await;
    let (first, _first_link) = Impostor::start(&rig, "first").await;
    let (second, _second_link) = Impostor::start(&rig, "second").await;
    let (honest, mut link) = Impostor::start(&rig, "honest").await;
    rig.send("honest", &script([Step::exec("true"), Step::say("done")]))
        .await;
    let turn = link.next_turn().await;
    let reply = honest.infer(step(&turn, 1, turn.leaf, vec![])).await;
    let batch = CommitTranscriptRequest {
        scope: Some(scope(&turn, StreamKind::Transcript, 1)),
        base_leaf: reply.leaf,
        appends: vec![tool_result(&reply.calls[0].id, &"x".repeat(1_000_000))],
    };

    let half = encoded(&batch).slice(..900_000);
    let (stalled_first, stalled_second, committed) = tokio::join!(
        stall(&first, half.clone()),
        stall(&second, half),
        honest.send("SessionService/CommitTranscript", encoded(&batch)),
    );
    for status in [stalled_first, stalled_second] {
        assert!(
            status.message().contains("timing.read_deadline") && retry_hint(&status).is_some(),
            "{status:?}"
        );
    }
    assert_eq!(committed.code(), Code::Ok, "{committed:?}");
    audited(&rig, "first", "refusal", "the stall", |row| {
        row.outcome.contains("timing.read_deadline")
    })
    .await;
}

/// Sends the start of a request, and never the rest.
async fn stall(worker: &Impostor, start: Bytes) -> Status {
    let body = stream::iter([start]).chain(stream::pending());
    worker
        .send_as(
            &worker.handover.credential,
            "SessionService/CommitTranscript",
            body,
        )
        .await
}

#[tokio::test]
async fn small_messages_pass_only_as_far_as_the_grants_that_were_sent() {
    let (rig, _sshd) = rig_with(&format!("limits.credit_window = {WINDOW}")).await;
    let (mut worker, mut link) = Impostor::start(&rig, "s").await;
    rig.send("s", &script([Step::say("done")])).await;
    let turn = link.next_turn().await;
    let passed = publish_small_events(&worker, &turn, Some(&mut link)).await;
    assert_eq!(passed.refusal.map(|status| status.code()), None);

    // A worker with no `Attach` open is sent no grant. The Gateway has taken each message before the next one leaves.
    drop(link);
    worker.next_handover().await;
    worker.admit(worker.application()).await.unwrap();
    let passed = publish_small_events(&worker, &turn, None).await;
    let refusal = passed.refusal.expect("a refusal");
    assert_eq!(refusal.code(), Code::OutOfRange, "{refusal:?}");
    assert!(
        (WINDOW - 2000..=WINDOW).contains(&passed.bytes),
        "{} bytes passed",
        passed.bytes
    );
}

struct Passed {
    bytes: u64,
    refusal: Option<Status>,
}

/// Sends three windows of events, each after the last is acknowledged. It keeps to the grants on `link`, if it has one.
async fn publish_small_events(
    worker: &Impostor,
    turn: &StartTurn,
    mut link: Option<&mut Attached>,
) -> Passed {
    let (batches, body) = mpsc::channel(1);
    let mut client = SessionServiceClient::new(worker.channel.clone());
    let mut acks = client
        .publish_events(worker.request(ReceiverStream::new(body)))
        .await
        .unwrap()
        .into_inner();
    let mut bytes = 0;
    let mut granted = WINDOW;
    let mut seq = 0;
    while bytes < 3 * WINDOW {
        seq += 1;
        let event = LiveEvent {
            event: Some(live_event::Event::Status("x".repeat(1000))),
        };
        let batch = PublishEventsRequest {
            scope: Some(scope(turn, StreamKind::Events, seq)),
            events: vec![event],
        };
        let total = bytes + cost(&batch);
        while let Some(link) = &mut link
            && granted < total
        {
            let order = within("a grant comes", link.orders.message())
                .await
                .unwrap()
                .unwrap();
            if let Some(order::Order::Credit(grant)) = order.order {
                granted = grant.total_bytes;
            }
        }
        batches.send(batch).await.unwrap();
        if let Err(status) = within("the batch is answered", acks.message()).await {
            return Passed {
                bytes,
                refusal: Some(status),
            };
        }
        bytes = total;
    }
    Passed {
        bytes,
        refusal: None,
    }
}
