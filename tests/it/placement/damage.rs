//! Panics, and rows that are not what the Gateway wrote: each is reported, and none is permanent or spreads.

use std::{fs, path::PathBuf};

use outrigger_tests::{
    faults::Failpoints,
    model::{Step, script},
    rig::Rig,
};

use super::{every_box_is_destroyed, placement};

async fn rig_with_failpoints() -> Rig {
    let rig = Rig::new().await;
    Failpoints::new(&rig);
    rig.serve().await;
    rig
}

/// Makes a failpoint's file, and gives its path.
fn arm(rig: &Rig, file: &str) -> PathBuf {
    let path = rig.home().join("failpoints").join(file);
    fs::write(&path, "").unwrap();
    path
}

fn edit_database(rig: &Rig, sql: &str) {
    let mut sqlite = rig.scratch.command("sqlite3");
    rig.scratch.run(
        sqlite
            .args(["-cmd", ".timeout 60000"])
            .arg(rig.home().join("gateway.db"))
            .arg(sql),
    );
}

#[tokio::test]
async fn a_driver_that_panics_is_restarted_and_a_delete_that_panics_is_not_called_done() {
    let rig = rig_with_failpoints().await;
    arm(&rig, "environment.greet.before.panic");
    rig.run("s", &rig.plain_project("app"), "sandbox", "hello")
        .await;
    assert!(
        rig.log().contains("panicked in the driver of session s"),
        "{}",
        rig.log()
    );

    arm(&rig, "session.delete.before.panic");
    rig.cli(["sessions", "delete", "s"])
        .await
        .fails_with(&["panicked in deleting a session"]);
    rig.turn("s", "still here").await;
    rig.verify().await;
}

#[tokio::test]
async fn a_checkpoint_that_always_panics_fails_each_command_and_leaves_the_forced_way_out() {
    let rig = rig_with_failpoints().await;
    let project = rig.plain_project("app");
    let prompt = script([Step::exec("touch work"), Step::say("done").gate("end")]);
    let run = rig.spawn(["run", "--name", "s", "--dir", project.dir(), &prompt]);
    rig.model.reached("end").await;
    let panics = arm(&rig, "workspace.scan.before.panic-always");
    rig.model.open_gate("end");
    run.finish().await.fails_with(&["not saved", "panicked"]);
    rig.cli(["checkpoint", "s"]).await.fails_with(&["panicked"]);
    rig.cli(["move", "s", "--to", "local"])
        .await
        .fails_with(&["panicked"]);

    fs::remove_file(&panics).unwrap();
    rig.turn("s", &script([Step::say("again")])).await;
    assert!(rig.anchor("s").await.has("work"));

    arm(&rig, "workspace.scan.before.panic-always");
    rig.cli(["move", "s", "--to", "local", "--force", "--yes"])
        .await
        .ok();
    fs::remove_file(&panics).unwrap();
    rig.verify().await;
}

#[tokio::test]
async fn a_commit_that_fails_after_it_has_landed_counts_once() {
    let rig = rig_with_failpoints().await;
    rig.run("s", &rig.plain_project("app"), "local", "hello")
        .await;
    arm(&rig, "message.receive.after.panic");
    assert_eq!(rig.turn("s", "more").await.messages_sent, 2);
    assert!(
        rig.log().contains("panicked in a write to the database"),
        "{}",
        rig.log()
    );
    rig.verify().await;
}

#[tokio::test]
async fn a_session_whose_stored_version_has_moved_is_read_again() {
    let rig = Rig::serving().await;
    rig.create(
        "s",
        &rig.plain_project("app"),
        "local",
        &script([Step::say("done").gate("end")]),
    )
    .await;
    rig.model.reached("end").await;
    edit_database(&rig, "UPDATE placements SET version = version + 5");
    rig.model.open_gate("end");
    rig.completed("s").await;
    assert_eq!(rig.model.request_count(), 1);
    rig.verify().await;
}

#[tokio::test]
async fn an_unreadable_session_is_shown_as_damaged_and_keeps_its_work_and_box_until_it_is_deleted()
{
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    let bad = rig
        .run(
            "bad",
            &project,
            "sandbox",
            &script([Step::exec("echo kept > work"), Step::say("done")]),
        )
        .await;
    rig.run("good", &project, "local", "hello").await;
    let waiting = rig
        .create("waiting", &project, "local", &script([Step::exec("true")]))
        .await;
    rig.wait_for("waiting", "approval is asked", |view| {
        view.approval.is_some()
    })
    .await;
    rig.send("waiting", "queued").await;
    rig.kill().await;
    let waiting = waiting.session.unwrap().id;
    edit_database(
        &rig,
        &format!(
            "UPDATE placements SET data = CAST(x'7bff' AS TEXT) WHERE session_id = '{}'",
            bad.id
        ),
    );
    edit_database(
        &rig,
        &format!("UPDATE inbox SET body = '{{' WHERE session_id = '{waiting}' AND number = 2"),
    );

    // A hosting command winds up what others left, but not this.
    let hosted = rig.cli(["send", "good", "more"]).await;
    assert!(
        hosted.status.success() && hosted.stderr.contains("is still there"),
        "{hosted}"
    );
    rig.serve().await;
    let listed = rig.cli(["sessions", "list"]).await.ok();
    for (name, status) in [("bad", "damaged"), ("waiting", "damaged"), ("good", "idle")] {
        assert!(
            listed
                .lines()
                .any(|line| line.starts_with(name) && line.contains(status)),
            "{listed}"
        );
    }
    assert!(
        rig.cli(["sessions", "show", "bad"])
            .await
            .ok()
            .contains("sessions delete bad")
    );
    for command in [
        "send bad more",
        "cancel bad",
        "checkpoint bad",
        "move bad --to local",
    ] {
        rig.cli(command.split(' '))
            .await
            .fails_with(&["damaged", "sessions delete bad"]);
    }
    assert!(
        rig.cli(["sessions", "export", "bad"])
            .await
            .ok()
            .contains("done")
    );
    rig.cli(["apply", "bad"]).await.ok();
    assert_eq!(project.read("work"), "kept\n");

    let environment = &placement(&bad).environment_id;
    rig.cli(["sessions", "delete", "bad"])
        .await
        .fails_with(&[environment, "--discard"]);
    let held = &rig.boxes().await[0];
    assert_eq!(
        (held.session_name.as_str(), held.state.as_str()),
        ("bad", "attached")
    );
    rig.cli(["sessions", "delete", "bad", "--discard"])
        .await
        .ok();
    rig.cli(["sessions", "delete", "waiting"]).await.ok();
    every_box_is_destroyed(&rig).await;
    rig.verify().await;
}

/// A stopped Gateway with the session `s` on a sandbox, whose database `damage` has then changed.
async fn rig_with_damage(damage: &str) -> Rig {
    let rig = Rig::serving().await;
    let prompt = script([Step::exec("echo kept > work"), Step::say("done")]);
    rig.run("s", &rig.git_project("app"), "sandbox", &prompt)
        .await;
    rig.stop().await;
    edit_database(&rig, damage);
    rig
}

const DAMAGED_WORKSPACE: &str = "UPDATE workspaces SET ledger = x'ffff'";

/// One unreadable value in each table that holds a part of a session.
const DAMAGE_TO_EACH_TABLE: [&str; 6] = [
    DAMAGED_WORKSPACE,
    "UPDATE workspaces SET setup = x'ffff'",
    "UPDATE checkpoints SET data = x'ffff'",
    "UPDATE entries SET data = '{'",
    "UPDATE sessions SET sync_rules = '{', prefix = '{'",
    "UPDATE placements SET data = '{'",
];

#[tokio::test]
async fn a_forced_move_leaves_a_box_whose_anchor_is_damaged() {
    let rig = rig_with_damage(DAMAGED_WORKSPACE).await;
    rig.serve().await;
    rig.cli(["move", "s", "--to", "local", "--force", "--yes"])
        .await
        .ok();
    assert_eq!(placement(&rig.session("s").await).state, "local");
}

#[tokio::test]
async fn force_destroys_the_box_of_a_session_with_a_damaged_row_in_any_table() {
    for damage in DAMAGE_TO_EACH_TABLE {
        let rig = rig_with_damage(damage).await;
        rig.serve().await;
        let destroyed = rig
            .cli(["env", "destroy", "--all", "--force", "--yes"])
            .await;
        assert!(destroyed.status.success(), "{damage}: {destroyed}");
        every_box_is_destroyed(&rig).await;
    }
}

#[tokio::test]
async fn force_deletes_a_session_with_a_damaged_row_in_any_table() {
    for damage in DAMAGE_TO_EACH_TABLE {
        let rig = rig_with_damage(damage).await;
        rig.serve().await;
        let deleted = rig.cli(["sessions", "delete", "s", "--force"]).await;
        assert!(deleted.status.success(), "{damage}: {deleted}");
        every_box_is_destroyed(&rig).await;
    }
}

#[tokio::test]
async fn a_panic_after_set_up_fails_the_move_and_does_not_run_set_up_again() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.setup = 'true'");
    Failpoints::new(&rig);
    rig.serve().await;
    rig.run("s", &rig.plain_project("app"), "local", "hello")
        .await;

    // The failpoint fires once, so a repeat of set-up would let the move succeed.
    arm(&rig, "environment.setup_command.after.panic");
    rig.cli(["move", "s", "--to", "sandbox"])
        .await
        .fails_with(&["panicked in preparing a box"]);
    rig.verify().await;
}
