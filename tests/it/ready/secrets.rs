//! A project's secrets reach only their phase, and never come back from the box.

use std::process::Command;

use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use serde_json::json;

use super::{exec, output_of};

/// The values are made when they are read, so that no config file holds them.
const SOURCES: &str = "
    secrets.AGENT_TOKEN.command = 'echo agent-$((6 * 7))-value'
    secrets.SETUP_TOKEN.command = 'echo setup-$((6 * 7))-value'
    profiles.sandbox.secrets.agent = ['AGENT_TOKEN']";

async fn rig(config: &str) -> Rig {
    let rig = Rig::new().await;
    rig.configure(SOURCES);
    rig.configure(config);
    rig.serve().await;
    rig
}

/// Searches the database, the logs and the anchors. A box's own folder is not the Gateway's to keep.
fn assert_never_stored(rig: &Rig) {
    let found = Command::new("grep")
        .args([
            "-rlaF",
            "--exclude-dir=boxes",
            "--devices=skip",
            "-e",
            "-42-value",
        ])
        .arg(rig.home())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    assert!(!rig.log().contains("-42-value"));
}

#[tokio::test]
async fn each_phase_has_only_its_own_secrets_and_results_are_masked() {
    let rig = rig("
        profiles.sandbox.secrets.setup = ['SETUP_TOKEN']
        profiles.sandbox.setup = 'echo $SETUP_TOKEN; echo ${#SETUP_TOKEN} ${#AGENT_TOKEN} > ~/lengths'").await;
    let steps = [
        Step::exec("cat ~/lengths; echo ${#SETUP_TOKEN} ${#AGENT_TOKEN}"),
        Step::exec("printf %.5s $AGENT_TOKEN; sleep 0.2; echo ${AGENT_TOKEN#agent} | tee ~/end"),
        Step::exec("echo $AGENT_TOKEN > ~/token"),
        Step::tool("read", json!({ "path": "/home/box/token" })),
        Step::say("done"),
    ];
    rig.run("s", &rig.git_project("app"), "sandbox", &script(steps))
        .await;

    let results = rig.tool_results("s").await;
    assert_eq!(results[0].text.trim(), "14 0\n0 14");
    assert_eq!(results[1].text.trim(), "[secret AGENT_TOKEN]");
    assert!(
        results[3].text.contains("[secret AGENT_TOKEN]"),
        "{}",
        results[3].text
    );

    rig.restart().await;
    assert_eq!(
        output_of(&rig, "s", "echo $AGENT_TOKEN").await,
        "[secret AGENT_TOKEN]"
    );
    assert_never_stored(&rig);
}

#[tokio::test]
async fn work_that_holds_a_secret_stays_on_its_box_until_the_secret_is_taken_out() {
    let rig = rig("").await;
    let work = "echo kept > notes; echo key=$AGENT_TOKEN > settings; git add settings; git commit -qm Settings";
    rig.create("s", &rig.git_project("app"), "sandbox", &exec(work))
        .await;
    rig.wait_for("s", "the checkpoint is incomplete", |view| {
        !view.checkpoint_error.is_empty()
    })
    .await;

    let anchor = rig.anchor("s").await;
    assert!(anchor.has("notes") && !anchor.has("settings"));
    assert!(
        !anchor
            .git(["log", "--all", "--format=%s"])
            .contains("Settings")
    );
    assert_never_stored(&rig);
    let refusal = rig.cli(["env", "destroy", "--all"]).await;
    refusal.fails_with(&[
        "the value of a secret",
        "settings",
        "the secret AGENT_TOKEN",
    ]);

    output_of(
        &rig,
        "s",
        "echo key= > settings; git commit -qa --amend -m Settings",
    )
    .await;
    rig.cli(["env", "destroy", "--all"]).await.ok();
    assert_eq!(anchor.git(["show", "HEAD:settings"]).trim(), "key=");
    assert_never_stored(&rig);
}

#[tokio::test]
async fn a_secret_that_cannot_be_used_is_named_with_the_way_out() {
    let cases = [
        ("MISSING", "add [secrets.MISSING]"),
        ("SHORT", "too short to mask"),
        ("FAILING", "its command ended with exit status: 3"),
    ];
    for (name, cause) in cases {
        let rig = Rig::new().await;
        rig.configure("secrets = { SHORT.command = 'echo abc', FAILING.command = 'exit 3' }");
        rig.configure(&format!("profiles.sandbox.secrets.agent = ['{name}']"));
        let project = rig.git_project("app");
        let run = rig
            .cli(["run", "--dir", project.dir(), "--on", "sandbox", "hello"])
            .await;
        run.fails_with(&[name, cause]);
        rig.nothing_is_left().await;
    }
}
