//! Making an anchor from a survey. The anchor exists once its row does, and an import that stopped
//! before that is started again.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use gateway_support::clock;
use outrigger_workspace::{
    ChunkStore, IoContext, Manifest, ManifestItem,
    git::RepoState,
    parallel::join,
    path::{self, native},
    stat_cache::{self, BOOT_ID},
    store::flush_folder,
};

use super::{
    copy_files::{FileCopier, write_tree},
    copy_history::copy_histories,
    private::leave_out_secrets,
    source_repo::SourceRepo,
    survey::Survey,
};
use crate::{
    Result,
    checkpoint::Adopter,
    files,
    job::AnchorJob,
    open::OpenAnchor,
    store::{
        AnchorHome, AnchorStore, Version,
        record::{AnchorSpec, AnchorState, CheckpointRecord, RepoOrigin},
    },
};

/// Creates one session's anchor.
pub struct Importer {
    pub home: Arc<AnchorHome>,
    /// The session's name.
    pub name: String,
    /// Files with keys, which the workspace must not hold.
    pub key_files: Arc<[PathBuf]>,
}

impl Importer {
    /// Copies the surveyed folder and puts the anchor into `slot`, unless it exists already.
    pub fn import(
        self,
        mut survey: Survey,
        slot: &mut Option<OpenAnchor>,
        job: &AnchorJob,
    ) -> Result<Arc<AnchorSpec>> {
        let home = &self.home;
        if let Some(row) = job.block_on(home.read_row())? {
            return Ok(Arc::new(row.spec));
        }
        files::remove_folder(&home.folder)?;
        fs::create_dir_all(&home.tree).at("create", &home.tree)?;

        let mut state = AnchorState {
            moved_to: survey.moved_to.take(),
            ..AnchorState::default()
        };
        // The caller has shown the survey's notices already.
        for notice in survey.notices() {
            state.remember_notice(notice);
        }

        let mut anchor = self.copy(survey, state, job)?;
        let base = anchor.store.base().clone();
        Adopter::new(&mut anchor, job).move_repositories(&base)?;
        record_creation(&mut anchor.store, job)?;
        anchor.rest();
        Ok(slot.insert(anchor).store.spec.clone())
    }

    /// Copies the files and the history side by side, and gives an anchor that is only in memory.
    fn copy(self, mut survey: Survey, state: AnchorState, job: &AnchorJob) -> Result<OpenAnchor> {
        let home = self.home;
        let mut notices = leave_out_secrets(&mut survey, home.gateway_home(), &self.key_files)?;
        let content = ChunkStore::open(&home.content_file())?;
        let Survey {
            root,
            mut spec,
            repos,
            listing,
            ..
        } = survey;
        spec.name = self.name;

        let copier = FileCopier {
            root: &root,
            repos: &repos,
            content: &content,
            job,
        };
        let (seeds, copied) = thread::scope(|scope| {
            let seeds = scope.spawn(|| copy_histories(&repos, &home, &spec));
            let copied = copier.copy(listing, &spec.working_directory, &home.tree);
            (join(seeds), copied)
        });
        let seeds = seeds?;
        let mut copied = copied?;
        // The cache only saves time, when a box with a loan needs the checkout's times.
        copied.source_cache.save(&home.checkout_cache_file()).ok();
        notices.extend(copied.notices);

        let mut base = Version {
            manifest: copied.manifest,
            repos: Vec::new(),
        };
        spec.origins.clear();
        for ((repo, seed), matches) in repos.iter().zip(seeds).zip(&copied.index_matches) {
            base.repos.push(starting_state(
                repo,
                &base.manifest,
                root.path(),
                &mut notices,
            ));
            let compressed = zstd::bulk::compress(matches, 1).at("compress", "the index")?;
            spec.origins.push(RepoOrigin {
                seed,
                common_dir: repo.origin.common_dir.clone(),
                index_matches: compressed.into(),
            });
        }
        spec.base = base.record();

        let mut anchor = OpenAnchor::new(AnchorStore::new(home, Arc::new(spec), state, content))?;
        anchor.store.set_baseline(base.clone());
        anchor.store.set_base(base);
        anchor.notices.extend(notices);

        let store = &mut anchor.store;
        let stat_cache = match copied.written {
            // A file changed between being read and being copied. By now the pack has what was
            // read.
            Err(error) if error.is_stale() => {
                write_tree(&store.home.tree, &store.base().manifest, store, job)?
            }
            written => written?,
        };
        anchor.tree.set_stat_cache(stat_cache, store);
        Ok(anchor)
    }
}

/// Makes the content durable, and then stores the row with the base as checkpoint 1.
fn record_creation(store: &mut AnchorStore, job: &AnchorJob) -> Result<()> {
    let base = store.put_version(store.base())?;
    store.content().flush()?;
    flush_folder(&store.home.folder)?;
    flush_folder(store.home.workspaces_folder())?;

    let state = AnchorState {
        exported_heads: base
            .repositories
            .iter()
            .map(|repo| repo.head.clone())
            .collect(),
        applied_manifest: base.manifest.clone(),
        latest_checkpoint: CheckpointRecord {
            id: 1,
            at_ms: clock::now(),
            reason: "start".into(),
            version: base.clone(),
            ..CheckpointRecord::default()
        },
        baseline: base,
        written_at: stat_cache::now(),
        written_in_boot: BOOT_ID.clone(),
        live_bytes: store.content().size(),
        ..store.state().clone()
    };
    store.commit_creation(state, job)
}

/// Where a repository starts. A tracked file that does not travel is marked in the index, so that
/// no commit deletes it.
fn starting_state(
    repo: &SourceRepo,
    manifest: &Manifest,
    root: &Path,
    notices: &mut Vec<String>,
) -> RepoState {
    let mut state = repo.state.clone();
    let names = repo.state.index.table().rows().map(|(name, _)| name);
    let left_out: Vec<&[u8]> = names
        .filter(|name| is_left_out(&path::join(&repo.rules.prefix, name), manifest, root))
        .collect();

    if let Some(paths) = path::show_list(&left_out) {
        notices.push(format!(
            "Tracked files that are left out are still in the history that a box gets: {paths}"
        ));
        state.index = state
            .index
            .with_skip_worktree(|name| left_out.binary_search(&name).is_ok());
    }
    state
}

/// Whether a tracked path is a file in the user's folder, and yet not in the manifest.
fn is_left_out(path: &[u8], manifest: &Manifest, root: &Path) -> bool {
    if manifest.get(path).is_some() {
        return false;
    }
    match fs::symlink_metadata(root.join(native(path))) {
        Ok(found) => {
            // A path that is reached through a link counts as deleted, as it does for git.
            let is_in_real_folders = path::ancestors(path).all(|folder| {
                manifest
                    .get(folder)
                    .is_none_or(|item| item == ManifestItem::FOLDER)
            });
            !found.is_dir() && is_in_real_folders
        }
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    }
}
