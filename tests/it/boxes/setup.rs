//! The set-up phase, the seal and hygiene.

use std::fs;

use outrigger_tests::{
    plugin::Mishap,
    rig::{Relay, Rig, Sshd, until},
};

use super::*;

#[tokio::test]
async fn set_up_runs_once_in_the_workspace_with_its_output_shown_and_then_the_box_is_sealed() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    plugin.answer_with("seal", true.into());
    plugin.spoil("seal", Mishap::Crash, 1);
    let setup = r#"cat lib.txt >> ~/runs; echo "$PATH" >> ~/runs; echo installing things; until [ -e ~/go ]; do sleep 0.05; done"#;
    rig.configure(&format!(
        "[profiles.cloud]\npath = ['~/tools']\nsetup = '{setup}'"
    ));
    rig.serve().await;
    let project = rig.git_project("app");
    let prompt = running("cat ~/runs");
    let run = rig.spawn([
        "run",
        "--on",
        "cloud",
        "--name",
        "s",
        "--dir",
        &format!("{}/src", project.dir()),
        &prompt,
    ]);
    run.shows("installing things").await;
    assert_eq!((plugin.calls("seal"), rig.model.request_count()), (0, 0));
    let home = plugin.folder(&plugin.leases()[0]).join("home");
    fs::write(home.join("go"), "").unwrap();
    run.finish().await.ok();
    has_all(
        &last_output(&rig, "s").await,
        &["one\ntwo\nthree\n/home/box/tools:"],
    );

    pull_back(&rig, "s").await;
    run_on(
        &rig,
        "again",
        &rig.folder(project.path.join("src")),
        "cloud",
        "true",
    )
    .await;
    assert_eq!(
        fs::read_to_string(home.join("runs"))
            .unwrap()
            .matches("three")
            .count(),
        1
    );
    assert_eq!((plugin.calls("seal"), plugin.made().len()), (2, 1));
    rig.verify().await;
}

#[tokio::test]
async fn set_up_goes_on_through_a_cut_link_and_a_restart_without_running_twice() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("dev", relay.address.port()));
    rig.configure("profiles.dev.setup = 'echo ran >> ~/runs; until [ -e ~/go ]; do echo waiting; sleep 0.05; done'");
    rig.serve().await;
    rig.create("s", &rig.plain_project("app"), "dev", &running("true"))
        .await;
    until("the set-up has begun", || sshd.home.join("runs").exists()).await;
    relay.cut();
    let followers = || {
        rig.scratch
            .processes()
            .iter()
            .filter(|found| found.args.get(1).is_some_and(|arg| arg == "setup"))
            .count()
    };
    until("the Gateway follows it again", || followers() == 2).await;
    rig.restart().await;
    fs::write(sshd.home.join("go"), "").unwrap();
    rig.completed("s").await;
    assert_eq!(fs::read_to_string(sshd.home.join("runs")).unwrap(), "ran\n");
    rig.verify().await;
}

#[tokio::test]
async fn a_set_up_that_fails_or_overruns_releases_the_box_and_says_why() {
    let rig = Rig::new().await;
    rig.configure(
        "profiles.sandbox.setup = 'echo no such package; exit 7'\n\
         profiles.slow = { provider = 'sandbox', setup = 'trap \"\" TERM; sleep 600', setup_timeout = '1s' }",
    );
    rig.serve().await;
    let project = rig.plain_project("app");
    for (profile, words) in [
        ("sandbox", ["exit status: 7", "no such package"]),
        ("slow", ["timed out", "setup_timeout"]),
    ] {
        rig.cli(["run", "--on", profile, "--dir", project.dir(), "hi"])
            .await
            .fails_with(&words);
    }
    states_become(&rig, &["destroyed"; 2]).await;
    assert_eq!(rig.model.request_count(), 0);
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_box_that_holds_credentials_gets_no_files_unless_the_check_is_waived() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    plugin.answer_with("instance_role", "the role admin is attached".into());
    rig.scratch.write(
        &rig.scratch.user_home().join(".aws/credentials"),
        "[default]\n",
    );
    rig.configure(&plugin.profile("waived"));
    rig.configure(
        "profiles.waived.waive = ['instance-role']\nprofiles.sandbox.settings.mounts = ['~/.aws']",
    );
    rig.serve().await;
    is_refused(
        &rig,
        "cloud",
        &["the role admin is attached", "waive = [\"instance-role\"]"],
    )
    .await;
    is_refused(
        &rig,
        "sandbox",
        &["~/.aws/credentials", "waive = [\"home\"]"],
    )
    .await;
    has_all(
        &create_box(&rig, "waived").await.unwrap().not_isolated,
        &["instance-role"],
    );
    states_become(&rig, &["failed", "failed", "ready"]).await;
    assert_eq!(plugin.leases().len(), 1);
}

#[tokio::test]
async fn static_ssh_only_warns_and_names_variables_without_their_values() {
    let rig = Rig::new().await;
    let login = "ForceCommand cd && SSH_AUTH_SOCK=/absent FORGE_TOKEN=planted exec /bin/sh -c \"$SSH_ORIGINAL_COMMAND\"";
    let sshd = Sshd::start(&rig.scratch, login).await;
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    rig.serve().await;
    let shown = rig
        .cli(["env", "show", &create_box(&rig, "dev").await.unwrap().id])
        .await
        .ok();
    has_all(
        &shown,
        &[
            "ssh-agent (SSH_AUTH_SOCK is set)",
            "environment (FORGE_TOKEN is set)",
        ],
    );
    assert!(!(shown + &rig.log()).contains("planted"));
}

#[tokio::test]
async fn a_docker_socket_that_appears_during_set_up_is_found() {
    let rig = Rig::new().await;
    // The box has a folder of its own as /run, and a plain file there stands in for the socket.
    let login = "ForceCommand cd && mkdir -p run && exec bwrap --dev-bind / / --bind run /run /bin/sh -c \"$SSH_ORIGINAL_COMMAND\"";
    let sshd = Sshd::start(&rig.scratch, login).await;
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    rig.configure("profiles.dev.setup = 'touch ~/run/docker.sock'");
    rig.serve().await;
    assert!(
        !create_box(&rig, "dev")
            .await
            .unwrap()
            .not_isolated
            .contains("docker-socket")
    );
    rig.run("s", &rig.plain_project("app"), "dev", "hello")
        .await;
    has_all(
        &rig.boxes().await[0].not_isolated,
        &["docker-socket (/run/docker.sock is writable)"],
    );
}
