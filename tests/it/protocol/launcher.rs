//! `worker-svc run` by itself, with the test in the Gateway's place.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use outrigger_protocol::{
    delimited,
    worker::{Handover, Hello},
};
use outrigger_tests::rig::{Account, Process, Scratch, Signal, built, until, within};
use tokio::process::Child;

struct Bench {
    scratch: Arc<Scratch>,
    /// Longer than a socket's path may be, and with a space.
    state: PathBuf,
}

impl Bench {
    fn new() -> Self {
        let scratch = Scratch::new(Account::Current);
        Self {
            state: scratch.path(format!("a box/{}/state", "long".repeat(40))),
            scratch,
        }
    }

    fn command(&self, program: &Path, flags: &[&str]) -> Command {
        let mut command = self.scratch.command(program);
        command
            .args(["run", "--state"])
            .arg(&self.state)
            .args(flags);
        command
    }

    fn launch(&self, program: &Path, flags: &[&str]) -> Child {
        let mut command = tokio::process::Command::from(self.command(program, flags));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Returns only once nothing holds the launcher's output open.
    async fn greet(&self, program: &Path, flags: &[&str]) -> Hello {
        let mut launcher = self.launch(program, flags);
        let hello = hear(&mut launcher).await;
        let handover = Handover {
            credential: "planted-credential".into(),
            tunnel_socket: self.scratch.path("no-tunnel").display().to_string(),
            egress: true,
            ..Handover::default()
        };
        delimited::write(launcher.stdin.as_mut().unwrap(), &handover)
            .await
            .unwrap();
        let output = within("the launcher ends", launcher.wait_with_output())
            .await
            .unwrap();
        assert!(
            output.status.success() && output.stdout.is_empty(),
            "{output:?}"
        );
        hello
    }

    fn worker(&self) -> Process {
        let mut detached = self.scratch.processes();
        detached.retain(|process| process.args.iter().any(|arg| arg == "--detached"));
        <[_; 1]>::try_from(detached)
            .ok()
            .map(|[only]| only)
            .expect("exactly one worker")
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.scratch.clean_up();
    }
}

async fn hear(launcher: &mut Child) -> Hello {
    within(
        "Hello comes",
        delimited::read(launcher.stdout.as_mut().unwrap()),
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn a_worker_outlives_its_launchers_and_keeps_the_credential_off_the_disk() {
    let bench = Bench::new();
    let program = built("worker-svc");
    let first = bench.greet(&program, &[]).await;
    assert_eq!(
        first.build_hash,
        blake3::hash(&fs::read(&program).unwrap()).to_string()
    );
    assert_eq!(bench.greet(&program, &[]).await, first);
    assert_eq!(
        fs::metadata(&bench.state).unwrap().permissions().mode() & 0o777,
        0o700
    );
    assert!(
        fs::read_to_string(bench.state.join("proxy.env"))
            .unwrap()
            .contains("HTTPS_PROXY='http://127.0.0.1:")
    );
    let mut files = fs::read_dir(&bench.state)
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    assert!(
        !files.any(|text| text.contains("planted"))
            && !bench.worker().args.concat().contains("planted")
    );

    bench.scratch.run(&mut bench.command(&program, &["--stop"]));
    until("no process is left", || {
        bench.scratch.processes().is_empty()
    })
    .await;
    fs::remove_dir_all(&bench.state).unwrap();
    bench.scratch.run(&mut bench.command(&program, &["--stop"]));
    assert!(!bench.state.exists());
}

#[tokio::test]
async fn a_dead_a_suspended_or_another_builds_worker_is_replaced() {
    let bench = Bench::new();
    let program = built("worker-svc");
    let mut keys = vec![bench.greet(&program, &[]).await.public_key];
    let dead = bench.worker();
    dead.signal(Signal::KILL);
    keys.push(bench.greet(&program, &[]).await.public_key);
    bench.worker().signal(Signal::STOP);
    keys.push(bench.greet(&program, &["--replace"]).await.public_key);

    let upgrade = bench.scratch.path("upgraded-worker");
    bench.scratch.run(
        Command::new("sh")
            .args(["-c", r#"cp "$0" "$1" && echo >> "$1""#])
            .arg(&program)
            .arg(&upgrade),
    );
    keys.push(bench.greet(&upgrade, &[]).await.public_key);
    assert_eq!(Path::new(&bench.worker().args[0]), upgrade);
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 4);
}

#[tokio::test]
async fn a_launcher_stranded_on_a_dead_connection_gives_way_to_the_next() {
    let bench = Bench::new();
    let program = built("worker-svc");
    let mut stranded = bench.launch(&program, &[]);
    let hello = hear(&mut stranded).await;
    let _silent_stdin = stranded.stdin.take();
    assert_eq!(bench.greet(&program, &[]).await, hello);
    assert!(
        !within("the first launcher ends", stranded.wait())
            .await
            .unwrap()
            .success()
    );
}
