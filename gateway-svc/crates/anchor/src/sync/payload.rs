//! Working out what must travel to a box: which git objects, and which chunks.

use std::{collections::HashSet, path::Path};

use outrigger_protocol::workspace::{File, RepositoryReport, RepositoryUpdate, ScanResponse};
use outrigger_workspace::{
    ChunkId, ChunkList, FileKind, Manifest,
    chunk::ChunksInFiles,
    frame,
    git::{GitRef, RepoState, Repository, StagedBlobs, is_git_id, lfs},
};
use tempfile::TempDir;

use crate::{
    Result,
    git::{
        CHILD_REFS, Repo, Repos,
        side_refs::{self, SideRef},
    },
    store::{AnchorStore, Version},
};

/// The packs and LFS objects that go with a plan.
#[derive(Default)]
pub struct GitPayload {
    /// Where their chunks are on disk.
    pub files: ChunksInFiles,
    /// Holds the packs that were made for this transfer.
    scratch_folders: Vec<TempDir>,
}

impl GitPayload {
    /// Adds what one of the box's repositories needs to reach the version, and gives the update
    /// that names it. `None` if the repository is there already.
    pub fn add_update(
        &mut self,
        store: &AnchorStore,
        repo: &Repo,
        version: &Version,
        on_box: &RepositoryReport,
    ) -> Result<Option<RepositoryUpdate>> {
        let target = &version.repos[repo.number];
        let seed = &repo.seed;
        let has_starting_pack = seed.pack.is_empty() || on_box.packs.contains(&seed.pack);

        // A repository that is gone, or is another session's, is reset. It keeps only its packs.
        let needs_reset = on_box.owner != seed.owner || on_box.state.is_none();
        let nothing = RepositoryReport::default();
        let on_box = if needs_reset { &nothing } else { on_box };

        let mut refs = travelling_refs(repo, target)?;
        refs.retain(|wanted| on_box.tips.iter().all(|tip| tip != wanted.id.as_str()));
        if has_starting_pack && refs.is_empty() && on_box.state == Some(target.to_proto()) {
            return Ok(None);
        }

        let mut files = Vec::new();
        if !has_starting_pack {
            files.extend(self.add_pack(&repo.files.dir.join("objects/pack"), &seed.pack)?);
        }
        let base = &store.base().repos[repo.number];
        if target.to_proto() != base.to_proto() || !refs.is_empty() {
            let selection = select_new_objects(repo, base, target, &refs, on_box)?;
            let scratch = store.home.scratch()?;
            if let Some(name) = repo.files.pack(&selection, scratch.path(), None)? {
                files.extend(self.add_pack(scratch.path(), &name)?);
            }
            self.scratch_folders.push(scratch);
        }
        files.extend(self.add_lfs_objects(repo, on_box)?);

        Ok(Some(RepositoryUpdate {
            number: repo.number as u32,
            seed: Some(seed.clone()),
            reset: needs_reset,
            files,
            state: Some(target.to_proto()),
            likeness: store.index_matches(repo.number, version).into(),
            refs: refs.iter().map(GitRef::to_proto).collect(),
        }))
    }

    /// Adds a pack with its index, which spares the box from working that out.
    fn add_pack(&mut self, folder: &Path, pack: &str) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for extension in ["pack", "idx"] {
            let name = format!("{pack}.{extension}");
            files.push(File {
                content: self.files.add_file(&folder.join(&name))?,
                name: format!("objects/pack/{name}"),
            });
        }
        Ok(files)
    }

    fn add_lfs_objects(&mut self, repo: &Repo, on_box: &RepositoryReport) -> Result<Vec<File>> {
        let present: HashSet<&str> = on_box
            .lfs
            .iter()
            .map(|object| object.name.as_str())
            .collect();
        let mut files = Vec::new();
        for id in lfs::objects(&repo.files.dir) {
            if !present.contains(id.as_str()) {
                let name = lfs::object_path(&id);
                files.push(File {
                    content: self.files.add_file(&repo.files.dir.join(&name))?,
                    name: name.to_string_lossy().into(),
                });
            }
        }
        Ok(files)
    }
}

/// The chunks that the box lacks, in the order in which it will use them: tables, git's files, and
/// then working files. `on_box` is the manifest that its `report` names.
pub fn lacking_chunks(
    repos: &Repos,
    version: &Version,
    updates: &[RepositoryUpdate],
    report: &ScanResponse,
    on_box: &Manifest,
) -> Vec<ChunkId> {
    let tables = lacking_table_chunks(version, updates, report);

    let git_files = updates.iter().flat_map(|update| &update.files);
    let mut files: Vec<ChunkId> = git_files
        .flat_map(|file| ChunkList(&file.content).ids())
        .collect();
    files.extend(changed_file_chunks(repos, version, updates, on_box));

    // The box's own files are usually far more, so the set is made of the few that are wanted.
    let mut lacking: HashSet<ChunkId> = files.iter().copied().collect();
    for chunk in on_box.file_chunks() {
        lacking.remove(&chunk);
    }
    files.retain(|chunk| lacking.contains(chunk));

    let spare: HashSet<ChunkId> = ChunkList(&report.spare).ids().collect();
    frame::missing_chunks(tables.into_iter().chain(files), |chunk| {
        spare.contains(chunk)
    })
}

fn lacking_table_chunks(
    version: &Version,
    updates: &[RepositoryUpdate],
    report: &ScanResponse,
) -> Vec<ChunkId> {
    let mut present: HashSet<ChunkId> = ChunkList(&report.manifest).ids().collect();
    for state in report
        .repositories
        .iter()
        .filter_map(|repo| repo.state.as_ref())
    {
        present.extend(ChunkList(&state.index).ids());
    }

    let mut chunks: Vec<ChunkId> = ChunkList(version.manifest.chunk_list()).ids().collect();
    for state in updates.iter().filter_map(|update| update.state.as_ref()) {
        chunks.extend(ChunkList(&state.index).ids());
    }
    chunks.retain(|chunk| !present.contains(chunk));
    chunks
}

/// The chunks of the working files that differ, less those that the box can read from its packs.
fn changed_file_chunks(
    repos: &Repos,
    version: &Version,
    updates: &[RepositoryUpdate],
    on_box: &Manifest,
) -> Vec<ChunkId> {
    let mut packs = Vec::new();
    for update in updates {
        let repo = &repos[update.number as usize];
        packs.push(StagedBlobs::new(
            repo.git().clone(),
            repo.prefix(),
            &version.repos[repo.number].index,
            &update.likeness,
            &version.manifest,
        ));
    }

    on_box
        .changes(&version.manifest)
        .filter(|change| {
            change
                .from
                .is_none_or(|item| item.kind != FileKind::Oversized)
        })
        .flat_map(|change| change.chunks().ids())
        .filter(|chunk| !packs.iter().any(|pack| pack.has(chunk)))
        .collect()
}

/// The refs that a box gets beside the session branch: children's work, and the side refs.
fn travelling_refs(repo: &Repo, target: &RepoState) -> Result<Vec<GitRef>> {
    let mut refs = target.refs.clone();
    refs.retain(|found| found.name.starts_with(CHILD_REFS));
    let side_refs = side_refs::list(repo, target)?;
    refs.extend(
        side_refs
            .into_iter()
            .filter_map(SideRef::into_travelling_ref),
    );
    Ok(refs)
}

/// The input for `git pack-objects` that selects what the target and the refs need, beyond the base
/// and the box's head.
fn select_new_objects(
    repo: &Repo,
    base: &RepoState,
    target: &RepoState,
    refs: &[GitRef],
    on_box: &RepositoryReport,
) -> Result<Vec<u8>> {
    let box_head = on_box.state.iter().map(|state| &state.head);
    let mut known = repo
        .files
        .existing_objects("commit", box_head.filter(|head| is_git_id(head)))?;
    known.extend(base.commits().cloned());

    let staged = Repository::staged_file_ids(repo.git(), target)?;
    let wanted = target
        .commits()
        .chain(refs.iter().map(|wanted| &wanted.id))
        .chain(&staged);
    Ok(Repository::revision_input(wanted, &known))
}
