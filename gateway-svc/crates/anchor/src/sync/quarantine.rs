//! Taking in what a box sends besides working files: commits, an index and LFS objects.
//!
//! A pack stays in a folder of its own until git has checked every object in it. Only commit ids
//! are taken from a box, never the names of refs. What fails a check is archived.

use std::{fs, path::Path};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{File, RepositoryReport, RepositoryState};
use outrigger_workspace::{
    ChunkList, ChunkSource, Error as EngineError, IoContext, Manifest,
    git::{PENDING_HEADS, RepoState, SIDE_REFS_PREFIX, Subprocess, lfs},
    path,
    server::MAX_SIDE_REFS,
    store::flush_folder,
};

use crate::{
    Error, Result,
    error::brief,
    files::plain_file,
    git::{KEPT_REFS, ObjectId, Repo},
    job::AnchorJob,
    notices::PendingNotices,
    store::{AnchorStore, DISK_BLOCK, RefusedPath, archive_refused},
};

/// The largest tree, commit or delta that git may hold in memory. Large files are streamed.
const MAX_ALLOCATION: u64 = 256 << 20;
/// All the memory that git may use to check a pack.
const MAX_MEMORY: u64 = 2 << 30;
/// A pack may have this many objects for each file of the limit, and the spare ones besides.
const OBJECTS_PER_FILE: u64 = 4;
const SPARE_OBJECTS: u64 = 100_000;
/// What an object takes in a pack's index, at most.
const INDEX_ROW_BYTES: u64 = 48;

/// Checks what a box has sent for one repository, and moves it into the anchor's.
pub struct Quarantine<'a> {
    store: &'a mut AnchorStore,
    repo: &'a Repo,
    notices: &'a mut PendingNotices,
    job: &'a AnchorJob,
    /// What has been put on disk and stays there, even if a later check fails.
    added_bytes: u64,
}

/// What became of one of a box's repositories.
pub enum RepoIntake {
    /// The anchor's repository now has every object that this state needs.
    Taken(RepoState),
    /// The box has nothing new, or no repository.
    Unchanged,
    Refused,
}

impl<'a> Quarantine<'a> {
    pub fn new(
        store: &'a mut AnchorStore,
        repo: &'a Repo,
        notices: &'a mut PendingNotices,
        job: &'a AnchorJob,
    ) -> Self {
        Self {
            store,
            repo,
            notices,
            job,
            added_bytes: 0,
        }
    }

    /// Archives the bundles of submodules that were added on the box. Tells whether there was room.
    pub fn archive_bundles(&mut self, bundles: &[File]) -> Result<bool> {
        let mut is_complete = true;
        for bundle in bundles {
            let name = gateway_text::one_line(&bundle.name, path::MAX_PATH);
            let reason = "a new submodule's commits, as a git bundle";
            if !self.archive_file(&name, &bundle.content, reason)? {
                is_complete = false;
            }
        }
        Ok(is_complete)
    }

    /// Takes the objects that the report offers. `new_tips` are those of its tips that need a ref.
    pub fn take(mut self, report: &RepositoryReport, new_tips: &[&str]) -> Result<RepoIntake> {
        let Some(state) = &report.state else {
            self.notices
                .push("The box's git repository is gone, so only files come back");
            return Ok(RepoIntake::Unchanged);
        };
        if report.has_worktrees {
            self.notices.push(
                "The agent made a linked git worktree. Its commits are kept, but files that are \
                 ignored or outside the workspace are not",
            );
        }

        let taken = self.take_objects(state, report, new_tips);
        self.store.update("workspace.objects", self.job, |state| {
            state.extra_bytes += self.added_bytes;
        })?;
        match taken {
            Err(Error::Engine(
                fault @ (EngineError::Malformed(_) | EngineError::Command { .. }),
            )) => {
                self.refuse(report, &fault)?;
                Ok(RepoIntake::Refused)
            }
            taken => taken,
        }
    }

    fn refuse(&mut self, report: &RepositoryReport, fault: &EngineError) -> Result<()> {
        let why = brief(&gateway_text::chain(fault));
        self.notices.push(if report.tips.is_empty() {
            format!(
                "The box's commits were refused, so its files come back as uncommitted work: {why}"
            )
        } else {
            format!("The box's other branches and its stash were refused: {why}")
        });
        if !report.pack.is_empty() {
            self.archive_file("the refused pack", &report.pack, "git's checks failed")?;
        }
        Ok(())
    }

    /// Tells whether there was room.
    fn archive_file(&mut self, name: &str, chunks: &[u8], reason: &str) -> Result<bool> {
        let manifest = Manifest::from_iter([(name.as_bytes(), plain_file(chunks))]);
        let refused = [RefusedPath {
            path: name.into(),
            reason: reason.into(),
        }];
        let archived = archive_refused(self.store, &manifest, &refused, self.job)?;
        self.notices.extend(archived.notice);
        Ok(archived.is_complete)
    }

    fn take_objects(
        &mut self,
        state: &RepositoryState,
        report: &RepositoryReport,
        new_tips: &[&str],
    ) -> Result<RepoIntake> {
        for object in &report.lfs {
            self.take_lfs_object(object)?;
        }
        let number = self.repo.number;
        if *state == self.store.state().baseline.repositories[number] && new_tips.is_empty() {
            return Ok(RepoIntake::Unchanged);
        }

        let index = self.store.load_index(number, &state.index)?;
        let on_box = RepoState::from_proto(state, index)?;
        let commits = named_commits(&on_box, &report.tips)
            .ok_or(EngineError::Malformed("the list of commits"))?;
        if !report.pack.is_empty() {
            self.take_pack(ChunkList(&report.pack))?;
        }
        ensure(self.repo.has_commits(&commits)?, "a commit id")?;
        let known_index = &self.store.baseline().repos[number].index;
        ensure(
            self.repo.has_staged_files(&on_box.index, known_index)?,
            "the index",
        )?;

        // The new tips are among the commits that have just been checked.
        self.keep_tips(new_tips.iter().map(ObjectId::trusted), on_box.head.as_ref())?;
        Ok(RepoIntake::Taken(on_box))
    }

    /// Puts each tip under a ref. Those that the box's head does not reach become side refs.
    fn keep_tips(
        &mut self,
        tips: impl Iterator<Item = ObjectId>,
        head: Option<&ObjectId>,
    ) -> Result<()> {
        let mut side_refs = Vec::new();
        for tip in tips {
            if self.repo.is_ancestor(Some(&tip), head)? {
                self.repo.keep_commit(KEPT_REFS, &tip)?;
            } else {
                side_refs.push(self.repo.keep_commit(SIDE_REFS_PREFIX, &tip)?);
            }
            self.added_bytes += DISK_BLOCK;
        }

        if let Some(refs) = path::show_list(side_refs) {
            self.notices.push(format!(
                "Commits on the box's other branches or in its stash are kept in the anchor as \
                 {refs}"
            ));
        }
        Ok(())
    }

    fn take_pack(&mut self, pack: ChunkList<'_>) -> Result<()> {
        let object_count = self.checked_object_count(pack)?;

        let scratch = self.store.home.scratch()?;
        let quarantine = scratch.path();
        let objects = self.repo.files.dir.join("objects");
        let name = self.index_pack(pack, quarantine, &objects)?;
        self.check_unpacked_sizes(quarantine)?;

        let is_new = !objects.join(format!("pack/pack-{name}.idx")).exists();
        for extension in ["pack", "idx"] {
            let file = format!("pack/pack-{name}.{extension}");
            let destination = objects.join(&file);
            fs::rename(quarantine.join(&file), &destination).at("write", &destination)?;
        }
        flush_folder(&objects.join("pack"))?;

        if is_new {
            self.added_bytes += pack.size() + INDEX_ROW_BYTES * object_count + DISK_BLOCK;
        }
        Ok(())
    }

    /// Reads the count from the pack's header, where it follows the signature and the version.
    fn checked_object_count(&self, pack: ChunkList<'_>) -> Result<u64> {
        let source: &dyn ChunkSource = self.store;
        let start = match pack.ids().next() {
            Some(chunk) => source.require(&chunk)?,
            None => bytes::Bytes::new(),
        };
        let field = start.get(8..).and_then(<[u8]>::first_chunk);
        let count = field.map(|field| u64::from(u32::from_be_bytes(*field)));

        let limit = OBJECTS_PER_FILE * self.store.spec.rules.max_files + SPARE_OBJECTS;
        match count {
            Some(count) if count <= limit => Ok(count),
            _ => Err(EngineError::Malformed("the pack's header").into()),
        }
    }

    /// Has git check the pack and write it into the quarantine. Gives the id that git names it by.
    fn index_pack(
        &self,
        pack: ChunkList<'_>,
        quarantine: &Path,
        objects: &Path,
    ) -> Result<ObjectId> {
        fs::create_dir(quarantine.join("pack")).at("create", quarantine)?;
        let check = self.git_in(
            quarantine,
            "-c core.bigFileThreshold=32m -c pack.writeReverseIndex=false index-pack --strict \
             --stdin --threads=1",
        );
        let store: &AnchorStore = self.store;
        let printed = check
            .env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                path::quote(path::bytes(objects)),
            )
            .feed_with(|stdin| pack.copy(store, stdin, "git"))?;

        let name = printed.trim_ascii_end().strip_prefix(b"pack\t");
        let name = name.and_then(|name| ObjectId::parse(name.to_str().ok()?));
        Ok(name.ok_or(EngineError::Malformed("the pack's ending"))?)
    }

    fn check_unpacked_sizes(&self, quarantine: &Path) -> Result<()> {
        let list = "cat-file --buffer --unordered --batch-all-objects --batch-check=%(objectsize)";
        let listed = self.git_in(quarantine, list).text()?;

        let mut largest = 0;
        let mut total: u64 = 0;
        for line in listed.lines() {
            let size = line.parse().unwrap_or(u64::MAX);
            largest = size.max(largest);
            total = total.saturating_add(size);
        }

        // Trees and commits have to fit, however small a limit the profile puts on files.
        let max_object_bytes = self.store.spec.rules.max_file_bytes.max(MAX_ALLOCATION);
        let fits = largest <= max_object_bytes && total <= self.store.quota().max_extra_bytes();
        Ok(ensure(
            fits,
            "the pack, which unpacks to more than the limits,",
        )?)
    }

    /// A git command that sees the quarantine as its object directory, and has bounded memory.
    fn git_in(&self, quarantine: &Path, words: &str) -> Subprocess {
        self.repo
            .git()
            .command(words)
            .env("GIT_OBJECT_DIRECTORY", quarantine)
            .limit_memory(MAX_ALLOCATION, MAX_MEMORY)
    }

    fn take_lfs_object(&mut self, object: &File) -> Result<()> {
        ensure(lfs::is_object_id(&object.name), "an LFS object's id")?;
        let content = ChunkList(&object.content);
        self.repo
            .files
            .put_with(lfs::object_path(&object.name), |file| {
                let mut hashing = lfs::LfsIdWriter::new(file);
                content.copy(self.store, &mut hashing, "an LFS object")?;
                ensure(hashing.id() == object.name, "an LFS object")
            })?;
        self.added_bytes += content.size() + DISK_BLOCK;
        Ok(())
    }
}

/// All the commits that a box names. `None` if they are too many, or a name or an id is malformed.
fn named_commits(on_box: &RepoState, tips: &[String]) -> Option<Vec<ObjectId>> {
    let has_known_names = on_box
        .pending
        .iter()
        .all(|pending| PENDING_HEADS.contains(&pending.name.as_str()));
    if on_box.commits().count() + tips.len() > 2 * MAX_SIDE_REFS || !has_known_names {
        return None;
    }
    let commits = on_box.commits().cloned().map(Some);
    commits
        .chain(tips.iter().map(|id| ObjectId::parse(id)))
        .collect()
}

fn ensure(is_sound: bool, what: &'static str) -> Result<(), EngineError> {
    if is_sound {
        Ok(())
    } else {
        Err(EngineError::Malformed(what))
    }
}
