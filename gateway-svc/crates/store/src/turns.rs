//! The turns that have ended: one row for each, numbered from 1 in its session.

use gateway_domain::{
    advice::Problem,
    entry::EntryId,
    session::{Draft, EndedTurn, SavedMessages, SessionState},
};
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ActiveValue::Set, ColumnTrait, DatabaseTransaction, DbErr, EntityTrait, QueryFilter,
    QueryOrder, QuerySelect, UpdateMany, sea_query::Expr,
};

use crate::{
    Error, Store, audit,
    entities::turn::{self, Column},
    records::advice::{self, AdviceRecord},
};

/// A turn that has ended.
#[derive(Debug, Default, PartialEq)]
pub struct StoredTurn {
    /// Counts from 1 in each session.
    pub number: u64,
    /// The entry that holds the first message that the turn answered.
    pub prompt_entry: Option<EntryId>,
    /// `provider/model`. `None` for a turn of release 0.1.0 that got no reply.
    pub model: Option<String>,
    /// The word for its [`TurnOutcome`](gateway_domain::session::TurnOutcome).
    pub outcome: String,
    /// Why it failed or paused.
    pub error: Option<Problem>,
    /// Millionths of a US dollar.
    pub cost_micros: u64,
    /// The session's leaf when the turn ended.
    pub leaf: EntryId,
    /// The newest entry of any kind at that time.
    pub last_entry: EntryId,
    /// The first checkpoint that held the turn's work. `None` until one does, if the turn had no
    /// workspace to collect, and for the turns of release 0.1.0.
    pub checkpoint: Option<u64>,
    /// Whether the turn's box went before a checkpoint held its work.
    pub work_lost: bool,
}

impl Store {
    /// The turn that answered a message. `None` until that turn has ended.
    pub async fn turn_that_answered(
        &self,
        id: SessionId,
        message: u64,
    ) -> Result<Option<StoredTurn>, Error> {
        let message = message as i64;
        let row = turn::Entity::find()
            .filter(Column::SessionId.eq(id.to_string()))
            .filter(Column::LastMessage.gte(message))
            .order_by_asc(Column::LastMessage)
            .one(&self.readers)
            .await
            .map_err(Error::read)?;

        let answering = row.filter(|row| row.first_message.is_some_and(|first| first <= message));
        Ok(answering.map(StoredTurn::from))
    }
}

impl From<turn::Model> for StoredTurn {
    fn from(row: turn::Model) -> Self {
        // Advice that cannot be read is left out, since the error stands without it.
        let error_advice = row
            .error_advice
            .and_then(|json| serde_json::from_str(&json).ok());
        Self {
            number: row.number as u64,
            prompt_entry: row.prompt_entry.map(|id| EntryId::new(id as u64)),
            model: row.model,
            outcome: row.outcome,
            error: advice::problem(row.error, error_advice),
            cost_micros: row.cost_micros as u64,
            leaf: EntryId::new(row.leaf as u64),
            last_entry: EntryId::new(row.last_entry as u64),
            checkpoint: row.checkpoint.map(|id| id as u64),
            work_lost: row.work_lost,
        }
    }
}

/// What one change to a session does to its rows of `turns`. Most changes do nothing.
pub(crate) struct TurnChanges {
    ended: Vec<EndedTurn>,
    saved: Vec<SavedMessages>,
    /// The messages whose work the change finds lost.
    lost: Option<MessageRange>,
}

/// The messages numbered from `first` to `last`.
struct MessageRange {
    first: u64,
    last: u64,
}

impl TurnChanges {
    /// `before` is `None` for a session's first change.
    pub(crate) fn new(before: Option<&SessionState>, draft: &Draft) -> Self {
        let now = draft.state().messages;
        let lost = match before {
            Some(before) if before.messages.lost < now.lost => Some(MessageRange {
                first: before.messages.saved + 1,
                last: now.lost,
            }),
            _ => None,
        };
        Self {
            ended: draft.ended_turns.clone(),
            saved: draft.saved_messages.clone(),
            lost,
        }
    }

    pub(crate) async fn write(
        self,
        transaction: &DatabaseTransaction,
        session: &str,
    ) -> Result<(), DbErr> {
        for turn in self.ended {
            insert_turn(transaction, session, turn).await?;
        }

        for saved in self.saved {
            let messages = MessageRange {
                first: saved.first_message,
                last: saved.last_message,
            };
            update_turns(session, &messages)
                .col_expr(Column::Checkpoint, Expr::value(saved.checkpoint as i64))
                .exec(transaction)
                .await?;
        }

        if let Some(messages) = self.lost {
            update_turns(session, &messages)
                .col_expr(Column::WorkLost, Expr::value(true))
                .exec(transaction)
                .await?;
        }
        Ok(())
    }
}

async fn insert_turn(
    transaction: &DatabaseTransaction,
    session: &str,
    turn: EndedTurn,
) -> Result<(), DbErr> {
    let last_number = turn::Entity::find()
        .select_only()
        .column(Column::Number)
        .filter(Column::SessionId.eq(session))
        .order_by_desc(Column::Number)
        .into_tuple::<i64>()
        .one(transaction)
        .await?;

    let row = turn::ActiveModel {
        session_id: Set(session.into()),
        number: Set(last_number.unwrap_or(0) + 1),
        first_message: Set(Some(turn.first_message as i64)),
        last_message: Set(Some(turn.last_message as i64)),
        prompt_entry: Set(Some(turn.prompt_entry.get() as i64)),
        model: Set(Some(turn.model)),
        outcome: Set(turn.ending.outcome.word().into()),
        error: Set(advice::cause_of(turn.ending.error.as_ref())),
        error_advice: Set(
            AdviceRecord::of(turn.ending.error.as_ref()).map(|advice| advice.to_json())
        ),
        cost_micros: audit::bounded(turn.cost_micros),
        leaf: Set(turn.leaf.get() as i64),
        last_entry: Set(turn.last_entry.get() as i64),
        checkpoint: Set(None),
        work_lost: Set(false),
    };
    turn::Entity::insert(row)
        .exec_without_returning(transaction)
        .await?;
    Ok(())
}

/// Starts an update of the turns that answered these messages.
fn update_turns(session: &str, messages: &MessageRange) -> UpdateMany<turn::Entity> {
    turn::Entity::update_many()
        .filter(Column::SessionId.eq(session))
        .filter(Column::LastMessage.between(messages.first as i64, messages.last as i64))
}
