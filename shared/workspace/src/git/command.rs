//! Running git and the few other programs that we call: no hook, no terminal, and a deadline.

use std::{
    env,
    ffi::OsStr,
    io::{self, BufWriter, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{At, Error, Result, parallel::join};

/// Long enough to pack or push the largest workspace; it only ends what has hung.
const DEADLINE: Duration = Duration::from_mins(30);
/// As much of a program's complaint as a message can use.
const MAX_COMPLAINT: u64 = 2000;
/// Variables that would point git at another repository than the one we mean.
const LOCATING: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

/// A repository to run git in.
#[derive(Clone)]
pub enum Git {
    /// One of ours, by its git directory, with none of the user's or the system's settings.
    Own(PathBuf),
    /// The user's, by a folder of its checkout, with their settings and credentials.
    Users(PathBuf),
}

/// A program about to run.
pub struct Run {
    command: Command,
    name: String,
    memory: Option<u64>,
}

impl Git {
    /// `words` are the subcommand and fixed options, with spaces between them.
    pub fn command(&self, words: &str) -> Run {
        let mut run = self
            .bare()
            .args(["-c", "core.hooksPath=/dev/null"])
            .args(words.split(' '));
        let subcommand = words
            .split(' ')
            .find(|word| !word.starts_with('-') && !word.contains('='));
        run.name = format!("git {}", subcommand.unwrap_or_default());
        run
    }

    /// Git with no arguments yet, for reading settings that [`Self::command`] would override.
    pub fn bare(&self) -> Run {
        let (Self::Own(folder) | Self::Users(folder)) = self;
        let mut run = Run::new("git", folder);
        if let Self::Own(folder) = self {
            for (name, _) in
                env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
            {
                run.command.env_remove(name);
            }
            let nothing =
                ["GIT_CONFIG_GLOBAL", "HOME", "XDG_CONFIG_HOME"].map(|name| (name, "/dev/null"));
            run.command
                .envs(nothing)
                .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
            // Without paranoia, one broken ref does not hide the others.
            run.command
                .env("GIT_DIR", folder)
                .env("GIT_REF_PARANOIA", "0");
        }
        run.command.envs([
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("LC_ALL", "C"),
        ]);
        run.args(["-c", "core.fsmonitor=false"])
    }
}

impl Run {
    pub fn new(program: &str, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        LOCATING
            .iter()
            .for_each(|name| _ = command.env_remove(name));
        // Nobody is at a terminal, so a question must fail instead of waiting.
        command.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("SSH_ASKPASS_REQUIRE", "force"),
        ]);
        Self {
            command,
            name: program.into(),
            memory: None,
        }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Bounds the memory of a git that reads what a box sent: any one allocation, and on Linux also their sum.
    pub fn memory(mut self, one: u64, all: u64) -> Self {
        self.memory = Some(all);
        self.env("GIT_ALLOC_LIMIT", one.to_string())
    }

    pub fn output(self) -> Result<Vec<u8>> {
        self.feed(b"")
    }

    /// The output as text, without its last newline.
    pub fn text(self) -> Result<String> {
        Ok(self.output()?.trim_ascii_end().to_str_lossy().into())
    }

    /// The output of a command whose exit code 1 means "no" or "none".
    pub fn answer(self) -> Result<Option<Vec<u8>>> {
        let (code, output) = self.exchange(&|code| code <= 1, |_| Ok(()), read_all)?;
        Ok((code == 0).then_some(output))
    }

    pub fn feed(self, input: &[u8]) -> Result<Vec<u8>> {
        self.feed_with(|stdin| stdin.write_all(input).at("write to", "a program"))
    }

    pub fn feed_with(
        self,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
    ) -> Result<Vec<u8>> {
        Ok(self.exchange(&|code| code == 0, feed, read_all)?.1)
    }

    /// Runs with both ends streamed, and gives an exit code that is `accepted`.
    pub fn exchange<T>(
        mut self,
        accepted: &dyn Fn(i32) -> bool,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
        drain: impl FnOnce(ChildStdout) -> Result<T>,
    ) -> Result<(i32, T)> {
        let mut child = self.spawn(Stdio::piped())?;
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let mut stderr = child.stderr.take();
        let group = Pid::from_child(&child);
        let (finished, watching) = mpsc::sync_channel::<()>(0);
        #[cfg(target_os = "linux")]
        if self.memory.is_some() {
            let limit = rustix::process::Rlimit {
                current: self.memory,
                maximum: self.memory,
            };
            rustix::process::prlimit(Some(group), rustix::process::Resource::Data, limit).ok();
        }
        let (fed, drained, complaint, late) = thread::scope(|scope| {
            let watch = scope.spawn(move || {
                let late = watching.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout);
                late && kill_process_group(group, Signal::KILL).is_ok()
            });
            let feeding = scope.spawn(|| feed(&mut BufWriter::new(stdin.expect("stdin is piped"))));
            let listening = scope.spawn(move || {
                let mut complaint = Vec::new();
                let stderr = stderr.as_mut().expect("stderr is piped");
                stderr.take(MAX_COMPLAINT).read_to_end(&mut complaint).ok();
                io::copy(stderr, &mut io::sink()).ok();
                complaint
            });
            let drained = drain(stdout.expect("stdout is piped"));
            let fed = join(feeding);
            let complaint = join(listening);
            drop(finished);
            (fed, drained, complaint, join(watch))
        });
        let status = child.wait().at("wait for", &self.name)?;
        let drained = drained?;
        match (fed, status.code().filter(|&code| accepted(code))) {
            (Err(error), _) if !matches!(&error, Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe) => {
                Err(error)
            }
            (_, Some(code)) => Ok((code, drained)),
            (_, None) => {
                let message = match complaint.trim_ascii() {
                    _ if late => "it did not finish in time".into(),
                    b"" => status.to_string(),
                    said => said.to_str_lossy().into(),
                };
                Err(Error::Command {
                    command: self.name,
                    message,
                })
            }
        }
    }

    pub(super) fn spawn(&mut self, stderr: Stdio) -> Result<Child> {
        let spawned = self.command.stderr(stderr).spawn();
        spawned.map_err(|source| Error::Spawn {
            program: self.command.get_program().to_string_lossy().into(),
            source,
        })
    }
}

/// For [`Run::exchange`], when the output is bounded.
pub fn read_all(mut stdout: ChildStdout) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    stdout
        .read_to_end(&mut output)
        .at("read from", "a program")?;
    Ok(output)
}
