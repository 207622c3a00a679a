//! Ctrl-C and SIGTERM, for commands that must tidy up. The first asks them to, and the second ends the program.
//!
//! A thread of its own listens, so that the second works even while the command is stuck writing to a full pipe.

use std::{io, process, sync::LazyLock, thread, time::Duration};

use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::{error::INTERRUPTED, screen};

/// How long the parting words may wait for the screen.
const PARTING: Duration = Duration::from_millis(500);

static FIRST: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static WHAT_REMAINS: Mutex<String> = Mutex::new(String::new());

/// SIGINT and SIGTERM together.
pub struct Stop([Signal; 2]);

impl Stop {
    pub fn new() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}

pub fn catch() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut stop = runtime.block_on(async { Stop::new() })?;
    // The thread ends with the program.
    let listen = move || {
        runtime.block_on(stop.next());
        FIRST.cancel();
        runtime.block_on(stop.next());
        thread::spawn(|| {
            screen::warn(&format!("left without waiting. {}", WHAT_REMAINS.lock()));
            process::exit(INTERRUPTED.into());
        });
        thread::sleep(PARTING);
        process::exit(INTERRUPTED.into());
    };
    thread::Builder::new()
        .name("signals".into())
        .spawn(listen)
        .map(drop)
}

/// With its terminal gone, the command then still finishes and releases its box.
pub fn ignore_hangups() -> io::Result<()> {
    signal(SignalKind::hangup()).map(drop)
}

/// Resolves from the first signal on. Never, unless they are caught.
pub async fn first() {
    FIRST.cancelled().await;
}

pub fn happened() -> bool {
    FIRST.is_cancelled()
}

/// Adds to what the user is told on leaving at once.
pub fn on_leaving(what_remains: &str) {
    *WHAT_REMAINS.lock() += what_remains;
}
