//! Replies that end without an answer or a call. None of them completes a turn.

use futures_util::future::join_all;
use outrigger_tests::model::{Api, Step, script};

use super::Lab;

const CALL_AS_TEXT: &str =
    "Looking.\n<tool_call>\n<function=exec>\n<parameter=command>ls</parameter>\n</function>";

#[tokio::test]
async fn a_reply_with_nothing_to_act_on_is_retried_and_both_the_user_and_the_model_are_told_why() {
    let lab = Lab::serving("").await;
    let cases = [
        (Step::default(), "empty"),
        (Step::say(" \n"), "empty"),
        (Step::default().thinking("hm"), "only reasoning"),
        (
            Step::say("Looking.").stopping_for("tool_calls"),
            "tool_calls",
        ),
        (
            Step::default().stopping_for("function_call_filter: MALFORMED_FUNCTION_CALL"),
            "MALFORMED_FUNCTION_CALL",
        ),
        (Step::say(CALL_AS_TEXT), "as text"),
    ];
    for api in Api::ALL {
        let sessions = cases
            .iter()
            .enumerate()
            .map(async |(number, (step, reason))| {
                let name = format!("{}-{number}", api.word());
                lab.complete(&name, api, &script([step.clone(), Step::say("the answer")]))
                    .await;
                assert_eq!(
                    lab.texts(&name, "assistant").await.pop().unwrap(),
                    "the answer",
                    "{name}"
                );
                for kind in ["notice", "note"] {
                    let told = lab.texts(&name, kind).await;
                    assert!(
                        told.len() == 1 && told[0].contains(reason),
                        "{name}: {told:?}"
                    );
                }
            });
        join_all(sessions).await;
    }
}

#[tokio::test]
async fn a_turn_that_gets_no_whole_reply_ends_with_the_reason_and_runs_no_call() {
    let lab = Lab::new("retries = 0").await;
    lab.configure("agent.turn_retries = 1");
    lab.serve().await;
    let cut = || Step::exec("true").saying("Do not");
    let cases = [
        (Step::default(), "failed", "empty"),
        (cut().stopping_for("max_tokens"), "paused", "output limit"),
        (cut().stopping_for("MAX_TOKENS"), "paused", "output limit"),
        (cut().stopping_for("SAFETY"), "failed", "SAFETY"),
        (cut().stopping_for("timeout"), "failed", "timeout"),
        (
            cut().stopping_for("MALFORMED_FUNCTION_CALL"),
            "failed",
            "MALFORMED_FUNCTION_CALL",
        ),
        (
            Step::say("Do not").stopping_for("a_new_reason"),
            "paused",
            "a_new_reason",
        ),
        (
            Step::default().stopping_for("a_new_reason"),
            "failed",
            "a_new_reason",
        ),
    ];
    for api in Api::ALL {
        let sessions = cases
            .iter()
            .enumerate()
            .map(async |(number, (step, outcome, reason))| {
                let name = format!("{}-{number}", api.word());
                lab.start(&name, api, &script([step.clone().times(9)]))
                    .await;
                let session = lab.settled(&name).await;
                assert!(
                    session.last_outcome == *outcome && session.last_error.contains(reason),
                    "{session:?}"
                );
                assert_eq!(lab.tool_results(&name).await, []);
                lab.turn(&name, &script([Step::say("on again")])).await;
            });
        join_all(sessions).await;
    }
    let empty = script([Step::default().times(9)]);
    let run = lab
        .cli(["run", "--on", "local", "--dir", lab.project.dir(), &empty])
        .await;
    run.fails_with(&["reply was empty"]);
}
