//! Reading sessions and their transcripts. Every query follows an index.

use std::sync::Arc;

use futures_util::TryStreamExt;
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbErr, EntityTrait, Order, QueryFilter, QueryOrder, QueryResult, QuerySelect, Value,
};

use super::{
    Error, Store, from_json, sql,
    tables::{entry, inbox, session},
    unreadable,
};
use crate::{
    config::workspace::SyncRules,
    domain::{
        entry::{Entry, EntryId, Prefix},
        session::{Identity, Message, State},
    },
};

/// A page of entries ends after about this many bytes, so that reading one has a bounded cost.
const PAGE_BYTES: usize = 2 << 20;

const SELECT: &str = "SELECT s.id, s.name, s.title, s.parent_id, s.dir, s.created_at, p.data, p.listed_at \
    FROM placements p JOIN sessions s ON s.id = p.session_id";

/// What is fixed when a session is created.
#[derive(Clone, Debug)]
pub struct Frozen {
    pub prefix: Prefix,
    pub sync: SyncRules,
}

#[derive(Debug)]
pub struct Stored {
    pub identity: Identity,
    pub state: State,
    /// Its place in the list of sessions.
    pub listed_at: i64,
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
        Ok(self.select_sessions("WHERE p.session_id = ?", vec![id.to_string().into()]).await?.pop())
    }

    /// Sessions by their last message or turn, newest first, starting below a place in that order.
    pub async fn sessions(&self, below: (i64, &str), search: &str, limit: u32) -> Result<Vec<Stored>, Error> {
        let clause = "WHERE (p.listed_at, p.session_id) < (?1, ?2) \
            AND instr(p.words, ?3) \
            ORDER BY p.listed_at DESC, p.session_id DESC LIMIT ?4";
        self.select_sessions(clause, vec![below.0.into(), below.1.into(), search.to_lowercase().into(), limit.into()])
            .await
    }

    /// The session with this name or, failing that, up to two whose id starts with it.
    pub async fn find_sessions(&self, name_or_prefix: &str) -> Result<Vec<SessionId>, Error> {
        let query = "SELECT id FROM sessions WHERE name = ?1 UNION ALL SELECT id FROM sessions \
            WHERE ?1 != '' AND id >= ?1 AND id < ?1 || 'g' AND NOT EXISTS (SELECT 1 FROM sessions WHERE name = ?1) LIMIT 2";
        self.select_ids(query, vec![name_or_prefix.into()]).await
    }

    pub async fn session_created_by(&self, request_key: &str) -> Result<Option<SessionId>, Error> {
        Ok(self.select_ids("SELECT id FROM sessions WHERE request_key = ?", vec![request_key.into()]).await?.pop())
    }

    pub async fn sessions_to_resume(&self) -> Result<Vec<SessionId>, Error> {
        self.select_ids("SELECT session_id FROM placements WHERE needs_driver = 1", Vec::new()).await
    }

    /// Deleted sessions whose files may still exist.
    pub async fn unfinished_deletions(&self) -> Result<Vec<SessionId>, Error> {
        self.select_ids("SELECT session_id FROM deletions", Vec::new()).await
    }

    pub async fn frozen(&self, id: SessionId) -> Result<Frozen, Error> {
        let row = session::Entity::find_by_id(id.to_string()).one(&self.readers).await;
        row.and_then(|row| {
            let row = row.ok_or_else(|| DbErr::RecordNotFound(format!("session {id}")))?;
            Ok(Frozen { prefix: from_json(&row.prefix)?, sync: from_json(&row.sync_rules)? })
        })
        .map_err(unreadable)
    }

    /// The number of the message that was sent with this idempotency key.
    pub async fn message_with_key(&self, id: SessionId, key: &str) -> Result<Option<u64>, Error> {
        let query = inbox::Entity::find().select_only().column(inbox::Column::Number);
        let query = query.filter(inbox::Column::SessionId.eq(id.to_string())).filter(inbox::Column::Key.eq(key));
        Ok(query.into_tuple::<i64>().one(&self.readers).await.map_err(unreadable)?.map(|number| number as u64))
    }

    /// Up to `limit` entries, in id order. A page that is not empty may be short; read on from its end.
    pub async fn entries(&self, id: SessionId, page: Page, limit: u64) -> Result<Vec<Entry>, Error> {
        let bound = |id: EntryId| i64::try_from(id).unwrap_or(i64::MAX);
        let (range, order) = match page {
            Page::After(after) => (entry::Column::Id.gt(bound(after)), Order::Asc),
            Page::Before(before) => (entry::Column::Id.lt(bound(before)), Order::Desc),
        };
        let query = entry::Entity::find().filter(entry::Column::SessionId.eq(id.to_string())).filter(range);
        let query = query.order_by(entry::Column::Id, order).limit(limit);
        let read = async {
            let mut rows = query.stream(&self.readers).await?;
            let (mut entries, mut bytes) = (Vec::<Entry>::new(), 0);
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
        let rows = self.readers.query_all_raw(sql(query, values)).await.map_err(unreadable)?;
        rows.iter().map(|row| parse_id(row.try_get_by_index(0)?)).collect::<Result<_, _>>().map_err(unreadable)
    }

    async fn select_sessions(&self, clause: &str, values: Vec<Value>) -> Result<Vec<Stored>, Error> {
        let read = async {
            let rows = self.readers.query_all_raw(sql(&format!("{SELECT} {clause}"), values)).await?;
            let mut sessions = rows.iter().map(stored).collect::<Result<Vec<_>, _>>()?;
            for Stored { identity, state, .. } in &mut sessions {
                if state.messages.delivered < state.messages.sent {
                    state.inbox = self.waiting(identity.id, state).await?;
                }
            }
            Ok(sessions)
        };
        read.await.map_err(unreadable)
    }

    async fn waiting(&self, id: SessionId, state: &State) -> Result<Vec<Arc<Message>>, DbErr> {
        let rows = inbox::Entity::find()
            .filter(inbox::Column::SessionId.eq(id.to_string()))
            .filter(inbox::Column::Number.between(state.messages.delivered as i64 + 1, state.messages.sent as i64))
            .order_by_asc(inbox::Column::Number)
            .all(&self.readers)
            .await?;
        (rows.into_iter())
            .filter_map(|row| Some((row.number as u64, row.key, row.body?)))
            .map(|(number, key, body)| Ok(Arc::new(Message { number, key, body: from_json(&body)? })))
            .collect()
    }
}

fn stored(row: &QueryResult) -> Result<Stored, DbErr> {
    let identity = Identity {
        id: parse_id(row.try_get_by_index(0)?)?,
        name: row.try_get_by_index(1)?,
        title: row.try_get_by_index(2)?,
        parent: row.try_get_by_index::<Option<String>>(3)?.map(parse_id).transpose()?,
        dir: row.try_get_by_index(4)?,
        created_at: row.try_get_by_index(5)?,
    };
    Ok(Stored { identity, state: from_json(&row.try_get_by_index::<String>(6)?)?, listed_at: row.try_get_by_index(7)? })
}

fn parse_id(text: String) -> Result<SessionId, DbErr> {
    text.parse().map_err(|_| DbErr::Type(format!("{text:?} is not a session id")))
}
