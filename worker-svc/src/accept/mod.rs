//! `worker-svc accept [uid=N] [memory=BYTES] [processes=N] sshd=PATH config=PATH folder=PATH`: the first process of a
//! sandbox. `folder` is only there for teardown to find it by.
//!
//! Its stdin is a listening socket, which the box therefore cannot replace, and each connection gets its own
//! `sshd -i`. As process 1 it ignores signals from inside, so nothing that the agent runs can end the box.

use std::{
    ffi::OsString,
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
};

use crate::sandbox::Options;

/// Keeps a box that is out of descriptors from spinning.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// An agent's build should give way to the Gateway, and to whoever is using the machine.
const NICENESS: i32 = 5;

/// Held while spawning, because `spawn` itself reaps a child that could not start.
static SPAWNING: Mutex<()> = Mutex::new(());

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    let options = Options::parse(args)?;
    if let Some(id) = options.number("uid")? {
        become_user(id).context("cannot give up root")?;
    }
    for (name, resource) in [("memory", Resource::Data), ("processes", Resource::Nproc)] {
        if let Some(limit) = options.number(name)? {
            let limit = Some(
                process::getrlimit(resource)
                    .maximum
                    .unwrap_or(u64::MAX)
                    .min(limit),
            );
            process::setrlimit(
                resource,
                Rlimit {
                    current: limit,
                    maximum: limit,
                },
            )?;
        }
    }
    process::nice(NICENESS)?;
    // The box must not be able to trace this process and take its descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let sshd = options.required("sshd")?;
    let config = options.required("config")?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let reaper = thread::spawn(reap);
    println!("listening");
    let serve = |stream: UnixStream| {
        let stdin = OwnedFd::from(stream.try_clone()?);
        let stdout = OwnedFd::from(stream);
        let _spawning = SPAWNING.lock();
        Command::new(sshd)
            .args(["-i", "-e", "-f"])
            .arg(config)
            .stdin(stdin)
            .stdout(stdout)
            .spawn()
            .map(drop)
    };
    for stream in listener.incoming() {
        if let Err(error) = stream.and_then(serve) {
            eprintln!("cannot start sshd: {error}");
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
        reaper.thread().unpark();
    }
    Ok(())
}

/// These calls change one thread, so they must come before there is a second.
fn become_user(id: u32) -> io::Result<()> {
    let uid = Uid::from_raw(id);
    let gid = Gid::from_raw(id);
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

/// Collects sshds and orphans. With no child there can be no orphan either, so it sleeps until the next spawn.
fn reap() {
    loop {
        if let Err(Errno::CHILD) =
            process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        {
            thread::park();
        } else {
            let _spawning = SPAWNING.lock();
            process::wait(WaitOptions::NOHANG).ok();
        }
    }
}
