//! Finding the user's project again, and making sure that it is still the one that the session
//! started from.
//!
//! A path proves nothing: the project may have been renamed, and another put in its place. So a
//! session notes the file system's id of the folder. Where that has changed, as after a restore
//! from a backup, or was never noted, the project is known by its history or, failing that, by its
//! files.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use outrigger_workspace::{
    IGNORE_PROGRESS, Manifest, ManifestItem, StatCache, TreeRoot,
    git::Git,
    path::{self, native},
    walk::Listing,
};

use super::checkout::{UserCheckout, Whereabouts};
use crate::{
    Error, Result,
    files::{self, MAX_TEXT},
    git::{ObjectId, checkout::top_of},
    store::{
        AnchorStore,
        record::{FolderId, ProjectLocation},
    },
};

/// How many files are compared to recognise a project that has no history.
const SAMPLE_FILES: usize = 200;
/// How many entries beside the project's old path are searched for its new name.
const MAX_NEIGHBOURS: usize = 10_000;

/// Looks for the project that an anchor was made from.
pub struct ProjectFinder<'a> {
    store: &'a AnchorStore,
    kind: ProjectKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProjectKind {
    GitCheckout,
    PlainFolder,
}

/// What must agree for a file to count as one of the project's.
#[derive(Clone, Copy)]
enum Resemblance {
    SamePath,
    SameContent,
}

impl ProjectKind {
    /// The id of a plain folder, or of a checkout's `.git`, which a new repository in the same
    /// folder replaces.
    pub fn folder_id(self, root: &Path) -> Option<FolderId> {
        let metadata = match self {
            Self::GitCheckout => fs::metadata(root.join(".git")).ok()?,
            Self::PlainFolder => fs::metadata(root).ok()?,
        };
        let created = metadata.created().ok();
        let age = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Some(FolderId {
            inode: metadata.ino(),
            created_at: age.map_or(0, |since| since.as_nanos() as u64),
        })
    }
}

impl<'a> ProjectFinder<'a> {
    pub fn new(store: &'a AnchorStore) -> Self {
        let kind = if store.spec.origins.is_empty() {
            ProjectKind::PlainFolder
        } else {
            ProjectKind::GitCheckout
        };
        Self { store, kind }
    }

    /// Finds the project for a request, whose `dir` is empty unless the user says that it has
    /// moved.
    pub fn find(&self, dir: &str) -> Result<UserCheckout> {
        if dir.is_empty() {
            self.in_place()
        } else {
            self.moved_to(Path::new(dir))
        }
    }

    /// The file system's id of a project that was found.
    pub fn id_of(&self, checkout: &UserCheckout) -> Option<FolderId> {
        self.kind.folder_id(&checkout.root)
    }

    /// Whether the project is now another folder than the one that was applied to, such as a fresh
    /// clone. It may then lack any of the applied work.
    pub fn is_replaced(&self, checkout: &UserCheckout) -> bool {
        let applied_to = self.store.state().applied_to;
        applied_to.is_some() && applied_to != self.id_of(checkout)
    }

    /// Where the project was last known to be.
    pub fn last_location(&self) -> ProjectLocation {
        match &self.store.state().moved_to {
            Some(location) => location.clone(),
            None => ProjectLocation {
                root: self.store.spec.project_root.clone(),
                id: self.store.spec.project_id,
                earlier_applies: 0,
            },
        }
    }

    /// The project, if it is still where it was last known to be.
    pub fn in_place(&self) -> Result<UserCheckout> {
        let known = self.last_location();
        let root = canonical_if_readable(native(&known.root)).ok();
        if let Some(root) = &root
            && self.has_known_id(root, &known)
        {
            let whereabouts = match self.store.state().moved_to {
                None => Whereabouts::Original(self.store.spec.clone()),
                Some(_) => Whereabouts::Known,
            };
            return Ok(UserCheckout {
                root: root.clone(),
                whereabouts,
            });
        }

        let renamed = self.find_renamed(&known);
        let why = match root {
            None => "is gone, or cannot be read",
            Some(root) if renamed.is_none() && self.looks_the_same(&root, &known)? => {
                return Ok(UserCheckout {
                    root,
                    whereabouts: Whereabouts::Known,
                });
            }
            Some(_) => "does not seem to be the project that the session started from",
        };
        Err(Error::ProjectMoved {
            path: native(&known.root).into(),
            why,
            session: self.store.spec.name.clone(),
            now: renamed.map_or_else(|| "PATH".into(), |path| path.display().to_string()),
        })
    }

    /// The project at the place that the user has named.
    fn moved_to(&self, dir: &Path) -> Result<UserCheckout> {
        if dir.is_relative() {
            return Err(other_project(dir, "the path is not absolute"));
        }
        let mut root = canonical_if_readable(dir).map_err(|source| Error::Folder {
            path: dir.into(),
            source,
        })?;
        if self.kind == ProjectKind::GitCheckout {
            root =
                top_of(&root)?.ok_or_else(|| other_project(dir, "it is not in a git checkout"))?;
        }

        let known = self.last_location();
        let state = self.store.state();
        let mut location = ProjectLocation {
            root: path::bytes(&root).to_vec().into(),
            id: self.kind.folder_id(&root),
            earlier_applies: known.earlier_applies,
        };
        if !self.has_known_id(&root, &known) {
            self.check_replacement(dir, &location, &known)?;
            if self.is_original(&known) {
                location.earlier_applies = state.apply_count;
            }
        }

        let whereabouts = if self.is_original(&location) && !self.is_original(&known) {
            Whereabouts::BackAtOriginal(location)
        } else {
            Whereabouts::JustMoved(location)
        };
        Ok(UserCheckout { root, whereabouts })
    }

    /// Fails unless the folder that the user has named can take the place of the known one.
    ///
    /// Applies are recorded for one folder. So a copy is refused while the original exists, and a
    /// folder that was named by mistake can be left only once its applies are undone, or it is gone.
    fn check_replacement(
        &self,
        dir: &Path,
        named: &ProjectLocation,
        known: &ProjectLocation,
    ) -> Result<()> {
        let old_root = native(&known.root);
        if self.has_known_id(old_root, known) {
            let old_root = old_root.display();
            if self.is_original(known) {
                return Err(other_project(
                    dir,
                    &format!("that is still at {old_root}, and has not moved"),
                ));
            }
            if self.store.state().has_writes_after(known.earlier_applies) {
                return Err(other_project(
                    dir,
                    &format!("its work was applied to {old_root}; undo that first"),
                ));
            }
        }
        if !self.is_original(named) && !self.could_be_the_project(native(&named.root))? {
            return Err(other_project(
                dir,
                "it has neither its history nor its files",
            ));
        }
        Ok(())
    }

    /// Whether this is the folder that the session started from, under any name. If that folder's
    /// id was never noted, its path has to do.
    fn is_original(&self, location: &ProjectLocation) -> bool {
        let spec = &self.store.spec;
        match spec.project_id {
            Some(id) => location.id == Some(id),
            None => location.id.is_none() && location.root == spec.project_root,
        }
    }

    fn has_known_id(&self, root: &Path, known: &ProjectLocation) -> bool {
        known.id.is_some() && self.kind.folder_id(root) == known.id
    }

    /// The project's new path, if it was only renamed.
    fn find_renamed(&self, known: &ProjectLocation) -> Option<PathBuf> {
        files::entries_of(native(&known.root).parent()?)
            .take(MAX_NEIGHBOURS)
            .find(|neighbour| self.has_known_id(neighbour, known))
    }

    /// The lenient test, for a folder that the user says is the project.
    fn could_be_the_project(&self, root: &Path) -> Result<bool> {
        match self.store.spec.base.head() {
            Some(start) if has_commit(root, &start) => Ok(true),
            Some(_) => self.has_most_files(root, Resemblance::SameContent),
            None => self.has_most_files(root, Resemblance::SamePath),
        }
    }

    /// The strict test, for a folder that merely has the project's path.
    fn looks_the_same(&self, root: &Path, known: &ProjectLocation) -> Result<bool> {
        if self.kind == ProjectKind::GitCheckout && !root.join(".git").exists() {
            return Ok(false);
        }
        if let Some(start) = self.store.spec.base.head() {
            return Ok(has_commit(root, &start));
        }

        // If the session began with no file, only the id could tell, and it has changed.
        if known.id.is_some() && sample(&self.applied_manifest()?).is_empty() {
            return Ok(false);
        }
        if known.id.is_none() && self.is_older_than_session(root) {
            return self.has_most_files(root, Resemblance::SamePath);
        }
        self.has_most_files(root, Resemblance::SameContent)
    }

    fn is_older_than_session(&self, root: &Path) -> bool {
        let Some(project) = self.kind.folder_id(root) else {
            return false;
        };
        let session = ProjectKind::PlainFolder.folder_id(&self.store.home.folder);
        project.created_at != 0
            && session.is_some_and(|session| project.created_at <= session.created_at)
    }

    /// Whether the folder has most of the files that the project had at the start, or after the
    /// last apply.
    fn has_most_files(&self, root: &Path, resemblance: Resemblance) -> Result<bool> {
        let applied = self.applied_manifest()?;
        let expected = sample(&applied);
        let root = TreeRoot::open(root)?;
        let mut listing = Listing::of(&root, expected.iter().map(|(path, _)| *path))?;
        let found = listing
            .scan(&root, &StatCache::default(), None, IGNORE_PROGRESS)?
            .manifest;

        let alike = expected.iter().filter(|(path, item)| match resemblance {
            Resemblance::SamePath => found.get(path).is_some(),
            Resemblance::SameContent => found.get(path) == Some(*item),
        });
        Ok(expected.is_empty() || alike.count() * 2 > expected.len())
    }

    fn applied_manifest(&self) -> Result<Manifest> {
        self.store
            .load_manifest(&self.store.state().applied_manifest)
    }
}

fn other_project(dir: &Path, why: &str) -> Error {
    Error::OtherProject {
        path: dir.into(),
        why: why.into(),
    }
}

fn canonical_if_readable(folder: &Path) -> std::io::Result<PathBuf> {
    fs::read_dir(folder)?;
    fs::canonicalize(folder)
}

fn has_commit(root: &Path, commit: &ObjectId) -> bool {
    let check = Git::Users(root.into()).command("cat-file -e").arg(commit);
    check.env("GIT_NO_LAZY_FETCH", "1").output().is_ok()
}

/// Some small files from all over a manifest.
fn sample(manifest: &Manifest) -> Vec<(&[u8], ManifestItem<'_>)> {
    let files: Vec<_> = manifest
        .items()
        .filter(|(_, item)| item.kind.is_file() && item.chunks.size() <= MAX_TEXT)
        .collect();
    let step = files.len().div_ceil(SAMPLE_FILES).max(1);
    files.into_iter().step_by(step).collect()
}
