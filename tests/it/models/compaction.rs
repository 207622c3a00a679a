//! Sessions that outgrow the model's window.

use std::time::Duration;

use outrigger_tests::model::{Api, Fault, Step, script};
use serde_json::json;

use super::Lab;

fn chatter(times: usize) -> Step {
    Step::exec("echo step >> count")
        .saying(Step::FILLER)
        .filled(6000)
        .thinking("on we go")
        .times(times)
}

async fn steps_run(lab: &Lab, session: &str) -> usize {
    lab.anchor(session).await.read("count").lines().count()
}

#[tokio::test]
async fn a_full_context_is_summarised_before_the_provider_refuses_it() {
    let lab = Lab::serving("context_window = 12000").await;
    lab.model.set_context_window(12_000);
    for api in Api::ALL {
        let name = api.word();
        let prompt = format!("Keep these words. {}", script([chatter(14)]));
        let requests = lab.requests_during(lab.complete(name, api, &prompt)).await;
        assert_eq!(steps_run(&lab, name).await, 14);
        assert_eq!(
            lab.texts(name, "assistant").await.len(),
            15,
            "nothing is deleted"
        );
        assert!(lab.texts(name, "summary").await.len() >= 2);
        assert!(
            lab.audited(name, "model")
                .await
                .iter()
                .all(|row| row.outcome == "ok")
        );
        for pair in requests.windows(2).filter(|pair| !pair[1].compaction) {
            let afresh =
                pair[1].text().contains("Keep these words") && !pair[1].text().contains("sig+");
            assert!(
                if pair[0].compaction {
                    afresh
                } else {
                    pair[1].extends(&pair[0])
                },
                "{name}"
            );
        }
    }
    // The context starts at the summary after a restart too.
    let last = lab.model.requests().pop().unwrap();
    lab.restart().await;
    assert!(
        lab.requests_during(lab.turn(Api::Chat.word(), "more"))
            .await[0]
            .extends(&last)
    );
    lab.verify().await;
}

#[tokio::test]
async fn a_window_far_smaller_than_configured_is_survived() {
    let lab = Lab::serving("").await;
    lab.model.set_context_window(6000);
    for api in Api::ALL {
        lab.complete(api.word(), api, &script([chatter(6)])).await;
        assert_eq!(steps_run(&lab, api.word()).await, 6);
        assert!(lab.texts(api.word(), "notice").await[0].contains("context_window"));
    }
}

#[tokio::test]
async fn a_server_that_cuts_prompts_in_silence_is_pointed_out_once() {
    let lab = Lab::serving("").await;
    lab.complete("s", Api::Chat, &script([chatter(6).counting(2048)]))
        .await;
    let notices = lab.texts("s", "notice").await;
    assert!(
        notices.len() == 1 && notices[0].contains("OLLAMA_CONTEXT_LENGTH"),
        "{notices:?}"
    );
}

#[tokio::test]
async fn an_overflow_allows_one_compaction_and_one_retry() {
    let lab = Lab::serving("").await;
    lab.start(
        "s",
        Api::Responses,
        &script([Step::say("never").fail(Fault::Overflow, 100)]),
    )
    .await;
    let session = lab.settled("s").await;
    assert!(
        session.last_outcome == "failed" && session.last_error.contains("context window"),
        "{session:?}"
    );
    assert_eq!(
        lab.model
            .requests()
            .iter()
            .map(|request| request.compaction)
            .collect::<Vec<_>>(),
        [false, true, false]
    );
    lab.verify().await;
}

#[tokio::test]
async fn a_history_that_the_provider_no_longer_accepts_does_not_wedge_the_session() {
    let lab = Lab::serving("").await;
    for api in Api::ALL {
        lab.complete(
            api.word(),
            api,
            &script([
                chatter(1),
                Step::say(api.word()).fail(Fault::StaleReasoning, 1),
            ]),
        )
        .await;
        assert!(!lab.model.requests().pop().unwrap().text().contains("sig+"));
        assert_eq!(
            lab.texts(api.word(), "assistant").await.pop().unwrap(),
            api.word()
        );
    }
    lab.verify().await;
}

#[tokio::test]
async fn one_reply_larger_than_the_window_is_run_and_then_summarised() {
    let lab = Lab::serving("").await;
    lab.model.set_context_window(200_000);
    let write =
        Step::tool("write", json!({ "path": "large", "content": Step::FILLER })).filled(5 << 20);
    lab.complete("s", Api::Anthropic, &script([write, Step::say("written")]))
        .await;
    assert_eq!(lab.anchor("s").await.read("large").len(), 5 << 20);
    assert_eq!(lab.texts("s", "assistant").await.pop().unwrap(), "written");
}

#[tokio::test]
async fn five_thousand_steps_finish_in_flat_memory() {
    const STEPS: usize = 5000;
    let lab = Lab::new("context_window = 64000").await;
    lab.configure("agent.max_steps = 10000");
    lab.model.forget_bodies();
    lab.serve().await;
    let step = || {
        Step::tool("read", json!({ "path": "README.md" }))
            .saying(Step::FILLER)
            .filled(500)
    };
    let warm_up = step().times(1500);
    let rest = step().times(STEPS - 1501);
    lab.start(
        "s",
        Api::Chat,
        &script([
            warm_up,
            step().gate("warm"),
            rest,
            Step::say("end").gate("end"),
        ]),
    )
    .await;

    let mut private_kib = Vec::<u64>::new();
    for (gate, steps) in [("warm", 1500), ("end", STEPS)] {
        // The deadline is on progress, since a loaded machine may take minutes over the whole.
        while lab.model.request_count() < steps {
            lab.model
                .wait_for_requests(lab.model.request_count() + 1)
                .await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        lab.model.reached(gate).await;
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", lab.gateway().pid())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))
            .unwrap();
        private_kib.push(line.trim_end_matches("kB").trim().parse().unwrap());
        lab.model.open_gate(gate);
    }
    lab.completed("s").await;
    let requests = lab.model.requests();
    let compactions = requests.iter().filter(|request| request.compaction).count();
    assert!(
        compactions >= 5 && requests.len() - compactions == STEPS + 1,
        "{compactions} of {}",
        requests.len()
    );
    // Room for SQLite's page caches to fill. Keeping each step's request would take hundreds of megabytes.
    assert!(
        private_kib[1] < private_kib[0] + (10 << 10),
        "{private_kib:?} KiB"
    );
    println!("{compactions} compactions; private memory {private_kib:?} KiB");
}
