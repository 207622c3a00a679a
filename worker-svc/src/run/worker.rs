//! The detached worker. It holds the key, takes handovers on its private socket, and serves one
//! session at a time.

use std::{
    fs::File,
    io::{stdin, stdout},
    os::fd::AsFd,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::{BoxFuture, FutureExt, pending};
use outrigger_protocol::{
    delimited,
    worker::{Handover, Hello},
};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
};

use super::{handshake::ACCEPTED, link::WorkerSigner, session::ServedSession, state};

/// The pause after `accept` fails, as it does while no descriptor is free.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Runs until the Gateway closes the session, or teardown sends SIGUSR1.
pub async fn serve(state: &Path, build_hash: &str) -> Result<()> {
    let (listener, _worker_lock) = detach().context("cannot detach from the SSH session")?;
    let key = Arc::new(WorkerSigner::generate(build_hash));
    let hello = key.hello();
    // Teardown sends this signal when the state folder is gone. The record of which processes are
    // the agent's has then gone too, so only this process can still end them.
    let mut told_to_leave =
        signal(SignalKind::user_defined1()).context("cannot listen for signals")?;

    let mut slot = CurrentSession {
        state,
        key,
        session: None,
    };
    // Only the newest launcher is heard. Otherwise a handover that was held up on a dead connection
    // could arrive late, and replace a newer one.
    let mut greeting: BoxFuture<Option<OfferedHandover>> = pending().boxed();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((launcher, _)) => greeting = greet(launcher, &hello).boxed(),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_PAUSE).await,
            },
            offer = &mut greeting => {
                greeting = pending().boxed();
                if let Some(offer) = offer {
                    slot.answer(offer).await;
                }
            }
            () = slot.closed() => break,
            _ = told_to_leave.recv() => {
                slot.abandon().await;
                break;
            }
        }
    }

    // From here on a launcher starts a new worker, so that nobody is handed a loop that has ended.
    drop(listener);
    drop(greeting);
    if let Some(session) = slot.session {
        tokio::select! {
            () = session.deliver_last_report() => {}
            _ = told_to_leave.recv() => {}
        }
    }
    Ok(())
}

/// Leaves the launcher's SSH session. Gives the socket and the lock, which the launcher passed as
/// stdin and stdout.
fn detach() -> Result<(UnixListener, File)> {
    let listener = std::os::unix::net::UnixListener::from(stdin().as_fd().try_clone_to_owned()?);
    let lock = File::from(stdout().as_fd().try_clone_to_owned()?);
    state::record_pid(&lock, std::process::id())?;
    rustix::process::setsid()?;

    // Only the copies above are kept. They close on exec, so no command inherits the socket or
    // keeps the lock.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;

    listener.set_nonblocking(true)?;
    Ok((UnixListener::from_std(listener)?, lock))
}

/// A handover, and the launcher that waits for the answer to it.
struct OfferedHandover {
    launcher: UnixStream,
    handover: Handover,
}

/// `None` if the launcher hangs up, or belongs to another user.
async fn greet(mut launcher: UnixStream, hello: &Hello) -> Option<OfferedHandover> {
    let peer = launcher.peer_cred().ok()?;
    if peer.uid() != rustix::process::geteuid().as_raw() {
        return None;
    }
    delimited::write(&mut launcher, hello).await.ok()?;
    let handover = delimited::read(&mut launcher).await.ok()?;
    Some(OfferedHandover { launcher, handover })
}

/// The one session that the worker serves, and what it takes to start another.
struct CurrentSession<'a> {
    state: &'a Path,
    key: Arc<WorkerSigner>,
    session: Option<ServedSession>,
}

impl CurrentSession<'_> {
    async fn answer(&mut self, mut offer: OfferedHandover) {
        let answer = match self.accept(offer.handover).await {
            Ok(()) => ACCEPTED.to_owned(),
            Err(error) => format!("{error:#}"),
        };
        offer.launcher.write_all(answer.as_bytes()).await.ok();
    }

    /// Reconnects the present session if the handover is for it, and otherwise replaces it.
    async fn accept(&mut self, handover: Handover) -> Result<()> {
        if let Some(session) = &self.session
            && session.is_continued_by(&handover)
        {
            session.reconnect(handover);
            return Ok(());
        }
        self.abandon().await;
        self.session = Some(ServedSession::start(handover, self.state, self.key.clone()).await?);
        Ok(())
    }

    async fn abandon(&mut self) {
        if let Some(session) = self.session.take() {
            session.abandon().await;
        }
    }

    /// With no session, this never resolves. Cancel safe.
    async fn closed(&mut self) {
        match &mut self.session {
            Some(session) => session.closed().await,
            None => pending().await,
        }
    }
}
