//! The processes that bear a scratch folder's mark, as /proc shows them.

use std::{fmt, fs, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// As seen from the test, outside any box.
    pub pid: u32,
    pub args: Vec<String>,
    /// In clock ticks since boot. It tells this process from a later one with the same id.
    started: u64,
}

impl Process {
    pub(super) fn marked(mark: u64) -> Vec<Self> {
        let mark = format!(" {mark} ");
        let pids = fs::read_dir("/proc")
            .expect("/proc")
            .flatten()
            .filter_map(|it| it.file_name().to_str()?.parse().ok());
        let ours = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/limits")).is_ok_and(|text| text.contains(&mark))
        };
        let mut found: Vec<_> = pids.filter(ours).filter_map(Self::read).collect();
        found.sort_by_key(|process| (process.started, process.pid));
        found
    }

    /// `None` once it has ended, even if nobody has reaped it.
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let state = fields.next()?;
        let started = fields.nth(18)?.parse().ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let args = String::from_utf8_lossy(&line)
            .split_terminator('\0')
            .map(String::from)
            .collect();
        (state != "Z").then_some(Self { pid, args, started })
    }

    /// Empty while it starts or ends.
    pub fn program(&self) -> &str {
        self.args.first().map_or("", String::as_str)
    }

    /// Whether this is a `worker-svc run`.
    pub fn is_worker(&self) -> bool {
        matches!(&self.args[..], [_, verb, flags @ ..] if verb == "run" && flags.iter().any(|flag| flag == "--state"))
    }

    /// Whether this is one of the worker's processes on a box.
    pub fn is_on_box(&self) -> bool {
        let on_box = |verb: &String| ["run", "workspace", "accept"].contains(&verb.as_str());
        matches!(&self.args[..], [program, verb, ..] if program.contains("worker") && on_box(verb))
    }

    /// Whether it runs on this box: in its sandbox, or on its folder.
    pub fn belongs_to(&self, environment: &str) -> bool {
        self.args.iter().any(|arg| arg.contains(environment))
            || fs::read_to_string(self.file("mountinfo"))
                .is_ok_and(|mounts| mounts.contains(environment))
    }

    pub fn is_alive(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.started == self.started)
    }

    /// Signals it, if it is still the same process.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid.cast_signed())
            && self.is_alive()
        {
            kill_process(pid, signal).ok();
        }
    }

    /// One of its files in /proc, such as `environ`, `status` or `root`.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.200}", self.pid, self.args.join(" "))
    }
}
