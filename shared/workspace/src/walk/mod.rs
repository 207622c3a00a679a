//! Choosing what travels: listing a tree under the rules, without reading its files.
//!
//! A path of the baseline is listed for as long as it exists, whatever the ignore files have come to say.

pub(crate) mod leftovers;
pub(crate) mod names;

use self::names::{NameCache, Names};
use std::{
    collections::HashSet,
    fs::File,
    io::Read,
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use bstr::ByteSlice;
use bytes::Bytes;
use outrigger_protocol::workspace::Rules;
use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, Mode, openat, statat},
    io::Errno,
};

use crate::{
    At, Kind, Leftovers, Manifest, Result, Root, Watch,
    git::Index,
    parallel, path,
    pattern::Patterns,
    root::{Cursor, READ, is_absent},
    secret,
    stat_cache::{Stamp, kind_of},
    write,
};

/// Far above real ignore files, and it bounds the time that matching one from a box can take.
const MAX_IGNORE_FILE: u64 = 1 << 20;
/// For all of them together, with each line counted as 8 bytes more. It bounds the memory that they take once parsed.
const MAX_IGNORE_TEXT: u64 = 16 << 20;
/// A thread takes a few folders and goes on below them, where its cursor already is. After a run it shares out the rest.
const FOLDER_BATCH: usize = 4;
const FOLDER_RUN: usize = 32;
/// Room for what a turn usually adds, so that the listing is not copied to grow.
const NEW_PATHS: usize = 256;

/// Whose tree it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// Secrets and other repositories' metadata stay behind.
    Gateway,
    /// Everything is reported, and the Gateway decides what it takes.
    Box,
}

#[derive(Clone, Copy)]
pub struct Walk<'a> {
    pub root: &'a Root,
    pub side: Side,
    pub rules: &'a Rules,
    pub baseline: &'a Manifest,
    /// Sorted paths that count as part of the baseline.
    pub track: &'a [Bytes],
    /// One for each repository of the rules, where it is known.
    pub indexes: &'a [Index],
    pub leftovers: Option<&'a Leftovers>,
    pub names: Option<&'a NameCache>,
    pub watch: Option<&'a Watch>,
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
    /// Whether any path is missing because git ignores it, or as one of the [`Leftovers`].
    pub has_ignored: bool,
}

pub struct Found {
    pub path: Vec<u8>,
    pub kind: Kind,
    pub stamp: Stamp,
    /// In the baseline.
    pub(crate) known: bool,
    /// In the baseline or in git's index.
    tracked: bool,
    /// Stays behind if its content looks like a secret.
    pub(crate) suspect: bool,
    /// How many paths of the baseline do not come after it, which sorts most paths without comparing them.
    rank: u32,
}

/// A folder to read, and what it passes down.
#[derive(Clone, Default)]
struct Visit {
    path: Vec<u8>,
    rank: u32,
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
    names: names::Reader<'a>,
    include: Patterns,
    exclude: Patterns,
    /// Paths met that are not in the baseline. Stopping at a limit keeps memory bounded.
    new: AtomicU64,
    ignore_text: AtomicU64,
    has_ignored: AtomicBool,
    listing: Mutex<Listing>,
    folders: Mutex<HashSet<Vec<u8>>>,
}

impl<'a> Walk<'a> {
    /// A walk that knows no index and uses no cache.
    pub fn new(root: &'a Root, side: Side, rules: &'a Rules, baseline: &'a Manifest) -> Self {
        Self {
            root,
            side,
            rules,
            baseline,
            track: &[],
            indexes: &[],
            leftovers: None,
            names: None,
            watch: None,
        }
    }

    pub fn list(&self) -> Result<Listing> {
        let include = Patterns::parse(&self.rules.include);
        let exclude = Patterns::parse(&self.rules.exclude);
        let (new, ignore_text, has_ignored, listing, folders) = Default::default();
        let names = names::Reader::new(self.names, self.root, self.watch);
        let walker = Walker {
            walk: self,
            names,
            include,
            exclude,
            new,
            ignore_text,
            has_ignored,
            listing,
            folders,
        };
        walker
            .listing
            .lock()
            .found
            .reserve(self.baseline.table().len() + NEW_PATHS);
        let mut level = vec![Visit::default()];
        while !level.is_empty() {
            let below = parallel::map(&level.chunks(FOLDER_BATCH).collect::<Vec<_>>(), |visits| {
                let mut cursor = self.root.cursor();
                let mut waiting = visits.to_vec();
                for _ in 0..FOLDER_RUN {
                    let Some(visit) = waiting.pop() else { break };
                    walker.visit(&mut cursor, visit, &mut waiting)?;
                }
                Ok(waiting)
            })?;
            level = below.into_iter().flatten().collect();
        }
        let mut listing = Listing {
            has_ignored: walker.has_ignored.into_inner(),
            ..walker.listing.into_inner()
        };
        let folder = |path: Vec<u8>| self.place(path, Kind::Folder, &mut 0);
        listing
            .found
            .extend(walker.folders.into_inner().into_iter().map(folder));
        listing
            .found
            .sort_unstable_by(|a, b| a.rank.cmp(&b.rank).then_with(|| a.path.cmp(&b.path)));
        listing.found.dedup_by(|a, b| a.path == b.path);
        listing.limit(self.rules);
        Ok(listing)
    }

    /// Looks a path up in the baseline. `next` carries the place from one path to the one after it.
    fn place(&self, path: Vec<u8>, kind: Kind, next: &mut usize) -> Found {
        let known = self.baseline.table().seek(&path, next).is_some()
            || self
                .track
                .binary_search_by(|own| own[..].cmp(&path))
                .is_ok();
        Found {
            known,
            tracked: known,
            rank: *next as u32,
            ..Found::new(path, kind)
        }
    }

    fn in_index(&self, repository: usize, path: &[u8], is_folder: bool) -> bool {
        let (Some(rules), Some(index)) = (
            self.rules.repositories.get(repository),
            self.indexes.get(repository),
        ) else {
            return false;
        };
        let has =
            |path| index.table().find(path).is_some() || is_folder && index.table().has_below(path);
        path::below(path, &rules.prefix).is_some_and(has)
    }
}

impl Walker<'_> {
    fn visit(
        &self,
        cursor: &mut Cursor<'_>,
        mut visit: Visit,
        below: &mut Vec<Visit>,
    ) -> Result<()> {
        let read = cursor
            .folder(&visit.path)
            .and_then(|folder| Ok((folder, self.names.names(folder, &visit.path)?)));
        let (folder, children) = match read {
            Ok(read) => read,
            Err(error) if visit.path.is_empty() || is_shortage(error) => {
                return Err(error).at(
                    "list",
                    self.walk.root.path().join(path::native(&visit.path)),
                );
            }
            Err(error) if is_absent(error) || visit.ignored && !visit.tracked => return Ok(()),
            Err(_) => {
                self.keep_folder(path::split(&visit.path).0);
                self.listing.lock().found.push(self.walk.place(
                    visit.path,
                    Kind::Unreadable,
                    &mut 0,
                ));
                return Ok(());
            }
        };
        let is_repository = self.enter(&mut visit, folder, &children)?;
        let is_empty = children.iter().len() == 0
            && (visit.included || !visit.ignored)
            && !self.is_leftover(&visit.path, Stamp::default());
        let mut own = Listing::default();
        let mut next = visit.rank.saturating_sub(1) as usize;
        let is_in_baseline = self
            .walk
            .baseline
            .table()
            .seek(&visit.path, &mut next)
            .is_some();
        own.found.reserve(children.iter().len() + 1);
        for (name, is_folder) in children.iter() {
            if !(is_repository && name == b".git" || write::is_temporary(name)) {
                let child = self
                    .walk
                    .place(path::join(&visit.path, name), Kind::File, &mut next);
                self.child(&visit, child, is_folder, below)
                    .map_or(Ok(()), |file| own.add(file, Ok(folder)))?;
            }
        }
        own.found
            .retain(|found| found.tracked || !self.is_leftover(&found.path, found.stamp));
        if is_in_baseline {
            // So are the folders above it, which list themselves.
            own.found.push(Found {
                known: true,
                rank: visit.rank,
                ..Found::new(visit.path, Kind::Folder)
            });
        } else if visit.tracked || is_empty || !own.found.is_empty() || !own.left.is_empty() {
            // A folder that holds only ignored files is itself ignored.
            self.keep_folder(&visit.path);
        }
        let mut listing = self.listing.lock();
        listing.found.append(&mut own.found);
        listing.left.append(&mut own.left);
        Ok(())
    }

    /// Brings the folder's ignore rules into force, and tells whether it is the top of one of the repositories.
    fn enter(&self, visit: &mut Visit, folder: BorrowedFd<'_>, children: &Names) -> Result<bool> {
        let repositories = &self.walk.rules.repositories;
        let own = repositories
            .iter()
            .position(|rules| rules.prefix == visit.path);
        if let Some(repository) = own {
            *visit = Visit {
                repository,
                scope: None,
                ignored: false,
                ..visit.clone()
            };
        }
        let Some(rules) = repositories.get(visit.repository) else {
            return Ok(false);
        };
        let has_file = !visit.ignored && children.has(b".gitignore");
        let texts = [
            own.map(|_| rules.exclude.to_vec()),
            has_file.then(|| read_ignore_file(folder)).flatten(),
        ];
        for mut text in texts.into_iter().flatten() {
            let cost = (text.len() + 8 * text.lines().count()) as u64;
            if self.ignore_text.fetch_add(cost, Ordering::Relaxed) + cost > MAX_IGNORE_TEXT {
                let fault = std::io::Error::other(
                    "the .gitignore files come to more than 16 MiB; remove some",
                );
                return Err(fault).at("list", self.walk.root.path());
            }
            if rules.ignore_case {
                text.make_ascii_lowercase();
            }
            let depth = if visit.path.is_empty() {
                0
            } else {
                visit.path.split_str("/").count()
            };
            visit.scope = Some(Arc::new(Scope {
                patterns: Patterns::parse(&text),
                depth,
                parent: visit.scope.take(),
            }));
        }
        Ok(own.is_some())
    }

    /// Gives the child back if it is to be listed. A folder that is to be read goes into `below`.
    fn child(
        &self,
        parent: &Visit,
        child: Found,
        is_folder: bool,
        below: &mut Vec<Visit>,
    ) -> Option<Found> {
        let walk = self.walk;
        let known = child.known;
        let path = &child.path;
        if known && !is_folder {
            return Some(child);
        }
        let (name, names): (_, Vec<&[u8]>) = (path::split(path).1, path.split_str("/").collect());
        if !known && self.exclude.verdict(&names, is_folder) == Some(true) {
            return None;
        }
        let included = self
            .include
            .verdict(&names, is_folder)
            .unwrap_or(parent.included);
        let tracked = known || walk.in_index(parent.repository, path, is_folder);
        let ignored = parent.ignored
            || (is_folder || !tracked) && self.is_ignored(parent, path, &names, is_folder);
        let wanted =
            !ignored || tracked || included || is_folder && self.include.reaches_into(&names);
        if !wanted {
            self.has_ignored.store(true, Ordering::Relaxed);
            return None;
        }
        let suspect = walk.side == Side::Gateway && !tracked && !included && !is_folder;
        if walk.side == Side::Gateway && path::is_git(name) {
            self.listing
                .lock()
                .left
                .push((Left::Repository, child.path));
        } else if suspect && secret::by_name(path) {
            self.listing.lock().left.push((Left::Secret, child.path));
        } else if !known
            && self.new.fetch_add(1, Ordering::Relaxed) > walk.rules.max_files.saturating_mul(2)
        {
            self.listing.lock().overflow.get_or_insert(child.path);
        } else if path.len() > path::MAX_PATH {
            return Some(Found {
                kind: Kind::Unreadable,
                ..child
            });
        } else if is_folder {
            // Ignore files say nothing about the inside of a repository's metadata.
            let included = included || name == b".git";
            let Found { path, rank, .. } = child;
            let scope = parent.scope.clone();
            below.push(Visit {
                path,
                rank,
                scope,
                ignored,
                included,
                tracked,
                ..*parent
            });
        } else {
            return Some(Found {
                suspect,
                tracked,
                ..child
            });
        }
        None
    }

    fn is_ignored(&self, parent: &Visit, path: &[u8], names: &[&[u8]], is_folder: bool) -> bool {
        let verdict = |names: &[&[u8]]| {
            let mut scopes =
                std::iter::successors(parent.scope.as_deref(), |scope| scope.parent.as_deref());
            scopes.find_map(|scope| scope.patterns.verdict(&names[scope.depth..], is_folder))
                == Some(true)
        };
        match self.walk.rules.repositories.get(parent.repository) {
            Some(rules) if rules.ignore_case => {
                verdict(&path.to_ascii_lowercase().split_str("/").collect::<Vec<_>>())
            }
            _ => verdict(names),
        }
    }

    fn is_leftover(&self, path: &[u8], stamp: Stamp) -> bool {
        let is_leftover = self
            .walk
            .leftovers
            .is_some_and(|leftovers| leftovers.holds(path, stamp));
        if is_leftover {
            self.has_ignored.store(true, Ordering::Relaxed);
        }
        is_leftover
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
        Self {
            path,
            kind,
            stamp: Stamp::default(),
            known: false,
            tracked: false,
            suspect: false,
            rank: 0,
        }
    }
}

impl Listing {
    /// Just the given paths, whatever the rules say. A device, socket or pipe counts as unreadable.
    pub fn of<'a>(root: &Root, sorted_paths: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let mut listing = Self::default();
        let mut cursor = root.cursor();
        for path in sorted_paths {
            listing.add(
                Found::new(path.to_vec(), Kind::File),
                cursor.folder(path::split(path).0),
            )?;
            listing.found.extend(
                listing
                    .left
                    .pop()
                    .map(|(_, path)| Found::new(path, Kind::Unreadable)),
            );
        }
        Ok(listing)
    }

    /// Adds a file of this folder with its real kind and its stamp, unless it has gone.
    fn add(&mut self, found: Found, folder: Result<BorrowedFd<'_>, Errno>) -> Result<()> {
        match folder.and_then(|folder| {
            statat(
                folder,
                path::split(&found.path).1,
                AtFlags::SYMLINK_NOFOLLOW,
            )
        }) {
            Err(error) if is_absent(error) => {}
            Err(error) if is_shortage(error) => {
                return Err(error).at("look at", path::native(&found.path));
            }
            Ok(stat) if found.kind == Kind::File => match kind_of(&stat) {
                Some(kind) => self.found.push(Found {
                    kind,
                    stamp: Stamp::of(&stat),
                    ..found
                }),
                None => self.left.push((Left::Special, found.path)),
            },
            _ => self.found.push(Found {
                kind: Kind::Unreadable,
                ..found
            }),
        }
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
        self.found
            .iter()
            .filter(|found| found.known)
            .for_each(|found| _ = count(found));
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
            for found in self
                .found
                .iter_mut()
                .filter(|found| found.known == known && found.kind.has_content())
            {
                match room
                    .checked_sub(found.stamp.size)
                    .filter(|_| found.stamp.size <= rules.max_file_bytes)
                {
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

fn read_ignore_file(folder: BorrowedFd<'_>) -> Option<Vec<u8>> {
    let file = openat(folder, ".gitignore", READ, Mode::empty()).ok()?;
    let mut text = Vec::new();
    File::from(file)
        .take(MAX_IGNORE_FILE)
        .read_to_end(&mut text)
        .ok()?;
    Some(text)
}
