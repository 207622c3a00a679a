//! The limits of a sandbox: what its host chose, and how each is enforced.
//!
//! The host writes them as lines of text, which the Gateway keeps on the lease and the worker finds
//! in [`FOLDER_ON_BOX`]:
//!
//! ```text
//! limit memory 4294967296 cgroup-v2
//! limit processes 8192 rlimit
//! wall landlock-6
//! ```

use std::fmt;

/// The read-only folder in which a sandbox finds [`LIMITS_FILE`] and [`WATCHDOG_SOCKET`].
pub const FOLDER_ON_BOX: &str = "/opt/outrigger/limits";
/// Holds the box's [`BoxLimits`].
pub const LIMITS_FILE: &str = "in-force";
/// The watchdog answers each connection to this socket with a [`WatchdogReport`].
pub const WATCHDOG_SOCKET: &str = "watchdog.sock";

/// Something that a box can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// The memory of all its processes together, in bytes.
    Memory,
    /// Its processes and threads.
    Processes,
    /// The size of `/dev/shm`, in bytes.
    SharedMemory,
    /// All the files that it has written, in bytes.
    Disk,
}

impl Resource {
    const ALL: [Self; 4] = [
        Self::Memory,
        Self::Processes,
        Self::SharedMemory,
        Self::Disk,
    ];

    /// Its name in the text form and in the control API.
    pub fn word(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::SharedMemory => "shm",
            Self::Disk => "disk",
        }
    }
}

/// What enforces a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// A control group of version 1.
    CgroupV1,
    /// A control group of version 2.
    CgroupV2,
    /// A resource limit that every process inherits.
    Rlimit,
    /// The size of a file system.
    Tmpfs,
    /// A process outside the box, which measures it and ends commands.
    Watchdog,
}

impl Mechanism {
    const ALL: [Self; 5] = [
        Self::CgroupV1,
        Self::CgroupV2,
        Self::Rlimit,
        Self::Tmpfs,
        Self::Watchdog,
    ];

    /// Its name in the text form and in the control API.
    pub fn word(self) -> &'static str {
        match self {
            Self::CgroupV1 => "cgroup-v1",
            Self::CgroupV2 => "cgroup-v2",
            Self::Rlimit => "rlimit",
            Self::Tmpfs => "tmpfs",
            Self::Watchdog => "watchdog",
        }
    }
}

/// One limit that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// What is limited.
    pub resource: Resource,
    /// In the resource's unit.
    pub amount: u64,
    /// What enforces it.
    pub mechanism: Mechanism,
}

impl Limit {
    /// The limit in words, as in "4 GiB of memory".
    pub fn describe(&self) -> String {
        let size = binary_size(self.amount);
        match self.resource {
            Resource::Memory => format!("{size} of memory"),
            Resource::Processes => format!("{} processes and threads", self.amount),
            Resource::SharedMemory => format!("{size} in /dev/shm"),
            Resource::Disk => format!("{size} of disk"),
        }
    }
}

/// The second wall, between a box's commands and its worker. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wall {
    /// Seccomp refuses the signals that name the worker.
    Seccomp,
    /// Landlock guards the worker's files.
    Files,
    /// Landlock refuses every signal to a process that is not a command's.
    Signals,
    /// Landlock refuses connections to the worker's sockets.
    Sockets,
}

impl Wall {
    const ALL: [Self; 4] = [Self::Seccomp, Self::Files, Self::Signals, Self::Sockets];

    /// Its name in the text form and in the control API. The number is the Landlock ABI it needs.
    pub fn word(self) -> &'static str {
        match self {
            Self::Seccomp => "seccomp",
            Self::Files => "landlock-2",
            Self::Signals => "landlock-6",
            Self::Sockets => "landlock-9",
        }
    }

    /// What the wall does, in words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Seccomp => "commands cannot signal the worker",
            Self::Files | Self::Signals => {
                "commands cannot signal the worker, change its files or mount file systems"
            }
            Self::Sockets => {
                "commands cannot signal the worker, change its files, use its sockets or mount \
                 file systems"
            }
        }
    }
}

/// All that holds one box in. The default is a box whose provider sets no limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BoxLimits {
    /// At most one for each resource.
    pub limits: Vec<Limit>,
    /// `None` if there is no second wall.
    pub wall: Option<Wall>,
}

impl BoxLimits {
    /// Reads the text that `to_string` gives. Other lines are skipped.
    pub fn parse(text: &str) -> Self {
        let mut parsed = Self::default();
        for line in text.lines() {
            let words: Vec<_> = line.split(' ').collect();
            if let ["wall", word] = words[..] {
                parsed.wall = Wall::ALL.into_iter().find(|wall| wall.word() == word);
            } else if let Some(limit) = parse_limit(&words)
                && parsed.get(limit.resource).is_none()
            {
                parsed.limits.push(limit);
            }
        }
        parsed
    }

    /// The limit on one resource, if it has one.
    pub fn get(&self, resource: Resource) -> Option<Limit> {
        let mut limits = self.limits.iter().copied();
        limits.find(|limit| limit.resource == resource)
    }

    /// A phrase for each limit, and one for the wall.
    pub fn describe(&self) -> Vec<String> {
        let limits = self.limits.iter().map(Limit::describe);
        let wall = self.wall.map(|wall| wall.describe().to_owned());
        limits.chain(wall).collect()
    }
}

impl fmt::Display for BoxLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for limit in &self.limits {
            let resource = limit.resource.word();
            let mechanism = limit.mechanism.word();
            writeln!(f, "limit {resource} {} {mechanism}", limit.amount)?;
        }
        match self.wall {
            Some(wall) => writeln!(f, "wall {}", wall.word()),
            None => Ok(()),
        }
    }
}

fn parse_limit(words: &[&str]) -> Option<Limit> {
    let ["limit", resource, amount, mechanism] = *words else {
        return None;
    };
    Some(Limit {
        resource: Resource::ALL.into_iter().find(|it| it.word() == resource)?,
        amount: amount.parse().ok()?,
        mechanism: Mechanism::ALL
            .into_iter()
            .find(|it| it.word() == mechanism)?,
    })
}

/// What a sandbox's watchdog tells the worker. Each text is one line, for the model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchdogReport {
    /// The latest times that a limit was met, oldest first. Each has a number that rises.
    pub events: Vec<(u64, String)>,
    /// What is wrong for as long as the box's disk is full.
    pub disk_full: Option<String>,
    /// What is wrong for as long as `/dev/shm` is full.
    pub shared_memory_full: Option<String>,
}

impl WatchdogReport {
    /// Reads the text that `to_string` gives. Other lines are skipped.
    pub fn parse(text: &str) -> Self {
        let mut report = Self::default();
        for (key, text) in text.lines().filter_map(|line| line.split_once(' ')) {
            if key == "disk" {
                report.disk_full = Some(text.into());
            } else if key == "shm" {
                report.shared_memory_full = Some(text.into());
            } else if let Ok(number) = key.parse() {
                report.events.push((number, text.into()));
            }
        }
        report
    }
}

impl fmt::Display for WatchdogReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, text) in &self.events {
            writeln!(f, "{number} {text}")?;
        }
        if let Some(text) = &self.disk_full {
            writeln!(f, "disk {text}")?;
        }
        if let Some(text) = &self.shared_memory_full {
            writeln!(f, "shm {text}")?;
        }
        Ok(())
    }
}

/// A size in the units that limits are set in, as in "512 MiB" or "17.6 GiB".
pub fn binary_size(bytes: u64) -> String {
    let mebibytes = bytes >> 20;
    if mebibytes < 1024 {
        return format!("{mebibytes} MiB");
    }
    match mebibytes % 1024 * 10 / 1024 {
        0 => format!("{} GiB", mebibytes / 1024),
        tenths => format!("{}.{tenths} GiB", mebibytes / 1024),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_from_among_other_lines_and_written_back() {
        let known = "limit memory 1610612736 cgroup-v2\nlimit processes 64 rlimit\nwall seccomp\n";
        let text = format!("alive\nlimit time 5 rlimit\n{known}limit memory 1 watchdog\n");
        let limits = BoxLimits::parse(&text);
        assert_eq!(limits.to_string(), known);
        let expected = [
            "1.5 GiB of memory",
            "64 processes and threads",
            "commands cannot signal the worker",
        ];
        assert_eq!(limits.describe(), expected);
    }

    #[test]
    fn a_report_survives_its_text_form() {
        let report = WatchdogReport {
            events: vec![(7, "One thing.".into()), (9, "disk 2".into())],
            disk_full: Some("It is full.".into()),
            shared_memory_full: Some("So is this.".into()),
        };
        assert_eq!(WatchdogReport::parse(&report.to_string()), report);
    }
}
