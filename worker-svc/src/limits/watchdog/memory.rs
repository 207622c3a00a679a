//! The limit on memory. With a cgroup the kernel kills, and this only notices. Without one, this
//! does what the kernel would.

use std::cmp::Reverse;

use outrigger_protocol::limits::{Limit, Mechanism};
use rustix::process::Signal;

use super::{
    events::Events,
    processes::{BoxProcess, BoxView, number_after},
};
use crate::limits::cgroup::BoxCgroups;

const ADVICE: &str = "Use less memory, or run less at once.";

pub struct MemoryGuard<'a> {
    limit: Limit,
    cgroups: &'a BoxCgroups,
    /// How many of the kernel's kills have become events.
    kills_seen: u64,
    /// The processes that were killed at the last look. One that is still ending holds memory which
    /// no other must die for.
    dying: Vec<u32>,
    /// How many more bytes the box could take, at the last look.
    room: u64,
}

/// One process's share of the box's memory, in bytes. A page that several map is split among them.
struct Share<'a> {
    process: &'a BoxProcess,
    private: u64,
    shared: u64,
}

impl<'a> MemoryGuard<'a> {
    pub fn new(limit: Limit, cgroups: &'a BoxCgroups) -> Self {
        Self {
            limit,
            cgroups,
            kills_seen: cgroups.memory_kills(),
            dying: Vec::new(),
            room: limit.amount,
        }
    }

    /// How many more bytes the box can take before the watchdog has to act.
    pub fn room(&self) -> u64 {
        if self.is_by_kernel() {
            u64::MAX
        } else {
            self.room
        }
    }

    /// Adds an event if the kernel has killed since the last call.
    pub fn notice_kills(&mut self, events: &mut Events) {
        if !self.is_by_kernel() {
            return;
        }
        let kills = self.cgroups.memory_kills();
        if kills > self.kills_seen {
            let limit = self.limit.describe();
            events.add(format!(
                "The box reached its limit of {limit}, so its largest process was killed. {ADVICE}"
            ));
        }
        self.kills_seen = kills;
    }

    /// Kills the largest processes, until the rest fit. `unnamed_bytes` is what the box holds in
    /// memory files that have no name.
    pub fn enforce(
        &mut self,
        view: &BoxView,
        processes: &[BoxProcess],
        unnamed_bytes: u64,
        events: &mut Events,
    ) {
        if self.is_by_kernel() {
            return self.notice_kills(events);
        }
        self.dying
            .retain(|id| processes.iter().any(|process| process.id == *id));
        let living = processes.iter();
        let living = living.filter(|process| !self.dying.contains(&process.id));

        // The sum of resident sizes is too high, but is much cheaper than the shares.
        let in_files = view.shared_memory().0 + unnamed_bytes;
        let resident: u64 = living.clone().map(|process| process.resident_bytes).sum();
        if resident + in_files < self.limit.amount {
            self.room = self.limit.amount - resident - in_files;
            return;
        }

        let shares: Vec<_> = living.map(|process| share_of(view, process)).collect();
        let private: u64 = shares.iter().map(|share| share.private).sum();
        let shared: u64 = shares.iter().map(|share| share.shared).sum();
        // A file in memory that is also mapped must not count twice.
        let used = private + shared.max(in_files);
        self.room = self.limit.amount.saturating_sub(used);
        if used > self.limit.amount {
            self.kill_largest(view, shares, used - self.limit.amount, events);
        }
    }

    fn kill_largest(
        &mut self,
        view: &BoxView,
        mut shares: Vec<Share<'_>>,
        excess: u64,
        events: &mut Events,
    ) {
        // A service dies only when no command is left, and the first process never does.
        shares.retain(|share| share.process.id != 1);
        if shares
            .iter()
            .any(|share| share.process.is_command && share.total() > 0)
        {
            shares.retain(|share| share.process.is_command);
        }
        shares.sort_by_key(|share| Reverse(share.total()));
        let Some(largest) = shares.first() else {
            return;
        };
        events.add(format!(
            "The box reached its limit of {}, so its largest process ({}) was killed. {ADVICE}",
            self.limit.describe(),
            largest.process.name
        ));

        let mut freed = 0;
        for share in shares {
            view.signal(share.process.id, Signal::KILL);
            self.dying.push(share.process.id);
            freed += share.total();
            if freed >= excess {
                return;
            }
        }
    }

    fn is_by_kernel(&self) -> bool {
        self.limit.mechanism != Mechanism::Watchdog
    }
}

impl Share<'_> {
    fn total(&self) -> u64 {
        self.private + self.shared
    }
}

/// Mapped files on disk are left out, since the kernel can drop them.
fn share_of<'a>(view: &BoxView, process: &'a BoxProcess) -> Share<'a> {
    let rollup = view.read(process.id, "smaps_rollup").unwrap_or_default();
    let bytes = |label| number_after(&rollup, label, 0).unwrap_or(0) << 10;
    Share {
        process,
        private: bytes("Pss_Anon:") + bytes("SwapPss:"),
        shared: bytes("Pss_Shmem:"),
    }
}
