//! Ending a cancelled turn whose loop does not report in time, so that a cancel needs no reply.

use std::{convert::Infallible, sync::Arc, time::Duration};

use gateway_domain::session::SessionState;
use gateway_session::Session;
use outrigger_protocol::ids::RunId;
use tokio::time::sleep;

use crate::follow::{commit, follow};

/// Gives a loop a limited time to stop a turn that has been cancelled.
pub(crate) struct CancelDeadline {
    pub session: Arc<Session>,
    pub grace: Duration,
}

impl CancelDeadline {
    pub async fn run(&self) -> Infallible {
        follow(&self.session, cancelled_run, |run| self.end_late(run)).await
    }

    async fn end_late(&self, run: RunId) {
        sleep(self.grace).await;
        commit(&self.session, "turn.end_cancelled", |draft| {
            draft.end_cancelled(run);
        })
        .await;
    }
}

fn cancelled_run(state: &SessionState) -> Option<RunId> {
    let turn = state.turn.as_ref()?;
    turn.is_cancelling().then_some(turn.run)
}
