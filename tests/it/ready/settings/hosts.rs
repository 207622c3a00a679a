//! Allowing hosts, and the set-up that is proposed where there is nothing to lend.

use outrigger_tests::rig::{Project, Rig, Sshd};
use serde_json::json;

use super::{assert_has, project_command, run, shown};
use crate::{protocol::registry::Registry, ready::output_of};

const READ_PACKAGE: &str = "cat node_modules/demo/index.js";

/// A checkout whose lock file names the mirror's one package, with nothing installed.
fn fresh_clone(rig: &Rig, mirror: &Registry) -> Project {
    let project = rig.git_project("app");
    let package = json!({ "name": "app", "dependencies": { "demo": "1.0.0" } });
    let demo =
        json!({ "version": "1.0.0", "resolved": format!("http://{}/demo.tgz", mirror.http) });
    let packages = json!({ "": package, "node_modules/demo": demo });
    let lock = json!({ "name": "app", "lockfileVersion": 3, "packages": packages });
    project.write("package.json", format!("{package:#}"));
    project.write("package-lock.json", format!("{lock:#}"));
    project.write(".npmrc", "audit=false\nfund=false\nupdate-notifier=false\n");
    project.write(".gitignore", "node_modules\n");
    project.commit("Depend on demo");
    project
}

/// One command accepts the proposal. The first session then installs from the mirror, and the second
/// asks it for nothing.
async fn accept_and_run_twice(rig: &Rig, mirror: &Registry, project: &Project) {
    let accepted = project_command(rig, project, &["trust"]).await;
    accepted.ok();
    assert_has(&accepted.stderr, &["npm ci", &mirror.http.to_string()]);

    let first = run(rig, "first", project, READ_PACKAGE).await;
    assert_eq!(first.printed, "// from npm");
    let connections = mirror.connections();
    assert!(connections > 0);
    let second = run(rig, "second", project, READ_PACKAGE).await;
    assert_eq!(second.printed, "// from npm");
    assert_eq!(mirror.connections(), connections);
    assert!(!project.has("node_modules"));
}

#[tokio::test]
async fn a_fresh_clone_is_proposed_a_set_up_which_runs_only_once_it_is_accepted() {
    let rig = Rig::new().await;
    rig.configure("profiles.sandbox.lend = 'auto'");
    rig.serve().await;
    let mirror = Registry::start(&rig).await;
    mirror.publish();
    let project = fresh_clone(&rig, &mirror);

    let before = run(&rig, "before", &project, "ls").await;
    assert_has(&before.told, &["npm ci", "project trust"]);
    assert!(!before.printed.contains("node_modules"));
    assert_eq!(mirror.connections(), 0);
    rig.cli(["sessions", "delete", "before"]).await.ok();

    accept_and_run_twice(&rig, &mirror, &project).await;

    // A lock file cannot add to the hosts that were accepted.
    project.sh("sed -i 's/127.0.0.2:[0-9]*/elsewhere.example.com/' package-lock.json");
    let project = shown(&rig, &project).await;
    assert!(!project["settings"].to_string().contains("elsewhere"));
    assert_has(&project["offers"].to_string(), &["elsewhere.example.com"]);
}

#[tokio::test]
async fn a_spare_host_is_proposed_the_same_set_up() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let spare = sshd.profile("spare", sshd.address.port());
    rig.configure(&spare.replace("static-ssh", "sandbox"));
    rig.configure("profiles.spare.lend = 'auto'\nprojects.'~/app'.profile = 'spare'");
    rig.serve().await;
    let mirror = Registry::start(&rig).await;
    mirror.publish();
    let project = fresh_clone(&rig, &mirror);
    assert_eq!(shown(&rig, &project).await["lending"], "unavailable");

    accept_and_run_twice(&rig, &mirror, &project).await;
}

#[tokio::test]
async fn allowing_a_host_moves_the_projects_sessions_and_no_other() {
    let rig = Rig::new().await;
    // With no list there would be no proxy, and the server's address would be the box's own.
    rig.configure("profiles.sandbox.egress.agent = ['listed.test']");
    rig.serve().await;
    let server = Registry::start(&rig).await;
    server.files.write("page", "the page");
    let host = server.http.to_string();
    let fetch = format!("curl -sf http://{host}/page || echo refused");
    let project = rig.git_project("app");
    let other = rig.git_project("app-2");

    let first = run(&rig, "s", &project, &format!("echo work > work; {fetch}")).await;
    assert_eq!(first.printed, "refused");
    run(&rig, "other", &other, "touch ~/same-box").await;
    assert_eq!(shown(&rig, &project).await["refused"][0]["host"], host);

    project_command(&rig, &project, &["allow", &host, "--setup"])
        .await
        .ok();
    assert_eq!(output_of(&rig, "s", &fetch).await, "refused");
    let allowed = project_command(&rig, &project, &["allow", &host, "--json"]).await;
    assert_eq!(allowed.json()["moves"][0]["session"], "s");
    assert_eq!(allowed.json()["project"]["refused"].to_string(), "[]");
    let after = output_of(&rig, "s", &format!("cat work; {fetch}")).await;
    assert_eq!(after, "work\nthe page");
    let elsewhere = output_of(&rig, "other", &format!("cat ~/same-box && {fetch}")).await;
    assert_eq!(elsewhere, "refused");

    project_command(&rig, &project, &["allow", &host, "--remove"])
        .await
        .ok();
    assert_eq!(output_of(&rig, "s", &fetch).await, "refused");
    project_command(&rig, &project, &["allow", "https://example.com/"])
        .await
        .fails_with(&["no scheme or path"]);
    rig.verify().await;
}
