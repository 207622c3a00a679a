//! Listing, marking, limiting and signalling other processes.
//!
//! A *mark* is a number that a process passes to all of its descendants. It is kept in the soft
//! `RLIMIT_LOCKS`, a limit that Linux has not enforced since 2.4. It survives `setsid`, double
//! forks, `env -i` and closed descriptors, and `/proc` shows it.

use std::{fs, io, os::fd::OwnedFd};

use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, kill_process, pidfd_open,
    pidfd_send_signal, prlimit,
};

/// In `/proc/PID/stat`, the number of fields between the state and the count of threads.
const FIELDS_FROM_STATE_TO_THREADS: usize = 16;

/// The id of every process that this one can see, its own included.
pub fn all_pids() -> io::Result<impl Iterator<Item = Pid>> {
    let entries = fs::read_dir("/proc")?.flatten();
    Ok(entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)))
}

/// The process's arguments, each followed by a NUL. Empty for a zombie; `None` once it is gone.
pub fn command_line(pid: Pid) -> Option<Vec<u8>> {
    read_proc_file(pid, "cmdline")
}

/// The short name of the process's program, followed by a newline. `None` once it is gone.
pub fn program_name(pid: Pid) -> Option<Vec<u8>> {
    read_proc_file(pid, "comm")
}

/// Whether the process has a thread that has not ended. A zombie has none.
pub fn is_running(pid: Pid) -> bool {
    read_proc_file(pid, "stat").is_some_and(|stat| has_live_thread(&stat) == Some(true))
}

/// Marks a process. The children that it starts from now on inherit the mark.
pub fn set_mark(pid: Pid, mark: u64) -> io::Result<()> {
    let limit = Rlimit {
        current: Some(mark),
        maximum: getrlimit(Resource::Locks).maximum,
    };
    prlimit(Some(pid), Resource::Locks, limit)?;
    Ok(())
}

/// The mark of a process. `None` if it has none, or is gone.
pub fn mark(pid: Pid) -> Option<u64> {
    let limits = read_proc_file(pid, "limits")?;
    let mut lines = str::from_utf8(&limits).ok()?.lines();
    let values = lines.find_map(|line| line.strip_prefix("Max file locks"))?;
    let soft_limit = values.split_whitespace().next()?;
    soft_limit.parse().ok()
}

/// Limits the memory that another process may allocate. The process cannot raise the limit again.
pub fn limit_memory(pid: Pid, bytes: u64) -> io::Result<()> {
    set_hard_limit(pid, Resource::Data, bytes)
}

/// Stops another process from forking while its user has this many processes and threads.
pub fn limit_processes(pid: Pid, count: u64) -> io::Result<()> {
    set_hard_limit(pid, Resource::Nproc, count)
}

/// Limits the size of the files that another process writes. Going past it raises SIGXFSZ.
pub fn limit_file_size(pid: Pid, bytes: u64) -> io::Result<()> {
    set_hard_limit(pid, Resource::Fsize, bytes)
}

/// The id of the calling thread.
pub fn thread_id() -> Pid {
    rustix::thread::gettid()
}

fn set_hard_limit(pid: Pid, resource: Resource, value: u64) -> io::Result<()> {
    let limit = Rlimit {
        current: Some(value),
        maximum: Some(value),
    };
    prlimit(Some(pid), resource, limit)?;
    Ok(())
}

/// Names one process even after it has ended and another has been given its id.
///
/// Linux before 5.3 has no such handles. There, signals go to whichever process holds the id.
#[derive(Debug)]
pub struct ProcessHandle {
    pid: Pid,
    pidfd: Option<OwnedFd>,
}

impl ProcessHandle {
    /// Takes hold of the process that has this id now.
    pub fn open(pid: Pid) -> Self {
        Self {
            pid,
            pidfd: pidfd_open(pid, PidfdFlags::empty()).ok(),
        }
    }

    /// Fails if the process is gone, or belongs to another user.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match &self.pidfd {
            Some(pidfd) => pidfd_send_signal(pidfd, signal)?,
            None => kill_process(self.pid, signal)?,
        }
        Ok(())
    }
}

fn read_proc_file(pid: Pid, name: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{}/{name}", pid.as_raw_pid())).ok()
}

/// Reads the content of `/proc/PID/stat`. `None` if it is malformed.
fn has_live_thread(stat: &[u8]) -> Option<bool> {
    // The program's name comes before the state, in parentheses, and may hold any bytes.
    let name_end = stat.iter().rposition(|&byte| byte == b')')?;
    let after_name = str::from_utf8(&stat[name_end + 1..]).ok()?;
    let mut fields = after_name.split_whitespace();
    let state = fields.next()?;
    let threads = fields.nth(FIELDS_FROM_STATE_TO_THREADS)?;

    // A process whose first thread has ended shows as a zombie while its other threads run.
    let first_thread_is_live = !matches!(state, "Z" | "X");
    let has_other_threads = !matches!(threads, "0" | "1");
    Some(first_thread_is_live || has_other_threads)
}
