//! What a fault is aimed at: a box, its worker, or the link to it.

use std::fs;

use outrigger_protocol::control::Session;

use crate::{
    promises::{Witness, is_loop},
    rig::{Process, Relay, Rig, Signal, Sshd, built, until},
};

/// An SSH server behind a relay, as the `static-ssh` profile [`Remote::PROFILE`].
pub struct Remote {
    pub sshd: Sshd,
    pub relay: Relay,
}

impl Remote {
    pub const PROFILE: &str = "remote";

    pub async fn start(witness: &Witness<'_>) -> Self {
        let sshd = Sshd::start(&witness.rig.scratch, "").await;
        let relay = Relay::to(sshd.address).await;
        witness
            .rig
            .configure(&sshd.profile(Self::PROFILE, relay.address.port()));
        let key = fs::read_to_string(&sshd.identity_file).expect("the client's key");
        // The lines before this one are the same in every key, or public.
        witness.secret(
            "the SSH client's key",
            key.lines().nth(4).expect("a line of the key"),
        );
        Self { sshd, relay }
    }

    /// Puts the worker there ahead of time, which spares compressing a debug build.
    pub fn install_worker(&self) {
        let worker = built("worker-svc");
        let hash = blake3::hash(&fs::read(&worker).expect("the worker"));
        let folder = self.sshd.home.join(format!("boxes/bundles/{hash}"));
        fs::create_dir_all(&folder).expect("the account is ours");
        std::os::unix::fs::symlink(worker, folder.join("worker-svc")).expect("the account is ours");
    }
}

/// The id of the box that owns the session. Empty when none does.
pub fn environment_of(view: &Session) -> &str {
    view.placement
        .as_ref()
        .map_or("", |placement| &placement.environment_id)
}

/// The worker on this box, if one is alive.
pub fn worker_on(rig: &Rig, environment: &str) -> Option<Process> {
    assert!(!environment.is_empty(), "there is no box");
    rig.workers()
        .into_iter()
        .find(|worker| is_loop(worker) && worker.args[3].contains(environment))
}

/// Ends a sandbox for good, behind the Gateway's back.
pub async fn kill_box(rig: &Rig, environment: &str) {
    let folders = fs::read_dir(rig.home().join("boxes"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for folder in folders.filter(|folder| {
        folder
            .to_string_lossy()
            .ends_with(&format!("-{environment}"))
    }) {
        // Without this it cannot be started again. A move may have removed it already.
        fs::remove_file(folder.join("etc/outrigger/host_key")).ok();
    }
    reboot_box(rig, environment).await;
}

/// Ends all that runs in a sandbox, and leaves its files.
pub async fn reboot_box(rig: &Rig, environment: &str) {
    assert!(!environment.is_empty(), "there is no box");
    let inside = |process: &Process| {
        fs::read_to_string(process.file("mountinfo"))
            .is_ok_and(|mounts| mounts.contains(environment))
    };
    let processes: Vec<_> = rig.scratch.processes().into_iter().filter(inside).collect();
    processes
        .iter()
        .for_each(|process| process.signal(Signal::KILL));
    until("the box is dead", || {
        !processes.iter().any(Process::is_alive)
    })
    .await;
}
