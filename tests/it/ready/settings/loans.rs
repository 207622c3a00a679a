//! Whose environment decides what is lent, and what the user is told of it.

use outrigger_tests::rig::{Project, Rig};

use super::{assert_has, project_command, run};
use crate::ready::exec;

fn installed_project(rig: &Rig) -> Project {
    let project = rig.git_project("app");
    project.write("package.json", "{}");
    project.write(".gitignore", "node_modules\nscratch.log\n");
    project.commit("Use Node");
    project.write("node_modules/demo/index.js", "installed\n");
    project.write("scratch.log", "");
    project
}

#[tokio::test]
async fn a_profile_without_the_key_lends_nothing_and_says_once_what_it_could() {
    let rig = Rig::serving().await;
    let project = installed_project(&rig);
    let look = "cat node_modules/demo/index.js 2>/dev/null || echo none";

    let first = run(&rig, "first", &project, look).await;
    assert_eq!(first.printed, "none");
    assert_has(&first.told, &["node_modules", "lend = \"auto\""]);
    rig.restart().await;
    let second = run(&rig, "second", &project, look).await;
    assert!(!second.told.contains("lend"), "{}", second.told);

    rig.configure("profiles.sandbox.lend = 'auto'");
    let lent = run(&rig, "lent", &project, look).await;
    assert_eq!(lent.printed, "installed");
    let line = lent.told.lines().find(|line| line.starts_with("Lent from"));
    assert_has(line.unwrap(), &["node_modules"]);
    assert_has(
        &project_command(&rig, &project, &["show"]).await.ok(),
        &["app/node_modules", "scratch.log", "sync.include"],
    );
}

#[tokio::test]
async fn toolchains_are_those_of_the_command_and_then_of_the_projects_last_command() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.lend = 'auto'");
    rig.serve().await;
    let project = installed_project(&rig);
    let toolchain = rig.empty_project(".nvm/versions/node/v99.0.0");
    toolchain.write("bin/node", "#!/bin/sh\necho the callers node\n");
    toolchain.sh("chmod +x bin/node");

    // Only this one command has the toolchain on its PATH. `serve` does not.
    let prompt = exec("node");
    let mut command = rig.command(["run", "--name", "cli", "--dir", project.dir(), &prompt]);
    command.env("PATH", format!("{}/bin:/usr/bin:/bin", toolchain.dir()));
    command.env("NPM_CONFIG_REGISTRY", "https://me:hunter2@example.com/");
    command.env("UNRELATED", "hunter3");
    rig.scratch.spawn(command).finish().await.ok();
    rig.restart().await;
    rig.run("api", &project, "", &prompt).await;

    for session in ["cli", "api"] {
        let printed = &rig.tool_results(session).await[0].text;
        assert_eq!(printed, "the callers node\n");
    }
    let holders = rig
        .folder(rig.home())
        .sh("grep -l hunter gateway.db* || true");
    assert_eq!(holders, "");
}
