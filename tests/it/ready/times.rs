//! Lent build output is fresh in a box exactly where it is right, and is never the agent's work.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use outrigger_protocol::control::SessionRef;
use outrigger_tests::rig::{Project, Rig, until};

use super::{exec, output_of};

/// Each output is a copy of its source. `build/names` depends on the folder, and so on its names.
const MAKEFILE: &str = "\
all: build/a build/b build/names
build/%: src/%.txt\n\t@mkdir -p build; cp $< $@; echo built $*
build/names: src\n\t@mkdir -p build; ls src > $@; echo built names
";
const BUILD: &str = "make -s; cat build/a build/b";

async fn lending_rig() -> Rig {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.lend = 'auto'");
    rig.serve().await;
    rig
}

/// A project whose build is up to date.
async fn built_project(rig: &Rig) -> Project {
    let project = rig.git_project("app");
    project.write("Makefile", MAKEFILE);
    project.write(".gitignore", "build\n");
    project.write("src/a.txt", "a\n");
    project.write("src/b.txt", "b\n");
    project.commit("Build with make");
    build_at_home(&project).await;
    project
}

async fn build_at_home(project: &Project) {
    project.sh("make -s");
    // A file that has changed within the clock's last tick never keeps its time.
    let settled_at = SystemTime::now() + Duration::from_millis(50);
    until("the files have settled", || SystemTime::now() > settled_at).await;
}

async fn destroy_box(rig: &Rig) {
    rig.cli(["env", "destroy", "--all"]).await.ok();
}

async fn changed_paths(rig: &Rig) -> Vec<String> {
    let session = SessionRef {
        session: "s".into(),
    };
    let changes = rig
        .changes()
        .get_changes(session)
        .await
        .unwrap()
        .into_inner();
    changes.files.into_iter().map(|file| file.path).collect()
}

#[tokio::test]
async fn only_what_differs_from_the_checkout_is_built_again() {
    let rig = lending_rig().await;
    let project = built_project(&rig).await;
    rig.run("s", &project, "sandbox", &exec("true")).await;
    assert_eq!(output_of(&rig, "s", BUILD).await, "a\nb");

    // The session changes a file, and removes one that is older than all of the output.
    output_of(&rig, "s", "echo session > src/a.txt; git rm -q src/lib.txt").await;
    destroy_box(&rig).await;
    assert_eq!(
        output_of(&rig, "s", BUILD).await,
        "built a\nbuilt names\nsession\nb"
    );

    // The user builds other content, which must not pass for the session's.
    project.write("src/b.txt", "home\n");
    build_at_home(&project).await;
    destroy_box(&rig).await;
    assert_eq!(
        output_of(&rig, "s", BUILD).await,
        "built a\nbuilt b\nbuilt names\nsession\nb"
    );
    assert_eq!(project.read("build/b"), "home\n");
}

#[tokio::test]
async fn a_build_that_is_stale_at_home_is_stale_in_the_box() {
    let rig = lending_rig().await;
    let project = built_project(&rig).await;
    project.write("src/a.txt", "edited\n");
    let output = File::open(format!("{}/build/b", project.dir())).unwrap();
    output
        .set_modified(SystemTime::now() + Duration::from_hours(1))
        .unwrap();

    rig.run("s", &project, "sandbox", &exec("echo agent > src/b.txt"))
        .await;
    assert_eq!(
        output_of(&rig, "s", BUILD).await,
        "built a\nbuilt b\nedited\nagent"
    );
}

#[tokio::test]
async fn a_restored_file_is_newer_than_the_output() {
    let rig = lending_rig().await;
    let project = built_project(&rig).await;
    rig.run(
        "s",
        &project,
        "sandbox",
        &exec("echo session > src/a.txt; make -s"),
    )
    .await;

    rig.cli(["checkpoint", "s", "--restore", "1"]).await.ok();
    let output = output_of(&rig, "s", BUILD).await;
    assert!(output.ends_with("a\nb"), "{output}");
}

#[tokio::test]
async fn lent_files_are_not_the_agents_work_even_when_git_stops_ignoring_them() {
    let rig = lending_rig().await;
    let project = built_project(&rig).await;
    let work =
        "rm .gitignore; echo new > build/new; echo edited > build/a; mv README.md build/moved";
    rig.run("s", &project, "sandbox", &exec(work)).await;

    let changed = changed_paths(&rig).await;
    let anchor = rig.anchor("s").await;
    assert!(
        !anchor.has("build/b") && !anchor.has("build/names"),
        "{changed:?}"
    );
    assert_eq!(anchor.read("build/a"), "edited\n");
    assert!(
        anchor.has("build/new") && anchor.has("build/moved"),
        "{changed:?}"
    );
    assert_eq!(output_of(&rig, "s", "cat build/b").await, "b");
}
