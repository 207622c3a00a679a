//! Finding, listing and reading sessions. Every query follows an index.
//!
//! A session whose rows cannot be decoded is read as a damaged state, so that it fails no list and no
//! other session.

use std::sync::Arc;

use gateway_config::workspace::SyncRules;
use gateway_domain::{
    CallerEnvironment, Millis,
    entry::Prefix,
    session::{InboxMessage, MessageCounts, SessionIdentity, SessionState},
};
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ColumnTrait, DbErr, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Select,
    sea_query::Expr,
};

use crate::{
    Error, Store,
    entities::{deletion, inbox, session, session_state},
    query::{as_bytes, id_starts_with, lossy_text},
    records::{self, DecodeError},
};

/// The settings that are frozen when a session is created.
#[derive(Clone, Debug)]
pub struct FrozenSettings {
    /// What each of its model requests starts with.
    pub prefix: Prefix,
    /// Which of its files travel.
    pub sync: SyncRules,
    /// Where its user's toolchains are.
    pub caller: CallerEnvironment,
}

/// A session as it was read from the database.
#[derive(Debug)]
pub struct StoredSession {
    /// Damaged text in it is replaced, not refused.
    pub identity: SessionIdentity,
    /// A placeholder with `damaged` set, if the stored state cannot be decoded.
    pub state: SessionState,
    /// When one of its messages last made progress. The list of sessions is sorted by this.
    pub listed_at: Millis,
}

impl Store {
    /// The session with this id, or `None` if there is none.
    pub async fn session(&self, id: SessionId) -> Result<Option<StoredSession>, Error> {
        let query = session_state::Entity::find_by_id(id.to_string());
        Ok(self.read_sessions(query).await?.pop())
    }

    /// Sessions whose name, title or folder holds `search`, the most recently active first.
    ///
    /// `below` is the `listed_at` and the id of the last session on the page before.
    pub async fn sessions(
        &self,
        below: (Millis, &str),
        search: &str,
        limit: u32,
    ) -> Result<Vec<StoredSession>, Error> {
        let (listed_at, id) = below;
        let is_below = Expr::cust_with_values(
            "(listed_at, session_id) < (?, ?)",
            [sea_orm::Value::from(listed_at), id.into()],
        );
        let matches_search = Expr::cust_with_values("instr(words, ?)", [search.to_lowercase()]);

        let query = session_state::Entity::find()
            .filter(is_below)
            .filter(matches_search)
            .order_by_desc(session_state::Column::ListedAt)
            .order_by_desc(session_state::Column::SessionId)
            .limit(u64::from(limit));
        self.read_sessions(query).await
    }

    /// The session with this name or, failing that, up to two whose id starts with it.
    pub async fn find_sessions(&self, name_or_prefix: &str) -> Result<Vec<SessionId>, Error> {
        let by_name = session::Entity::find().filter(session::Column::Name.eq(name_or_prefix));
        let named = self.read_ids(by_name, session::Column::Id).await?;
        if !named.is_empty() || name_or_prefix.is_empty() {
            return Ok(named);
        }

        let by_id =
            session::Entity::find().filter(id_starts_with(session::Column::Id, name_or_prefix));
        self.read_ids(by_id.limit(2), session::Column::Id).await
    }

    /// The session that a request with this idempotency key created.
    pub async fn session_created_by(&self, request_key: &str) -> Result<Option<SessionId>, Error> {
        let query = session::Entity::find().filter(session::Column::RequestKey.eq(request_key));
        Ok(self.read_ids(query, session::Column::Id).await?.pop())
    }

    /// The sessions that have anything to do or to watch over.
    pub async fn sessions_to_resume(&self) -> Result<Vec<SessionId>, Error> {
        // A literal, so that SQLite can tell when it plans the query that the partial index serves.
        let query = session_state::Entity::find().filter(Expr::cust("needs_driver = 1"));
        self.read_ids(query, session_state::Column::SessionId).await
    }

    /// Deleted sessions whose entries or files may still exist.
    pub async fn unfinished_deletions(&self) -> Result<Vec<SessionId>, Error> {
        self.read_ids(deletion::Entity::find(), deletion::Column::SessionId)
            .await
    }

    /// The frozen settings of a session that must exist.
    pub async fn frozen(&self, id: SessionId) -> Result<FrozenSettings, Error> {
        let row = session::Entity::find_by_id(id.to_string())
            .select_only()
            .expr_as(as_bytes(session::Column::Prefix), "prefix")
            .expr_as(as_bytes(session::Column::SyncRules), "sync_rules")
            .expr_as(as_bytes(session::Column::Caller), "caller")
            .into_model::<FrozenRow>()
            .one(&self.readers)
            .await
            .map_err(Error::read)?;
        let Some(row) = row else {
            return Err(Error::read(DbErr::RecordNotFound(format!("session {id}"))));
        };

        let prefix = records::decode_prefix(&row.prefix);
        let sync = records::decode_sync_rules(&row.sync_rules);
        let caller = records::decode_caller(&row.caller);
        Ok(FrozenSettings {
            prefix: prefix
                .map_err(|cause| Error::damaged("its system prompt and tools", &cause))?,
            sync: sync.map_err(|cause| Error::damaged("its sync rules", &cause))?,
            caller: caller.map_err(|cause| Error::damaged("its caller's environment", &cause))?,
        })
    }

    /// The number of the message that was sent with this idempotency key.
    pub async fn message_with_key(&self, id: SessionId, key: &str) -> Result<Option<u64>, Error> {
        let number = inbox::Entity::find()
            .select_only()
            .column(inbox::Column::Number)
            .filter(inbox::Column::SessionId.eq(id.to_string()))
            .filter(inbox::Column::Key.eq(key))
            .into_tuple::<i64>()
            .one(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(number.map(|number| number as u64))
    }

    /// The session ids in one column of a query's rows.
    async fn read_ids<E: EntityTrait>(
        &self,
        query: Select<E>,
        column: E::Column,
    ) -> Result<Vec<SessionId>, Error> {
        let ids = query
            .select_only()
            .expr_as(as_bytes(column), "id_bytes")
            .into_tuple::<Vec<u8>>()
            .all(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(ids.iter().filter_map(|id| parse_session_id(id)).collect())
    }

    async fn read_sessions(
        &self,
        query: Select<session_state::Entity>,
    ) -> Result<Vec<StoredSession>, Error> {
        let rows = query
            .inner_join(session::Entity)
            .select_only()
            .expr_as(as_bytes(session::Column::Id), "id")
            .expr_as(as_bytes(session::Column::Name), "name")
            .expr_as(as_bytes(session::Column::Title), "title")
            .expr_as(as_bytes(session::Column::ParentId), "parent_id")
            .expr_as(as_bytes(session::Column::Dir), "dir")
            .column(session::Column::CreatedAt)
            .expr_as(as_bytes(session_state::Column::Data), "data")
            .column(session_state::Column::ListedAt)
            .column(session_state::Column::Version)
            .into_model::<SessionRow>()
            .all(&self.readers)
            .await
            .map_err(Error::read)?;

        let mut sessions = Vec::with_capacity(rows.len());
        for row in rows {
            if let Some(id) = parse_session_id(&row.id) {
                sessions.push(self.decode_session(id, &row).await.map_err(Error::read)?);
            }
        }
        Ok(sessions)
    }

    async fn decode_session(
        &self,
        id: SessionId,
        row: &SessionRow,
    ) -> Result<StoredSession, DbErr> {
        let decoded = match records::decode_state(&row.data) {
            Ok(state) => {
                let waiting = self.waiting_messages(id, state.messages).await?;
                with_inbox(state, &waiting)
            }
            Err(error) => Err(error),
        };
        let mut state = match decoded {
            Ok(state) => state,
            Err(error) => {
                SessionState::damaged(error.summary(), self.last_entry(id).await?, row.listed_at)
            }
        };
        // Commits are guarded by the column, so a state that disagreed with it could never be changed.
        state.version = row.version as u64;

        Ok(StoredSession {
            identity: row.identity(id),
            state,
            listed_at: row.listed_at,
        })
    }

    /// The rows of the messages that were sent but not delivered, oldest first.
    async fn waiting_messages(
        &self,
        id: SessionId,
        messages: MessageCounts,
    ) -> Result<Vec<MessageRow>, DbErr> {
        if messages.delivered >= messages.sent {
            return Ok(Vec::new());
        }
        inbox::Entity::find()
            .select_only()
            .column(inbox::Column::Number)
            .expr_as(as_bytes(inbox::Column::Key), "key")
            .expr_as(as_bytes(inbox::Column::Body), "body")
            .filter(inbox::Column::SessionId.eq(id.to_string()))
            .filter(inbox::Column::Number.gt(messages.delivered as i64))
            .filter(inbox::Column::Number.lte(messages.sent as i64))
            .filter(inbox::Column::Body.is_not_null())
            .order_by_asc(inbox::Column::Number)
            .into_model::<MessageRow>()
            .all(&self.readers)
            .await
    }
}

/// A row of `sessions` joined with its state. The text may be damaged, so it is read as bytes.
#[derive(FromQueryResult)]
struct SessionRow {
    id: Vec<u8>,
    name: Vec<u8>,
    title: Vec<u8>,
    parent_id: Option<Vec<u8>>,
    dir: Vec<u8>,
    created_at: i64,
    data: Vec<u8>,
    listed_at: i64,
    version: i64,
}

impl SessionRow {
    fn identity(&self, id: SessionId) -> SessionIdentity {
        let parent = self.parent_id.as_deref().map(lossy_text);
        SessionIdentity {
            id,
            name: lossy_text(&self.name),
            title: lossy_text(&self.title),
            parent: parent.and_then(|parent| parent.parse().ok()),
            dir: lossy_text(&self.dir),
            created_at: self.created_at,
        }
    }
}

/// The frozen columns of `sessions`. The text may be damaged, so it is read as bytes.
#[derive(FromQueryResult)]
struct FrozenRow {
    prefix: Vec<u8>,
    sync_rules: Vec<u8>,
    caller: Vec<u8>,
}

/// A waiting message. The text may be damaged, so it is read as bytes.
#[derive(FromQueryResult)]
struct MessageRow {
    number: i64,
    key: Option<Vec<u8>>,
    body: Vec<u8>,
}

fn with_inbox(
    mut state: SessionState,
    waiting: &[MessageRow],
) -> Result<SessionState, DecodeError> {
    for row in waiting {
        state.inbox.push(Arc::new(InboxMessage {
            number: row.number as u64,
            key: row.key.as_deref().map(lossy_text),
            body: records::decode_message(&row.body)?,
        }));
    }
    Ok(state)
}

/// No command could name a session whose id is damaged, so that one is logged and left out.
fn parse_session_id(bytes: &[u8]) -> Option<SessionId> {
    let text = lossy_text(bytes);
    let id = text.parse().ok();
    if id.is_none() {
        tracing::error!("a session is left out, because its stored id {text:?} is damaged");
    }
    id
}
