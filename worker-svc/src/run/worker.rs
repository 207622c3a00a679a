//! The detached worker: holds the key, takes handovers on its private socket, and runs one job at a time.

use std::{
    fs::File,
    io::{stdin, stdout},
    os::fd::AsFd,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use ed25519_dalek::SigningKey;
use futures_util::future::{BoxFuture, FutureExt, pending};
use outrigger_protocol::{
    delimited,
    ids::random_bytes,
    worker::{Handover, Hello},
};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
};

use super::{job::Job, link::Identity, state};

/// The answer to a handover that was taken. Any other text is the reason why it was not.
pub const ACCEPTED: &str = "ok";
/// The pause after `accept` fails, as it does while no descriptor is free.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs until the Gateway closes it. The launcher passes the listening socket as stdin and the lock as stdout.
pub async fn serve(state: &Path, build_hash: &str) -> Result<()> {
    let (listener, _lock) = detach().context("cannot detach from the SSH session")?;
    let identity = Arc::new(Identity {
        key: SigningKey::from_bytes(&random_bytes()),
        build_hash: build_hash.into(),
    });
    let hello = Hello {
        public_key: identity.public_key(),
        build_hash: build_hash.into(),
        ended_processes: vec![],
    };
    // Teardown sends this when the state folder is gone, and with it the record of which processes are the agent's.
    let mut told_to_leave =
        signal(SignalKind::user_defined1()).context("cannot listen for signals")?;
    let mut job: Option<Job> = None;
    // Only the newest launcher is heard, so a handover that was held up on a dead connection cannot arrive late.
    let mut greeting: BoxFuture<Option<(UnixStream, Handover)>> = pending().boxed();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((launcher, _)) => greeting = greet(launcher, &hello).boxed(),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            greeted = &mut greeting => {
                greeting = pending().boxed();
                let Some((mut launcher, handover)) = greeted else { continue };
                let taken = take(&mut job, handover, state, &identity).await;
                let answer = taken.map_or_else(|error| format!("{error:#}"), |()| ACCEPTED.into());
                launcher.write_all(answer.as_bytes()).await.ok();
            }
            () = closed(&mut job) => break,
            _ = told_to_leave.recv() => {
                if let Some(job) = job.take() {
                    job.abandon().await;
                }
                break;
            }
        }
    }
    // From here on a launcher starts a new worker, so that nobody is handed a loop that has ended.
    drop((listener, greeting));
    if let Some(job) = job {
        tokio::select! {
            () = job.deliver_last_report() => {}
            _ = told_to_leave.recv() => {}
        }
    }
    Ok(())
}

fn detach() -> Result<(UnixListener, File)> {
    let listener = std::os::unix::net::UnixListener::from(stdin().as_fd().try_clone_to_owned()?);
    let lock = File::from(stdout().as_fd().try_clone_to_owned()?);
    state::record_pid(&lock, std::process::id())?;
    rustix::process::setsid()?;
    // The copies close on exec, so no command inherits the socket or keeps the lock.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    listener.set_nonblocking(true)?;
    Ok((UnixListener::from_std(listener)?, lock))
}

async fn greet(mut launcher: UnixStream, hello: &Hello) -> Option<(UnixStream, Handover)> {
    launcher
        .peer_cred()
        .ok()
        .filter(|peer| peer.uid() == rustix::process::geteuid().as_raw())?;
    delimited::write(&mut launcher, hello).await.ok()?;
    let handover = delimited::read(&mut launcher).await.ok()?;
    Some((launcher, handover))
}

async fn take(
    job: &mut Option<Job>,
    handover: Handover,
    state: &Path,
    identity: &Arc<Identity>,
) -> Result<()> {
    if let Some(other) = job.take_if(|job| !job.is_for(&handover)) {
        other.abandon().await;
    }
    match job {
        Some(job) => job.reconnect(handover),
        None => *job = Some(Job::start(handover, state, identity.clone()).await?),
    }
    Ok(())
}

async fn closed(job: &mut Option<Job>) {
    match job {
        Some(job) => job.closed().await,
        None => pending().await,
    }
}
