//! The launcher. It reaches the detached worker, starting or ending one as needed, and passes a
//! handover to it.
//!
//! Launchers take turns under a lock on the state folder. None holds the lock while it waits for a
//! worker's answer or for the Gateway, so one that hangs cannot hold up the one that replaces it.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    os::{
        fd::OwnedFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use outrigger_protocol::{
    delimited,
    worker::{Handover, Hello},
};
use rustix::process::{Signal, kill_process};
use tokio::io::{AsyncReadExt, stdin, stdout};

use super::{
    attach::shorten_command_list,
    handshake::{ACCEPTED, DETACHED_FLAG},
    state,
};

/// How long a killed worker may take to end. It goes at once, unless it is stuck in the kernel.
const EXIT_DEADLINE: Duration = Duration::from_secs(20);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A worker that hangs up within this time, without a Hello, was already exiting. If it hangs up
/// later, then it was stuck and a newer launcher has ended it. This launcher must then give up, or
/// it would end the new worker.
const EXITING_WINDOW: Duration = Duration::from_secs(2);

/// What to do with a worker of the same build that is already running.
#[derive(Clone, Copy)]
pub enum ExistingWorker {
    Keep,
    Replace,
}

/// Writes the worker's Hello to stdout, and gives the worker the Handover from stdin.
pub async fn hand_over(state: &Path, existing: ExistingWorker) -> Result<()> {
    let launcher = WorkerLauncher::new(state)?;
    let running = match existing {
        ExistingWorker::Keep => launcher.find_running().await?,
        ExistingWorker::Replace => None,
    };
    let GreetedWorker { mut stream, hello } = match running {
        Some(worker) => worker,
        None => launcher.start_new().await?,
    };

    delimited::write(&mut stdout(), &hello)
        .await
        .context("cannot greet the Gateway")?;
    let mut stdin = stdin();
    let handover: Handover = tokio::select! {
        handover = delimited::read(&mut stdin) => handover.context("cannot read the handover")?,
        // The worker says nothing before it has the handover, so this read ends only at a hang-up.
        _ = stream.read_u8() => bail!("the worker has ended, or has been greeted again"),
    };
    delimited::write(&mut stream, &handover)
        .await
        .context("cannot pass on the handover")?;

    let mut answer = String::new();
    stream
        .read_to_string(&mut answer)
        .await
        .context("cannot read the worker's answer")?;
    match answer.as_str() {
        ACCEPTED => Ok(()),
        "" => bail!("the worker ended during the handover{}", last_log_line()),
        problem => bail!("{problem}"),
    }
}

/// Ends the worker and its processes, if there are any.
pub fn stop(state: &Path) -> Result<()> {
    if state.is_dir() {
        let state = state::enter(state)?;
        let _folder_lock = lock_state_folder()?;
        end_worker(&state)?;
    }
    Ok(())
}

/// A connection to a worker that has sent its Hello, and waits for a handover.
struct GreetedWorker {
    stream: tokio::net::UnixStream,
    hello: Hello,
}

impl GreetedWorker {
    async fn read_hello(stream: UnixStream) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let mut stream = tokio::net::UnixStream::from_std(stream)?;
        let hello = delimited::read(&mut stream).await?;
        Ok(Self { stream, hello })
    }
}

struct WorkerLauncher {
    /// The state folder, as an absolute path.
    state: PathBuf,
    /// This program.
    program: PathBuf,
    build_hash: String,
}

impl WorkerLauncher {
    /// Makes the state folder the current directory.
    fn new(state: &Path) -> Result<Self> {
        let program =
            env::current_exe().context("cannot find this program; the box needs /proc")?;
        let build_hash = hash_file(&program).context("cannot read this program")?;
        Ok(Self {
            state: state::enter(state)?,
            program,
            build_hash,
        })
    }

    /// The live worker, if there is one and it is of this build.
    async fn find_running(&self) -> Result<Option<GreetedWorker>> {
        let folder_lock = lock_state_folder()?;
        let connected = UnixStream::connect(state::SOCKET);
        drop(folder_lock);
        let Ok(stream) = connected else {
            return Ok(None);
        };

        let connected_at = Instant::now();
        match GreetedWorker::read_hello(stream).await {
            Ok(worker) if worker.hello.build_hash == self.build_hash => Ok(Some(worker)),
            Ok(_other_build) => Ok(None),
            Err(_) if connected_at.elapsed() < EXITING_WINDOW => Ok(None),
            Err(error) => Err(error.context("the worker ended without answering")),
        }
    }

    /// Ends any old worker, and starts a new one.
    async fn start_new(&self) -> Result<GreetedWorker> {
        let folder_lock = lock_state_folder()?;
        let ended = end_worker(&self.state)?;
        state::record_pid(&ended.worker_lock, 0)?;

        // The worker inherits a socket that already listens, so there is nothing to poll for.
        let listener =
            UnixListener::bind(state::SOCKET).context("cannot make the worker's socket")?;
        let stream =
            UnixStream::connect(state::SOCKET).context("cannot reach the worker's socket")?;
        Command::new(&self.program)
            .args(["run", "--state"])
            .arg(&self.state)
            .args([DETACHED_FLAG, &self.build_hash])
            .stdin(OwnedFd::from(listener))
            .stdout(ended.worker_lock)
            .stderr(File::create(state::LOG).context("cannot make the worker's log")?)
            .spawn()
            .context("cannot start the worker")?;
        drop(folder_lock);

        let mut worker = GreetedWorker::read_hello(stream)
            .await
            .with_context(|| format!("the worker did not start{}", last_log_line()))?;
        worker.hello.ended_processes = shorten_command_list(ended.commands);
        Ok(worker)
    }
}

fn hash_file(path: &Path) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path)?)?;
    Ok(hasher.finalize().to_string())
}

/// Waits for other launchers, and keeps them out until the result is dropped.
fn lock_state_folder() -> Result<File> {
    let folder = File::open(".").context("cannot lock the worker's state")?;
    folder.lock().context("cannot lock the worker's state")?;
    Ok(folder)
}

/// What is left when no worker runs any more.
struct EndedWorker {
    /// [`state::LOCK`], which this process now holds.
    worker_lock: File,
    /// The agent's commands that were still running.
    commands: Vec<String>,
}

/// Ends the worker, if there is one, and whatever its commands left running.
fn end_worker(state: &Path) -> Result<EndedWorker> {
    let worker_lock = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(state::LOCK)
        .context("cannot open the worker's lock")?;
    seize_worker_lock(&worker_lock)?;

    state::remove(state::SOCKET)?;
    state::remove(state::PROXY_VARIABLES)?;
    Ok(EndedWorker {
        worker_lock,
        commands: outrigger_agent::end_leftovers(&state.join(state::AGENT)),
    })
}

/// Takes the lock, by killing the worker that holds it if need be.
fn seize_worker_lock(lock: &File) -> Result<()> {
    let deadline = Instant::now() + EXIT_DEADLINE;
    let mut is_killed = false;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => {
                return Err(error).context("cannot lock the worker's state");
            }
        }
        if Instant::now() > deadline {
            bail!("the old worker does not end");
        }

        // The lock is still held, so the recorded id is still the worker's. The worker is killed
        // and not asked to leave, because it may be suspended.
        if !is_killed && let Some(pid) = state::recorded_pid(lock) {
            kill_process(pid, Signal::KILL).ok();
            is_killed = true;
        }
        thread::sleep(EXIT_POLL_INTERVAL);
    }
}

/// The last line of the worker's log in parentheses, to end an error with. Empty if there is none.
fn last_log_line() -> String {
    let log = fs::read_to_string(state::LOG).unwrap_or_default();
    match log.lines().last() {
        Some(line) => format!(" ({line})"),
        None => String::new(),
    }
}
