//! Creating, changing and deleting sessions.
//!
//! A draft commits only on top of the version that it was made from. That guard is what makes
//! claiming a turn and fencing atomic: every check that the draft passed still holds in the
//! transaction that stores it.

mod rows;

use futures_util::FutureExt;
use gateway_domain::session::{Draft, SessionIdentity, SessionState};
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ColumnTrait, DatabaseTransaction, DbErr, EntityTrait, IntoActiveModel, QueryFilter,
    QuerySelect, QueryTrait, SqlErr,
};

use self::rows::DraftRows;
use crate::{
    Error, Store,
    entities::{deletion, entry, session},
    records,
    sessions::FrozenSettings,
};

/// A deleted session's entries go this many at a time, so that no other write waits long.
const DELETE_BATCH: u64 = 500;

impl Store {
    /// Stores a new session with its first change. Returns false, and stores nothing, if its name or
    /// its request key is taken.
    pub async fn create_session(
        &self,
        identity: &SessionIdentity,
        request_key: Option<String>,
        frozen: &FrozenSettings,
        draft: &Draft,
    ) -> Result<bool, Error> {
        let row = session::Model {
            id: identity.id.to_string(),
            name: identity.name.clone(),
            title: identity.title.clone(),
            parent_id: identity.parent.map(String::from),
            dir: identity.dir.clone(),
            created_at: identity.created_at,
            request_key,
            sync_rules: records::encode_sync_rules(&frozen.sync),
            prefix: records::encode_prefix(&frozen.prefix),
            caller: records::encode_caller(&frozen.caller),
        };
        let first_change = DraftRows::first(identity, draft);

        self.write("session.create", |transaction| {
            insert_session(transaction, row, first_change).boxed()
        })
        .await
    }

    /// Stores a change, or fails if `before` is no longer the stored version. `name` gives the failpoints.
    pub async fn commit(
        &self,
        name: &'static str,
        before: &SessionState,
        draft: &Draft,
    ) -> Result<(), Error> {
        let rows = DraftRows::new(Some(before), draft);
        self.write(name, |transaction| rows.write(transaction).boxed())
            .await
    }

    /// Deletes a session, but for its entries. It is among the [`Self::unfinished_deletions`] until
    /// [`Self::finish_deletion`] has run.
    pub async fn delete_session(&self, id: SessionId) -> Result<(), Error> {
        let delete = session::Entity::delete_by_id(id.to_string());
        self.write("session.delete", |transaction| {
            delete.exec(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    /// Removes a deleted session's entries, and records that they and its files are gone.
    pub async fn finish_deletion(&self, id: SessionId) -> Result<(), Error> {
        while self.delete_some_entries(id).await? > 0 {}

        let delete = deletion::Entity::delete_by_id(id.to_string());
        self.write("session.deleted", |transaction| {
            delete.exec(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    /// Deletes one batch of a session's entries, and gives how many there were.
    async fn delete_some_entries(&self, id: SessionId) -> Result<u64, Error> {
        let of_session = entry::Column::SessionId.eq(id.to_string());
        let batch = entry::Entity::find()
            .select_only()
            .column(entry::Column::Id)
            .filter(of_session.clone())
            .limit(DELETE_BATCH);
        let delete = entry::Entity::delete_many()
            .filter(of_session)
            .filter(entry::Column::Id.in_subquery(batch.into_query()));

        let deleted = self
            .write("session.delete_entries", |transaction| {
                delete.exec(transaction).boxed()
            })
            .await?;
        Ok(deleted.rows_affected)
    }
}

/// Returns false if the session's name or request key is taken.
async fn insert_session(
    transaction: &DatabaseTransaction,
    row: session::Model,
    first_change: DraftRows,
) -> Result<bool, DbErr> {
    let insert = session::Entity::insert(row.into_active_model());
    if let Err(error) = insert.exec_without_returning(transaction).await {
        return match error.sql_err() {
            Some(SqlErr::UniqueConstraintViolation(_)) => Ok(false),
            _ => Err(error),
        };
    }

    first_change.write(transaction).await?;
    Ok(true)
}
