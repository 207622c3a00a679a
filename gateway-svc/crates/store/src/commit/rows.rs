//! A draft, as the rows that store it.

use std::ops::RangeInclusive;

use gateway_domain::{
    entry::Entry,
    session::{CallAttempt, Draft, InboxMessage, SessionIdentity, SessionState},
};
use sea_orm::{
    ActiveValue::{NotSet, Set},
    ColumnTrait, ConnectionTrait, DatabaseTransaction, DbErr, EntityTrait, IntoActiveModel,
    QueryFilter, Value,
    sea_query::Expr,
};

use crate::{
    entities::{audit, entry, inbox, model_call, session_state},
    query::raw_sql,
    records,
    turns::TurnChanges,
};

/// The most rows in one statement, which keeps it well under SQLite's limit on bound values.
const ROWS_PER_STATEMENT: usize = 256;

/// All that a draft writes. It is encoded before it is queued, so that the writer never waits for that.
pub struct DraftRows {
    session_id: String,
    /// The version that the draft was made from. `None` for a session's first change.
    base_version: Option<i64>,
    state: session_state::ActiveModel,
    entries: Vec<entry::Model>,
    messages: Vec<inbox::ActiveModel>,
    /// The numbers of the messages that went into the transcript.
    delivered: RangeInclusive<i64>,
    model_calls: Vec<model_call::ActiveModel>,
    audits: Vec<audit::ActiveModel>,
    turns: TurnChanges,
}

impl DraftRows {
    /// The rows of a session's first change, which also set the columns that never change.
    pub fn first(identity: &SessionIdentity, draft: &Draft) -> Self {
        let words = format!("{} {} {}", identity.name, identity.title, identity.dir);
        let mut rows = Self::new(None, draft);
        rows.state.session_id = Set(identity.id.to_string());
        rows.state.words = Set(words.to_lowercase());
        rows
    }

    /// The rows of a change on top of `before`.
    pub fn new(before: Option<&SessionState>, draft: &Draft) -> Self {
        let delivered_before = before.map_or(0, |before| before.messages.delivered) as i64;
        let delivered_now = draft.state().messages.delivered as i64;
        Self {
            session_id: draft.id.to_string(),
            base_version: before.map(|before| before.version as i64),
            state: state_row(before, draft),
            entries: draft
                .entries
                .iter()
                .map(|entry| entry_row(draft, entry))
                .collect(),
            messages: draft
                .received
                .iter()
                .map(|message| message_row(draft, message))
                .collect(),
            delivered: delivered_before + 1..=delivered_now,
            model_calls: draft
                .attempts
                .iter()
                .map(|attempt| model_call_row(draft, attempt))
                .collect(),
            audits: draft
                .audits
                .iter()
                .map(|audit| crate::audit::new_row(audit, draft.now))
                .collect(),
            turns: TurnChanges::new(before, draft),
        }
    }

    pub async fn write(self, transaction: &DatabaseTransaction) -> Result<(), DbErr> {
        let session = &self.session_id;
        match self.base_version {
            Some(version) => replace_state(transaction, session, version, self.state).await?,
            None => insert_all::<session_state::Entity>(transaction, vec![self.state]).await?,
        }

        insert_entries(transaction, self.entries).await?;
        insert_all::<inbox::Entity>(transaction, self.messages).await?;
        insert_all::<model_call::Entity>(transaction, self.model_calls).await?;
        insert_all::<audit::Entity>(transaction, self.audits).await?;
        self.turns.write(transaction, session).await?;

        if !self.delivered.is_empty() {
            clear_message_bodies(transaction, session, self.delivered).await?;
        }
        Ok(())
    }
}

fn state_row(before: Option<&SessionState>, draft: &Draft) -> session_state::ActiveModel {
    let state = draft.state();
    let mut row = session_state::ActiveModel {
        session_id: NotSet,
        version: Set(state.version as i64),
        listed_at: NotSet,
        needs_driver: NotSet,
        state: Set(state.placement.state().word().into()),
        owner_epoch: Set(state.placement.epoch.get() as i64),
        words: NotSet,
        data: Set(records::encode_state(state)),
    };

    // Indexed columns are written only when they change, which spares each step two pages.
    if before.is_none_or(|before| before.messages != state.messages) {
        row.listed_at = Set(draft.now);
    }
    if before.is_none_or(|before| before.needs_driver() != state.needs_driver()) {
        row.needs_driver = Set(state.needs_driver());
    }
    row
}

fn entry_row(draft: &Draft, entry: &Entry) -> entry::Model {
    entry::Model {
        session_id: draft.id.to_string(),
        id: entry.id.get() as i64,
        data: records::encode_entry(entry),
    }
}

fn message_row(draft: &Draft, message: &InboxMessage) -> inbox::ActiveModel {
    inbox::ActiveModel {
        session_id: Set(draft.id.to_string()),
        number: Set(message.number as i64),
        key: Set(message.key.clone()),
        body: Set(Some(records::encode_message(&message.body))),
    }
}

fn model_call_row(draft: &Draft, attempt: &CallAttempt) -> model_call::ActiveModel {
    model_call::ActiveModel {
        session_id: Set(draft.id.to_string()),
        run_id: Set(attempt.scope.run.into()),
        owner_epoch: Set(attempt.scope.epoch.get() as i64),
        seq: Set(attempt.scope.seq as i64),
        attempt: Set(attempt.number.into()),
        purpose: Set(attempt.purpose.word().into()),
        at: Set(draft.now),
    }
}

/// Replaces a session's state, or fails if the stored one is not of this version.
async fn replace_state(
    transaction: &DatabaseTransaction,
    session: &str,
    version: i64,
    row: session_state::ActiveModel,
) -> Result<(), DbErr> {
    let updated = session_state::Entity::update_many()
        .set(row)
        .filter(session_state::Column::SessionId.eq(session))
        .filter(session_state::Column::Version.eq(version))
        .exec(transaction)
        .await?;
    if updated.rows_affected != 1 {
        return Err(DbErr::RecordNotUpdated);
    }
    Ok(())
}

/// Drops the inbox's copy of messages that are now in the transcript.
async fn clear_message_bodies(
    transaction: &DatabaseTransaction,
    session: &str,
    numbers: RangeInclusive<i64>,
) -> Result<(), DbErr> {
    inbox::Entity::update_many()
        .col_expr(inbox::Column::Body, Expr::value(None::<String>))
        .filter(inbox::Column::SessionId.eq(session))
        .filter(inbox::Column::Number.between(*numbers.start(), *numbers.end()))
        .exec(transaction)
        .await?;
    Ok(())
}

/// Inserts in plain SQL. An entry can hold megabytes, and the statement builder would copy each.
async fn insert_entries(
    transaction: &DatabaseTransaction,
    entries: Vec<entry::Model>,
) -> Result<(), DbErr> {
    for batch in in_batches(entries) {
        let placeholders = vec!["(?, ?, ?)"; batch.len()].join(", ");
        let text = format!("INSERT INTO entries (session_id, id, data) VALUES {placeholders}");
        let values: Vec<Value> = batch
            .into_iter()
            .flat_map(|row| [row.session_id.into(), row.id.into(), row.data.into()])
            .collect();
        transaction.execute_raw(raw_sql(&text, values)).await?;
    }
    Ok(())
}

async fn insert_all<E>(
    transaction: &DatabaseTransaction,
    rows: Vec<E::ActiveModel>,
) -> Result<(), DbErr>
where
    E: EntityTrait<Model: IntoActiveModel<E::ActiveModel>, ActiveModel: Send>,
{
    for batch in in_batches(rows) {
        E::insert_many(batch)
            .exec_without_returning(transaction)
            .await?;
    }
    Ok(())
}

/// Splits rows into as many batches as they need statements.
fn in_batches<T>(mut rows: Vec<T>) -> Vec<Vec<T>> {
    let mut batches = Vec::new();
    while !rows.is_empty() {
        let rest = rows.split_off(rows.len().min(ROWS_PER_STATEMENT));
        batches.push(rows);
        rows = rest;
    }
    batches
}
