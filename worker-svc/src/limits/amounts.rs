//! How much of each resource a box gets: what its profile says, or else a share of the host.

use std::{fs, path::Path};

use outrigger_protocol::limits::{BoxLimits, Resource};

use super::{cgroup, watchdog};
use crate::arguments::NamedArguments;

const MIB: u64 = 1 << 20;
/// With less, sshd and the worker would hardly fit.
const MIN_MEMORY: u64 = 256 * MIB;
const MIN_PROCESSES: u64 = 64;
const MIN_DISK: u64 = 64 * MIB;
/// Enough for a parallel build beside several browsers. Threads count too.
const USUAL_PROCESSES: u64 = 8192;

/// In bytes, apart from `processes`.
pub struct Amounts {
    pub memory: u64,
    pub processes: u64,
    pub shared_memory: u64,
    pub disk: u64,
}

impl Amounts {
    /// A box that starts again keeps its `earlier` limits, which are the ones on its lease.
    pub fn choose(
        dir: &Path,
        arguments: &NamedArguments,
        earlier: &BoxLimits,
    ) -> anyhow::Result<Self> {
        let given = |resource, name| match earlier.get(resource) {
            Some(limit) => Ok(Some(limit.amount)),
            None => arguments.number::<u64>(name),
        };

        let memory = given(Resource::Memory, "total-memory")?.unwrap_or_else(default_memory);
        let processes = given(Resource::Processes, "processes")?.unwrap_or_else(default_processes);
        // Ending a command frees nothing in /dev/shm, so that must never hold all of the memory.
        let shared_memory = given(Resource::SharedMemory, "shm")?.unwrap_or(u64::MAX);
        let disk = match given(Resource::Disk, "disk")? {
            Some(bytes) => bytes,
            None => default_disk(dir)?,
        };
        Ok(Self {
            memory,
            processes,
            shared_memory: shared_memory.min(memory / 2),
            disk,
        })
    }
}

/// Three quarters of what the Gateway itself could use.
fn default_memory() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = (system.totalram as u128 * u128::from(system.mem_unit)) as u64;
    let usable = installed.min(cgroup::inherited_limit(cgroup::Controller::Memory));
    let share = usable / 4 * 3;
    (share - share % MIB).max(MIN_MEMORY)
}

/// At most a quarter of what the host allows.
fn default_processes() -> u64 {
    let own_limit = rustix::process::getrlimit(rustix::process::Resource::Nproc);
    let ceilings = [
        own_limit.current,
        kernel_setting("pid_max"),
        kernel_setting("threads-max"),
        Some(cgroup::inherited_limit(cgroup::Controller::Pids)),
    ];
    let usable = ceilings.into_iter().flatten().min().unwrap_or(u64::MAX);
    (usable / 4).clamp(MIN_PROCESSES, USUAL_PROCESSES)
}

/// Three quarters of the free space, rounded down to a power of two so that it seldom differs from
/// one box to the next. The lent files of a box that has no overlay come on top of that.
fn default_disk(dir: &Path) -> anyhow::Result<u64> {
    let disk = rustix::fs::statvfs(dir)?;
    let share = disk.f_bavail.saturating_mul(disk.f_frsize) / 4 * 3;
    let copied = watchdog::tree_bytes(dir);
    Ok((1 << share.max(MIN_DISK).ilog2()) + copied - copied % MIN_DISK)
}

fn kernel_setting(name: &str) -> Option<u64> {
    let text = fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?;
    text.trim().parse().ok()
}
