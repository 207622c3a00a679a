//! `worker-svc setup folder=DIR seconds=N`: runs the shell command on stdin once, and streams its
//! output.
//!
//! The command outlives a broken connection. Called again with the same folder, this replays the
//! output and gives the same result.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, PipeReader, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::arguments::NamedArguments;

/// How often the log is checked for new output.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Output beyond this is dropped, so that a runaway command cannot fill the disk.
const MAX_LOG_BYTES: u64 = 64 << 20;
/// How long output may trail the command. A daemon that it started can hold the pipe for ever.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// The file in the folder that holds the command's output.
const LOG_FILE: &str = "log";
/// The file in the folder that says how the command ended. It completes "the set-up command ...".
const RESULT_FILE: &str = "result";
const SUCCEEDED: &str = "succeeded";

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    let arguments = NamedArguments::parse(&args)?;
    let folder = Path::new(arguments.required("folder")?);
    let seconds = arguments
        .number("seconds")?
        .context("seconds= is missing")?;
    let time_limit = Duration::from_secs(seconds);

    // The Gateway ends the command with a NUL, so that half of a command is never run.
    let input = io::read_to_string(io::stdin())?;
    let command = input
        .strip_suffix('\0')
        .context("the command was cut short")?;

    fs::create_dir_all(folder)?;
    let log_path = folder.join(LOG_FILE);
    let log_writer = File::options().create(true).append(true).open(&log_path)?;
    let log_reader = File::open(&log_path)?;

    let result = thread::scope(|scope| {
        // The command has its own thread, so that a blocked stdout delays neither it nor its
        // timeout.
        let running = scope.spawn(|| run_once(folder, command, log_writer, time_limit));
        // If the Gateway has hung up, the command still runs to its end.
        stream_log(log_reader, || running.is_finished()).ok();
        running.join().expect("running a command does not panic")
    })?;
    ensure!(result == SUCCEEDED, "the set-up command {result}");
    Ok(())
}

/// Copies the log to stdout as it grows, until the command has finished.
fn stream_log(mut log: File, is_finished: impl Fn() -> bool) -> io::Result<()> {
    loop {
        // This is asked before the copy, so that the last copy has all of the output.
        let is_last = is_finished();
        io::copy(&mut log, &mut io::stdout())?;
        io::stdout().flush()?;
        if is_last {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Runs the command, unless another call has. It waits for a call that is still running it.
fn run_once(folder: &Path, command: &str, log: File, time_limit: Duration) -> io::Result<String> {
    let lock = File::open(folder)?;
    lock.lock()?;

    let result_path = folder.join(RESULT_FILE);
    let earlier_result = fs::read_to_string(&result_path).unwrap_or_default();
    if !earlier_result.is_empty() {
        return Ok(earlier_result);
    }
    let result = run(command, log, time_limit)?;
    fs::write(result_path, &result)?;
    Ok(result)
}

/// Gives the text for [`RESULT_FILE`].
fn run(command: &str, log: File, time_limit: Duration) -> io::Result<String> {
    let (output_reader, output_writer) = io::pipe()?;
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(output_writer.try_clone()?)
        .stderr(output_writer)
        .process_group(0)
        .spawn()?;
    let group = Pid::from_child(&child);

    let (exit_sender, exited) = mpsc::sync_channel(1);
    thread::spawn(move || exit_sender.send(child.wait()));
    let (drain_sender, drained) = mpsc::sync_channel(1);
    thread::spawn(move || {
        save_output(output_reader, log);
        drain_sender.send(())
    });

    let exit = exited.recv_timeout(time_limit);
    // Nothing from the set-up phase may keep a connection that it opened before the box was sealed.
    kill_process_group(group, Signal::KILL).ok();
    drained.recv_timeout(DRAIN_TIME).ok();

    let Ok(status) = exit else {
        return Ok(format!(
            "timed out after {} s; raise `setup_timeout` if it needs longer",
            time_limit.as_secs()
        ));
    };
    let status = status?;
    if status.success() {
        Ok(SUCCEEDED.into())
    } else {
        Ok(format!("failed ({status})"))
    }
}

/// Reads the output to its end, and writes about the first [`MAX_LOG_BYTES`] of it to the log.
fn save_output(mut output: PipeReader, mut log: File) {
    let mut buffer = [0; 8192];
    let mut room = MAX_LOG_BYTES;
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        if room > 0 {
            room = room.saturating_sub(length as u64);
            log.write_all(&buffer[..length]).ok();
        }
    }
}
