//! What was the user's own when the session began: their commits, and their uncommitted work.

use outrigger_workspace::{ManifestItem, git::IndexMatch, path};

use crate::{
    Result,
    files::{CHILD_PATCHES, MAX_TEXT},
    git::{
        ObjectId, Repo, Repos,
        history::{self, CommitFiles},
    },
    store::{AnchorStore, record::InheritedCheckout},
};

/// A path at which the base's working file or index differs from its head commit.
pub struct UncommittedPath<'a> {
    pub path: &'a [u8],
    pub committed: Option<ObjectId>,
    /// `None` unless a version is staged that is not the committed one.
    pub staged: Option<ObjectId>,
    pub working: Option<ManifestItem<'a>>,
}

/// The commit that the user had checked out, and any that they were merging.
pub fn users_commits(store: &AnchorStore, top: &Repo) -> Vec<ObjectId> {
    match &store.spec.inherited {
        Some(inherited) => inherited.commits.iter().map(ObjectId::trusted).collect(),
        None => store.base().repos[top.number].commit_ids(),
    }
}

/// What a child session must know of the user's checkout, since it starts from this session's
/// commits.
pub fn inheritance(store: &AnchorStore, repos: &Repos) -> Result<Option<InheritedCheckout>> {
    if let Some(inherited) = &store.spec.inherited {
        return Ok(Some(inherited.clone()));
    }
    let Some(top) = repos.top() else {
        return Ok(None);
    };

    let committed = history::files_of(top.git(), store.base().head().as_ref())?;
    let uncommitted = uncommitted_at_start(store, repos, top, &committed)?;
    Ok(Some(InheritedCheckout {
        commits: users_commits(store, top)
            .into_iter()
            .map(String::from)
            .collect(),
        uncommitted: uncommitted
            .iter()
            .map(|found| found.path.to_vec())
            .collect(),
    }))
}

/// Compares the base's files and index with the files that are `committed` in its head.
pub fn uncommitted_at_start<'a>(
    store: &'a AnchorStore,
    repos: &Repos,
    top: &Repo,
    committed: &'a CommitFiles,
) -> Result<Vec<UncommittedPath<'a>>> {
    let base = store.base();
    let index = &base.repos[top.number].index;
    let index_matches = store.index_matches(top.number, base);

    let files = base
        .manifest
        .items()
        .filter(|(_, item)| item.kind.has_content());
    let mut paths: Vec<&[u8]> = files.map(|(path, _)| path).collect();
    paths.extend(committed.keys().map(Vec::as_slice));
    paths.extend(index.table().rows().map(|(path, _)| path));
    paths.sort_unstable();
    paths.dedup();
    paths.retain(|path| !repos.is_in_submodule(path) && !path::is_within(path, CHILD_PATCHES));

    let mut uncommitted = Vec::new();
    for path in paths {
        let committed_id = committed.get(path).map(|blob| &blob.id);
        let row = index.table().find(path);
        let indexed_id = row
            .and_then(|row| index.staged_file(row).1)
            .map(ObjectId::from_digest);
        let working = base
            .manifest
            .get(path)
            .filter(|item| item.kind.has_content());
        let row_match = row.and_then(|row| index_matches.get(row));
        let is_known_as_indexed =
            row_match.is_some_and(|known| *known != IndexMatch::Unknown as u8);

        let has_staged_change = indexed_id.as_ref() != committed_id;
        let is_clean = match (working, committed_id) {
            _ if has_staged_change => false,
            (None, None) => true,
            (None, Some(_)) | (Some(_), None) => false,
            (Some(item), Some(id)) => is_known_as_indexed || has_blob_id(store, top, item, id)?,
        };
        if !is_clean {
            uncommitted.push(UncommittedPath {
                path,
                committed: committed_id.cloned(),
                staged: if has_staged_change { indexed_id } else { None },
                working,
            });
        }
    }
    Ok(uncommitted)
}

/// A file that is too large to read counts as different.
fn has_blob_id(
    store: &AnchorStore,
    repo: &Repo,
    file: ManifestItem<'_>,
    id: &ObjectId,
) -> Result<bool> {
    if file.chunks.size() > MAX_TEXT {
        return Ok(false);
    }
    Ok(repo
        .possible_blob_ids(&file.chunks.load(store)?)
        .contains(id))
}
