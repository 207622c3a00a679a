//! The rules for reading and changing an [`AnchorState`]. Nothing here is stored until the caller
//! commits the state.

use bytes::Bytes;
use gateway_store::workspaces::WorkspaceUpdate;
use gateway_support::clock;
use outrigger_workspace::{stat_cache::BOOT_ID, write::short_hash};
use prost::Message;

use super::record::{AnchorState, CheckpointRecord, VersionRecord};
use crate::CheckpointStamp;

/// Room for a move's source, and for the destinations that fail before one works.
const MAX_BOX_BOOTS: usize = 8;
/// How many notices are remembered as given.
const MAX_GIVEN_NOTICES: usize = 100;
/// How many checkpoints are remembered as left behind.
const MAX_LEFT_BEHIND: usize = 100;

impl AnchorState {
    /// Whether anything has been written to the project since it had this many applies, and not undone.
    pub fn has_writes_after(&self, apply_count: u64) -> bool {
        !self.unfinished_writes.is_empty()
            || self.applies.iter().any(|apply| apply.id > apply_count)
    }

    /// Forgets the applies after this many, which went to a folder that is not the project.
    pub fn forget_writes_after(&mut self, apply_count: u64) {
        self.unfinished_writes.clear();
        self.was_undoing = false;
        self.reported_conflicts.clear();
        while let Some(apply) = self.applies.pop_if(|apply| apply.id > apply_count) {
            self.applied_manifest = apply.applied_manifest_before;
            self.merged_commit = apply.merged_commit_before;
        }
    }

    /// Adds a checkpoint, here and to `update`, unless the latest has the same version. Gives the
    /// id of the checkpoint that has the version.
    pub fn add_checkpoint(
        &mut self,
        version: VersionRecord,
        stamp: CheckpointStamp,
        update: &mut WorkspaceUpdate,
    ) -> u64 {
        if self.latest_checkpoint.version != version {
            let id = self.latest_checkpoint.id + 1;
            let reason: &str = stamp.reason.into();
            self.latest_checkpoint = CheckpointRecord {
                id,
                at_ms: clock::now(),
                reason: reason.into(),
                epoch: stamp.epoch.get(),
                leaf: stamp.leaf.get(),
                version,
            };
            update
                .add
                .push((id, self.latest_checkpoint.encode_to_vec()));
            update.keep = Some(stamp.keep);
        }
        self.latest_checkpoint.id
    }

    /// Notes that the workspace has turned away from a checkpoint, whose work may now be nowhere
    /// else.
    pub fn leave_behind(&mut self, checkpoint: u64) {
        move_to_front(&mut self.left_behind, checkpoint, MAX_LEFT_BEHIND);
    }

    /// Whether a box has agreed with the baseline since its machine started with this boot id.
    pub fn knows_box_boot(&self, boot: &str) -> bool {
        self.box_boots.contains(&short_hash(boot.as_bytes()))
    }

    pub fn note_box_boot(&mut self, boot: &str) {
        move_to_front(
            &mut self.box_boots,
            short_hash(boot.as_bytes()),
            MAX_BOX_BOOTS,
        );
    }

    /// Notes a notice as given, and tells whether it is new.
    pub fn remember_notice(&mut self, notice: &str) -> bool {
        let hash = short_hash(notice.as_bytes());
        let is_new = !self.given_notices.contains(&hash);
        if is_new {
            self.given_notices.push(hash);
        }

        let excess = self.given_notices.len().saturating_sub(MAX_GIVEN_NOTICES);
        self.given_notices.drain(..excess);
        is_new
    }

    /// Whether this machine has restarted since the tree was written, so that the disk may have
    /// lost some of it.
    pub fn has_rebooted(&self) -> bool {
        self.written_in_boot != *BOOT_ID
    }

    /// Whether the tree may not be what the state says, after a crash or a reboot.
    pub fn needs_recovery(&self) -> bool {
        self.adopting.is_some() || self.has_rebooted()
    }

    pub fn has_unfinished_apply(&self) -> bool {
        !self.unfinished_writes.is_empty() && !self.was_undoing
    }

    /// The manifests whose content a later apply or undo needs.
    pub fn apply_manifests(&self) -> Vec<&Bytes> {
        let mut manifests = vec![&self.applied_manifest];
        for write in &self.unfinished_writes {
            manifests.extend([&write.before, &write.after]);
        }
        for apply in &self.applies {
            manifests.extend([
                &apply.write.before,
                &apply.write.after,
                &apply.applied_manifest_before,
            ]);
        }
        manifests
    }

    /// The manifests that describe what set-up did. Their files' content is not kept.
    pub fn set_up_manifests(&self) -> [&Bytes; 4] {
        [
            &self.set_up_input,
            &self.set_up_output,
            &self.set_up_removed,
            &self.earlier_set_up_output,
        ]
    }
}

/// Makes an item the first of a list without repeats, and drops the last ones beyond the limit.
fn move_to_front<T: PartialEq>(items: &mut Vec<T>, item: T, limit: usize) {
    items.retain(|other| *other != item);
    items.insert(0, item);
    items.truncate(limit);
}
