//! One command, and the task that collects its output and its exit.
//!
//! A job has ended when its shell has. The processes that the shell left running are its
//! *leftovers*. They may still write, and that output is collected too.

use std::{
    fmt, future::pending, os::unix::process::ExitStatusExt, path::PathBuf, pin::pin,
    process::ExitStatus, sync::Arc, time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    confinement::Confinement,
    limits::{FILE_TOO_LARGE, JobEnding},
    log::OutputLog,
    marks::{self, ProcessMark},
    shell::{JobMode, ShellProcess},
};
use crate::{
    mask::{Secrets, StreamMask},
    text::add_remark,
};

/// How much output is read at a time. It is a pipe's usual capacity.
const CHUNK_BYTES: usize = 64 << 10;
/// The pause between reads of a flood of output. The full pipe then holds the command back. Without
/// the pause, the command and its reader would take a core each.
const FLOOD_PAUSE: Duration = Duration::from_millis(1);
/// How long output is awaited after the shell has ended, when another process still holds the pipe,
/// as in `cmd > >(tee log)`.
const LATE_OUTPUT_WAIT: Duration = Duration::from_millis(50);
/// How much of the end of a failed command's output is searched for signs of a limit.
const SEARCHED_BYTES: usize = 4096;
/// A shell that outlasts SIGKILL for this long is stuck in the kernel.
const REAP_WAIT: Duration = Duration::from_secs(1);

/// How a job's shell ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobExit {
    Code(i32),
    Signal(i32),
    /// It was killed at this time limit.
    TimedOut(Duration),
    /// It was killed by [`ShellJob::kill`].
    Killed,
}

impl From<ExitStatus> for JobExit {
    fn from(status: ExitStatus) -> Self {
        match status.code() {
            Some(code) => Self::Code(code),
            None => Self::Signal(status.signal().unwrap_or(0)),
        }
    }
}

impl fmt::Display for JobExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::TimedOut(limit) => {
                write!(f, "timed out after {} s and was killed", limit.as_secs())
            }
            Self::Killed => f.write_str("killed"),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ShellJobState {
    /// Set once the shell has ended and all that it wrote is in the log.
    pub exit: Option<JobExit>,
    /// Whether processes that the shell left were running, when that was last checked.
    pub has_leftovers: bool,
}

impl ShellJobState {
    pub fn is_shell_running(self) -> bool {
        self.exit.is_none()
    }

    /// Whether the job has any process, and so may write more.
    pub fn is_active(self) -> bool {
        self.is_shell_running() || self.has_leftovers
    }
}

/// How a job was started, and what may end it.
pub(super) struct JobTerms {
    pub mode: JobMode,
    pub time_limit: Option<Duration>,
    pub confinement: Arc<Confinement>,
    /// By the clock that the watchdog numbers its events with.
    pub started_at: u64,
}

/// One command that has been started.
pub struct ShellJob {
    /// What the model calls the job.
    pub id: String,
    /// The command, shortened for lists.
    pub command: String,
    pub mark: ProcessMark,
    pub log: Mutex<OutputLog>,
    /// The command's standard input. `None` in the foreground, and once it has been closed.
    pub input: tokio::sync::Mutex<Option<pipe::Sender>>,
    state: watch::Sender<ShellJobState>,
    kill_requested: Notify,
}

impl ShellJob {
    pub fn new(
        id: String,
        command: String,
        mark: ProcessMark,
        input: Option<pipe::Sender>,
    ) -> Self {
        Self {
            id,
            command,
            mark,
            log: Mutex::default(),
            input: input.into(),
            state: watch::Sender::default(),
            kill_requested: Notify::new(),
        }
    }

    pub fn state(&self) -> ShellJobState {
        *self.state.borrow()
    }

    /// A receiver that wakes when the state changes, and also when the log grows.
    pub fn changes(&self) -> watch::Receiver<ShellJobState> {
        self.state.subscribe()
    }

    /// The output that the model has not been given yet.
    pub fn take_unread(&self) -> String {
        let may_write_more = self.state().is_active();
        let mut log = self.log.lock();
        if may_write_more {
            log.take_unread_so_far(&self.id)
        } else {
            log.take_all_unread(&self.id)
        }
    }

    pub async fn shell_ended(&self) {
        let mut changes = self.changes();
        changes.wait_for(|state| state.exit.is_some()).await.ok();
    }

    /// Ends the shell and everything that it started, and waits for that.
    pub async fn kill(&self) {
        self.kill_requested.notify_one();
        self.shell_ended().await;
        if self.state().has_leftovers {
            self.terminate_processes().await;
            self.note_leftovers_ended();
        }
    }

    pub(super) fn note_leftovers_ended(&self) {
        self.state.send_modify(|state| state.has_leftovers = false);
    }

    /// The job's task. It lasts until the last writer has closed the output pipe.
    pub(super) async fn supervise(
        self: Arc<Self>,
        shell: ShellProcess,
        mut output: OutputPipe,
        terms: JobTerms,
    ) {
        let shell_pid = shell.pid;
        let mut exit = pin!(self.wait_for_exit(shell, terms.time_limit));
        let exit = loop {
            tokio::select! {
                biased;
                exit = &mut exit => break exit,
                () = output.read_chunk(), if output.is_open => self.log_chunk(&mut output).await,
            }
        };

        self.collect_last_output(&mut output).await;
        // A cancel does not wait for the watchdog.
        if exit != JobExit::Killed {
            self.log_limits_met(exit, &terms, &mut output).await;
        }
        let has_leftovers = self.check_for_leftovers(shell_pid).await;
        self.state.send_replace(ShellJobState {
            exit: Some(exit),
            has_leftovers,
        });

        while output.is_open {
            output.read_chunk().await;
            self.log_chunk(&mut output).await;
        }
    }

    /// Waits for the shell to end. At a kill or at the time limit, it ends all of the job.
    async fn wait_for_exit(
        &self,
        mut shell: ShellProcess,
        time_limit: Option<Duration>,
    ) -> JobExit {
        let exit = tokio::select! {
            biased;
            Ok(status) = shell.child.wait() => return status.into(),
            () = self.kill_requested.notified() => JobExit::Killed,
            exit = expire_after(time_limit) => exit,
        };

        self.terminate_processes().await;
        // This reaches the members of the process group that lost their mark. The shell is not
        // reaped yet, so its id cannot have passed to another group.
        kill_process_group(shell.pid, Signal::KILL).ok();
        timeout(REAP_WAIT, shell.child.kill()).await.ok();
        exit
    }

    /// Logs what was in the pipe when the shell ended, however long that takes, and whatever else
    /// comes within [`LATE_OUTPUT_WAIT`].
    async fn collect_last_output(&self, output: &mut OutputPipe) {
        let mut buffered = rustix::io::ioctl_fionread(&output.pipe).unwrap_or(0);
        let mut deadline = pin!(sleep(LATE_OUTPUT_WAIT));
        while output.is_open {
            tokio::select! {
                biased;
                () = &mut deadline, if buffered == 0 => break,
                () = output.read_chunk() => {}
            }
            buffered = buffered.saturating_sub(output.chunk.len() as u64);
            self.log_chunk(output).await;
        }
    }

    /// Ends the output with a remark for each of the box's limits that was met.
    async fn log_limits_met(&self, exit: JobExit, terms: &JobTerms, output: &mut OutputPipe) {
        let Some(limits) = &terms.confinement.limits else {
            return;
        };
        let last_output = self.log.lock().last_text(SEARCHED_BYTES);
        let failure_output = match exit {
            // The shell goes on after such a death, or dies of it without a word.
            _ if last_output.contains(FILE_TOO_LARGE) => FILE_TOO_LARGE,
            JobExit::Signal(signal) if signal == Signal::XFSZ.as_raw() => FILE_TOO_LARGE,
            JobExit::Code(code) if code == 128 + Signal::XFSZ.as_raw() => FILE_TOO_LARGE,
            JobExit::Code(0) => "",
            _ => &last_output,
        };
        let ending = JobEnding {
            mode: terms.mode,
            started_at: terms.started_at,
            failure_output,
        };

        let mut text = last_output.clone();
        for remark in limits.remarks(ending).await {
            add_remark(&mut text, &remark);
        }
        if text.len() > last_output.len() {
            output.chunk.clear();
            output.chunk.extend(&text.as_bytes()[last_output.len()..]);
            self.log_chunk(output).await;
        }
    }

    async fn check_for_leftovers(&self, shell_pid: Pid) -> bool {
        let mark = self.mark;
        if let Some(has_leftovers) = marks::check_recent_pids(shell_pid, mark) {
            return has_leftovers;
        }
        let scan = spawn_blocking(move || !marks::scan(&(mark..=mark)).is_empty());
        scan.await.unwrap_or(true)
    }

    async fn terminate_processes(&self) {
        let mark = self.mark;
        let ending = spawn_blocking(move || marks::terminate(mark..=mark, marks::TERM_GRACE));
        ending.await.ok();
    }

    /// Adds the chunk that was last read to the log, and wakes those who wait for output.
    async fn log_chunk(&self, output: &mut OutputPipe) {
        let spill = self.log.lock().spill_for(&output.chunk);
        let mut saved = None;
        if let Some(spill) = spill {
            let folder = output.spill_folder.clone();
            if let Ok(written) = spawn_blocking(move || spill.write(&folder)).await {
                saved = written.ok();
            }
        }
        self.log.lock().push(&output.chunk, saved);
        self.state.send_modify(|_| {});

        if self.log.lock().is_flood() {
            sleep(FLOOD_PAUSE).await;
        }
    }
}

/// The reading end of a job's output.
pub struct OutputPipe {
    pipe: pipe::Receiver,
    /// Where the file for long output is made.
    spill_folder: PathBuf,
    /// What the last read gave, with its secrets masked.
    chunk: Vec<u8>,
    mask: StreamMask,
    is_open: bool,
}

impl OutputPipe {
    pub fn new(pipe: pipe::Receiver, spill_folder: PathBuf, secrets: Secrets) -> Self {
        Self {
            pipe,
            spill_folder,
            chunk: Vec::with_capacity(CHUNK_BYTES),
            mask: StreamMask::new(secrets),
            is_open: true,
        }
    }

    /// Cancel safe.
    async fn read_chunk(&mut self) {
        self.chunk.clear();
        let read = self.pipe.read_buf(&mut self.chunk).await;
        self.is_open = read.is_ok_and(|count| count > 0);
        self.mask.mask(&mut self.chunk, !self.is_open);
    }
}

/// With no time limit, this never resolves.
async fn expire_after(time_limit: Option<Duration>) -> JobExit {
    let Some(limit) = time_limit else {
        return pending().await;
    };
    sleep(limit).await;
    JobExit::TimedOut(limit)
}
