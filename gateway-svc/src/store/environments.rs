//! Environment rows. Each has one writer, its `Environment`, so a row is simply replaced.

use futures_util::FutureExt;
use sea_orm::{ActiveValue::Set, ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Select, sea_query};

use self::row::{Column, Entity};
use super::{Error, Store, from_json, to_json, unreadable};
use crate::domain::environment::Record;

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
        replace.update_columns([Column::State, Column::Ended, Column::CreatedAt, Column::Record]);
        let insert = Entity::insert(row).on_conflict(replace);
        self.write(name, |transaction| insert.exec_without_returning(transaction).boxed()).await.map(drop)
    }

    /// The boxes that have not ended, and with `ended` also the newest that have. Newest first.
    pub async fn environments(&self, ended: bool) -> Result<Vec<Record>, Error> {
        let newest = |ended: bool| Entity::find().filter(Column::Ended.eq(ended)).order_by_desc(Column::CreatedAt);
        let mut records = self.environment_records(newest(false)).await?;
        if ended {
            let ended = self.environment_records(newest(true).limit(ENDED_SHOWN)).await?;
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
        let range = Entity::find().filter(Column::Id.gte(id_prefix)).filter(Column::Id.lt(format!("{id_prefix}g")));
        self.environment_records(range.limit(2)).await
    }

    async fn environment_records(&self, query: Select<Entity>) -> Result<Vec<Record>, Error> {
        let rows = query.all(&self.readers).await.map_err(unreadable)?;
        rows.iter().map(|row| from_json(&row.record).map_err(unreadable)).collect()
    }
}
