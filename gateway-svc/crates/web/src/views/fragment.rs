//! Loading the parts of a page that a tab asks for when they come into view.

use futures_util::TryStreamExt;
use gateway_ops::{Error, Ops};
use maud::Markup;
use outrigger_protocol::control::{DiffRequest, ListEnvironmentsRequest, SessionRef};

use super::reads::{extend_to_their_calls, read_entries_before};
use crate::{
    action::LazyFragment,
    render::{
        changes,
        diff::{self, PatchExtent},
        environments, transcript,
    },
};

/// How much of one file's patch is read. The download has all of it.
const MAX_PATCH_BYTES: usize = 512 << 10;

pub async fn load_fragment(ops: &Ops, fragment: LazyFragment) -> Result<Markup, Error> {
    match fragment {
        LazyFragment::Earlier { session, before } => {
            let entries = read_entries_before(ops, &session, before).await?;
            let entries = extend_to_their_calls(ops, &session, entries).await?;
            Ok(transcript::page(&session, &entries))
        }
        LazyFragment::Files {
            session,
            from,
            checkpoint,
        } => {
            let reference = SessionRef {
                session: session.clone(),
            };
            let changes = ops.get_changes(reference).await?;
            Ok(changes::file_rows(&session, &changes, from, checkpoint))
        }
        LazyFragment::Diff { session, paths, .. } => load_file_diff(ops, session, paths).await,
        LazyFragment::EndedEnvironments { .. } => {
            let listed = ops
                .list_environments(ListEnvironmentsRequest { ended: true })
                .await?;
            Ok(environments::table_of_ended(listed.environments))
        }
    }
}

async fn load_file_diff(ops: &Ops, session: String, paths: Vec<String>) -> Result<Markup, Error> {
    let path = paths.first().cloned().unwrap_or_default();
    let request = DiffRequest {
        session,
        paths,
        ..DiffRequest::default()
    };
    let mut chunks = match ops.diff(request).await {
        Ok(chunks) => chunks,
        // The file has gone since the list was drawn, and the list is about to be drawn again.
        Err(Error::Invalid(_)) => return Ok(diff::from_patch(&path, "", PatchExtent::Whole)),
        Err(error) => return Err(error),
    };

    let mut patch = Vec::new();
    while patch.len() <= MAX_PATCH_BYTES
        && let Some(chunk) = chunks.try_next().await?
    {
        patch.extend_from_slice(&chunk);
    }
    let extent = if patch.len() > MAX_PATCH_BYTES {
        PatchExtent::Truncated
    } else {
        PatchExtent::Whole
    };
    Ok(diff::from_patch(
        &path,
        &String::from_utf8_lossy(&patch),
        extent,
    ))
}
