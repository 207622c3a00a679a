//! Going back to a checkpoint, and ending a divergence.
//!
//! A restore during a divergence changes neither side: both stay in their checkpoints until `resolve` takes one.

use outrigger_protocol::control;
use outrigger_workspace::Source;

use super::{
    Error, Reason, Result, Side, Stamp,
    job::Job,
    record::{Divergence, Ledger, State},
    work::{Version, Work},
};
use gateway_store::workspaces::Update;

/// How many checkpoints [`Ledger::left_behind`] remembers.
const MAX_LEFT_BEHIND: usize = 100;

impl Ledger {
    /// Notes that the workspace has turned away from a checkpoint, whose work may now be nowhere else.
    pub fn leave_behind(&mut self, checkpoint: u64) {
        self.left_behind.retain(|id| *id != checkpoint);
        self.left_behind.insert(0, checkpoint);
        self.left_behind.truncate(MAX_LEFT_BEHIND);
    }
}

impl Divergence {
    /// Says why adoption has stopped, where the sides are, and how to choose.
    pub fn describe(&self, session: &str) -> String {
        let mut sides = format!("The box's side is checkpoint {}", self.checkpoint);
        if let Some(id) = self.anchor_checkpoint {
            sides += &format!(", and the anchor's is checkpoint {id}");
        }
        format!(
            "{}. {sides}; choose with `gateway-svc resolve {session} --take box|anchor`",
            self.reason
        )
    }
}

impl Work {
    pub fn restore(&mut self, id: u64, stamp: Stamp, job: &Job) -> Result<control::Checkpoint> {
        let state = self.stored(id, job)?;
        let now = self.checkpoint_anchor(
            Stamp {
                reason: Reason::BeforeRestore,
                keep: usize::MAX,
                ..stamp
            },
            job,
        )?;
        let before = self.ledger.latest.id;
        let mut ledger = self.ledger.clone();
        let mut update = Update::default();
        ledger.leave_behind(before);
        if let Some(diverged) = &mut ledger.diverged {
            let anchor_side = diverged.anchor_checkpoint.unwrap_or(before);
            let returns_to_anchor_side = self.stored(anchor_side, job)? == state;
            diverged.anchor_checkpoint = if returns_to_anchor_side {
                None
            } else {
                Some(anchor_side)
            };
            diverged.overtaken = true;
            update.pin.extend([diverged.checkpoint, anchor_side]);
        }
        // However few checkpoints are kept, the one from just before stays.
        let stamp = Stamp {
            reason: Reason::Restore,
            keep: stamp.keep.max(2),
            ..stamp
        };
        let target = self.restorable(&state, &now)?;
        self.go_to(&target, stamp, ledger, update, job)?;
        Ok(self.ledger.latest.view())
    }

    pub fn resolve(
        &mut self,
        take: Side,
        stamp: Stamp,
        job: &Job,
    ) -> Result<control::ResolveResponse> {
        let diverged = self.ledger.diverged.clone().ok_or(Error::NotDiverged)?;
        let reason = if diverged.anchor_checkpoint.is_some() {
            Reason::BeforeEdit
        } else {
            Reason::AnchorSide
        };
        let now = self.checkpoint_anchor(Stamp { reason, ..stamp }, job)?;
        let present = self.ledger.latest.id;
        let anchor_side = diverged.anchor_checkpoint.unwrap_or(present);
        let (taken, other, whose) = match take {
            Side::Box => (diverged.checkpoint, anchor_side, "anchor"),
            Side::Anchor => (anchor_side, diverged.checkpoint, "box"),
        };
        let state = self.stored(taken, job)?;
        let restore = format!(
            "gateway-svc checkpoint {} --restore {other}",
            self.setup.name
        );
        let mut kept =
            format!("The {whose}'s side is kept as checkpoint {other}; `{restore}` brings it back");
        let mut update = Update {
            pin: vec![other],
            ..Update::default()
        };
        let is_on_a_side = now.state() == state || now.state() == self.stored(other, job)?;
        if !is_on_a_side {
            kept += &format!(
                ". What the workspace has held since the restore is kept as checkpoint {present}"
            );
            update.pin.push(present);
        }
        let mut ledger = Ledger {
            diverged: None,
            ..self.ledger.clone()
        };
        for id in &update.pin {
            ledger.leave_behind(*id);
        }
        let target = self.restorable(&state, &now)?;
        self.go_to(
            &target,
            Stamp {
                reason: Reason::Resolve,
                ..stamp
            },
            ledger,
            update,
            job,
        )?;
        Ok(control::ResolveResponse { kept })
    }

    /// A stored state as the next version of the anchor, which is `now`. No commit of `now` is lost on the way.
    ///
    /// Someone may have removed objects from the repository. Git could not send such a state to a box, so then only the
    /// files go back.
    fn restorable(&mut self, state: &State, now: &Version) -> Result<Version> {
        let mut target = self.version(state)?;
        // Once a state is recorded its adoption must finish, so damaged content has to be found before that.
        for piece in now
            .manifest
            .changes(&target.manifest)
            .flat_map(|change| change.content().pieces())
        {
            self.read(&piece)?;
        }
        for (number, standing) in target.standings.iter_mut().enumerate() {
            let is_unchanged = standing.state() == now.standings[number].state();
            if is_unchanged
                || self.has_commits(number, standing.commits())?
                    && self.has_staged(number, standing)?
            {
                continue;
            }
            *standing = now.standings[number].clone();
            let notice = "Only the checkpoint's files were restored, because git objects of its commit or its index \
                were removed from the anchor";
            self.notices.push(notice.into());
        }
        self.keep_tips(now, &target, false)?;
        Ok(target)
    }

    /// Records a version, in one transaction with the caller's changes to the ledger, and adopts it.
    fn go_to(
        &mut self,
        target: &Version,
        stamp: Stamp,
        mut ledger: Ledger,
        mut update: Update,
        job: &Job,
    ) -> Result<()> {
        ledger.add_checkpoint(target.state(), stamp, &mut update);
        ledger.adopting = Some(target.state());
        ledger.checked_at = outrigger_workspace::snapshot::now();
        ledger.generation += 1;
        self.commit("workspace.checkpoint", ledger, update, job)?;
        self.adopt(target, job)?;
        self.export(job)
    }

    fn stored(&self, id: u64, job: &Job) -> Result<State> {
        let found = job
            .finish(self.place.checkpoints())?
            .into_iter()
            .find(|checkpoint| checkpoint.id == id);
        found
            .map(|checkpoint| checkpoint.state)
            .ok_or(Error::NoCheckpoint(id))
    }
}
