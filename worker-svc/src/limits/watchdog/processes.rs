//! The box's processes, as its own `/proc` shows them. No process outside the box is in there, so
//! none can be signalled by mistake.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::PathBuf,
};

use outrigger_os::fs::{descriptor_path, for_each_entry};
use rustix::{
    fs::{Mode, OFlags, fstatvfs, openat},
    process::{Pid, Signal, pidfd_send_signal},
};

/// The programs that serve the Gateway, rather than the agent.
const SERVICE_PROGRAMS: [&str; 4] = ["worker-svc", "sshd", "sshd-session", "sshd-auth"];
/// A command that forks as fast as it is stopped has reached its process limit long before this.
const MAX_STOP_ROUNDS: usize = 100;

/// One process of the box.
#[derive(Clone, Debug, PartialEq)]
pub struct BoxProcess {
    /// Its id inside the box.
    pub id: u32,
    /// Its program's name, cut down to plain characters.
    pub name: String,
    pub process_group: u64,
    pub threads: u64,
    /// The CPU time of itself and of its children that have ended.
    pub cpu_ticks: u64,
    /// Counts shared pages and mapped files in full.
    pub resident_bytes: u64,
    /// False for the first process, the worker and sshd.
    pub is_command: bool,
}

/// Names all the processes that one of the agent's commands started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommandKey {
    /// The mark that the worker gave its shell.
    Mark(u64),
    /// For a process with no mark, such as those of the set-up command.
    ProcessGroup(u64),
}

pub type Commands = BTreeMap<CommandKey, Vec<BoxProcess>>;

/// A look into a box from its host.
pub struct BoxView {
    proc: OwnedFd,
    shared_memory: OwnedFd,
    page_bytes: u64,
    /// The hard `RLIMIT_NPROC` of the first process. A command has a lower one, which it cannot
    /// raise, and so cannot pass for a service by taking its name.
    service_process_limit: Option<u64>,
}

impl BoxView {
    pub fn open(first_process: Pid) -> io::Result<Self> {
        let root = PathBuf::from(format!("/proc/{}/root", first_process.as_raw_pid()));
        let proc = File::open(root.join("proc"))?;
        let mut view = Self {
            // The blocks of `/proc` are pages.
            page_bytes: fstatvfs(&proc)?.f_bsize,
            proc: proc.into(),
            shared_memory: File::open(root.join("dev/shm"))?.into(),
            service_process_limit: None,
        };
        view.service_process_limit = view.process_limit(1);
        Ok(view)
    }

    /// Every process, with the zombies, since those count towards the process limit.
    pub fn scan(&self) -> Vec<BoxProcess> {
        let mut ids = Vec::new();
        if let Ok(folder) = self.open_file(".") {
            let listed = for_each_entry(folder, |name, _| {
                ids.extend(name.to_string_lossy().parse::<u32>());
            });
            listed.ok();
        }
        ids.into_iter().filter_map(|id| self.process(id)).collect()
    }

    fn process(&self, id: u32) -> Option<BoxProcess> {
        let mut process = parse_stat(id, &self.read(id, "stat")?, self.page_bytes)?;
        let is_service = SERVICE_PROGRAMS.contains(&process.name.as_str())
            && self.process_limit(id) == self.service_process_limit;
        process.is_command = id != 1 && !is_service;
        Some(process)
    }

    /// Sorts the processes of commands by the command that started them.
    pub fn commands(&self, processes: &[BoxProcess]) -> Commands {
        let mut commands = Commands::new();
        for process in processes.iter().filter(|process| process.is_command) {
            let key = match self.rlimit(process.id, "Max file locks", 0) {
                Some(mark) => CommandKey::Mark(mark),
                None => CommandKey::ProcessGroup(process.process_group),
            };
            commands.entry(key).or_default().push(process.clone());
        }
        commands
    }

    /// Kills all of a command's processes. They are stopped first, since otherwise each one that
    /// died would make room for another to fork.
    pub fn end_command(&self, key: CommandKey) {
        let mut stopped = BTreeSet::new();
        for _ in 0..MAX_STOP_ROUNDS {
            let mut running = self.commands(&self.scan()).remove(&key).unwrap_or_default();
            running.retain(|process| stopped.insert(process.id));
            if running.is_empty() {
                break;
            }
            for process in running {
                self.signal(process.id, Signal::STOP);
            }
        }
        for id in stopped {
            self.signal(id, Signal::KILL);
        }
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, id: u32, signal: Signal) {
        if let Ok(folder) = self.open_file(&id.to_string()) {
            pidfd_send_signal(folder, signal).ok();
        }
    }

    /// The bytes that `/dev/shm` holds, and those that it has free.
    pub fn shared_memory(&self) -> (u64, u64) {
        let Ok(found) = fstatvfs(&self.shared_memory) else {
            return (0, u64::MAX);
        };
        let used_blocks = found.f_blocks.saturating_sub(found.f_bfree);
        (used_blocks * found.f_frsize, found.f_bfree * found.f_frsize)
    }

    /// The folder that lists a process's open files. It is valid while this view lives.
    pub fn open_files_folder(&self, id: u32) -> PathBuf {
        descriptor_path(&self.proc).join(format!("{id}/fd"))
    }

    /// One of a process's files in `/proc`. `None` once it has ended.
    pub fn read(&self, id: u32, name: &str) -> Option<String> {
        let mut bytes = Vec::with_capacity(2048);
        let file = File::from(self.open_file(&format!("{id}/{name}")).ok()?);
        // `take` spares the two system calls with which a file would ask for its size.
        file.take(u64::MAX).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn process_limit(&self, id: u32) -> Option<u64> {
        self.rlimit(id, "Max processes", 1)
    }

    /// The soft limit for column 0, and the hard one for 1. `None` if there is no limit.
    fn rlimit(&self, id: u32, label: &str, column: usize) -> Option<u64> {
        number_after(&self.read(id, "limits")?, label, column)
    }

    fn open_file(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        openat(&self.proc, path, OFlags::CLOEXEC, Mode::empty())
    }
}

/// The number in this column of the line that starts with `label`.
pub fn number_after(text: &str, label: &str, column: usize) -> Option<u64> {
    let values = text.lines().find_map(|line| line.strip_prefix(label))?;
    values.split_whitespace().nth(column)?.parse().ok()
}

/// Reads `/proc/ID/stat`. The program's name is in parentheses, and may hold any bytes.
fn parse_stat(id: u32, stat: &str, page_bytes: u64) -> Option<BoxProcess> {
    let (before, after) = stat.rsplit_once(')')?;
    let (_, name) = before.split_once('(')?;
    let fields: Vec<_> = after.split_whitespace().collect();
    // These are the numbers that proc(5) gives the fields.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();

    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_.+".contains(character);
    Some(BoxProcess {
        id,
        name: name.replace(|character| !is_plain(character), "?"),
        process_group: field(5)?,
        threads: field(20)?.max(1),
        cpu_ticks: (14..=17).filter_map(field).sum(),
        resident_bytes: field(24)? * page_bytes,
        is_command: true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_fields_or_reach_the_model_as_anything_but_a_word() {
        let stat = "7 (a) R 1]\n[b) S 1 5 5 0 -1 0 0 0 0 0 1 2 3 4 20 0 9 0 100 4096 2 0\n";
        let expected = BoxProcess {
            id: 7,
            name: "a??R?1???b".into(),
            process_group: 5,
            threads: 9,
            cpu_ticks: 10,
            resident_bytes: 8192,
            is_command: true,
        };
        assert_eq!(parse_stat(7, stat, 4096), Some(expected));
    }
}
