//! Reading sessions and their transcripts. Every query follows an index.
//!
//! A session whose rows cannot be decoded is read as a damaged state, so that it fails no list and no other session.

use std::sync::Arc;

use futures_util::TryStreamExt;
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbErr, EntityTrait, Order, QueryFilter, QueryOrder, QueryResult,
    QuerySelect, Value,
};
use serde::de::DeserializeOwned;

use super::{
    Error, Store, from_json, sql,
    tables::{ending, entry, inbox, session},
    unreadable,
};
use gateway_config::workspace::SyncRules;
use gateway_domain::{
    entry::{Entry, EntryId, Prefix},
    session::{Identity, Message, SessionState},
};

/// A page of entries ends after about this many bytes, so that reading one has a bounded cost.
const PAGE_BYTES: usize = 2 << 20;

/// Text is read as bytes, since damage can leave it invalid as UTF-8.
const SELECT: &str = "SELECT CAST(s.id AS BLOB), CAST(s.name AS BLOB), CAST(s.title AS BLOB), \
    CAST(s.parent_id AS BLOB), CAST(s.dir AS BLOB), s.created_at, CAST(p.data AS BLOB), p.listed_at, p.version \
    FROM placements p JOIN sessions s ON s.id = p.session_id";
/// A decoder's error can quote the damaged value.
const MAX_CAUSE_CHARS: usize = 200;

/// What is fixed when a session is created.
#[derive(Clone, Debug)]
pub struct Frozen {
    pub prefix: Prefix,
    pub sync: SyncRules,
}

#[derive(Debug)]
pub struct Stored {
    pub identity: Identity,
    pub state: SessionState,
    /// Its place in the list of sessions.
    pub listed_at: i64,
}

/// How the turn that answered a message ended.
#[derive(Debug, Default)]
pub struct StoredEnding {
    pub outcome: String,
    pub error: Option<String>,
    pub last_entry: EntryId,
    pub work_lost: bool,
}

/// Which entries to read.
#[derive(Clone, Copy, Debug)]
pub enum Page {
    /// The first ones after this id.
    After(EntryId),
    /// The last ones before this id.
    Before(EntryId),
}

impl Store {
    pub async fn session(&self, id: SessionId) -> Result<Option<Stored>, Error> {
        Ok(self
            .select_sessions("WHERE p.session_id = ?", vec![id.to_string().into()])
            .await?
            .pop())
    }

    /// Sessions by their last message or turn, newest first, starting below a place in that order.
    pub async fn sessions(
        &self,
        below: (i64, &str),
        search: &str,
        limit: u32,
    ) -> Result<Vec<Stored>, Error> {
        let clause = "WHERE (p.listed_at, p.session_id) < (?1, ?2) \
            AND instr(p.words, ?3) \
            ORDER BY p.listed_at DESC, p.session_id DESC LIMIT ?4";
        self.select_sessions(
            clause,
            vec![
                below.0.into(),
                below.1.into(),
                search.to_lowercase().into(),
                limit.into(),
            ],
        )
        .await
    }

    /// The session with this name or, failing that, up to two whose id starts with it.
    pub async fn find_sessions(&self, name_or_prefix: &str) -> Result<Vec<SessionId>, Error> {
        let query = "SELECT id FROM sessions WHERE name = ?1 UNION ALL SELECT id FROM sessions \
            WHERE ?1 != '' AND id >= ?1 AND id < ?1 || 'g' AND NOT EXISTS (SELECT 1 FROM sessions WHERE name = ?1) LIMIT 2";
        self.select_ids(query, vec![name_or_prefix.into()]).await
    }

    pub async fn session_created_by(&self, request_key: &str) -> Result<Option<SessionId>, Error> {
        Ok(self
            .select_ids(
                "SELECT id FROM sessions WHERE request_key = ?",
                vec![request_key.into()],
            )
            .await?
            .pop())
    }

    pub async fn sessions_to_resume(&self) -> Result<Vec<SessionId>, Error> {
        self.select_ids(
            "SELECT session_id FROM placements WHERE needs_driver = 1",
            Vec::new(),
        )
        .await
    }

    /// Deleted sessions whose files may still exist.
    pub async fn unfinished_deletions(&self) -> Result<Vec<SessionId>, Error> {
        self.select_ids("SELECT session_id FROM deletions", Vec::new())
            .await
    }

    pub async fn frozen(&self, id: SessionId) -> Result<Frozen, Error> {
        let row = session::Entity::find_by_id(id.to_string())
            .one(&self.readers)
            .await;
        row.and_then(|row| {
            let row = row.ok_or_else(|| DbErr::RecordNotFound(format!("session {id}")))?;
            Ok(Frozen {
                prefix: from_json(&row.prefix)?,
                sync: from_json(&row.sync_rules)?,
            })
        })
        .map_err(unreadable)
    }

    /// The number of the message that was sent with this idempotency key.
    pub async fn message_with_key(&self, id: SessionId, key: &str) -> Result<Option<u64>, Error> {
        let query = inbox::Entity::find()
            .select_only()
            .column(inbox::Column::Number);
        let query = query
            .filter(inbox::Column::SessionId.eq(id.to_string()))
            .filter(inbox::Column::Key.eq(key));
        Ok(query
            .into_tuple::<i64>()
            .one(&self.readers)
            .await
            .map_err(unreadable)?
            .map(|number| number as u64))
    }

    /// `None` until the message is answered.
    pub async fn ending(&self, id: SessionId, message: u64) -> Result<Option<StoredEnding>, Error> {
        let query = ending::Entity::find()
            .filter(ending::Column::SessionId.eq(id.to_string()))
            .filter(ending::Column::LastMessage.gte(message as i64))
            .order_by_asc(ending::Column::LastMessage);
        let row = query.one(&self.readers).await.map_err(unreadable)?;
        Ok(row
            .filter(|row| row.first_message as u64 <= message)
            .map(|row| StoredEnding {
                outcome: row.outcome,
                error: row.error,
                last_entry: EntryId::new(row.last_entry as u64),
                work_lost: row.work_lost,
            }))
    }

    /// Up to `limit` entries, in id order. A page that is not empty may be short; read on from its end.
    pub async fn entries(
        &self,
        id: SessionId,
        page: Page,
        limit: u64,
    ) -> Result<Vec<Entry>, Error> {
        let bound = |id: EntryId| i64::try_from(id.get()).unwrap_or(i64::MAX);
        let (range, order) = match page {
            Page::After(after) => (entry::Column::Id.gt(bound(after)), Order::Asc),
            Page::Before(before) => (entry::Column::Id.lt(bound(before)), Order::Desc),
        };
        let query = entry::Entity::find()
            .filter(entry::Column::SessionId.eq(id.to_string()))
            .filter(range);
        let query = query.order_by(entry::Column::Id, order).limit(limit);
        let read = async {
            let mut rows = query.stream(&self.readers).await?;
            let mut entries = Vec::<Entry>::new();
            let mut bytes = 0;
            while bytes < PAGE_BYTES
                && let Some(row) = rows.try_next().await?
            {
                bytes += row.data.len();
                entries.push(from_json(&row.data)?);
            }
            entries.sort_by_key(|entry| entry.id);
            Ok(entries)
        };
        read.await.map_err(unreadable)
    }

    async fn select_ids(&self, query: &str, values: Vec<Value>) -> Result<Vec<SessionId>, Error> {
        let rows = self
            .readers
            .query_all_raw(sql(query, values))
            .await
            .map_err(unreadable)?;
        Ok(rows.iter().filter_map(session_id).collect())
    }

    async fn select_sessions(
        &self,
        clause: &str,
        values: Vec<Value>,
    ) -> Result<Vec<Stored>, Error> {
        let rows = self
            .readers
            .query_all_raw(sql(&format!("{SELECT} {clause}"), values))
            .await
            .map_err(unreadable)?;
        let mut sessions = Vec::with_capacity(rows.len());
        for row in &rows {
            if let Some(id) = session_id(row) {
                sessions.push(self.stored(id, row).await.map_err(unreadable)?);
            }
        }
        Ok(sessions)
    }

    async fn stored(&self, id: SessionId, row: &QueryResult) -> Result<Stored, DbErr> {
        let parent: Option<Vec<u8>> = row.try_get_by_index(3)?;
        let identity = Identity {
            id,
            name: lossy_text(row, 1)?,
            title: lossy_text(row, 2)?,
            parent: parent.and_then(|parent| String::from_utf8_lossy(&parent).parse().ok()),
            dir: lossy_text(row, 4)?,
            created_at: row.try_get_by_index(5)?,
        };
        let listed_at = row.try_get_by_index(7)?;
        let mut state = match self.state(id, &row.try_get_by_index::<Vec<u8>>(6)?).await {
            Err(DbErr::Json(cause)) => SessionState::damaged(
                gateway_text::one_line(&cause, MAX_CAUSE_CHARS),
                self.last_entry(id).await?,
                listed_at,
            ),
            state => state?,
        };
        // Commits are guarded by the column, so a state that disagreed with it could never be changed.
        state.version = row.try_get_by_index::<i64>(8)? as u64;
        Ok(Stored {
            identity,
            state,
            listed_at,
        })
    }

    /// Decodes a state and its waiting messages. Damage to either gives `DbErr::Json`.
    async fn state(&self, id: SessionId, data: &[u8]) -> Result<SessionState, DbErr> {
        let mut state: SessionState = from_json_bytes(data)?;
        if state.messages.delivered >= state.messages.sent {
            return Ok(state);
        }
        let query = "SELECT number, CAST(key AS BLOB), CAST(body AS BLOB) FROM inbox \
            WHERE session_id = ? AND number > ? AND number <= ? AND body IS NOT NULL ORDER BY number";
        let values = [
            id.to_string().into(),
            (state.messages.delivered as i64).into(),
            (state.messages.sent as i64).into(),
        ];
        for row in self.readers.query_all_raw(sql(query, values)).await? {
            let key: Option<Vec<u8>> = row.try_get_by_index(1)?;
            state.inbox.push(Arc::new(Message {
                number: row.try_get_by_index::<i64>(0)? as u64,
                key: key.map(|key| String::from_utf8_lossy(&key).into()),
                body: from_json_bytes(&row.try_get_by_index::<Vec<u8>>(2)?)?,
            }));
        }
        Ok(state)
    }

    async fn last_entry(&self, id: SessionId) -> Result<EntryId, DbErr> {
        let query = entry::Entity::find()
            .select_only()
            .column(entry::Column::Id);
        let query = query
            .filter(entry::Column::SessionId.eq(id.to_string()))
            .order_by_desc(entry::Column::Id);
        let newest = query.into_tuple::<i64>().one(&self.readers).await?;
        Ok(EntryId::new(newest.unwrap_or(0) as u64))
    }
}

/// The id in the first column. No command could name a row whose id is damaged, so that row is logged and left out.
fn session_id(row: &QueryResult) -> Option<SessionId> {
    let text = lossy_text(row, 0).unwrap_or_default();
    let id = text.parse().ok();
    if id.is_none() {
        tracing::error!("a session is left out, because its stored id {text:?} is damaged");
    }
    id
}

fn lossy_text(row: &QueryResult, column: usize) -> Result<String, DbErr> {
    Ok(String::from_utf8_lossy(&row.try_get_by_index::<Vec<u8>>(column)?).into())
}

fn from_json_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DbErr> {
    from_json(str::from_utf8(bytes).map_err(|error| DbErr::Json(error.to_string()))?)
}
