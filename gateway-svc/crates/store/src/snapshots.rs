//! The rows of set-up snapshots.
//!
//! A row that cannot be decoded is left out. Its snapshot then belongs to no record, so the sweep
//! finds it at its provider and stores a new row in the damaged one's place.

use futures_util::FutureExt;
use gateway_domain::environment::SnapshotRecord;
use outrigger_protocol::ids::EnvironmentId;
use sea_orm::{
    ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QuerySelect,
    sea_query::{Expr, OnConflict},
};

use crate::{
    Error, Store,
    entities::snapshot::{self, Column, Entity},
    query::as_bytes,
    records,
};

impl Store {
    /// Stores a snapshot's record, in place of any earlier one. `changes` says what set-up changed
    /// in the files that travel, and means nothing to the store.
    pub async fn add_snapshot(
        &self,
        record: &SnapshotRecord,
        changes: Vec<u8>,
    ) -> Result<(), Error> {
        let row = snapshot::Model {
            id: record.id.to_string(),
            record: records::environment::snapshot::encode(record),
            changes,
        };
        let mut replace = OnConflict::column(Column::Id);
        replace.update_columns([Column::Record, Column::Changes]);
        let insert = Entity::insert(row.into_active_model()).on_conflict(replace);

        self.write("snapshot.add", |transaction| {
            insert.exec_without_returning(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    /// Replaces a snapshot's record, and keeps its changes. `name` gives the failpoints.
    pub async fn update_snapshot(
        &self,
        name: &'static str,
        record: &SnapshotRecord,
    ) -> Result<(), Error> {
        let json = records::environment::snapshot::encode(record);
        let update = Entity::update_many()
            .col_expr(Column::Record, Expr::value(json))
            .filter(Column::Id.eq(record.id.to_string()));
        self.write(name, |transaction| update.exec(transaction).boxed())
            .await?;
        Ok(())
    }

    /// Deletes the row of a snapshot that its provider no longer holds.
    pub async fn delete_snapshot(&self, id: EnvironmentId) -> Result<(), Error> {
        let delete = Entity::delete_by_id(id.to_string());
        self.write("snapshot.delete", |transaction| {
            delete.exec(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    /// The record of every snapshot, in no order.
    pub async fn snapshots(&self) -> Result<Vec<SnapshotRecord>, Error> {
        let rows: Vec<Vec<u8>> = Entity::find()
            .select_only()
            .expr(as_bytes(Column::Record))
            .into_tuple()
            .all(&self.readers)
            .await
            .map_err(Error::read)?;

        let mut records = Vec::new();
        for row in rows {
            match records::environment::snapshot::decode(&row) {
                Ok(record) => records.push(record),
                Err(error) => {
                    tracing::warn!("cannot read a snapshot's record: {}", error.summary())
                }
            }
        }
        Ok(records)
    }

    /// The changes that were stored with a snapshot, or `None` if it has no row.
    pub async fn snapshot_changes(&self, id: EnvironmentId) -> Result<Option<Vec<u8>>, Error> {
        Entity::find_by_id(id.to_string())
            .select_only()
            .column(Column::Changes)
            .into_tuple()
            .one(&self.readers)
            .await
            .map_err(Error::read)
    }
}
