//! Telling which processes a command started, however they detached.
//!
//! Each shell gets a unique soft `RLIMIT_LOCKS`, a limit that Linux has not enforced since 2.4. Every descendant inherits
//! it through `setsid`, double forks, `env -i` and closed descriptors, and `/proc` shows it. The mark is the only
//! ground on which a process is signalled here, so a recycled process id or a stranger is never hit.

use std::{
    collections::BTreeMap,
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use bstr::ByteSlice;
use outrigger_protocol::ids::random_bytes;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, pidfd_open,
    pidfd_send_signal, prlimit,
};

use super::{MAX_COMMAND_SHOWN, shell};
use crate::text::clip;

/// From TERM to KILL: enough to remove a lock file, and well inside the Gateway's wait for a cancelled turn.
pub const GRACE: Duration = Duration::from_secs(1);
/// A process that outlasts KILL for this long is stuck in the kernel, and dies when it comes out.
const KILL_WAIT: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(5);
/// Up to this many new process ids are quicker to try one by one than a scan is.
const FEW_PROCESSES: i32 = 64;

/// A mark is this bit, which no limit set in earnest has as its highest, then a random tag, then a command's number.
const MARKED: u64 = 1 << 62;
const NUMBER_MASK: u64 = (1 << 20) - 1;

pub type Mark = u64;

/// The marks of one loop.
#[derive(Clone, Copy)]
pub struct Tag(u64);

impl Tag {
    pub fn random() -> Self {
        Self::from_bits(u64::from_le_bytes(random_bytes()))
    }

    fn from_bits(bits: u64) -> Self {
        Self((bits % MARKED + MARKED) & !NUMBER_MASK)
    }

    pub fn mark(self, number: u64) -> Mark {
        self.0 | (number & NUMBER_MASK)
    }

    pub fn marks(self) -> RangeInclusive<Mark> {
        self.0..=self.0 | NUMBER_MASK
    }

    /// Leaves the tag where `end_leftovers` finds it. It need not outlast the machine, so it is not synced.
    pub fn record(self, state_dir: &Path) -> std::io::Result<()> {
        fs::create_dir_all(records(state_dir))?;
        fs::write(self.record_path(state_dir), [])
    }

    pub fn forget(self, state_dir: &Path) {
        fs::remove_file(self.record_path(state_dir)).ok();
    }

    fn record_path(self, state_dir: &Path) -> PathBuf {
        records(state_dir).join(self.0.to_string())
    }
}

/// Ends the processes that a killed loop with this state folder left, and gives their commands. Blocking.
pub fn end_leftovers(state_dir: &Path) -> Vec<String> {
    let records = fs::read_dir(records(state_dir))
        .into_iter()
        .flatten()
        .flatten();
    let tags = records
        .filter_map(|record| record.file_name().to_str()?.parse().ok())
        .map(Tag::from_bits);
    let mut commands = Vec::new();
    for tag in tags {
        commands.extend(end(tag.marks(), GRACE).into_values());
        tag.forget(state_dir);
    }
    commands
}

/// Marks a process that has not started another yet.
pub fn apply(pid: Pid, mark: Mark) -> rustix::io::Result<()> {
    let limit = Rlimit {
        current: Some(mark),
        maximum: getrlimit(Resource::Locks).maximum,
    };
    prlimit(Some(pid), Resource::Locks, limit).map(drop)
}

/// Every live process with one of these marks.
pub fn scan(marks: &RangeInclusive<Mark>) -> Vec<(Pid, Mark)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter(|&pid| pid != getpid())
        .filter_map(|pid| Some((pid, live_mark(pid, marks)?)))
        .collect()
}

/// Whether a shell that has just ended left a process, if the few ids given out since it began can tell.
pub fn quick_look(shell: Pid, mark: Mark) -> Option<bool> {
    let first = shell.as_raw_pid();
    let mut checked = first;
    loop {
        let newest: i32 = fs::read_to_string("/proc/sys/kernel/ns_last_pid")
            .ok()?
            .trim()
            .parse()
            .ok()?;
        if newest == checked {
            return Some(false);
        }
        if newest < checked || newest - first > FEW_PROCESSES {
            return None;
        }
        if (checked + 1..=newest)
            .filter_map(Pid::from_raw)
            .any(|pid| live_mark(pid, &(mark..=mark)).is_some())
        {
            return Some(true);
        }
        // One of them may have forked and exited meanwhile.
        checked = newest;
    }
}

/// Sends TERM, then KILL after `grace`, until none is left. Gives a command line for each mark found. Blocking.
pub fn end(marks: RangeInclusive<Mark>, grace: Duration) -> BTreeMap<Mark, String> {
    let mut found = scan(&marks);
    let mut commands = BTreeMap::new();
    for &(pid, mark) in &found {
        commands.entry(mark).or_insert_with(|| command_line(pid));
    }
    // CONT lets a stopped process act on TERM.
    found.retain(|&(pid, _)| signal(pid, &marks, &[Signal::TERM, Signal::CONT]));
    let began = Instant::now();
    while !found.is_empty() && began.elapsed() < grace {
        sleep(RECHECK);
        found.retain(|&(pid, _)| live_mark(pid, &marks).is_some());
    }
    // Scanning again finds those that were forked meanwhile.
    while !commands.is_empty() && began.elapsed() < grace + KILL_WAIT {
        if scan(&marks)
            .into_iter()
            .filter(|&(pid, _)| signal(pid, &marks, &[Signal::KILL]))
            .count()
            == 0
        {
            break;
        }
        sleep(RECHECK);
    }
    commands
}

/// False if the process is gone, or is not ours to signal.
fn signal(pid: Pid, marks: &RangeInclusive<Mark>, signals: &[Signal]) -> bool {
    // The handle is taken before the mark is checked, so it cannot name a later holder of the id. Linux before 5.3 has
    // no handles.
    let handle = pidfd_open(pid, PidfdFlags::empty());
    let send = |&signal| match &handle {
        Ok(handle) => pidfd_send_signal(handle, signal).is_ok(),
        Err(_) => kill_process(pid, signal).is_ok(),
    };
    live_mark(pid, marks).is_some() && signals.iter().all(send)
}

fn live_mark(pid: Pid, marks: &RangeInclusive<Mark>) -> Option<Mark> {
    let limits = read(pid, "limits")?;
    let soft = limits
        .lines()
        .find_map(|line| line.strip_prefix(b"Max file locks"))?
        .fields()
        .next()?;
    let mark = soft
        .to_str()
        .ok()?
        .parse()
        .ok()
        .filter(|mark| marks.contains(mark))?;
    let stat = read(pid, "stat")?;
    let mut fields = stat.rsplit_once_str(")")?.1.fields();
    let state = fields.next()?;
    let threads = fields.nth(16)?;
    // A process whose first thread has ended shows as a zombie while its others run.
    (!matches!(state, b"Z" | b"X") || !matches!(threads, b"0" | b"1")).then_some(mark)
}

fn command_line(pid: Pid) -> String {
    let bytes = read(pid, "cmdline")
        .filter(|bytes| !bytes.is_empty())
        .or_else(|| read(pid, "comm"))
        .unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let words: Vec<&str> = text.split_terminator('\0').collect();
    let command = shell::command_among(&words).map_or_else(|| words.join(" "), str::to_owned);
    clip(command.trim(), MAX_COMMAND_SHOWN).into_owned()
}

fn read(pid: Pid, file: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).ok()
}

fn records(state_dir: &Path) -> PathBuf {
    state_dir.join("process-tags")
}
