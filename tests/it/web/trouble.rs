//! Each bad state says what happened, and its button is the way out.

use outrigger_tests::{
    model::{Fault, Step, script},
    rig::{Link, Relay, Rig},
};

use super::{confirm, send};

#[tokio::test]
async fn a_silent_box_that_is_not_isolated_can_be_given_up() {
    let rig = Rig::new().await;
    let sshd = rig.static_ssh("dev").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("dev", relay.address.port()));
    rig.configure("limits.max_workers = 1");
    rig.serve().await;
    let project = rig.git_project("app");
    let browser = rig.browser().await;
    browser
        .click(".target:has([value=dev]) | not isolated")
        .await;
    browser.fill("[name=dir]", project.dir()).await;
    browser.fill("[name=name]", "s").await;
    send(&browser, &script([Step::say("first")])).await;
    browser.sees("#not-isolated button | Move to sandbox").await;
    browser.sees(".row .tag | not isolated").await;
    rig.completed("s").await;

    // At the limit, a second session shows its prompt and why it waits.
    rig.create("waits", &project, "sandbox", "A second task")
        .await;
    browser.sees(".pressure | 1 waiting for a box").await;
    browser.click(".row a | A second task").await;
    browser.sees(".user | A second task").await;
    browser.sees("#activity | Waiting for a free box").await;
    browser.click("#stop").await;
    browser.back().await;

    rig.send("s", &script([Step::say("second").gate("never")]))
        .await;
    rig.model.reached("never").await;
    relay.set(Link::Down);
    browser.sees("#unreachable | Its lease is kept").await;
    browser.sees("#status | unreachable").await;
    browser.click("#stop").await;
    rig.wait_for("s", "the turn is stopped", |view| view.turn.is_none())
        .await;
    browser
        .click("#unreachable button | Go on at the Gateway")
        .await;
    confirm(&browser, "Give up the box").await;
    browser.sees("[data-target=local][aria-pressed=true]").await;
    browser.sees_no("#unreachable").await;
    browser.sees("#lost a | Review changes").await;
    browser.sees_no("#unsaved").await;
    browser.assert_quiet_console().await;
    relay.set(Link::Up);
    rig.model.open_gate("never");
    rig.verify().await;
}

#[tokio::test]
async fn divergence_a_bad_change_and_a_failed_turn_can_each_be_undone() {
    let rig = Rig::serving().await;
    let browser = rig.browser().await;
    let write = |text: &str| {
        script([
            Step::exec(format!("echo {text} > README.md")),
            Step::say("done"),
        ])
    };
    let project = rig.git_project("app");
    rig.run("s", &project, "sandbox", &write("first")).await;
    let first = rig
        .changes()
        .list_checkpoints(session())
        .await
        .unwrap()
        .into_inner()
        .checkpoints[0]
        .id;
    let anchor = rig.anchor("s").await;
    anchor.write("README.md", "by hand\n");
    rig.turn("s", &write("second")).await;

    browser.visit("/s/s/changes").await;
    browser.sees("#diverged | README.md").await;
    browser.click("#diverged button | Take the box's").await;
    browser.click("dialog button | Close").await;
    browser.sees_no("#diverged").await;
    browser.sees(".file ins | second").await;

    browser.click("#checkpoints summary").await;
    browser.click(&format!("#checkpoint-{first} button")).await;
    confirm(&browser, "Restore").await;
    browser.sees(".file ins | first").await;
    assert_eq!(anchor.read("README.md"), "first\n");

    browser.click(".tabs a | Chat").await;
    browser.sees("#dock").await;
    send(
        &browser,
        &script([Step::say("recovered").fail(Fault::Status(400), 1)]),
    )
    .await;
    browser.sees(".notice[data-level=error]").await;
    browser.sees("#status | failed").await;
    browser.click("#activity button | Continue").await;
    browser.sees("#entries .user | Continue.").await;
    rig.completed("s").await;
    browser.sees("#status | idle").await;

    // The review shows changes that are not in a line's text.
    let exec = |command: &str| script([Step::exec(command), Step::say("done")]);
    rig.turn(
        "s",
        &exec(r"chmod +x README.md; ln -s ../outside early; sed -i 's/$/\r/' src/lib.txt"),
    )
    .await;
    browser.click(".tabs a | Changes").await;
    browser.sees(".hunk | Made executable.").await;
    browser.sees(".hunk | A symbolic link.").await;
    browser.sees(r".file ins | two\r").await;

    // What is flagged while the dialog is open needs a consent of its own.
    browser.click("button | Apply…").await;
    browser.sees("dialog code | early").await;
    rig.turn("s", &exec("ln -s ../outside late")).await;
    confirm(&browser, "Apply it anyway").await;
    browser.sees("dialog code | late").await;
    assert!(!project.path.join("late").is_symlink());
    confirm(&browser, "Apply it anyway").await;
    browser.sees(".toast | Applied").await;
    assert!(project.path.join("late").is_symlink());
    browser.assert_quiet_console().await;
    rig.verify().await;
}

#[tokio::test]
async fn a_damaged_session_is_listed_and_can_be_deleted() {
    let rig = Rig::serving().await;
    rig.run("s", &rig.plain_project("app"), "local", "The first message")
        .await;
    rig.stop().await;
    let mut sqlite = rig.scratch.command("sqlite3");
    rig.scratch.run(
        sqlite
            .arg(rig.home().join("gateway.db"))
            .arg("UPDATE placements SET data = '{'"),
    );
    rig.serve().await;
    let browser = rig.browser().await;
    browser.click(".row a | damaged").await;
    browser.sees("#entries .user | The first message").await;
    browser.click("#damaged button | Delete").await;
    confirm(&browser, "Delete").await;
    browser.sees(".list-note | No sessions yet").await;
    browser.assert_quiet_console().await;
}

fn session() -> outrigger_protocol::control::SessionRef {
    outrigger_protocol::control::SessionRef {
        session: "s".into(),
    }
}
