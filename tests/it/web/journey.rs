//! A session's whole life, from the browser alone.

use outrigger_tests::{
    browser::key,
    model::{Step, script},
    rig::{Rig, until},
};
use serde_json::json;

use super::{choose_from_menu, confirm, send};

#[tokio::test]
async fn create_stream_move_approve_review_apply_publish_and_destroy() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    let remote = rig.empty_project("remote.git");
    remote.git(["init", "-q", "--bare"]);
    project.git(["remote", "add", "origin", remote.dir()]);
    let browser = rig.browser().await;
    let prompt = script([
        Step::exec(
            "echo on $(cat /proc/sys/kernel/hostname); until [ -e go ]; do sleep 0.05; done",
        ),
        Step::tool(
            "edit",
            json!({"path": "src/lib.txt", "old": "two", "new": "2"}),
        )
        .thinking("Digits are shorter.")
        .saying("Now **the edit**:\n\n```rust\nlet two = 2;\n```\n")
        .gate_midway("edit"),
        Step::exec("git commit -qam 'Use a digit' && echo new > new.txt").gate("commit"),
        Step::exec("touch denied.txt"),
        Step::say("All done."),
    ]);

    // A refusal keeps the prompt.
    browser.fill("[name=dir]", "~/missing").await;
    browser.fill("[name=name]", "digits").await;
    send(&browser, &prompt).await;
    browser.sees(".form-error | missing").await;
    assert_eq!(browser.sees("textarea").await, prompt);
    browser.fill("[name=dir]", "~/app").await;
    browser.click(".send").await;

    browser.sees(".live-output | on ").await;
    assert_eq!(browser.path().await, "/s/digits");
    browser.sees(".row .where | sandbox").await;
    browser.sees(".row .badge | running").await;
    let workspace = rig
        .scratch
        .processes()
        .into_iter()
        .find(|it| it.args.iter().any(|arg| arg.contains("-e go")));
    std::fs::write(workspace.unwrap().file("cwd/go"), "").unwrap();

    browser.sees("#live strong | the edit").await;
    browser.sees("#live .keyword | let").await;
    browser.click("#live .thinking summary").await;
    browser.sees("#live-thoughts | Digits are shorter.").await;
    browser.click("[data-target=local]").await;
    rig.wait_for("digits", "the move waits for the step", |it| {
        it.status == "reconciling"
    })
    .await;
    rig.model.open_gate("edit");
    browser.sees("[data-target=local][aria-pressed=true]").await;
    assert_eq!(
        browser.sees(".tool del").await + &browser.sees(".tool ins").await,
        "two2"
    );

    rig.model.open_gate("commit");
    browser.sees(".approval pre | git commit").await;
    browser.sees(".row .badge | needs approval").await;
    browser.click(".approval button | Approve").await;
    browser.sees(".approval pre | touch denied.txt").await;
    browser.click(".approval button | Deny").await;
    browser.sees("#entries .prose | All done.").await;
    assert_eq!(
        browser.texts(".outcome").await,
        ["ok", "ok", "ok", "denied"]
    );
    rig.completed("digits").await;

    browser.click(".tabs a | Changes").await;
    browser.sees("#commits | Use a digit").await;
    browser.sees(".file del[data-line='2'] | two").await;
    assert_eq!(
        browser.texts(".file summary code").await,
        ["go", "new.txt", "src/lib.txt"]
    );
    browser.click("button | Download patch").await;
    assert!(browser.downloaded("digits.patch").await.contains("+new"));

    project.write("new.txt", "mine\n");
    browser.click("button | Apply…").await;
    browser.sees("dialog | conflicts").await;
    browser.sees("dialog code | new.txt").await;
    browser.press(key::ENTER).await;
    std::fs::remove_file(project.path.join("new.txt")).unwrap();
    browser.click("button | Apply…").await;
    browser.sees("dialog | Apply 3 files?").await;
    assert!(!project.has("new.txt"), "the preview writes nothing");
    confirm(&browser, "Apply").await;
    browser.sees(".toast | Applied 3 files").await;
    assert_eq!(project.read("src/lib.txt"), "one\n2\nthree\n");

    browser.click("button | Publish…").await;
    browser.click("dialog [name=pull_request]").await;
    confirm(&browser, "Publish").await;
    browser.sees("dialog | Published").await;
    assert!(
        remote
            .git(["log", "--all", "--format=%s"])
            .contains("Use a digit")
    );
    browser.press(key::ESCAPE).await;

    browser.back().await;
    browser.click("[data-target=sandbox]").await;
    browser
        .sees("[data-target=sandbox][aria-pressed=true]")
        .await;
    choose_from_menu(&browser, "Keep alive for a day").await;
    browser.sees("#held").await;
    choose_from_menu(&browser, "Export as Markdown").await;
    assert!(browser.downloaded("digits.md").await.contains("All done."));

    browser.click("a | Environments").await;
    browser.sees("#audit td | lab/coder").await;
    browser.sees("#charts rect").await;
    let held = rig
        .session("digits")
        .await
        .placement
        .unwrap()
        .environment_id;
    browser.sees(&format!("#box-{held} | attached")).await;
    browser.click(&format!("#box-{held} button")).await;
    confirm(&browser, "Destroy").await;
    browser.sees(".row .badge | reclaimed").await;
    browser.click("#ended summary").await;
    browser
        .sees(&format!("#ended #box-{held} | destroyed"))
        .await;

    let before = rig.boxes().await.len();
    browser.click("#new-box summary").await;
    browser.click("#new-box button | sandbox").await;
    browser.sees("#boxes .badge | ready").await;
    assert_eq!(rig.boxes().await.len(), before + 1);

    // A page comes back by itself after a failure of the store.
    let rename = |from: &str, to: &str| {
        let mut sqlite = rig.scratch.command("sqlite3");
        sqlite
            .args(["-cmd", ".timeout 60000"])
            .arg(rig.home().join("gateway.db"));
        rig.scratch
            .run(sqlite.arg(format!("ALTER TABLE {from} RENAME TO {to}")));
    };
    rename("audit", "hidden");
    browser.sees("#failure").await;
    rename("hidden", "audit");
    browser.sees("#audit td | lab/coder").await;
    browser.assert_quiet_console().await;
}

#[tokio::test]
async fn the_list_nests_children_marks_unread_searches_and_deletes() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    let browser = rig.browser().await;
    let child = format!("Child task. {}", script([Step::say("child done")]));
    let dispatch = Step::tool("dispatch_worker", json!({"prompt": child}));
    rig.create(
        "parent",
        &project,
        "local",
        &script([dispatch, Step::say("sent")]),
    )
    .await;
    browser
        .sees("#sessions li:has(a[href='/s/parent']) .children .row | Child task.")
        .await;

    let write = Step::tool("write", json!({"path": "work.txt", "content": "work"}));
    rig.run(
        "other",
        &project,
        "local",
        &format!("Needle. {}", script([write, Step::say("written")])),
    )
    .await;
    browser.click(".row[data-unread] a | Needle.").await;
    browser.sees(".prose | written").await;
    browser.click("a | New session").await;
    browser.reload().await;
    browser.sees(".row:not([data-unread]) | Needle.").await;
    rig.turn("other", &script([Step::say("again")])).await;
    browser.sees(".row[data-unread] | Needle.").await;

    browser.type_in("#search", "needle").await;
    browser.sees_no(".row | Child task.").await;
    browser.click(".row a").await;
    browser.sees(".prose | again").await;
    browser.click(".row button").await;
    confirm(&browser, "Delete").await;
    browser
        .sees("dialog h2 | The work of other was never applied or published")
        .await;
    confirm(&browser, "Delete it anyway").await;
    browser.sees("#sessions | No session matches.").await;
    browser.sees(".welcome").await;
    browser.back().await;
    browser.sees("#page h1 | Not found").await;
    browser.assert_quiet_console().await;
}

#[tokio::test]
async fn the_apply_and_publish_dialogs_do_what_they_show_or_ask_again() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    rig.serve().await;
    let project = rig.git_project("app");
    project.sh(
        "git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main; echo mine > notes",
    );
    let exec = |command: &str| script([Step::exec(command), Step::say("done")]);
    rig.run(
        "s",
        &project,
        "local",
        &exec("echo first > first; git add -A; git commit -qm First"),
    )
    .await;
    let browser = rig.browser().await;
    browser.click(".row a").await;
    browser.click(".tabs a | Changes").await;

    // The work goes on under the open dialog.
    browser.click("button | Apply…").await;
    browser.sees("dialog h2 | Apply 1 file?").await;
    rig.turn(
        "s",
        &exec("rm README.md; ln -s /etc link; sed -i s/two/theirs/ src/lib.txt"),
    )
    .await;
    let before = project.checkout();
    confirm(&browser, "Apply").await;
    browser
        .sees("dialog | has changed since it was shown")
        .await;
    let listed = [
        "README.md deleted",
        "first added",
        "link added",
        "src/lib.txt modified",
    ];
    assert_eq!(
        browser.texts("dialog .paths:first-of-type li").await,
        listed
    );
    assert_eq!(project.checkout(), before);
    browser.press(key::ESCAPE).await;

    // The project is renamed, and gets a conflict.
    project.sh("sed -i s/two/mine/ src/lib.txt; cd ..; mv app renamed");
    let project = rig.folder(project.path.with_file_name("renamed"));
    let before = project.checkout();
    browser.click("button | Apply…").await;
    browser.fill("dialog [name=dir]", "~/renamed").await;
    confirm(&browser, "Continue").await;
    browser.click("dialog button | Use conflict markers…").await;
    confirm(&browser, "Apply it anyway").await;
    browser
        .sees("dialog h2 | Some conflicts are left for you")
        .await;
    assert!(project.read("src/lib.txt").contains("<<<<<<< yours"));
    browser.press(key::ESCAPE).await;
    browser.click("button | Undo apply…").await;
    confirm(&browser, "Undo").await;
    browser.sees(".toast | Undid the apply").await;
    assert_eq!(project.checkout(), before);

    // Cancel ends the wait for a remote that never says what it has.
    project.git([
        "config",
        "remote.origin.uploadpack",
        "echo $$ > ~/pid; mv ~/pid ~/asked; exec sleep 600 #",
    ]);
    browser.click("button | Publish…").await;
    until("the remote is asked", || project.has("../asked")).await;
    let asked = format!("/proc/{}/cwd", project.read("../asked").trim());
    browser.click("dialog button | Cancel").await;
    until("its process has ended", || {
        std::fs::read_link(&asked).is_err()
    })
    .await;
    project.git(["config", "--unset", "remote.origin.uploadpack"]);

    // Publishing lists what goes, asks about the user's own file, and asks again after another commit.
    browser.click("button | Publish…").await;
    browser
        .sees("dialog li | notes your uncommitted file")
        .await;
    rig.turn("s", &exec("git commit -q --allow-empty -m Second"))
        .await;
    browser.click("dialog [name=with_my_changes]").await;
    confirm(&browser, "Publish").await;
    browser.sees("dialog li | Second").await;
    let pushed = || project.git(["ls-remote", "origin", "outrigger/s"]);
    assert_eq!(pushed(), "");

    // Cancel stops a push that gets no answer, so that the next one can go.
    project.sh("printf '#!/bin/sh\\nrm $0; touch ~/pushing; exec sleep 600\\n' > ../remote/hooks/pre-receive; chmod +x ../remote/hooks/*");
    browser.click("dialog [name=with_my_changes]").await;
    confirm(&browser, "Publish").await;
    until("the push has begun", || project.has("../pushing")).await;
    browser.click("dialog button | Cancel").await;
    browser.sees(".toast | The publish was stopped").await;
    browser.click("button | Publish…").await;
    browser.click("dialog [name=with_my_changes]").await;
    confirm(&browser, "Publish").await;
    browser.sees("dialog h2 | Published").await;
    assert_ne!(pushed(), "");
    browser.assert_quiet_console().await;
}
