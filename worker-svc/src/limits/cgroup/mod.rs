//! A box's control groups: one for each controller under version 1, and one for both under 2.
//!
//! A box's group is made below this process's own. Version 2 allows that only in its root, since
//! no other group may hold both processes and limited children. There the box's group is made
//! beside this process's own, if their parent has been delegated to this user.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use outrigger_protocol::limits::Mechanism;

const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// Starts the name of every group that is made here. No other group is ever removed.
const NAME_PREFIX: &str = "outrigger-box-";
/// In the folder of limits: the path of each of the box's groups, one to a line.
const RECORD_FILE: &str = "cgroups";
/// Bubblewrap outlives the box's first process by a moment, and keeps the group busy until then.
const REMOVAL_WAIT: Duration = Duration::from_secs(10);
const REMOVAL_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// When a box starts again, its last watchdog may remove the group once, just as it is made anew.
const JOIN_TRIES: usize = 2;

#[derive(Clone, Copy)]
pub enum Controller {
    Memory,
    Pids,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }
}

/// A process's group in the hierarchy that has one controller.
struct Membership {
    controller: Controller,
    is_version_2: bool,
    /// Where the hierarchy is mounted.
    root: PathBuf,
    group: PathBuf,
}

impl Membership {
    fn of_this_process(controller: Controller) -> Option<Self> {
        let listing = fs::read_to_string("/proc/self/cgroup").ok()?;
        Self::find(MOUNT_POINT.as_ref(), &listing, controller)
    }

    /// `listing` is the content of `/proc/PID/cgroup`.
    fn find(mount_point: &Path, listing: &str, controller: Controller) -> Option<Self> {
        let is_version_2 = mount_point.join("cgroup.controllers").exists();
        let wanted = if is_version_2 { "" } else { controller.name() };
        let path = listing.lines().find_map(|line| {
            let (_id, rest) = line.split_once(':')?;
            rest.strip_prefix(wanted)?.strip_prefix(":/")
        })?;
        // A path with `..` lies outside this process's cgroup namespace.
        if path.split('/').any(|part| part == "..") {
            return None;
        }

        let root = mount_point.join(wanted);
        Some(Self {
            controller,
            is_version_2,
            group: root.join(path),
            root,
        })
    }

    fn limit_file(&self) -> &'static str {
        match self.controller {
            Controller::Memory if self.is_version_2 => "memory.max",
            Controller::Memory => "memory.limit_in_bytes",
            Controller::Pids => "pids.max",
        }
    }

    /// The lowest limit of this group and its ancestors. `u64::MAX` if they have none.
    fn inherited_limit(&self) -> u64 {
        let groups = self.group.ancestors();
        let groups = groups.take_while(|group| group.starts_with(&self.root));
        let limits = groups.filter_map(|group| read_number(&group.join(self.limit_file())));
        limits.min().unwrap_or(u64::MAX)
    }

    /// The group in which to make a box's. `None` if there is no such place.
    fn place_for_box(&self) -> Option<&Path> {
        if !self.is_version_2 || self.is_passed_down_by(&self.group) {
            return Some(&self.group);
        }

        // Beside this process's group, a box would escape a memory limit that was put on that.
        let is_limited = read_number(&self.group.join("memory.max")).is_some();
        let parent = self.group.parent()?;
        if is_limited || !parent.starts_with(&self.root) || !is_delegated(parent) {
            return None;
        }
        if !self.is_passed_down_by(parent) {
            let request = format!("+{}", self.controller.name());
            set(parent, "cgroup.subtree_control", &request).ok()?;
        }
        Some(parent)
    }

    /// Whether the children of a group of version 2 have the controller.
    fn is_passed_down_by(&self, group: &Path) -> bool {
        let enabled = fs::read_to_string(group.join("cgroup.subtree_control"));
        let enabled = enabled.unwrap_or_default();
        let mut names = enabled.split_whitespace();
        names.any(|name| name == self.controller.name())
    }

    /// Makes the group if need be, sets its limit, and moves the calling thread into it.
    fn limit_and_join(&self, group: &Path, amount: u64) -> io::Result<()> {
        match fs::create_dir(group) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        set(group, self.limit_file(), &amount.to_string())?;
        if let Controller::Memory = self.controller {
            // A box that could swap would slow the whole host down. Not every kernel counts swap.
            if self.is_version_2 {
                set(group, "memory.swap.max", "0").ok();
            } else {
                set(group, "memory.memsw.limit_in_bytes", &amount.to_string()).ok();
            }
        }

        self.enter(group)
    }

    fn enter(&self, group: &Path) -> io::Result<()> {
        // Moving one thread is quick. Moving a process waits for every CPU, for some milliseconds.
        let members = if self.is_version_2 {
            "cgroup.procs"
        } else {
            "tasks"
        };
        set(group, members, "0")
    }
}

/// The lowest limit that this process's own groups put on it. `u64::MAX` if there is none.
pub fn inherited_limit(controller: Controller) -> u64 {
    let membership = Membership::of_this_process(controller);
    membership.map_or(u64::MAX, |membership| membership.inherited_limit())
}

/// Which mechanism each limit has. `None` where the host gave no group.
pub struct Joined {
    pub memory: Option<Mechanism>,
    pub pids: Option<Mechanism>,
    /// Where the thread came from. It goes back when this is dropped, so that it can try again.
    origins: Vec<Membership>,
}

impl Joined {
    /// Spares the way back, for a process that is about to exit.
    pub fn stay(&mut self) {
        self.origins.clear();
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        for origin in &self.origins {
            origin.enter(&origin.group).ok();
        }
    }
}

/// The groups that were made for one box.
pub struct BoxCgroups {
    groups: Vec<PathBuf>,
}

impl BoxCgroups {
    /// Makes the groups of the sandbox in `dir`, and moves the calling thread into them. What it
    /// starts from then on is limited.
    pub fn create_and_join(dir: &Path, memory: u64, pids: u64) -> anyhow::Result<Joined> {
        // An earlier start may have been made from another group.
        Self::recorded(dir).remove()?;
        let hash = blake3::hash(dir.as_os_str().as_encoded_bytes());
        let name = format!("{NAME_PREFIX}{}", &hash.to_hex()[..16]);
        let plans = [Controller::Memory, Controller::Pids].map(|controller| {
            let membership = Membership::of_this_process(controller)?;
            let group = membership.place_for_box()?.join(&name);
            Some((membership, group))
        });

        // The groups are recorded first, so that teardown finds them whenever this process dies.
        let groups = plans.iter().flatten().map(|(_, group)| group);
        let record: String = groups
            .map(|group| format!("{}\n", group.display()))
            .collect();
        super::limiter::write_if_changed(&super::folder(dir).join(RECORD_FILE), &record)?;

        let mut joined = Joined {
            memory: None,
            pids: None,
            origins: Vec::new(),
        };
        for (membership, group) in plans.into_iter().flatten() {
            let (slot, amount) = match membership.controller {
                Controller::Memory => (&mut joined.memory, memory),
                Controller::Pids => (&mut joined.pids, pids),
            };
            *slot = join(&membership, &group, amount);
            if slot.is_some() {
                joined.origins.push(membership);
            }
        }
        Ok(joined)
    }

    /// The groups that the sandbox in `dir` may have.
    pub fn recorded(dir: &Path) -> Self {
        let record = fs::read_to_string(super::folder(dir).join(RECORD_FILE)).unwrap_or_default();
        let paths = record.lines().map(PathBuf::from);
        Self {
            groups: paths.filter(|path| is_a_box_group(path)).collect(),
        }
    }

    /// How many of the box's processes the kernel has killed for lack of memory.
    pub fn memory_kills(&self) -> u64 {
        let files = self
            .groups
            .iter()
            .flat_map(|group| ["memory.oom_control", "memory.events"].map(|name| group.join(name)));
        let mut counters = files.filter_map(|file| fs::read_to_string(file).ok());
        let counters = counters.next().unwrap_or_default();
        let mut lines = counters.lines();
        let count = lines.find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        count.unwrap_or(0)
    }

    /// Waits for the groups to be empty, and removes them.
    pub fn remove(&self) -> anyhow::Result<()> {
        let started = Instant::now();
        for group in &self.groups {
            // If the box starts again meanwhile, a new group takes this one's name.
            let identity = || group.metadata().map(|found| found.ino()).ok();
            let original = identity();
            while original.is_some() && identity() == original {
                match fs::remove_dir(group) {
                    Err(error) if started.elapsed() > REMOVAL_WAIT => {
                        let group = group.display();
                        return Err(error).context(format!("cannot remove the cgroup {group}"));
                    }
                    Err(_) => thread::sleep(REMOVAL_POLL_INTERVAL),
                    Ok(()) => break,
                }
            }
        }
        Ok(())
    }
}

fn join(membership: &Membership, group: &Path, amount: u64) -> Option<Mechanism> {
    if !(0..JOIN_TRIES).any(|_| membership.limit_and_join(group, amount).is_ok()) {
        return None;
    }
    Some(if membership.is_version_2 {
        Mechanism::CgroupV2
    } else {
        Mechanism::CgroupV1
    })
}

fn is_a_box_group(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    path.starts_with(MOUNT_POINT) && name.to_string_lossy().starts_with(NAME_PREFIX)
}

/// Whether systemd has handed the group over: to an ordinary user by making them its owner, and to
/// root by marking it.
fn is_delegated(group: &Path) -> bool {
    let user = rustix::process::geteuid();
    if !user.is_root() {
        let owner = group.metadata().map(|found| found.uid());
        return owner.is_ok_and(|owner| owner == user.as_raw());
    }
    let mut value = [0; 1];
    rustix::fs::getxattr(group, "user.delegate", &mut value).is_ok() && value == *b"1"
}

/// Writes to one of a group's files, which the kernel must have made.
fn set(group: &Path, name: &str, value: &str) -> io::Result<()> {
    let mut file = File::options().write(true).open(group.join(name))?;
    file.write_all(value.as_bytes())
}

/// `None` for a file that is missing, or that says `max`.
fn read_number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests;
