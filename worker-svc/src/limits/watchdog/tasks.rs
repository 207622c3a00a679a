//! The limit on processes and threads.
//!
//! The kernel refuses a fork at the limit. But while one command holds every place, no other can
//! run, not even one that would end it. So that command is ended.

use outrigger_protocol::limits::Limit;

use super::{
    events::Events,
    processes::{BoxProcess, BoxView},
};

/// Ends the command with the most processes and threads, if the box has reached its limit.
pub fn enforce(limit: Limit, view: &BoxView, processes: &[BoxProcess], events: &mut Events) {
    if count(processes) < limit.amount {
        return;
    }
    let commands = view.commands(processes);
    let largest = commands.iter().max_by_key(|(_, members)| count(members));
    let Some((key, members)) = largest else {
        return;
    };

    events.add(format!(
        "The box reached its limit of {}, so the command that had {} of them was killed. Run \
         fewer at once.",
        limit.describe(),
        count(members)
    ));
    view.end_command(*key);
}

fn count(processes: &[BoxProcess]) -> u64 {
    processes.iter().map(|process| process.threads).sum()
}
