//! A listing: the paths of a tree with their kinds and stamps, before any file has been read.

use outrigger_protocol::workspace::Rules;
use rustix::{fs::Stat, io::Errno};

use crate::{
    FileKind, IoContext, Result, TreeRoot,
    error::{is_absent, is_shortage},
    path,
    stamp::FileStamp,
};

/// What a walk found.
#[derive(Default)]
pub struct Listing {
    /// The paths that travel, sorted.
    pub paths: Vec<ListedPath>,
    /// The paths that stay behind although no pattern says so, each with the reason.
    pub skipped: Vec<(SkipReason, Vec<u8>)>,
    /// One of the paths that are missing because the tree has too many. `None` if all are listed.
    pub overflow: Option<Vec<u8>>,
    /// Whether any path is missing because git ignores it, or because it is one of the
    /// [`Leftovers`](crate::Leftovers).
    pub has_ignored: bool,
}

/// Why a path stays behind.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SkipReason {
    /// It is untracked, and its name or its content looks like a secret.
    Secret,
    /// It is the `.git` of a repository that is not one of the session's.
    Repository,
    /// It is a device, a socket or a pipe.
    Special,
}

/// One path of a listing.
pub struct ListedPath {
    /// Relative to the root of the tree.
    pub path: Vec<u8>,
    /// What was at the path when it was listed.
    pub kind: FileKind,
    /// The stamp when it was listed. A walk gives folders and unreadable paths the default stamp.
    pub stamp: FileStamp,
    pub(crate) is_in_baseline: bool,
    /// Whether it is in the baseline or in git's index.
    pub(crate) is_tracked: bool,
    /// Whether it must stay behind if its content looks like a secret.
    pub(crate) needs_secret_check: bool,
    /// How many paths of the baseline sort before it or equal it. Sorting by this number first
    /// spares most comparisons of paths.
    pub(crate) baseline_rank: u32,
}

/// The limit on files applies to folders too, but the two are counted apart.
#[derive(Default)]
struct PathCounts {
    files: u64,
    folders: u64,
}

impl ListedPath {
    pub(crate) fn new(path: Vec<u8>, kind: FileKind) -> Self {
        Self {
            path,
            kind,
            stamp: FileStamp::default(),
            is_in_baseline: false,
            is_tracked: false,
            needs_secret_check: false,
            baseline_rank: 0,
        }
    }
}

impl Listing {
    /// Lists those of the given paths that exist, whatever the rules say. A device, a socket or a
    /// pipe is listed as unreadable.
    pub fn of<'a>(root: &TreeRoot, sorted_paths: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let mut listing = Self::default();
        let mut cursor = root.cursor();
        for path in sorted_paths {
            listing.add(
                ListedPath::new(path.to_vec(), FileKind::File),
                cursor.stat(path),
            )?;
            if let Some((_, special_file)) = listing.skipped.pop() {
                listing
                    .paths
                    .push(ListedPath::new(special_file, FileKind::Unreadable));
            }
        }
        Ok(listing)
    }

    /// Whether the path is one of those that travel.
    pub(crate) fn contains(&self, path: &[u8]) -> bool {
        self.get(path).is_some()
    }

    /// What was found at a path that travels.
    pub fn get(&self, path: &[u8]) -> Option<&ListedPath> {
        let position = self
            .paths
            .binary_search_by(|listed| listed.path[..].cmp(path));
        Some(&self.paths[position.ok()?])
    }

    /// Adds a path with the kind and the stamp that `stat` shows, unless the path has gone. A path
    /// that is already marked as unreadable stays so.
    pub(crate) fn add(&mut self, mut listed: ListedPath, stat: Result<Stat, Errno>) -> Result<()> {
        match stat {
            Err(error) if is_absent(error) => return Ok(()),
            Err(error) if is_shortage(error) => {
                return Err(error).at("look at", path::native(&listed.path));
            }
            Err(_) => listed.kind = FileKind::Unreadable,
            Ok(_) if listed.kind == FileKind::Unreadable => {}
            Ok(stat) => {
                let Some(kind) = FileKind::of(&stat) else {
                    self.skipped.push((SkipReason::Special, listed.path));
                    return Ok(());
                };
                listed.kind = kind;
                listed.stamp = FileStamp::of(&stat);
            }
        }
        self.paths.push(listed);
        Ok(())
    }

    /// Sorts the paths, and removes repeats.
    pub(crate) fn sort(&mut self) {
        self.paths.sort_unstable_by(|left, right| {
            let by_rank = left.baseline_rank.cmp(&right.baseline_rank);
            by_rank.then_with(|| left.path.cmp(&right.path))
        });
        self.paths.dedup_by(|left, right| left.path == right.path);
    }

    /// Leaves out what is over the limits. The paths of the baseline have first claim on the room.
    pub(crate) fn apply_limits(&mut self, rules: &Rules) {
        self.limit_count(rules.max_files);

        let mut room = rules.max_bytes;
        for listed in self.paths.iter_mut().filter(|listed| listed.is_in_baseline) {
            claim_room(listed, &mut room, rules.max_file_bytes);
        }
        for listed in self
            .paths
            .iter_mut()
            .filter(|listed| !listed.is_in_baseline)
        {
            claim_room(listed, &mut room, rules.max_file_bytes);
        }
    }

    /// Drops the first new path that is over the limit, and every new path after it. The contents
    /// of a folder sort after the folder, so none of them is kept without it.
    fn limit_count(&mut self, max_files: u64) {
        let mut counts = PathCounts::default();
        for listed in self.paths.iter().filter(|listed| listed.is_in_baseline) {
            counts.add(listed.kind);
        }

        let mut is_full = false;
        self.paths.retain(|listed| {
            if listed.is_in_baseline {
                return true;
            }
            if !is_full && counts.add(listed.kind) > max_files {
                is_full = true;
                self.overflow.get_or_insert_with(|| listed.path.clone());
            }
            !is_full
        });
    }
}

impl PathCounts {
    /// Counts one path, and returns the count that it now is part of.
    fn add(&mut self, kind: FileKind) -> u64 {
        let count = if kind == FileKind::Folder {
            &mut self.folders
        } else {
            &mut self.files
        };
        *count += 1;
        *count
    }
}

/// Takes a file's size out of `room`, or marks the file as oversized if it does not fit.
fn claim_room(listed: &mut ListedPath, room: &mut u64, max_file_bytes: u64) {
    if !listed.kind.has_content() {
        return;
    }
    let size = listed.stamp.size;
    if size <= *room && size <= max_file_bytes {
        *room -= size;
    } else {
        listed.kind = FileKind::Oversized;
    }
}
