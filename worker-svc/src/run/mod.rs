//! `worker-svc run`: the agent loop on a box, and its link to the Gateway.
//!
//! Over SSH the Gateway runs a short-lived launcher, which finds or starts the detached worker and passes one
//! handover to it. The credential goes from stdin to memory, and other processes may not read either one's memory.

mod attach;
mod backend;
mod events;
mod job;
mod launch;
mod link;
mod proxy;
mod state;
mod worker;

use std::{ffi::OsString, path::Path};

use anyhow::{Context, Result, bail};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use self::launch::Existing;

/// What the launcher starts the worker with, before the build hash.
const DETACHED: &str = "--detached";

pub fn main(args: Vec<OsString>) -> Result<()> {
    const USAGE: &str = "usage: worker-svc run --state DIR [--replace | --stop]";
    let [flag, state, rest @ ..] = &args[..] else {
        bail!(USAGE)
    };
    let state = Path::new(state);
    let rest: Vec<_> = rest.iter().map(|arg| arg.to_str()).collect();
    // Commands run as the same user, and could otherwise trace this process or read /proc/PID/mem.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot hide the worker's memory")?;
    match (flag.to_str(), &rest[..]) {
        (Some("--state"), []) => block_on(launch::greet(state, Existing::Keep)),
        (Some("--state"), [Some("--replace")]) => block_on(launch::greet(state, Existing::Replace)),
        (Some("--state"), [Some("--stop")]) => launch::stop(state),
        (Some("--state"), [Some(DETACHED), Some(build_hash)]) => {
            block_on(worker::serve(state, build_hash))
        }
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
