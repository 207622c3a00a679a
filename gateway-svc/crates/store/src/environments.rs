//! The rows of environments. Each has only one writer, so a write simply replaces the row.
//!
//! A row that cannot be decoded is read as a damaged record, so that it hides no other box.

use std::cmp::Reverse;

use futures_util::FutureExt;
use gateway_domain::environment::EnvironmentRecord;
use outrigger_protocol::ids::EnvironmentId;
use sea_orm::{
    ColumnTrait, EntityTrait, FromQueryResult, IntoActiveModel, QueryFilter, QueryOrder,
    QuerySelect, Select, sea_query::OnConflict,
};

use crate::{
    Error, Store,
    entities::environment::{self, Column, Entity},
    query::{as_bytes, id_starts_with},
    records,
};

/// The most boxes that have ended which a listing shows.
const MAX_ENDED_LISTED: u64 = 200;

impl Store {
    /// Stores a record, in place of any earlier one of its box. `name` gives the failpoints.
    pub async fn put_environment(
        &self,
        name: &'static str,
        record: &EnvironmentRecord,
    ) -> Result<(), Error> {
        let row = environment::Model {
            id: record.id.to_string(),
            state: record.state.word().into(),
            ended: record.state.has_ended(),
            created_at: record.created_at,
            record: records::environment::encode(record),
        };
        let mut replace = OnConflict::column(Column::Id);
        replace.update_columns([
            Column::State,
            Column::Ended,
            Column::CreatedAt,
            Column::Record,
        ]);
        let insert = Entity::insert(row.into_active_model()).on_conflict(replace);

        self.write(name, |transaction| {
            insert.exec_without_returning(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    /// The boxes that have not ended, and if asked also the newest that have. Newest first.
    pub async fn environments(&self, include_ended: bool) -> Result<Vec<EnvironmentRecord>, Error> {
        let newest_first = Entity::find().order_by_desc(Column::CreatedAt);
        let live = newest_first.clone().filter(Column::Ended.eq(false));
        let mut records = self.read_environments(live).await?;
        if !include_ended {
            return Ok(records);
        }

        let ended = newest_first.filter(Column::Ended.eq(true));
        let ended = self
            .read_environments(ended.limit(MAX_ENDED_LISTED))
            .await?;
        // A box that ended between the two reads is in both.
        records.retain(|live| ended.iter().all(|record| record.id != live.id));
        records.extend(ended);
        records.sort_by_key(|record| Reverse(record.created_at));
        Ok(records)
    }

    /// At most two boxes whose ids start with the prefix, which is enough to tell whether it names one.
    pub async fn find_environments(
        &self,
        id_prefix: &str,
    ) -> Result<Vec<EnvironmentRecord>, Error> {
        let matching = Entity::find().filter(id_starts_with(Column::Id, id_prefix));
        self.read_environments(matching.limit(2)).await
    }

    async fn read_environments(
        &self,
        query: Select<Entity>,
    ) -> Result<Vec<EnvironmentRecord>, Error> {
        let rows = query
            .select_only()
            .columns([Column::Ended, Column::CreatedAt])
            .expr_as(as_bytes(Column::Id), "id_bytes")
            .expr_as(as_bytes(Column::Record), "record_bytes")
            .into_model::<EnvironmentRow>()
            .all(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(rows.iter().filter_map(EnvironmentRow::decode).collect())
    }
}

/// A row whose text may be damaged.
#[derive(FromQueryResult)]
struct EnvironmentRow {
    id_bytes: Vec<u8>,
    ended: bool,
    created_at: i64,
    record_bytes: Vec<u8>,
}

impl EnvironmentRow {
    /// `None` if not even the id can be read. The sweep then finds the box's lease.
    fn decode(&self) -> Option<EnvironmentRecord> {
        let id: EnvironmentId = str::from_utf8(&self.id_bytes).ok()?.parse().ok()?;
        match records::environment::decode(&self.record_bytes) {
            Ok(record) if record.id == id => return Some(record),
            Err(error @ records::DecodeError::Newer { .. }) => {
                tracing::error!(environment = %id, "cannot read the box's record: {error}");
            }
            // The parser's message is not shown, since it may quote the box's keys.
            Ok(_) | Err(records::DecodeError::Damaged(_)) => {}
        }

        let salvaged = records::environment::salvage(id, self.created_at, &self.record_bytes);
        Some(salvaged.into_damaged(self.ended))
    }
}
