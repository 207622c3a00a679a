//! Questions on a terminal, and text that must stay text there.

use outrigger_tests::{
    model::Step,
    rig::{Rig, until},
};

use super::run_args;

/// Sets the title, clears the screen with an 8-bit control, and overwrites the line.
const HOSTILE: &str = "A\u{1b}]0;title\u{7}B\u{9b}2JC\rD\u{202e}E";

#[track_caller]
fn assert_inert(shown: &str) {
    let obeyed =
        ["\u{1b}]", "\u{7}", "\u{9b}", "\rD", "\u{202e}"].map(|escape| shown.contains(escape));
    assert!(obeyed == [false; 5] && shown.contains("title"), "{shown:?}");
}

#[tokio::test]
async fn nothing_from_a_model_or_a_box_reaches_a_terminal_as_an_escape() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    let plant =
        format!("printf %s '{HOSTILE}' | tee '{HOSTILE}'; git add -A; git commit -qm '{HOSTILE}'");
    let mut args = run_args(
        "s",
        &project,
        [Step::exec(plant).saying(HOSTILE).thinking(HOSTILE)],
    );
    args[5].insert_str(0, HOSTILE);
    assert_inert(&rig.spawn_on_terminal(args).finish().await.ok());
    for command in [
        "watch s",
        "watch s --json",
        "diff s",
        "diff s --stat",
        "sessions list",
        "sessions show s",
        "sessions export s",
        "apply s --dry-run",
    ] {
        assert_inert(
            &rig.spawn_on_terminal(command.split(' '))
                .finish()
                .await
                .ok(),
        );
    }

    project.write("../s.patch", rig.cli(["diff", "s"]).await.bytes);
    project.git(["apply", "../s.patch"]);
    assert_eq!(project.read(HOSTILE), HOSTILE);
}

#[tokio::test]
async fn a_local_command_is_approved_or_denied_at_the_terminal() {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'");
    let steps = [
        Step::exec("touch allowed").gate("typed ahead"),
        Step::exec("touch refused"),
    ];
    let run = rig.spawn_on_terminal(run_args("s", &rig.plain_project("app"), steps));
    rig.model.reached("typed ahead").await;
    run.input("no\n");
    until("the terminal has echoed it", || {
        run.stdout().contains("no\r\n")
    })
    .await;
    rig.model.open_gate("typed ahead");
    for (number, answer) in [(1, "maybe\n"), (2, "y\n"), (3, "\n")] {
        until("it asks", || {
            run.stdout().matches("[y/N]").count() == number
        })
        .await;
        run.input(answer);
    }
    assert!(run.wait().await.success(), "{}", run.stdout());
    let anchor = rig.folder(rig.cli(["path", "s"]).await.ok().trim_end());
    assert_eq!(
        [anchor.has("allowed"), anchor.has("refused")],
        [true, false]
    );

    let delete = rig.spawn_on_terminal(["sessions", "delete", "s"]);
    delete.shows("Delete it anyway?").await;
    delete.input("yes\n");
    delete.shows("Deleted session s").await;
}

#[tokio::test]
async fn with_no_terminal_an_approval_is_explained_and_answered_from_another_shell() {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'");
    let run = rig.spawn(run_args(
        "s",
        &rig.plain_project("app"),
        [Step::exec("touch one"), Step::exec("touch two")],
    ));
    run.shows("gateway-svc approve s --home").await;
    assert!(
        rig.cli(["sessions", "list"])
            .await
            .ok()
            .contains("needs approval")
    );
    assert_eq!(
        rig.cli(["approve", "s"]).await.ok(),
        "Approved exec:\n  | touch one\n"
    );
    run.shows("| touch two").await;
    assert_eq!(
        rig.cli(["deny", "s", "--json"]).await.json()["summary"],
        "touch two"
    );
    let result = run.finish().await.ok();
    assert!(
        result.contains(" one ") && !result.contains(" two "),
        "{result}"
    );
    rig.cli(["approve", "s"])
        .await
        .fails_with(&["not waiting for an approval"]);
}
