//! Running a provider's program, bounded in time and output.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::Error;

/// Room for a list of thousands of leases.
const MAX_STDOUT: usize = 16 << 20;
/// Only the end of stderr is kept, since that is where the cause is.
const MAX_STDERR: usize = 4 << 10;

pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    /// On one line.
    pub stderr: String,
    program: String,
}

impl Output {
    /// What to tell the user of a failure.
    pub fn complaint(&self) -> String {
        match self.stderr.as_str() {
            "" => format!("{} failed ({}) and said nothing", self.program, self.status),
            said => format!("{} failed: {said}", self.program),
        }
    }

    /// A failure says nothing about the lease.
    pub fn succeeded(self) -> Result<Self, Error> {
        if self.status.success() {
            Ok(self)
        } else {
            Err(Error::Unknown(self.complaint()))
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let unreadable = |error| {
            Error::Unknown(format!(
                "cannot read the answer of {}: {error}",
                self.program
            ))
        };
        serde_json::from_slice(&self.stdout).map_err(unreadable)
    }
}

/// Runs a program to its exit. Timing out, or dropping the future, kills its process group. What a finished program
/// leaves behind is its own business: it may be the box.
pub async fn run(command: &mut Command, input: &[u8], limit: Duration) -> Result<Output, Error> {
    let program = command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned();
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut running = Running(command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Error::Refused(format!(
            "cannot run {program} ({error}); install it, or correct the profile's settings"
        )),
        _ => Error::Unreachable(format!("cannot run {program}: {error}")),
    })?);
    let pipes = running
        .0
        .stdin
        .take()
        .zip(running.0.stdout.take())
        .zip(running.0.stderr.take());
    let ((mut stdin, mut out), mut err) = pipes.expect("all three are piped");
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let talk = async {
        let write = async move { stdin.write_all(input).await.ok() };
        tokio::join!(
            write,
            keep_end(&mut out, &mut stdout, MAX_STDOUT),
            keep_end(&mut err, &mut stderr, MAX_STDERR)
        );
        std::future::pending().await
    };
    let waited = tokio::select! {
        waited = tokio::time::timeout(limit, running.0.wait()) => waited,
        never = talk => never,
    };
    let late = |_| {
        Error::Unknown(format!(
            "{program} gave no answer in {}",
            humantime::format_duration(limit)
        ))
    };
    let status = waited
        .map_err(late)?
        .map_err(|error| Error::Unknown(format!("cannot wait for {program}: {error}")))?;
    // A daemon that the program started may hold the pipes open, so take what is in them and wait for no more.
    drain(&out, &mut stdout, MAX_STDOUT);
    drain(&err, &mut stderr, MAX_STDERR);
    if stdout.len() >= MAX_STDOUT {
        return Err(Error::Unknown(format!(
            "{program} printed over {MAX_STDOUT} bytes"
        )));
    }
    Ok(Output {
        status,
        stdout,
        stderr: gateway_text::one_line(&String::from_utf8_lossy(&stderr), MAX_STDERR),
        program,
    })
}

fn append(kept: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    kept.extend_from_slice(bytes);
    kept.drain(..kept.len().saturating_sub(limit));
}

async fn keep_end(pipe: &mut (impl AsyncRead + Unpin), kept: &mut Vec<u8>, limit: usize) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        append(kept, &buffer[..length], limit);
    }
}

fn drain(pipe: impl std::os::fd::AsFd, kept: &mut Vec<u8>, limit: usize) {
    let mut buffer = vec![0; rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize];
    let length = rustix::io::read(&pipe, &mut buffer[..]).unwrap_or(0);
    append(kept, &buffer[..length], limit);
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is no id once the child has been waited for.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sh(script: &str, limit: Duration) -> Result<Output, Error> {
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
        assert!(matches!(
            sh("sleep 300", Duration::from_millis(50)).await,
            Err(Error::Unknown(_))
        ));
        let missing = run(
            &mut Command::new("/no/such/program"),
            b"",
            Duration::from_mins(1),
        )
        .await;
        assert!(matches!(missing, Err(Error::Refused(_))));
    }
}
