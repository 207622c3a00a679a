//! Parts of a page that are loaded only when they come into view, so that a page opens quickly whatever its size.

use futures_util::TryStreamExt;
use maud::Markup;
use outrigger_protocol::control::{
    DiffRequest, Entry, ListEntriesRequest, ListEnvironmentsRequest, SessionRef,
};
use serde::{Deserialize, Serialize};

use crate::render::{changes, diff, environments, transcript};
use gateway_ops::{Error, Ops};

/// How much of one file's patch is read. The download has all of it.
const MAX_PATCH_BYTES: usize = 512 << 10;

/// A `checkpoint` is only there to make the element differ, and so load again, when there is a newer one.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fragment {
    Earlier {
        session: String,
        before: u64,
    },
    Files {
        session: String,
        from: usize,
        checkpoint: u64,
    },
    Diff {
        session: String,
        paths: Vec<String>,
        checkpoint: u64,
    },
    EndedEnvironments {
        live: usize,
    },
}

impl Fragment {
    pub async fn load(self, ops: &Ops) -> Result<Markup, Error> {
        Ok(match self {
            Self::Earlier { session, before } => {
                let entries = entries_before(ops, &session, before).await?;
                transcript::page(&session, &with_their_calls(ops, &session, entries).await?)
            }
            Self::Files {
                session,
                from,
                checkpoint,
            } => {
                let changes = ops
                    .get_changes(SessionRef {
                        session: session.clone(),
                    })
                    .await?;
                changes::files(&session, &changes, from, checkpoint)
            }
            Self::Diff { session, paths, .. } => {
                let path = paths.first().cloned().unwrap_or_default();
                let mut stream = match ops
                    .diff(DiffRequest {
                        session,
                        paths,
                        ..DiffRequest::default()
                    })
                    .await
                {
                    // The file has gone since the list was drawn, and the list is about to follow.
                    Err(Error::Invalid(_)) => return Ok(diff::patch(&path, "", false)),
                    stream => stream?,
                };
                let mut patch = Vec::new();
                while patch.len() <= MAX_PATCH_BYTES
                    && let Some(chunk) = stream.try_next().await?
                {
                    patch.extend_from_slice(&chunk);
                }
                diff::patch(
                    &path,
                    &String::from_utf8_lossy(&patch),
                    patch.len() > MAX_PATCH_BYTES,
                )
            }
            Self::EndedEnvironments { .. } => environments::ended(
                ops.list_environments(ListEnvironmentsRequest { ended: true })
                    .await?
                    .environments,
            ),
        })
    }
}

/// Extends a page of entries backwards to the assistant entry that its first tool results answer, since a call and
/// its result are shown as one row.
pub async fn with_their_calls(
    ops: &Ops,
    session: &str,
    mut entries: Vec<Entry>,
) -> Result<Vec<Entry>, Error> {
    let is_reply = |entry: &Entry| entry.kind == "assistant";
    while entries
        .iter()
        .take_while(|entry| !is_reply(entry))
        .any(|entry| entry.kind == "tool_result")
    {
        let mut earlier = entries_before(ops, session, entries[0].id).await?;
        if earlier.is_empty() {
            break;
        }
        earlier.drain(..earlier.iter().rposition(is_reply).unwrap_or(0));
        entries.splice(..0, earlier);
    }
    Ok(entries)
}

async fn entries_before(ops: &Ops, session: &str, before: u64) -> Result<Vec<Entry>, Error> {
    Ok(ops
        .list_entries(ListEntriesRequest {
            session: session.into(),
            before,
            after: 0,
            limit: 0,
        })
        .await?
        .entries)
}
