//! The Gateway's side of a trial by `doctor`.
//!
//! The record of a trial box is condemned from the start, so that any restart tears the box down.
//! While `doctor` is at work, a hold that exists only in memory keeps that teardown waiting.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// After this long, the `doctor` that was trying a box is taken to have died.
const TRIAL_TIME: Duration = Duration::from_mins(30);

/// Holds back the teardown of a box that `doctor` is trying.
#[derive(Clone, Default)]
pub(crate) struct TrialHold {
    lifted: CancellationToken,
}

impl TrialHold {
    pub fn lift(&self) {
        self.lifted.cancel();
    }

    pub fn is_lifted(&self) -> bool {
        self.lifted.is_cancelled()
    }

    /// Waits until the hold is lifted, and lifts it if that takes too long.
    pub async fn wait_out(&self) {
        timeout(TRIAL_TIME, self.lifted.cancelled()).await.ok();
        self.lift();
    }
}
