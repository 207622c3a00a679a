//! The limit on disk, which no kernel enforces for an ordinary user.
//!
//! The box's disk is *full* when its files reach its limit, or when the host is down to the space
//! that it keeps for itself. A command that goes on writing then is ended. Others run as before, so
//! that the agent can delete something.
//!
//! Measuring the files is slow. But they cannot grow without the host's free space falling, which
//! is quick to read, so they are measured only when that fall could have filled the box.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::Path,
    time::{Duration, Instant},
};

use outrigger_protocol::limits::{Limit, binary_size};
use rustix::fs::{fstatfs, fstatvfs};

use super::{
    events::Events,
    processes::{BoxProcess, BoxView, CommandKey, number_after},
    usage::Usage,
};

/// The free space that boxes leave to the Gateway: this much, or this part of a small disk.
const HOST_KEEPS_BYTES: u64 = 512 << 20;
const HOST_KEEPS_PART: u64 = 16;
/// What a free inode is worth. It is the ratio with which ext4 is usually made.
const BYTES_PER_INODE: u64 = 16 << 10;
/// How much a full box may still write, as `git rm` or a server's log does.
const SLACK_BYTES: u64 = 4 << 20;
/// Others may free space as fast as the box takes it, so a box that works is also measured now and
/// then: this seldom, and for at most one part in `ROUTINE_REST_FACTOR` of the time.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(5);
const ROUTINE_REST_FACTOR: u32 = 100;
const TMPFS_MAGIC: i128 = 0x0102_1994;

pub struct DiskGuard {
    limit: Limit,
    folder: File,
    host_keeps: u64,
    /// The line of `/proc/PID/io` that counts writes to this disk.
    written_label: &'static str,
    free: u64,
    usage: Usage,
    measured_at: Instant,
    /// The sum of the free space's falls since the measurement in `usage` began.
    fallen: u64,
    /// The part of `fallen` that the measurement which is under way will account for.
    fallen_before_measuring: u64,
    has_worked_since_measuring: bool,
    /// How things stood when the disk was found full, or when a command was last ended for that.
    baseline: Option<Baseline>,
}

struct Baseline {
    free: u64,
    /// The least that the box's files have taken since. `None` until they are next measured.
    used: Option<u64>,
    progress: BTreeMap<CommandKey, Progress>,
}

/// What a command has done since it began.
#[derive(Clone, Copy, Default)]
struct Progress {
    written: u64,
    cpu_ticks: u64,
}

impl DiskGuard {
    pub fn new(limit: Limit, dir: &Path) -> io::Result<Self> {
        let folder = File::open(dir)?;
        let size = outrigger_os::fs::file_system_size(&folder)?;
        // Nothing reaches a device from a tmpfs, so there all of a command's output has to do.
        let is_tmpfs = i128::from(fstatfs(&folder)?.f_type) == TMPFS_MAGIC;
        Ok(Self {
            limit,
            host_keeps: HOST_KEEPS_BYTES.min(size / HOST_KEEPS_PART),
            written_label: if is_tmpfs { "wchar:" } else { "write_bytes:" },
            free: free_space(&folder),
            folder,
            usage: Usage::default(),
            measured_at: Instant::now(),
            fallen: 0,
            fallen_before_measuring: 0,
            has_worked_since_measuring: false,
            baseline: None,
        })
    }

    /// Reads the host's free space.
    pub fn refresh(&mut self) {
        let free = free_space(&self.folder);
        self.fallen += self.free.saturating_sub(free);
        self.free = free;
    }

    pub fn note_work(&mut self) {
        self.has_worked_since_measuring = true;
    }

    /// How many more bytes the box can surely write.
    pub fn room(&self) -> u64 {
        let most_used = self.usage.disk_bytes + self.fallen;
        let in_box = self.limit.amount.saturating_sub(most_used);
        in_box.min(self.free.saturating_sub(self.host_keeps))
    }

    pub fn unnamed_memory_bytes(&self) -> u64 {
        self.usage.unnamed_memory_bytes
    }

    /// Whether only a measurement can tell if the box's files are within its limit.
    pub fn is_in_doubt(&self) -> bool {
        self.usage.disk_bytes + self.fallen >= self.limit.amount
    }

    pub fn is_measurement_due(&self) -> bool {
        let rest = if self.room() == 0 {
            self.usage.time_taken
        } else {
            ROUTINE_INTERVAL.max(self.usage.time_taken * ROUTINE_REST_FACTOR)
        };
        self.has_worked_since_measuring && self.measured_at.elapsed() > rest
    }

    pub fn begin_measuring(&mut self) {
        self.fallen_before_measuring = self.fallen;
        self.has_worked_since_measuring = false;
    }

    /// Takes in a measurement. If a full box has grown with no writer to show for it, as by
    /// `fallocate`, every command that has been running is ended.
    pub fn finish_measuring(&mut self, usage: Usage, view: &BoxView, events: &mut Events) {
        self.usage = usage;
        self.fallen -= self.fallen_before_measuring;
        self.measured_at = Instant::now();
        self.refresh();
        let processes = view.scan();
        self.enforce(view, &processes, events);

        let Some(baseline) = &mut self.baseline else {
            return;
        };
        let least = baseline.used.unwrap_or(u64::MAX).min(usage.disk_bytes);
        baseline.used = Some(least);
        if usage.disk_bytes > least + SLACK_BYTES {
            let mut running = self.progress_since_baseline(view, &processes);
            running.retain(|_, progress| progress.cpu_ticks > 0);
            self.end(running.into_keys().collect(), view, events);
        }
    }

    /// Ends the commands that have written since the disk was found full.
    pub fn enforce(&mut self, view: &BoxView, processes: &[BoxProcess], events: &mut Events) {
        if self.why_full().is_none() {
            self.baseline = None;
            return;
        }
        let Some(baseline) = &self.baseline else {
            return self.set_baseline(view, processes);
        };
        if self.free + SLACK_BYTES < baseline.free {
            let mut writers = self.progress_since_baseline(view, processes);
            writers.retain(|_, progress| progress.written > SLACK_BYTES);
            self.end(writers.into_keys().collect(), view, events);
        }
    }

    /// `None` if the disk is not full.
    pub fn why_full(&self) -> Option<String> {
        let used = binary_size(self.usage.disk_bytes);
        if self.usage.disk_bytes >= self.limit.amount {
            let limit = self.limit.describe();
            Some(format!(
                "The box has reached its limit of {limit}: its files take {used}."
            ))
        } else if self.free < self.host_keeps {
            let kept = binary_size(self.host_keeps);
            Some(format!(
                "The disk of the box's host is nearly full, and its last {kept} are not for boxes."
            ))
        } else {
            None
        }
    }

    fn end(&mut self, commands: Vec<CommandKey>, view: &BoxView, events: &mut Events) {
        if commands.is_empty() {
            return;
        }
        events.add(
            "A command was killed, because it went on writing when the box's disk was full.".into(),
        );
        for key in commands {
            view.end_command(key);
        }
        self.refresh();
        self.set_baseline(view, &view.scan());
    }

    fn set_baseline(&mut self, view: &BoxView, processes: &[BoxProcess]) {
        self.baseline = Some(Baseline {
            free: self.free,
            used: None,
            progress: self.progress(view, processes),
        });
    }

    fn progress_since_baseline(
        &self,
        view: &BoxView,
        processes: &[BoxProcess],
    ) -> BTreeMap<CommandKey, Progress> {
        let mut all = self.progress(view, processes);
        for (key, before) in self.baseline.iter().flat_map(|baseline| &baseline.progress) {
            if let Some(now) = all.get_mut(key) {
                now.written = now.written.saturating_sub(before.written);
                now.cpu_ticks = now.cpu_ticks.saturating_sub(before.cpu_ticks);
            }
        }
        all
    }

    /// A process's counters include those of the children that it has reaped, so a loop of short
    /// programs adds up in its shell.
    fn progress(&self, view: &BoxView, processes: &[BoxProcess]) -> BTreeMap<CommandKey, Progress> {
        let mut all = BTreeMap::<_, Progress>::new();
        for (key, members) in view.commands(processes) {
            let progress = all.entry(key).or_default();
            for process in members {
                let counters = view.read(process.id, "io").unwrap_or_default();
                progress.written += number_after(&counters, self.written_label, 0).unwrap_or(0);
                progress.cpu_ticks += process.cpu_ticks;
            }
        }
        all
    }
}

/// What an ordinary user can still write, in bytes. A disk can also run out of inodes.
fn free_space(folder: &File) -> u64 {
    let Ok(disk) = fstatvfs(folder) else {
        return u64::MAX / 2;
    };
    let bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    let counts_inodes = disk.f_files > 0;
    if counts_inodes {
        bytes.min(disk.f_favail.saturating_mul(BYTES_PER_INODE))
    } else {
        bytes
    }
}
