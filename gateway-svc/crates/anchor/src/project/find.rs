//! Finding the user's project again, and making sure that it is still the one that the session started from.
//!
//! A path proves nothing: the project may have been renamed, and another put in its place. So a session notes the
//! file system's id of the folder. Where that has changed, as after a restore from a backup, or was never noted, the
//! project is known by its history or, failing that, by its files.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use outrigger_workspace::{
    At, Item, Manifest, Root, Snapshot, UNWATCHED,
    git::Git,
    path::{self, native},
    walk::Listing,
};

use super::{
    Error, Result, checkout,
    diff::MAX_TEXT,
    job::Job,
    record::{FolderId, Ledger, Location},
    work::Work,
};
use gateway_store::workspaces::Update;

/// Files compared to recognise a project that has no history.
const SAMPLE: usize = 200;
/// Entries searched, beside the project's old path, for its new name.
const MAX_NEIGHBOURS: usize = 10_000;

/// The user's project, checked to be the session's.
pub(super) struct Project {
    /// The top of the checkout, or the plain folder, with no link in it.
    pub root: PathBuf,
    /// Set when the user has just named a new place for it.
    moved_to: Option<Location>,
    /// Whether it is the very folder that the session started from, at the same path.
    is_untouched: bool,
}

impl FolderId {
    /// The id of a checkout's `.git`, which a new repository in the same folder replaces, or of a plain folder.
    pub fn of(root: &Path, is_checkout: bool) -> Option<Self> {
        let marked = if is_checkout {
            root.join(".git")
        } else {
            root.to_owned()
        };
        let metadata = fs::metadata(marked).ok()?;
        let born = metadata
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Some(Self {
            inode: metadata.ino(),
            born: born.map_or(0, |since| since.as_nanos() as u64),
        })
    }
}

impl Project {
    /// The folder of the repository with this prefix.
    pub fn folder(&self, prefix: &[u8]) -> PathBuf {
        self.root.join(native(prefix)).components().collect()
    }

    /// Git in one of the repositories, which must still be there: otherwise git would find whichever lies above it.
    pub fn git(&self, prefix: &[u8]) -> Result<Git> {
        let folder = self.folder(prefix);
        fs::metadata(folder.join(".git")).at("find the repository in", &folder)?;
        Ok(Git::Users(folder))
    }
}

impl Work {
    /// The project where it was last known to be or, if `dir` is not empty, where the user says that it is now.
    pub fn project(&self, dir: &str) -> Result<Project> {
        if dir.is_empty() {
            self.project_in_place()
        } else {
            self.moved_project(Path::new(dir))
        }
    }

    /// Stores the project's new place, if the user has named one, and gives it the commits that it has missed.
    pub fn remember_project(&mut self, project: &Project, job: &Job) -> Result<()> {
        if project.moved_to.is_none() {
            return Ok(());
        }
        let ledger = Ledger {
            moved_to: project.moved_to.clone(),
            ..self.ledger.clone()
        };
        self.commit("workspace.relocate", ledger, Update::default(), job)?;
        self.export(job)
    }

    /// Where the project was last known to be.
    pub fn location(&self) -> Location {
        let original = || Location {
            root: self.setup.origin.clone(),
            id: self.setup.origin_id,
        };
        self.ledger.moved_to.clone().unwrap_or_else(original)
    }

    /// Where one of the user's repositories has its hooks, worktrees and LFS objects.
    pub fn users_common_dir(&self, project: &Project, number: usize) -> Result<PathBuf> {
        if project.is_untouched {
            return Ok(native(&self.setup.origins[number].common_dir).into());
        }
        let prefix = &self.repositories[number].rules.prefix;
        let printed = project
            .git(prefix)?
            .command("rev-parse --git-common-dir")
            .output()?;
        Ok(project
            .folder(prefix)
            .join(native(printed.strip_suffix(b"\n").unwrap_or(&printed))))
    }

    fn project_in_place(&self) -> Result<Project> {
        let known = self.location();
        let path = native(&known.root);
        let root = readable(path).ok();
        if let Some(root) = &root
            && self.has_id(root, &known)
        {
            return Ok(Project {
                root: root.clone(),
                moved_to: None,
                is_untouched: self.ledger.moved_to.is_none(),
            });
        }
        let renamed = self.find_renamed(&known);
        let why = match root {
            None => "is gone, or cannot be read",
            Some(root) if renamed.is_none() && self.looks_the_same(&root, &known)? => {
                return Ok(Project {
                    root,
                    moved_to: None,
                    is_untouched: false,
                });
            }
            Some(_) => "does not seem to be the project that the session started from",
        };
        let now = renamed.map_or_else(|| "PATH".into(), |path| path.display().to_string());
        Err(Error::ProjectMoved {
            path: path.into(),
            why,
            session: self.setup.name.clone(),
            now,
        })
    }

    fn moved_project(&self, dir: &Path) -> Result<Project> {
        if dir.is_relative() {
            return Err(Error::OtherProject {
                path: dir.into(),
                why: "the path is not absolute".into(),
            });
        }
        let mut root = readable(dir).map_err(|source| Error::Folder {
            path: dir.into(),
            source,
        })?;
        let refuse = |why: String| Error::OtherProject {
            path: dir.into(),
            why,
        };
        if self.is_checkout() {
            root = checkout::top_of(&root)?
                .ok_or_else(|| refuse("it is not in a git checkout".into()))?;
        }
        let known = self.location();
        if !self.has_id(&root, &known) {
            // What was applied is recorded for one folder only.
            let old = native(&known.root);
            if self.has_id(old, &known) {
                return Err(refuse(format!(
                    "that is still at {}, and has not moved",
                    old.display()
                )));
            }
            let is_plausible = match self.setup.base.head() {
                Some(start) => {
                    has_commit(&root, start)
                        || self.has_most_files(&root, |then, now| then == now)?
                }
                None => self.has_most_files(&root, |_, _| true)?,
            };
            if !is_plausible {
                return Err(refuse("it has neither its history nor its files".into()));
            }
        }
        let id = FolderId::of(&root, self.is_checkout());
        let moved_to = Location {
            root: path::bytes(&root).to_vec().into(),
            id,
        };
        Ok(Project {
            root,
            moved_to: Some(moved_to),
            is_untouched: false,
        })
    }

    fn is_checkout(&self) -> bool {
        !self.setup.origins.is_empty()
    }

    fn has_id(&self, root: &Path, known: &Location) -> bool {
        known.id.is_some() && FolderId::of(root, self.is_checkout()) == known.id
    }

    /// The project's new path, if it was only renamed.
    fn find_renamed(&self, known: &Location) -> Option<PathBuf> {
        let neighbours = fs::read_dir(native(&known.root).parent()?)
            .ok()?
            .flatten()
            .take(MAX_NEIGHBOURS);
        neighbours
            .map(|entry| entry.path())
            .find(|path| self.has_id(path, known))
    }

    fn looks_the_same(&self, root: &Path, known: &Location) -> Result<bool> {
        if self.is_checkout() && !root.join(".git").exists() {
            return Ok(false);
        }
        match self.setup.base.head() {
            Some(start) => Ok(has_commit(root, start)),
            // The session began with no file, so only the id could tell, and it has changed.
            None if known.id.is_some()
                && sample(&self.manifest(&self.ledger.applied)?).is_empty() =>
            {
                Ok(false)
            }
            None if known.id.is_none() && self.is_older_than_session(root) => {
                self.has_most_files(root, |_, _| true)
            }
            None => self.has_most_files(root, |then, now| then == now),
        }
    }

    fn is_older_than_session(&self, root: &Path) -> bool {
        let project = FolderId::of(root, self.is_checkout());
        let session = FolderId::of(&self.place.folder, false);
        project
            .zip(session)
            .is_some_and(|(project, session)| project.born != 0 && project.born <= session.born)
    }

    /// Whether the folder has most of the files that the project had at the start, or after the last apply.
    fn has_most_files(&self, root: &Path, matches: fn(Item<'_>, Item<'_>) -> bool) -> Result<bool> {
        let applied = self.manifest(&self.ledger.applied)?;
        let files = sample(&applied);
        let root = Root::open(root)?;
        let mut listing = Listing::of(&root, files.iter().map(|(path, _)| *path))?;
        let found = listing
            .scan(&root, &Snapshot::default(), None, UNWATCHED)?
            .manifest;
        let same = files
            .iter()
            .filter(|(path, then)| found.get(path).is_some_and(|now| matches(*then, now)));
        Ok(files.is_empty() || same.count() * 2 > files.len())
    }
}

fn readable(folder: &Path) -> std::io::Result<PathBuf> {
    fs::read_dir(folder)?;
    fs::canonicalize(folder)
}

fn has_commit(root: &Path, commit: &str) -> bool {
    let check = Git::Users(root.into()).command("cat-file -e").arg(commit);
    check.env("GIT_NO_LAZY_FETCH", "1").output().is_ok()
}

/// Some files from all over a manifest.
fn sample(manifest: &Manifest) -> Vec<(&[u8], Item<'_>)> {
    let is_small_file = |item: &Item<'_>| item.kind.is_file() && item.content.size() <= MAX_TEXT;
    let files: Vec<_> = manifest
        .items()
        .filter(|(_, item)| is_small_file(item))
        .collect();
    let step = files.len().div_ceil(SAMPLE).max(1);
    files.into_iter().step_by(step).collect()
}
