//! The main job from end to end: out to a box, a turn, commits back, and nothing left.

use outrigger_tests::{
    model::{Step, script},
    rig::{Account, MODEL_KEY, Project, Rig},
};
use serde_json::json;

use super::run_args;

/// Runs two turns, each on a box of its own, on a folder that holds unfinished work, and applies the result.
async fn whole_job(rig: &Rig, project: &Project) {
    let git = project.has(".git");
    project.write("notes.txt", "unfinished\n");
    let before = project.checkout();
    let commit = if git {
        "git commit -qm 'Shout the second line' src"
    } else {
        "true"
    };
    let steps = [
        Step::tool(
            "edit",
            json!({ "path": "src/lib.txt", "old": "two", "new": "TWO" }),
        )
        .saying("Editing."),
        Step::exec(format!(
            "{commit} && rm README.md && cat notes.txt && echo new > new.txt"
        )),
        Step::say("All done."),
    ];
    let run = rig.cli(run_args("job", project, steps)).await;
    let result = run.ok();
    assert!(
        result.starts_with("Editing.\nAll done.\n") && result.contains("src/lib.txt"),
        "{run}"
    );
    assert_eq!(
        result.contains("1 commit on outrigger/job") && result.contains("Shout the second line"),
        git,
        "{run}"
    );
    for progress in [
        "Starting the worker",
        "* edit src/lib.txt",
        "* exec",
        "    unfinished",
        "gateway-svc apply job",
    ] {
        assert!(run.stderr.contains(progress), "no {progress:?}: {run}");
    }
    rig.nothing_is_left().await;

    let again = rig
        .cli([
            "send",
            "job",
            &script([
                Step::exec("cat new.txt new.txt > twice.txt"),
                Step::say("Again."),
            ]),
        ])
        .await;
    assert!(again.ok().starts_with("Again.\n"), "{again}");
    rig.nothing_is_left().await;
    let boxes = rig.cli(["env", "list", "--all", "--json"]).await.json();
    let states: Vec<_> = boxes["environments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["state"])
        .collect();
    assert_eq!(states, ["destroyed"; 2]);

    let anchor = rig.folder(rig.cli(["path", "job"]).await.ok().trim_end());
    assert!(rig.cli(["diff", "job"]).await.ok().contains("-two\n+TWO\n"));
    if git {
        assert_eq!(
            project.git(["rev-parse", "outrigger/job"]),
            anchor.git(["rev-parse", "HEAD"])
        );
    }
    assert_eq!(project.checkout(), before);

    rig.cli(["apply", "job"]).await.ok();
    assert_eq!(
        ["src/lib.txt", "twice.txt", "notes.txt"].map(|file| project.read(file)),
        ["one\nTWO\nthree\n", "new\nnew\n", "unfinished\n"]
    );
    assert!(!project.has("README.md"));
    assert_eq!(rig.model.violations(), [""; 0]);
    assert!(!(rig.log() + &run.stderr).contains(MODEL_KEY));
}

async fn on_static_ssh(project: fn(&Rig, &str) -> Project) {
    let rig = Rig::new().await;
    let sshd = rig.static_ssh("dev").await;
    rig.configure("default_placement = 'dev'");
    whole_job(&rig, &project(&rig, "app")).await;
    assert_eq!(rig.folder(&sshd.home).sh("find . -name '*.txt'"), "");
}

#[tokio::test]
async fn a_repository_goes_to_a_sandbox_and_back() {
    let rig = Rig::new().await;
    whole_job(&rig, &rig.git_project("app")).await;
}

#[tokio::test]
async fn a_plain_folder_goes_to_a_sandbox_and_back_for_an_ordinary_user() {
    let rig = Rig::as_account(Account::Ordinary).await;
    whole_job(&rig, &rig.plain_project("my app")).await;
}

#[tokio::test]
async fn a_repository_goes_to_an_ssh_account_and_back() {
    on_static_ssh(Rig::git_project).await;
}

#[tokio::test]
async fn a_plain_folder_goes_to_an_ssh_account_and_back() {
    on_static_ssh(Rig::plain_project).await;
}
