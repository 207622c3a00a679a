//! A scratch folder, and ownership of every process that is started in it.
//!
//! Boxes detach, clear their environment and change namespaces, so neither parentage nor a variable tells whose they
//! are. Each command therefore starts with a random value as its limit on resident memory: Linux ignores that limit,
//! and every descendant inherits it.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use outrigger_protocol::ids::random_bytes;
use parking_lot::Mutex;

use super::{Process, Running};

/// `nobody`, which exists everywhere, so that no account is made.
const ORDINARY_ID: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// Whoever runs the tests.
    Current,
    /// Never root: an unprivileged id when root runs the tests.
    Ordinary,
}

pub struct Scratch {
    root: PathBuf,
    mark: u64,
    /// The id to switch to, if any.
    user: Option<u32>,
    variables: Mutex<BTreeMap<OsString, OsString>>,
    spawned: AtomicU32,
    janitor: Mutex<Child>,
}

/// A program from the build that made the running test or benchmark.
pub fn built(name: &str) -> PathBuf {
    let current = env::current_exe().expect("this program's path");
    let found = current
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; `cargo test --workspace` builds it"))
}

impl Scratch {
    pub fn new(account: Account) -> Arc<Self> {
        // Under /tmp whatever TMPDIR says, because a socket's path holds only 107 bytes.
        let root = tempfile::Builder::new()
            .prefix("rig")
            .tempdir_in("/tmp")
            .expect("a scratch folder")
            .keep();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).expect("the folder is ours");
        let mark = u64::from_le_bytes(random_bytes()) >> 2 | 1 << 61;
        let janitor = Command::new("/bin/sh")
            .args([
                "-c",
                include_str!("janitor.sh"),
                "janitor",
                &mark.to_string(),
            ])
            .arg(&root)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("sh starts");
        let user = (account == Account::Ordinary && rustix::process::geteuid().is_root())
            .then_some(ORDINARY_ID);
        let scratch = Self {
            root,
            mark,
            user,
            variables: Mutex::default(),
            spawned: 0.into(),
            janitor: janitor.into(),
        };
        scratch.give(&scratch.root);
        for folder in ["user", "tmp", "out", "path"] {
            scratch.make_dir(&scratch.path(folder));
        }
        fs::set_permissions(scratch.path("tmp"), fs::Permissions::from_mode(0o1777))
            .expect("the folder is ours");
        scratch.set_variable("HOME", scratch.user_home());
        scratch.set_variable("TMPDIR", scratch.path("tmp"));
        scratch.set_variable("LANG", "C.UTF-8");
        // The caller's PATH comes last: it finds tools such as grpcurl, but its shims need the caller's home.
        let ours = scratch.path("path");
        let callers = env::var("PATH").unwrap_or_default();
        scratch.set_variable(
            "PATH",
            format!("{}:/usr/local/bin:/usr/bin:/bin:{callers}", ours.display()),
        );
        let identity =
            "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n";
        scratch.write(&scratch.user_home().join(".gitconfig"), identity);
        Arc::new(scratch)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// `HOME` for every command, and where it starts.
    pub fn user_home(&self) -> PathBuf {
        self.path("user")
    }

    /// Sets a variable for later commands.
    pub fn set_variable(&self, name: &str, value: impl Into<OsString>) {
        self.variables.lock().insert(name.into(), value.into());
    }

    pub fn remove_variable(&self, name: &str) {
        self.variables.lock().remove(OsStr::new(name));
    }

    /// Makes a folder and its parents, owned by the account.
    pub fn make_dir(&self, path: &Path) {
        if !path.is_dir() {
            self.make_dir(path.parent().expect("a folder below the root"));
            fs::create_dir(path)
                .unwrap_or_else(|error| panic!("cannot make {}: {error}", path.display()));
            self.give(path);
        }
    }

    /// Writes a file and its parents, owned by the account.
    pub fn write(&self, path: &Path, content: impl AsRef<[u8]>) {
        self.make_dir(path.parent().expect("a file in a folder"));
        fs::write(path, content)
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        self.give(path);
    }

    /// Puts a script first on the `PATH` of every command, as a stand-in for a real tool.
    pub fn program(&self, name: &str, script: &str) -> PathBuf {
        let source = self.path("out").join(name);
        let program = self.path("path").join(name);
        self.write(&source, script);
        // A file written by this process could still be open in a forked child when it is run.
        self.run(self.command("install").arg(&source).arg(&program));
        program
    }

    /// Hands a path to the account.
    pub fn give(&self, path: &Path) {
        std::os::unix::fs::lchown(path, self.user, self.user).expect("the path is ours");
    }

    /// A command that runs as the account, with a cleared environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(id) = self.user else {
            return self.command_as_caller(program);
        };
        let mut command = self.command_as_caller("setpriv");
        command
            .args([
                format!("--reuid={id}"),
                format!("--regid={id}"),
                "--clear-groups".into(),
            ])
            .arg(program);
        command
    }

    /// Like [`Scratch::command`], as whoever runs the tests.
    pub fn command_as_caller(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/prlimit");
        command
            .arg(format!("--rss={}", self.mark))
            .arg("--")
            .arg(program);
        command
            .env_clear()
            .envs(&*self.variables.lock())
            .current_dir(self.user_home())
            .process_group(0);
        command
    }

    /// Runs a short command that must succeed, and gives its output. It blocks, so the command must not need the model
    /// or another server that this test runs.
    #[track_caller]
    pub fn run(&self, command: &mut Command) -> String {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let words: Vec<_> = command.get_args().collect();
        assert!(
            output.status.success(),
            "{}\nfrom {words:?}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn spawn(&self, command: Command) -> Running {
        let number = self.spawned.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|stream| self.path(format!("out/{number}.{stream}")));
        Running::start(command, stdout, stderr)
    }

    /// Starts a command with both its streams appended to one file.
    pub fn spawn_logged(&self, command: Command, log: &Path) -> Running {
        Running::start(command, log.into(), log.into())
    }

    /// Every live process that descends from a command of this scratch folder, oldest first.
    pub fn processes(&self) -> Vec<Process> {
        Process::marked(self.mark)
    }

    /// Ends those processes and removes the folder.
    pub fn clean_up(&self) {
        // Waiting closes the janitor's input first.
        self.janitor.lock().wait().ok();
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.clean_up();
    }
}
