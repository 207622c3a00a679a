//! What the user's folder has already taken in: the last apply, and any of the session's commits
//! that they have merged since.

use std::{collections::HashSet, fs, io, path::Path};

use bytes::Bytes;
use outrigger_workspace::{
    ChunkList, FileKind, IoContext, Manifest, ManifestItem, chunk::ChunksInFiles, path,
    pattern::Patterns,
};

use crate::{
    Result,
    files::MAX_TEXT,
    git::{ObjectId, Repo, history, is_success},
    project::UserCheckout,
    review::SessionWork,
    store::AnchorStore,
};

/// The common ancestor of the user's folder and the session's work.
pub struct Ancestor {
    pub manifest: Manifest,
    /// The content of the manifest that only git has.
    pub blobs: ChunksInFiles,
    /// The newest of the session's commits that the manifest takes into account.
    commit: Option<ObjectId>,
}

/// Brings an [`Ancestor`] up to date with the commits that the user has merged with git.
pub struct AncestorFinder<'a> {
    pub store: &'a AnchorStore,
    pub top: &'a Repo,
    /// What is being applied.
    pub work: &'a SessionWork<'a>,
}

/// A file of the merged commit, copied out of git.
struct CopiedBlob<'a> {
    path: &'a [u8],
    kind: FileKind,
    chunks: Bytes,
}

impl Ancestor {
    pub fn at_start(store: &AnchorStore) -> Self {
        Self {
            manifest: store.base().manifest.clone(),
            blobs: ChunksInFiles::default(),
            commit: store.base().head(),
        }
    }

    pub fn at_last_apply(store: &AnchorStore) -> Result<Self> {
        let state = store.state();
        Ok(Self {
            manifest: store.load_manifest(&state.applied_manifest)?,
            blobs: ChunksInFiles::default(),
            commit: ObjectId::unless_empty(&state.merged_commit).or_else(|| store.base().head()),
        })
    }
}

impl AncestorFinder<'_> {
    /// The newest of the session's commits that both the work and the user's HEAD have, if any.
    pub fn merged_by_user(&self, checkout: &UserCheckout) -> Option<ObjectId> {
        let range = self.work.commits()?;
        let exported = ObjectId::unless_empty(self.store.state().exported_heads.first()?)?;

        // The user's repository knows only the exported head, and the anchor's knows the rest.
        let mut common = history::merge_base(&checkout.git(self.top).ok()?, "HEAD", &exported)?;
        if range.head != exported {
            common = history::merge_base(self.top.git(), common.as_str(), &range.head)?;
        }

        let base = range.base.as_ref();
        if self.top.is_ancestor(base, Some(&common)).ok()? && base != Some(&common) {
            Some(common)
        } else {
            None
        }
    }

    /// Adds to the ancestor what the commits up to `merged` changed, unless it has them already.
    /// Content that only git has is copied into `scratch`.
    pub fn advance(
        &self,
        ancestor: &mut Ancestor,
        merged: &ObjectId,
        scratch: &Path,
    ) -> Result<()> {
        if self
            .top
            .is_ancestor(Some(merged), ancestor.commit.as_ref())?
        {
            return Ok(());
        }
        let changed_since = self.paths_changed_since(merged)?;
        let taken = history::changes_between(self.top.git(), ancestor.commit.as_ref(), merged)?;
        let now = &self.work.version.manifest;
        let excluded = Patterns::parse(&self.store.spec.rules.exclude);

        let mut edits = Vec::new();
        let mut copied = Vec::new();
        for (number, change) in taken.iter().enumerate() {
            let path = &change.path[..];
            let working = now.get(path);
            if working.is_none() && excluded.covers(path) {
                continue;
            }
            if change.new.is_some() {
                edits.extend(
                    path::ancestors(path).map(|folder| (folder, Some(ManifestItem::FOLDER))),
                );
            }

            // The working file stands for the commit's if the session has not changed it since. For
            // a large file, that would be only a guess.
            let is_small = working.is_none_or(|item| item.chunks.size() <= MAX_TEXT);
            if is_small
                && !changed_since.contains(path)
                && working != self.store.base().manifest.get(path)
            {
                edits.push((path, working));
            } else if let Some(blob) = &change.new {
                let copy = scratch.join(format!("merged-{number}"));
                self.copy_blob(&blob.id, &copy)?;
                copied.push(CopiedBlob {
                    path,
                    kind: blob.kind,
                    chunks: ancestor.blobs.add_file(&copy)?,
                });
            } else {
                let folder = ancestor
                    .manifest
                    .get(path)
                    .filter(|item| *item == ManifestItem::FOLDER);
                edits.push((path, folder));
            }
        }

        // A file that became a folder is named twice, and the folder wins.
        edits.sort_by_key(|(_, item)| item.is_some());
        edits.extend(copied.iter().map(|blob| (blob.path, Some(blob.item()))));
        ancestor.manifest = ancestor.manifest.with(edits);
        ancestor.commit = Some(merged.clone());
        Ok(())
    }

    /// The paths that the session has changed after this commit, in later commits or in none.
    fn paths_changed_since(&self, commit: &ObjectId) -> Result<HashSet<Vec<u8>>> {
        let mut paths = HashSet::new();
        if let Some(head) = self.work.version.head() {
            let later = history::changes_between(self.top.git(), Some(commit), &head)?;
            paths.extend(later.into_iter().map(|change| change.path));
        }
        let uncommitted = self.work.uncommitted(self.top)?;
        paths.extend(uncommitted.iter().map(|change| change.path.to_vec()));
        Ok(paths)
    }

    fn copy_blob(&self, id: &ObjectId, destination: &Path) -> Result<()> {
        let mut file = fs::File::create(destination).at("write", destination)?;
        self.top.git().command("cat-file blob").arg(id).exchange(
            &is_success,
            |_| Ok(()),
            |mut blob| io::copy(&mut blob, &mut file).at("write", destination),
        )?;
        Ok(())
    }
}

impl CopiedBlob<'_> {
    fn item(&self) -> ManifestItem<'_> {
        ManifestItem {
            kind: self.kind,
            chunks: ChunkList(&self.chunks),
        }
    }
}
