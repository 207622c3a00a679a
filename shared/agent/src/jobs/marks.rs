//! Finds and ends the processes that a command started, however they have detached.
//!
//! Each shell gets a unique mark, which all of its descendants inherit (see
//! [`outrigger_os::process`]). The mark is the only ground on which a process is signalled here, so
//! neither a stranger nor the next holder of a process id is ever hit.

use std::{
    collections::BTreeMap,
    fs, io,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use outrigger_os::{
    process::{self, ProcessHandle},
    system,
};
use outrigger_protocol::ids::random_bytes;
use rustix::process::{Pid, Signal, getpid};

use super::script;

/// The time from SIGTERM to SIGKILL. It is enough to remove a lock file, and well inside the
/// Gateway's wait for a cancelled turn.
pub const TERM_GRACE: Duration = Duration::from_secs(1);
/// A process that outlasts SIGKILL for this long is stuck in the kernel, and dies when it comes
/// out.
const KILL_WAIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Up to this many new process ids are quicker to try one by one than all processes are to scan.
const MAX_RECENT_PIDS: i32 = 64;

/// The highest bit of every mark. No limit that someone set in earnest has it as its highest.
const MARK_BIT: u64 = 1 << 62;
/// The bits of a mark that number the job. The bits between these and [`MARK_BIT`] are random.
const JOB_NUMBER_MASK: u64 = (1 << 20) - 1;

/// The number that all the processes of one job carry.
pub type ProcessMark = u64;

/// The bits that all the marks of one loop share.
#[derive(Clone, Copy)]
pub struct MarkTag(u64);

impl MarkTag {
    pub fn random() -> Self {
        Self::from_bits(u64::from_le_bytes(random_bytes()))
    }

    fn from_bits(bits: u64) -> Self {
        let random_bits = bits & (MARK_BIT - 1) & !JOB_NUMBER_MASK;
        Self(MARK_BIT | random_bits)
    }

    pub fn mark(self, job_number: u64) -> ProcessMark {
        self.0 | (job_number & JOB_NUMBER_MASK)
    }

    /// Every mark with this tag.
    pub fn marks(self) -> RangeInclusive<ProcessMark> {
        self.mark(0)..=self.mark(JOB_NUMBER_MASK)
    }

    /// Leaves the tag where [`end_leftovers`] finds it. The record is not flushed, because no
    /// process outlasts the machine.
    pub fn record(self, state_dir: &Path) -> io::Result<()> {
        fs::create_dir_all(records_folder(state_dir))?;
        fs::write(self.record_path(state_dir), [])
    }

    pub fn forget(self, state_dir: &Path) {
        fs::remove_file(self.record_path(state_dir)).ok();
    }

    fn record_path(self, state_dir: &Path) -> PathBuf {
        records_folder(state_dir).join(self.0.to_string())
    }
}

pub struct MarkedProcess {
    pid: Pid,
    pub mark: ProcessMark,
}

/// Ends the processes that were left by a killed loop with this state folder, and gives their
/// commands. It blocks.
pub fn end_leftovers(state_dir: &Path) -> Vec<String> {
    let Ok(records) = fs::read_dir(records_folder(state_dir)) else {
        return Vec::new();
    };
    let tags = records
        .flatten()
        .filter_map(|record| record.file_name().to_str()?.parse().ok())
        .map(MarkTag::from_bits);

    let mut commands = Vec::new();
    for tag in tags {
        commands.extend(terminate(tag.marks(), TERM_GRACE).into_values());
        tag.forget(state_dir);
    }
    commands
}

/// Every live process with one of these marks, apart from this process.
pub fn scan(marks: &RangeInclusive<ProcessMark>) -> Vec<MarkedProcess> {
    let Ok(pids) = process::all_pids() else {
        return Vec::new();
    };
    pids.filter(|&pid| pid != getpid())
        .filter_map(|pid| find_marked(pid, marks))
        .collect()
}

/// Whether a shell that has just ended left a process, judged by the ids that were given out since
/// it began. `None` if those are too many or unknown, so that only a [`scan`] can tell.
pub fn check_recent_pids(shell: Pid, mark: ProcessMark) -> Option<bool> {
    let first = shell.as_raw_pid();
    let mut checked = first;
    loop {
        let newest = system::newest_pid()?;
        if newest == checked {
            return Some(false);
        }
        let has_wrapped_around = newest < checked;
        if has_wrapped_around || newest - first > MAX_RECENT_PIDS {
            return None;
        }

        let mut unchecked = (checked + 1..=newest).filter_map(Pid::from_raw);
        if unchecked.any(|pid| find_marked(pid, &(mark..=mark)).is_some()) {
            return Some(true);
        }
        // A process may have forked after `newest` was read, and exited before it was checked. Its
        // child has a later id, so go round again.
        checked = newest;
    }
}

/// Sends SIGTERM to the processes with these marks, and after `grace` sends SIGKILL until none is
/// left. Gives a command line for each mark that it found. It blocks.
pub fn terminate(
    marks: RangeInclusive<ProcessMark>,
    grace: Duration,
) -> BTreeMap<ProcessMark, String> {
    let mut alive = scan(&marks);
    let mut commands = BTreeMap::new();
    for process in &alive {
        commands
            .entry(process.mark)
            .or_insert_with(|| describe(process.pid));
    }
    if alive.is_empty() {
        return commands;
    }

    // SIGCONT lets a stopped process act on SIGTERM.
    alive.retain(|process| signal_if_marked(process.pid, &marks, &[Signal::TERM, Signal::CONT]));
    let began = Instant::now();
    while !alive.is_empty() && began.elapsed() < grace {
        sleep(POLL_INTERVAL);
        alive.retain(|process| find_marked(process.pid, &marks).is_some());
    }

    while began.elapsed() < grace + KILL_WAIT {
        // A new scan also finds the processes that were forked since the last.
        let mut killed = scan(&marks);
        killed.retain(|process| signal_if_marked(process.pid, &marks, &[Signal::KILL]));
        if killed.is_empty() {
            break;
        }
        sleep(POLL_INTERVAL);
    }
    commands
}

/// Gives false if the process is gone, has none of the marks, or may not be signalled.
fn signal_if_marked(pid: Pid, marks: &RangeInclusive<ProcessMark>, signals: &[Signal]) -> bool {
    // The handle is opened before the mark is checked. In the other order, the process could end
    // after the check, and the handle could name a stranger that was given its id.
    let handle = ProcessHandle::open(pid);
    if find_marked(pid, marks).is_none() {
        return false;
    }
    signals.iter().all(|&signal| handle.signal(signal).is_ok())
}

/// The process with this id, if it is running and has one of the marks.
fn find_marked(pid: Pid, marks: &RangeInclusive<ProcessMark>) -> Option<MarkedProcess> {
    let mark = process::mark(pid)?;
    if marks.contains(&mark) && process::is_running(pid) {
        Some(MarkedProcess { pid, mark })
    } else {
        None
    }
}

/// What a process is running, for lists. A job's shell is described by the job's command.
fn describe(pid: Pid) -> String {
    let bytes = match process::command_line(pid) {
        Some(bytes) if !bytes.is_empty() => bytes,
        _ => process::program_name(pid).unwrap_or_default(),
    };
    let text = String::from_utf8_lossy(&bytes);
    let arguments: Vec<&str> = text.split_terminator('\0').collect();
    match script::wrapped_command(&arguments) {
        Some(command) => script::label(command),
        None => script::label(&arguments.join(" ")),
    }
}

/// Holds an empty file, named by the tag, for each loop that may have processes.
fn records_folder(state_dir: &Path) -> PathBuf {
    state_dir.join("process-tags")
}
