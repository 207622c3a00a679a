//! The settings of a `sandbox` profile.

use serde::Deserialize;

use crate::settings::{BadSetting, require, require_whole_paths};

/// With less memory or fewer processes, sshd and the worker themselves would not fit.
const MIN_MEMORY_MIB: u32 = 256;
const MIN_PROCESSES: u32 = 64;
/// A new box's own files count, and so does its workspace.
const MIN_DISK_MIB: u32 = 16;

/// The profile's `settings`, apart from those that name a remote host.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SandboxSettings {
    /// Paths to show in the box, read-only and at the same place. Default: none.
    #[serde(default)]
    mounts: Vec<String>,
    /// The writable memory of each process, in MiB. Default: no limit.
    memory_mib: Option<u32>,
    /// The most processes and threads in the box. Default: 8192, or a quarter of the host's.
    processes: Option<u32>,
    /// The memory of all the box's processes together, in MiB. Default: 3/4 of the host's.
    total_memory_mib: Option<u32>,
    /// The size of `/dev/shm`, in MiB. It is at most half of the box's memory, which is the default.
    shm_mib: Option<u32>,
    /// All the files that the box writes, in MiB. Default: up to 3/4 of the host's free space.
    disk_mib: Option<u32>,
    /// Whether commands run behind the second wall. Default: true.
    wall: Option<bool>,
    /// The size of one layer of lent files, and of all that no box uses, in MiB. Default: 65536.
    layers_mib: Option<u32>,
    /// Whether boxes share a layer through overlays, where the machine has them, instead of each
    /// getting a copy. Default: true.
    overlay: Option<bool>,
    /// The path of `bwrap`. Default: found on the PATH.
    bwrap: Option<String>,
    /// The path of `sshd`. Default: found on the PATH or in `/usr/sbin`.
    sshd: Option<String>,
}

impl SandboxSettings {
    pub fn validate(&self) -> Result<(), BadSetting> {
        require_whole_paths("mounts", &self.mounts)?;
        require_whole_paths("bwrap", &self.bwrap)?;
        require_whole_paths("sshd", &self.sshd)?;
        require_at_least("memory_mib", self.memory_mib, MIN_MEMORY_MIB)?;
        require_at_least("processes", self.processes, MIN_PROCESSES)?;
        require_at_least("total_memory_mib", self.total_memory_mib, MIN_MEMORY_MIB)?;
        require_at_least("shm_mib", self.shm_mib, 1)?;
        require_at_least("disk_mib", self.disk_mib, MIN_DISK_MIB)?;
        require_at_least("layers_mib", self.layers_mib, 1)
    }

    /// The settings, as arguments for `worker-svc sandbox`.
    pub fn arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        for mount in &self.mounts {
            arguments.push(format!("mount={mount}"));
        }
        let sizes = [
            ("memory", self.memory_mib),
            ("total-memory", self.total_memory_mib),
            ("shm", self.shm_mib),
            ("disk", self.disk_mib),
        ];
        for (name, size) in sizes {
            if let Some(mib) = size {
                arguments.push(format!("{name}={}", u64::from(mib) << 20));
            }
        }
        if self.wall == Some(false) {
            arguments.push("wall=off".into());
        }
        if let Some(count) = self.processes {
            arguments.push(format!("processes={count}"));
        }
        if let Some(path) = &self.bwrap {
            arguments.push(format!("bwrap={path}"));
        }
        if let Some(path) = &self.sshd {
            arguments.push(format!("sshd={path}"));
        }
        if let Some(mib) = self.layers_mib {
            arguments.push(format!("layers-max={}", u64::from(mib) << 20));
        }
        if let Some(is_on) = self.overlay {
            arguments.push(format!("overlay={is_on}"));
        }
        arguments
    }
}

fn require_at_least(key: &str, limit: Option<u32>, least: u32) -> Result<(), BadSetting> {
    let is_enough = limit.is_none_or(|limit| limit >= least);
    require(is_enough, key, &format!("set it to {least} or more"))
}
