//! What is beside the working files comes along or is named: set-up's output, the stash, and files that cannot travel.

use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, eventually},
};

use super::{move_to, placement, rig, texts};

fn exec(command: &str) -> String {
    script([Step::exec(command), Step::say("done")])
}

async fn output_of(rig: &Rig, session: &str, command: &str) -> String {
    rig.turn(session, &exec(command)).await;
    rig.tool_results(session)
        .await
        .pop()
        .unwrap()
        .text
        .trim_end()
        .into()
}

#[tokio::test]
async fn what_set_up_writes_survives_the_last_changes_of_a_move_and_every_session_gets_it() {
    let setup = "mkdir deps; echo lib > deps/lib; echo set-up >> README.md; echo set-up > src/lib.txt; echo waiting; \
        until [ -e ~/go ]; do sleep 0.05; done";
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    rig.configure(&format!("profiles.cloud.setup = '{setup}'"));
    rig.serve().await;
    let finish_set_up = async |number: usize| {
        let home = eventually("set-up is waiting", || async {
            let home = plugin.folder(plugin.made().get(number)?).join("home");
            let mut leases = std::fs::read_dir(home.join(".outrigger")).ok()?.flatten();
            leases
                .any(|lease| lease.path().join("workspace/deps").exists())
                .then_some(home)
        });
        home.await.join("go")
    };
    let project = rig.git_project("app");
    rig.run("s", &project, "local", "hello").await;
    let edit_meanwhile = async {
        let go = finish_set_up(0).await;
        rig.anchor("s")
            .await
            .sh("echo late | tee late > src/lib.txt");
        rig.scratch.write(&go, "");
    };
    tokio::join!(move_to(&rig, "s", "cloud"), edit_meanwhile)
        .0
        .unwrap();
    let seen = output_of(&rig, "s", "cat deps/lib late src/lib.txt; git status -s").await;
    assert_eq!(
        seen,
        "lib\nlate\nlate\n M README.md\n M src/lib.txt\n?? deps/\n?? late"
    );
    assert_eq!(rig.anchor("s").await.read("README.md"), "hello\nset-up\n");

    move_to(&rig, "s", "local").await.unwrap();
    rig.create("next", &project, "cloud", &exec("cat deps/lib"))
        .await;
    rig.scratch.write(&finish_set_up(1).await, "");
    rig.completed("next").await;
    assert_eq!(rig.tool_results("next").await[0].text.trim(), "lib");
}

#[tokio::test]
async fn set_up_on_a_later_box_replaces_its_own_output_and_none_of_the_sessions_work() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.setup = 'echo default > settings; pwd > place'");
    let project = rig.git_project("app");
    rig.cli([
        "run",
        "--name",
        "s",
        "--dir",
        project.dir(),
        &exec("echo mine > settings"),
    ])
    .await
    .ok();
    rig.cli([
        "send",
        "s",
        &exec("cat settings > seen; pwd | cmp - place && echo same >> seen"),
    ])
    .await
    .ok();
    assert_eq!(
        rig.folder(rig.cli(["path", "s"]).await.ok().trim_end())
            .read("seen"),
        "mine\nsame\n"
    );
}

#[tokio::test]
async fn a_stash_and_other_branches_follow_every_move_and_the_model_is_told_once() {
    let rig = rig("").await;
    let stash = "git branch side $(git commit-tree -p HEAD -m Side HEAD^{tree}); echo older > README.md; git stash -qm Older; \
        echo newer > README.md; git stash -qm Newer";
    for (name, from, to) in [
        ("out", "local", "sandbox"),
        ("across", "sandbox", "other"),
        ("home", "sandbox", "local"),
    ] {
        rig.run(name, &rig.git_project(name), from, &exec(stash))
            .await;
        move_to(&rig, name, to).await.unwrap();
        rig.turn(name, "hello").await;
        let note = texts(&rig, name, "note").await;
        let id = |subject| {
            note.lines()
                .find(|line| line.ends_with(subject))
                .expect(&note)
                .split(' ')
                .nth(1)
                .unwrap()
        };
        let older = id("Older");
        let newer = id("Newer");
        let side = id("Side");
        let use_them = format!(
            "git stash apply -q {older}; cat README.md; git show {newer}:README.md; git log -1 --format=%s {side}"
        );
        assert_eq!(
            output_of(&rig, name, &use_them).await,
            "older\nnewer\nSide",
            "{name}"
        );
        move_to(&rig, name, from).await.unwrap();
        rig.turn(name, "hello").await;
        assert_eq!(
            texts(&rig, name, "note")
                .await
                .matches("git stash apply")
                .count(),
            1,
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_checkpoint_that_leaves_a_file_on_the_box_is_not_called_whole() {
    let rig = rig("profiles.sandbox.sync.max_file_bytes = 1000").await;
    let project = rig.git_project("app");
    let large = exec("head -c 2000 /dev/zero > large; echo small > small");
    let run = rig
        .cli([
            "run",
            "--on",
            "sandbox",
            "--name",
            "s",
            "--dir",
            project.dir(),
            &large,
        ])
        .await;
    run.fails_with(&["not saved", "only on the box: large"]);
    rig.cli(["checkpoint", "s"])
        .await
        .fails_with(&["only on the box: large"]);
    assert_eq!(rig.anchor("s").await.read("small"), "small\n");
    rig.cli(["send", "s", &exec("rm large")]).await.ok();

    rig.cli(["send", "s", &large])
        .await
        .fails_with(&["not saved"]);
    outrigger_tests::faults::kill_box(&rig, &placement(&rig.session("s").await).environment_id)
        .await;
    let view = rig
        .wait_for("s", "the box is found gone", |view| {
            view.status == "reclaimed"
        })
        .await;
    assert!(placement(&view).lost.contains("are lost"), "{view:?}");
    rig.verify().await;
}

#[tokio::test]
async fn deleting_a_session_asks_about_files_that_only_its_anchor_has() {
    let rig = rig("").await;
    rig.run(
        "s",
        &rig.git_project("app"),
        "local",
        &exec("echo PORT=1 > .env.development"),
    )
    .await;
    rig.cli(["sessions", "delete", "s"])
        .await
        .fails_with(&[".env.development"]);
    rig.anchor("s").await.sh("rm .env.development");
    rig.cli(["sessions", "delete", "s"]).await.ok();
}

#[tokio::test]
async fn a_key_file_inside_the_project_stays_home() {
    let rig = Rig::new().await;
    let project = rig.plain_project("app");
    project.write("lab [1].key", outrigger_tests::rig::MODEL_KEY);
    let file = project.path.join("lab [1].key");
    rig.configure(&format!(
        "[models.other]\napi = 'openai-chat'\nmodels = ['m']\napi_key_file = {file:?}\nbase_url = '{}'",
        rig.model.base_url()
    ));
    let run = rig
        .cli([
            "run",
            "--name",
            "s",
            "--dir",
            project.dir(),
            &exec("ls > seen"),
        ])
        .await;
    run.ok();
    assert!(
        run.stderr
            .contains("A key file of the Gateway's is left out"),
        "{run}"
    );
    assert_eq!(
        rig.folder(rig.cli(["path", "s"]).await.ok().trim_end())
            .read("seen"),
        "README.md\nseen\nsrc\n"
    );
    project.sh("git init -q; git add -A");
    rig.cli(["run", "--dir", project.dir(), "hello"])
        .await
        .fails_with(&["git tracks the key file"]);
}
