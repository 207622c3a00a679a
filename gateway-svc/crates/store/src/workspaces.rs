//! The rows of anchors and their checkpoints. Only the anchor knows what the blobs in them mean.

use futures_util::FutureExt;
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ColumnTrait, DatabaseTransaction, DbErr, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder,
    QuerySelect, Select,
    sea_query::{Expr, OnConflict},
};

use crate::{
    Error, Store,
    entities::{checkpoint, workspace},
};

/// One change to a workspace's rows, made all or nothing.
#[derive(Default)]
pub struct WorkspaceUpdate {
    /// The anchor's encoded state, which replaces the stored one.
    pub ledger: Vec<u8>,
    /// New checkpoints: the id and the encoding of each.
    pub add: Vec<(u64, Vec<u8>)>,
    /// The ids of checkpoints that retention leaves alone from now on.
    pub pin: Vec<u64>,
    /// Removes the unpinned checkpoints beyond the newest this many. `None` removes none.
    pub keep: Option<usize>,
    /// The id of one more checkpoint that this change does not remove, or 0.
    pub spare: u64,
}

impl Store {
    /// An anchor's encoded setup and state, in that order. `None` if the session has no anchor.
    pub async fn workspace(&self, session: SessionId) -> Result<Option<(Vec<u8>, Vec<u8>)>, Error> {
        let row = workspace::Entity::find_by_id(session.to_string())
            .one(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(row.map(|row| (row.setup, row.ledger)))
    }

    /// An anchor's encoded checkpoints, newest first.
    pub async fn checkpoints(&self, session: SessionId) -> Result<Vec<Vec<u8>>, Error> {
        let rows = newest_checkpoints(&session.to_string())
            .all(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(rows.into_iter().map(|row| row.data).collect())
    }

    /// Stores a change. `setup` is given once, to create the row. `name` gives the failpoints.
    pub async fn update_workspace(
        &self,
        name: &'static str,
        session: SessionId,
        setup: Option<Vec<u8>>,
        update: WorkspaceUpdate,
    ) -> Result<(), Error> {
        self.write(name, move |transaction| {
            write_update(transaction, session.to_string(), setup, update).boxed()
        })
        .await
    }

    /// Removes an anchor's row, and with it those of its checkpoints.
    pub async fn delete_workspace(&self, session: SessionId) -> Result<(), Error> {
        let delete = workspace::Entity::delete_by_id(session.to_string());
        self.write("workspace.delete", |transaction| {
            delete.exec(transaction).boxed()
        })
        .await?;
        Ok(())
    }
}

async fn write_update(
    transaction: &DatabaseTransaction,
    session: String,
    setup: Option<Vec<u8>>,
    update: WorkspaceUpdate,
) -> Result<(), DbErr> {
    if let Some(setup) = setup {
        let row = workspace::Model {
            session_id: session.clone(),
            ledger: update.ledger,
            setup,
        };
        workspace::Entity::insert(row.into_active_model())
            .exec_without_returning(transaction)
            .await?;
    } else {
        workspace::Entity::update_many()
            .col_expr(workspace::Column::Ledger, Expr::value(update.ledger))
            .filter(workspace::Column::SessionId.eq(&session))
            .exec(transaction)
            .await?;
    }

    for (id, data) in update.add {
        let row = checkpoint::Model {
            session_id: session.clone(),
            id: id as i64,
            pinned: false,
            data,
        };
        put_checkpoint(transaction, row).await?;
    }

    for id in update.pin {
        checkpoint::Entity::update_many()
            .col_expr(checkpoint::Column::Pinned, Expr::value(true))
            .filter(checkpoint::Column::SessionId.eq(&session))
            .filter(checkpoint::Column::Id.eq(id as i64))
            .exec(transaction)
            .await?;
    }

    if let Some(keep) = update.keep {
        prune_checkpoints(transaction, &session, keep, update.spare).await?;
    }
    Ok(())
}

/// Adds a checkpoint, or replaces the one that has its id.
async fn put_checkpoint(
    transaction: &DatabaseTransaction,
    row: checkpoint::Model,
) -> Result<(), DbErr> {
    let mut replace = OnConflict::columns([checkpoint::Column::SessionId, checkpoint::Column::Id]);
    replace.update_columns([checkpoint::Column::Pinned, checkpoint::Column::Data]);
    checkpoint::Entity::insert(row.into_active_model())
        .on_conflict(replace)
        .exec_without_returning(transaction)
        .await?;
    Ok(())
}

/// Removes all but the newest `keep` checkpoints, the pinned ones and `spare`. The newest always stays.
async fn prune_checkpoints(
    transaction: &DatabaseTransaction,
    session: &str,
    keep: usize,
    spare: u64,
) -> Result<(), DbErr> {
    // SQLite's offsets are signed.
    let keep = (keep as u64).clamp(1, i64::MAX as u64);
    let newest_to_go = newest_checkpoints(session)
        .select_only()
        .column(checkpoint::Column::Id)
        .offset(keep)
        .into_tuple::<i64>()
        .one(transaction)
        .await?;
    let Some(newest_to_go) = newest_to_go else {
        return Ok(());
    };

    checkpoint::Entity::delete_many()
        .filter(checkpoint::Column::SessionId.eq(session))
        .filter(checkpoint::Column::Id.lte(newest_to_go))
        .filter(checkpoint::Column::Id.ne(spare as i64))
        .filter(checkpoint::Column::Pinned.eq(false))
        .exec(transaction)
        .await?;
    Ok(())
}

fn newest_checkpoints(session: &str) -> Select<checkpoint::Entity> {
    checkpoint::Entity::find()
        .filter(checkpoint::Column::SessionId.eq(session))
        .order_by_desc(checkpoint::Column::Id)
}
