//! Puts the limits on a sandbox as it starts.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use outrigger_os::wall::{self, LandlockLevel};
use outrigger_protocol::limits::{
    BoxLimits, FOLDER_ON_BOX, LIMITS_FILE, Limit, Mechanism, Resource, Wall,
};
use rustix::process::Pid;

use super::{
    amounts::Amounts,
    cgroup::{BoxCgroups, Joined},
    folder, in_force,
    watchdog::{self, WaitingWatchdog},
};
use crate::arguments::NamedArguments;

/// How many processes and threads the worker and sshd can still start when commands can start none.
const SPARE_PROCESSES: u64 = 64;

/// The limits of a sandbox that is about to start.
pub struct Limiter {
    dir: PathBuf,
    amounts: Amounts,
    limits: BoxLimits,
    can_size_tmpfs: bool,
    watchdog: WaitingWatchdog,
    joined: Joined,
}

impl Limiter {
    /// Chooses the limits, and moves this thread into the box's control groups. It must be the one
    /// that starts bubblewrap. If the box does not start, dropping this moves the thread back.
    ///
    /// The arguments are `total-memory`, `shm` and `disk` in bytes, `processes`, and `wall=off`.
    pub fn prepare(dir: &Path, bwrap: &Path, arguments: &NamedArguments) -> anyhow::Result<Self> {
        fs::create_dir_all(folder(dir))?;
        fs::set_permissions(folder(dir), Permissions::from_mode(0o755))?;
        let amounts = Amounts::choose(dir, arguments, &in_force(dir))?;
        // The watchdog starts first, so that it stays outside the groups.
        let watchdog = WaitingWatchdog::spawn(dir)?;
        let pids = amounts.processes + SPARE_PROCESSES;
        let joined = BoxCgroups::create_and_join(dir, amounts.memory, pids)?;

        let can_size_tmpfs = has_size_option(bwrap);
        let memory = joined.memory.unwrap_or(Mechanism::Watchdog);
        let processes = joined.pids.unwrap_or(Mechanism::Rlimit);
        let mut limits = vec![
            limit(Resource::Memory, amounts.memory, memory),
            limit(Resource::Processes, amounts.processes, processes),
            limit(Resource::Disk, amounts.disk, Mechanism::Watchdog),
        ];
        if can_size_tmpfs {
            let bytes = amounts.shared_memory;
            limits.insert(2, limit(Resource::SharedMemory, bytes, Mechanism::Tmpfs));
        }
        let wants_wall = arguments.get("wall").is_none_or(|value| value != "off");
        let wall = if wants_wall { best_wall() } else { None };

        let limiter = Self {
            dir: dir.to_owned(),
            amounts,
            limits: BoxLimits { limits, wall },
            can_size_tmpfs,
            watchdog,
            joined,
        };
        limiter.publish()?;
        Ok(limiter)
    }

    /// The `RLIMIT_NPROC` of the box's first process. The worker gives commands a lower one.
    pub fn process_ceiling(&self) -> u64 {
        self.amounts.processes + SPARE_PROCESSES
    }

    /// Adds `/dev/shm` and the folder of limits. It must follow bubblewrap's `--dev`.
    pub fn add_mounts(&self, bubblewrap: &mut Command) {
        if self.can_size_tmpfs {
            let bytes = self.amounts.shared_memory.to_string();
            bubblewrap.args(["--size", &bytes]);
        }
        bubblewrap.args(["--perms", "1777", "--tmpfs", "/dev/shm"]);
        // Files in /dev itself would take memory that nothing counts.
        bubblewrap.args(["--remount-ro", "/dev"]);
        bubblewrap.arg("--ro-bind").arg(folder(&self.dir));
        bubblewrap.arg(FOLDER_ON_BOX);
    }

    /// Sets the watchdog to work on the box, which now listens.
    pub fn watch(mut self, first_process: Pid) -> anyhow::Result<()> {
        self.joined.stay();
        if watchdog::can_see(first_process) {
            return self.watchdog.watch(first_process);
        }
        // A watchdog needs Linux 5.3, and under root CAP_SYS_PTRACE. Without one, none of its
        // limits is claimed.
        let limits = &mut self.limits.limits;
        limits.retain(|limit| limit.mechanism != Mechanism::Watchdog);
        self.publish()
    }

    fn publish(&self) -> anyhow::Result<()> {
        let path = folder(&self.dir).join(LIMITS_FILE);
        write_if_changed(&path, &self.limits.to_string())
    }
}

/// A box that starts again usually writes nothing new, and so can start on a full disk.
pub fn write_if_changed(path: &Path, text: &str) -> anyhow::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o644))?)
}

fn limit(resource: Resource, amount: u64, mechanism: Mechanism) -> Limit {
    Limit {
        resource,
        amount,
        mechanism,
    }
}

fn best_wall() -> Option<Wall> {
    if !wall::has_seccomp() {
        return None;
    }
    Some(match LandlockLevel::find() {
        None => Wall::Seccomp,
        Some(LandlockLevel::Files) => Wall::Files,
        Some(LandlockLevel::Signals) => Wall::Signals,
        Some(LandlockLevel::Sockets) => Wall::Sockets,
    })
}

/// Whether bubblewrap knows `--size`, which came with 0.7. Reading the program is much quicker than
/// asking it, so only a script that stands in for it is asked.
fn has_size_option(bwrap: &Path) -> bool {
    let mut text = fs::read(bwrap).unwrap_or_default();
    if !text.starts_with(b"\x7fELF") {
        let help = Command::new(bwrap).arg("--help").output();
        text = help.map(|output| output.stdout).unwrap_or_default();
    }
    let mut options = text.split(|&byte| byte == b'-');
    options.any(|option| option.starts_with(b"size BYTES"))
}
