//! Random turns on a paused clock, with slow and stuck requests, stopped in every way at any moment.

use std::{collections::HashSet, time::Duration};

use fastrand::Rng;
use outrigger_protocol::worker::{
    ToolCall, ToolOutcome, live_event::Event, order::Order, terminal::Reason,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    bench::{Bench, call, exec},
    fake::{FOREVER, Rpc},
};
use crate::stop::CANCEL_GRACE;

const SEEDS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Upset {
    Cancel,
    Drain,
    DrainThenCancel,
    Fence,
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
    // A command is refused after a while, so it is a slow call that needs no real time.
    [
        exec("refused"),
        call("publish", json!({})),
        call("nothing", json!({})),
    ][rng.usize(..3)]
    .clone()
}

async fn play(mut rng: Rng) -> Reason {
    let upset = rng
        .choice([
            Upset::Cancel,
            Upset::Drain,
            Upset::DrainThenCancel,
            Upset::Fence,
        ])
        .unwrap();
    let cancels = matches!(upset, Upset::Cancel | Upset::DrainThenCancel);
    let sticks = cancels && rng.bool();
    let mut link = rng.fork();
    let mut bench = Bench::new();
    bench.state().refusal = Some("no".into());
    bench.state().delays = Some(Box::new(move |_| {
        let mut leg = || {
            if sticks && link.u8(..12) == 0 {
                FOREVER
            } else {
                Duration::from_millis(link.u64(..200))
            }
        };
        (leg(), leg())
    }));
    let replies: Vec<Vec<_>> = (0..4)
        .map(|_| (0..rng.usize(..5)).map(|_| any_call(&mut rng)).collect())
        .collect();
    let run = bench.start(replies).await;
    sleep(Duration::from_millis(rng.u64(..2000))).await;

    let model_calls = |bench: &Bench| {
        bench
            .state()
            .sent
            .iter()
            .filter(|(rpc, _)| *rpc == Rpc::Infer)
            .count()
    };
    let calls_before = model_calls(&bench);
    match upset {
        Upset::Drain | Upset::DrainThenCancel => bench.order(Order::Drain(run.clone())).await,
        Upset::Fence => bench.state().fenced = true,
        Upset::Cancel => {}
    }
    if upset == Upset::DrainThenCancel {
        sleep(Duration::from_millis(rng.u64(..300))).await;
    }
    let (stopped_at, events_before, sent_before) = {
        let state = bench.state();
        (Instant::now(), state.events.len(), state.sent.len())
    };
    if cancels {
        bench.order(Order::Cancel(run.clone())).await;
    }
    bench.order(bench.start_order(&run)).await;
    let terminal = bench.terminal().await;
    let took = stopped_at.elapsed();
    let stored_at_terminal = bench.state().results.len();
    assert_eq!(terminal.scope, Some(run));
    sleep(Duration::from_secs(10)).await;
    assert_eq!(bench.close().await, [""; 0], "there is one Terminal");
    assert!(
        upset == Upset::Fence || model_calls(&bench) == calls_before,
        "a stopped run asks for no new reply"
    );

    let state = bench.state();
    let started = |events: &[Event]| -> Vec<String> {
        events
            .iter()
            .filter_map(|event| {
                if let Event::ToolStart(id) = event {
                    Some(id.clone())
                } else {
                    None
                }
            })
            .collect()
    };
    let ran = started(&state.events);
    assert_eq!(state.refused, [""; 0]);
    assert_eq!(state.results.len(), stored_at_terminal);
    assert_eq!(
        ran.iter().collect::<HashSet<_>>().len(),
        ran.len(),
        "nothing runs twice"
    );
    assert!(
        sticks || upset == Upset::Fence || state.open.is_empty(),
        "every call has its result"
    );
    if cancels {
        assert!(took <= CANCEL_GRACE, "{took:?}");
        assert_eq!(
            started(&state.events[events_before..]),
            [""; 0],
            "nothing starts after a cancel"
        );
    } else {
        assert!(
            state
                .results
                .iter()
                .all(|result| result.outcome() != ToolOutcome::Cancelled)
        );
    }
    if upset == Upset::Fence {
        assert_eq!(terminal.reason(), Reason::Ended);
        let writes = state.sent[sent_before..]
            .iter()
            .filter(|(rpc, _)| *rpc != Rpc::Approve);
        assert!(writes.count() <= 1, "the first refusal ends the run");
    }
    terminal.reason()
}
