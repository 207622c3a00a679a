//! The first process of a sandbox, which starts an sshd for each connection.
//!
//! ```text
//! worker-svc accept [uid=N [hide-uid=]] [memory=BYTES] [processes=N] sshd=PATH config=PATH folder=PATH
//! worker-svc accept trial= uid=N hide-uid=
//! ```
//!
//! `folder` is only there for teardown to find this process by. Its stdin is a listening socket,
//! which the box therefore cannot replace. As process 1 it ignores signals from inside, so nothing
//! that the agent runs can end the box.
//!
//! With `trial` it only changes its user, and its exit status says whether it could.

pub mod namespace;

use std::{
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    process::Command,
    sync::Mutex,
    thread,
    time::Duration,
};

use anyhow::Context;
use rustix::{
    io::Errno,
    process::{
        self, DumpableBehavior, Gid, Resource, Rlimit, Uid, WaitId, WaitIdOptions, WaitOptions,
    },
    thread::{CapabilitySet, CapabilitySets},
};

use crate::arguments::NamedArguments;

/// The id that a box has in its own user namespace. It is not 0, because sshd cannot run as a root
/// that is not real. It is small, because formats such as ustar cannot hold a large one.
pub const SHOWN_ID: u32 = 1000;

/// Keeps a box that is out of descriptors from spinning.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// An agent's build should give way to the Gateway, and to whoever is using the machine.
const NICENESS: i32 = 5;

/// Held while spawning, and while reaping. `spawn` itself waits for a child that could not start,
/// and would fail if the reaper had collected that child first.
static SPAWNING: Mutex<()> = Mutex::new(());

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    let arguments = NamedArguments::parse(&args)?;
    change_user(&arguments)?;
    if arguments.get("trial").is_some() {
        return Ok(());
    }
    restrict_self(&arguments)?;
    let sshd = arguments.required("sshd")?;
    let config = arguments.required("config")?;

    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let reaper = thread::spawn(reap_children);
    // The host waits for this line.
    println!("listening");

    for connection in listener.incoming() {
        let started = connection.and_then(|connection| start_sshd(sshd, config, connection));
        if let Err(error) = started {
            eprintln!("cannot start sshd: {error}");
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
        reaper.thread().unpark();
    }
    Ok(())
}

/// Only root's box has anything to change. Bubblewrap has done this for an ordinary user's.
fn change_user(arguments: &NamedArguments) -> anyhow::Result<()> {
    if let Some(id) = arguments.number("uid")? {
        become_user(id).context("cannot give up root")?;
    }
    if arguments.get("hide-uid").is_some() {
        namespace::enter_user_namespace(SHOWN_ID).context("cannot make a user namespace")?;
        let none = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        rustix::thread::set_capabilities(None, none)?;
    }
    Ok(())
}

/// Sets the limits and the priority that every process of the box inherits. A limit that was set
/// before the box had its user namespace would count the processes of other boxes too.
fn restrict_self(arguments: &NamedArguments) -> anyhow::Result<()> {
    if let Some(bytes) = arguments.number("memory")? {
        lower_limit(Resource::Data, bytes)?;
    }
    if let Some(count) = arguments.number("processes")? {
        lower_limit(Resource::Nproc, count)?;
    }
    process::nice(NICENESS)?;
    // The box must not be able to trace this process and take its descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// These calls change only the calling thread, so they must come before there is a second.
fn become_user(id: u32) -> io::Result<()> {
    let uid = Uid::from_raw(id);
    let gid = Gid::from_raw(id);
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    Ok(())
}

/// Sets the soft and the hard limit to `wanted`, or to the present hard limit if that is lower.
fn lower_limit(resource: Resource, wanted: u64) -> rustix::io::Result<()> {
    let ceiling = process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let value = Some(wanted.min(ceiling));
    let limit = Rlimit {
        current: value,
        maximum: value,
    };
    process::setrlimit(resource, limit)
}

/// Starts an sshd that serves one connection on its stdin and stdout.
fn start_sshd(sshd: &OsStr, config: &OsStr, connection: UnixStream) -> io::Result<()> {
    let stdin = OwnedFd::from(connection.try_clone()?);
    let stdout = OwnedFd::from(connection);
    let _spawning = SPAWNING.lock();
    Command::new(sshd)
        .args(["-i", "-e", "-f"])
        .arg(config)
        .stdin(stdin)
        .stdout(stdout)
        .spawn()
        .map(drop)
}

/// Collects the sshds and the orphans that have ended, for ever.
fn reap_children() {
    loop {
        let ended = process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        if let Err(Errno::CHILD) = ended {
            // With no child there can be no orphan either, so sleep until the next connection.
            thread::park();
        } else {
            let _spawning = SPAWNING.lock();
            process::wait(WaitOptions::NOHANG).ok();
        }
    }
}
