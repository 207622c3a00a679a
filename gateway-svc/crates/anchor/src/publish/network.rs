//! Running a program that talks to the user's remote or forge, which may never answer.
//!
//! The program runs beside a small watcher that holds a pipe from the Gateway. If the pipe closes
//! before the program has ended, the watcher ends the whole process group. So a push stops when it
//! is cancelled or falls silent, and also when the Gateway itself is killed.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::ChildStdout,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use bstr::ByteSlice;
use outrigger_workspace::{
    Error as EngineError, IoContext,
    git::{Git, Subprocess},
};

use crate::{Error, Result, job::AnchorJob};

/// Starts the watcher, and then the program. Git removes its lock files on SIGTERM, so it gets a
/// moment for that.
const WATCHER_SCRIPT: &str = r#"exec 3<&0
(trap '' TERM; read -r _ <&3 || { kill -TERM 0; sleep 1; kill -KILL 0; }) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-"#;
/// What a shell exits with when it cannot find the program.
const NOT_FOUND: i32 = 127;
/// How often a wait looks whether it has been cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Room for the listing of a remote with a million refs.
const MAX_OUTPUT: usize = 128 << 20;
/// Git, with nothing turned on that would run a program from the project.
const GIT: [&str; 9] = [
    "git",
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "protocol.ext.allow=never",
    "-c",
    "color.remote=never",
];
/// How git's lines of progress begin, apart from those with a percentage.
const PROGRESS_PREFIXES: [&str; 4] = [
    "Enumerating objects",
    "Counting objects",
    "Delta compression",
    "Total ",
];

/// The user's checkout, as the place from which the remote is reached with their settings and
/// credentials.
pub struct NetworkRunner {
    pub folder: PathBuf,
    /// How long a program may print nothing.
    pub max_silence: Duration,
}

/// How the wait for a program has ended.
enum ProgramWait {
    Finished,
    FellSilent,
}

impl NetworkRunner {
    /// Git in the same checkout, for work that needs no network.
    pub fn local_git(&self) -> Git {
        Git::Users(self.folder.clone())
    }

    /// Runs git, and gives both its outputs. Its progress reports show that the remote is alive.
    pub fn git(&self, arguments: &[&str], job: &AnchorJob) -> Result<Vec<u8>> {
        let git = self
            .shell(&format!("{WATCHER_SCRIPT} 2>&1"))
            .args(GIT)
            .args(arguments)
            .env("LC_ALL", "C")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_LFS_FORCE_PROGRESS", "1");
        let (code, output) = self.run_watched(git, &|_| true, job)?;
        if code == 0 {
            return Ok(output);
        }
        Err(Error::Engine(EngineError::Command {
            command: format!("git {}", arguments.first().unwrap_or(&"")),
            message: without_progress(&output),
        }))
    }

    /// Runs another program, and gives its standard output, or `None` if it is not installed.
    pub fn program(
        &self,
        program: &str,
        arguments: &[&str],
        job: &AnchorJob,
    ) -> Result<Option<String>> {
        let run = self.shell(WATCHER_SCRIPT).arg(program).args(arguments);
        match self.run_watched(run, &|code| code == 0 || code == NOT_FOUND, job) {
            Ok((NOT_FOUND, _)) => Ok(None),
            Ok((_, output)) => Ok(Some(output.to_str_lossy().into())),
            // The error would otherwise name the shell.
            Err(Error::Engine(EngineError::Command { message, .. })) => {
                Err(Error::Engine(EngineError::Command {
                    command: program.into(),
                    message,
                }))
            }
            Err(error) => Err(error),
        }
    }

    fn shell(&self, script: &str) -> Subprocess {
        Subprocess::new("sh", &self.folder).args(["-c", script, "sh"])
    }

    /// Gives the exit code and the output.
    fn run_watched(
        &self,
        run: Subprocess,
        accepts_code: &dyn Fn(i32) -> bool,
        job: &AnchorJob,
    ) -> Result<(i32, Vec<u8>)> {
        let (life_sender, signs_of_life) = mpsc::sync_channel(1);
        let mut has_fallen_silent = false;
        let result = run.exchange(
            accepts_code,
            |watcher: &mut dyn Write| match self.wait_for_end(signs_of_life, job)? {
                // A line tells the watcher that the program has ended by itself.
                ProgramWait::Finished => watcher.write_all(b"\n").at("write to", "a program"),
                ProgramWait::FellSilent => {
                    has_fallen_silent = true;
                    Err(EngineError::Stopped)
                }
            },
            |stdout| read_output(stdout, life_sender).at("read from", "a program"),
        );

        if has_fallen_silent {
            return Err(Error::Silent(self.max_silence));
        }
        Ok(result?)
    }

    /// Waits until the program has closed its output, which closes the channel.
    fn wait_for_end(
        &self,
        signs_of_life: mpsc::Receiver<()>,
        job: &AnchorJob,
    ) -> outrigger_workspace::Result<ProgramWait> {
        let mut silence = Duration::ZERO;
        while silence < self.max_silence {
            job.check_cancelled()?;
            match signs_of_life.recv_timeout(POLL_INTERVAL) {
                Ok(()) => silence = Duration::ZERO,
                Err(RecvTimeoutError::Timeout) => silence += POLL_INTERVAL,
                Err(RecvTimeoutError::Disconnected) => return Ok(ProgramWait::Finished),
            }
        }
        Ok(ProgramWait::FellSilent)
    }
}

/// Reads to the end, and sends a sign of life for each read.
fn read_output(
    mut stdout: ChildStdout,
    signs_of_life: mpsc::SyncSender<()>,
) -> io::Result<Vec<u8>> {
    let mut output = Vec::new();
    let mut buffer = [0; 16 << 10];
    loop {
        let length = match stdout.read(&mut buffer) {
            Ok(0) => return Ok(output),
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        if output.len() + length > MAX_OUTPUT {
            return Err(io::Error::other("it printed too much"));
        }
        output.extend(&buffer[..length]);
        signs_of_life.try_send(()).ok();
    }
}

/// What git said, less its reports of progress.
fn without_progress(output: &[u8]) -> String {
    let text = output.to_str_lossy();
    let lines: Vec<&str> = text
        .split(['\r', '\n'])
        .filter(|line| !is_progress(line))
        .collect();
    lines.join("\n")
}

fn is_progress(line: &str) -> bool {
    line.contains("% (")
        || PROGRESS_PREFIXES
            .iter()
            .any(|prefix| line.starts_with(prefix))
}
