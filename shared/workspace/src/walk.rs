//! Choosing what travels: listing a tree under the rules, without reading its files.
//!
//! A path of the baseline is listed for as long as it exists, whatever the ignore files have come to say.

use std::{
    collections::HashSet,
    fs::File,
    io::Read,
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bstr::ByteSlice;
use bytes::Bytes;
use outrigger_protocol::workspace::Rules;
use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, openat, statat},
    io::Errno,
};

use crate::{
    At, Kind, Manifest, Result, Root,
    dirs::{Cursor, READ, is_absent},
    git::Index,
    parallel, path,
    pattern::Patterns,
    secret,
    snapshot::{Stamp, kind_of},
    write,
};

/// Far above real ignore files, and it bounds the time that matching one from a box can take.
const MAX_IGNORE_FILE: u64 = 1 << 20;
/// For all of them together, with each line counted as 8 bytes more. It bounds the memory that they take once parsed.
const MAX_IGNORE_TEXT: u64 = 16 << 20;
/// Paths that one thread takes at a time.
const STAT_BATCH: usize = 256;
const FOLDER_BATCH: usize = 16;

/// Whose tree it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// Secrets and other repositories' metadata stay behind.
    Gateway,
    /// Everything is reported, and the Gateway decides what it takes.
    Box,
}

pub struct Walk<'a> {
    pub root: &'a Root,
    pub side: Side,
    pub rules: &'a Rules,
    pub baseline: &'a Manifest,
    /// Sorted paths that count as part of the baseline.
    pub track: &'a [Bytes],
    /// One for each repository of the rules, where it is known.
    pub indexes: &'a [Index],
}

/// Why a path stays behind.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Left {
    Secret,
    Repository,
    Special,
}

#[derive(Default)]
pub struct Listing {
    /// Sorted.
    pub found: Vec<Found>,
    pub left: Vec<(Left, Vec<u8>)>,
    /// A path that is missing because there are too many.
    pub overflow: Option<Vec<u8>>,
}

pub struct Found {
    pub path: Vec<u8>,
    pub kind: Kind,
    pub stamp: Stamp,
    /// In the baseline.
    pub(crate) known: bool,
    /// Stays behind if its content looks like a secret.
    pub(crate) suspect: bool,
}

/// A folder to read, and what it passes down.
#[derive(Clone, Default)]
struct Visit {
    path: Vec<u8>,
    scope: Option<Arc<Scope>>,
    repository: usize,
    ignored: bool,
    included: bool,
    tracked: bool,
}

/// One ignore file, and those above it.
struct Scope {
    patterns: Patterns,
    depth: usize,
    parent: Option<Arc<Scope>>,
}

struct Walker<'a> {
    walk: &'a Walk<'a>,
    include: Patterns,
    exclude: Patterns,
    /// Paths met that are not in the baseline. Stopping at a limit keeps memory bounded.
    new: AtomicU64,
    ignore_text: AtomicU64,
    listing: Mutex<Listing>,
    folders: Mutex<HashSet<Vec<u8>>>,
}

impl Walk<'_> {
    pub fn list(&self) -> Result<Listing> {
        let (include, exclude) = (Patterns::parse(&self.rules.include), Patterns::parse(&self.rules.exclude));
        let (new, ignore_text, listing, folders) = Default::default();
        let walker = Walker { walk: self, include, exclude, new, ignore_text, listing, folders };
        let mut level = vec![Visit::default()];
        while !level.is_empty() {
            let below = parallel::map(&level.chunks(FOLDER_BATCH).collect::<Vec<_>>(), |visits| {
                let (mut cursor, mut below) = (self.root.cursor(), Vec::new());
                visits.iter().try_for_each(|visit| walker.visit(&mut cursor, visit.clone(), &mut below))?;
                Ok(below)
            })?;
            level = below.into_iter().flatten().collect();
        }
        let mut listing = walker.listing.into_inner();
        let folder = |path: Vec<u8>| Found { known: self.knows(&path), ..Found::new(path, Kind::Folder) };
        listing.found.extend(walker.folders.into_inner().into_iter().map(folder));
        listing.found.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        listing.found.dedup_by(|a, b| a.path == b.path);
        listing.stat(self.root)?;
        listing.limit(self.rules);
        Ok(listing)
    }

    fn knows(&self, path: &[u8]) -> bool {
        self.baseline.table().find(path).is_some() || self.track.binary_search_by(|own| own[..].cmp(path)).is_ok()
    }

    fn in_index(&self, repository: usize, path: &[u8], is_folder: bool) -> bool {
        let (Some(rules), Some(index)) = (self.rules.repositories.get(repository), self.indexes.get(repository)) else {
            return false;
        };
        let has = |path| index.table().find(path).is_some() || is_folder && index.table().has_below(path);
        path::below(path, &rules.prefix).is_some_and(has)
    }
}

impl Walker<'_> {
    fn visit(&self, cursor: &mut Cursor<'_>, mut visit: Visit, below: &mut Vec<Visit>) -> Result<()> {
        let (folder, children) = match cursor.folder(&visit.path).and_then(|folder| Ok((folder, children(folder)?))) {
            Ok(read) => read,
            Err(error) if visit.path.is_empty() || is_shortage(error) => {
                return Err(error).at("list", self.walk.root.path().join(path::native(&visit.path)));
            }
            Err(error) if is_absent(error) || visit.ignored && !visit.tracked => return Ok(()),
            Err(_) => {
                self.keep_folder(path::split(&visit.path).0);
                let found = Found { known: self.walk.knows(&visit.path), ..Found::new(visit.path, Kind::Unreadable) };
                self.listing.lock().found.push(found);
                return Ok(());
            }
        };
        let is_repository = self.enter(&mut visit, folder, &children)?;
        let is_empty = children.is_empty() && (visit.included || !visit.ignored);
        let mut found = Vec::new();
        for (name, is_folder) in children {
            if !(is_repository && name == b".git" || write::is_temporary(&name)) {
                self.child(&visit, &name, is_folder, &mut found, below);
            }
        }
        // A folder that holds only ignored files is itself ignored.
        if visit.tracked || is_empty || !found.is_empty() {
            self.keep_folder(&visit.path);
        }
        self.listing.lock().found.append(&mut found);
        Ok(())
    }

    /// Brings the folder's ignore rules into force, and tells whether it is the top of one of the repositories.
    fn enter(&self, visit: &mut Visit, folder: BorrowedFd<'_>, children: &[(Vec<u8>, bool)]) -> Result<bool> {
        let repositories = &self.walk.rules.repositories;
        let own = repositories.iter().position(|rules| rules.prefix == visit.path);
        if let Some(repository) = own {
            *visit = Visit { repository, scope: None, ignored: false, ..visit.clone() };
        }
        let Some(rules) = repositories.get(visit.repository) else { return Ok(false) };
        let has_file = !visit.ignored && children.iter().any(|(name, _)| name == b".gitignore");
        let texts = [own.map(|_| rules.exclude.to_vec()), has_file.then(|| read_ignore_file(folder)).flatten()];
        for mut text in texts.into_iter().flatten() {
            let cost = (text.len() + 8 * text.lines().count()) as u64;
            if self.ignore_text.fetch_add(cost, Ordering::Relaxed) + cost > MAX_IGNORE_TEXT {
                let fault = std::io::Error::other("the .gitignore files come to more than 16 MiB; remove some");
                return Err(fault).at("list", self.walk.root.path());
            }
            if rules.ignore_case {
                text.make_ascii_lowercase();
            }
            let depth = if visit.path.is_empty() { 0 } else { visit.path.split_str("/").count() };
            visit.scope = Some(Arc::new(Scope { patterns: Patterns::parse(&text), depth, parent: visit.scope.take() }));
        }
        Ok(own.is_some())
    }

    fn child(&self, parent: &Visit, name: &[u8], is_folder: bool, found: &mut Vec<Found>, below: &mut Vec<Visit>) {
        let (walk, path) = (self.walk, path::join(&parent.path, name));
        let known = walk.knows(&path);
        if known && !is_folder {
            return found.push(Found { known, ..Found::new(path, Kind::File) });
        }
        let names: Vec<&[u8]> = path.split_str("/").collect();
        if !known && self.exclude.verdict(&names, is_folder) == Some(true) {
            return;
        }
        let included = self.include.verdict(&names, is_folder).unwrap_or(parent.included);
        let tracked = known || walk.in_index(parent.repository, &path, is_folder);
        let ignored = parent.ignored || (is_folder || !tracked) && self.is_ignored(parent, &path, &names, is_folder);
        let wanted = !ignored || tracked || included || is_folder && self.include.reaches_into(&names);
        if !wanted {
            return;
        }
        let suspect = walk.side == Side::Gateway && !tracked && !included && !is_folder;
        if walk.side == Side::Gateway && path::is_git(name) {
            self.listing.lock().left.push((Left::Repository, path));
        } else if suspect && secret::by_name(&path) {
            self.listing.lock().left.push((Left::Secret, path));
        } else if !known && self.new.fetch_add(1, Ordering::Relaxed) > walk.rules.max_files.saturating_mul(2) {
            self.listing.lock().overflow.get_or_insert(path);
        } else if path.len() > path::MAX_PATH {
            found.push(Found::new(path, Kind::Unreadable));
        } else if is_folder {
            // Ignore files say nothing about the inside of a repository's metadata.
            let included = included || name == b".git";
            below.push(Visit { path, scope: parent.scope.clone(), ignored, included, tracked, ..*parent });
        } else {
            found.push(Found { suspect, ..Found::new(path, Kind::File) });
        }
    }

    fn is_ignored(&self, parent: &Visit, path: &[u8], names: &[&[u8]], is_folder: bool) -> bool {
        let verdict = |names: &[&[u8]]| {
            let mut scopes = std::iter::successors(parent.scope.as_deref(), |scope| scope.parent.as_deref());
            scopes.find_map(|scope| scope.patterns.verdict(&names[scope.depth..], is_folder)) == Some(true)
        };
        match self.walk.rules.repositories.get(parent.repository) {
            Some(rules) if rules.ignore_case => verdict(&path.to_ascii_lowercase().split_str("/").collect::<Vec<_>>()),
            _ => verdict(names),
        }
    }

    fn keep_folder(&self, path: &[u8]) {
        let mut folders = self.folders.lock();
        for folder in std::iter::once(path).chain(path::ancestors(path)) {
            if folder.is_empty() || !folders.insert(folder.to_vec()) {
                break;
            }
        }
    }
}

impl Found {
    fn new(path: Vec<u8>, kind: Kind) -> Self {
        Self { path, kind, stamp: Stamp::default(), known: false, suspect: false }
    }
}

impl Listing {
    /// Just the given paths, whatever the rules say. A device, socket or pipe counts as unreadable.
    pub fn of<'a>(root: &Root, sorted_paths: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let found = sorted_paths.map(|path| Found::new(path.to_vec(), Kind::File)).collect();
        let mut listing = Self { found, ..Self::default() };
        listing.stat(root)?;
        listing.found.extend(listing.left.drain(..).map(|(_, path)| Found::new(path, Kind::Unreadable)));
        listing.found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(listing)
    }

    /// Finds each file's real kind and its stamp, and drops what has gone.
    fn stat(&mut self, root: &Root) -> Result<()> {
        let stats = parallel::map(&self.found.chunks(STAT_BATCH).collect::<Vec<_>>(), |batch| {
            let mut cursor = root.cursor();
            let stat = |found: &Found| {
                if found.kind != Kind::File {
                    return Ok(Some((Some(found.kind), Stamp::default())));
                }
                let (folder, name) = path::split(&found.path);
                match cursor.folder(folder).and_then(|folder| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)) {
                    Ok(stat) => Ok(Some((kind_of(&stat), Stamp::of(&stat)))),
                    Err(error) if is_absent(error) => Ok(None),
                    Err(error) if is_shortage(error) => Err(error).at("look at", path::native(&found.path)),
                    Err(_) => Ok(Some((Some(Kind::Unreadable), Stamp::default()))),
                }
            };
            batch.iter().map(stat).collect::<Result<Vec<_>>>()
        })?;
        let mut stats = stats.into_iter().flatten();
        self.found.retain_mut(|found| match stats.next().flatten() {
            Some((Some(kind), stamp)) => {
                (found.kind, found.stamp) = (kind, stamp);
                true
            }
            Some((None, _)) => {
                self.left.push((Left::Special, std::mem::take(&mut found.path)));
                false
            }
            None => false,
        });
        Ok(())
    }

    /// Leaves out what is over the limits, new paths before those of the baseline.
    fn limit(&mut self, rules: &Rules) {
        let mut counts = [0, 0];
        let mut count = |found: &Found| {
            let count = &mut counts[usize::from(found.kind == Kind::Folder)];
            *count += 1;
            *count
        };
        self.found.iter().filter(|found| found.known).for_each(|found| _ = count(found));
        // Once a folder is dropped, so is everything new after it, which includes its contents.
        let mut full = false;
        self.found.retain(|found| {
            full |= !found.known && count(found) > rules.max_files;
            if full && !found.known {
                self.overflow.get_or_insert_with(|| found.path.clone());
            }
            found.known || !full
        });
        let mut room = rules.max_bytes;
        for known in [true, false] {
            for found in self.found.iter_mut().filter(|found| found.known == known && found.kind.has_content()) {
                match room.checked_sub(found.stamp.size).filter(|_| found.stamp.size <= rules.max_file_bytes) {
                    Some(left) => room = left,
                    None => found.kind = Kind::Oversized,
                }
            }
        }
    }
}

/// Whether the fault is this process's, and says nothing of the path.
pub(crate) fn is_shortage(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM)
}

/// Each name, and whether it is a folder.
fn children(folder: BorrowedFd<'_>) -> Result<Vec<(Vec<u8>, bool)>, Errno> {
    let mut children = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let is_folder = match entry.file_type() {
            _ if name == b"." || name == b".." => continue,
            FileType::Unknown => {
                statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| kind_of(&stat) == Some(Kind::Folder))
            }
            kind => kind == FileType::Directory,
        };
        children.push((name.to_vec(), is_folder));
    }
    Ok(children)
}

fn read_ignore_file(folder: BorrowedFd<'_>) -> Option<Vec<u8>> {
    let file = openat(folder, ".gitignore", READ, Mode::empty()).ok()?;
    let mut text = Vec::new();
    File::from(file).take(MAX_IGNORE_FILE).read_to_end(&mut text).ok()?;
    Some(text)
}
