//! Reading a session's entries: by pages in the order of their ids, or along one branch.

use futures_util::TryStreamExt;
use gateway_domain::{
    Epoch,
    entry::{Entry, EntryBody, EntryId, NoticeLevel},
};
use outrigger_protocol::ids::SessionId;
use sea_orm::{
    ColumnTrait, DbErr, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Select,
};

use crate::{
    Error, Store,
    entities::entry,
    query::as_bytes,
    records::{self, DecodeError},
};

/// One query ends with the row that takes it past this size, so that it soon frees its connection.
const PAGE_BYTES: usize = 2 << 20;

/// Which entries to read.
#[derive(Clone, Copy, Debug)]
pub enum EntryPage {
    /// The first ones after this id.
    After(EntryId),
    /// The last ones before this id.
    Before(EntryId),
}

/// A walk from a leaf towards the root, by way of each entry's parent.
///
/// It ends at the newest summary, at the root, or at an entry that the caller already knows. Entries
/// can be offered from memory first, and [`Store::finish_walk`] reads the rest.
#[derive(Debug)]
pub struct BranchWalk {
    /// The entry that comes next. [`EntryId::NONE`] past a summary or the root.
    next: EntryId,
    known: Option<EntryId>,
}

impl BranchWalk {
    /// A walk that starts with `leaf`, and stops short of `known` if it comes to that.
    pub fn new(leaf: EntryId, known: Option<EntryId>) -> Self {
        Self { next: leaf, known }
    }

    /// Whether the walk ended because it came to the known entry.
    pub fn has_reached_known(&self) -> bool {
        self.next != EntryId::NONE && Some(self.next) == self.known
    }

    /// Whether this entry is the one that comes next.
    pub fn wants(&self, id: EntryId) -> bool {
        !self.is_done() && id == self.next
    }

    /// Goes past an entry that the walk [wants](Self::wants).
    pub fn pass(&mut self, entry: &Entry) {
        self.next = match entry.body {
            EntryBody::Summary { .. } => EntryId::NONE,
            _ => entry.parent,
        };
    }

    fn is_done(&self) -> bool {
        self.next == EntryId::NONE || self.has_reached_known()
    }
}

/// An entry in its stored form, which is also the form that `sessions export` gives it in.
pub fn entry_json(entry: &Entry) -> serde_json::Value {
    records::entry_value(entry)
}

impl Store {
    /// Up to `limit` entries, in the order of their ids. A page that is not empty may be short; read
    /// on from its end.
    ///
    /// Pages are for people, so an entry that cannot be decoded is given as a notice that says so.
    pub async fn entries(
        &self,
        id: SessionId,
        page: EntryPage,
        limit: u64,
    ) -> Result<Vec<Entry>, Error> {
        self.read_page(id, page, limit).await.map_err(Error::read)
    }

    /// Reads the rest of a walk. Gives its entries, newest first.
    ///
    /// A request cannot leave an entry out, so one that is damaged or missing is [`Error::Damaged`].
    pub async fn finish_walk(
        &self,
        id: SessionId,
        walk: &mut BranchWalk,
    ) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        while !walk.is_done() {
            self.walk_one_page(id, walk, &mut entries).await?;
        }
        Ok(entries)
    }

    /// The id of a session's newest entry, whatever its state says.
    pub(crate) async fn last_entry(&self, id: SessionId) -> Result<EntryId, DbErr> {
        let newest = entry::Entity::find()
            .select_only()
            .column(entry::Column::Id)
            .filter(entry::Column::SessionId.eq(id.to_string()))
            .order_by_desc(entry::Column::Id)
            .into_tuple::<i64>()
            .one(&self.readers)
            .await?;
        Ok(EntryId::new(newest.unwrap_or(0) as u64))
    }

    async fn read_page(
        &self,
        id: SessionId,
        page: EntryPage,
        limit: u64,
    ) -> Result<Vec<Entry>, DbErr> {
        let query = match page {
            EntryPage::After(after) => entry_rows(id)
                .filter(entry::Column::Id.gt(as_column(after)))
                .order_by_asc(entry::Column::Id),
            EntryPage::Before(before) => entry_rows(id)
                .filter(entry::Column::Id.lt(as_column(before)))
                .order_by_desc(entry::Column::Id),
        };
        let mut rows = query
            .limit(limit)
            .into_model::<EntryRow>()
            .stream(&self.readers)
            .await?;

        let mut entries = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some(row) = rows.try_next().await?
        {
            bytes += row.data.len();
            entries.push(row.decode().unwrap_or_else(|cause| row.placeholder(&cause)));
        }
        entries.sort_by_key(|entry| entry.id);
        Ok(entries)
    }

    /// Takes a walk through one page of rows.
    ///
    /// A parent has a lower id than its child, so one backward scan of the index meets the whole
    /// branch in order. Rows off the branch are passed over without being decoded.
    async fn walk_one_page(
        &self,
        id: SessionId,
        walk: &mut BranchWalk,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Error> {
        let start = walk.next;
        // The driver reads rows ahead, and those from the known entry down are seldom needed.
        let floor = walk
            .known
            .filter(|&known| known < start)
            .unwrap_or(EntryId::NONE);
        let mut rows = entry_rows(id)
            .filter(entry::Column::Id.lte(as_column(start)))
            .filter(entry::Column::Id.gt(as_column(floor)))
            .order_by_desc(entry::Column::Id)
            .into_model::<EntryRow>()
            .stream(&self.readers)
            .await
            .map_err(Error::read)?;

        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && !walk.is_done()
            && let Some(row) = rows.try_next().await.map_err(Error::read)?
        {
            bytes += row.data.len();
            if walk.wants(row.id()) {
                let entry = row
                    .decode()
                    .map_err(|cause| damaged_entry(row.id(), &cause))?;
                walk.pass(&entry);
                entries.push(entry);
            }
        }

        if walk.next == start {
            return Err(damaged_entry(
                start,
                &DecodeError::Damaged("its row is missing".into()),
            ));
        }
        Ok(())
    }
}

/// A row of `entries`. Its text may be damaged, so it is read as bytes.
#[derive(FromQueryResult)]
struct EntryRow {
    id: i64,
    data: Vec<u8>,
}

impl EntryRow {
    fn id(&self) -> EntryId {
        EntryId::new(self.id as u64)
    }

    fn decode(&self) -> Result<Entry, DecodeError> {
        let entry = records::decode_entry(&self.data)?;
        // Readers go from one id to the next, so a wrong one could send them in a circle.
        if entry.id != self.id() || entry.parent >= entry.id {
            return Err(DecodeError::Damaged("its id or its parent is wrong".into()));
        }
        Ok(entry)
    }

    /// Stands in for the entry, which cannot be decoded.
    fn placeholder(&self, cause: &DecodeError) -> Entry {
        let id = self.id();
        Entry {
            id,
            parent: id.previous(),
            run: None,
            epoch: Epoch::NONE,
            at: 0,
            is_helper: false,
            body: EntryBody::UserNotice {
                level: NoticeLevel::Error,
                text: format!("Entry {id} cannot be read ({}).", cause.summary()),
                advice: None,
            },
        }
    }
}

fn damaged_entry(id: EntryId, cause: &DecodeError) -> Error {
    Error::damaged(format!("entry {id}"), cause)
}

/// Selects a session's entries as [`EntryRow`]s.
fn entry_rows(session: SessionId) -> Select<entry::Entity> {
    entry::Entity::find()
        .select_only()
        .column(entry::Column::Id)
        .expr_as(as_bytes(entry::Column::Data), "data")
        .filter(entry::Column::SessionId.eq(session.to_string()))
}

/// An id as SQLite's signed integer. A client may name one that is beyond any real entry's.
fn as_column(id: EntryId) -> i64 {
    i64::try_from(id.get()).unwrap_or(i64::MAX)
}
