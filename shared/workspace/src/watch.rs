//! Knowing, without a scan, that nobody has touched a tree.
//!
//! It serves only the side that is about to be written to, where nobody should be working. Work is always taken by a
//! scan, because the kernel reports no write through a hard link from outside, nor one through a map that is still open.

use std::{
    collections::{HashMap, HashSet},
    fs,
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use parking_lot::Mutex;
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use crate::{Kind, Root, Snapshot, path, walk::Listing};

/// A smaller tree is scanned in a few milliseconds.
const MIN_PATHS: usize = 2000;
/// Watches are rationed for each user, and editors need them too. Together these leave at least half.
const MAX_TREES: usize = 8;
static MAX_FOLDERS: LazyLock<usize> = LazyLock::new(|| {
    let ration = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    ration.trim().parse().unwrap_or(0) / (2 * MAX_TREES)
});
static TREES: AtomicUsize = AtomicUsize::new(0);
/// Twice what the kernel queues by default.
const MAX_EVENTS: usize = 32 << 10;

const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS.difference(
    WatchFlags::ACCESS
        .union(WatchFlags::OPEN)
        .union(WatchFlags::CLOSE_NOWRITE),
);

/// What has happened in a tree since one walk of it began.
#[derive(Clone)]
pub struct Watch {
    tree: Arc<Mutex<Tree>>,
    walk: u64,
}

/// It lasts from walk to walk, since adding watches is slow.
#[derive(Default)]
struct Tree {
    queue: Option<OwnedFd>,
    /// Every watch that the kernel holds, also of folders that have left the tree.
    held: HashSet<i32>,
    by_inode: HashMap<u64, i32>,
    /// The folders that the latest walk met.
    paths: HashMap<i32, Vec<u8>>,
    walks: u64,
    /// Whether the latest walk's snapshot may be out of date.
    in_doubt: bool,
}

impl Snapshot {
    /// The watch for the next walk, if the tree is worth one. It belongs in the snapshot that comes of that walk.
    pub fn next_watch(&self) -> Option<Watch> {
        let tree = match &self.watch {
            _ if self.manifest.table().len() < MIN_PATHS => return None,
            Some(own) => own.tree.clone(),
            None if self.manifest.paths(Kind::Folder).count() >= *MAX_FOLDERS => return None,
            None => Arc::new(Mutex::new(Tree::new()?)),
        };
        let mut open = tree.lock();
        open.touched();
        open.paths.clear();
        open.walks = open.walks + 1;
        open.in_doubt = false;
        Some(Watch {
            walk: open.walks,
            tree: tree.clone(),
        })
    }

    /// Whether the tree is known to be as this says. Files that we wrote are, as long as they have their stamps.
    pub fn is_current(&self, root: &Root) -> bool {
        let Some(Watch { tree, walk }) = &self.watch else {
            return false;
        };
        let mut tree = tree.lock();
        if tree.walks != *walk || tree.in_doubt {
            return false;
        }
        let touched = tree.touched();
        let known = touched
            .iter()
            .filter(|path| self.get(path).is_some())
            .count();
        let listing = Listing::of(root, touched.iter().map(Vec::as_slice));
        let is_same = |now: Listing| {
            now.found.len() == known && self.vouch(&now.found).all(|item| item.is_some())
        };
        tree.in_doubt |= !listing.is_ok_and(is_same);
        !tree.in_doubt
    }
}

impl Watch {
    /// Takes in a folder, before it is read. `inode` is missing where events cannot be trusted. True if it is new.
    pub(crate) fn add(&self, folder: BorrowedFd<'_>, path: &[u8], inode: Option<u64>) -> bool {
        let tree = &mut *self.tree.lock();
        let known = inode.and_then(|inode| tree.by_inode.get(&inode).copied());
        let mut new = || {
            let (inode, queue) = inode
                .zip(tree.queue.as_ref())
                .filter(|_| tree.held.len() < *MAX_FOLDERS)?;
            let number = inotify::add_watch(
                queue,
                format!("/proc/self/fd/{}", folder.as_raw_fd()),
                CHANGES,
            )
            .ok()?;
            tree.by_inode.insert(inode, number);
            tree.held.insert(number);
            Some(number)
        };
        match known.or_else(&mut new) {
            Some(number) => tree.in_doubt |= tree.paths.insert(number, path.into()).is_some(),
            None => tree.in_doubt = true,
        }
        known.is_none()
    }
}

impl Tree {
    fn new() -> Option<Self> {
        TREES
            .fetch_update(Relaxed, Relaxed, |trees| {
                (trees < MAX_TREES).then_some(trees + 1)
            })
            .ok()?;
        let mut tree = Self::default();
        tree.queue = Some(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?);
        Some(tree)
    }

    /// Empties the queue, and gives the files that it named, sorted. Any other news casts doubt.
    fn touched(&mut self) -> Vec<Vec<u8>> {
        let mut touched = Vec::new();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let Some(queue) = &self.queue else {
            return touched;
        };
        let mut events = inotify::Reader::new(queue, &mut buffer);
        // A tree that is being written to without pause must not hold us here.
        for _ in 0..MAX_EVENTS {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => {
                    touched.sort_unstable();
                    touched.dedup();
                    return touched;
                }
                Err(_) => break,
            };
            let name = event.file_name().map(|name| name.to_bytes());
            let name = name.filter(|&name| {
                name != b".gitignore" && !event.events().contains(ReadFlags::ISDIR)
            });
            match self.paths.get(&event.wd()).zip(name) {
                Some((folder, name)) => touched.push(path::join(folder, name)),
                None => self.in_doubt = true,
            }
            if event.events().contains(ReadFlags::IGNORED) {
                self.held.remove(&event.wd());
            }
            // A folder has gone, or may have, and another can get its inode.
            if event
                .events()
                .intersects(ReadFlags::IGNORED | ReadFlags::QUEUE_OVERFLOW)
            {
                self.by_inode.clear();
            }
        }
        self.by_inode.clear();
        self.in_doubt = true;
        Vec::new()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        TREES.fetch_sub(1, Relaxed);
        // Closing waits for the kernel's readers, for tens of milliseconds.
        let queue = self.queue.take();
        thread::Builder::new().spawn(move || drop(queue)).ok();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use outrigger_protocol::workspace::Rules;

    use super::*;
    use crate::{
        Change, NameCache, UNWATCHED,
        walk::{Side, Walk},
        write::{Surprise, Writer},
    };

    fn scan(root: &Root, before: &Snapshot) -> Snapshot {
        let rules = &Rules {
            max_files: 1 << 20,
            max_bytes: 1 << 20,
            max_file_bytes: 1 << 20,
            ..Rules::default()
        };
        let watch = before.next_watch();
        let baseline = &before.manifest;
        let names = Some(&NameCache::default());
        let walk = Walk {
            root,
            side: Side::Box,
            rules,
            baseline,
            track: &[],
            indexes: &[],
            leftovers: None,
            names,
            watch: watch.as_ref(),
        };
        Snapshot {
            watch: watch.clone(),
            ..walk
                .list()
                .unwrap()
                .scan(root, before, None, UNWATCHED)
                .unwrap()
        }
    }

    #[test]
    fn a_tree_is_current_until_someone_else_changes_it() {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let root = &Root::open(folder.path()).unwrap();
        let sh = |script: &str| {
            assert!(
                Command::new("sh")
                    .args(["-ec", script])
                    .current_dir(&folder)
                    .status()
                    .unwrap()
                    .success()
            );
        };
        sh(&format!(
            "mkdir -p a/b; seq {MIN_PATHS} | xargs touch; echo one > a/b/c"
        ));
        let mut seen = scan(root, &scan(root, &Snapshot::default()));
        let edits = [
            "echo two > a/b/c",
            "chmod +x a/b/c",
            "mv a/b/c a/d",
            "ln -s d a/link",
            "rmdir a/b; mkdir a/b",
            "touch a/b/new",
            "mv a z",
            "rm z/b/new",
            "seq 20000 | sed 's/.*/passing-&/' | xargs touch; rm passing-*; echo three >> z/d",
            "echo four >> z/d",
        ];
        for edit in edits {
            sh("grep -r one . > /dev/null || true");
            assert!(seen.is_current(root), "before {edit}");
            sh(edit);
            assert!(
                !seen.is_current(root) && !seen.is_current(root),
                "after {edit}"
            );
            let later = scan(root, &seen);
            assert!(
                !seen.is_current(root),
                "a later walk took the news of {edit}"
            );
            seen = later;
        }

        let from = seen.manifest.get(b"1");
        let to = seen.manifest.get(b"z/d");
        let source = &seen.manifest.locate(root.path(), |_| true);
        let writer = Writer {
            root,
            seen: &seen,
            source,
            surprise: Surprise::Refuse,
            tick: UNWATCHED,
        };
        let written = writer
            .write(&[Change {
                path: b"1",
                from,
                to,
            }])
            .unwrap();
        let seen = written.snapshot(&seen, seen.manifest.with([(&b"1"[..], to)]));
        assert!(seen.is_current(root), "our own write casts doubt");
        sh("echo FOUR > 1");
        assert!(!seen.is_current(root));
    }
}
