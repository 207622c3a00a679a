//! Resuming and credit, seen frame by frame.

use outrigger_protocol::{
    credit::cost,
    worker::{
        CommitTranscriptRequest, CreditGrant, InferRequest, InferResponse, StreamKind,
        infer_response::Frame, report, session_service_client::SessionServiceClient,
    },
};
use outrigger_tests::{
    model::{Step, script},
    rig::within,
};
use tonic::Streaming;

use super::impostor::{Impostor, result_of, rig_with, scope, step, tool_result};

const WINDOW: u64 = 64 << 10;
const REPLY_BYTES: usize = 150_000;

/// Reads deltas until they hold this much text. Gives the text and its cost.
async fn deltas(frames: &mut Streaming<InferResponse>, bytes: usize) -> (Vec<u8>, u64) {
    let mut text = Vec::new();
    let mut spent = 0;
    while text.len() < bytes {
        let response = within("a delta comes", frames.message())
            .await
            .unwrap()
            .unwrap();
        spent += cost(&response);
        let Some(Frame::Delta(piece)) = response.frame else {
            panic!("the call ended early")
        };
        text.extend(piece);
    }
    (text, spent)
}

#[tokio::test]
async fn deltas_keep_to_their_credit_and_resume_and_the_result_waits_for_neither() {
    let (rig, _sshd) = rig_with(&format!("limits.credit_window = {WINDOW}")).await;
    let (worker, mut link) = Impostor::start(&rig, "s").await;
    let reply = Step::say(format!("start {} end", Step::FILLER))
        .filled(REPLY_BYTES)
        .gate_midway("end");
    rig.send(
        "s",
        &script([reply.calling(Step::exec("true")), Step::say("done")]),
    )
    .await;
    let turn = link.next_turn().await;
    let request = step(&turn, 1, turn.leaf, vec![]);
    let asked = rig.model.request_count();

    let mut starved = worker.open_infer(request.clone()).await.unwrap();
    let (head, mut spent) = deltas(&mut starved, 1000).await;
    let resumed = InferRequest {
        resume_offset: head.len() as u64,
        ..request.clone()
    };
    let mut fed = worker.open_infer(resumed).await.unwrap();
    link.report(report::Report::Credit(CreditGrant {
        stream_id: worker.last_stream(),
        total_bytes: 1 << 20,
    }))
    .await;
    let (tail, _) = deltas(&mut fed, REPLY_BYTES + "start  end".len() - head.len()).await;

    rig.model.open_gate("end");
    let result = result_of(fed).await;
    let last = loop {
        let response = within("a frame comes", starved.message())
            .await
            .unwrap()
            .unwrap();
        match response.frame {
            Some(Frame::Delta(_)) => spent += cost(&response),
            other => break other,
        }
    };
    assert!(spent <= WINDOW, "{spent} bytes came on credit for {WINDOW}");
    assert_eq!(last, Some(Frame::Result(result.clone())));
    assert_eq!(worker.infer(request).await, result);
    assert_eq!(rig.model.request_count(), asked + 1);
    assert!(rig.entries("s").await.pop().unwrap().text.as_bytes() == [head, tail].concat());

    let appends = vec![tool_result(&result.calls[0].id, "once")];
    let batch = CommitTranscriptRequest {
        scope: Some(scope(&turn, StreamKind::Transcript, 1)),
        base_leaf: result.leaf,
        appends,
    };
    let mut client = SessionServiceClient::new(worker.channel.clone());
    let first = client
        .commit_transcript(worker.request(batch.clone()))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        client
            .commit_transcript(worker.request(batch))
            .await
            .unwrap()
            .into_inner(),
        first
    );
    assert_eq!(rig.tool_results("s").await.len(), 1);
}
