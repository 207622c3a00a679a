//! All that the watchdog knows of its box, and what it does each time that it wakes.

use std::{
    io::Write,
    mem,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use outrigger_protocol::limits::{BoxLimits, Resource, WatchdogReport};

use super::{
    disk::DiskGuard,
    events::Events,
    memory::MemoryGuard,
    pace::{self, Activity},
    processes::{BoxProcess, BoxView},
    tasks,
    usage::Measurement,
};
use crate::limits::{cgroup::BoxCgroups, in_force};

/// For this long after a call the box counts as busy, so the worker need not call before every
/// command.
const ALERT_TIME: Duration = Duration::from_secs(2);
/// Further callers get the last measurement, so that a flood of them cannot use up descriptors.
const MAX_WAITING_CALLERS: usize = 64;

pub struct Guard<'a> {
    dir: PathBuf,
    limits: BoxLimits,
    view: BoxView,
    memory: MemoryGuard<'a>,
    disk: DiskGuard,
    events: Events,
    /// The measurement of the disk that is under way, and the callers that wait for it.
    measuring: Option<(Measurement, Vec<UnixStream>)>,
    /// The callers that came after that began, and so need another.
    later_callers: Vec<UnixStream>,
    called_at: Instant,
    /// The CPU time of the box's commands at the last look.
    cpu_ticks: u64,
    last_sleep: Duration,
    next_look: Instant,
}

impl<'a> Guard<'a> {
    pub fn new(dir: &Path, view: BoxView, cgroups: &'a BoxCgroups) -> anyhow::Result<Self> {
        let limits = in_force(dir);
        let memory = limits.get(Resource::Memory).context("no limit on memory")?;
        let disk = limits.get(Resource::Disk).context("no limit on disk")?;
        Ok(Self {
            dir: dir.to_owned(),
            limits,
            view,
            memory: MemoryGuard::new(memory, cgroups),
            disk: DiskGuard::new(disk, dir)?,
            events: Events::default(),
            measuring: None,
            later_callers: Vec::new(),
            called_at: Instant::now(),
            cpu_ticks: 0,
            last_sleep: Duration::ZERO,
            next_look: Instant::now(),
        })
    }

    pub fn time_to_next_look(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }

    pub fn measurement(&self) -> Option<&Measurement> {
        self.measuring.as_ref().map(|(measurement, _)| measurement)
    }

    /// Enforces every limit, and decides when to look again.
    pub fn look(&mut self) {
        let started = Instant::now();
        let processes = self.view.scan();
        let activity = self.activity(&processes);
        if activity == Activity::Busy {
            self.disk.note_work();
        }

        let unnamed_bytes = self.disk.unnamed_memory_bytes();
        self.memory
            .enforce(&self.view, &processes, unnamed_bytes, &mut self.events);
        if let Some(limit) = self.limits.get(Resource::Processes) {
            tasks::enforce(limit, &self.view, &processes, &mut self.events);
        }
        self.disk.refresh();
        self.disk.enforce(&self.view, &processes, &mut self.events);
        if self.disk.is_measurement_due() {
            self.start_measurement();
        }

        let cost = started.elapsed();
        self.last_sleep = pace::next_sleep(activity, self.room(), self.last_sleep, cost);
        self.next_look = Instant::now() + self.last_sleep;
    }

    /// Sends the caller a report, as soon as one can be given that is true of this moment.
    pub fn answer(&mut self, caller: UnixStream) {
        self.called_at = Instant::now();
        self.disk.refresh();
        self.look_in_time();
        if self.disk.is_in_doubt() && self.later_callers.len() < MAX_WAITING_CALLERS {
            self.later_callers.push(caller);
            self.start_measurement();
        } else {
            self.report_to(vec![caller]);
        }
    }

    pub fn finish_measurement(&mut self) {
        let Some((measurement, callers)) = self.measuring.take() else {
            return;
        };
        self.disk
            .finish_measuring(measurement.result(), &self.view, &mut self.events);
        self.report_to(callers);
        if !self.later_callers.is_empty() {
            self.start_measurement();
        }
    }

    /// Does nothing if one is under way.
    fn start_measurement(&mut self) {
        if self.measuring.is_some() {
            return;
        }
        let mut commands = self.view.scan();
        commands.retain(|process| process.is_command);
        let open_files = commands
            .iter()
            .map(|process| self.view.open_files_folder(process.id));

        let callers = mem::take(&mut self.later_callers);
        match Measurement::start(self.dir.clone(), open_files.collect()) {
            Ok(measurement) => {
                self.disk.begin_measuring();
                self.measuring = Some((measurement, callers));
            }
            Err(_) => self.report_to(callers),
        }
    }

    fn report_to(&mut self, callers: Vec<UnixStream>) {
        self.memory.notice_kills(&mut self.events);
        let report = WatchdogReport {
            events: self.events.all(),
            disk_full: self.disk.why_full(),
            shared_memory_full: self.why_shared_memory_is_full(),
        };
        // A report is far smaller than a socket's buffer, so no caller can make this wait.
        for mut caller in callers {
            caller.write_all(report.to_string().as_bytes()).ok();
        }
    }

    fn why_shared_memory_is_full(&self) -> Option<String> {
        let limit = self.limits.get(Resource::SharedMemory)?;
        let (_, free) = self.view.shared_memory();
        if free > 0 {
            return None;
        }
        let limit = limit.describe();
        Some(format!(
            "The box has reached its limit of {limit}. Delete files there."
        ))
    }

    /// Brings the next look forward, for a command that may be starting.
    fn look_in_time(&mut self) {
        self.last_sleep = pace::time_to_fill(self.room());
        self.next_look = self.next_look.min(Instant::now() + self.last_sleep);
    }

    fn room(&self) -> u64 {
        self.memory.room().min(self.disk.room())
    }

    fn activity(&mut self, processes: &[BoxProcess]) -> Activity {
        let commands = processes.iter().filter(|process| process.is_command);
        let cpu_ticks = commands.clone().map(|process| process.cpu_ticks).sum();
        let has_run = mem::replace(&mut self.cpu_ticks, cpu_ticks) != cpu_ticks;
        if has_run || self.called_at.elapsed() < ALERT_TIME {
            Activity::Busy
        } else if commands.count() > 0 {
            Activity::Asleep
        } else {
            Activity::Empty
        }
    }
}
