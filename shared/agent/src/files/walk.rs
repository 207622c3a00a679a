//! Listing folders in the order of their names, without following links or entering git metadata.
//!
//! Only the `.gitignore` files in the tree count. A machine's own git settings would make results differ by site.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    ops::ControlFlow,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::{AtFlags, Dir, FileType, OFlags, fstat, statat};

use super::{
    Error, Files, MAX_DEPTH, Spot, is_git_metadata, kind, open_folder, open_regular, read_up_to,
};

/// Far above the longest published templates.
const MAX_IGNORE_FILE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ignored {
    Skip,
    Include,
}

/// One entry of a walk.
pub struct Visit<'a> {
    /// From the folder where the walk began.
    pub path: &'a Path,
    pub kind: FileType,
    folder: &'a OwnedFd,
    name: &'a OsStr,
}

impl Visit<'_> {
    pub fn open(&self) -> Result<File, Error> {
        open_regular(self.folder, self.name)
    }
}

struct Walk<F> {
    visit: F,
    ignored: Ignored,
    /// Each set of rules with the folder that it is in, innermost last.
    rules: Vec<(PathBuf, Gitignore)>,
    /// Where the walk began. Like the paths of `rules`, it counts from the outermost folder whose rules apply.
    start: PathBuf,
    unreadable: usize,
}

impl Spot {
    /// The folder's entries, sorted, without git metadata.
    pub fn list(&self) -> Result<Vec<(OsString, FileType)>, Error> {
        list(&open_folder(self.folder(), ".".as_ref(), OFlags::RDONLY)?)
    }
}

impl Files {
    /// Visits everything under a folder until `visit` breaks. Gives the number of folders that could not be read.
    pub fn walk(
        &self,
        from: &Spot,
        ignored: Ignored,
        visit: impl FnMut(Visit<'_>) -> ControlFlow<()>,
    ) -> Result<usize, Error> {
        let mut walk = Walk {
            visit,
            ignored,
            rules: Vec::new(),
            start: PathBuf::new(),
            unreadable: 0,
        };
        let root = self.root.metadata()?;
        let is_root = |folder| {
            fstat(folder).is_ok_and(|stat| (stat.st_dev, stat.st_ino) == (root.dev(), root.ino()))
        };
        // The rules of the folders between the root and the start apply too.
        let above = from
            .folders
            .windows(2)
            .skip_while(|pair| !is_root(&pair[0].1));
        for pair in above {
            walk.read_rules(&pair[0].1, &walk.start.clone());
            walk.start.push(&pair[1].0);
        }
        let folder = open_folder(from.folder(), ".".as_ref(), OFlags::RDONLY)?;
        let _finished_or_broken = walk.descend(&folder, &mut walk.start.clone(), 0);
        Ok(walk.unreadable)
    }
}

impl<F: FnMut(Visit<'_>) -> ControlFlow<()>> Walk<F> {
    fn descend(&mut self, folder: &OwnedFd, path: &mut PathBuf, depth: usize) -> ControlFlow<()> {
        let entries = list(folder)
            .inspect_err(|_| self.unreadable += 1)
            .unwrap_or_default();
        let outer_rules = self.rules.len();
        if entries
            .iter()
            .any(|(name, kind)| name == ".gitignore" && *kind == FileType::RegularFile)
        {
            self.read_rules(folder, path);
        }
        for (name, kind) in entries {
            path.push(&name);
            if !self.is_ignored(path, kind) {
                let below_start = path.strip_prefix(&self.start).unwrap_or(path);
                (self.visit)(Visit {
                    path: below_start,
                    kind,
                    folder,
                    name: &name,
                })?;
                if kind == FileType::Directory {
                    match open_folder(folder, &name, OFlags::RDONLY) {
                        Ok(inner) if depth < MAX_DEPTH => self.descend(&inner, path, depth + 1)?,
                        _ => self.unreadable += 1,
                    }
                }
            }
            path.pop();
        }
        self.rules.truncate(outer_rules);
        ControlFlow::Continue(())
    }

    fn read_rules(&mut self, folder: &OwnedFd, path: &Path) {
        if self.ignored == Ignored::Include {
            return;
        }
        let Ok(file) = open_regular(folder, ".gitignore".as_ref()) else {
            return;
        };
        let bytes = read_up_to(file, MAX_IGNORE_FILE_BYTES).unwrap_or_default();
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .lines()
        {
            // Like git, pass over a line that makes no sense.
            builder.add_line(None, line).ok();
        }
        self.rules
            .extend(builder.build().ok().map(|rules| (path.into(), rules)));
    }

    fn is_ignored(&self, path: &Path, kind: FileType) -> bool {
        let mut verdicts = self.rules.iter().rev().map(|(folder, rules)| {
            rules.matched(
                path.strip_prefix(folder).unwrap_or(path),
                kind == FileType::Directory,
            )
        });
        verdicts
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }
}

fn list(folder: &OwnedFd) -> Result<Vec<(OsString, FileType)>, Error> {
    let mut entries = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." || is_git_metadata(name) {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |s| kind(&s)),
            known => known,
        };
        entries.push((name.to_owned(), kind));
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}
