//! The user notices that an anchor has gathered and not yet given.

use gateway_domain::advice::Problem;

use crate::{Result, job::AnchorJob, store::AnchorStore};

/// Notices wait here until an operation ends whose result has room for them.
#[derive(Default)]
pub struct PendingNotices(Vec<Problem>);

impl PendingNotices {
    pub fn push(&mut self, notice: impl Into<Problem>) {
        self.0.push(notice.into());
    }

    pub fn extend(&mut self, notices: impl IntoIterator<Item = String>) {
        self.0.extend(notices.into_iter().map(Problem::from));
    }

    /// Takes the notices that have not been given before, and records them as given.
    pub fn take_new(&mut self, store: &mut AnchorStore, job: &AnchorJob) -> Result<Vec<Problem>> {
        let mut notices = std::mem::take(&mut self.0);
        store.update("workspace.told", job, |state| {
            notices.retain(|notice| state.remember_notice(&notice.cause));
        })?;
        Ok(notices)
    }
}
