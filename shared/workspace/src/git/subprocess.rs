//! Running git and the few other programs that we call, with no terminal and under a deadline.

use std::{
    ffi::OsStr,
    io::{self, BufWriter, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, IoContext, Result, parallel::join};

/// Long enough to pack or push the largest workspace, so it only ends a program that has hung.
const DEADLINE: Duration = Duration::from_mins(30);
/// As much of a program's standard error as a message can use.
const MAX_STDERR_BYTES: u64 = 2000;
/// Variables that would point git at another repository than the one we mean.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

/// A program that is about to run, in a process group of its own.
pub struct Subprocess {
    command: Command,
    /// What errors call the program.
    name: String,
    memory_limit_bytes: Option<u64>,
}

/// What came of each of a program's three pipes.
struct PipeResults<T> {
    fed: Result<()>,
    drained: Result<T>,
    stderr: Vec<u8>,
    has_timed_out: bool,
}

impl Subprocess {
    /// Prepares to run a program from `PATH`, with `folder` as its working directory.
    pub fn new(program: &str, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        // Nobody is at a terminal, so a question must fail instead of waiting.
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("SSH_ASKPASS_REQUIRE", "force");
        Self {
            command,
            name: program.into(),
            memory_limit_bytes: None,
        }
    }

    /// Adds one argument, which no shell interprets.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds several arguments, which no shell interprets.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets a variable for the program, which otherwise inherits our environment.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Bounds the memory of a git that reads what a box sent, in bytes.
    pub fn limit_memory(mut self, per_allocation: u64, total: u64) -> Self {
        self.memory_limit_bytes = Some(total);
        self.env("GIT_ALLOC_LIMIT", per_allocation.to_string())
    }

    /// Runs the program with no input and returns its output. Any exit code but 0 is an error.
    pub fn output(self) -> Result<Vec<u8>> {
        self.feed(b"")
    }

    /// Like [`Self::output`], but as text and without the white space at its end.
    pub fn text(self) -> Result<String> {
        Ok(self.output()?.trim_ascii_end().to_str_lossy().into())
    }

    /// Like [`Self::output`], for a command whose exit code 1 means "no" or "none". That is `None`.
    pub fn output_if_any(self) -> Result<Option<Vec<u8>>> {
        let (code, output) = self.exchange(&|code| code <= 1, |_| Ok(()), read_all)?;
        Ok((code == 0).then_some(output))
    }

    /// Like [`Self::output`], with the given bytes as input.
    pub fn feed(self, input: &[u8]) -> Result<Vec<u8>> {
        self.feed_with(|stdin| stdin.write_all(input).at("write to", "a program"))
    }

    /// Like [`Self::output`], with input that `feed` writes on another thread.
    pub fn feed_with(
        self,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
    ) -> Result<Vec<u8>> {
        let (_, output) = self.exchange(&|code| code == 0, feed, read_all)?;
        Ok(output)
    }

    /// Runs the program while `feed` writes its input and `drain` reads its output. Returns the
    /// exit code and the result of `drain`. An exit code that is not accepted is an error.
    pub fn exchange<T>(
        mut self,
        is_accepted: &dyn Fn(i32) -> bool,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
        drain: impl FnOnce(ChildStdout) -> Result<T>,
    ) -> Result<(i32, T)> {
        let mut child = self.spawn(Stdio::piped())?;
        if let Some(bytes) = self.memory_limit_bytes {
            outrigger_os::process::limit_memory(Pid::from_child(&child), bytes).ok();
        }
        let pipes = serve_pipes(&mut child, feed, drain);
        let status = child.wait().at("wait for", &self.name)?;

        let drained = pipes.drained?;
        // A broken pipe only means that the program stopped reading. Its exit status says why.
        if let Err(error) = pipes.fed
            && !is_broken_pipe(&error)
        {
            return Err(error);
        }
        match status.code() {
            Some(code) if is_accepted(code) => Ok((code, drained)),
            _ => Err(Error::Command {
                command: self.name,
                message: failure_message(status, &pipes.stderr, pipes.has_timed_out),
            }),
        }
    }

    pub(super) fn named(mut self, name: String) -> Self {
        self.name = name;
        self
    }

    pub(super) fn without_env(mut self, name: impl AsRef<OsStr>) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Starts the program with no deadline and no memory limit. The caller must end it.
    pub(super) fn spawn(&mut self, stderr: Stdio) -> Result<Child> {
        let spawned = self.command.stderr(stderr).spawn();
        spawned.map_err(|source| Error::Spawn {
            program: self.command.get_program().to_string_lossy().into(),
            source,
        })
    }
}

/// The `drain` of [`Subprocess::exchange`] for output that is known to fit in memory.
pub fn read_all(mut stdout: ChildStdout) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    stdout
        .read_to_end(&mut output)
        .at("read from", "a program")?;
    Ok(output)
}

/// Serves all three pipes at once, so that none can fill up and block the program.
fn serve_pipes<T>(
    child: &mut Child,
    feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
    drain: impl FnOnce(ChildStdout) -> Result<T>,
) -> PipeResults<T> {
    let stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    let stderr = child.stderr.take().expect("stderr is piped");
    let group = Pid::from_child(child);
    let (still_running, finished) = mpsc::sync_channel(0);

    thread::scope(|scope| {
        let watchdog = scope.spawn(move || kill_at_deadline(group, &finished));
        let feeding = scope.spawn(|| feed(&mut BufWriter::new(stdin)));
        let listening = scope.spawn(|| read_start_of(stderr));

        let drained = drain(stdout);
        let fed = join(feeding);
        let stderr = join(listening);
        drop(still_running);
        PipeResults {
            fed,
            drained,
            stderr,
            has_timed_out: join(watchdog),
        }
    })
}

/// Kills the process group unless the sender of `finished` is dropped in time. True if it killed.
fn kill_at_deadline(group: Pid, finished: &Receiver<()>) -> bool {
    match finished.recv_timeout(DEADLINE) {
        Err(RecvTimeoutError::Timeout) => kill_process_group(group, Signal::KILL).is_ok(),
        _ => false,
    }
}

/// Reads standard error to its end, and keeps only its start.
fn read_start_of(mut stderr: ChildStderr) -> Vec<u8> {
    let mut start = Vec::new();
    stderr
        .by_ref()
        .take(MAX_STDERR_BYTES)
        .read_to_end(&mut start)
        .ok();
    io::copy(&mut stderr, &mut io::sink()).ok();
    start
}

fn is_broken_pipe(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe)
}

fn failure_message(status: ExitStatus, stderr: &[u8], has_timed_out: bool) -> String {
    let stderr = stderr.trim_ascii();
    if has_timed_out {
        "it did not finish in time".into()
    } else if stderr.is_empty() {
        status.to_string()
    } else {
        stderr.to_str_lossy().into()
    }
}
