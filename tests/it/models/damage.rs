//! Turns that cannot go on: each fails soon, and says why.

use outrigger_protocol::control::Session;
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};

/// Waits until every message is answered, and asserts that the last turn failed.
async fn failed(rig: &Rig, session: &str) -> Session {
    let is_answered = |view: &Session| view.messages_answered >= view.messages_sent;
    let view = rig
        .wait_for(session, "every message is answered", is_answered)
        .await;
    assert_eq!(view.last_outcome, "failed", "{view:?}");
    view
}

#[tokio::test]
async fn a_model_that_keeps_killing_its_worker_is_warned_and_then_stopped() {
    let rig = Rig::new().await;
    // Without the second wall, the command stands in for one that makes the kernel kill the worker.
    rig.configure("agent.turn_retries = 2\nprofiles.sandbox.settings.wall = false");
    rig.serve().await;
    rig.run("s", &rig.plain_project("app"), "sandbox", "hello")
        .await;

    rig.send(
        "s",
        &script([Step::exec("kill -9 $PPID; sleep 600").times(20)]),
    )
    .await;
    let view = failed(&rig, "s").await;
    assert!(
        view.last_error.contains("during 3 tool calls in a row"),
        "{view:?}"
    );

    let entries = rig.entries("s").await;
    let mut notes = entries.iter().filter(|entry| entry.kind == "note");
    assert!(notes.any(|note| note.text.contains("may have killed it")));
}

#[tokio::test]
async fn a_damaged_entry_or_prefix_fails_the_next_turn_at_once_and_leaves_the_rest_readable() {
    let rig = Rig::serving().await;
    let project = rig.plain_project("app");
    rig.run("entry", &project, "local", "first words").await;
    rig.run("prefix", &project, "local", "first words").await;
    rig.stop().await;

    rig.folder(rig.home()).sh(
        r#"sqlite3 gateway.db "UPDATE sessions SET prefix = '{' WHERE name = 'prefix';
            UPDATE entries SET data = '{' WHERE json_extract(data, '$.kind') = 'assistant'
            AND session_id = (SELECT id FROM sessions WHERE name = 'entry')""#,
    );
    rig.serve().await;

    let exported = rig.cli(["sessions", "export", "entry"]).await.ok();
    assert!(exported.contains("first words"), "{exported}");
    assert!(exported.contains("cannot be read"), "{exported}");

    for (session, part) in [("entry", "entry "), ("prefix", "its system prompt")] {
        rig.send(session, "more").await;
        let error = failed(&rig, session).await.last_error;
        assert!(
            error.contains(&format!("session {session} is damaged: {part}")),
            "{error}"
        );
        assert!(error.contains("sessions export"), "{error}");
        assert!(!error.contains("retries"), "{error}");
    }
}
