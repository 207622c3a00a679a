//! Providers that fail, stall and stop short.

use futures_util::future::join_all;
use outrigger_protocol::control::{SessionRef, WatchRequest, event::Event};
use outrigger_tests::{
    model::{Api, Ending, Fault, Step, script},
    rig::within,
};

use super::Lab;

/// A call that leaves a line for each time that it runs.
fn counted() -> Step {
    Step::exec("echo ran >> count; cat count").saying("Counting now. ")
}

async fn ran_once(lab: &Lab, session: &str) {
    let results = lab.texts(session, "tool_result").await;
    assert!(
        results.len() == 1 && results[0].matches("ran").count() == 1,
        "{session}: {results:?}"
    );
}

async fn outcomes(lab: &Lab, session: &str) -> Vec<String> {
    lab.audited(session, "model")
        .await
        .into_iter()
        .map(|row| row.outcome)
        .collect()
}

/// Runs a session for each API and each case, all at once. The name makes each script its own.
async fn each<C: Copy + std::fmt::Debug>(cases: &[C], check: impl AsyncFn(String, Api, C)) {
    let all = Api::ALL.into_iter().flat_map(|api| {
        cases
            .iter()
            .enumerate()
            .map(move |(index, &case)| (api, index, case))
    });
    join_all(all.map(|(api, index, case)| check(format!("{}-{index}", api.word()), api, case)))
        .await;
}

#[tokio::test]
async fn a_stream_without_its_final_event_runs_no_tool_and_the_turn_is_retried_visibly() {
    let lab = Lab::serving("").await;
    each(
        &[
            Fault::ErrorEvent,
            Fault::NoFinalEvent,
            Fault::Cut,
            Fault::Garbage,
        ],
        async |name, api, fault| {
            lab.complete(
                &name,
                api,
                &script([counted().fail(fault, 1), Step::say(&name)]),
            )
            .await;
            ran_once(&lab, &name).await;
            assert_eq!(
                lab.texts(&name, "assistant").await,
                ["Counting now. ", &name]
            );
            assert_eq!(lab.texts(&name, "user").await.len(), 1);
            let notices = lab.texts(&name, "notice").await;
            assert!(
                notices.len() == 1 && notices[0].contains("Retrying (1 of 5)"),
                "{fault:?}: {notices:?}"
            );
        },
    )
    .await;
    lab.verify().await;
}

#[tokio::test]
async fn silence_and_pings_both_meet_the_stall_deadline() {
    let lab = Lab::serving("stall_deadline = '2s'").await;
    each(&[Fault::Stall, Fault::Pings], async |name, api, fault| {
        lab.complete(
            &name,
            api,
            &script([counted().fail(fault, 1), Step::say(&name)]),
        )
        .await;
        ran_once(&lab, &name).await;
        assert!(
            lab.texts(&name, "notice").await[0].contains("stall_deadline"),
            "{name}"
        );
    })
    .await;
    lab.model.wait_until_quiet().await;
    lab.verify().await;
}

#[tokio::test]
async fn a_failure_before_any_output_is_retried_within_the_call_as_an_attempt_of_its_own() {
    let lab = Lab::serving("").await;
    each(
        &[
            Fault::Status(529),
            Fault::Status(408),
            Fault::EarlyError,
            Fault::RetryAfter(1),
        ],
        async |name, api, fault| {
            lab.complete(&name, api, &script([Step::say(&name).fail(fault, 1)]))
                .await;
            assert_eq!(lab.texts(&name, "notice").await, [""; 0]);
            let outcomes = outcomes(&lab, &name).await;
            assert!(
                outcomes.len() == 2 && outcomes[0] != "ok" && outcomes[1] == "ok",
                "{outcomes:?}"
            );
            let sent: Vec<_> = lab
                .model
                .requests()
                .into_iter()
                .filter(|request| request.text().contains(&name))
                .collect();
            assert_eq!(sent[0].body, sent[1].body);
            // A lower bound, which a loaded machine cannot break.
            assert!(fault != Fault::RetryAfter(1) || sent[1].began - sent[0].began >= 1_000_000);
        },
    )
    .await;
    lab.verify().await;
}

#[tokio::test]
async fn retries_are_bounded_and_the_next_turn_works() {
    let lab = Lab::new("retries = 2").await;
    lab.configure("agent.turn_retries = 1");
    lab.serve().await;
    lab.start(
        "s",
        Api::Chat,
        &script([Step::say("never").fail(Fault::Status(503), 1000)]),
    )
    .await;
    let session = lab.settled("s").await;
    assert!(
        session.last_outcome == "failed" && session.last_error.contains("HTTP 503"),
        "{session:?}"
    );
    assert_eq!(lab.model.request_count(), 6);
    lab.turn("s", &script([Step::say("again")])).await;
    lab.verify().await;
}

#[tokio::test]
async fn a_lasting_failure_is_not_retried_and_names_its_cause_and_fix() {
    let lab = Lab::serving("").await;
    let cases = [
        (Fault::Status(401), "check the key"),
        (Fault::Quota, "add credit"),
        (Fault::Status(404), "check `models`"),
        (Fault::Status(400), "refused the request"),
        (Fault::RetryAfter(86_400), "asks for a wait of 1day"),
    ];
    each(&cases, async |name, api, (fault, words)| {
        lab.start(&name, api, &script([Step::say(&name).fail(fault, 1)]))
            .await;
        let session = lab.settled(&name).await;
        assert!(
            session.last_outcome == "failed" && session.last_error.contains(words),
            "{session:?}"
        );
        assert_eq!(outcomes(&lab, &name).await.len(), 1);
        lab.turn(&name, "again").await;
    })
    .await;
    lab.verify().await;
}

#[tokio::test]
async fn no_call_of_a_cut_or_refused_reply_runs() {
    let lab = Lab::serving("").await;
    each(
        &[(Ending::Length, "paused"), (Ending::Refusal, "failed")],
        async |name, api, (ending, outcome)| {
            lab.start(
                &name,
                api,
                &script([counted().thinking("a plan").ending(ending), counted()]),
            )
            .await;
            assert_eq!(lab.settled(&name).await.last_outcome, outcome);
            lab.turn(&name, "go on").await;
            ran_once(&lab, &name).await;
        },
    )
    .await;
    lab.verify().await;
}

#[tokio::test]
async fn a_paused_reply_is_sent_back_until_the_step_bound() {
    let lab = Lab::new("").await;
    lab.configure("agent.max_steps = 3");
    lab.serve().await;
    lab.start(
        "s",
        Api::Anthropic,
        &script([Step::default().ending(Ending::Pause).times(4)]),
    )
    .await;
    let session = lab.settled("s").await;
    assert!(
        session.last_outcome == "paused" && session.last_error.contains("agent.max_steps"),
        "{session:?}"
    );
    assert_eq!(lab.model.request_count(), 3);
    lab.turn("s", "go on").await;
    lab.verify().await;
}

#[tokio::test]
async fn a_reply_streams_to_watchers_and_a_cancel_hangs_up_on_the_provider() {
    let lab = Lab::serving("").await;
    for api in Api::ALL {
        let name = api.word();
        lab.start(
            name,
            api,
            &script([counted().gate(name).gate_midway("never")]),
        )
        .await;
        let watch = WatchRequest {
            session: name.into(),
            cursor: String::new(),
        };
        let mut events = lab.sessions().watch(watch).await.unwrap().into_inner();
        events.message().await.unwrap();
        lab.model.open_gate(name);
        let mut shown = String::new();
        while shown != "Counting now. " {
            for event in within("a delta", events.message())
                .await
                .unwrap()
                .unwrap()
                .events
            {
                if let Some(Event::Delta(delta)) = event.event {
                    shown += &delta.text;
                }
            }
        }
        lab.sessions()
            .cancel(SessionRef {
                session: name.into(),
            })
            .await
            .unwrap();
        lab.model.wait_until_quiet().await;
        assert_eq!(lab.settled(name).await.last_outcome, "cancelled");
        lab.turn(name, &script([counted()])).await;
        ran_once(&lab, name).await;
        assert_eq!(outcomes(&lab, name).await, ["cancelled", "ok", "ok"]);
    }
    lab.verify().await;
}

#[tokio::test]
async fn a_cancel_ends_the_wait_for_a_retry() {
    let lab = Lab::serving("").await;
    lab.start(
        "s",
        Api::Chat,
        &script([Step::say("late").fail(Fault::RetryAfter(3000), 1)]),
    )
    .await;
    lab.model.wait_for_requests(1).await;
    lab.sessions()
        .cancel(SessionRef {
            session: "s".into(),
        })
        .await
        .unwrap();
    lab.turn("s", &script([Step::say("now")])).await;
    lab.verify().await;
}

#[tokio::test]
async fn calls_over_the_limit_are_put_off_and_then_made() {
    let lab = Lab::new("").await;
    lab.configure("limits.max_model_calls = 1");
    lab.serve().await;
    lab.start("first", Api::Chat, &script([Step::say("one").gate("hold")]))
        .await;
    lab.model.reached("hold").await;
    lab.start("second", Api::Chat, "hello").await;
    lab.wait_for("second", "its turn is admitted", |session| {
        session.turn.is_some()
    })
    .await;
    assert_eq!(
        (lab.model.request_count(), lab.entries("second").await.len()),
        (1, 0)
    );
    lab.model.open_gate("hold");
    lab.completed("second").await;
    lab.verify().await;
}

#[tokio::test]
async fn a_reply_over_the_size_limit_fails_by_name() {
    let lab = Lab::new("").await;
    lab.configure("limits.max_reply_bytes = 10000");
    lab.serve().await;
    each(&[()], async |name, api, ()| {
        lab.start(
            &name,
            api,
            &script([Step::exec(Step::FILLER).filled(20_000)]),
        )
        .await;
        assert!(
            lab.settled(&name)
                .await
                .last_error
                .contains("max_reply_bytes")
        );
    })
    .await;
    lab.verify().await;
}
