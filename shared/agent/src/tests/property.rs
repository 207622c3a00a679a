//! Random turns on a paused clock, with slow and stuck requests, stopped in every way at any
//! moment.

use std::{collections::HashSet, time::Duration};

use fastrand::Rng;
use outrigger_protocol::worker::{
    ToolCall, ToolOutcome, live_event::Event, order::Order, terminal::Reason,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    bench::{AgentBench, call, exec, outcomes},
    fake::{BackendCall, FOREVER, FakeGatewayState, RoundTrip},
};
use crate::stop::CANCEL_GRACE;

const SEEDS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Interruption {
    Cancel,
    Drain,
    DrainThenCancel,
    Fence,
}

impl Interruption {
    const ALL: [Self; 4] = [
        Self::Cancel,
        Self::Drain,
        Self::DrainThenCancel,
        Self::Fence,
    ];

    fn cancels(self) -> bool {
        matches!(self, Self::Cancel | Self::DrainThenCancel)
    }
}

#[tokio::test(start_paused = true)]
async fn however_a_run_is_stopped_each_call_runs_at_most_once_and_gets_one_result() {
    let mut reasons = HashSet::new();
    for seed in 0..SEEDS {
        let reason = tokio::spawn(play(Rng::with_seed(seed))).await;
        reasons.insert(reason.unwrap_or_else(|_| panic!("seed {seed} failed")));
    }
    assert_eq!(
        reasons,
        [Reason::Ended, Reason::Cancelled, Reason::Drained].into()
    );
}

fn any_call(rng: &mut Rng) -> ToolCall {
    match rng.usize(..3) {
        // A command is refused after a while, so it is a slow call that needs no real time.
        0 => exec("refused"),
        1 => call("publish", json!({})),
        _ => call("nothing", json!({})),
    }
}

/// How long a request or an answer is on its way.
fn any_delay(rng: &mut Rng, may_stick: bool) -> Duration {
    if may_stick && rng.u8(..12) == 0 {
        FOREVER
    } else {
        Duration::from_millis(rng.u64(..200))
    }
}

fn model_calls(state: &FakeGatewayState) -> usize {
    let sent = state.sent.iter();
    sent.filter(|(kind, _)| *kind == BackendCall::Infer).count()
}

/// The ids of the calls that were started.
fn started_calls(events: &[Event]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|event| match event {
            Event::ToolStart(id) => Some(id.as_str()),
            _ => None,
        })
        .collect()
}

/// Plays one random turn, checks it, and gives the reason why it ended.
async fn play(mut rng: Rng) -> Reason {
    let interruption = rng.choice(Interruption::ALL).unwrap();
    let may_stick = interruption.cancels() && rng.bool();
    let mut link = rng.fork();
    let mut bench = AgentBench::new();
    bench.state().refusal = Some("no".into());
    bench.state().delays = Some(Box::new(move |_| RoundTrip {
        request: any_delay(&mut link, may_stick),
        answer: any_delay(&mut link, may_stick),
    }));
    let replies: Vec<Vec<_>> = (0..4)
        .map(|_| (0..rng.usize(..5)).map(|_| any_call(&mut rng)).collect())
        .collect();
    let run = bench.start(replies).await;
    sleep(Duration::from_millis(rng.u64(..2000))).await;

    let model_calls_before = model_calls(&bench.state());
    match interruption {
        Interruption::Drain => bench.order(Order::Drain(run.clone())).await,
        Interruption::DrainThenCancel => {
            bench.order(Order::Drain(run.clone())).await;
            sleep(Duration::from_millis(rng.u64(..300))).await;
        }
        Interruption::Fence => bench.state().is_fenced = true,
        Interruption::Cancel => {}
    }
    let stopped_at = Instant::now();
    let events_before = bench.state().events.len();
    let sent_before = bench.state().sent.len();
    if interruption.cancels() {
        bench.order(Order::Cancel(run.clone())).await;
    }
    // A repeated StartTurn must change nothing.
    bench.order(bench.start_order(&run)).await;

    let terminal = bench.terminal().await;
    let took = stopped_at.elapsed();
    let stored_at_terminal = bench.state().results.len();
    assert_eq!(terminal.scope, Some(run));
    sleep(Duration::from_secs(10)).await;
    assert_eq!(bench.close().await, [""; 0], "there is one Terminal");

    let state = bench.state();
    assert_eq!(state.violations, [""; 0]);
    assert_eq!(state.results.len(), stored_at_terminal);
    assert_nothing_ran_twice(&state);

    if interruption.cancels() {
        assert!(took <= CANCEL_GRACE, "{took:?}");
        let started_later = started_calls(&state.events[events_before..]);
        assert_eq!(started_later, [""; 0], "nothing starts after a cancel");
    } else {
        assert!(!outcomes(&state.results).contains(&ToolOutcome::Cancelled));
    }

    if interruption == Interruption::Fence {
        assert_eq!(terminal.reason(), Reason::Ended);
        let sent_later = state.sent[sent_before..].iter();
        let writes = sent_later.filter(|(kind, _)| *kind != BackendCall::Approve);
        assert!(writes.count() <= 1, "the first refusal ends the run");
    } else {
        let new_model_calls = model_calls(&state) - model_calls_before;
        assert_eq!(new_model_calls, 0, "a stopped run asks for no new reply");
        assert!(
            may_stick || state.open.is_empty(),
            "every call has its result"
        );
    }
    terminal.reason()
}

fn assert_nothing_ran_twice(state: &FakeGatewayState) {
    let started = started_calls(&state.events);
    let distinct: HashSet<_> = started.iter().collect();
    assert_eq!(distinct.len(), started.len(), "nothing runs twice");
}
