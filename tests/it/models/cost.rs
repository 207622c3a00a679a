//! A session's cost limit and effort, and the catalogue's prices.

use outrigger_protocol::control::ListSessionsRequest;
use outrigger_tests::model::{Api, Dialect, Step, script};
use serde_json::json;

use super::Lab;

/// With this, a step of [`dollar_step`] costs one dollar.
const PRICES: &str = "prices = { input = 100, output = 0 }";

fn dollar_step() -> Step {
    Step::exec("true").counting(10_000)
}

#[tokio::test]
async fn a_session_pauses_before_the_call_that_follows_its_limit_until_that_is_raised() {
    let lab = Lab::serving(PRICES).await;
    let prompt = script([dollar_step().times(5), Step::say("done").counting(1)]);
    let options = "run --name s --model openai-chat/coder --max-cost 2.50 --dir".split(' ');
    let ran = lab.cli(options.chain([lab.project.dir(), &prompt])).await;
    ran.fails_with(&[
        "has cost $3.00, and the limit is $2.50",
        "send s --max-cost USD 'MESSAGE'",
    ]);
    assert_eq!(lab.model.request_count(), 3);

    lab.restart().await;
    lab.cli(["send", "s", "go on"])
        .await
        .fails_with(&["the limit is $2.50"]);
    lab.cli(["compact", "s"])
        .await
        .fails_with(&["the limit is $2.50"]);
    let unpriced = lab
        .cli([
            "send",
            "s",
            "--max-cost",
            "9",
            "--model",
            "lab/coder",
            "go on",
        ])
        .await;
    unpriced.fails_with(&["set `prices` in [models.lab]"]);
    for bad in ["0", "NaN", "1e99", "2,50"] {
        lab.cli(["sessions", "set", "s", "--max-cost", bad])
            .await
            .fails_with(&["such as 2.50"]);
    }
    assert_eq!(
        (
            lab.model.request_count(),
            lab.session("s").await.messages_sent
        ),
        (3, 1)
    );

    let browser = lab.browser().await;
    browser.click("a[href='/s/s']").await;
    browser.sees("#cost | $3.00 of $2.50").await;
    browser.click(".notice button | Settings").await;
    browser.fill("dialog input[name=max_cost]", "$4").await;
    browser.click("dialog button | Save").await;
    browser.sees("#cost | $3.00 of $4.00").await;
    browser.click("#activity button | Continue").await;
    browser.sees(".notice | has cost $4.00").await;
    browser.assert_quiet_console().await;

    lab.cli(["send", "s", "--max-cost", "none", "go on"])
        .await
        .ok();
    assert_eq!(lab.model.request_count(), 6);
}

#[tokio::test]
async fn children_count_toward_their_parents_limit_and_take_its_effort() {
    let lab = Lab::serving(PRICES).await;
    let child = script([dollar_step().gate("child"), dollar_step().times(10)]);
    let dispatch = Step::tool("dispatch_worker", json!({"prompt": child})).counting(10_000);
    let mut request = lab.request(
        "s",
        Api::Chat,
        &script([dispatch, Step::say("waiting").counting(1)]),
    );
    request.max_cost = "3".into();
    request.effort = "low".into();
    lab.sessions().create_session(request).await.unwrap();
    lab.completed("s").await;
    lab.model.open_gate("child");

    let parent = lab
        .wait_for("s", "it pauses", |view| view.last_outcome == "paused")
        .await;
    assert_eq!(parent.children_cost_micros, 2_000_000);
    assert!(
        parent
            .last_error
            .contains("and its children have cost $3.00"),
        "{parent:?}"
    );
    let requests = lab.model.requests();
    assert_eq!(requests.len(), 4);
    assert!(
        requests
            .iter()
            .all(|request| request.json()["reasoning_effort"] == "low")
    );
}

#[tokio::test]
async fn a_sessions_effort_overrules_the_configured_one_until_it_is_unset() {
    let lab = Lab::serving("effort = 'medium'").await;
    for api in Api::ALL {
        let place = match api {
            Api::Anthropic => "/output_config/effort",
            Api::Responses => "/reasoning/effort",
            Api::Chat => "/reasoning_effort",
        };
        let name = api.word();
        let effort_sent = || {
            lab.model
                .requests()
                .pop()
                .unwrap()
                .json()
                .pointer(place)
                .unwrap()
                .clone()
        };
        lab.complete(name, api, "hello").await;
        assert_eq!(effort_sent(), "medium");
        assert!(
            lab.cli(["sessions", "set", name, "--effort", "HIGH"])
                .await
                .ok()
                .contains("high")
        );
        lab.turn(name, "hello").await;
        assert_eq!(effort_sent(), "high");
        lab.cli(["send", name, "--effort", "default", "hello"])
            .await
            .ok();
        assert_eq!(effort_sent(), "medium");
    }
}

#[tokio::test]
async fn a_known_model_has_a_price_and_a_window_with_no_setting() {
    let lab = Lab::new("").await;
    lab.configure("models.anthropic.models = ['claude-sonnet-5-6']");
    lab.serve().await;
    let prompt = script([
        Step::exec("true").counting(500_000),
        Step::say("done").counting(1),
    ]);
    let options =
        "run --name s --model anthropic/claude-sonnet-5-6 --max-cost 100 --dir".split(' ');
    lab.cli(options.chain([lab.project.dir(), &prompt]))
        .await
        .ok();
    assert!(lab.session("s").await.usage.unwrap().cost_micros > 100_000);
    assert_eq!(lab.texts("s", "summary").await, [""; 0]);
}

#[tokio::test]
async fn a_server_that_reports_no_usage_does_not_escape_the_limit() {
    let lab = Lab::serving(PRICES).await;
    let prompt = script([Step::exec("true").dialect(Dialect::Terse).times(50)]);
    let options = "run --model openai-chat/coder --max-cost 1 --dir".split(' ');
    let ran = lab.cli(options.chain([lab.project.dir(), &prompt])).await;
    ran.fails_with(&["the limit is $1.00"]);
    assert!(lab.model.request_count() < 10);
}

#[tokio::test]
async fn a_child_that_is_cancelled_has_still_cost_what_it_cost() {
    let lab = Lab::serving(PRICES).await;
    let child = script([Step::exec("sleep 600").counting(10_000)]);
    let dispatch = Step::tool("dispatch_worker", json!({"prompt": child}));
    lab.complete("s", Api::Chat, &script([dispatch])).await;
    lab.wait_for("s", "the child has paid", |view| {
        view.children_cost_micros > 0
    })
    .await;
    lab.cli(["cancel", "s"]).await.ok();
    assert_eq!(lab.session("s").await.children_cost_micros, 1_000_000);
}

#[tokio::test]
async fn a_summary_of_a_child_that_has_reported_counts_toward_its_parent() {
    let lab = Lab::serving(PRICES).await;
    let dispatch = Step::tool("dispatch_worker", json!({"prompt": "hello"}));
    lab.complete("s", Api::Chat, &script([dispatch])).await;
    let reported = lab
        .wait_for("s", "the child has reported", |view| {
            view.children_running == 0
        })
        .await;
    let listed = lab
        .sessions()
        .list_sessions(ListSessionsRequest::default())
        .await;
    let sessions = listed.unwrap().into_inner().sessions;
    let child = sessions.iter().find(|view| view.parent_id == reported.id);

    lab.cli(["compact", &child.unwrap().name]).await.ok();
    lab.wait_for("s", "the summary is counted", |view| {
        view.children_cost_micros > reported.children_cost_micros
    })
    .await;
}
