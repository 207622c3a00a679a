//! What the loop sends, and how it follows orders.

use std::time::Duration;

use outrigger_protocol::worker::{
    Scope, ToolCall,
    ToolOutcome::{Cancelled, Denied, Error, Ok},
    infer_result::Next,
    live_event::Event,
    order::Order,
    terminal::Reason,
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    bench::{AgentBench, assert_has, call, exec, outcomes, png},
    fake::{BackendCall, FOREVER, FROM_GATEWAY, FakeGatewayState, RoundTrip},
};
use crate::{tool_names, tool_specs};

const WAIT_FOR_GO: &str = "echo waiting; until [ -e go ]; do sleep 0.02; done";

/// A call that is answered with no I/O, for tests on a paused clock.
fn instant() -> ToolCall {
    call("nothing", json!({}))
}

fn has_output(state: &FakeGatewayState) -> bool {
    state
        .events
        .iter()
        .any(|event| matches!(event, Event::ToolOutput(_)))
}

/// Delays the requests of one kind, apart from the first `spared`.
fn delay(bench: &AgentBench, slow: BackendCall, mut spared: usize, trip: RoundTrip) {
    bench.state().delays = Some(Box::new(move |kind| {
        if kind != slow {
            return RoundTrip::default();
        }
        if spared > 0 {
            spared -= 1;
            return RoundTrip::default();
        }
        trip
    }));
}

#[tokio::test(start_paused = true)]
async fn results_ride_on_the_next_model_call() {
    let mut bench = AgentBench::new();
    bench
        .start([vec![instant(), instant()], vec![], vec![instant()]])
        .await;
    assert_eq!(bench.ends(Reason::Ended).await.len(), 3);
    let state = bench.state();
    assert_eq!(
        state.sent,
        [
            (BackendCall::Infer, 0),
            (BackendCall::Infer, 2),
            (BackendCall::Infer, 0),
            (BackendCall::Infer, 1)
        ]
    );
    assert_eq!(
        state.events[..2],
        [
            Event::ToolStart("call-1-0".into()),
            Event::ToolEnd("call-1-0".into())
        ]
    );
    assert_eq!(
        state
            .spans
            .iter()
            .map(|span| (&*span.traceparent, span.outcome()))
            .collect::<Vec<_>>(),
        [("trace", Error); 3]
    );
    assert_eq!(bench.agent.running(), None);
}

#[tokio::test]
async fn a_finished_result_is_stored_while_a_later_call_is_slow() {
    let mut bench = AgentBench::new();
    let run = bench
        .start([vec![exec("echo first"), exec(WAIT_FOR_GO)]])
        .await;
    bench.until(|state| state.results.len() == 1).await;
    assert_eq!(bench.agent.running(), Some(run));
    bench.write("go", "");
    assert_eq!(outcomes(&bench.ends(Reason::Ended).await), [Ok, Ok]);
}

#[tokio::test(start_paused = true)]
async fn earlier_results_are_stored_before_a_gateway_tool() {
    let mut bench = AgentBench::new();
    bench
        .start([vec![
            instant(),
            call("publish", json!({})),
            call("publish", json!({})),
            instant(),
        ]])
        .await;
    assert_eq!(bench.ends(Reason::Ended).await[1].text, FROM_GATEWAY);
    let expected = [
        (BackendCall::Infer, 0),
        (BackendCall::Commit, 1),
        (BackendCall::GatewayTool, 0),
        (BackendCall::GatewayTool, 0),
        (BackendCall::Infer, 1),
    ];
    assert_eq!(bench.state().sent, expected);
}

#[tokio::test]
async fn no_batch_nears_the_message_limit() {
    let mut bench = AgentBench::new();
    bench.write("big.png", png(10, 10, 3_700_000));
    bench
        .start([vec![call("read", json!({"path": "big.png"})); 7]])
        .await;
    assert_eq!(outcomes(&bench.ends(Reason::Ended).await), [Ok; 7]);
    assert!(bench.state().largest_batch < 8_000_000);
}

#[tokio::test]
async fn a_low_message_limit_splits_the_batch_and_costs_only_the_image() {
    let mut bench = AgentBench::new();
    bench.state().message_limit = Some(256 << 10);
    bench.write("big.png", png(10, 10, 300_000));
    bench.write(
        "long.txt",
        "some words on a line, and then some more\n".repeat(2000),
    );
    let mut calls = vec![call("read", json!({"path": "long.txt"})); 7];
    calls[6] = call("read", json!({"path": "big.png"}));
    bench.start([calls]).await;
    let results = bench.ends(Reason::Ended).await;
    assert_eq!(outcomes(&results), [Ok, Ok, Ok, Ok, Ok, Ok, Error]);
    assert_has(&results[6].text, "max_message_bytes");
}

#[tokio::test]
async fn cancel_gives_each_open_call_one_result() {
    let mut bench = AgentBench::new();
    let run = bench
        .start([vec![
            exec("true"),
            exec(WAIT_FOR_GO),
            exec("touch ran"),
            call("publish", json!({})),
        ]])
        .await;
    bench.until(has_output).await;
    bench.order(Order::Cancel(run)).await;
    let results = bench.ends(Reason::Cancelled).await;
    assert_eq!(outcomes(&results), [Ok, Cancelled, Cancelled, Cancelled]);
    assert!(
        results[1].text.starts_with("waiting\n") && results[1].text.ends_with("killed part way.]")
    );
    assert_has(&results[2].text, "Not run");
    assert!(!bench.path("ran").exists());
    assert_eq!(bench.close().await, [""; 0]);
}

#[tokio::test]
async fn drain_finishes_the_open_calls_and_asks_for_no_more() {
    let mut bench = AgentBench::new();
    let run = bench
        .start([
            vec![exec(WAIT_FOR_GO), exec("true")],
            vec![exec("touch ran")],
        ])
        .await;
    bench.until(has_output).await;
    bench.order(Order::Drain(run)).await;
    bench.write("go", "");
    assert_eq!(outcomes(&bench.ends(Reason::Drained).await), [Ok, Ok]);
    let state = bench.state();
    assert_eq!(
        (state.replies.len(), state.flushed),
        (1, state.events.len())
    );
}

#[tokio::test(start_paused = true)]
async fn the_gateway_can_drain_a_run_in_its_answer() {
    let mut bench = AgentBench::new();
    bench.state().final_answer = Next::Drain;
    bench.start([vec![instant()]]).await;
    assert_eq!(bench.ends(Reason::Drained).await.len(), 1);
    assert_eq!(bench.state().flushed, 2);
}

#[tokio::test]
async fn fencing_ends_a_running_command_at_once() {
    let mut bench = AgentBench::new();
    delay(
        &bench,
        BackendCall::Commit,
        0,
        RoundTrip::slow_request(Duration::from_millis(1)),
    );
    bench
        .start([vec![instant(), exec(WAIT_FOR_GO), exec("touch ran")]])
        .await;
    bench.until(|state| !state.open.is_empty()).await;
    bench.state().is_fenced = true;
    assert_eq!(bench.ends(Reason::Ended).await, []);
    assert!(!bench.path("ran").exists());
    assert_eq!(bench.close().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn cancel_rescues_results_from_a_model_call_that_was_never_admitted() {
    let mut bench = AgentBench::new();
    delay(
        &bench,
        BackendCall::Infer,
        1,
        RoundTrip::slow_request(FOREVER),
    );
    let run = bench.start([vec![instant()]]).await;
    bench.until(|state| state.sent.len() == 2).await;
    bench.order(Order::Cancel(run)).await;
    assert_eq!(outcomes(&bench.ends(Reason::Cancelled).await), [Error]);
    assert_eq!(bench.state().cancelled_inferences, [2]);
}

#[tokio::test(start_paused = true)]
async fn calls_of_a_reply_that_crosses_a_cancel_get_results_and_do_not_run() {
    let mut bench = AgentBench::new();
    delay(
        &bench,
        BackendCall::Infer,
        1,
        RoundTrip::slow_answer(Duration::from_millis(500)),
    );
    let run = bench.start([vec![instant()], vec![exec("true")]]).await;
    bench.until(|state| state.replies.is_empty()).await;
    bench.order(Order::Cancel(run)).await;
    assert_eq!(
        outcomes(&bench.ends(Reason::Cancelled).await),
        [Error, Cancelled]
    );
    assert_eq!(bench.state().approval_requests, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_run_does_not_wait_for_a_stuck_backend() {
    for stuck in [
        BackendCall::Infer,
        BackendCall::Commit,
        BackendCall::GatewayTool,
        BackendCall::Approve,
    ] {
        let mut bench = AgentBench::new();
        delay(&bench, stuck, 0, RoundTrip::slow_request(FOREVER));
        let old = bench
            .start([vec![instant(), call("publish", json!({})), exec("true")]])
            .await;
        bench
            .until(|state| state.sent.iter().any(|(rpc, _)| *rpc == stuck))
            .await;
        bench.state().delays = None;
        let paused_at = Instant::now();
        let new = bench.start([vec![instant()]]).await;
        assert_eq!(bench.terminal().await.scope, Some(old));
        assert_eq!(bench.terminal().await.scope, Some(new));
        assert_eq!(Instant::now(), paused_at, "{stuck:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_starts_once_in_an_epoch() {
    let mut bench = AgentBench::new();
    let run = bench.start([vec![instant()]]).await;
    bench.order(bench.start_order(&run)).await;
    bench.ends(Reason::Ended).await;
    bench.order(bench.start_order(&run)).await;
    bench.order(Order::Cancel(run.clone())).await;
    bench.state().cursors = [0; 5];
    let moved = Scope {
        owner_epoch: 2,
        ..run
    };
    bench.order(bench.start_order(&moved)).await;
    assert_eq!(bench.terminal().await.scope, Some(moved));
    assert_eq!(bench.close().await, [""; 0]);
    assert_eq!(bench.state().sent.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_run_cancelled_before_its_start_is_reported_and_never_starts() {
    let mut bench = AgentBench::new();
    let run = Scope {
        run_id: "lost".into(),
        owner_epoch: 1,
        ..Scope::default()
    };
    bench.order(Order::Cancel(run.clone())).await;
    bench.order(bench.start_order(&run)).await;
    bench.ends(Reason::Cancelled).await;
    bench.close().await;
    assert_eq!(bench.state().sent, []);
}

#[tokio::test(start_paused = true)]
async fn a_failed_model_call_names_the_cause_and_keeps_the_results() {
    let mut bench = AgentBench::new();
    delay(
        &bench,
        BackendCall::Infer,
        1,
        RoundTrip::slow_request(Duration::from_secs(1)),
    );
    bench.start([vec![instant()]]).await;
    bench.until(|state| state.sent.len() == 2).await;
    bench.state().broken = Some(BackendCall::Infer);
    let terminal = bench.terminal().await;
    assert_eq!(
        (terminal.reason(), &*terminal.error),
        (Reason::Failed, "cannot call the model: broken")
    );
    assert_eq!(bench.state().results.len(), 1);
}

#[tokio::test]
async fn a_refused_command_does_not_run_and_file_tools_do_not_ask() {
    let mut bench = AgentBench::new();
    bench.state().refusal = Some("The operator said no.".into());
    bench
        .start([vec![
            exec("touch ran"),
            call("write", json!({"path": "a", "content": ""})),
        ]])
        .await;
    let results = bench.ends(Reason::Ended).await;
    assert_eq!(
        (outcomes(&results), &*results[0].text),
        (vec![Denied, Ok], "The operator said no.")
    );
    assert_eq!(bench.state().approval_requests, ["touch ran"]);
    assert!(!bench.path("ran").exists());
}

#[tokio::test]
async fn bad_calls_are_told_what_is_wrong() {
    let mut bench = AgentBench::new();
    let cases = [
        ("exec", "", "missing field `command`"),
        ("exec", r#"{"command": "ls"#, "EOF while parsing"),
        ("exec", r#"["ls", 1, false]"#, "must be a JSON object"),
        (
            "exec",
            r#"{"command": "ls", "timeout": 5}"#,
            "unknown field `timeout`, expected one of `command`",
        ),
        (
            "exec",
            r#"{"command": "ls", "timeout_secs": 18446744073709551615}"#,
            "at most 86400",
        ),
        ("exec", r#"{"command": "a\u0000b"}"#, "NUL"),
        (
            "exec",
            &json!({"command": "x".repeat(200_000)}).to_string(),
            "Put it in a file",
        ),
        ("process", r#"{"action": "stop"}"#, "expected one of `list`"),
        (
            "process",
            r#"{"action": "kill", "id": "1"}"#,
            "No command has the id 1",
        ),
        (
            "read",
            &json!({"path": "x".repeat(1 << 20)}).to_string(),
            "over 4096 bytes",
        ),
        ("bash", "{}", "are exec, process, read"),
    ];
    for (name, arguments, expected) in cases {
        bench
            .start([vec![ToolCall {
                arguments: arguments.into(),
                ..call(name, json!(0))
            }]])
            .await;
        let results = bench.ends(Reason::Ended).await;
        assert!(outcomes(&results) == [Error] && results[0].text.len() < 1000);
        assert_has(&results[0].text, expected);
    }
    assert_eq!(bench.state().approval_requests, [""; 0]);
}

#[tokio::test]
async fn each_schema_lists_exactly_the_fields_that_its_tool_takes() {
    let mut bench = AgentBench::new();
    assert_eq!(
        tool_specs("gpt-6")
            .iter()
            .map(|spec| spec.name)
            .collect::<Vec<_>>(),
        tool_names().collect::<Vec<_>>()
    );
    for spec in tool_specs("gpt-6") {
        let refusal = bench.error(spec.name, json!({"?": 0})).await;
        // The refusal quotes the unknown field, and then each field that the tool takes.
        let aliases = [
            "file_path",
            "old_string",
            "new_string",
            "cwd",
            "run_in_background",
            "patch",
        ];
        let mut taken: Vec<_> = refusal
            .split('`')
            .skip(3)
            .step_by(2)
            .filter(|name| !aliases.contains(name))
            .collect();
        let mut listed: Vec<_> = spec.schema["properties"]
            .as_object()
            .unwrap()
            .keys()
            .collect();
        taken.sort();
        listed.sort();
        assert_eq!(taken, listed);
    }
}
