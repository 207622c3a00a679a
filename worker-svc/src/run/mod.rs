//! `worker-svc run`: the agent loop on a box, and its link to the Gateway.
//!
//! Over SSH the Gateway runs a short-lived *launcher*, which finds or starts the detached *worker*
//! and passes it one *handover*: a session to serve, and a credential. The credential goes from
//! stdin to memory, and other processes may not read the memory of either.
//!
//! - `launch` is the launcher, and `worker` is the worker. `handshake` is what they agree on, and
//!   `state` is their folder.
//! - `session` runs the agent for one session, and keeps it connected.
//! - `link` is one admitted connection to the Gateway, and `current_link` repeats calls across
//!   them.
//! - `attach` carries orders and reports, `backend` the agent's calls, and `events` its live
//!   events.
//! - `proxy` carries the commands' network connections, and answers their lookups.

mod attach;
mod backend;
mod current_link;
mod events;
mod handshake;
mod launch;
mod link;
mod proxy;
mod session;
mod state;
mod worker;

use std::{ffi::OsString, path::Path};

use anyhow::{Context, Result, bail};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use self::{handshake::DETACHED_FLAG, launch::ExistingWorker};

const USAGE: &str = "usage: worker-svc run --state DIR [--replace | --stop]";

pub fn main(args: Vec<OsString>) -> Result<()> {
    let [state_flag, state, mode @ ..] = &args[..] else {
        bail!(USAGE)
    };
    // Commands run as the same user, and could otherwise trace this process or read /proc/PID/mem.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot hide the worker's memory")?;
    if state_flag != "--state" {
        bail!(USAGE);
    }

    let state = Path::new(state);
    let mode: Vec<_> = mode.iter().map(|arg| arg.to_str()).collect();
    match mode[..] {
        [] => block_on(launch::hand_over(state, ExistingWorker::Keep)),
        [Some("--replace")] => block_on(launch::hand_over(state, ExistingWorker::Replace)),
        [Some("--stop")] => launch::stop(state),
        [Some(DETACHED_FLAG), Some(build_hash)] => block_on(worker::serve(state, build_hash)),
        _ => bail!(USAGE),
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start tokio")?;
    let result = runtime.block_on(work);
    // A read of stdin cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    result
}
