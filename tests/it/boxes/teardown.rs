//! `env destroy` says "destroyed" only when nothing runs any more, and does not wait long for a silent host.

use std::fs;

use outrigger_tests::rig::{Account, Link, Process, Relay, Rig, Sshd};

use super::*;

/// Starts a session that leaves a detached command running. Gives its box, its worker and that command.
async fn busy_box(rig: &Rig, profile: &str) -> (String, [Process; 2]) {
    run_on(rig, "s", &rig.plain_project("app"), profile, "(setsid sleep 600 >/dev/null 2>&1 &)").await;
    let id = rig.session("s").await.placement.unwrap().environment_id;
    let find = || async { rig.scratch.processes().into_iter().find(|process| process.program() == "sleep") };
    (id, [rig.worker().await, eventually("the command runs", find).await])
}

/// Removes a box's folder from outside, and then destroys the box.
async fn destroy_without_its_folder(rig: &Rig, profile: &str, boxes: &Path) {
    let (id, processes) = busy_box(rig, profile).await;
    let folder = names_in(boxes).into_iter().find(|name| name.contains(&id)).unwrap();
    fs::remove_dir_all(boxes.join(folder)).unwrap();
    rig.cli(["env", "destroy", &id, "--force", "--yes"]).await.ok();
    becomes(rig, &id, "destroyed").await;
    assert!(!processes.iter().any(Process::is_alive), "{processes:?}");
}

#[tokio::test]
async fn a_sandbox_whose_folder_was_removed_is_still_ended() {
    for account in [Account::Current, Account::Ordinary] {
        let rig = Rig::as_account(account).await;
        rig.serve().await;
        destroy_without_its_folder(&rig, "sandbox", &rig.home().join("boxes")).await;
        rig.nothing_is_left().await;
        rig.verify().await;
    }
}

#[tokio::test]
async fn a_static_ssh_box_whose_folder_was_removed_is_still_ended() {
    let rig = Rig::new().await;
    let sshd = rig.static_ssh("dev").await;
    rig.serve().await;
    destroy_without_its_folder(&rig, "dev", &sshd.home.join("boxes")).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_forced_destroy_names_a_silent_host_and_finishes_when_it_is_back() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("spare", relay.address.port()).replace("static-ssh", "sandbox"));
    rig.serve().await;
    let (id, processes) = busy_box(&rig, "spare").await;

    relay.set(Link::BlackHole);
    let answer = rig.cli(["env", "destroy", &id, "--force", "--yes"]).await;
    answer.fails_with(&["may still be running", "its host has not answered"]);
    becomes(&rig, &id, "orphaned").await;
    relay.set(Link::Up);
    becomes(&rig, &id, "destroyed").await;
    assert!(!processes.iter().any(Process::is_alive), "{processes:?}");
    rig.verify().await;
}
