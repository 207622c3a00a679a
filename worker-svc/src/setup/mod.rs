//! `worker-svc setup folder=DIR seconds=N`: runs the shell command on stdin once, and streams its output.
//!
//! The command outlives a broken connection. Called again, this replays the output and gives the same result.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::sandbox::Options;

/// How often to look for new output.
const POLL: Duration = Duration::from_millis(25);
/// Output beyond this is dropped, so that a runaway command cannot fill the disk.
const MAX_LOG_BYTES: u64 = 64 << 20;
/// How long output may trail the command. A daemon that it started can hold the pipe for ever.
const DRAIN_TIME: Duration = Duration::from_secs(1);
const SUCCEEDED: &str = "succeeded";

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    let options = Options::parse(args)?;
    let folder = Path::new(options.required("folder")?);
    let limit = Duration::from_secs(options.number("seconds")?.context("seconds= is missing")?);
    let command = io::read_to_string(io::stdin())?;
    // The Gateway ends the command with a NUL, so half of one is never run.
    let command = command
        .strip_suffix('\0')
        .context("the command was cut short")?;
    fs::create_dir_all(folder)?;
    let log = File::options()
        .create(true)
        .append(true)
        .open(folder.join("log"))?;
    let mut shown = File::open(folder.join("log"))?;
    let result = thread::scope(|scope| {
        // The command has its own thread, so that a blocked stdout delays neither it nor its timeout.
        let running = scope.spawn(|| once(folder, command, log, limit));
        loop {
            let last = running.is_finished();
            if io::copy(&mut shown, &mut io::stdout())
                .and_then(|_| io::stdout().flush())
                .is_err()
                || last
            {
                return running.join().expect("running a command does not panic");
            }
            thread::sleep(POLL);
        }
    })?;
    ensure!(result == SUCCEEDED, "the set-up command {result}");
    Ok(())
}

fn once(folder: &Path, command: &str, log: File, limit: Duration) -> io::Result<String> {
    let turn = File::open(folder)?;
    turn.lock()?;
    if let Some(result) = fs::read_to_string(folder.join("result"))
        .ok()
        .filter(|result| !result.is_empty())
    {
        return Ok(result);
    }
    let result = run(command, log, limit)?;
    fs::write(folder.join("result"), &result)?;
    Ok(result)
}

fn run(command: &str, mut log: File, limit: Duration) -> io::Result<String> {
    let (mut output, input) = io::pipe()?;
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input)
        .process_group(0)
        .spawn()?;
    let group = Pid::from_child(&child);
    let (exit, exited) = mpsc::sync_channel(1);
    let (drain, drained) = mpsc::sync_channel(1);
    thread::spawn(move || exit.send(child.wait()));
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        let mut room = MAX_LOG_BYTES;
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            if room > 0 {
                room = room.saturating_sub(length as u64);
                log.write_all(&buffer[..length]).ok();
            }
        }
        drain.send(())
    });
    let status = exited.recv_timeout(limit);
    // Nothing from the set-up phase may keep a connection that it opened before the seal.
    kill_process_group(group, Signal::KILL).ok();
    drained.recv_timeout(DRAIN_TIME).ok();
    Ok(match status.ok().transpose()? {
        Some(status) if status.success() => SUCCEEDED.into(),
        Some(status) => format!("failed ({status})"),
        None => format!(
            "timed out after {} s; raise `setup_timeout` if it needs longer",
            limit.as_secs()
        ),
    })
}
