//! A sandbox's host, driven as the provider drives it, so that a test can choose the whole loan.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use outrigger_tests::rig::{Account, Output, Rig, Signal, shell_word, until};

pub struct Host {
    pub rig: Rig,
    worker: PathBuf,
}

/// The fields of a loan.
#[derive(Clone, Default)]
pub struct Loan(String);

impl Loan {
    /// The workspace is the root of the entries that follow.
    pub fn new(workspace: &Path, home: &Path) -> Self {
        let loan = Self::default().with("workspace", workspace);
        loan.with("home", home).with("root", workspace)
    }

    pub fn with(self, name: &str, value: impl AsRef<Path>) -> Self {
        Self(format!("{}{name}={}\0", self.0, value.as_ref().display()))
    }
}

impl Host {
    pub async fn new(account: Account) -> Self {
        let rig = Rig::as_account(account).await;
        let scratch = &rig.scratch;
        let mut keygen = scratch.command("ssh-keygen");
        keygen.args(["-q", "-N", "", "-t", "ed25519", "-f"]);
        scratch.run(keygen.arg(scratch.path("key")));
        let worker = match account {
            Account::Current => outrigger_tests::rig::built("worker-svc"),
            Account::Ordinary => scratch.path("bin/worker-svc"),
        };
        Self { rig, worker }
    }

    pub fn write(&self, path: &Path, text: &str) {
        self.rig.scratch.write(path, text);
    }

    /// A path in the Gateway's home.
    pub fn path(&self, name: &str) -> PathBuf {
        self.rig.home().join(name)
    }

    /// Makes a box, and gives what `up` printed.
    pub async fn up(&self, name: &str, loan: &Loan, arguments: &[&str]) -> String {
        let mut up = self.rig.scratch.command(&self.worker);
        self.add_arguments(&mut up, "up", name, arguments);
        self.with_loan(up, loan).await.ok()
    }

    /// Adds the arguments of a `worker-svc sandbox` on one box.
    pub fn add_arguments(&self, command: &mut Command, verb: &str, name: &str, arguments: &[&str]) {
        let public = fs::read_to_string(self.rig.scratch.path("key.pub")).unwrap();
        command
            .args(["sandbox", verb])
            .arg(self.path("boxes").join(name))
            .args(["lends=", &format!("client-key={}", public.trim())])
            .arg(format!("layers={}", self.path("layers").display()))
            .args(arguments);
    }

    pub fn worker(&self) -> &Path {
        &self.worker
    }

    /// Runs an `up`.
    pub async fn with_loan(&self, up: Command, loan: &Loan) -> Output {
        let key = fs::read_to_string(self.rig.scratch.path("key")).unwrap();
        let running = self.rig.scratch.spawn(up);
        running.input(format!("{}\n{}end=\0", key.replace('\n', ","), loan.0));
        running.finish().await
    }

    /// Runs another verb on a box, and gives what it printed.
    pub async fn sandbox(&self, verb: &str, name: &str, arguments: &[&str]) -> String {
        let mut command = self.rig.scratch.command(&self.worker);
        self.add_arguments(&mut command, verb, name, arguments);
        self.rig.scratch.spawn(command).finish().await.ok()
    }

    /// Runs a script in a box, in this folder, and gives its output. Each command must succeed.
    pub async fn sh(&self, name: &str, folder: &Path, script: &str) -> String {
        let socket = self.path("boxes").join(name).join("ssh.sock");
        let relay = format!(
            "{} relay connect {}",
            self.worker.display(),
            socket.display()
        );
        let mut ssh = self.rig.scratch.command("ssh");
        ssh.args([
            "-F",
            "/dev/null",
            "-o",
            "LogLevel=ERROR",
            "-o",
            "BatchMode=yes",
        ])
        .args([
            "-o",
            "StrictHostKeyChecking=no",
            "-o",
            "UserKnownHostsFile=/dev/null",
        ])
        .args(["-o", &format!("ProxyCommand={relay}"), "-i"])
        .arg(self.rig.scratch.path("key"))
        .args([
            "box@box",
            &format!("set -e; cd {}; {script}", shell_word(folder)),
        ]);
        self.rig.scratch.spawn(ssh).finish().await.ok()
    }

    /// Ends all that runs in every box, as a reboot does, and starts this one again.
    pub async fn reboot(&self, name: &str, arguments: &[&str]) {
        for process in self.rig.scratch.processes() {
            process.signal(Signal::KILL);
        }
        // A process that has ended holds its files until the last of its threads has.
        let alive = fs::File::open(self.path("boxes").join(name).join("alive")).unwrap();
        until("the box is dead", || alive.try_lock().is_ok()).await;
        alive.unlock().unwrap();
        assert_eq!(self.sandbox("revive", name, arguments).await, "alive\n");
    }
}
