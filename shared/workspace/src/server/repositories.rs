//! A write's work on one repository of the box, before and after the working files are written.

use std::{fs, path::Path};

use outrigger_protocol::workspace::{RepositoryUpdate, Seed};

use crate::{
    ChunkList, ChunkSource, Error, IoContext, Manifest, Result, StatCache,
    git::{GitIndex, RepoState, Repository, StagedBlobs, quote_setting},
    root::entries_in,
};

/// A file in a git directory. It names the session that the repository was last written for.
pub(super) const OWNER_FILE: &str = "outrigger-session";

/// One repository of a plan, with the state that it is to reach.
pub(super) struct PlannedRepository<'a> {
    repository: &'a Repository,
    update: &'a RepositoryUpdate,
    seed: &'a Seed,
    target: RepoState,
}

impl<'a> PlannedRepository<'a> {
    /// Finds the repository that the update is for, and reads its new index from `tables`.
    pub fn load(
        repositories: &'a [Repository],
        update: &'a RepositoryUpdate,
        tables: &dyn ChunkSource,
    ) -> Result<Self> {
        let repository = repositories.get(update.number as usize);
        let (Some(repository), Some(seed)) = (repository, &update.seed) else {
            return Err(Error::Malformed("the plan"));
        };
        let state = update.state.clone().unwrap_or_default();
        let index = GitIndex::load(&state.index, tables, seed.sha256)?;
        let target = RepoState::from_proto(&state, index)?;
        Ok(Self {
            repository,
            update,
            seed,
            target,
        })
    }

    /// Starts the repository afresh if the plan says so, and gives it its packs and LFS objects.
    pub fn add_objects(&self, source: &dyn ChunkSource, worker_program: &Path) -> Result<()> {
        if self.update.reset {
            self.reset(worker_program)?;
        }
        for file in &self.update.files {
            let chunks = ChunkList(&file.content);
            self.repository
                .put_with(&file.name, |to| chunks.copy(source, to, &file.name))?;
        }
        if !self.seed.pack.is_empty() {
            self.repository.keep_pack(&self.seed.pack)?;
        }
        Ok(())
    }

    /// The files of `manifest` that the Gateway does not send, because the objects hold them.
    pub fn staged_blobs(&self, manifest: &Manifest) -> StagedBlobs {
        StagedBlobs::new(
            self.repository.git.clone(),
            &self.repository.rules.prefix,
            &self.target.index,
            &self.update.likeness,
            manifest,
        )
    }

    /// Sets the head, the index and the refs. `stat_cache` describes the files as just written.
    pub fn finish(&self, stat_cache: &StatCache) -> Result<()> {
        let repository = self.repository;
        repository.set_state(self.seed, &self.target, &self.update.likeness, stat_cache)?;
        for git_ref in &self.update.refs {
            repository.put(&git_ref.name, format!("{}\n", git_ref.id).as_bytes())?;
        }
        repository.put(OWNER_FILE, self.seed.owner.as_bytes())
    }

    /// Empties the git directory, except for its submodules and the pack of the starting history,
    /// and makes a new repository in it.
    fn reset(&self, worker_program: &Path) -> Result<()> {
        let git_dir = &self.repository.dir;
        // A file may be in the directory's place. Otherwise the owner goes first, so that a
        // half-emptied repository is never reported as a session's.
        if fs::remove_file(git_dir).is_err() {
            fs::remove_file(git_dir.join(OWNER_FILE)).ok();
        }
        remove_all_but(git_dir, |name| name == "objects" || name == "modules")?;
        remove_all_but(&git_dir.join("objects"), |name| name == "pack")?;
        remove_all_but(&git_dir.join("objects/pack"), |name| {
            name.split('.').next() == Some(&self.seed.pack)
        })?;
        self.repository
            .init(self.seed, &lfs_filter_settings(worker_program, git_dir))
    }
}

/// The config section that makes git run the worker as the LFS filter.
fn lfs_filter_settings(worker_program: &Path, git_dir: &Path) -> String {
    let program = quote_filter_argument(worker_program);
    let git_dir = quote_filter_argument(git_dir);
    let clean = quote_setting(&format!("{program} workspace --lfs-clean {git_dir}"));
    let smudge = quote_setting(&format!("{program} workspace --lfs-smudge {git_dir}"));
    format!("[filter \"lfs\"]\n\tclean = {clean}\n\tsmudge = {smudge}\n\trequired = true\n")
}

/// Quotes a path for a filter's command, in which git expands `%` before a shell reads it.
fn quote_filter_argument(path: &Path) -> String {
    let escaped = path
        .to_string_lossy()
        .replace('\'', r"'\''")
        .replace('%', "%%");
    format!("'{escaped}'")
}

/// Removes everything in a folder but the names to keep.
fn remove_all_but(folder: &Path, should_keep: impl Fn(&str) -> bool) -> Result<()> {
    for entry in entries_in(folder) {
        if entry.file_name().to_str().is_some_and(&should_keep) {
            continue;
        }
        let path = entry.path();
        if fs::remove_file(&path).is_err() {
            fs::remove_dir_all(&path).at("remove", &path)?;
        }
    }
    Ok(())
}
