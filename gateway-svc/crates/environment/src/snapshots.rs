//! The catalog of set-up snapshots: their records, and the boxes whose set-up will give another.
//!
//! A snapshot's record is stored before its provider is asked for it, and is deleted only after the
//! provider has removed it. So no crash leaves a snapshot that nothing points to.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use gateway_config::Config;
use gateway_domain::environment::{
    EnvironmentRecord, SnapshotRecord, SnapshotRetention, SnapshotState,
};
use gateway_store::Store;
use gateway_support::clock::{self, Millis};
use outrigger_protocol::ids::EnvironmentId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Error;

/// A use that comes this soon after the stored one is not stored, which spares a new box an fsync.
const USE_PRECISION: Millis = 60_000;

/// A box's record, and each later version of it.
type RecordWatch = watch::Receiver<Arc<EnvironmentRecord>>;

/// Every snapshot that a provider may hold for this Gateway.
pub(crate) struct SnapshotCatalog {
    store: Store,
    records: Mutex<HashMap<EnvironmentId, SnapshotRecord>>,
    editing: tokio::sync::Mutex<()>,
    /// For each key, the box that runs or is about to run that set-up.
    set_ups: Mutex<HashMap<String, RecordWatch>>,
    /// Wakes the fleet's upkeep.
    changes: watch::Sender<()>,
}

/// The right to change the catalog.
///
/// It is also held while a box is given a snapshot. Otherwise the snapshot could be dropped, and
/// found unused, between its choice and the storing of that choice.
pub(crate) struct CatalogEditor<'a> {
    catalog: &'a SnapshotCatalog,
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

/// How much of the snapshots the configuration keeps.
pub(crate) fn retention(config: &Config) -> SnapshotRetention {
    SnapshotRetention {
        max_bytes: config.snapshots.max_mib.saturating_mul(1 << 20),
        keep: clock::millis(config.snapshots.keep),
    }
}

impl SnapshotCatalog {
    pub async fn open(store: Store, changes: watch::Sender<()>) -> Result<Self, Error> {
        let stored = store.snapshots().await.map_err(Error::Store)?;
        let records = stored.into_iter().map(|record| (record.id, record));
        Ok(Self {
            store,
            records: Mutex::new(records.collect()),
            editing: tokio::sync::Mutex::new(()),
            set_ups: Mutex::default(),
            changes,
        })
    }

    /// Newest first.
    pub fn list(&self) -> Vec<SnapshotRecord> {
        let mut records: Vec<_> = self.records.lock().values().cloned().collect();
        records.sort_by_key(|record| Reverse((record.created_at, record.id)));
        records
    }

    pub fn get(&self, id: EnvironmentId) -> Option<SnapshotRecord> {
        self.records.lock().get(&id).cloned()
    }

    /// The snapshot of this key that has not been dropped. There is at most one.
    pub fn find(&self, key: &str) -> Option<SnapshotRecord> {
        let records = self.records.lock();
        let mut of_key = records.values().filter(|record| record.key == key);
        of_key
            .find(|record| record.state != SnapshotState::Dropped)
            .cloned()
    }

    /// The snapshot of this key that boxes can start from.
    pub fn find_ready(&self, key: &str) -> Option<EnvironmentId> {
        match self.find(key) {
            Some(record) if record.state == SnapshotState::Ready => Some(record.id),
            _ => None,
        }
    }

    /// What the snapshot's set-up changed in the files that travel. `None` if that is damaged.
    pub async fn changes_of(&self, id: EnvironmentId) -> Result<Option<Vec<u8>>, Error> {
        let stored = self.store.snapshot_changes(id).await;
        let stored = stored.map_err(Error::Store)?.unwrap_or_default();
        match stored.split_first_chunk::<{ blake3::OUT_LEN }>() {
            Some((hash, changes)) if blake3::hash(changes) == *hash => Ok(Some(changes.into())),
            _ => Ok(None),
        }
    }

    /// Notes that a box is to run the set-up of this key, unless another is at it. Gives that other
    /// box.
    pub fn join_set_up(&self, key: &str, this_box: RecordWatch) -> Option<RecordWatch> {
        let mut set_ups = self.set_ups.lock();
        set_ups.retain(|_, record| record.borrow().may_give_snapshot());

        let this_id = this_box.borrow().id;
        let runner = set_ups.entry(key.into()).or_insert(this_box);
        if runner.borrow().id == this_id {
            return None;
        }
        Some(runner.clone())
    }

    pub async fn edit(&self) -> CatalogEditor<'_> {
        CatalogEditor {
            catalog: self,
            _guard: self.editing.lock().await,
        }
    }

    fn publish(&self, record: SnapshotRecord) {
        self.records.lock().insert(record.id, record);
        self.changes.send_replace(());
    }
}

impl CatalogEditor<'_> {
    pub async fn add(&self, record: SnapshotRecord, changes: &[u8]) -> Result<(), Error> {
        let with_hash = [blake3::hash(changes).as_bytes(), changes].concat();
        let stored = self.catalog.store.add_snapshot(&record, with_hash).await;
        stored.map_err(Error::Store)?;
        self.catalog.publish(record);
        Ok(())
    }

    /// Changes a snapshot's record, if it has one. `name` gives the failpoints.
    pub async fn change(
        &self,
        name: &'static str,
        id: EnvironmentId,
        edit: impl FnOnce(&mut SnapshotRecord),
    ) -> Result<(), Error> {
        let Some(before) = self.catalog.get(id) else {
            return Ok(());
        };
        let mut record = before.clone();
        edit(&mut record);

        if record != before {
            let stored = self.catalog.store.update_snapshot(name, &record).await;
            stored.map_err(Error::Store)?;
            self.catalog.publish(record);
        }
        Ok(())
    }

    /// Notes that a box starts from the snapshot, which keeps it from expiring.
    pub async fn note_use(&self, id: EnvironmentId) -> Result<(), Error> {
        let now = clock::now();
        self.change("snapshot.used", id, |record| {
            if now.saturating_sub(record.used_at) >= USE_PRECISION {
                record.used_at = now;
            }
        })
        .await
    }

    /// Gives the snapshot to no further box. The fleet's upkeep removes it.
    pub async fn drop_snapshot(&self, id: EnvironmentId) -> Result<(), Error> {
        let was_skipped = |record: SnapshotRecord| record.state == SnapshotState::Skipped;
        if self.catalog.get(id).is_some_and(was_skipped) {
            return self.delete(id).await;
        }
        self.change("snapshot.drop", id, |record| {
            record.state = SnapshotState::Dropped;
        })
        .await
    }

    /// Forgets a snapshot that its provider does not hold.
    pub async fn delete(&self, id: EnvironmentId) -> Result<(), Error> {
        let deleted = self.catalog.store.delete_snapshot(id).await;
        deleted.map_err(Error::Store)?;
        self.catalog.records.lock().remove(&id);
        Ok(())
    }
}
