//! What holds the commands of one loop in: a sandbox's limits, and the second wall.

use std::{io, path::PathBuf, sync::Arc};

use outrigger_os::wall;
use parking_lot::Mutex;
use tokio::process::{Child, Command};

use super::{
    limits::SandboxLimits,
    wall::{WallRules, WalledSpawner},
};
use crate::workplace::{MachineKind, Workplace};

#[derive(Clone, Copy, PartialEq)]
enum WallKind {
    /// Guards the worker's files and sockets too.
    Sandbox,
    /// For any other box on which no command can gain privileges, such as a pod. Its worker's
    /// state lies in a home, which Landlock could guard only by making that read-only.
    SignalsOnly,
}

pub struct Confinement {
    /// `None` outside a sandbox.
    pub limits: Option<SandboxLimits>,
    /// `None` where there is to be no wall. It would stop `sudo`, so it is never the first to.
    wall: Option<WallKind>,
    workspace: PathBuf,
    /// These are made when they are first needed, by when the workspace exists.
    rules: Mutex<Option<Arc<WallRules>>>,
    spawner: Mutex<Option<WalledSpawner>>,
}

impl Confinement {
    pub fn find(workplace: &Workplace) -> Self {
        let is_box = workplace.site == MachineKind::Box;
        let limits = if is_box { SandboxLimits::find() } else { None };
        let wall = match &limits {
            Some(limits) => limits.in_force.wall.map(|_| WallKind::Sandbox),
            None if is_box && wall::has_no_new_privileges() && wall::has_seccomp() => {
                Some(WallKind::SignalsOnly)
            }
            None => None,
        };
        Self {
            limits,
            wall,
            workspace: workplace.root.clone(),
            rules: Mutex::default(),
            spawner: Mutex::default(),
        }
    }

    /// Starts a program behind the wall. It fails rather than start one outside a wall that `env
    /// show` names.
    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let Some(kind) = self.wall else {
            return command.spawn();
        };
        let mut slot = self.spawner.lock();
        let spawner = match &mut *slot {
            Some(spawner) => spawner,
            None => match self.rules(kind).and_then(WalledSpawner::start) {
                Ok(spawner) => slot.insert(spawner),
                Err(_) if kind == WallKind::SignalsOnly => return command.spawn(),
                Err(error) => return Err(cannot_raise(&error)),
            },
        };
        spawner.spawn(command)
    }

    /// Runs `work` where it can change only the files that a command could. It blocks.
    pub fn confine<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        if self.wall != Some(WallKind::Sandbox) {
            return Ok(work());
        }
        let confined = self.rules(WallKind::Sandbox)?.confine(work);
        confined.map_err(|error| cannot_raise(&error))
    }

    fn rules(&self, kind: WallKind) -> io::Result<Arc<WallRules>> {
        let mut slot = self.rules.lock();
        if let Some(rules) = &*slot {
            return Ok(rules.clone());
        }
        let rules = match kind {
            WallKind::Sandbox => WallRules::for_sandbox(&self.workspace)?,
            WallKind::SignalsOnly => WallRules::guarding(&[], &self.workspace)?,
        };
        Ok(slot.insert(Arc::new(rules)).clone())
    }
}

fn cannot_raise(error: &io::Error) -> io::Error {
    io::Error::other(format!(
        "the second wall cannot be set up ({error}); the profile's setting `wall` turns it off"
    ))
}
