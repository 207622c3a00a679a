//! `worker-svc watchdog DIR`: watches one sandbox from outside, for as long as it runs.
//!
//! It runs on the host, where nothing in the box can see it, signal it or use up its share of
//! anything. It ends the commands that pass a limit which the kernel does not enforce, and tells the
//! worker which limits were met. It looks more often the nearer the box is to a limit.
//!
//! - `guard` is the loop's state, and `pace` says when to look next.
//! - `memory`, `tasks` and `disk` each enforce one limit, and `events` keeps what they did.
//! - `processes` reads and signals the box's processes, and `usage` measures its files.

mod disk;
mod events;
mod guard;
mod memory;
mod pace;
mod processes;
mod tasks;
mod usage;

use std::{
    env,
    ffi::OsString,
    fs::{self, Permissions},
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::PermissionsExt, net::UnixListener, process::CommandExt},
    },
    path::Path,
    process::{ChildStdin, Command, Stdio},
};

use anyhow::{Context, bail};
use outrigger_protocol::limits::WATCHDOG_SOCKET;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

pub use self::usage::tree_bytes;
use self::{guard::Guard, processes::BoxView};
use super::{cgroup::BoxCgroups, folder};
use crate::socket;

/// A watchdog that has yet to be told which process to watch. If it is dropped, it exits.
pub struct WaitingWatchdog(ChildStdin);

impl WaitingWatchdog {
    /// The watchdog gets a socket that already listens, so that the worker never finds none.
    pub fn spawn(dir: &Path) -> anyhow::Result<Self> {
        let path = folder(dir).join(WATCHDOG_SOCKET);
        let listener = socket::listen(&path).context("cannot make the watchdog's socket")?;
        // Under root the box has another user id. The sandbox's folder keeps everyone else out.
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;

        let mut child = Command::new(env::current_exe()?)
            .arg("watchdog")
            .arg(std::path::absolute(dir)?)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(listener))
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start the watchdog")?;
        Ok(Self(
            child.stdin.take().context("the watchdog has no input")?,
        ))
    }

    pub fn watch(mut self, first_process: Pid) -> anyhow::Result<()> {
        let id = first_process.as_raw_pid().to_string();
        let told = self.0.write_all(id.as_bytes());
        told.context("the watchdog ended as it started")
    }
}

/// Whether a watchdog could look into the box with this first process.
pub fn can_see(first_process: Pid) -> bool {
    pidfd_open(first_process, PidfdFlags::empty()).is_ok() && BoxView::open(first_process).is_ok()
}

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    let [dir] = &args[..] else {
        bail!("usage: worker-svc watchdog DIR");
    };
    let dir = Path::new(dir);
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let id = io::read_to_string(io::stdin())?.parse().ok();
    let Some(first_process) = id.and_then(Pid::from_raw) else {
        return Ok(());
    };

    let cgroups = BoxCgroups::recorded(dir);
    let box_handle = pidfd_open(first_process, PidfdFlags::empty())?;
    let mut guard = Guard::new(dir, BoxView::open(first_process)?, &cgroups)?;
    watch(&mut guard, &box_handle, &listener)?;

    // Teardown does this too, but cannot once someone has removed the sandbox's folder.
    cgroups.remove()
}

/// Returns when the box's first process has ended.
fn watch(guard: &mut Guard<'_>, box_handle: &OwnedFd, listener: &UnixListener) -> io::Result<()> {
    loop {
        let mut waited_for = vec![
            PollFd::new(box_handle, PollFlags::IN),
            PollFd::new(listener, PollFlags::IN),
        ];
        if let Some(measurement) = guard.measurement() {
            waited_for.push(PollFd::new(measurement, PollFlags::IN));
        }
        let timeout = Timespec::try_from(guard.time_to_next_look()).ok();
        match poll(&mut waited_for, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }

        let is_ready = |index| waited_for.get(index).is_some_and(has_event);
        let [has_box_ended, has_caller, is_measured] = [0, 1, 2].map(is_ready);
        if has_box_ended {
            return Ok(());
        }
        if is_measured {
            guard.finish_measurement();
        }
        if has_caller && let Ok((caller, _)) = listener.accept() {
            guard.answer(caller);
        }
        if guard.time_to_next_look().is_zero() {
            guard.look();
        }
    }
}

fn has_event(polled: &PollFd<'_>) -> bool {
    !polled.revents().is_empty()
}
