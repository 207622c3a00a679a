//! Visits a tree in the order of its names, without following links or entering git metadata.
//!
//! Only the `.gitignore` files in the tree count. A machine's own git settings would make results
//! differ from one machine to the next.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    ops::ControlFlow,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use outrigger_workspace::pattern::{PatternEffect, Patterns};
use rustix::fs::{FileType, OFlags, fstat};

use super::{
    error::{Error, MAX_DEPTH},
    folder::{NamedEntry, list, open_folder, open_regular, read_up_to},
    resolve::WorkspaceFiles,
    resolved::ResolvedPath,
};

const IGNORE_FILE: &str = ".gitignore";
/// How much of a `.gitignore` is read. It is far above the longest published templates.
const MAX_IGNORE_FILE_BYTES: usize = 256 << 10;

/// What a walk does with the files that `.gitignore` leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IgnoredFiles {
    Skip,
    Include,
}

/// One entry of a walk.
pub struct VisitedEntry<'a> {
    /// Relative to the folder where the walk began.
    pub path: &'a Path,
    pub kind: FileType,
    folder: &'a Arc<OwnedFd>,
}

/// An entry that outlasts its visit. It keeps its folder open.
pub struct KeptEntry {
    /// Relative to the folder where the walk began.
    pub path: PathBuf,
    folder: Arc<OwnedFd>,
}

impl VisitedEntry<'_> {
    pub fn keep(&self) -> KeptEntry {
        KeptEntry {
            path: self.path.into(),
            folder: self.folder.clone(),
        }
    }
}

impl KeptEntry {
    /// Opens a regular file for reading.
    pub fn open(&self) -> Result<File, Error> {
        open_regular(&self.folder, self.path.file_name().unwrap_or_default())
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.folder, &other.folder)
    }
}

impl WorkspaceFiles {
    /// Visits everything under a folder, until `visit` breaks. Gives the number of folders that
    /// could not be read.
    pub fn walk(
        &self,
        from: &ResolvedPath,
        ignored: IgnoredFiles,
        visit: impl FnMut(VisitedEntry<'_>) -> ControlFlow<()>,
    ) -> Result<usize, Error> {
        // The rules of the folders from the root down to the start apply too.
        let root = self.root.metadata()?;
        let mut rules = IgnoreLevels::new(ignored);
        let mut start = PathBuf::new();
        let parents_and_children = std::iter::zip(&from.folders, &from.folders[1..]);
        let below_root = parents_and_children.skip_while(|(parent, _)| !is_same(&parent.fd, &root));
        for (parent, child) in below_root {
            rules.push_rules_of(&parent.fd, &start);
            start.push(&child.name);
        }

        let folder = Arc::new(from.open_folder_to_read()?);
        let mut walk = FileWalk {
            visit,
            rules,
            path: start.clone(),
            start,
            unreadable_folders: 0,
        };
        let _finished_or_broken = walk.visit_folder(&folder, 0);
        Ok(walk.unreadable_folders)
    }
}

/// A walk in progress. Its paths count from the outermost folder whose ignore rules apply.
struct FileWalk<F> {
    visit: F,
    rules: IgnoreLevels,
    /// The folder where the walk began.
    start: PathBuf,
    /// The entry that is being visited.
    path: PathBuf,
    unreadable_folders: usize,
}

impl<F: FnMut(VisitedEntry<'_>) -> ControlFlow<()>> FileWalk<F> {
    fn visit_folder(&mut self, folder: &Arc<OwnedFd>, depth: usize) -> ControlFlow<()> {
        let Ok(entries) = list(folder) else {
            self.unreadable_folders += 1;
            return ControlFlow::Continue(());
        };
        let outer_levels = self.rules.levels.len();
        if entries.iter().any(is_ignore_file) {
            self.rules.push_rules_of(folder, &self.path);
        }

        for entry in &entries {
            self.path.push(&entry.name);
            if !self.rules.ignores(&self.path, entry.kind) {
                self.visit_entry(folder, entry, depth)?;
            }
            self.path.pop();
        }

        self.rules.levels.truncate(outer_levels);
        ControlFlow::Continue(())
    }

    fn visit_entry(
        &mut self,
        folder: &Arc<OwnedFd>,
        entry: &NamedEntry,
        depth: usize,
    ) -> ControlFlow<()> {
        (self.visit)(VisitedEntry {
            path: self.path.strip_prefix(&self.start).unwrap_or(&self.path),
            kind: entry.kind,
            folder,
        })?;

        if entry.kind == FileType::Directory {
            match open_folder(folder, &entry.name, OFlags::RDONLY) {
                Ok(inner) if depth < MAX_DEPTH => self.visit_folder(&Arc::new(inner), depth + 1)?,
                _ => self.unreadable_folders += 1,
            }
        }
        ControlFlow::Continue(())
    }
}

/// The `.gitignore` files of a folder and of the folders above it.
struct IgnoreLevels {
    ignored: IgnoredFiles,
    /// The innermost is last.
    levels: Vec<IgnoreLevel>,
}

struct IgnoreLevel {
    /// How many names the path of the folder that holds the `.gitignore` has.
    depth: usize,
    rules: Patterns,
}

impl IgnoreLevels {
    fn new(ignored: IgnoredFiles) -> Self {
        Self {
            ignored,
            levels: Vec::new(),
        }
    }

    /// Adds the rules of the folder at `path`, if it has any.
    fn push_rules_of(&mut self, folder: &OwnedFd, path: &Path) {
        if self.ignored == IgnoredFiles::Skip
            && let Some(rules) = read_ignore_file(folder)
        {
            self.levels.push(IgnoreLevel {
                depth: path.iter().count(),
                rules,
            });
        }
    }

    /// The innermost `.gitignore` that has a rule for the path decides.
    fn ignores(&self, path: &Path, kind: FileType) -> bool {
        if self.levels.is_empty() {
            return false;
        }
        let names: Vec<&[u8]> = path.iter().map(OsStr::as_bytes).collect();
        let is_folder = kind == FileType::Directory;
        for level in self.levels.iter().rev() {
            if let Some(effect) = level.rules.effect_on(&names[level.depth..], is_folder) {
                return effect == PatternEffect::Select;
            }
        }
        false
    }
}

fn read_ignore_file(folder: &OwnedFd) -> Option<Patterns> {
    let file = open_regular(folder, IGNORE_FILE.as_ref()).ok()?;
    let text = read_up_to(file, MAX_IGNORE_FILE_BYTES).ok()?;
    Some(Patterns::parse(&text))
}

fn is_ignore_file(entry: &NamedEntry) -> bool {
    entry.name == IGNORE_FILE && entry.kind == FileType::RegularFile
}

fn is_same(folder: &OwnedFd, other: &Metadata) -> bool {
    fstat(folder).is_ok_and(|stat| stat.st_dev == other.dev() && stat.st_ino == other.ino())
}
