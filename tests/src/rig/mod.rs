//! Drives the real binaries as a user would, inside one scratch folder.
//!
//! Nothing of the caller's environment, home or keys reaches them, and every endpoint in the config is a listener of
//! the rig's own. Dropping a [`Rig`] ends every process that it started and prints the Gateway's log if the test
//! failed. Helpers panic instead of returning errors, since a panic is how a test fails.
//!
//! ```no_run
//! # use outrigger_tests::{model::{Step, script}, rig::Rig};
//! # async fn example() {
//! let rig = Rig::new().await;
//! let project = rig.git_project("app");
//! let prompt = script([Step::exec("echo hi > a.txt"), Step::say("done")]);
//! rig.cli(["run", "--name", "s", "--dir", project.dir(), &prompt]).await.ok();
//! assert!(rig.cli(["diff", "s"]).await.ok().contains("+hi"));
//! # }
//! ```

mod command;
mod control;
mod database;
mod lookout;
mod process;
mod project;
mod relay;
mod scratch;
mod site;
mod sshd;
mod wait;

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::Arc,
};

use parking_lot::Mutex;
pub use rustix::process::Signal;
use tokio::net::UnixStream;

pub use self::{
    command::{Output, Running, shell_word},
    lookout::{Lease, Lookout, Sightings},
    process::Process,
    project::{Project, tree},
    relay::{Link, Relay},
    scratch::{Account, Scratch, built},
    site::serve_site,
    sshd::Sshd,
    wait::{DEADLINE, eventually, until, within},
};
use crate::model::ScriptedModel;

/// The model key that the Gateway is given. It must never turn up anywhere but at the model.
pub const MODEL_KEY: &str = "sk-planted-7f3a9c1e5b2d4086";
/// The variable that holds it.
pub const MODEL_KEY_VARIABLE: &str = "LAB_KEY";
/// The forge token in every command's environment, which must stay on the Gateway too.
pub const FORGE_TOKEN: &str = "forge-planted-4c8e2a6f0d1b3957";
/// The Gateway's home, in the scratch folder.
const HOME: &str = "home";
/// How much of the Gateway's log a failed test shows.
const LOG_LINES: usize = 60;

/// One Gateway home. Its config has the scripted model as `lab/coder` and the profile `sandbox`, both the default.
pub struct Rig {
    pub model: ScriptedModel,
    pub scratch: Arc<Scratch>,
    pub lookout: Arc<Lookout>,
    config: Mutex<toml::Table>,
    program: Mutex<PathBuf>,
    gateway: Mutex<Option<Arc<Running>>>,
}

impl Rig {
    /// A rig with no Gateway running, so that commands host their own until [`Rig::serve`].
    pub async fn new() -> Self {
        Self::as_account(Account::Current).await
    }

    /// A rig whose Gateway is serving.
    pub async fn serving() -> Self {
        let rig = Self::new().await;
        rig.serve().await;
        rig
    }

    pub async fn as_account(account: Account) -> Self {
        let scratch = Scratch::new(account);
        scratch.set_variable(MODEL_KEY_VARIABLE, MODEL_KEY);
        scratch.set_variable("GH_TOKEN", FORGE_TOKEN);
        scratch.set_variable("GITLAB_TOKEN", FORGE_TOKEN);
        let rig = Self {
            lookout: Lookout::new(scratch.clone(), scratch.path(HOME)),
            model: ScriptedModel::start().await,
            program: built("gateway-svc").into(),
            scratch,
            config: Mutex::default(),
            gateway: Mutex::default(),
        };
        if account == Account::Ordinary {
            // The build folder may be private to its owner.
            rig.install("bin", &["gateway-svc", "worker-svc"]);
        }
        rig.scratch.make_dir(&rig.home());
        rig.configure(&format!(
            r#"
            default_model = "lab/coder"
            default_placement = "sandbox"
            gateway.web = "127.0.0.1:0"
            profiles.sandbox.provider = "sandbox"
            [models.lab]
            api = "openai-chat"
            base_url = "{}"
            api_key_env = "{MODEL_KEY_VARIABLE}"
            models = ["coder"]
            "#,
            rig.model.base_url()
        ));
        rig
    }

    /// The Gateway's `--home`.
    pub fn home(&self) -> PathBuf {
        self.scratch.path(HOME)
    }

    pub fn config_file(&self) -> PathBuf {
        self.home().join("config.toml")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.home().join("control.sock")
    }

    /// Merges TOML into the config, table by table. A running Gateway sees it after a restart.
    pub fn configure(&self, toml: &str) {
        let mut config = self.config.lock();
        merge(
            &mut config,
            toml.parse()
                .unwrap_or_else(|error| panic!("the test's TOML is bad: {error}")),
        );
        self.scratch.write(&self.config_file(), config.to_string());
    }

    /// Removes a key, such as `"models.lab.api_key_env"`, from the config.
    pub fn unconfigure(&self, key: &str) {
        let mut parts: Vec<_> = key.split('.').collect();
        let last = parts.pop().expect("a key");
        let mut config = self.config.lock();
        let table = parts.iter().try_fold(&mut *config, |table, part| {
            table.get_mut(*part)?.as_table_mut()
        });
        table
            .and_then(|table| table.remove(last))
            .unwrap_or_else(|| panic!("the config has no {key}"));
        self.scratch.write(&self.config_file(), config.to_string());
    }

    /// Puts built programs in a scratch folder, and runs the `gateway-svc` there from now on. They may be hard links
    /// to the build's, so replace them instead of writing to them.
    pub fn install(&self, folder: &str, programs: &[&str]) -> PathBuf {
        let folder = self.scratch.path(folder);
        self.scratch.make_dir(&folder);
        for program in programs {
            if fs::hard_link(built(program), folder.join(program)).is_err() {
                // A copy written by this process could still be open in a forked child when it is run.
                self.scratch
                    .run(Command::new("cp").arg(built(program)).arg(&folder));
            }
        }
        self.use_program(&folder.join("gateway-svc"));
        folder
    }

    /// Runs this `gateway-svc` from now on.
    pub fn use_program(&self, program: &Path) {
        *self.program.lock() = program.into();
    }

    /// `gateway-svc --home HOME ARGS`, to adjust before [`Scratch::spawn`].
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.scratch.command(&*self.program.lock());
        command.arg("--home").arg(self.home()).args(args);
        command
    }

    /// Runs the CLI to its end, with nothing on its standard input.
    pub async fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        self.spawn(args).finish().await
    }

    pub fn spawn(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Running {
        self.scratch.spawn(self.command(args))
    }

    /// Starts the CLI on a terminal. All that it shows is in `stdout`, and `input` types on it.
    pub fn spawn_on_terminal(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Running {
        let inner = self.command(args);
        let words: Vec<_> = std::iter::once(inner.get_program())
            .chain(inner.get_args())
            .map(shell_word)
            .collect();
        let mut command = self.scratch.command("script");
        command.env("TERM", "xterm").args([
            "-qefc",
            &format!("exec {}", words.join(" ")),
            "/dev/null",
        ]);
        self.scratch.spawn(command)
    }

    /// Starts `serve`, and returns once its control socket answers.
    pub async fn serve(&self) {
        if let Err(status) = self.try_serve().await {
            panic!("the Gateway ended as it started: {status}");
        }
    }

    /// Like [`Rig::serve`], for a Gateway that may die as it starts.
    pub async fn try_serve(&self) -> Result<(), ExitStatus> {
        self.serve_with(self.command(["serve"])).await
    }

    /// Like [`Rig::try_serve`], with a command of the test's own that ends up as `serve`.
    pub async fn serve_with(&self, command: Command) -> Result<(), ExitStatus> {
        assert!(!self.gateway_is_running(), "the Gateway is already running");
        self.lookout.post();
        let gateway = Arc::new(
            self.scratch
                .spawn_logged(command, &self.scratch.path("serve.log")),
        );
        *self.gateway.lock() = Some(gateway.clone());
        let socket = self.control_socket();
        eventually("the Gateway listens", || async {
            match gateway.status() {
                Some(status) => Some(Err(status)),
                None => UnixStream::connect(&socket).await.ok().map(|_| Ok(())),
            }
        })
        .await
    }

    /// The latest `serve` process, to signal or to wait for.
    pub fn gateway(&self) -> Arc<Running> {
        self.gateway.lock().clone().expect("`serve` was started")
    }

    pub fn gateway_is_running(&self) -> bool {
        self.gateway
            .lock()
            .as_ref()
            .is_some_and(|gateway| gateway.status().is_none())
    }

    /// Ends the Gateway with SIGKILL, if it is still running.
    pub async fn kill(&self) {
        self.gateway().signal(Signal::KILL);
        self.gateway().wait().await;
    }

    /// Ends the Gateway with SIGTERM, which must be a clean exit.
    pub async fn stop(&self) {
        self.gateway().signal(Signal::TERM);
        let status = self.gateway().wait().await;
        assert!(
            status.success(),
            "the Gateway did not stop cleanly: {status}"
        );
    }

    /// SIGKILL, then `serve` again.
    pub async fn restart(&self) {
        self.kill().await;
        self.serve().await;
    }

    /// All that Gateways of this home have logged or printed.
    pub fn log(&self) -> String {
        [
            self.scratch.path("serve.log"),
            self.home().join("gateway.log"),
        ]
        .map(|log| command::text(&log))
        .concat()
    }

    /// The Prometheus page. `gateway.metrics` must be set.
    pub async fn metrics(&self) -> String {
        let log = self.log();
        let url = log
            .rsplit_once("metrics are at ")
            .and_then(|(_, rest)| rest.lines().next())
            .expect("their address");
        let client = reqwest::Client::builder()
            .no_proxy()
            .build()
            .expect("a client");
        client
            .get(url)
            .send()
            .await
            .expect("an answer")
            .text()
            .await
            .expect("a page")
    }

    /// This rig's live `worker-svc run` processes, on boxes of any provider, oldest first.
    pub fn workers(&self) -> Vec<Process> {
        self.scratch
            .processes()
            .into_iter()
            .filter(Process::is_worker)
            .collect()
    }

    /// Waits until there is exactly one worker, and gives it.
    pub async fn worker(&self) -> Process {
        eventually("there is one worker", || async {
            <[_; 1]>::try_from(self.workers()).ok().map(|[only]| only)
        })
        .await
    }

    /// Waits until no process of this rig is left, apart from a running `serve`.
    pub async fn nothing_is_left(&self) {
        let gateway = self.gateway_is_running().then(|| self.gateway().pid());
        until("no process is left", || {
            self.scratch
                .processes()
                .iter()
                .all(|process| Some(process.pid) == gateway)
        })
        .await;
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of the Gateway's log\n{}",
                lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
            );
            eprintln!("--- the rig's processes");
            self.scratch
                .processes()
                .iter()
                .for_each(|process| eprintln!("{process}"));
        }
        self.lookout.leave();
        self.scratch.clean_up();
    }
}

fn merge(into: &mut toml::Table, from: toml::Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(into)), toml::Value::Table(from)) => merge(into, from),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
