//! One command, and the task that collects its output and its end.
//!
//! A job has ended when its shell has. What the shell left running may still write, and that is collected too.

use std::{
    fmt, fs,
    future::pending,
    io,
    os::unix::{fs::FileExt, process::ExitStatusExt},
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::Child,
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    log::{Log, Spill},
    marks::{self, Mark},
};

/// A pipe's usual capacity.
const CHUNK_BYTES: usize = 64 << 10;
/// Between reads of a flood. The full pipe then holds its command back, which would otherwise take two cores.
const FLOOD_PAUSE: Duration = Duration::from_millis(1);
/// How long output is awaited after the shell has ended, when something else still holds the pipe: `cmd > >(tee log)`.
const LATE_OUTPUT: Duration = Duration::from_millis(50);
/// A shell that outlasts KILL for this long is stuck in the kernel.
const REAP_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut(Duration),
    Killed,
}

impl fmt::Display for Exit {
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
pub struct State {
    /// Set once all that the shell wrote is in the log.
    pub exit: Option<Exit>,
    /// Whether the shell left processes, when last looked at.
    pub lingering: bool,
}

impl State {
    pub fn is_active(self) -> bool {
        self.exit.is_none() || self.lingering
    }
}

pub struct Job {
    pub id: String,
    /// Clipped, for lists.
    pub command: String,
    pub mark: Mark,
    pub log: Mutex<Log>,
    /// Also signalled when the log grows.
    pub state: watch::Sender<State>,
    pub input: tokio::sync::Mutex<Option<pipe::Sender>>,
    kill: Notify,
}

impl Job {
    pub fn new(id: String, command: String, mark: Mark, input: Option<pipe::Sender>) -> Self {
        let (log, state, kill) = Default::default();
        Self {
            id,
            command,
            mark,
            log,
            state,
            input: input.into(),
            kill,
        }
    }

    pub fn state(&self) -> State {
        *self.state.borrow()
    }

    pub fn take_unread(&self) -> String {
        let more_to_come = self.state().is_active();
        self.log.lock().take_unread(&self.id, more_to_come)
    }

    pub async fn ended(&self) {
        self.state
            .subscribe()
            .wait_for(|state| state.exit.is_some())
            .await
            .ok();
    }

    /// Ends the shell and everything that it started, and waits for that.
    pub async fn kill(&self) {
        self.kill.notify_one();
        self.ended().await;
        if self.state().lingering {
            self.end_processes().await;
            self.state.send_modify(|state| state.lingering = false);
        }
    }

    /// The job's task. It lasts until the last writer has closed the pipe.
    pub async fn attend(
        self: Arc<Self>,
        child: Child,
        pid: Pid,
        output: Output,
        limit: Option<Duration>,
    ) {
        let mut output = output;
        let mut exit = pin!(self.wait(child, pid, limit));
        let exit = loop {
            tokio::select! {
                biased;
                exit = &mut exit => break exit,
                () = output.read(), if output.open => self.record(&mut output).await,
            }
        };
        // What is in the pipe now is read however long that takes.
        let mut owed = rustix::io::ioctl_fionread(&output.pipe).unwrap_or(0);
        let mut late = pin!(sleep(LATE_OUTPUT));
        while output.open {
            tokio::select! {
                biased;
                () = &mut late, if owed == 0 => break,
                () = output.read() => owed = owed.saturating_sub(output.chunk.len() as u64),
            }
            self.record(&mut output).await;
        }
        let mark = self.mark;
        let lingering = match marks::quick_look(pid, mark) {
            Some(lingering) => lingering,
            None => spawn_blocking(move || !marks::scan(&(mark..=mark)).is_empty())
                .await
                .unwrap_or(true),
        };
        self.state.send_replace(State {
            exit: Some(exit),
            lingering,
        });
        while output.open {
            output.read().await;
            self.record(&mut output).await;
        }
    }

    async fn wait(&self, mut child: Child, pid: Pid, limit: Option<Duration>) -> Exit {
        let expiry = async {
            let Some(limit) = limit else {
                return pending().await;
            };
            sleep(limit).await;
            Exit::TimedOut(limit)
        };
        let exit = tokio::select! {
            biased;
            Ok(status) = child.wait() => {
                return status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code);
            }
            () = self.kill.notified() => Exit::Killed,
            exit = expiry => exit,
        };
        self.end_processes().await;
        // The shell is not reaped yet, so its id still names our group. This reaches members that lost the mark.
        kill_process_group(pid, Signal::KILL).ok();
        timeout(REAP_WAIT, child.kill()).await.ok();
        exit
    }

    async fn end_processes(&self) {
        let mark = self.mark;
        spawn_blocking(move || marks::end(mark..=mark, marks::GRACE))
            .await
            .ok();
    }

    async fn record(&self, output: &mut Output) {
        let spill = self.log.lock().spill_for(&output.chunk);
        let spilled = match spill {
            Some(spill) => {
                let folder = output.spill_folder.clone();
                spawn_blocking(move || write(spill, folder).ok())
                    .await
                    .ok()
                    .flatten()
            }
            None => None,
        };
        self.log.lock().push(&output.chunk, spilled);
        self.state.send_modify(|_| {});
        if self.log.lock().is_flood() {
            sleep(FLOOD_PAUSE).await;
        }
    }
}

/// The reading end of a job's pipe.
pub struct Output {
    pipe: pipe::Receiver,
    spill_folder: PathBuf,
    chunk: Vec<u8>,
    open: bool,
}

impl Output {
    pub fn new(pipe: pipe::Receiver, spill_folder: PathBuf) -> Self {
        Self {
            pipe,
            spill_folder,
            chunk: Vec::with_capacity(CHUNK_BYTES),
            open: true,
        }
    }

    async fn read(&mut self) {
        self.chunk.clear();
        self.open = self
            .pipe
            .read_buf(&mut self.chunk)
            .await
            .is_ok_and(|count| count > 0);
    }
}

fn write(spill: Spill, folder: PathBuf) -> io::Result<(Arc<fs::File>, u64)> {
    let file = match spill.file {
        Some(file) => file,
        None => Arc::new(tempfile::tempfile_in(folder)?),
    };
    file.write_all_at(&spill.bytes, spill.offset)?;
    Ok((file, spill.offset + spill.bytes.len() as u64))
}
