//! Restores and divergences, and the checkpoints that they name.

use outrigger_protocol::control::{ResolveRequest, RestoreCheckpointRequest};

use super::{Player, answer, expect_success};
use crate::sequences::steps::Side;

impl Player<'_> {
    pub(super) async fn restore(&mut self, back: usize) {
        let known = &self.oracle.checkpoints;
        let checkpoint = *known
            .keys()
            .rev()
            .nth(back % known.len())
            .expect("the start is known");
        let request = RestoreCheckpointRequest {
            session: self.session.clone(),
            checkpoint,
        };
        let call =
            async |player: &Self| player.lane.rig.changes().restore_checkpoint(request).await;
        let attempt = self.interruptible("a restore", call.clone()).await;
        let was_killed = attempt.is_none();
        let restored = match attempt {
            Some(restored) => expect_success("checkpoint --restore", restored),
            None => answer("checkpoint --restore", call(self)).await,
        };

        let replaced = self.oracle.restore(checkpoint);
        let target = self.oracle.adopted.clone();
        self.oracle
            .name_checkpoint(restored.id, &target, "the result of a restore");
        self.oracle.notice_tracked_files();
        if replaced == target {
            return;
        }
        if !was_killed {
            self.oracle
                .name_checkpoint(restored.id - 1, &replaced, "what a restore replaced");
        }
        self.tally.count(if self.oracle.divergence.is_some() {
            "restore: in a divergence"
        } else {
            "restore"
        });
    }

    pub(super) async fn resolve(&mut self, side: Side) {
        let take = if side == Side::Box { "box" } else { "anchor" };
        let request = ResolveRequest {
            session: self.session.clone(),
            take: take.into(),
        };
        let call = async |player: &Self| player.lane.rig.changes().resolve(request).await;
        let attempt = self.interruptible("a resolve", call.clone()).await;
        let was_killed = attempt.is_none();
        let resolved = match attempt {
            Some(resolved) => resolved,
            None => call(self).await,
        };

        let Some(other_side) = self.oracle.resolve(side) else {
            assert!(
                resolved.is_err(),
                "reports_are_true: `resolve` ends a divergence that there is not"
            );
            return;
        };
        self.tally
            .count(format!("resolve: takes the {take}'s side"));
        // The attempt that was killed may have gone far enough to leave the repeat nothing to do.
        if was_killed
            && resolved
                .as_ref()
                .is_err_and(|status| status.message().contains("nothing to resolve"))
        {
            return;
        }
        let kept = expect_success("resolve", resolved).kept;
        self.oracle.name_checkpoint(
            checkpoint_in(&kept),
            &other_side,
            "the side that `resolve` keeps",
        );
    }

    pub(super) async fn check_divergence(&mut self) {
        let shown = self.lane.rig.session(&self.session).await.diverged;
        let Some(divergence) = &self.oracle.divergence else {
            assert!(
                shown.is_empty(),
                "reports_are_true: a divergence is shown, and there is none\n{shown}"
            );
            return;
        };
        assert!(
            !shown.is_empty(),
            "reports_are_true: a divergence is not shown"
        );
        let box_side = divergence.box_side.clone();
        self.oracle
            .name_checkpoint(checkpoint_in(&shown), &box_side, "the box's side");
        self.tally.count("state: steps that end in a divergence");
    }

    pub(super) async fn newest_checkpoint(&self) -> u64 {
        let list = answer(
            "checkpoint --list",
            self.lane.rig.changes().list_checkpoints(self.reference()),
        )
        .await;
        list.checkpoints
            .first()
            .expect("the start is a checkpoint")
            .id
    }
}

/// The first checkpoint that a message names.
#[track_caller]
fn checkpoint_in(message: &str) -> u64 {
    let number = |rest: &str| {
        rest.split(|it: char| !it.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    let named = message.split("checkpoint ").skip(1).find_map(number);
    named.unwrap_or_else(|| panic!("every_step_has_a_way_back: no checkpoint is named\n{message}"))
}
