//! Ctrl-C and SIGTERM, for commands that must tidy up.
//!
//! The first signal asks the command to stop, and the second ends the program. A thread of its own
//! listens, so that the second works even while the command is stuck writing to a full pipe.

use std::{io, process, sync::LazyLock, thread, time::Duration};

use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::screen;
use crate::cli::error::INTERRUPTED_EXIT_CODE;

/// How long the exit advice may wait for the screen, which a stuck write can hold.
const EXIT_ADVICE_TIMEOUT: Duration = Duration::from_millis(500);

static FIRST_SIGNAL: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
/// What the second signal prints, about the work that is left behind.
static EXIT_ADVICE: Mutex<String> = Mutex::new(String::new());

/// SIGINT and SIGTERM together.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Starts the thread that listens for signals. It ends with the program.
pub fn catch_signals() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut signals = runtime.block_on(async { StopSignals::new() })?;
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            runtime.block_on(signals.next());
            FIRST_SIGNAL.cancel();
            runtime.block_on(signals.next());
            exit_now();
        })?;
    Ok(())
}

fn exit_now() {
    thread::spawn(|| {
        screen::warn(&format!("left without waiting. {}", EXIT_ADVICE.lock()));
        process::exit(INTERRUPTED_EXIT_CODE.into());
    });
    thread::sleep(EXIT_ADVICE_TIMEOUT);
    process::exit(INTERRUPTED_EXIT_CODE.into());
}

/// Lets the command finish and release its box even if its terminal closes.
pub fn ignore_hangups() -> io::Result<()> {
    // tokio keeps its handler installed after the listener is dropped.
    let _listener = signal(SignalKind::hangup())?;
    Ok(())
}

/// Resolves once the first signal has come. Without [`catch_signals`], it never does.
pub async fn requested() {
    FIRST_SIGNAL.cancelled().await;
}

/// Whether the first signal has come.
pub fn is_requested() -> bool {
    FIRST_SIGNAL.is_cancelled()
}

/// Adds to what the user is told if a second signal ends the program.
pub fn add_exit_advice(advice: &str) {
    EXIT_ADVICE.lock().push_str(advice);
}
