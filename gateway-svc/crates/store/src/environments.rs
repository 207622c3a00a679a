//! Environment rows. Each has one writer, its `Environment`, so a row is simply replaced.
//!
//! A row that cannot be read is given as a damaged record, so that it hides no other box.

use futures_util::FutureExt;
use outrigger_protocol::ids::EnvironmentId;
use sea_orm::{
    ActiveValue::Set,
    ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Select,
    sea_query::{self, Expr},
};
use serde::Deserialize;
use serde_json::Value;

use self::row::{Column, Entity};
use super::{Error, Store, to_json, unreadable};
use gateway_domain::environment::Record;

/// Ended boxes that a listing shows.
const ENDED_SHOWN: u64 = 200;

mod row {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "environments")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub state: String,
        pub ended: bool,
        pub created_at: i64,
        pub record: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

impl Store {
    /// Stores a record. `name` gives the failpoints.
    pub async fn put_environment(&self, name: &'static str, record: &Record) -> Result<(), Error> {
        let row = row::ActiveModel {
            id: Set(record.id.to_string()),
            state: Set(record.state.word().into()),
            ended: Set(record.state.has_ended()),
            created_at: Set(record.created_at),
            record: Set(to_json(record)),
        };
        let mut replace = sea_query::OnConflict::column(Column::Id);
        replace.update_columns([
            Column::State,
            Column::Ended,
            Column::CreatedAt,
            Column::Record,
        ]);
        let insert = Entity::insert(row).on_conflict(replace);
        self.write(name, |transaction| {
            insert.exec_without_returning(transaction).boxed()
        })
        .await
        .map(drop)
    }

    /// The boxes that have not ended, and with `ended` also the newest that have. Newest first.
    pub async fn environments(&self, ended: bool) -> Result<Vec<Record>, Error> {
        let newest = |ended: bool| {
            Entity::find()
                .filter(Column::Ended.eq(ended))
                .order_by_desc(Column::CreatedAt)
        };
        let mut records = self.environment_records(newest(false)).await?;
        if ended {
            let ended = self
                .environment_records(newest(true).limit(ENDED_SHOWN))
                .await?;
            // A box may have ended between the two reads.
            records.retain(|live| ended.iter().all(|record| record.id != live.id));
            records.extend(ended);
            records.sort_by_key(|record| std::cmp::Reverse(record.created_at));
        }
        Ok(records)
    }

    /// At most two boxes whose ids start with the prefix, which is enough to tell whether it names one.
    pub async fn find_environments(&self, id_prefix: &str) -> Result<Vec<Record>, Error> {
        // Ids are hex, so "g" sorts after every continuation of the prefix.
        let range = Entity::find()
            .filter(Column::Id.gte(id_prefix))
            .filter(Column::Id.lt(format!("{id_prefix}g")));
        self.environment_records(range.limit(2)).await
    }

    async fn environment_records(&self, query: Select<Entity>) -> Result<Vec<Record>, Error> {
        let query = query
            .select_only()
            .columns([Column::Ended, Column::CreatedAt])
            .expr_as(Expr::cust("CAST(id AS BLOB)"), "id_bytes")
            .expr_as(Expr::cust("CAST(record AS BLOB)"), "record_bytes");
        let rows = query
            .into_model::<RawRow>()
            .all(&self.readers)
            .await
            .map_err(unreadable)?;
        Ok(rows.iter().filter_map(RawRow::record).collect())
    }
}

/// A row with its text as bytes, because one value that is not UTF-8 would fail the whole query.
#[derive(FromQueryResult)]
struct RawRow {
    id_bytes: Vec<u8>,
    ended: bool,
    created_at: i64,
    record_bytes: Vec<u8>,
}

impl RawRow {
    /// `None` if not even the id can be read. The sweep then finds the lease.
    fn record(&self) -> Option<Record> {
        let id: EnvironmentId = str::from_utf8(&self.id_bytes).ok()?.parse().ok()?;
        match serde_json::from_slice::<Record>(&self.record_bytes) {
            Ok(record) if record.id == id => Some(record),
            // The parser's message is not shown, since it may quote the box's keys.
            _ => Some(self.salvage(id).into_damaged(self.ended)),
        }
    }

    /// Keeps whichever of the fields that teardown needs can still be read.
    fn salvage(&self, id: EnvironmentId) -> Record {
        let fields: Value =
            serde_json::from_str(&String::from_utf8_lossy(&self.record_bytes)).unwrap_or_default();
        let text = |name: &str| fields[name].as_str().unwrap_or_default();
        Record {
            lease_id: Deserialize::deserialize(&fields["lease_id"]).unwrap_or_default(),
            lease: Deserialize::deserialize(&fields["lease"]).unwrap_or_default(),
            ..Record::requested(
                id,
                text("profile_name"),
                text("provider"),
                text("profile").into(),
                self.created_at,
            )
        }
    }
}
