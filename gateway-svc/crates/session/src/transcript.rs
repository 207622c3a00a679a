//! Reading a session's entries, from memory where they are recent and otherwise from the database.

use std::sync::Arc;

use gateway_domain::{
    Refused,
    entry::{Entry, EntryId},
};
use gateway_store::transcript::{BranchWalk, EntryPage};

use crate::{Error, Session};

const PAGE_ENTRIES: u64 = 1000;

/// The entries that the model sees, or the end of them.
#[derive(Debug)]
pub struct Branch {
    /// Oldest first. User notices are on no branch.
    pub entries: Vec<Arc<Entry>>,
    /// Whether the entries follow on from the one that the caller knew. Otherwise they are the whole
    /// context, from the branch's newest summary or from the root.
    pub extends_known: bool,
}

impl Session {
    /// Follows parents back from `leaf`, to the newest summary on its branch or else to the root.
    ///
    /// `known` is the leaf of an earlier read. If the walk comes to it first, only the entries after
    /// it are given.
    pub async fn branch(&self, leaf: EntryId, known: Option<EntryId>) -> Result<Branch, Error> {
        let mut walk = BranchWalk::new(leaf, known);
        let mut entries = self.recent_entries.lock().advance(&mut walk);

        let older = self.store().finish_walk(self.id(), &mut walk).await;
        let older = older.map_err(|error| self.explain_damage(error))?;
        entries.extend(older.into_iter().map(Arc::new));
        entries.reverse();
        Ok(Branch {
            entries,
            extends_known: walk.has_reached_known(),
        })
    }

    /// The entry with this id. Refused if there is none.
    pub async fn entry(&self, id: EntryId) -> Result<Arc<Entry>, Error> {
        if let Some(entry) = self.recent_entries.lock().get(id) {
            return Ok(entry);
        }

        let mut page = self
            .store()
            .entries(self.id(), EntryPage::After(id.previous()), 1)
            .await?;
        match page.pop() {
            Some(entry) if entry.id == id => Ok(Arc::new(entry)),
            _ => Err(Refused::Invalid(format!("the transcript has no entry {id}")).into()),
        }
    }

    /// The stored entries after one id, up to at least another, in the order of their ids.
    pub(crate) async fn read_entries_between(
        &self,
        mut after: EntryId,
        last: EntryId,
    ) -> Result<Vec<Arc<Entry>>, Error> {
        let mut entries = Vec::new();
        while after < last {
            let page = self
                .store()
                .entries(self.id(), EntryPage::After(after), PAGE_ENTRIES)
                .await?;
            let Some(newest) = page.last() else { break };
            after = newest.id;
            entries.extend(page.into_iter().map(Arc::new));
        }
        Ok(entries)
    }
}
