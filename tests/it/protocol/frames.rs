//! A property over arbitrary sequences of frames: each call ends with a documented code, and nothing is harmed.

use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream;
use outrigger_protocol::worker::{
    Append, CallRequest, CancelRequest, Closed, CommitTranscriptRequest, CreditGrant, Heartbeat,
    InferRequest, LiveEvent, PublishEventsRequest, Report, Resume, Scope, Span, Spans,
    StatusRequest, StatusResponse, StreamKind, Terminal, append, live_event, report,
};
use outrigger_tests::model::{Step, script};
use prost::Message;
use tonic::Code;

use super::impostor::{Impostor, PROFILE, field, framed, rig_with, tool_result};

const SEEDS: u64 = 6;
const CALLS: usize = 150;

/// Makes requests that are mostly right, so that they get deep before they go wrong.
struct Maker {
    rng: Rng,
    now: StatusResponse,
    call_id: String,
    other_session: String,
}

impl Maker {
    fn near(&mut self, right: u64) -> u64 {
        match self.rng.u8(..24) {
            0 => 0,
            1 => u64::MAX,
            2 => right.wrapping_sub(1),
            3 => right + 1,
            _ => right,
        }
    }

    fn text(&mut self, right: &str) -> String {
        match self.rng.u8(..24) {
            0 => String::new(),
            1 => self.other_session.clone(),
            2 => "\u{1b}[2J\0é".repeat(self.rng.usize(..500)),
            _ => right.into(),
        }
    }

    fn scope(&mut self, kind: StreamKind, seq: u64) -> Option<Scope> {
        let now = self.now.clone();
        let scope = Scope {
            session_id: self.text(&now.session_id),
            lifecycle_revision: self.near(now.lifecycle_revision),
            run_id: self.text(&now.run_id),
            owner_epoch: self.near(now.owner_epoch),
            stream_kind: self.near(kind as u64) as i32,
            seq: self.near(seq),
        };
        if self.rng.u8(..24) > 0 {
            Some(scope)
        } else {
            None
        }
    }

    fn appends(&mut self) -> Vec<Append> {
        let call_id = self.call_id.clone();
        let append = |maker: &mut Self| match maker.rng.u8(..8) {
            0 => Append::default(),
            1 => Append {
                append: Some(append::Append::Note(maker.text("a note"))),
            },
            _ => tool_result(&maker.text(&call_id), &maker.text("output")),
        };
        (0..self.near(1).min(3)).map(|_| append(self)).collect()
    }

    fn report(&mut self) -> Report {
        let span = Span {
            traceparent: self.text(""),
            duration_us: self.near(5),
            ..Span::default()
        };
        let report = match self.rng.u8(..12) {
            0 => None,
            1 => Some(report::Report::Resume(Resume::default())),
            2 => Some(report::Report::Closed(Closed {
                ended_processes: vec![self.text("sleep")],
            })),
            3 => Some(report::Report::Spans(Spans {
                spans: vec![span; self.rng.usize(..80)],
            })),
            4 | 5 => Some(report::Report::Credit(CreditGrant {
                stream_id: self.near(1),
                total_bytes: self.near(9),
            })),
            6 => {
                let scope = self.scope(StreamKind::Unspecified, 0);
                let reason = self.rng.i32(..6);
                Some(report::Report::Terminal(Terminal {
                    scope,
                    reason: reason.rem_euclid(6),
                    error: self.text("no"),
                }))
            }
            _ => Some(report::Report::Heartbeat(Heartbeat {})),
        };
        Report { report }
    }

    fn call(&mut self) -> (&'static str, Vec<Vec<u8>>) {
        let now = self.now.clone();
        let call_id = self.call_id.clone();
        let base_leaf = self.near(now.leaf);
        let appends = self.appends();
        match self.rng.u8(..9) {
            0 | 1 => {
                let scope = self.scope(StreamKind::Transcript, now.transcript_seq + 1);
                let request = CommitTranscriptRequest {
                    scope,
                    base_leaf,
                    appends,
                };
                (
                    "SessionService/CommitTranscript",
                    vec![request.encode_to_vec()],
                )
            }
            2..5 => {
                let scope = self.scope(StreamKind::Inference, now.inference_seq + 1);
                let model = self.text("lab/coder");
                let appends = if self.rng.bool() { appends } else { vec![] };
                let request = InferRequest {
                    mcp_listings: None,
                    scope,
                    base_leaf,
                    appends,
                    model,
                    resume_offset: self.near(0),
                    options: None,
                };
                ("InferenceService/Infer", vec![request.encode_to_vec()])
            }
            5 => {
                let event = LiveEvent {
                    event: Some(live_event::Event::ToolStart(self.text(&call_id))),
                };
                let batch = |index| {
                    let scope =
                        self.scope(StreamKind::Events, now.events_seq.saturating_add(index));
                    PublishEventsRequest {
                        scope,
                        events: vec![event.clone(); self.rng.usize(..3)],
                    }
                    .encode_to_vec()
                };
                ("SessionService/PublishEvents", (1..4).map(batch).collect())
            }
            6 => {
                let resume = Resume {
                    running: self.scope(StreamKind::Unspecified, 0),
                };
                let first = Report {
                    report: Some(report::Report::Resume(resume)),
                };
                let reports = [first, self.report(), self.report(), self.report()];
                (
                    "WorkerService/Attach",
                    reports.iter().map(Message::encode_to_vec).collect(),
                )
            }
            7 => {
                let request = CancelRequest {
                    scope: self.scope(StreamKind::Inference, now.inference_seq),
                };
                ("InferenceService/Cancel", vec![request.encode_to_vec()])
            }
            _ => {
                let request = CallRequest {
                    scope: self.scope(StreamKind::GatewayTool, 1),
                    call_id: self.text(&call_id),
                };
                ("GatewayToolService/Call", vec![request.encode_to_vec()])
            }
        }
    }

    /// Frames the messages, sometimes spoils them, and cuts them at random.
    fn wire(&mut self, mut messages: Vec<Vec<u8>>) -> Vec<Bytes> {
        let rng = &mut self.rng;
        match rng.u8(..16) {
            0 => messages[0].extend(field(rng.u32(1..20), b"extra")),
            1 => messages.push(messages[0].clone()),
            2 => rng.shuffle(&mut messages),
            _ => {}
        }
        let mut bytes = messages
            .iter()
            .map(|message| framed(message))
            .collect::<Vec<_>>()
            .concat();
        let at = rng.usize(..bytes.len());
        match rng.u8(..16) {
            0 | 1 => bytes[at] = rng.u8(..),
            2 => bytes.truncate(at),
            3 => rng.fill(&mut bytes),
            _ => {}
        }
        let mut bytes = Bytes::from(bytes);
        vec![bytes.split_to(rng.usize(..=bytes.len())), bytes]
    }
}

#[tokio::test]
async fn no_sequence_of_frames_harms_the_gateway_or_a_transcript() {
    let (rig, _sshd) = rig_with("agent.turn_retries = 1000\ntiming.cancel_grace = '50ms'").await;
    let bystander = rig
        .run(
            "bystander",
            &rig.plain_project("bystander"),
            PROFILE,
            &script([Step::say("hi")]),
        )
        .await;
    let untouched = rig.entries("bystander").await;
    let (rogue, mut link) = Impostor::start(&rig, "rogue").await;
    let _reading =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move { link.ending().await }));
    let mut accepted = 0;
    let mut refused = 0;

    for seed in 0..SEEDS {
        rig.send(
            "rogue",
            &script([Step::exec("true").times(CALLS), Step::say("done")]),
        )
        .await;
        let (now, call_id) = Default::default();
        let mut maker = Maker {
            rng: Rng::with_seed(seed),
            now,
            call_id,
            other_session: bystander.id.clone(),
        };
        for index in 0..CALLS {
            let now = rogue
                .worker()
                .status(rogue.request(StatusRequest {}))
                .await
                .unwrap()
                .into_inner();
            if std::mem::replace(&mut maker.now, now).leaf != maker.now.leaf {
                let calls = rig
                    .entries("rogue")
                    .await
                    .into_iter()
                    .flat_map(|entry| entry.calls);
                maker.call_id = calls.last().map(|call| call.id).unwrap_or_default();
            }
            let (rpc, messages) = maker.call();
            let status = rogue
                .send_as(
                    &rogue.handover.credential,
                    rpc,
                    stream::iter(maker.wire(messages)),
                )
                .await;
            match status.code() {
                Code::Ok => accepted += 1,
                Code::InvalidArgument
                | Code::OutOfRange
                | Code::PermissionDenied
                | Code::Aborted
                | Code::FailedPrecondition
                | Code::ResourceExhausted => refused += 1,
                _ => panic!("seed {seed}, call {index}: {rpc} ended with {status:?}"),
            }
        }
        rig.cli(["cancel", "rogue"]).await.ok();
        rig.settled("rogue").await;
        let entries = rig.entries("rogue").await;
        let calls = entries
            .iter()
            .flat_map(|entry| &entry.calls)
            .map(|call| &call.id);
        let results = entries
            .iter()
            .filter(|entry| entry.kind == "tool_result")
            .map(|entry| &entry.call_id);
        assert!(
            calls.eq(results),
            "seed {seed}: calls and results do not pair up"
        );
        assert_eq!(rig.model.violations(), [""; 0], "seed {seed}");
        assert!(!rig.log().contains("panicked"), "seed {seed}");
    }
    assert!(
        accepted > 100 && refused > 100,
        "{accepted} accepted and {refused} refused is too lopsided to show much"
    );
    assert!(
        rig.tool_results("rogue")
            .await
            .iter()
            .any(|result| result.text == "output")
    );
    assert_eq!(rig.entries("bystander").await, untouched);
    rig.turn(
        "bystander",
        &script([Step::exec("true"), Step::say("still here")]),
    )
    .await;
}
