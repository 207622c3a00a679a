//! Handing a child session's work to its parent, without touching the files that the parent is
//! working on. A repository gets refs, and a plain folder gets a patch.

use std::{
    collections::HashSet,
    fs,
    io::{self, Seek, Write},
};

use gateway_support::clock;
use outrigger_protocol::control::DiffRequest;
use outrigger_workspace::{
    IoContext, ManifestItem, PathChange,
    chunk::ChunksInFiles,
    git::{Repository, lfs},
    path,
};

use super::{diff::Differ, session_work::SessionWork};
use crate::{
    Result,
    files::{self, CHILD_PATCHES},
    git::{
        CHILD_REFS, ObjectId, Repo, Repos,
        checkout::share_lfs_objects,
        history,
        scratch::{FileImporter, write_inline_file},
        side_refs::{self, SideRef},
    },
    job::AnchorJob,
    store::{AnchorHome, AnchorStore, record::AnchorSpec},
};

/// Where the child's uncommitted work is committed, in the child's own repository.
const UNCOMMITTED_REF: &str = "refs/outrigger/uncommitted";
/// Ends the model note, since the work arrives in the parent's anchor and not on its box.
const MAY_ARRIVE_LATE: &str =
    "If that is not there, this session is on a box and gets it when it next moves.";

/// Hands over the work of the child that it borrows. It needs no lock on the parent, since it only
/// adds objects, refs and files that nothing else writes.
pub struct ChildHandover<'a> {
    store: &'a AnchorStore,
    repos: &'a Repos,
    job: &'a AnchorJob,
    work: SessionWork<'a>,
    /// The sentences of the model note for the parent.
    note: Vec<String>,
}

/// A ref that the parent's repository gets.
struct HandedRef {
    name: String,
    id: ObjectId,
}

/// Writes commits onto [`UNCOMMITTED_REF`], as input for `git fast-import`.
struct CommitWriter<'a> {
    store: &'a AnchorStore,
    repo: &'a Repo,
    /// The paths whose content goes into LFS.
    lfs_paths: HashSet<Vec<u8>>,
}

impl<'a> ChildHandover<'a> {
    pub fn new(store: &'a AnchorStore, repos: &'a Repos, job: &'a AnchorJob) -> Self {
        Self {
            store,
            repos,
            job,
            work: SessionWork::of_baseline(store, repos),
            note: Vec::new(),
        }
    }

    /// Gives the model note that tells the parent how to take the work in.
    pub fn hand_to(mut self, parent: &AnchorHome, parent_spec: &AnchorSpec) -> Result<String> {
        let name = &self.store.spec.name;
        if self.store.state().divergence.is_some() {
            self.note.push(format!(
                "The latest work of {name} does not build on what it was given, and is held back \
                 until the user resolves that session in favour of its box."
            ));
        }

        let repo_states = self.repos.read_states()?;
        let side_refs = match self.repos.top() {
            Some(top) => side_refs::list(top, &repo_states[top.number])?,
            None => Vec::new(),
        };
        let has_work = self.work.changes().next().is_some()
            || self.work.commits().is_some()
            || !side_refs.is_empty();
        if !has_work {
            return Ok(self
                .note
                .pop()
                .unwrap_or_else(|| format!("{name} changed no files.")));
        }

        let parent_repos = parent.repositories(&parent_spec.rules);
        match (self.repos.top(), parent_repos.first()) {
            (Some(top), Some(parent_repo)) => self.hand_refs(top, side_refs, parent_repo)?,
            _ => self.hand_patch(parent)?,
        }
        self.note.push(MAY_ARRIVE_LATE.into());
        Ok(self.note.join(" "))
    }

    fn hand_refs(
        &mut self,
        top: &Repo,
        side_refs: Vec<SideRef>,
        parent: &Repository,
    ) -> Result<()> {
        let name = &self.store.spec.name;
        let branch = &top.seed.branch;
        let prefix = format!(
            "{CHILD_REFS}{}",
            branch.strip_prefix("outrigger/").unwrap_or(branch)
        );

        let mut refs = Vec::new();
        if let Some(commits) = self.work.commits() {
            refs.push(HandedRef {
                name: format!("{prefix}/commits"),
                id: commits.head,
            });
            self.note.push(format!(
                "The commits of {name} are on {prefix}/commits; `git merge` or `git cherry-pick` \
                 takes them in."
            ));
        }
        if let Some(commit) = self.commit_uncommitted_work(top)? {
            refs.push(HandedRef {
                name: format!("{prefix}/uncommitted"),
                id: commit,
            });
            self.note.push(format!(
                "The uncommitted work of {name} is the commit {prefix}/uncommitted; with your own \
                 changes staged, `git cherry-pick --no-commit` takes it in."
            ));
        }
        if !side_refs.is_empty() {
            for side_ref in side_refs
                .into_iter()
                .filter_map(SideRef::into_travelling_ref)
            {
                refs.push(HandedRef {
                    name: format!("{prefix}/aside/{}", side_ref.id),
                    id: side_ref.id,
                });
            }
            self.note.push(format!(
                "Commits that {name} left on other branches or in its stash are under \
                 {prefix}/aside/."
            ));
        }
        self.copy_refs(top, &refs, parent)?;

        if self.work.has_submodule_changes() {
            self.note.push(format!(
                "Its changes inside submodules are not among these; the user can take them by \
                 applying the session {name}."
            ));
        }
        Ok(())
    }

    /// Gives the parent the refs, after the objects that they need.
    fn copy_refs(&self, top: &Repo, refs: &[HandedRef], parent: &Repository) -> Result<()> {
        let tips: Vec<ObjectId> = refs.iter().map(|handed| handed.id.clone()).collect();
        let selection = Repository::revision_input(&tips, self.store.base().head().as_slice());
        top.files
            .pack(&selection, &parent.dir.join("objects/pack"), None)?;
        share_lfs_objects(&top.files.dir, &parent.dir, &lfs::objects(&top.files.dir))?;

        for handed in refs {
            parent
                .git
                .command("update-ref")
                .arg(&handed.name)
                .arg(&handed.id)
                .output()?;
        }
        Ok(())
    }

    /// Commits what is uncommitted, if anything is. Between that commit and the head is another, of
    /// what the parent had not committed, so that the last one shows only the child's changes.
    fn commit_uncommitted_work(&self, top: &Repo) -> Result<Option<ObjectId>> {
        let committed = match self.work.commits() {
            Some(range) => history::changes_between(top.git(), range.base.as_ref(), &range.head)?,
            None => Vec::new(),
        };
        let committed: HashSet<&[u8]> = committed.iter().map(|change| &change.path[..]).collect();

        // For a path that the child never committed, the change starts from the parent's working
        // file.
        let mut changes: Vec<_> = self.work.changes().collect();
        changes.retain(|change| {
            !committed.contains(change.path) && !self.repos.is_in_submodule(change.path)
        });
        let starting_files: Vec<_> = changes
            .iter()
            .map(|change| PathChange {
                to: change.from,
                ..*change
            })
            .collect();

        // For any other, it starts from the child's own commit.
        let uncommitted = self.work.uncommitted(top)?;
        changes.extend(
            uncommitted
                .into_iter()
                .filter(|change| committed.contains(change.path)),
        );
        if changes.is_empty() {
            return Ok(None);
        }

        let writer = CommitWriter {
            store: self.store,
            repo: top,
            lfs_paths: lfs_paths(top, &changes)?,
        };
        let head = self.work.version.head();
        top.git()
            .command("fast-import --quiet --force")
            .feed_with(|stream| {
                write_text(stream, &format!("reset {UNCOMMITTED_REF}\n"))?;
                writer.write_commit(stream, "The start of", head.as_ref(), &starting_files)?;
                writer.write_commit(stream, "Uncommitted work of", None, &changes)
            })?;
        let commit = top.git().command("rev-parse").arg(UNCOMMITTED_REF).text()?;
        Ok(Some(ObjectId::trusted(commit)))
    }

    /// Writes the changes as a patch into the parent's tree.
    fn hand_patch(&mut self, parent: &AnchorHome) -> Result<()> {
        let scratch = self.store.home.scratch()?;
        let request = DiffRequest {
            binary: true,
            ..DiffRequest::default()
        };
        let mut patch = Differ::new(self.store, self.repos, self.job).patch(&request)?;
        let copy = scratch.path().join("patch");
        let mut file = fs::File::create(&copy).at("write", &copy)?;
        io::copy(&mut patch, &mut file).at("write", &copy)?;

        let mut source = ChunksInFiles::default();
        let chunks = source.add_file(&copy)?;
        let file_name = format!("{}.patch", self.store.home.session);
        let path = path::join(CHILD_PATCHES, file_name.as_bytes());
        files::write_files(
            &parent.tree,
            &[(&path, files::plain_file(&chunks))],
            &source,
        )?;

        let name = &self.store.spec.name;
        let patch = path::show(&path);
        self.note.push(format!(
            "The changes of {name} are in {patch}; `git apply {patch}` in the workspace root takes \
             them in."
        ));
        Ok(())
    }
}

impl CommitWriter<'_> {
    /// Without a `parent`, the commit follows the one that was written before it.
    fn write_commit(
        &self,
        stream: &mut dyn Write,
        title: &str,
        parent: Option<&ObjectId>,
        changes: &[PathChange<'_>],
    ) -> outrigger_workspace::Result<()> {
        let message = format!("{title} {}\n", self.store.spec.name);
        let seconds = clock::now() / 1000;
        let mut header = format!(
            "commit {UNCOMMITTED_REF}\n\
             committer Outrigger <outrigger@localhost> {seconds} +0000\n\
             data {}\n{message}",
            message.len()
        );
        if let Some(parent) = parent {
            header += &format!("from {parent}\n");
        }
        write_text(stream, &header)?;

        // Deletions come first, since a file may take the place of a folder.
        for change in changes.iter().filter(|change| change.to.is_none()) {
            write_text(stream, &format!("D {}\n", path::quote(change.path)))?;
        }
        let importer = FileImporter {
            source: self.store,
            max_file_bytes: u64::MAX,
        };
        for change in changes {
            let Some(item) = change.to else { continue };
            if item.kind.is_file() && self.lfs_paths.contains(change.path) {
                write_inline_file(stream, "100644", change.path, &self.put_into_lfs(item)?)?;
            } else {
                importer.write_file(stream, change.path, item)?;
            }
        }
        Ok(())
    }

    /// Stores a file as an LFS object, and gives the pointer that git holds in its place.
    fn put_into_lfs(&self, file: ManifestItem<'_>) -> outrigger_workspace::Result<Vec<u8>> {
        let git_dir = &self.repo.files.dir;
        let mut copy = tempfile::tempfile_in(git_dir).at("write in", git_dir)?;
        file.chunks.copy(self.store, &mut copy, "an LFS object")?;
        copy.rewind().at("write", "an LFS object")?;

        let mut pointer = Vec::new();
        lfs::clean(git_dir, copy, &mut pointer).at("write", "an LFS object")?;
        Ok(pointer)
    }
}

/// The changed paths that the staged attributes give to LFS.
fn lfs_paths(repo: &Repo, changes: &[PathChange<'_>]) -> Result<HashSet<Vec<u8>>> {
    if !repo.seed.lfs {
        return Ok(HashSet::new());
    }
    let paths: Vec<u8> = changes
        .iter()
        .flat_map(|change| [change.path, b"\0"].concat())
        .collect();
    let printed = repo
        .git()
        .command("check-attr --cached --stdin -z filter")
        .feed(&paths)?;

    // Git prints the path, the attribute and its value.
    let fields: Vec<&[u8]> = printed.split(|&byte| byte == 0).collect();
    let (answers, _) = fields.as_chunks();
    let in_lfs = answers.iter().filter(|[_, _, filter]| *filter == b"lfs");
    Ok(in_lfs.map(|[path, _, _]| path.to_vec()).collect())
}

fn write_text(stream: &mut dyn Write, text: &str) -> outrigger_workspace::Result<()> {
    stream.write_all(text.as_bytes()).at("write to", "git")
}
