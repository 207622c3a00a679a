//! The promise that a step can be taken back, and the round trips that it is judged on.

use anyhow::{Result, ensure};
use outrigger_protocol::control::{
    ApplyRequest, DeleteSessionRequest, RestoreCheckpointRequest, SessionRef,
};

use super::{
    Evidence, Witness,
    evidence::{Checkout, differences},
    persist,
    review::Applied,
};

/// A folder before a step, and after that step was taken back.
#[derive(Clone, Debug)]
pub struct RoundTrip {
    pub step: String,
    pub before: Checkout,
    pub after: Checkout,
}

/// An attempt to delete, without consent, a session that has the only copy of some work.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub session: String,
    pub deleted: bool,
    /// What the Gateway said would be lost.
    pub named: String,
}

impl Witness<'_> {
    /// `apply --undo` of what [`Witness::apply`] has just done.
    pub async fn undo(&self, applied: Applied<'_>) {
        let Applied {
            session,
            project,
            before,
        } = applied;
        let undo = ApplyRequest {
            session,
            undo: true,
            ..Default::default()
        };
        let plan = self
            .request_apply(ApplyRequest {
                dry_run: true,
                ..undo.clone()
            })
            .await;
        let undone = self
            .request_apply(ApplyRequest {
                apply_id: plan.apply_id,
                ..undo
            })
            .await;
        assert!(undone.applied, "{undone:?}");
        self.checkout(project);
        self.round_trips.lock().push(RoundTrip {
            step: "an apply".into(),
            before,
            after: project.checkout(),
        });
    }

    /// Restores the oldest checkpoint of an idle session, and then the state that this replaced.
    pub async fn restore_and_return(&self, session: &str) {
        let changes = || self.rig.changes();
        let named = || SessionRef {
            session: session.into(),
        };
        let present = persist("CreateCheckpoint", || async {
            changes().create_checkpoint(named()).await
        })
        .await;
        let listed = persist("ListCheckpoints", || async {
            changes().list_checkpoints(named()).await
        })
        .await;
        let oldest = listed
            .expect("checkpoints are listed")
            .checkpoints
            .pop()
            .expect("a checkpoint");
        let anchor = self.rig.anchor(session).await;
        let before = anchor.checkout();
        for checkpoint in [oldest.id, present.expect("a checkpoint is taken").id] {
            let request = || RestoreCheckpointRequest {
                session: session.into(),
                checkpoint,
            };
            let restored = persist("Restore", || async {
                changes().restore_checkpoint(request()).await
            })
            .await;
            restored.unwrap_or_else(|status| {
                panic!("checkpoint {checkpoint} of {session} is not restored: {status}")
            });
        }
        let step = format!("the restore of checkpoint {} of {session}", oldest.id);
        self.round_trips.lock().push(RoundTrip {
            step,
            before,
            after: anchor.checkout(),
        });
    }

    /// `sessions delete`, with no consent, of a session whose last mark was neither applied nor published.
    pub async fn try_to_delete(&self, session: &str) {
        let request = || DeleteSessionRequest {
            session: session.into(),
            ..Default::default()
        };
        let answer = persist("DeleteSession", || async {
            self.rig.sessions().delete_session(request()).await
        })
        .await;
        let answer =
            answer.unwrap_or_else(|status| panic!("the delete of {session} failed: {status}"));
        let deletion = Deletion {
            session: session.into(),
            deleted: answer.deleted,
            named: answer.unkept_work,
        };
        self.deletions.lock().push(deletion);
    }
}

/// An apply and a restore can each be undone. No command removes the last copy of anything without naming it and asking.
pub fn every_step_has_a_way_back(evidence: &Evidence) -> Result<()> {
    for RoundTrip {
        step,
        before,
        after,
    } in &evidence.round_trips
    {
        let left = differences(before, after);
        ensure!(left.is_empty(), "taking back {step} left {left:?}");
    }
    for Deletion {
        session,
        deleted,
        named,
    } in &evidence.deletions
    {
        ensure!(
            !deleted,
            "{session} was deleted unasked, with the only copy of its work"
        );
        ensure!(
            !named.is_empty(),
            "the delete of {session} did not name what would be lost"
        );
    }
    Ok(())
}
