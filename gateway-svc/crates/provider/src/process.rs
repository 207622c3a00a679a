//! Running a provider's program, bounded in time and output.

use std::{
    io,
    os::fd::AsFd,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use crate::error::Error;

/// There is room for a list of thousands of leases.
const MAX_STDOUT_BYTES: usize = 16 << 20;
/// Only the end of stderr is kept, since that is where the cause of a failure is.
const MAX_STDERR_BYTES: usize = 4 << 10;

/// How a program exited, and what it printed.
pub struct ProgramOutput {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    /// The end of stderr, on one line.
    pub stderr: String,
    program: String,
}

impl ProgramOutput {
    /// What to tell the user if the program failed.
    pub fn failure_message(&self) -> String {
        match self.stderr.as_str() {
            "" => format!("{} failed ({}) and said nothing", self.program, self.status),
            stderr => format!("{} failed: {stderr}", self.program),
        }
    }

    /// Turns a failed exit into [`Error::Unknown`], since a failure alone says nothing of the
    /// lease.
    pub fn require_success(self) -> Result<Self, Error> {
        if self.status.success() {
            Ok(self)
        } else {
            Err(Error::Unknown(self.failure_message()))
        }
    }

    /// Parses stdout, whatever the exit status was.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.stdout).map_err(|error| {
            let program = &self.program;
            Error::Unknown(format!("cannot read the answer of {program}: {error}"))
        })
    }
}

/// Runs a program until it exits, with `input` on its stdin.
///
/// Timing out, or dropping the future, kills the program's process group. Processes that a finished
/// program leaves behind are not killed, because they may be the box.
pub async fn run(
    command: &mut Command,
    input: &[u8],
    limit: Duration,
) -> Result<ProgramOutput, Error> {
    let program = command.as_std().get_program().display().to_string();
    let mut group = spawn(command, &program)?;
    let child = &mut group.leader;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let mut stdout = PipeTail::new(
        child.stdout.take().expect("stdout is piped"),
        MAX_STDOUT_BYTES,
    );
    let mut stderr = PipeTail::new(
        child.stderr.take().expect("stderr is piped"),
        MAX_STDERR_BYTES,
    );

    // The pipes are served while we wait, but only the program's exit ends the wait.
    let serve_pipes = async {
        let write_and_close = async move { stdin.write_all(input).await.ok() };
        tokio::join!(write_and_close, stdout.read_to_end(), stderr.read_to_end());
        std::future::pending().await
    };
    let waited = tokio::select! {
        waited = tokio::time::timeout(limit, child.wait()) => waited,
        never = serve_pipes => never,
    };
    let Ok(exited) = waited else {
        let limit = humantime::format_duration(limit);
        return Err(Error::Unknown(format!(
            "{program} gave no answer in {limit}"
        )));
    };
    let status =
        exited.map_err(|error| Error::Unknown(format!("cannot wait for {program}: {error}")))?;

    let stdout = stdout.finish();
    let stderr = stderr.finish();
    if stdout.len() >= MAX_STDOUT_BYTES {
        return Err(Error::Unknown(format!(
            "{program} printed over {MAX_STDOUT_BYTES} bytes"
        )));
    }
    Ok(ProgramOutput {
        status,
        stdout,
        stderr: gateway_text::one_line(&String::from_utf8_lossy(&stderr), MAX_STDERR_BYTES),
        program,
    })
}

fn spawn(command: &mut Command, program: &str) -> Result<ProviderProcessGroup, Error> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let leader = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Error::Refused(format!(
            "cannot run {program} ({error}); install it, or correct the profile's settings"
        )),
        _ => Error::Unreachable(format!("cannot run {program}: {error}")),
    })?;
    Ok(ProviderProcessGroup { leader })
}

/// A program's process group, which is killed on drop unless the program has been waited for.
struct ProviderProcessGroup {
    leader: Child,
}

impl Drop for ProviderProcessGroup {
    fn drop(&mut self) {
        // A child has no id once it has been waited for.
        if let Some(id) = self.leader.id()
            && let Some(group) = Pid::from_raw(id.cast_signed())
        {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

/// A pipe, and the last `limit` bytes that were read from it.
struct PipeTail<P> {
    pipe: P,
    kept: Vec<u8>,
    limit: usize,
}

impl<P: AsyncRead + AsFd + Unpin> PipeTail<P> {
    fn new(pipe: P, limit: usize) -> Self {
        Self {
            pipe,
            kept: Vec::new(),
            limit,
        }
    }

    /// Reads until the pipe closes. Cancelling this loses nothing.
    async fn read_to_end(&mut self) {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = self.pipe.read(&mut buffer).await {
            self.keep(&buffer[..length]);
        }
    }

    /// Takes what is in the pipe now, and gives all that was kept. It does not wait for the pipe to
    /// close, because a daemon that the program started may hold it open.
    fn finish(mut self) -> Vec<u8> {
        let available = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        let mut buffer = vec![0; available as usize];
        let length = rustix::io::read(&self.pipe, &mut buffer[..]).unwrap_or(0);
        self.keep(&buffer[..length]);
        self.kept
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.kept.extend_from_slice(bytes);
        let excess = self.kept.len().saturating_sub(self.limit);
        self.kept.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sh(script: &str, limit: Duration) -> Result<ProgramOutput, Error> {
        run(Command::new("sh").args(["-c", script]), b"asked", limit).await
    }

    #[tokio::test]
    async fn a_daemon_that_holds_the_pipes_does_not_hold_the_answer() {
        let output = sh("cat; sleep 300 & echo $! >&2", Duration::from_mins(1))
            .await
            .unwrap();
        let daemon = Pid::from_raw(output.stderr.parse().unwrap()).unwrap();
        rustix::process::kill_process(daemon, Signal::KILL).unwrap();
        assert_eq!(output.stdout, b"asked");
    }

    #[tokio::test]
    async fn a_stall_is_unknown_and_a_missing_program_made_nothing() {
        let stalled = sh("sleep 300", Duration::from_millis(50)).await;
        assert!(matches!(stalled, Err(Error::Unknown(_))));

        let mut command = Command::new("/no/such/program");
        let missing = run(&mut command, b"", Duration::from_mins(1)).await;
        assert!(matches!(missing, Err(Error::Refused(_))));
    }
}
