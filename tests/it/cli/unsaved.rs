//! Reviewing and keeping work while the newest of it is in no checkpoint.

use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, Signal},
};

const WARNING: &str = "so this is its work as last adopted";

/// A prompt whose turn commits a new file with this name.
fn committing(file: &str) -> String {
    let command = format!("echo {file} > {file} && git add {file} && git commit -qm {file}");
    script([Step::exec(command), Step::say("done")])
}

#[tokio::test]
async fn diff_apply_and_publish_warn_while_the_last_turn_is_unsaved() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    rig.origin_of(&project);
    rig.run("s", &project, "sandbox", &committing("first"))
        .await;
    let commands: [&[&str]; 4] = [
        &["diff", "s"],
        &["diff", "s", "--stat"],
        &["apply", "s", "--dry-run"],
        &["publish", "s", "--dry-run"],
    ];
    for command in commands {
        let output = rig.cli(command).await;
        output.ok();
        assert!(!output.stderr.contains(WARNING), "{output}");
    }

    let workspace_server = rig
        .scratch
        .processes()
        .into_iter()
        .find(|process| process.args.get(1).is_some_and(|verb| verb == "workspace"))
        .unwrap();
    workspace_server.signal(Signal::STOP);
    rig.send("s", &committing("second")).await;
    rig.wait_for("s", "the turn has ended", |view| {
        view.messages_answered == 2
    })
    .await;

    // The Gateway soon replaces the stopped server, so the commands run side by side.
    let running = commands.map(|command| rig.spawn(command));
    let shown = rig.cli(["sessions", "show", "s"]).await.ok();
    assert!(shown.contains("Not saved"), "{shown}");
    for command in running {
        let output = command.finish().await;
        output.ok();
        assert!(output.stderr.contains(WARNING), "{output}");
    }
}

#[tokio::test]
async fn diff_names_its_checkpoint_on_a_terminal() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    rig.run("s", &project, "sandbox", &committing("first"))
        .await;
    let changes = rig.cli(["diff", "s", "--json"]).await.json();
    let advice = format!("--checkpoint {}.", changes["checkpoint"]);

    let commands: [&[&str]; 2] = [&["diff", "s"], &["diff", "s", "--stat"]];
    for command in commands {
        let diff = rig.spawn_on_terminal(command);
        diff.shows(&advice).await;
        diff.finish().await.ok();
        assert_eq!(rig.cli(command).await.stderr, "");
    }
}
