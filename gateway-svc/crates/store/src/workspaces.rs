//! Workspace and checkpoint rows. What their blobs mean is the anchor's business.

use futures_util::FutureExt;
use outrigger_protocol::ids::SessionId;
use sea_orm::{ConnectionTrait, DbErr};

use super::{Error, Store, execute, sql, unreadable};

/// One change to a workspace's rows, made all or nothing.
#[derive(Default)]
pub struct Update {
    pub ledger: Vec<u8>,
    /// New checkpoints by id.
    pub add: Vec<(u64, Vec<u8>)>,
    /// Checkpoints that retention leaves alone from now on.
    pub pin: Vec<u64>,
    /// Remove unpinned checkpoints beyond the newest this many.
    pub keep: Option<usize>,
    /// One more checkpoint that stays for now, or 0.
    pub spare: u64,
}

impl Store {
    /// The setup and the ledger.
    pub async fn workspace(&self, session: SessionId) -> Result<Option<(Vec<u8>, Vec<u8>)>, Error> {
        let query = sql(
            "SELECT setup, ledger FROM workspaces WHERE session_id = ?",
            [session.to_string().into()],
        );
        let row = self
            .readers
            .query_one_raw(query)
            .await
            .map_err(unreadable)?;
        row.map(|row| Ok((row.try_get_by_index(0)?, row.try_get_by_index(1)?)))
            .transpose()
            .map_err(unreadable)
    }

    /// Newest first.
    pub async fn checkpoints(&self, session: SessionId) -> Result<Vec<Vec<u8>>, Error> {
        let query = sql(
            "SELECT data FROM checkpoints WHERE session_id = ? ORDER BY id DESC",
            [session.to_string().into()],
        );
        let rows = self
            .readers
            .query_all_raw(query)
            .await
            .map_err(unreadable)?;
        rows.iter()
            .map(|row| row.try_get_by_index(0))
            .collect::<Result<_, DbErr>>()
            .map_err(unreadable)
    }

    /// `setup` is given once, to create the row. `name` is the failpoint's.
    pub async fn update_workspace(
        &self,
        name: &'static str,
        session: SessionId,
        setup: Option<Vec<u8>>,
        update: Update,
    ) -> Result<(), Error> {
        const PRUNE: &str = "DELETE FROM checkpoints WHERE session_id = ?1 AND NOT pinned AND id != ?2 AND id <= \
            (SELECT id FROM checkpoints WHERE session_id = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?3)";
        self.write(name, move |on| {
            async move {
                let session = || session.to_string().into();
                let ledger = update.ledger.into();
                match setup {
                    Some(setup) => {
                        execute(
                            on,
                            "INSERT INTO workspaces VALUES (?, ?, ?)",
                            [session(), ledger, setup.into()],
                        )
                        .await?
                    }
                    None => {
                        execute(
                            on,
                            "UPDATE workspaces SET ledger = ? WHERE session_id = ?",
                            [ledger, session()],
                        )
                        .await?
                    }
                };
                for (id, data) in update.add {
                    let values = [session(), (id as i64).into(), data.into()];
                    execute(
                        on,
                        "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, 0, ?)",
                        values,
                    )
                    .await?;
                }
                for id in update.pin {
                    let values = [session(), (id as i64).into()];
                    execute(
                        on,
                        "UPDATE checkpoints SET pinned = 1 WHERE session_id = ? AND id = ?",
                        values,
                    )
                    .await?;
                }
                if let Some(keep) = update.keep {
                    let keep = i64::try_from(keep.max(1)).unwrap_or(i64::MAX);
                    execute(
                        on,
                        PRUNE,
                        [session(), (update.spare as i64).into(), keep.into()],
                    )
                    .await?;
                }
                Ok(())
            }
            .boxed()
        })
        .await
    }

    pub async fn delete_workspace(&self, session: SessionId) -> Result<(), Error> {
        let delete = "DELETE FROM workspaces WHERE session_id = ?";
        self.write("workspace.delete", move |on| {
            execute(on, delete, [session.to_string().into()]).boxed()
        })
        .await
        .map(drop)
    }
}
