//! The worker's half of a sandbox's limits: holding each command to them, and telling the model
//! which of them it met.

use std::{
    fs, io,
    path::Path,
    time::{Duration, Instant},
};

use outrigger_os::{process, system::monotonic_micros};
use outrigger_protocol::limits::{
    BoxLimits, FOLDER_ON_BOX, LIMITS_FILE, Resource, WATCHDOG_SOCKET, WatchdogReport, binary_size,
};
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::{io::AsyncReadExt, net::UnixStream, time::timeout};

use super::shell::JobMode;

/// The watchdog answers at once, unless it must first measure a large tree.
const REPORT_WAIT: Duration = Duration::from_secs(10);
/// After a call, the watchdog stays alert for longer than this.
const ALERT_TIME: Duration = Duration::from_secs(1);
/// The largest file that a command may write if it starts while the disk is full. Without this,
/// each new command could write until the watchdog next looked.
const FILE_BYTES_WHEN_FULL: u64 = 1 << 20;

/// What a shell prints when the limit on one file's size has killed a program.
pub const FILE_TOO_LARGE: &str = "File size limit exceeded";
/// What programs print when the kernel refuses them for a limit, which it tells nobody else of.
const SIGNS: &[(&str, Resource)] = &[
    (
        "fork: Resource temporarily unavailable",
        Resource::Processes,
    ),
    ("fork: retry", Resource::Processes),
    ("Cannot fork", Resource::Processes),
    ("BlockingIOError: [Errno 11]", Resource::Processes),
    ("can't start new thread", Resource::Processes),
    ("unable to create native thread", Resource::Processes),
    ("failed to spawn thread", Resource::Processes),
    ("failed to create new OS thread", Resource::Processes),
    ("EAGAIN", Resource::Processes),
    ("No space left on device", Resource::SharedMemory),
    ("Bus error", Resource::SharedMemory),
    ("File too large", Resource::Disk),
    (FILE_TOO_LARGE, Resource::Disk),
];

/// The limits of the sandbox that this process runs in.
pub struct SandboxLimits {
    pub in_force: BoxLimits,
    known: Mutex<Known>,
}

/// What the watchdog has said so far.
struct Known {
    called_at: Option<Instant>,
    is_disk_full: bool,
    /// The number of the last event that a foreground command's result has told of.
    told: u64,
}

/// How a job ended, as far as limits are concerned.
pub struct JobEnding<'a> {
    pub mode: JobMode,
    /// By [`monotonic_micros`].
    pub started_at: u64,
    /// The end of its output, if it failed.
    pub failure_output: &'a str,
}

impl SandboxLimits {
    /// `None` outside a sandbox.
    pub fn find() -> Option<Self> {
        let text = fs::read_to_string(Path::new(FOLDER_ON_BOX).join(LIMITS_FILE)).ok()?;
        Some(Self::new(BoxLimits::parse(&text), monotonic_micros()))
    }

    fn new(in_force: BoxLimits, now: u64) -> Self {
        let known = Known {
            called_at: None,
            is_disk_full: false,
            told: now,
        };
        Self {
            in_force,
            known: Mutex::new(known),
        }
    }

    /// Wakes the watchdog, and finds out whether a full disk has room again.
    pub async fn prepare_for_command(&self) {
        let (called_at, is_disk_full) = {
            let known = self.known.lock();
            (known.called_at, known.is_disk_full)
        };
        if is_disk_full {
            self.report().await;
        } else if called_at.is_none_or(|time| time.elapsed() > ALERT_TIME) {
            self.call().await.ok();
        }
    }

    /// Limits a shell that has yet to run its command. If that fails, the shell has ended, or it has
    /// inherited a limit that is lower still.
    pub fn apply_to(&self, shell: Pid) {
        if let Some(limit) = self.in_force.get(Resource::Processes) {
            process::limit_processes(shell, limit.amount).ok();
        }
        // One call of `fallocate` could otherwise take a whole disk between two of the watchdog's
        // looks.
        if self.known.lock().is_disk_full {
            process::limit_file_size(shell, FILE_BYTES_WHEN_FULL).ok();
        } else if let Some(disk) = self.in_force.get(Resource::Disk) {
            let shared_memory = self.in_force.get(Resource::SharedMemory);
            let largest = shared_memory
                .map_or(0, |limit| limit.amount + 1)
                .max(disk.amount);
            process::limit_file_size(shell, largest).ok();
        }
    }

    /// What to tell the model, with the output of a job that has ended.
    pub async fn remarks(&self, ending: JobEnding<'_>) -> Vec<String> {
        let report = self.report().await;
        self.word(report, ending)
    }

    /// A foreground command tells of all that is new, so that the model also learns when a server
    /// was killed between two calls.
    fn word(&self, report: WatchdogReport, ending: JobEnding<'_>) -> Vec<String> {
        let mut known = self.known.lock();
        let mut events = report.events;
        if ending.mode == JobMode::Foreground {
            events.retain(|(number, _)| *number > known.told);
            known.told = events.last().map_or(known.told, |(number, _)| *number);
        } else {
            events.retain(|(number, _)| *number > ending.started_at);
        }

        let mut remarks: Vec<_> = events.into_iter().map(|(_, text)| text).collect();
        remarks.dedup();
        remarks.extend(report.shared_memory_full);
        if let Some(cause) = report.disk_full {
            remarks.push(format!(
                "{cause} Delete files, in a command of its own: one that starts before there is \
                 room can write no file over {}.",
                binary_size(FILE_BYTES_WHEN_FULL)
            ));
        }
        if remarks.is_empty() {
            remarks.extend(self.guess_from(ending.failure_output));
        }
        remarks
    }

    /// For a command that met a limit and let go again before the watchdog looked.
    fn guess_from(&self, output: &str) -> Option<String> {
        let (_, resource) = SIGNS.iter().find(|(sign, _)| output.contains(sign))?;
        let limit = self.in_force.get(*resource)?.describe();
        Some(format!("The cause may be the box's limit of {limit}."))
    }

    /// Empty if the watchdog does not answer.
    async fn report(&self) -> WatchdogReport {
        let mut text = String::new();
        let read = async { self.call().await?.read_to_string(&mut text).await };
        timeout(REPORT_WAIT, read).await.ok();
        let report = WatchdogReport::parse(&text);
        self.known.lock().is_disk_full = report.disk_full.is_some();
        report
    }

    async fn call(&self) -> io::Result<UnixStream> {
        self.known.lock().called_at = Some(Instant::now());
        UnixStream::connect(Path::new(FOLDER_ON_BOX).join(WATCHDOG_SOCKET)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remarks(limits: &SandboxLimits, report: &str, mode: JobMode, output: &str) -> Vec<String> {
        let ending = JobEnding {
            mode,
            started_at: 25,
            failure_output: output,
        };
        limits.word(WatchdogReport::parse(report), ending)
    }

    #[test]
    fn the_foreground_is_told_of_each_event_once_and_the_background_of_its_own() {
        let limits = SandboxLimits::new(BoxLimits::default(), 15);
        let report = "10 before this loop\n20 second\n30 third\n31 third\n";
        let told = |mode| remarks(&limits, report, mode, "");
        assert_eq!(told(JobMode::Background), ["third"]);
        assert_eq!(told(JobMode::Foreground), ["second", "third"]);
        assert_eq!(told(JobMode::Foreground), [""; 0]);
    }

    #[test]
    fn a_limit_is_guessed_at_only_when_the_watchdog_knows_of_none() {
        let limits = SandboxLimits::new(BoxLimits::parse("limit processes 64 rlimit"), 0);
        let told = |report, output| remarks(&limits, report, JobMode::Foreground, output);
        let guess = "The cause may be the box's limit of 64 processes and threads.";
        assert_eq!(told("", "sh: 1: Cannot fork"), [guess]);
        assert_eq!(told("1 known", "sh: 1: Cannot fork"), ["known"]);
        assert_eq!(told("", "No space left on device"), [""; 0]);
    }
}
