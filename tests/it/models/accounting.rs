//! Tokens, cost, audit rows and budgets.

use outrigger_protocol::control::CreateSessionRequest;
use outrigger_tests::{
    model::{Api, Step, script},
    rig::Rig,
};

use super::Lab;

#[tokio::test]
async fn each_call_is_audited_with_its_bytes_tokens_cache_hits_and_cost() {
    let lab = Lab::serving("prices = { input = 2, output = 10, cache_read = 1 }").await;
    for api in Api::ALL {
        let prompt = script([Step::exec("true"), Step::say("three more words")]);
        let requests = lab
            .requests_during(lab.complete(api.word(), api, &prompt))
            .await;
        let rows = lab.audited(api.word(), "model").await;
        let sizes: Vec<_> = requests
            .iter()
            .map(|request| request.body.len() as u64)
            .collect();
        assert_eq!(
            rows.iter().map(|row| row.bytes_out).collect::<Vec<_>>(),
            sizes
        );
        assert!(
            rows.iter()
                .all(|row| row.bytes_in > 0 && row.subject == format!("{}/coder", api.word()))
        );

        let [first, second] = [0, 1].map(|index| rows[index].usage.unwrap());
        let input = sizes[1] / 4;
        let cached = (sizes[0] - 2) / 4;
        assert_eq!(
            (
                second.input_tokens,
                second.cache_read_tokens,
                second.output_tokens
            ),
            (input, cached, 3)
        );
        assert_eq!(second.cost_micros, 2 * (input - cached) + cached + 30);
        let total = lab.session(api.word()).await.usage.unwrap();
        assert_eq!(total.cost_micros, first.cost_micros + second.cost_micros);
    }
}

#[tokio::test]
async fn a_budget_warns_once_and_stops_nothing() {
    let lab = Lab::new("prices = { input = 1000, output = 1000 }").await;
    lab.configure("profiles.sandbox.budget = { tokens = 100, usd = 0.01 }");
    lab.serve().await;
    let prompt = script([Step::exec("true").times(3)]);
    let request = CreateSessionRequest {
        placement: "sandbox".into(),
        ..lab.request("s", Api::Chat, &prompt)
    };
    lab.sessions().create_session(request).await.unwrap();
    let session = lab.completed("s").await;
    let warnings: Vec<_> = lab
        .texts("s", "notice")
        .await
        .into_iter()
        .filter(|text| text.contains("budget"))
        .collect();
    assert!(
        warnings.len() == 2
            && warnings[0].ends_with("of 100.")
            && warnings[1].ends_with("of $0.01."),
        "{warnings:?}"
    );

    let environment = session.placement.unwrap().environment_id;
    let rows = lab.audited("s", "model").await;
    assert!(
        rows.len() == 4 && rows.iter().all(|row| row.environment_id == environment),
        "{rows:?}"
    );
    assert!(
        lab.cli(["env", "audit", &environment])
            .await
            .ok()
            .contains("openai-chat/coder")
    );
}

#[tokio::test]
async fn a_session_keeps_its_budget_and_checkpoint_policy_after_a_move_to_local() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'\n[profiles.sandbox]\nbudget.tokens = 20_000\ncheckpoint.keep = 2");
    rig.serve().await;
    let warnings = async || {
        rig.entries("s")
            .await
            .iter()
            .filter(|it| it.text.contains("over its budget"))
            .count()
    };
    rig.run("s", &rig.plain_project("app"), "sandbox", "hello")
        .await;
    rig.cli(["move", "s", "--to", "local"]).await.ok();
    let before = warnings().await;
    for file in ["a", "b", "c"] {
        let prompt = script([Step::exec(format!("touch {file}")), Step::say("done")]);
        rig.turn("s", &format!("{} {prompt}", "word ".repeat(4000)))
            .await;
    }
    let listed = rig
        .cli(["checkpoint", "s", "--list", "--json"])
        .await
        .json();
    assert_eq!(
        (
            before,
            warnings().await,
            listed["checkpoints"].as_array().unwrap().len()
        ),
        (0, 1, 2)
    );
}
