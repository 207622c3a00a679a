//! The commands of one loop. The table keeps those that outlive their call or have saved output; `close` ends every
//! process that any command started, in the table or not.

mod environment;
mod job;
mod log;
mod marks;
mod shell;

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
use job::Output;
pub use job::{Exit, Job};
pub use marks::end_leftovers;
use marks::{Mark, Tag};
use parking_lot::Mutex;
use shell::{Shell, Started};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::{Workplace, text::clip};

/// Background commands at once. Each holds up to four descriptors.
pub const MAX_BACKGROUND: usize = 32;
/// Jobs in the table, and bytes in their files. Past either, the oldest that have ended are forgotten.
const MAX_KEPT: usize = 2 * MAX_BACKGROUND;
const MAX_KEPT_BYTES: u64 = 4 * log::SAVED_BYTES;
/// Enough of a command to recognise it.
const MAX_COMMAND_SHOWN: usize = 200;
/// Short enough to copy; a clash within the table gets another id.
const ID_DIGITS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Foreground,
    Background,
}

/// A job with its task. Dropping it kills the shell.
pub struct Owned {
    pub job: Arc<Job>,
    _task: AbortOnDropHandle<()>,
}

pub struct Jobs {
    place: Workplace,
    shell: OnceLock<Shell>,
    tag: Tag,
    started: AtomicU64,
    /// Whether a command has started since every process was last ended.
    in_use: AtomicBool,
    /// When a call last waited for a command.
    attended_at: Mutex<Option<SystemTime>>,
    /// Oldest first.
    table: Mutex<Vec<Owned>>,
}

impl Jobs {
    pub fn new(place: Workplace) -> Self {
        Self {
            place,
            shell: OnceLock::new(),
            tag: Tag::random(),
            started: AtomicU64::new(0),
            in_use: AtomicBool::new(false),
            attended_at: Mutex::default(),
            table: Mutex::default(),
        }
    }

    /// Runs a call that starts a command or waits for one.
    pub async fn attend<T>(&self, call: impl Future<Output = T>) -> T {
        let answer = call.await;
        *self.attended_at.lock() = Some(SystemTime::now());
        answer
    }

    /// Whether a command may have been running at any time since then.
    pub fn ran_since(&self, time: SystemTime) -> bool {
        *self.attended_at.lock() >= Some(time)
            || self.all().iter().any(|job| job.state().is_active())
    }

    pub fn start(
        &self,
        call_id: &str,
        command: &str,
        mode: Mode,
        limit: Option<Duration>,
    ) -> io::Result<Owned> {
        if !self.in_use.swap(true, Relaxed) {
            // With a full disk, commands must still run so that the agent can make room.
            self.tag.record(&self.place.state_dir).ok();
        }
        let mark = self.tag.mark(self.started.fetch_add(1, Relaxed));
        let shell = self.shell.get_or_init(|| Shell::find(&self.place));
        let Started {
            child,
            pid,
            output,
            input,
        } = shell.start(command, mode, mark)?;
        let shown = clip(command.trim(), MAX_COMMAND_SHOWN).into_owned();
        let job = Arc::new(Job::new(self.new_id(call_id, command), shown, mark, input));
        let task = tokio::spawn(job.clone().attend(
            child,
            pid,
            Output::new(output, self.place.state_dir.clone()),
            limit,
        ));
        Ok(Owned {
            job,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Puts a job in the table, where later calls find it by its id.
    pub async fn keep(&self, owned: Owned) {
        self.refresh().await;
        let mut table = self.table.lock();
        let saved = |table: &[Owned]| {
            table
                .iter()
                .map(|kept| kept.job.log.lock().saved())
                .sum::<u64>()
        };
        while table.len() >= MAX_KEPT
            || saved(&table) + owned.job.log.lock().saved() > MAX_KEPT_BYTES
        {
            let ended = table.iter().position(|kept| !kept.job.state().is_active());
            let lingering = || {
                table
                    .iter()
                    .position(|kept| kept.job.state().lingering && table.len() >= MAX_KEPT)
            };
            let Some(oldest) = ended.or_else(lingering) else {
                break;
            };
            table.remove(oldest);
        }
        table.push(owned);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Job>> {
        self.table
            .lock()
            .iter()
            .map(|kept| kept.job.clone())
            .collect()
    }

    pub fn get(&self, id: &str) -> Option<Arc<Job>> {
        self.all().into_iter().find(|job| job.id == id)
    }

    /// Finds out which jobs' left-over processes have ended. Nothing tells us, as they are not our children.
    pub async fn refresh(&self) {
        let tag = self.tag;
        let lingering = self.lingering();
        if !lingering.is_empty() {
            spawn_blocking(move || recheck(tag, &lingering)).await.ok();
        }
    }

    /// Blocks for a scan of `/proc` if a job has left processes.
    pub fn count_active(&self) -> usize {
        let lingering = self.lingering();
        if !lingering.is_empty() {
            recheck(self.tag, &lingering);
        }
        self.all()
            .iter()
            .filter(|job| job.state().is_active())
            .count()
    }

    /// Ends every process, and gives the commands that still had one, oldest first.
    pub async fn close(&self) -> Vec<String> {
        if !self.in_use.load(Relaxed) {
            return Vec::new();
        }
        let tag = self.tag;
        let jobs = self.all();
        let running: Vec<_> = jobs
            .iter()
            .filter(|job| job.state().exit.is_none())
            .collect();
        let mut ended: BTreeMap<Mark, String> = running
            .iter()
            .map(|job| (job.mark, String::new()))
            .collect();
        ended.extend(
            spawn_blocking(move || marks::end(tag.marks(), marks::GRACE))
                .await
                .unwrap_or_default(),
        );
        join_all(running.iter().map(|job| job.kill())).await;
        for job in &jobs {
            ended
                .entry(job.mark)
                .and_modify(|command| command.clone_from(&job.command));
        }
        self.forget_all();
        ended.into_values().collect()
    }

    /// `close` for when there is no time to wait.
    pub fn kill_all(&self) {
        if self.in_use.load(Relaxed) {
            marks::end(self.tag.marks(), Duration::ZERO);
            self.forget_all();
        }
    }

    fn forget_all(&self) {
        self.table.lock().clear();
        self.tag.forget(&self.place.state_dir);
        self.in_use.store(false, Relaxed);
    }

    fn lingering(&self) -> Vec<Arc<Job>> {
        self.all()
            .into_iter()
            .filter(|job| job.state().lingering)
            .collect()
    }

    /// Made from the call and not counted, so that it is the same on any machine, and so that an id from before a move
    /// does not come to mean another command.
    fn new_id(&self, call_id: &str, command: &str) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(call_id.as_bytes()).update(command.as_bytes());
        loop {
            let id = hasher.update(b"\0").finalize().to_hex()[..ID_DIGITS].to_owned();
            if self.get(&id).is_none() {
                return id;
            }
        }
    }
}

fn recheck(tag: Tag, lingering: &[Arc<Job>]) {
    let alive = marks::scan(&tag.marks());
    for job in lingering
        .iter()
        .filter(|job| alive.iter().all(|&(_, mark)| mark != job.mark))
    {
        job.state.send_modify(|state| state.lingering = false);
    }
}
