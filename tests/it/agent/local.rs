//! What protects the operator's machine from a session that runs on it.

use outrigger_protocol::control::Session;
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use serde_json::json;

use super::outcomes;

async fn asks(rig: &Rig, summary: &str) {
    let asked = |view: &Session| {
        view.approval
            .as_ref()
            .is_some_and(|approval| approval.summary.ends_with(summary))
    };
    rig.wait_for("s", &format!("approval is asked for {summary:?}"), asked)
        .await;
}

#[tokio::test]
async fn commands_and_their_input_wait_for_approval() {
    let rig = Rig::new().await;
    rig.configure("timing.cancel_grace = '60s'");
    rig.serve().await;
    let prompt = script([
        Step::exec("touch denied"),
        Step::tool(
            "exec",
            json!({"command": "cat > approved", "background": true}),
        ),
        Step::tool(
            "process",
            json!({"action": "input", "text": "typed", "close": true, "wait_secs": 90}),
        ),
        Step::tools([Step::exec("touch withdrawn"), Step::exec("touch never")]),
    ]);
    rig.create("s", &rig.git_project("app"), "local", &prompt)
        .await;
    let answers = [
        ("touch denied", "deny"),
        ("cat > approved", "approve"),
        ("typed", "approve"),
        ("withdrawn", "cancel"),
    ];
    for (summary, answer) in answers {
        asks(&rig, summary).await;
        rig.cli([answer, "s"]).await.ok();
    }
    rig.settled("s").await;
    let results = rig.tool_results("s").await;
    assert_eq!(outcomes(&results[..3]), ["denied", "ok", "ok"]);
    assert!(
        results.len() == 5
            && outcomes(&results[3..])
                .iter()
                .all(|it| ["denied", "cancelled"].contains(it))
    );
    assert_eq!(
        rig.anchor("s").await.git(["status", "--porcelain"]).trim(),
        "?? approved"
    );
    assert_eq!(rig.anchor("s").await.read("approved"), "typed");
}

#[tokio::test]
async fn file_tools_stay_in_the_anchor_and_out_of_its_git_metadata() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    std::os::unix::fs::symlink(rig.config_file(), format!("{}/link", project.dir())).unwrap();
    let before = project.checkout();
    let calls = Step::tools([
        ("read", json!({"path": "link"})),
        ("read", json!({"path": rig.config_file()})),
        ("grep", json!({"path": "..", "pattern": "api_key"})),
        (
            "write",
            json!({"path": format!("{}/README.md", project.dir()), "content": ""}),
        ),
        ("write", json!({"path": ".git", "content": ""})),
        (
            "write",
            json!({"path": ".git/hooks/pre-commit", "content": ""}),
        ),
    ]);
    rig.run("s", &project, "local", &script([calls, Step::say("done")]))
        .await;
    let results = rig.tool_results("s").await;
    assert_eq!(outcomes(&results), ["error"; 6]);
    assert!(
        results[..4]
            .iter()
            .all(|result| result.text.contains("outside the workspace")),
        "{results:?}"
    );
    assert!(
        results[4..]
            .iter()
            .all(|result| result.text.contains("git metadata")),
        "{results:?}"
    );
    assert_eq!(project.checkout(), before);
}

#[tokio::test]
async fn a_command_cannot_open_the_operators_terminal() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    let project = rig.plain_project("app");
    let prompt = script([Step::exec("read -r answer </dev/tty"), Step::say("done")]);
    let run = rig.spawn_on_terminal([
        "run",
        "--on",
        "local",
        "--name",
        "s",
        "--dir",
        project.dir(),
        &prompt,
    ]);
    run.finish().await.ok();
    rig.serve().await;
    let result = rig.tool_results("s").await.remove(0);
    assert!(
        result.text.contains("/dev/tty: No such device"),
        "{result:?}"
    );
}
