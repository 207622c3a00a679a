//! One box's use of snapshots: starting from one, or having one taken after its set-up.
//!
//! Nothing here fails a box. The worst that can come of a snapshot is that set-up runs again.

use std::sync::Arc;

use gateway_domain::environment::{Lease, SetUpEffect, SnapshotRecord, SnapshotState};
use gateway_provider::SnapshotOutcome;
use gateway_support::clock;
use outrigger_protocol::ids::EnvironmentId;
use tokio::time::timeout;

use crate::{
    Error,
    connection::{BoxConnection, WorkerCommand},
    context::FleetContext,
    lease::LeaseClient,
    origin::Origin,
    record::RecordHandle,
    snapshots,
};

/// How much of a box's or a provider's words is kept as the reason for having no snapshot.
const MAX_REASON_CHARS: usize = 300;

/// The snapshot steps of one box.
pub(super) struct SnapshotSteps<'a> {
    pub context: &'a FleetContext,
    pub origin: &'a Origin,
    pub record: &'a Arc<RecordHandle>,
    pub connection: &'a BoxConnection,
    pub lease: &'a LeaseClient,
}

/// Starting from a snapshot.
impl SnapshotSteps<'_> {
    /// Stores which snapshot the box is to start from, if there is one or another box is about to
    /// give one. A choice that is stored stands, since the provider may have acted on it.
    pub async fn choose(&self) -> Result<(), Error> {
        let Some(key) = self.key() else {
            return Ok(());
        };
        if self.record.get().snapshot.is_some() {
            return Ok(());
        }
        self.wait_for_other_set_up(key).await?;

        let catalog = &self.context.snapshots;
        let editor = catalog.edit().await;
        let mut chosen = catalog.find_ready(key);
        if let Some(id) = chosen {
            if catalog.changes_of(id).await?.is_some() {
                editor.note_use(id).await?;
            } else {
                editor.drop_snapshot(id).await?;
                chosen = None;
            }
        }
        self.record
            .change("snapshot.choose", move |record, _| {
                record.snapshot = chosen;
                record.awaits_set_up = false;
            })
            .await
    }

    /// Waits for a box that runs the same set-up. It waits for only one: if that set-up fails, the
    /// boxes that waited run theirs side by side, and not one after another.
    async fn wait_for_other_set_up(&self, key: &str) -> Result<(), Error> {
        let catalog = &self.context.snapshots;
        let is_settled = catalog.find(key).is_some_and(|it| it.state.is_settled());
        if is_settled || self.record.get().claim.is_none() {
            return Ok(());
        }
        let Some(mut other) = catalog.join_set_up(key, self.record.subscribe()) else {
            return Ok(());
        };

        self.record
            .change("snapshot.await", |record, _| record.awaits_set_up = true)
            .await?;
        let over = async {
            let ended = other.wait_for(|record| !record.may_give_snapshot());
            ended.await.ok();
        };
        tokio::select! {
            _ = timeout(self.origin.profile().setup_timeout, over) => {}
            () = self.record.until_condemned() => {}
        }
        Ok(())
    }

    /// What set-up has done on the newly leased box, or `None` if it has yet to run there. A
    /// snapshot that the provider could not use is dropped.
    pub async fn inherited_effect(&self, lease: &Lease) -> Result<Option<SetUpEffect>, Error> {
        let Some(id) = self.record.get().snapshot else {
            return Ok(None);
        };
        if !lease.from_snapshot {
            self.drop_chosen("its provider no longer has it, or it is out of date")
                .await?;
            return Ok(None);
        }
        // Without its record, the snapshot's changes are found missing when they are asked for.
        let snapshot = self.context.snapshots.get(id);
        Ok(Some(
            snapshot.map_or(SetUpEffect::FilesChanged, |it| it.effect),
        ))
    }

    /// Drops the snapshot that the box was to start from, if there is one.
    pub async fn drop_chosen(&self, why: &str) -> Result<(), Error> {
        let Some(id) = self.record.get().snapshot else {
            return Ok(());
        };
        tracing::info!(snapshot = %id, "dropping a snapshot: {why}");
        self.context.snapshots.edit().await.drop_snapshot(id).await
    }

    fn key(&self) -> Option<&str> {
        let key = self.origin.customization().snapshot_key.as_deref()?;
        if !self.context.uses_snapshots(&*self.origin.provider) {
            return None;
        }
        Some(key)
    }
}

/// Taking a snapshot.
impl SnapshotSteps<'_> {
    /// Has boxes that would run the same set-up wait for this one.
    pub fn announce_set_up(&self) {
        if let Some(key) = self.key() {
            let this_box = self.record.subscribe();
            self.context.snapshots.join_set_up(key, this_box);
        }
    }

    /// Whether the box holds the result of its set-up and nothing else, and no snapshot has that.
    pub fn is_due(&self) -> bool {
        let record = self.record.get();
        let has_fixed_path = record.lease.iter().any(|it| it.workspace.is_some());
        let can_give = record.may_give_snapshot() && record.preparation.has_set_up();
        let Some(key) = self.key() else {
            return false;
        };

        let catalog = &self.context.snapshots;
        let is_wanted = match catalog.get(record.id) {
            // A crash cut the last attempt short.
            Some(own) => own.state == SnapshotState::Taking,
            None => catalog.find(key).is_none(),
        };
        can_give && has_fixed_path && is_wanted
    }

    /// Takes the snapshot, and stores `changes` with it. Gives the reason if there is none.
    pub async fn take(&self, changes: &[u8]) -> Result<Option<String>, Error> {
        let id = self.record.id();
        let lease = self.connection.links()?.lease();
        let obstacle = self.obstacle().await?;
        if !self.begin(lease, changes).await? {
            return Ok(None);
        }
        if !obstacle.is_empty() {
            return self.give_up(id, SnapshotState::Skipped, &obstacle).await;
        }

        let max_bytes = snapshots::retention(&self.context.config.get()).max_bytes;
        let too_large = format!(
            "it takes more than {} (snapshots.max_mib)",
            gateway_text::bytes(max_bytes)
        );
        match self.lease.snapshot(lease, max_bytes).await {
            Ok(SnapshotOutcome::Taken { bytes }) if bytes <= max_bytes => {
                self.finish(id, bytes).await?;
                Ok(None)
            }
            Ok(SnapshotOutcome::Taken { .. }) => {
                self.give_up(id, SnapshotState::Dropped, &too_large).await
            }
            Ok(SnapshotOutcome::TooLarge) => {
                self.give_up(id, SnapshotState::Skipped, &too_large).await
            }
            Err(error) => {
                let why = error.to_string();
                self.give_up(id, SnapshotState::Dropped, &why).await
            }
        }
    }

    /// Why a snapshot could not hold all that set-up did. It is empty if one can.
    async fn obstacle(&self) -> Result<String, Error> {
        let links = self.connection.links()?;
        let answer = links.run_worker(WorkerCommand::SnapshotObstacle);
        self.connection.with_failure_handling(answer).await
    }

    /// Stores the intent to take the snapshot. False if another box has just begun the same.
    async fn begin(&self, lease: &Lease, changes: &[u8]) -> Result<bool, Error> {
        let editor = self.context.snapshots.edit().await;
        let record = self.record.get();
        let (true, Some(key), Some(effect)) = (
            self.is_due(),
            self.key(),
            record.preparation.set_up_effect(),
        ) else {
            return Ok(false);
        };

        let snapshot = SnapshotRecord {
            key: key.into(),
            made_in: lease.made_in.clone(),
            project: record.project.clone().unwrap_or_default(),
            command: self.origin.profile().setup.clone().unwrap_or_default(),
            effect,
            ..SnapshotRecord::of_box(&record, SnapshotState::Taking, clock::now())
        };
        editor.add(snapshot, changes).await?;
        Ok(true)
    }

    async fn finish(&self, id: EnvironmentId, bytes: u64) -> Result<(), Error> {
        let editor = self.context.snapshots.edit().await;
        let taken = editor.change("snapshot.taken", id, |snapshot| {
            snapshot.bytes = bytes;
            snapshot.used_at = clock::now();
            // The user may have dropped it meanwhile.
            if snapshot.state == SnapshotState::Taking {
                snapshot.state = SnapshotState::Ready;
            }
        });
        taken.await
    }

    /// Stores why there is no snapshot, and gives that reason back.
    async fn give_up(
        &self,
        id: EnvironmentId,
        state: SnapshotState,
        why: &str,
    ) -> Result<Option<String>, Error> {
        let why = gateway_text::one_line(why, MAX_REASON_CHARS);
        let editor = self.context.snapshots.edit().await;
        let given_up = editor.change("snapshot.give_up", id, |snapshot| {
            if snapshot.state == SnapshotState::Taking {
                snapshot.state = state;
            }
            if snapshot.state == SnapshotState::Skipped {
                snapshot.error = Some(why.clone());
            }
        });
        given_up.await?;
        Ok(Some(why))
    }
}
