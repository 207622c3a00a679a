//! A worker that breaks the rules is refused, audited, and harmless to other sessions.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use outrigger_protocol::{
    reconnect::retry_hint,
    worker::{
        CallRequest, CommitTranscriptRequest, InferRequest, LiveEvent, PublishEventsRequest, Scope,
        StatusRequest, StreamKind, live_event, worker_service_client::WorkerServiceClient,
    },
};
use outrigger_tests::{
    model::{Step, script},
    rig::{eventually, within},
};
use prost::Message;
use tonic::Code::{
    self, Aborted, FailedPrecondition, InvalidArgument, OutOfRange, PermissionDenied,
    Unauthenticated, Unavailable,
};

use super::{
    audit, audited,
    impostor::{Impostor, PROFILE, encoded, field, framed, rig_with, scope, step, tool_result},
};

const COMMIT: &str = "SessionService/CommitTranscript";
const EVENTS: &str = "SessionService/PublishEvents";
const INFER: &str = "InferenceService/Infer";

#[tokio::test]
async fn each_misdeed_is_refused_and_audited_and_changes_nothing() {
    let (rig, _sshd) =
        rig_with("[limits]\nmax_message_bytes = 262144\ncredit_window = 65536").await;
    let (neighbour, mut neighbour_link) = Impostor::start(&rig, "neighbour").await;
    let (rogue, mut link) = Impostor::start(&rig, "rogue").await;
    rig.send("neighbour", &script([Step::say("undisturbed")]))
        .await;
    rig.send("rogue", &script([Step::exec("true"), Step::say("done")]))
        .await;
    let theirs = neighbour_link.next_turn().await;
    let turn = link.next_turn().await;
    let open = rogue.infer(step(&turn, 1, turn.leaf, vec![])).await;
    let before = (
        rig.entries("rogue").await,
        rig.entries("neighbour").await,
        rig.model.request_count(),
    );

    let result = tool_result(&open.calls[0].id, "honest");
    let own = scope(&turn, StreamKind::Transcript, 1);
    let batch = CommitTranscriptRequest {
        scope: Some(own.clone()),
        base_leaf: open.leaf,
        appends: vec![result.clone()],
    };
    let under = |scope| {
        encoded(&CommitTranscriptRequest {
            scope: Some(scope),
            ..batch.clone()
        })
    };
    let appending = |append: &[u8]| {
        framed(
            &[
                CommitTranscriptRequest {
                    appends: vec![],
                    ..batch.clone()
                }
                .encode_to_vec(),
                field(3, append),
            ]
            .concat(),
        )
    };
    let next = step(&turn, 2, open.leaf, vec![result.clone()]);
    let events = |event: live_event::Event| {
        let scope = Some(scope(&turn, StreamKind::Events, 1));
        PublishEventsRequest {
            scope,
            events: vec![LiveEvent { event: Some(event) }],
        }
    };
    let status = |bytes| events(live_event::Event::Status("x".repeat(bytes)));
    let call = CallRequest {
        scope: Some(scope(&turn, StreamKind::GatewayTool, 1)),
        call_id: open.calls[0].id.clone(),
    };

    #[rustfmt::skip]
    let cases: Vec<(&str, &str, Bytes, Code)> = vec![
        ("an operator RPC", "/outrigger.control.v1.SessionService/Send", framed(&[]), PermissionDenied),
        ("a workspace RPC", "/outrigger.workspace.v1.WorkspaceService/Scan", framed(&[]), PermissionDenied),
        ("reflection", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", framed(&[]), PermissionDenied),
        ("an RPC that does not exist", "WorkerService/Escape", framed(&[]), PermissionDenied),
        ("egress with no hosts listed", "EgressService/Connect", framed(&[]), PermissionDenied),
        ("another session's transcript", COMMIT, under(scope(&theirs, StreamKind::Transcript, 1)), PermissionDenied),
        ("another session's model call", INFER, encoded(&step(&theirs, 1, theirs.leaf, vec![])), PermissionDenied),
        ("an old epoch", COMMIT, under(Scope { owner_epoch: own.owner_epoch - 1, ..own.clone() }), Aborted),
        ("a skipped number", COMMIT, under(Scope { seq: 3, ..own.clone() }), FailedPrecondition),
        ("a stale leaf", COMMIT, encoded(&CommitTranscriptRequest { base_leaf: 1, ..batch.clone() }), FailedPrecondition),
        ("a result of no call", COMMIT, appending(&tool_result("other", "").encode_to_vec()), FailedPrecondition),
        ("an entry id", COMMIT, appending(&[result.encode_to_vec(), field(9, b"17")].concat()), InvalidArgument),
        ("an assistant message", COMMIT, appending(&field(3, b"I am the model")), InvalidArgument),
        ("an assistant event", EVENTS, framed(&[status(1).encode_to_vec(), field(2, &field(5, b"hi"))].concat()), InvalidArgument),
        ("a model endpoint", INFER, framed(&[next.encode_to_vec(), field(7, b"http://example.com")].concat()), InvalidArgument),
        ("an endpoint as an option", INFER, framed(&[next.encode_to_vec(), field(6, &field(2, b"url"))].concat()), InvalidArgument),
        ("another model", INFER, encoded(&InferRequest { model: "lab/other".into(), ..next.clone() }), InvalidArgument),
        ("a box tool run on the Gateway", "GatewayToolService/Call", encoded(&call), InvalidArgument),
        ("one message over its credit", EVENTS, encoded(&status(70_000)), OutOfRange),
        ("an oversized message", COMMIT, appending(&tool_result("c", &"x".repeat(300_000)).encode_to_vec()), OutOfRange),
        ("a length of four gigabytes", INFER, Bytes::from_static(&[0, 255, 255, 255, 255]), OutOfRange),
        ("bytes that are no message", COMMIT, framed(&[0xff; 40]), InvalidArgument),
        ("a message cut short", COMMIT, encoded(&batch).slice(..20), InvalidArgument),
        ("no message at all", COMMIT, Bytes::new(), InvalidArgument),
        ("two messages in one call", COMMIT, encoded(&batch).repeat(2).into(), InvalidArgument),
        ("a report before Resume", "WorkerService/Attach", framed(&field(2, &[])), InvalidArgument),
    ];
    let mut refusals = Vec::new();
    for (what, rpc, body, code) in cases {
        refusals.push((what, rpc, code, rogue.send(rpc, body).await));
    }
    for (what, credential) in [
        (
            "another box's credential",
            neighbour.handover.credential.as_str(),
        ),
        ("a guess", "abc"),
    ] {
        let refusal = rogue
            .send_as(credential, INFER, stream::iter([encoded(&next)]))
            .await;
        refusals.push((what, INFER, Unauthenticated, refusal));
    }
    let blast = stream::repeat(Bytes::from(encoded(&status(1000)).repeat(200))).take(100);
    refusals.push((
        "a blast over its credit",
        EVENTS,
        OutOfRange,
        rogue
            .send_as(&rogue.handover.credential, EVENTS, blast)
            .await,
    ));

    for (what, rpc, code, status) in &refusals {
        assert_eq!(status.code(), *code, "{what}: {status:?}");
        audited(&rig, "rogue", "refusal", what, |row| {
            row.subject == *rpc && row.outcome.ends_with(status.message())
        })
        .await;
    }
    assert_eq!(audit(&rig, "rogue", "refusal").await.len(), refusals.len());
    assert_eq!(audit(&rig, "neighbour", "refusal").await, []);
    assert_eq!(
        (
            rig.entries("rogue").await,
            rig.entries("neighbour").await,
            rig.model.request_count()
        ),
        before
    );

    neighbour.infer(step(&theirs, 1, theirs.leaf, vec![])).await;
    rogue.infer(next).await;
    rig.completed("neighbour").await;
    rig.completed("rogue").await;
}

#[tokio::test]
async fn a_flood_of_calls_and_connections_is_bounded_and_a_real_worker_goes_on() {
    let (rig, _sshd) = rig_with("limits.calls_per_second = 20").await;
    let (rogue, _link) = Impostor::start(&rig, "rogue").await;
    let prompt = script([Step::exec("echo fine").times(3), Step::say("done")]);
    rig.create("honest", &rig.plain_project("honest"), PROFILE, &prompt)
        .await;

    let burst = || {
        stream::iter(0..200)
            .map(|_| rogue.send("WorkerService/Status", framed(&[])))
            .buffer_unordered(4)
    };
    let limited = eventually("the rate limit refuses a call", || async {
        burst()
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .find(|status| status.message().contains("limits.calls_per_second"))
    });
    assert!(retry_hint(&limited.await).is_some());
    let flood = || {
        stream::iter(0..500)
            .map(|_| rogue.send("WorkerService/Escape", framed(&[])))
            .buffer_unordered(16)
    };
    assert!(
        flood()
            .all(async |status| status.code() == PermissionDenied)
            .await
    );
    rig.completed("honest").await;
    rogue.another_connection().await.unwrap().close();
    audited(&rig, "rogue", "refusal", "the count of the flood", |row| {
        row.subject == "flood"
    })
    .await;
    assert!(audit(&rig, "rogue", "refusal").await.len() < 400);

    let mut served = Vec::new();
    for _ in 0..12 {
        let Ok(channel) = rogue.another_connection().await else {
            continue;
        };
        let mut client = WorkerServiceClient::new(channel);
        let answer = within(
            "Status ends",
            client.status(rogue.request(StatusRequest {})),
        )
        .await;
        served
            .extend((!answer.is_err_and(|status| status.code() == Unavailable)).then_some(client));
    }
    assert!(
        (1..=7).contains(&served.len()),
        "{} connections were served beside the first",
        served.len()
    );
}
