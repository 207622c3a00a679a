//! Running a program that talks to the user's remote or forge, which may never answer.
//!
//! The program runs beside a small watcher that holds a pipe from us. If the pipe closes before the program has ended,
//! the watcher ends the whole process group. So a push stops when it is cancelled or falls silent, and also when the
//! Gateway itself is killed.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::ChildStdout,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use bstr::ByteSlice;
use outrigger_workspace::{
    At, Error as Fault,
    git::{Git, Run},
};

use crate::{Error, Result, job::Job};

/// Git removes its lock files on SIGTERM, so it gets a moment for that.
const WATCHED: &str = r#"exec 3<&0
(trap '' TERM; read -r _ <&3 || { kill -TERM 0; sleep 1; kill -KILL 0; }) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-"#;
/// What a shell exits with when it cannot find the program.
const NOT_FOUND: i32 = 127;
/// How often a wait looks whether it has been cancelled.
const POLL: Duration = Duration::from_millis(20);
/// Room for a remote with a million refs.
const MAX_OUTPUT: usize = 128 << 20;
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

/// The user's checkout, as the place from which the remote is reached with their settings and credentials.
#[derive(Clone)]
pub struct Network {
    pub folder: PathBuf,
    /// How long a program may print nothing.
    pub patience: Duration,
}

impl Network {
    /// Git in the same checkout, for work that needs no network.
    pub fn local(&self) -> Git {
        Git::Users(self.folder.clone())
    }

    /// Runs git, and gives both its outputs. Its progress reports show that the remote is alive.
    pub fn git(&self, arguments: &[&str], job: &Job) -> Result<Vec<u8>> {
        let run = self
            .watched(&format!("{WATCHED} 2>&1"))
            .args(GIT)
            .args(arguments);
        let run = run
            .env("LC_ALL", "C")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_LFS_FORCE_PROGRESS", "1");
        let (code, output) = self.run(run, &|_| true, job)?;
        if code == 0 {
            return Ok(output);
        }
        let command = format!("git {}", arguments.first().unwrap_or(&""));
        Err(Fault::Command {
            command,
            message: without_progress(&output),
        }
        .into())
    }

    /// Runs another program, and gives its standard output, or `None` if it is not installed.
    pub fn program(&self, program: &str, arguments: &[&str], job: &Job) -> Result<Option<String>> {
        let run = self.watched(WATCHED).arg(program).args(arguments);
        match self.run(run, &|code| code == 0 || code == NOT_FOUND, job) {
            Ok((NOT_FOUND, _)) => Ok(None),
            Ok((_, output)) => Ok(Some(output.to_str_lossy().into())),
            Err(Error::Engine(Fault::Command { message, .. })) => Err(Fault::Command {
                command: program.into(),
                message,
            }
            .into()),
            Err(error) => Err(error),
        }
    }

    fn watched(&self, script: &str) -> Run {
        Run::new("sh", &self.folder).args(["-c", script, "sh"])
    }

    fn run(&self, run: Run, accepted: &dyn Fn(i32) -> bool, job: &Job) -> Result<(i32, Vec<u8>)> {
        let (signs_of_life, listening) = mpsc::sync_channel(1);
        let mut fell_silent = false;
        let silent = &mut fell_silent;
        let hold_pipe = move |pipe: &mut dyn Write| {
            let mut silence = Duration::ZERO;
            while silence < self.patience {
                job.check()?;
                match listening.recv_timeout(POLL) {
                    Ok(()) => silence = Duration::ZERO,
                    Err(RecvTimeoutError::Timeout) => silence += POLL,
                    Err(RecvTimeoutError::Disconnected) => {
                        return pipe.write_all(b"\n").at("write to", "a program");
                    }
                }
            }
            *silent = true;
            Err(Fault::Stopped)
        };
        let drain = |stdout| read_all(stdout, signs_of_life).at("read from", "a program");
        let result = run.exchange(accepted, hold_pipe, drain);
        if fell_silent {
            return Err(Error::Silent(self.patience));
        }
        Ok(result?)
    }
}

fn read_all(mut stdout: ChildStdout, signs_of_life: mpsc::SyncSender<()>) -> io::Result<Vec<u8>> {
    let mut output = Vec::new();
    let mut chunk = [0; 16 << 10];
    loop {
        let length = match stdout.read(&mut chunk) {
            Ok(0) => return Ok(output),
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        if output.len() + length > MAX_OUTPUT {
            return Err(io::Error::other("it printed too much"));
        }
        output.extend(&chunk[..length]);
        signs_of_life.try_send(()).ok();
    }
}

/// What git said, less its counters.
fn without_progress(output: &[u8]) -> String {
    const COUNTERS: [&str; 4] = [
        "Enumerating objects",
        "Counting objects",
        "Delta compression",
        "Total ",
    ];
    let text = output.to_str_lossy();
    let is_counter =
        |line: &str| line.contains("% (") || COUNTERS.iter().any(|start| line.starts_with(start));
    text.split(['\r', '\n'])
        .filter(|line| !is_counter(line))
        .collect::<Vec<_>>()
        .join("\n")
}
