//! Starts a loop's jobs, and keeps those that outlive their call or have saved output.
//!
//! [`JobTable::close`] ends every process that any job started, whether the job was kept or not.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::{
    confinement::Confinement,
    job::{JobTerms, OutputPipe, ShellJob},
    log,
    marks::{self, MarkTag, ProcessMark},
    script,
    shell::{JobMode, ShellLauncher},
};
use crate::workplace::Workplace;

/// The most background commands that may run at once. Each holds up to four descriptors.
pub const MAX_BACKGROUND: usize = 32;
/// With this many jobs in the table, the oldest is forgotten to make room.
const MAX_KEPT_JOBS: usize = 2 * MAX_BACKGROUND;
/// With this much saved output in all, the oldest job that has ended is forgotten to make room.
const MAX_KEPT_BYTES: u64 = 4 * log::MAX_SAVED_BYTES;
/// The length of a job's id, which is short enough for the model to copy.
const ID_DIGITS: usize = 6;

/// A job with its task. Dropping it kills the shell.
pub struct OwnedJob {
    pub job: Arc<ShellJob>,
    _task: AbortOnDropHandle<()>,
}

/// The jobs of one loop.
pub struct JobTable {
    workplace: Workplace,
    /// Found when the first command starts.
    launcher: OnceLock<ShellLauncher>,
    confinement: Arc<Confinement>,
    tag: MarkTag,
    jobs_started: AtomicU64,
    /// Whether a command has started since every process was last ended.
    is_in_use: AtomicBool,
    /// When the last call that could start a command, or wait for one, returned.
    last_activity: Mutex<Option<SystemTime>>,
    /// The oldest is first.
    kept: Mutex<Vec<OwnedJob>>,
}

impl JobTable {
    pub fn new(workplace: Workplace) -> Self {
        Self {
            confinement: Arc::new(Confinement::find(&workplace)),
            workplace,
            launcher: OnceLock::new(),
            tag: MarkTag::random(),
            jobs_started: AtomicU64::new(0),
            is_in_use: AtomicBool::new(false),
            last_activity: Mutex::default(),
            kept: Mutex::default(),
        }
    }

    /// Runs a call that starts a command or waits for one, and notes when it returned for
    /// [`Self::may_have_run_since`].
    pub async fn track_activity<T>(&self, call: impl Future<Output = T>) -> T {
        if let Some(limits) = &self.confinement.limits {
            limits.prepare_for_command().await;
        }
        let answer = call.await;
        *self.last_activity.lock() = Some(SystemTime::now());
        answer
    }

    /// Runs a file tool where it can change only the files that a command could. It blocks.
    pub fn behind_wall<T: Send>(&self, tool: impl FnOnce() -> T + Send) -> io::Result<T> {
        self.confinement.confine(tool)
    }

    /// Whether a command may have been running at any moment since `time`.
    pub fn may_have_run_since(&self, time: SystemTime) -> bool {
        let last_activity = *self.last_activity.lock();
        last_activity.is_some_and(|last| last >= time)
            || self.all().iter().any(|job| job.state().is_active())
    }

    /// Starts a command. The job is not in the table until it is given to [`Self::keep`].
    pub fn start(
        &self,
        call_id: &str,
        command: &str,
        mode: JobMode,
        time_limit: Option<Duration>,
    ) -> io::Result<OwnedJob> {
        let state_dir = &self.workplace.state_dir;
        let was_in_use = self.is_in_use.swap(true, Relaxed);
        if !was_in_use {
            // With a full disk, commands must still run so that the agent can make room.
            self.tag.record(state_dir).ok();
        }

        let mark = self.tag.mark(self.jobs_started.fetch_add(1, Relaxed));
        let launcher = self
            .launcher
            .get_or_init(|| ShellLauncher::find(&self.workplace));
        let terms = JobTerms {
            mode,
            time_limit,
            confinement: self.confinement.clone(),
            started_at: outrigger_os::system::monotonic_micros(),
        };
        let started = launcher.start(command, mode, mark, &self.confinement, None)?;

        let id = self.new_id(call_id, command);
        let job = Arc::new(ShellJob::new(
            id,
            script::label(command),
            mark,
            started.input,
        ));
        let output = OutputPipe::new(
            started.output,
            state_dir.clone(),
            self.workplace.secrets.clone(),
        );
        let task = tokio::spawn(job.clone().supervise(started.process, output, terms));
        Ok(OwnedJob {
            job,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Puts a job in the table, where later calls find it by its id. Older jobs may be forgotten.
    pub async fn keep(&self, newcomer: OwnedJob) {
        self.refresh().await;
        let mut kept = self.kept.lock();
        while let Some(index) = job_to_forget(&kept, &newcomer) {
            kept.remove(index);
        }
        kept.push(newcomer);
    }

    /// The jobs in the table, oldest first.
    pub fn all(&self) -> Vec<Arc<ShellJob>> {
        let kept = self.kept.lock();
        kept.iter().map(|owned| owned.job.clone()).collect()
    }

    pub fn get(&self, id: &str) -> Option<Arc<ShellJob>> {
        self.all().into_iter().find(|job| job.id == id)
    }

    /// Finds out which jobs' leftover processes have ended. They are not children of this process,
    /// so no signal tells of it.
    pub async fn refresh(&self) {
        let tag = self.tag;
        let jobs = self.jobs_with_leftovers();
        if !jobs.is_empty() {
            spawn_blocking(move || recheck_leftovers(tag, &jobs))
                .await
                .ok();
        }
    }

    /// How many jobs in the table still have a process. If a job has leftovers, this blocks to scan
    /// the machine's processes.
    pub fn count_active(&self) -> usize {
        let jobs = self.jobs_with_leftovers();
        if !jobs.is_empty() {
            recheck_leftovers(self.tag, &jobs);
        }
        let all = self.all();
        all.iter().filter(|job| job.state().is_active()).count()
    }

    /// Ends every process, and gives the commands that still had one, oldest first.
    pub async fn close(&self) -> Vec<String> {
        if !self.is_in_use.load(Relaxed) {
            return Vec::new();
        }
        let jobs = self.all();
        let running: Vec<_> = jobs
            .iter()
            .filter(|job| job.state().is_shell_running())
            .collect();

        let tag = self.tag;
        let ending = spawn_blocking(move || marks::terminate(tag.marks(), marks::TERM_GRACE));
        let mut commands: BTreeMap<ProcessMark, String> = ending.await.unwrap_or_default();
        // A shell that could not be marked is still running.
        join_all(running.iter().map(|job| job.kill())).await;

        // A job in the table is named by its command, and not by whichever process was left of it.
        for job in &jobs {
            let was_running = running.iter().any(|running| running.mark == job.mark);
            if was_running || commands.contains_key(&job.mark) {
                commands.insert(job.mark, job.command.clone());
            }
        }
        self.forget_all();
        commands.into_values().collect()
    }

    /// Kills every process at once, for when there is no time for [`Self::close`].
    pub fn kill_all(&self) {
        if self.is_in_use.load(Relaxed) {
            marks::terminate(self.tag.marks(), Duration::ZERO);
            self.forget_all();
        }
    }

    fn forget_all(&self) {
        self.kept.lock().clear();
        self.tag.forget(&self.workplace.state_dir);
        self.is_in_use.store(false, Relaxed);
    }

    fn jobs_with_leftovers(&self) -> Vec<Arc<ShellJob>> {
        let mut jobs = self.all();
        jobs.retain(|job| job.state().has_leftovers);
        jobs
    }

    /// An id that no job in the table has.
    ///
    /// It is a hash of the call, and not a counter. So it is the same on any machine, and an id
    /// from before a move does not come to mean another command.
    fn new_id(&self, call_id: &str, command: &str) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(call_id.as_bytes());
        hasher.update(command.as_bytes());
        loop {
            hasher.update(b"\0");
            let id = hasher.finalize().to_hex()[..ID_DIGITS].to_owned();
            if self.get(&id).is_none() {
                return id;
            }
        }
    }
}

/// The index of the job that must go to make room for `newcomer`. `None` if there is room, or if no
/// job can go.
fn job_to_forget(kept: &[OwnedJob], newcomer: &OwnedJob) -> Option<usize> {
    let is_full = kept.len() >= MAX_KEPT_JOBS;
    let all = kept.iter().chain([newcomer]);
    let saved_bytes: u64 = all.map(|owned| owned.job.log.lock().saved_len()).sum();
    if !is_full && saved_bytes <= MAX_KEPT_BYTES {
        return None;
    }

    let oldest_ended = kept.iter().position(|owned| !owned.job.state().is_active());
    if oldest_ended.is_some() || !is_full {
        return oldest_ended;
    }
    // The leftovers of a forgotten job keep their mark, so `close` still ends them.
    kept.iter()
        .position(|owned| owned.job.state().has_leftovers)
}

/// Blocks to scan the machine's processes.
fn recheck_leftovers(tag: MarkTag, jobs: &[Arc<ShellJob>]) {
    let alive = marks::scan(&tag.marks());
    for job in jobs {
        if !alive.iter().any(|process| process.mark == job.mark) {
            job.note_leftovers_ended();
        }
    }
}
