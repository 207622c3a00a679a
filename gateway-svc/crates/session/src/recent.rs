//! The entries of a running turn that stay in memory.

use std::{collections::VecDeque, sync::Arc};

use gateway_domain::{
    entry::{Entry, EntryId},
    session::SessionState,
};
use gateway_store::transcript::BranchWalk;

/// This many of the latest entries stay in memory during a turn, so that a step reads nothing back.
const RECENT_ENTRIES: usize = 16;

/// The latest entries, oldest first and with no gaps.
#[derive(Default)]
pub(crate) struct RecentEntries(VecDeque<Arc<Entry>>);

impl RecentEntries {
    /// Takes in the entries of a change. Between turns, none is kept.
    pub fn update(&mut self, state: &SessionState, entries: &[Arc<Entry>]) {
        if state.turn.is_none() {
            self.clear();
            return;
        }
        self.0.extend(entries.iter().cloned());
        let excess = self.0.len().saturating_sub(RECENT_ENTRIES);
        self.0.drain(..excess);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn get(&self, id: EntryId) -> Option<Arc<Entry>> {
        self.0.iter().find(|entry| entry.id == id).cloned()
    }

    /// Takes a walk as far as these entries reach. Gives those that it passed, newest first.
    pub fn advance(&self, walk: &mut BranchWalk) -> Vec<Arc<Entry>> {
        let mut passed = Vec::new();
        for entry in self.0.iter().rev() {
            if walk.wants(entry.id) {
                walk.pass(entry);
                passed.push(entry.clone());
            }
        }
        passed
    }
}
