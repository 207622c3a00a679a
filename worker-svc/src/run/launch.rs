//! The launcher: reaches the detached worker, starting or ending one as needed, and passes a handover to it.
//!
//! Launchers take turns under a lock on the directory, but never hold it while they wait for a worker or the Gateway,
//! so one that hangs cannot hold up the one that replaces it.

use std::{
    env,
    fs::{self, File, TryLockError},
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

use super::{DETACHED, state, worker::ACCEPTED};

/// A killed process goes at once, unless it is stuck in the kernel.
const EXIT_DEADLINE: Duration = Duration::from_secs(20);
const EXIT_POLL: Duration = Duration::from_millis(2);
/// A worker that hangs up within this time was on its way out. Later, another launcher has ended it, and this one
/// is stale.
const LEAVING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Keep,
    Replace,
}

struct Launcher {
    state: PathBuf,
    program: PathBuf,
    build_hash: String,
}

/// Writes the worker's Hello to stdout, and gives it the Handover from stdin.
pub async fn greet(state: &Path, existing: Existing) -> Result<()> {
    let launcher = Launcher::new(state)?;
    let kept = if existing == Existing::Keep {
        launcher.find().await?
    } else {
        None
    };
    let (mut worker, hello) = match kept {
        Some(found) => found,
        None => launcher.start().await?,
    };
    delimited::write(&mut stdout(), &hello)
        .await
        .context("cannot greet the Gateway")?;
    let mut stdin = stdin();
    let handover: Handover = tokio::select! {
        handover = delimited::read(&mut stdin) => handover.context("cannot read the handover")?,
        _ = worker.read_u8() => bail!("the worker has ended, or has been greeted again"),
    };
    delimited::write(&mut worker, &handover)
        .await
        .context("cannot pass on the handover")?;
    let mut answer = String::new();
    worker
        .read_to_string(&mut answer)
        .await
        .context("cannot read the worker's answer")?;
    match answer.as_str() {
        ACCEPTED => Ok(()),
        "" => bail!("the worker ended during the handover{}", last_words()),
        problem => bail!("{problem}"),
    }
}

/// Ends the worker and its processes, if there are any.
pub fn stop(state: &Path) -> Result<()> {
    if state.is_dir() {
        let state = state::enter(state)?;
        let _turn = take_turn()?;
        end_worker(&state)?;
    }
    Ok(())
}

impl Launcher {
    fn new(state: &Path) -> Result<Self> {
        let program =
            env::current_exe().context("cannot find this program; the box needs /proc")?;
        let mut hasher = blake3::Hasher::new();
        File::open(&program)
            .and_then(|file| hasher.update_reader(file).map(drop))
            .context("cannot read this program")?;
        Ok(Self {
            state: state::enter(state)?,
            program,
            build_hash: hasher.finalize().to_string(),
        })
    }

    /// The live worker, if there is one and it is this build.
    async fn find(&self) -> Result<Option<(tokio::net::UnixStream, Hello)>> {
        let Ok(stream) = take_turn().map(|_turn| UnixStream::connect(state::SOCKET))? else {
            return Ok(None);
        };
        let asked = Instant::now();
        match hear(stream).await {
            Ok(found) => Ok(Some(found).filter(|(_, hello)| hello.build_hash == self.build_hash)),
            Err(_) if asked.elapsed() < LEAVING => Ok(None),
            Err(error) => Err(error.context("the worker ended without answering")),
        }
    }

    async fn start(&self) -> Result<(tokio::net::UnixStream, Hello)> {
        let turn = take_turn()?;
        let (lock, ended_processes) = end_worker(&self.state)?;
        state::record_pid(&lock, 0)?;
        // The worker inherits a socket that already listens, so there is nothing to poll for.
        let listener =
            UnixListener::bind(state::SOCKET).context("cannot make the worker's socket")?;
        let stream =
            UnixStream::connect(state::SOCKET).context("cannot reach the worker's socket")?;
        Command::new(&self.program)
            .args(["run".as_ref(), "--state".as_ref(), self.state.as_os_str()])
            .args([DETACHED, &self.build_hash])
            .stdin(OwnedFd::from(listener))
            .stdout(lock)
            .stderr(File::create(state::LOG).context("cannot make the worker's log")?)
            .spawn()
            .context("cannot start the worker")?;
        drop(turn);
        let (stream, hello) = hear(stream)
            .await
            .with_context(|| format!("the worker did not start{}", last_words()))?;
        Ok((
            stream,
            Hello {
                ended_processes: super::attach::abridge(ended_processes),
                ..hello
            },
        ))
    }
}

async fn hear(stream: UnixStream) -> Result<(tokio::net::UnixStream, Hello)> {
    stream.set_nonblocking(true)?;
    let mut stream = tokio::net::UnixStream::from_std(stream)?;
    let hello = delimited::read(&mut stream).await?;
    Ok((stream, hello))
}

fn take_turn() -> Result<File> {
    File::open(".")
        .and_then(|folder| folder.lock().map(|()| folder))
        .context("cannot lock the worker's state")
}

/// Gives the worker's lock, now held, and the commands that were still running.
fn end_worker(state: &Path) -> Result<(File, Vec<String>)> {
    let lock = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(state::LOCK);
    let lock = lock.context("cannot open the worker's lock")?;
    let deadline = Instant::now() + EXIT_DEADLINE;
    let mut killed = None;
    loop {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => {
                return Err(error).context("cannot lock the worker's state");
            }
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                bail!("the old worker does not end")
            }
            Err(TryLockError::WouldBlock) => {}
        }
        // The held lock shows that the id is still the worker's. It may be suspended, so it is not asked to leave.
        if killed.is_none() {
            killed = state::recorded_pid(&lock).map(|pid| kill_process(pid, Signal::KILL));
        }
        thread::sleep(EXIT_POLL);
    }
    state::remove(state::SOCKET)?;
    state::remove(state::PROXY_VARIABLES)?;
    Ok((
        lock,
        outrigger_agent::end_leftovers(&state.join(state::AGENT)),
    ))
}

fn last_words() -> String {
    let log = fs::read_to_string(state::LOG).unwrap_or_default();
    log.lines()
        .last()
        .map(|line| format!(" ({line})"))
        .unwrap_or_default()
}
