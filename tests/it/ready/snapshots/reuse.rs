//! Which boxes start from a snapshot, and what they get.

use std::fs;

use outrigger_protocol::control::ListSessionsRequest;
use outrigger_tests::{
    model::{Step, script},
    rig::{Sshd, built, until},
};
use serde_json::json;

use super::*;

/// Changes everything that a snapshot could hold.
const TAMPER: &str =
    "echo agent | tee -a deps/run ~/tool README.md > planted; git commit -qam Agent";

/// Checks that a second session has the result of the first one's set-up, and none of its work.
async fn second_session_runs_nothing(rig: &Rig, profile: &str) {
    let install = format!("{INSTALL}; pwd > deps/place; echo tool > ~/tool; mkdir src/deps");
    set_up(rig, profile, &install);
    rig.serve().await;
    let project = project(rig, "app");
    project.write("gone", "");
    let first = mark(rig, "first", &project, profile).await;
    rig.turn("first", &exec(TAMPER)).await;

    project.sh("rm gone; echo edited > README.md");
    let look = "cat deps/run ~/tool README.md; pwd | cmp - deps/place; ls; git log -1 --format=%s; \
                git branch | wc -l; git mv src lib && ls lib";
    assert_eq!(
        output(rig, "second", &project, profile, look).await,
        format!("{first}\ntool\nedited\nREADME.md\ndeps\nlock\nsrc\nLock\n1\ndeps\nlib.txt")
    );
    has(&notices(rig, "second").await, "Set-up did not run");
    assert!(!notices(rig, "first").await.contains("did not run"));
    rig.verify().await;
}

#[tokio::test]
async fn a_sandbox_starts_from_the_snapshot_and_has_nothing_of_an_agents() {
    second_session_runs_nothing(&Rig::new().await, "sandbox").await;
}

#[tokio::test]
async fn so_does_one_on_a_spare_host() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    rig.configure(&sshd.profile("spare", sshd.address.port()));
    rig.configure("profiles.spare.provider = 'sandbox'");
    second_session_runs_nothing(&rig, "spare").await;
}

#[tokio::test]
async fn so_does_a_box_of_the_example_plugin() {
    let rig = Rig::new().await;
    rig.configure(&format!(
        "[profiles.p]\nprovider = 'command'\n[profiles.p.settings]\nsnapshots = true\n\
         command = ['{}/../deploy/plugins/example.py']\n\
         options = {{ folder = '{}', worker = '{}' }}\nprobe = {{ egress = [], metadata = [] }}",
        env!("CARGO_MANIFEST_DIR"),
        rig.scratch.path("machines").display(),
        built("worker-svc").display(),
    ));
    second_session_runs_nothing(&rig, "p").await;
}

#[tokio::test]
async fn without_serve_set_up_runs_again_only_when_what_it_depends_on_changes() {
    let rig = Rig::new().await;
    set_up(&rig, "sandbox", INSTALL);
    let project = project(&rig, "app");
    let runs_set_up = async || {
        let prompt = exec("test -s deps/run");
        let run = rig.cli(["run", "--dir", project.dir(), &prompt]).await;
        run.ok();
        run.stderr.contains("$ mkdir -p deps")
    };

    assert!(runs_set_up().await);
    project.write("README.md", "not an input");
    assert!(!runs_set_up().await);
    project.write("lock", "2\n");
    assert!(runs_set_up().await);
    project.write("lock", "1\n");
    assert!(!runs_set_up().await);
    rig.configure("profiles.sandbox.env.MODE = 'debug'");
    assert!(runs_set_up().await);

    // With no list, and a command that is not a usual one, every file counts.
    rig.unconfigure("profiles.sandbox.setup_inputs");
    assert!(runs_set_up().await);
    assert!(!runs_set_up().await);
    project.write("README.md", "now an input");
    assert!(runs_set_up().await);

    snapshots_become(&rig, &["ready"; 3]).await;
    let folders = fs::read_dir(rig.home().join("snapshots")).unwrap();
    assert_eq!(folders.count(), 3);
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn what_set_up_changed_in_files_that_travel_is_laid_under_the_users_later_edits() {
    let rig = Rig::new().await;
    let generate = "mkdir src/made; cat /proc/sys/kernel/random/uuid > src/made/run; \
                    echo set-up | tee -a README.md >> notes; rm old";
    set_up(&rig, "sandbox", generate);
    rig.serve().await;
    for project in [rig.git_project("checkout"), rig.plain_project("folder")] {
        let name = project.path.file_name().unwrap().to_str().unwrap();
        let sessions = ["first", "second", "third"].map(|which| format!("{name}-{which}"));
        project.sh("touch old; echo user > notes");
        let first = output(&rig, &sessions[0], &project, "sandbox", "cat src/made/run").await;

        project.write("notes", "edited\n");
        let look = "cat src/made/run README.md notes; ls";
        assert_eq!(
            output(&rig, &sessions[1], &project, "sandbox", look).await,
            format!("{first}\nhello\nset-up\nedited\nREADME.md\nnotes\nsrc")
        );
        let anchor = rig.anchor(&sessions[1]).await;
        assert_eq!(anchor.read("src/made/run").trim_end(), first);

        // The session's own change to set-up's output outlasts its box.
        rig.turn(&sessions[1], &exec("echo mine > src/made/run"))
            .await;
        destroy_box_of(&rig, &sessions[1]).await;
        rig.turn(&sessions[1], &exec("cat src/made/run README.md"))
            .await;
        assert_eq!(last_output(&rig, &sessions[1]).await, "mine\nhello\nset-up");

        project.sh("rm -r src");
        let listed = output(&rig, &sessions[2], &project, "sandbox", "ls").await;
        assert_eq!(listed, "README.md\nnotes");
    }
    rig.verify().await;
}

#[tokio::test]
async fn a_child_uses_the_snapshot_of_its_parents_starting_files() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    set_up(&rig, "sandbox", &format!("{INSTALL}; cp lock deps"));
    rig.serve().await;
    let project = project(&rig, "app");
    let first = mark(&rig, "first", &project, "sandbox").await;

    let task = format!("child {} {}", "x".repeat(24), exec("cat deps/* lock"));
    let steps = [
        Step::exec("echo agent > lock"),
        Step::tool("dispatch_worker", json!({"prompt": task})),
        Step::say("waiting"),
    ];
    rig.run("parent", &project, "local", &script(steps)).await;
    rig.wait_for("parent", "the child has reported", |view| {
        view.children_running == 0
    })
    .await;

    let request = ListSessionsRequest::default();
    let listed = rig.sessions().list_sessions(request).await.unwrap();
    let mut names = listed.into_inner().sessions.into_iter().map(|it| it.name);
    let child = names.find(|name| name != "first" && name != "parent");
    assert_eq!(
        last_output(&rig, &child.unwrap()).await,
        format!("1\n{first}\nagent")
    );
}

/// Starts three sessions, and returns once two of them wait for the set-up of the third.
async fn start_three(rig: &Rig, plugin: &Plugin) -> [&'static str; 3] {
    rig.serve().await;
    let project = project(rig, "app");
    let sessions = ["a", "b", "c"];
    for session in sessions {
        rig.create(session, &project, "cloud", &exec("cat deps/run"))
            .await;
    }
    until("two boxes wait for the third", || {
        let records: Vec<Value> = rig.query("SELECT record FROM environments");
        let waiting = records.iter().filter(|it| it["awaits_set_up"] == true);
        waiting.count() == 2 && plugin.made().len() == 1
    })
    .await;
    sessions
}

#[tokio::test]
async fn sessions_that_start_together_run_set_up_once() {
    let rig = Rig::new().await;
    let install = format!("{INSTALL}; until [ -e ~/go ]; do sleep 0.05; done");
    let plugin = cloud(&rig, &install).await;
    let sessions = start_three(&rig, &plugin).await;
    fs::write(plugin.folder(&plugin.made()[0]).join("home/go"), "").unwrap();

    let mut marks = Vec::new();
    for session in sessions {
        rig.completed(session).await;
        marks.push(last_output(&rig, session).await);
    }
    assert!(marks.iter().all(|mark| *mark == marks[0]), "{marks:?}");
    assert_eq!((plugin.calls("snapshot"), plugin.made().len()), (1, 3));
    rig.verify().await;
}

#[tokio::test]
async fn sessions_that_waited_for_a_set_up_which_failed_run_their_own() {
    let rig = Rig::new().await;
    let install = format!("{INSTALL}; until [ -s ~/go ]; do sleep 0.05; done; exit $(cat ~/go)");
    let plugin = cloud(&rig, &install).await;
    let sessions = start_three(&rig, &plugin).await;
    fs::write(plugin.folder(&plugin.made()[0]).join("home/go"), "1").unwrap();

    until("both have a box", || plugin.made().len() == 3).await;
    for lease in &plugin.made()[1..] {
        fs::write(plugin.folder(lease).join("home/go"), "0").unwrap();
    }
    let mut succeeded = 0;
    for session in sessions {
        rig.settled(session).await;
        succeeded += rig.tool_results(session).await.len();
    }
    assert_eq!(succeeded, 2);
    snapshots_become(&rig, &["ready"]).await;
    assert_eq!(plugin.calls("snapshot"), 1);
}

#[tokio::test]
async fn a_file_that_was_tracked_in_spite_of_the_ignore_rules_does_not_come_back() {
    let rig = Rig::new().await;
    set_up(&rig, "sandbox", INSTALL);
    rig.serve().await;
    let project = project(&rig, "app");
    project.sh("mkdir deps; echo hunter2 > deps/password; git add -f deps; git commit -qm Slip");
    let first = mark(&rig, "first", &project, "sandbox").await;

    project.sh("git rm -qr deps; git commit -qm Mend");
    let seen = output(&rig, "second", &project, "sandbox", "cat deps/*").await;
    assert_eq!(seen, first);
}

#[tokio::test]
async fn an_install_that_runs_the_projects_own_script_runs_again_after_any_edit() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.setup = 'npm install --offline --no-audit --no-package-lock'");
    rig.serve().await;
    let project = project(&rig, "app");
    project.write(
        "package.json",
        r#"{"scripts": {"prepare": "mkdir deps; cp README.md deps"}}"#,
    );
    for text in ["one", "two"] {
        project.write("README.md", text);
        let built = output(&rig, text, &project, "sandbox", "cat deps/README.md").await;
        assert_eq!(built, text);
    }
}
