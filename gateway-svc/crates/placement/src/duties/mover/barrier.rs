//! The steps of a move's barrier that have work to do: stopping the source's loop, and bringing its
//! last changes across. No turn is admitted meanwhile.

use std::{sync::Arc, time::Duration};

use gateway_anchor::{CheckpointOutcome, CheckpointReason};
use gateway_domain::{
    placement::{MoveMode, Owner},
    session::SessionState,
};
use gateway_events::Phase;
use gateway_session::Session;
use gateway_support::clock;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Error,
    claims::BoxClaims,
    duties::checkpointer::{Checkpointer, require_complete},
    error::fail_on_panic,
    follow::{commit, wait_until},
    patience::Patience,
    session_anchor::{FilesGuard, SessionAnchor},
    transfer::Transfers,
};

/// How long the source has to end its processes. It is fenced either way.
const CLOSE_DEADLINE: Duration = Duration::from_secs(15);
/// How long a forced move gives its source to answer before leaving it.
const FORCED_DEADLINE: Duration = Duration::from_secs(5);

/// The steps `Drain`, `EndProcesses` and `Reconcile`, and the side refs that `Activate` reports.
pub(crate) struct BarrierSteps {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub claims: Arc<BoxClaims>,
    pub transfers: Arc<Transfers>,
    pub checkpointer: Arc<Checkpointer>,
    pub patience: Patience,
    pub drain_deadline: Duration,
    pub cancel_grace: Duration,
}

/// What a move leaves at its source.
#[derive(Clone, Copy, Default)]
pub(super) enum LeftBehind {
    #[default]
    Nothing,
    /// Files that git ignores, which never travel.
    IgnoredFiles,
    /// Changes that a forced move could not collect.
    Work,
}

impl LeftBehind {
    fn after_transfer(left_ignored_files: bool) -> Self {
        if left_ignored_files {
            Self::IgnoredFiles
        } else {
            Self::Nothing
        }
    }
}

impl BarrierSteps {
    /// Waits for the turn's running step to end, and cuts it short if it takes too long.
    pub(super) async fn drain(&self, mode: MoveMode) -> Result<(), Error> {
        let session = &self.session;
        session.feed.phase(Phase::Draining, "");
        let drain = async {
            let drained = timeout(self.time_to_drain(mode), wait_until(session, is_drained));
            if drained.await.is_err() {
                commit(session, "move.interrupt", |draft| draft.interrupt_turn()).await;
                let interrupted = timeout(self.cancel_grace, wait_until(session, is_drained));
                interrupted.await.ok();
            }
        };
        self.while_source_answers(mode, drain).await
    }

    fn time_to_drain(&self, mode: MoveMode) -> Duration {
        if mode == MoveMode::Forced {
            return Duration::ZERO;
        }
        // A box that is about to expire must keep most of its time for collecting the work.
        if let Ok(Some(source)) = self.claims.owner()
            && let Some(expires_at) = source.record().expires_at
        {
            let time_left = Duration::from_millis((expires_at - clock::now()).max(0) as u64);
            return self.drain_deadline.min(time_left / 3);
        }
        self.drain_deadline
    }

    /// Gives the source's loop time to end its processes.
    ///
    /// The loop's answer to `Close` completes the step, and so drops this future. If it returns, no
    /// answer came.
    pub(super) async fn wait_for_close(&self, mode: MoveMode) -> Result<(), Error> {
        let deadline = if mode == MoveMode::Forced {
            FORCED_DEADLINE
        } else {
            CLOSE_DEADLINE
        };
        self.while_source_answers(mode, sleep(deadline)).await
    }

    /// Waits for something that needs the source. If the source stays silent, a forced move goes on
    /// and any other fails.
    async fn while_source_answers(
        &self,
        mode: MoveMode,
        wait: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let is_forced = mode == MoveMode::Forced;
        let patience = if is_forced {
            Duration::ZERO
        } else {
            self.patience.duration()
        };
        tokio::select! {
            () = wait => Ok(()),
            cause = self.until_unreachable_for(patience) => {
                if is_forced { Ok(()) } else { Err(Error::Unreachable(cause)) }
            }
        }
    }

    /// Waits until the source has been unreachable for this long without a pause, and says why.
    async fn until_unreachable_for(&self, time: Duration) -> String {
        let session = &self.session;
        loop {
            let cause = session
                .until(|state| state.placement.unreachable.clone())
                .await;
            let back = wait_until(session, |state| state.placement.unreachable.is_none());
            if timeout(time, back).await.is_err() {
                return cause;
            }
        }
    }

    /// Collects from the source, and sends the last changes to the destination.
    pub(super) async fn reconcile(&self, mode: MoveMode) -> Result<LeftBehind, Error> {
        self.session.feed.phase(Phase::Reconciling, "");
        // The anchor is not opened here. If it is damaged, collecting fails, and a forced move must
        // get past that like any other failure to collect.
        wait_until(&self.session, |state| state.anchored).await;
        let files = self.anchor.lock_files().await;

        let mut left_behind = LeftBehind::Nothing;
        if self.session.state().placement.assignment().is_some() {
            left_behind = self.collect_from_source(&files, mode).await?;
        }

        if self.session.state().placement.next_assignment().is_some() {
            let destination = self.claims.destination()?;
            let sent = self
                .patience
                .retry_on_disconnect(|| self.transfers.send(&files, &destination))
                .await?;
            // When the Gateway is the source, it is the anchor that keeps the ignored files.
            if self.session.state().placement.owner == Owner::Gateway {
                left_behind = LeftBehind::after_transfer(sent.left_ignored);
            }
        }
        Ok(left_behind)
    }

    async fn collect_from_source(
        &self,
        files: &FilesGuard<'_>,
        mode: MoveMode,
    ) -> Result<LeftBehind, Error> {
        let is_forced = mode == MoveMode::Forced;
        let collect = async {
            let collected = if is_forced {
                self.collect_by_force(files).await?
            } else {
                self.checkpointer
                    .save(files, CheckpointReason::Move)
                    .await?
            };
            require_complete(collected)
        };

        match fail_on_panic("a checkpoint", collect).await {
            Ok(collected) => Ok(LeftBehind::after_transfer(collected.left_ignored)),
            Err(error) if is_forced => {
                let session = &self.session.identity.name;
                tracing::warn!(session, "left by force: {}", gateway_text::chain(&error));
                Ok(LeftBehind::Work)
            }
            Err(error) if error.is_transient() => {
                Err(Error::Unreachable(gateway_text::chain(&error)))
            }
            Err(error) => {
                // A box whose folder was removed still answers, but with errors about its files.
                // If its provider says that it is gone, the mover goes on without it.
                if let Error::Anchor(_) = error
                    && let Ok(Some(source)) = self.claims.owner()
                {
                    source.inspect().await;
                }
                Err(error)
            }
        }
    }

    /// Makes one attempt, on a fresh connection, and gives up on a source that is slow to answer.
    async fn collect_by_force(&self, files: &FilesGuard<'_>) -> Result<CheckpointOutcome, Error> {
        let source = self.claims.owner()?.ok_or(Error::BoxGone)?;
        let connection = source.connection();
        connection.disconnect();
        let answered = timeout(FORCED_DEADLINE, connection.workspace()).await;
        answered.map_err(|_| Error::Unreachable("no answer in time".into()))??;

        let progress = self.session.feed.subscribe();
        let save = self.checkpointer.save_once(files, CheckpointReason::Move);
        match unless_stalled(progress, self.patience.duration(), save).await {
            Some(saved) => saved,
            None => Err(Error::Unreachable("its files do not come".into())),
        }
    }

    /// The commits of the agent's stash and other branches that the model must be told of. Failing
    /// to find them stops no move.
    pub(super) async fn unnamed_commits(&self) -> Vec<String> {
        let Ok(anchor) = self.anchor.get().await else {
            return Vec::new();
        };
        anchor.describe_side_refs().await.unwrap_or_default()
    }
}

fn is_drained(state: &SessionState) -> bool {
    state.turn.as_ref().is_none_or(|turn| turn.is_parked())
}

/// Lets `work` take as long as it needs, unless `progress` is silent for `patience`.
async fn unless_stalled<T>(
    mut progress: watch::Receiver<()>,
    patience: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let stalled = async { while let Ok(Ok(())) = timeout(patience, progress.changed()).await {} };
    tokio::select! {
        output = work => Some(output),
        () = stalled => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a transfer with these pauses, in seconds, outlasts a patience of ten.
    async fn finishes(pauses: &[u64]) -> bool {
        let (moved, progress) = watch::channel(());
        let transfer = async {
            for &pause in pauses {
                sleep(Duration::from_secs(pause)).await;
                moved.send_replace(());
            }
        };
        let output = unless_stalled(progress, Duration::from_secs(10), transfer).await;
        output.is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_forced_move_waits_for_slow_files_but_not_for_stalled_ones() {
        assert!(finishes(&[9, 9, 9]).await);
        assert!(!finishes(&[9, 11, 1]).await);
    }
}
