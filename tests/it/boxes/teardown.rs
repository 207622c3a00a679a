//! `env destroy` says "destroyed" only when nothing runs any more, and does not wait long for a silent host.

use std::fs;

use outrigger_tests::rig::{Account, Link, Process, Relay, Rig, Sshd};

use super::*;

/// Starts a session that leaves a detached command running. Gives its box, its worker and that command.
async fn busy_box(rig: &Rig, profile: &str) -> (String, [Process; 2]) {
    run_on(
        rig,
        "s",
        &rig.plain_project("app"),
        profile,
        "(setsid sleep 600 >/dev/null 2>&1 &)",
    )
    .await;
    let id = rig.session("s").await.placement.unwrap().environment_id;
    let find = || async {
        rig.scratch
            .processes()
            .into_iter()
            .find(|process| process.program() == "sleep")
    };
    (
        id,
        [
            rig.worker().await,
            eventually("the command runs", find).await,
        ],
    )
}

fn remove_folder(boxes: &Path, id: &str) {
    let folder = names_in(boxes)
        .into_iter()
        .find(|name| name.contains(id))
        .unwrap();
    fs::remove_dir_all(boxes.join(folder)).unwrap();
}

async fn destroying_ends(rig: &Rig, id: &str, processes: &[Process]) {
    rig.cli(["env", "destroy", id, "--force", "--yes"])
        .await
        .ok();
    becomes(rig, id, "destroyed").await;
    assert!(!processes.iter().any(Process::is_alive), "{processes:?}");
}

#[tokio::test]
async fn a_sandbox_whose_folder_was_removed_is_still_ended() {
    for account in [Account::Current, Account::Ordinary] {
        let rig = Rig::as_account(account).await;
        rig.serve().await;
        let (id, processes) = busy_box(&rig, "sandbox").await;
        remove_folder(&rig.home().join("boxes"), &id);
        destroying_ends(&rig, &id, &processes).await;
        rig.nothing_is_left().await;
        rig.verify().await;
    }
}

#[tokio::test]
async fn a_sandbox_whose_folder_was_removed_is_reported_destroyed_without_force() {
    let rig = Rig::serving().await;
    let (id, processes) = busy_box(&rig, "sandbox").await;
    remove_folder(&rig.home().join("boxes"), &id);

    rig.cli(["env", "destroy", &id]).await.ok();
    becomes(&rig, &id, "destroyed").await;
    assert!(!processes.iter().any(Process::is_alive), "{processes:?}");
    let entries = rig.entries("s").await;
    assert!(entries.iter().any(|it| it.text.contains("box is gone")));
    rig.verify().await;
}

#[tokio::test]
async fn a_static_ssh_box_whose_folder_was_removed_is_still_ended() {
    // A worker that is still connected is told to close. After a restart, it can be reached only by a signal.
    for restart in [false, true] {
        let rig = Rig::new().await;
        let sshd = rig.static_ssh("dev").await;
        rig.serve().await;
        let (id, processes) = busy_box(&rig, "dev").await;
        remove_folder(&sshd.home.join("boxes"), &id);
        if restart {
            rig.restart().await;
        }
        destroying_ends(&rig, &id, &processes).await;
        rig.verify().await;
    }
}

#[tokio::test]
async fn a_forced_destroy_names_a_silent_host_and_finishes_when_it_is_back() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(
        &sshd
            .profile("spare", relay.address.port())
            .replace("static-ssh", "sandbox"),
    );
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
