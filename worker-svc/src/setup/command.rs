//! Running the command in a process group of its own, and ending that group afterwards.

use std::{
    fs::{self, File},
    io::{self, PipeReader, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use outrigger_agent::{Secrets, StreamMask};
use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use super::request::Request;

/// Output beyond this is dropped, so that a runaway command cannot fill the disk.
const MAX_LOG_BYTES: u64 = 64 << 20;
/// How long output may trail the command. A daemon that it started can hold the pipe for ever.
const DRAIN_TIME: Duration = Duration::from_secs(1);
/// How long a process outside the group has to end by itself, before it counts as a survivor.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// How the command ended.
pub struct Ending {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    /// The names of the processes that left the command's group, and are still running.
    pub survivors: Vec<String>,
}

pub fn run(request: &Request, log: File, time_limit: Duration) -> io::Result<Ending> {
    // A daemon loses its parent. It then becomes a child of this process, where it can be found.
    process::set_child_subreaper(Some(process::getpid()))?;

    let (output_reader, output_writer) = io::pipe()?;
    let shell = Command::new("/bin/sh")
        .args(["-c", &request.command])
        .envs(request.variables.iter().cloned())
        .stdin(Stdio::null())
        .stdout(output_writer.try_clone()?)
        .stderr(output_writer)
        .process_group(0)
        .spawn()?;
    let group = Pid::from_child(&shell);

    let (exit_sender, exited) = mpsc::sync_channel(1);
    thread::spawn(move || reap_children(group, &exit_sender));
    let (drain_sender, drained) = mpsc::sync_channel(1);
    let secrets = Secrets::new(request.secrets.clone());
    thread::spawn(move || {
        save_output(output_reader, log, secrets);
        drain_sender.send(())
    });

    let status = exited.recv_timeout(time_limit).ok();
    // Nothing from the set-up phase may keep a connection that it opened before the box was sealed.
    process::kill_process_group(group, Signal::KILL).ok();
    drained.recv_timeout(DRAIN_TIME).ok();

    // The reaper hangs up once no child is left.
    let survivors = match exited.recv_timeout(EXIT_TIME) {
        Err(mpsc::RecvTimeoutError::Timeout) => names_of_children_outside(group),
        _ => Vec::new(),
    };
    Ok(Ending { status, survivors })
}

/// Reads the output to its end, and writes about the first [`MAX_LOG_BYTES`] of it to the log. The
/// agent can read the log later, so the secrets are masked before they reach it.
fn save_output(mut output: PipeReader, mut log: File, secrets: Secrets) {
    let mut mask = StreamMask::new(secrets);
    let mut buffer = [0; 8192];
    let mut room = MAX_LOG_BYTES;
    loop {
        let length = output.read(&mut buffer).unwrap_or_default();
        let is_last = length == 0;
        if room > 0 {
            room = room.saturating_sub(length as u64);
            let mut part = buffer[..length].to_vec();
            mask.mask(&mut part, is_last);
            log.write_all(&part).ok();
        }
        if is_last {
            return;
        }
    }
}

/// Waits for every child of this process, and sends the status of the shell.
fn reap_children(shell: Pid, exit_sender: &mpsc::SyncSender<ExitStatus>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == shell => {
                exit_sender.send(ExitStatus::from_raw(status.as_raw())).ok();
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

fn names_of_children_outside(group: Pid) -> Vec<String> {
    let this_process = process::getpid().as_raw_nonzero().to_string();
    let group = group.as_raw_nonzero().to_string();
    let mut names = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        // The line is "PID (NAME) STATE PARENT GROUP ...", and the name may hold any character.
        let Some((before, after)) = stat.rsplit_once(") ") else {
            continue;
        };
        let fields: Vec<_> = after.split(' ').collect();
        if let [_, parent, its_group, ..] = fields[..]
            && parent == this_process
            && its_group != group
            && let Some((_, name)) = before.split_once('(')
        {
            names.push(name.to_owned());
        }
    }
    names.sort();
    names.dedup();
    names
}
