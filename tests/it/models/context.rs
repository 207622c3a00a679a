//! `compact`, and the window that a server reports.

use outrigger_tests::{
    model::{Api, Step, script},
    rig::eventually,
};

use super::Lab;

#[tokio::test]
async fn compact_summarises_now_between_turns_and_at_the_next_step_during_one() {
    let lab = Lab::serving("").await;
    for api in Api::ALL {
        let name = api.word();
        lab.complete(
            name,
            api,
            &script([Step::exec("echo old-$((6 * 7))").thinking("signed")]),
        )
        .await;
        assert!(
            lab.cli(["compact", name])
                .await
                .ok()
                .contains("is summarised")
        );
        lab.cli(["compact", name])
            .await
            .fails_with(&["nothing new"]);
        assert_eq!(lab.audited(name, "model").await.len(), 3);

        lab.send(name, &script([Step::exec("true").gate(name)]))
            .await;
        lab.model.reached(name).await;
        assert!(
            !lab.model
                .requests()
                .pop()
                .unwrap()
                .text()
                .contains("old-42")
        );
        assert!(
            lab.cli(["compact", name])
                .await
                .ok()
                .contains("at its next step")
        );
        lab.model.open_gate(name);
        assert!(!lab.completed(name).await.compaction_pending);
        assert_eq!(lab.texts(name, "summary").await.len(), 2);
    }

    let browser = lab.browser().await;
    browser.click("a[href='/s/anthropic']").await;
    browser.click("#session-menu summary").await;
    browser.click("#session-menu button | Summarise").await;
    browser.sees("body | The conversation is summarised.").await;
    assert_eq!(lab.texts("anthropic", "summary").await.len(), 3);
}

#[tokio::test]
async fn a_compaction_that_fails_says_why_and_changes_nothing() {
    let lab = Lab::serving("").await;
    lab.complete("s", Api::Chat, "hello").await;
    lab.model.require_key("another");
    lab.cli(["compact", "s"])
        .await
        .fails_with(&["refused the key"]);
    assert!(!lab.session("s").await.compaction_pending);
    assert_eq!(lab.texts("s", "summary").await, [""; 0]);
}

#[tokio::test]
async fn ollamas_small_window_is_named_by_init_doctor_and_the_session_and_is_kept_to() {
    let lab = Lab::new("").await;
    lab.model.play_ollama(4096);
    std::fs::remove_file(lab.config_file()).unwrap();
    let init = lab.cli(["init", "--server", &lab.model.base_url()]).await;
    assert!(init.stderr.contains("OLLAMA_CONTEXT_LENGTH"), "{init}");
    let doctor = lab.cli(["doctor", "local"]).await;
    assert!(
        format!("{doctor}").contains("OLLAMA_CONTEXT_LENGTH"),
        "{doctor}"
    );

    let url = lab.model.base_url();
    lab.configure(&format!("models.local = {{ api = 'openai-chat', base_url = '{url}', models = ['scripted'] }}\ndefault_model = 'local/scripted'"));
    lab.serve().await;
    let prompt = script([Step::say("hello").counting(3500)]);
    lab.run("s", &lab.project, "local", &prompt).await;
    eventually("the user is told", || async {
        lab.texts("s", "notice")
            .await
            .into_iter()
            .find(|text| text.contains("only 4096 tokens"))
    })
    .await;
    lab.turn("s", "go on").await;
    assert_eq!(lab.texts("s", "summary").await.len(), 1);
}
