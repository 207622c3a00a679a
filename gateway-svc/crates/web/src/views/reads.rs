//! Reads that take several calls of `ops`, and that more than one view needs.

use std::collections::{BTreeSet, HashMap};

use gateway_ops::{Error, Ops};
use outrigger_protocol::control::{Entry, ListAuditRequest, ListEntriesRequest, SessionRef};

use crate::{
    page_route::AuditCursor,
    render::{
        transcript::{is_reply, is_tool_result},
        usage::{AUDIT_PAGE_ROWS, AuditPage},
    },
};

/// Whose rows a page of the audit trail shows. Each text is an id.
pub enum AuditScope<'a> {
    Gateway,
    Environment(&'a str),
    Session(&'a str),
}

pub async fn read_audit_page(
    ops: &Ops,
    scope: AuditScope<'_>,
    cursor: AuditCursor,
) -> Result<AuditPage, Error> {
    let mut request = ListAuditRequest {
        limit: AUDIT_PAGE_ROWS,
        before: cursor,
        ..ListAuditRequest::default()
    };
    match scope {
        AuditScope::Gateway => {}
        AuditScope::Environment(id) => request.environment = id.into(),
        AuditScope::Session(id) => request.session = id.into(),
    }
    let audit = ops.list_audit(request).await?;

    let session_ids: BTreeSet<_> = audit
        .rows
        .iter()
        .map(|row| &row.session_id)
        .filter(|id| !id.is_empty())
        .collect();
    let mut session_names = HashMap::new();
    for id in session_ids {
        let reference = SessionRef {
            session: id.clone(),
        };
        if let Ok(session) = ops.get_session(reference).await {
            session_names.insert(id.clone(), session.name);
        }
    }
    Ok(AuditPage {
        audit,
        cursor,
        session_names,
    })
}

/// The page of the transcript that ends just before the entry with this id.
pub async fn read_entries_before(
    ops: &Ops,
    session: &str,
    before: u64,
) -> Result<Vec<Entry>, Error> {
    let request = ListEntriesRequest {
        session: session.into(),
        before,
        ..ListEntriesRequest::default()
    };
    Ok(ops.list_entries(request).await?.entries)
}

/// Extends a page of entries backwards to the reply whose calls its first tool results answer,
/// since a call and its result are shown as one row.
pub async fn extend_to_their_calls(
    ops: &Ops,
    session: &str,
    mut entries: Vec<Entry>,
) -> Result<Vec<Entry>, Error> {
    while starts_inside_a_step(&entries) {
        let mut earlier = read_entries_before(ops, session, entries[0].id).await?;
        if earlier.is_empty() {
            break;
        }
        let last_reply = earlier.iter().rposition(is_agents_reply).unwrap_or(0);
        entries.splice(..0, earlier.drain(last_reply..));
    }
    Ok(entries)
}

/// Whether a result, or a helper's entry, comes before any reply of the agent's.
fn starts_inside_a_step(entries: &[Entry]) -> bool {
    entries
        .iter()
        .take_while(|entry| !is_agents_reply(entry))
        .any(|entry| is_tool_result(entry) || entry.helper)
}

fn is_agents_reply(entry: &Entry) -> bool {
    is_reply(entry) && !entry.helper
}
