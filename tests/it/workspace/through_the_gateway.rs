//! What needs the real Gateway: crashes, the user's own git settings, an ordinary account, and SSH.

use outrigger_protocol::control::SessionRef;
use outrigger_tests::{
    model::{Step, script},
    rig::{Account, Project, Relay, Rig, Sshd},
};

use super::{
    anchor_rig::{assert_says, contents, names, noise, status},
    random::RandomEditor,
};

/// The steps of a checkpoint up to the commit that records it, and from there on.
const BEFORE_RECORDING: [&str; 4] = ["fetch.before", "fetch.after", "staged", "checkpoint.before"];
const AFTER_RECORDING: [&str; 6] = [
    "checkpoint.after",
    "writing",
    "files_written",
    "refs_written",
    "adopted.before",
    "adopted.after",
];
const EXPORTING: [&str; 2] = ["exporting", "export.before"];

/// A model script that runs the commands and then ends its turn.
pub fn work(commands: &str) -> String {
    script([Step::exec(commands), Step::say("done")])
}

/// Starts the session `s` on the profile `dev`, and gives the box's workspace.
async fn on_a_box(rig: &Rig, project: &Project) -> Project {
    rig.serve().await;
    rig.run("s", project, "dev", &work("pwd > where")).await;
    rig.folder(rig.anchor("s").await.read("where").trim_end())
}

async fn crash_at_each_step(seed: u64, with_git: bool) {
    let rig = Rig::new().await;
    let mut editor = RandomEditor::new(seed);
    let _sshd = rig.static_ssh("dev").await;
    let failpoints = rig.home().join("failpoints");
    rig.scratch.make_dir(&failpoints);
    let project = if with_git {
        rig.git_project("app")
    } else {
        rig.empty_project("app")
    };
    editor.edit(&project.path, 20);
    let box_side = on_a_box(&rig, &project).await;
    let gateway_side = rig.anchor("s").await;
    let checkpoint = async || {
        rig.changes()
            .create_checkpoint(SessionRef {
                session: "s".into(),
            })
            .await
    };
    let mut steps = [&BEFORE_RECORDING[..], &AFTER_RECORDING].concat();
    if with_git {
        steps.extend(EXPORTING);
    }

    for step in &steps {
        let before = contents(&gateway_side.path);
        editor.flip_bytes_in_place(&box_side.path);
        editor.edit(&box_side.path, 12);
        box_side.write(format!("{step}/new"), step);
        if with_git {
            box_side.commit(step);
            editor.edit(&box_side.path, 3);
        }
        rig.scratch
            .write(&failpoints.join(format!("workspace.{step}")), "");
        assert!(checkpoint().await.is_err(), "{step} was not passed");
        rig.gateway().wait().await;
        if BEFORE_RECORDING.contains(step) {
            assert_eq!(contents(&gateway_side.path), before, "{step}");
        }
        rig.serve().await;
        if !BEFORE_RECORDING.contains(step) {
            assert_eq!(
                contents(&rig.anchor("s").await.path),
                contents(&box_side.path),
                "a restart finishes {step}"
            );
        }
        let head = checkpoint().await.unwrap().into_inner().head;
        assert_eq!(
            (
                contents(&gateway_side.path),
                gateway_side.has("../set-aside")
            ),
            (contents(&box_side.path), false),
            "{step}"
        );
        if with_git {
            assert_eq!(
                (
                    status(&gateway_side),
                    project.git(["rev-parse", "outrigger/s"])
                ),
                (status(&box_side), head),
                "{step}"
            );
        }
    }
    rig.verify().await;
}

#[tokio::test]
async fn a_crash_at_any_step_of_adopting_random_commits_loses_nothing() {
    crash_at_each_step(20, true).await;
}

#[tokio::test]
async fn a_crash_at_any_step_of_adopting_random_plain_files_loses_nothing() {
    crash_at_each_step(21, false).await;
}

#[tokio::test]
async fn a_result_whose_ssh_connection_is_cut_twice_arrives_and_keeps_its_box() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("dev", relay.address.port()));
    let box_side = on_a_box(&rig, &rig.git_project("app")).await;
    box_side.write("result", noise(50 << 20, 1));
    let start = relay.bytes_to_client();
    let mut changes = rig.changes();
    relay.cut_after(20 << 20);
    let cutting = async {
        outrigger_tests::rig::until("the first cut", || relay.cuts() > 0).await;
        relay.cut_after(15 << 20);
    };
    tokio::join!(
        changes.create_checkpoint(SessionRef {
            session: "s".into()
        }),
        cutting
    )
    .0
    .unwrap();
    assert_eq!((relay.cuts(), rig.boxes().await.len()), (2, 1));
    assert_eq!(
        contents(&rig.anchor("s").await.path),
        contents(&box_side.path)
    );
    assert!(
        relay.bytes_to_client() - start < 62 << 20,
        "what had arrived was not sent again"
    );
    rig.verify().await;
}

#[tokio::test]
async fn the_users_own_git_settings_decide_what_travels_and_break_nothing() {
    let rig = Rig::new().await;
    let project = rig.git_project("app");
    project.sh(
        "mkdir -p ~/.config/git ~/hooks; echo '*.swp' > ~/.config/git/ignore; \
        echo '*.txt eol=crlf' > ~/.config/git/attributes
        rm src/lib.txt; git checkout -q .; touch a.swp new; \
        printf '#!/bin/sh\\ntouch ~/hooked; exit 1\\n' > ~/hooks/reference-transaction
        chmod +x ~/hooks/*; for setting in core.hooksPath=~/hooks color.ui=always \
        commit.gpgSign=true diff.noprefix=true \
            diff.external=false log.showSignature=true protocol.allow=never protocol.version=0 \
            fetch.prune=true submodule.recurse=true \
            safe.bareRepository=explicit transfer.fsckObjects=true core.abbrev=4 \
            pack.packSizeLimit=1m core.pager=false
        do git config --global ${setting%%=*} ${setting#*=}; done",
    );
    rig.scratch.set_variable("GIT_DIR", "/nonexistent");
    let commands = "git status -s > ../status; mv ../status .; \
        printf 'four\\r\\n' >> src/lib.txt; touch b.swp; git commit -qam Four";
    rig.cli([
        "run",
        "--name",
        "s",
        "--dir",
        project.dir(),
        &work(commands),
    ])
    .await
    .ok();
    assert_says(
        [rig.cli(["diff", "s"]).await.ok()],
        &["+++ b/src/lib.txt", "+four\r\n", "@@ -0,0 +1 @@\n+?? new\n"],
    );
    rig.cli(["apply", "s"]).await.ok();
    rig.scratch.remove_variable("GIT_DIR");
    assert_eq!(
        names(&project),
        ["README.md", "a.swp", "new", "src/lib.txt", "status"]
    );
    assert_eq!(
        (
            project.git(["show", "outrigger/s:src/lib.txt"]),
            project.has("../hooked")
        ),
        ("one\ntwo\nthree\nfour".into(), false)
    );
}

#[tokio::test]
async fn a_repository_of_dotfiles_does_not_bring_the_home_along() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    project.sh("cd; git init -q; echo private > diary");
    rig.cli(["run", "--name", "s", "--dir", project.dir(), "hello"])
        .await
        .ok();
    assert_eq!(
        names(&rig.folder(rig.cli(["path", "s"]).await.ok().trim_end())),
        ["README.md", "src/lib.txt"]
    );
}

#[tokio::test]
async fn a_change_that_the_anchor_cannot_take_is_not_a_deletion() {
    let rig = Rig::as_account(Account::Ordinary).await;
    let project = rig.git_project("app");
    rig.serve().await;
    rig.run("s", &project, "sandbox", "hello").await;
    let anchor = rig.anchor("s").await;
    anchor.sh("chmod 555 src");
    rig.turn("s", &work("echo more >> src/lib.txt")).await;
    rig.cli(["apply", "s"]).await.ok();
    assert_eq!(project.read("src/lib.txt"), anchor.read("src/lib.txt"));
    anchor.sh("chmod 755 src");
    rig.cli(["checkpoint", "s"]).await.ok();
    assert!(anchor.read("src/lib.txt").ends_with("more\n"));
}

#[tokio::test]
async fn an_unreadable_file_is_named_at_home_and_rescued_from_a_box() {
    let rig = Rig::as_account(Account::Ordinary).await;
    let project = rig.git_project("app");
    project.sh("mkdir closed; touch closed/x; chmod 0 closed README.md");
    let commands = "mkdir -p a/b; echo work | tee a/b/c > d; chmod 0 a/b/c a/b a d; \
        git commit -qa --allow-empty -m Work";
    let output = rig
        .cli([
            "run",
            "--name",
            "s",
            "--dir",
            project.dir(),
            &work(commands),
        ])
        .await;
    output.ok();
    assert_says([&output.stderr], &["cannot be read", "README.md, closed"]);
    let anchor = rig.folder(rig.cli(["path", "s"]).await.ok().trim_end());
    assert_eq!(
        (names(&anchor), anchor.read("a/b/c")),
        (
            ["a/b/c", "d", "src/lib.txt"].map(String::from).to_vec(),
            "work\n".into()
        )
    );
    assert_eq!(project.git(["show", "outrigger/s:README.md"]), "hello");
    project.sh("chmod 700 closed");
}

#[tokio::test]
async fn a_diverged_box_is_released_and_the_commands_bring_back_either_side() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    rig.run(
        "s",
        &project,
        "sandbox",
        &work("echo start | tee a.txt > b.txt"),
    )
    .await;
    let anchor = rig.anchor("s").await;
    anchor.write("a.txt", "anchor\n");
    let sent = rig
        .cli(["send", "s", &work("echo box | tee a.txt > b.txt")])
        .await;
    assert_says([&sent.stderr], &["a.txt", "resolve"]);
    let id = rig.boxes().await.remove(0).id;
    rig.cli(["env", "destroy", &id]).await.ok();
    rig.nothing_is_left().await;

    let kept = rig.cli(["resolve", "s", "--take", "box"]).await.ok();
    assert_eq!(anchor.sh("cat a.txt b.txt"), "box\nbox\n");
    let restore = kept.split('`').nth(1).unwrap().split(' ').skip(1);
    rig.cli(restore).await.ok();
    rig.cli(["send", "s", &work("cat a.txt b.txt > seen")])
        .await
        .ok();
    assert_eq!(anchor.read("seen"), "anchor\nstart\n");
}

#[tokio::test]
async fn a_mistyped_restore_leaves_a_diverged_box_alone_and_resolve_reaches_it() {
    let rig = Rig::serving().await;
    rig.run("s", &rig.git_project("app"), "sandbox", "hello")
        .await;
    rig.anchor("s").await.write("README.md", "mine\n");
    assert_ne!(
        rig.turn("s", &work("echo theirs > README.md"))
            .await
            .diverged,
        ""
    );
    let on_box = async || {
        rig.turn("s", &work("cat README.md")).await;
        rig.tool_results("s")
            .await
            .pop()
            .unwrap()
            .text
            .trim()
            .to_owned()
    };
    rig.cli(["checkpoint", "s", "--restore", "99"])
        .await
        .fails_with(&["no checkpoint 99"]);
    assert_eq!(on_box().await, "theirs");
    rig.cli(["resolve", "s", "--take", "anchor"]).await.ok();
    assert_eq!(on_box().await, "mine");
}
