//! Writing a session's changes.
//!
//! A draft commits only on top of the version that it was made from. That guard is what makes claiming a turn and
//! fencing atomic: every check that the draft passed still holds in the transaction that stores it.

use futures_util::FutureExt;
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ActiveValue::{NotSet, Set},
    ColumnTrait, DatabaseTransaction, DbErr, EntityTrait, IntoActiveModel, QueryFilter,
    sea_query::Expr,
};

use super::{
    Error, Store, execute,
    sessions::Frozen,
    tables::{audit, ending, entry, inbox, model_call, placement, session},
    to_json,
};
use gateway_domain::session::{Draft, Identity, SessionState};

/// Rows in one statement, well under SQLite's limit on bound values.
const ROWS: usize = 256;

impl Store {
    /// Stores a new session with its first change. Returns false if its name or request key is taken.
    pub async fn create_session(
        &self,
        identity: &Identity,
        request_key: Option<String>,
        frozen: &Frozen,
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
            sync_rules: to_json(&frozen.sync),
            prefix: to_json(&frozen.prefix),
        };
        let rows = Rows::first(identity, draft);
        self.write("session.create", |transaction| {
            async move {
                match session::Entity::insert(row.into_active_model())
                    .exec_without_returning(transaction)
                    .await
                {
                    Err(error)
                        if matches!(
                            error.sql_err(),
                            Some(sea_orm::SqlErr::UniqueConstraintViolation(_))
                        ) =>
                    {
                        Ok(false)
                    }
                    inserted => inserted
                        .map(drop)
                        .and(rows.write(transaction).await)
                        .map(|()| true),
                }
            }
            .boxed()
        })
        .await
    }

    /// Stores a change. `name` names its failpoints.
    pub async fn commit(
        &self,
        name: &'static str,
        before: &SessionState,
        draft: &Draft,
    ) -> Result<(), Error> {
        let rows = Rows::new(Some(before), draft);
        self.write(name, |transaction| rows.write(transaction).boxed())
            .await
    }

    pub async fn delete_session(&self, id: SessionId) -> Result<(), Error> {
        let delete = session::Entity::delete_by_id(id.to_string());
        self.write("session.delete", |transaction| {
            delete.exec(transaction).boxed()
        })
        .await
        .map(drop)
    }

    /// Removes a deleted session's entries, and records that they and its files are gone.
    pub async fn finish_deletion(&self, id: SessionId) -> Result<(), Error> {
        let run = |name, delete| {
            self.write(name, move |on| {
                execute(on, delete, [id.to_string().into()]).boxed()
            })
        };
        let batch = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE session_id = ? LIMIT 500)";
        while run("session.delete_entries", batch).await? > 0 {}
        run(
            "session.deleted",
            "DELETE FROM deletions WHERE session_id = ?",
        )
        .await
        .map(drop)
    }
}

/// A draft as rows. They are made before the writer is asked, so that it never waits for encoding.
struct Rows {
    session: String,
    base_version: Option<i64>,
    placement: placement::ActiveModel,
    entries: Vec<entry::ActiveModel>,
    inbox: Vec<inbox::ActiveModel>,
    /// The first and last message that went into the transcript.
    delivered: (i64, i64),
    endings: Vec<ending::ActiveModel>,
    /// The first and last message whose work this change finds lost.
    lost: Option<(i64, i64)>,
    model_calls: Vec<model_call::ActiveModel>,
    audits: Vec<audit::ActiveModel>,
}

impl Rows {
    /// What a search matches never changes, so only a session's first rows hold it.
    fn first(identity: &Identity, draft: &Draft) -> Self {
        let mut rows = Self::new(None, draft);
        rows.placement.words =
            Set(format!("{} {} {}", identity.name, identity.title, identity.dir).to_lowercase());
        rows
    }

    fn new(before: Option<&SessionState>, draft: &Draft) -> Self {
        let state = draft.state();
        let session = draft.id.to_string();
        let id = || Set(session.clone());
        // Indexed columns are written only when they change, which spares each step two pages.
        let listed = before.is_none_or(|before| before.messages != state.messages);
        let driven = before.is_none_or(|before| before.needs_driver() != state.needs_driver());
        let lost_since = before.filter(|before| before.messages.lost < state.messages.lost);
        Self {
            base_version: before.map(|before| before.version as i64),
            placement: placement::ActiveModel {
                session_id: if before.is_none() { id() } else { NotSet },
                version: Set(state.version as i64),
                listed_at: if listed { Set(draft.now) } else { NotSet },
                needs_driver: if driven {
                    Set(state.needs_driver())
                } else {
                    NotSet
                },
                state: Set(state.placement.state().word().into()),
                owner_epoch: Set(state.placement.epoch.get() as i64),
                words: NotSet,
                data: Set(to_json(state)),
            },
            entries: (draft.entries.iter())
                .map(|entry| entry::ActiveModel {
                    session_id: id(),
                    id: Set(entry.id.get() as i64),
                    data: Set(to_json(entry)),
                })
                .collect(),
            inbox: (draft.received.iter())
                .map(|message| inbox::ActiveModel {
                    session_id: id(),
                    number: Set(message.number as i64),
                    key: Set(message.key.clone()),
                    body: Set(Some(to_json(&message.body))),
                })
                .collect(),
            delivered: (
                before.map_or(0, |before| before.messages.delivered) as i64 + 1,
                state.messages.delivered as i64,
            ),
            endings: (draft.answered.iter())
                .map(|answered| ending::ActiveModel {
                    session_id: id(),
                    last_message: Set(answered.last_message as i64),
                    first_message: Set(answered.first_message as i64),
                    outcome: Set(answered.ending.outcome.word().into()),
                    error: Set(answered.ending.error.clone()),
                    last_entry: Set(answered.last_entry.get() as i64),
                    work_lost: Set(false),
                })
                .collect(),
            lost: lost_since
                .map(|before| (before.messages.saved as i64 + 1, state.messages.lost as i64)),
            model_calls: (draft.attempts.iter())
                .map(|attempt| model_call::ActiveModel {
                    session_id: id(),
                    run_id: Set(attempt.scope.run.into()),
                    owner_epoch: Set(attempt.scope.epoch.get() as i64),
                    seq: Set(attempt.scope.seq as i64),
                    attempt: Set(attempt.number.into()),
                    purpose: Set(attempt.purpose.into()),
                    at: Set(draft.now),
                })
                .collect(),
            audits: draft
                .audits
                .iter()
                .map(|audit| super::audit::row(audit, draft.now))
                .collect(),
            session,
        }
    }

    async fn write(self, transaction: &DatabaseTransaction) -> Result<(), DbErr> {
        if let Some(version) = self.base_version {
            let update = placement::Entity::update_many()
                .set(self.placement)
                .filter(placement::Column::SessionId.eq(&self.session))
                .filter(placement::Column::Version.eq(version));
            if update.exec(transaction).await?.rows_affected != 1 {
                return Err(DbErr::RecordNotUpdated);
            }
        } else {
            insert::<placement::Entity>(transaction, vec![self.placement]).await?;
        }
        insert_entries(transaction, self.entries).await?;
        insert::<inbox::Entity>(transaction, self.inbox).await?;
        insert::<model_call::Entity>(transaction, self.model_calls).await?;
        insert::<audit::Entity>(transaction, self.audits).await?;
        insert::<ending::Entity>(transaction, self.endings).await?;
        if let Some((first, last)) = self.lost {
            ending::Entity::update_many()
                .col_expr(ending::Column::WorkLost, Expr::value(true))
                .filter(ending::Column::SessionId.eq(&self.session))
                .filter(ending::Column::LastMessage.between(first, last))
                .exec(transaction)
                .await?;
        }
        let (first, last) = self.delivered;
        if first <= last {
            inbox::Entity::update_many()
                .col_expr(inbox::Column::Body, Expr::value(None::<String>))
                .filter(inbox::Column::SessionId.eq(self.session))
                .filter(inbox::Column::Number.between(first, last))
                .exec(transaction)
                .await?;
        }
        Ok(())
    }
}

/// An entry can hold megabytes, and the statement builder would keep further copies of each.
async fn insert_entries(
    transaction: &DatabaseTransaction,
    entries: Vec<entry::ActiveModel>,
) -> Result<(), DbErr> {
    let mut entries = entries.into_iter();
    while entries.len() > 0 {
        let places = vec!["(?, ?, ?)"; entries.len().min(ROWS)].join(", ");
        let mut values = Vec::new();
        for row in entries.by_ref().take(ROWS) {
            values.extend(
                [
                    row.session_id.into_value(),
                    row.id.into_value(),
                    row.data.into_value(),
                ]
                .into_iter()
                .flatten(),
            );
        }
        execute(
            transaction,
            &format!("INSERT INTO entries (session_id, id, data) VALUES {places}"),
            values,
        )
        .await?;
    }
    Ok(())
}

async fn insert<E>(
    transaction: &DatabaseTransaction,
    mut rows: Vec<E::ActiveModel>,
) -> Result<(), DbErr>
where
    E: EntityTrait<Model: IntoActiveModel<E::ActiveModel>, ActiveModel: Send>,
{
    while !rows.is_empty() {
        let rest = rows.split_off(rows.len().min(ROWS));
        E::insert_many(std::mem::replace(&mut rows, rest))
            .exec_without_returning(transaction)
            .await?;
    }
    Ok(())
}
