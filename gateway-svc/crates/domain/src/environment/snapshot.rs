//! The Gateway's record of one set-up snapshot, and the rule for which snapshots to keep.

use std::{cmp::Reverse, collections::HashMap};

use outrigger_protocol::ids::EnvironmentId;
use strum::IntoStaticStr;

use super::{EnvironmentRecord, SetUpEffect};
use crate::Millis;

/// How many snapshots one project keeps on one profile. Each edit of an input makes another, and the
/// user seldom goes back further than to another branch.
const MAX_PER_PROJECT: usize = 3;

/// What a set-up command left on a box, kept by the box's provider for later boxes to start from.
#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotRecord {
    /// The box that it is taken from. The provider knows it by that box's operation id.
    pub id: EnvironmentId,
    /// A digest of all that the result of set-up depends on.
    pub key: String,
    /// The `NAME` of `[profiles.NAME]`.
    pub profile_name: String,
    /// That profile as JSON, so that the snapshot can be removed after the profile has been edited.
    pub profile: String,
    /// The [`Lease::made_in`](super::Lease::made_in) of the box.
    pub made_in: Option<String>,
    /// The user's folder. Empty for a snapshot that the sweep found.
    pub project: String,
    /// The set-up command.
    pub command: String,
    /// What the command did to the files that travel.
    pub effect: SetUpEffect,
    /// Whether boxes may start from it.
    pub state: SnapshotState,
    /// Its size, as its provider reported it.
    pub bytes: u64,
    /// When it was taken.
    pub created_at: Millis,
    /// When a box last asked for it.
    pub used_at: Millis,
    /// Why it was skipped, or why its removal is being retried.
    pub error: Option<String>,
}

impl SnapshotRecord {
    /// The record of a box's snapshot, with all that is needed to remove it and nothing more.
    pub fn of_box(source: &EnvironmentRecord, state: SnapshotState, now: Millis) -> Self {
        Self {
            id: source.id,
            key: String::new(),
            profile_name: source.profile_name.clone(),
            profile: source.profile.clone(),
            made_in: None,
            project: String::new(),
            command: String::new(),
            effect: SetUpEffect::FilesUnchanged,
            state,
            bytes: 0,
            created_at: now,
            used_at: now,
            error: None,
        }
    }
}

/// Where a snapshot is in its life. Its record is deleted once its provider has removed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SnapshotState {
    /// The provider is being asked for it, so a part of it may exist.
    Taking,
    /// Boxes start from it.
    Ready,
    /// The result cannot be kept, and the provider holds nothing. The record spares later boxes the
    /// attempt.
    Skipped,
    /// No further box starts from it. It is removed once those that did have ended.
    Dropped,
}

impl SnapshotState {
    /// The word that the control API uses.
    pub fn word(self) -> &'static str {
        self.into()
    }

    /// Whether the attempt is over, and its outcome still stands.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Ready | Self::Skipped)
    }
}

/// How much of the snapshots to keep.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotRetention {
    /// The size of all snapshots together.
    pub max_bytes: u64,
    /// How long one is kept after its last use.
    pub keep: Millis,
}

impl SnapshotRetention {
    /// The settled snapshots that are to be dropped. Those used most recently stay.
    pub fn surplus(self, snapshots: &[SnapshotRecord], now: Millis) -> Vec<EnvironmentId> {
        let mut settled: Vec<_> = snapshots.iter().collect();
        settled.retain(|snapshot| snapshot.state.is_settled());
        settled.sort_by_key(|snapshot| Reverse((snapshot.used_at, snapshot.id)));

        let mut surplus = Vec::new();
        let mut room = self.max_bytes;
        let mut kept_by_project = HashMap::new();
        for snapshot in settled {
            let kept = kept_by_project
                .entry((&snapshot.profile_name, &snapshot.project))
                .or_insert(0);
            let has_expired = now.saturating_sub(snapshot.used_at) >= self.keep;
            let fits = self.max_bytes > 0 && snapshot.bytes <= room;
            if fits && !has_expired && *kept < MAX_PER_PROJECT {
                *kept += 1;
                room -= snapshot.bytes;
            } else {
                surplus.push(snapshot.id);
            }
        }
        surplus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1000;

    fn snapshot(project: &str, bytes: u64, used_at: Millis) -> SnapshotRecord {
        let id = EnvironmentId::random();
        let source = EnvironmentRecord::requested(id, "p", "sandbox", "{}".into(), 0);
        SnapshotRecord {
            project: project.into(),
            bytes,
            ..SnapshotRecord::of_box(&source, SnapshotState::Ready, used_at)
        }
    }

    /// The positions in `snapshots` of those that go, with 100 bytes of room and a life of 500 ms.
    fn dropped(snapshots: &[SnapshotRecord]) -> Vec<usize> {
        let retention = SnapshotRetention {
            max_bytes: 100,
            keep: 500,
        };
        let surplus = retention.surplus(snapshots, NOW);
        (0..snapshots.len())
            .filter(|&index| surplus.contains(&snapshots[index].id))
            .collect()
    }

    #[test]
    fn the_least_recently_used_make_room() {
        let snapshots = [
            snapshot("a", 50, 900),
            snapshot("b", 50, 800),
            snapshot("c", 50, 950),
        ];
        assert_eq!(dropped(&snapshots), [1]);
    }

    #[test]
    fn one_project_cannot_crowd_out_the_others() {
        let mut snapshots = vec![snapshot("quiet", 25, 600)];
        snapshots.extend((0..5).map(|age| snapshot("busy", 25, 900 - age)));
        assert_eq!(dropped(&snapshots), [4, 5]);
    }

    #[test]
    fn an_unused_snapshot_expires_but_not_while_it_is_being_taken() {
        let mut snapshots = [snapshot("a", 1, 500), snapshot("b", 1, 501)];
        assert_eq!(dropped(&snapshots), [0]);
        snapshots[0].state = SnapshotState::Taking;
        assert!(dropped(&snapshots).is_empty());
    }
}
