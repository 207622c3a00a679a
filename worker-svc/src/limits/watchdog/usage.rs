//! Measures what a box's files take up. A large tree takes seconds, so this has a thread of its own.

use std::{
    collections::HashSet,
    ffi::CString,
    fs,
    io::{self, PipeReader},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use outrigger_os::fs::for_each_entry;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, openat, statat};

/// The unit in which `stat` counts blocks.
const BLOCK_BYTES: u64 = 512;
/// Even an empty file uses an inode and a place in its folder.
const MIN_FILE_BYTES: u64 = 4096;
/// Each level holds a descriptor. What lies deeper shows only in the host's free space.
const MAX_DEPTH: usize = 512;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub disk_bytes: u64,
    /// Held in files that are in memory and have no name, such as those from `memfd_create`.
    pub unnamed_memory_bytes: u64,
    pub time_taken: Duration,
}

/// A measurement that is under way. Its descriptor becomes readable when it has finished.
pub struct Measurement {
    finished: PipeReader,
    thread: JoinHandle<Usage>,
}

impl Measurement {
    /// Measures the tree at `dir`, and the deleted files that are listed in `open_files_folders`.
    pub fn start(dir: PathBuf, open_files_folders: Vec<PathBuf>) -> io::Result<Self> {
        let (finished, running) = io::pipe()?;
        let thread = thread::Builder::new().spawn(move || {
            let _running = running;
            measure(&dir, &open_files_folders)
        })?;
        Ok(Self { finished, thread })
    }

    pub fn result(self) -> Usage {
        self.thread.join().unwrap_or_default()
    }
}

impl AsFd for Measurement {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.finished.as_fd()
    }
}

fn measure(dir: &Path, open_files_folders: &[PathBuf]) -> Usage {
    let started = Instant::now();
    let mut usage = deleted_files(open_files_folders);
    usage.disk_bytes += tree_bytes(dir);
    usage.time_taken = started.elapsed();
    usage
}

/// An open folder, and those of its subfolders that have yet to be visited.
struct Level {
    folder: OwnedFd,
    subfolders: Vec<CString>,
}

/// What the files below `dir` take up.
///
/// The box changes the tree meanwhile, so each name is opened from its parent and no link is
/// followed.
pub fn tree_bytes(dir: &Path) -> u64 {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(root) = openat(CWD, dir, flags, Mode::empty()) else {
        return 0;
    };
    let mut total = 0;
    let mut levels = vec![read_level(root, &mut total)];
    while let Some(level) = levels.last_mut() {
        let Some(name) = level.subfolders.pop() else {
            levels.pop();
            continue;
        };
        let opened = openat(&level.folder, name, flags | OFlags::NOFOLLOW, Mode::empty());
        if let Ok(folder) = opened
            && levels.len() < MAX_DEPTH
        {
            levels.push(read_level(folder, &mut total));
        }
    }
    total
}

/// Adds the size of each entry to `total`. A file with several names is split among them.
fn read_level(folder: OwnedFd, total: &mut u64) -> Level {
    let mut subfolders = Vec::new();
    let listed = for_each_entry(&folder, |name, _| {
        if name == c"." || name == c".." {
            return;
        }
        let Ok(found) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return;
        };
        // The widths of these fields differ between architectures.
        let bytes = (i128::from(found.st_blocks) as u64 * BLOCK_BYTES).max(MIN_FILE_BYTES);
        let names = i128::from(found.st_nlink) as u64;
        if FileType::from_raw_mode(found.st_mode).is_dir() {
            subfolders.push(name.to_owned());
            *total += bytes;
        } else {
            *total += bytes / names.max(1);
        }
    });
    listed.ok();
    Level { folder, subfolders }
}

/// A file that has been deleted takes up room for as long as a process has it open.
fn deleted_files(open_files_folders: &[PathBuf]) -> Usage {
    let mut usage = Usage::default();
    let mut seen = HashSet::new();
    let listings = open_files_folders.iter().flat_map(fs::read_dir);
    for link in listings.flatten().flatten().map(|entry| entry.path()) {
        let Ok(file) = link.metadata() else {
            continue;
        };
        if !file.is_file() || file.nlink() > 0 || !seen.insert((file.dev(), file.ino())) {
            continue;
        }
        let target = fs::read_link(&link).unwrap_or_default();
        if target.to_string_lossy().starts_with("/memfd:") {
            usage.unnamed_memory_bytes += file.blocks() * BLOCK_BYTES;
        } else if !target.starts_with("/dev") {
            usage.disk_bytes += file.blocks() * BLOCK_BYTES;
        }
    }
    usage
}

#[cfg(test)]
mod tests {
    use std::{env, fs::File, io::Write, os::unix::fs::symlink, process};

    use super::*;

    const MIB: usize = 1 << 20;

    fn noise(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    }

    #[test]
    fn links_and_holes_add_nothing_and_a_deleted_open_file_counts() {
        let dir = env::temp_dir().join(format!("usage-{}", process::id()));
        fs::create_dir_all(dir.join("a/b")).unwrap();
        fs::write(dir.join("a/b/data"), noise(2 * MIB)).unwrap();
        fs::hard_link(dir.join("a/b/data"), dir.join("again")).unwrap();
        symlink("/usr", dir.join("a/outside")).unwrap();
        let sparse = File::create(dir.join("sparse")).unwrap();
        sparse.set_len(1 << 30).unwrap();
        let mut deleted = File::create(dir.join("deleted")).unwrap();
        deleted.write_all(&noise(MIB)).unwrap();
        fs::remove_file(dir.join("deleted")).unwrap();

        let in_tree = measure(&dir, &[]).disk_bytes;
        let in_all = measure(&dir, &["/proc/self/fd".into()]).disk_bytes;
        fs::remove_dir_all(&dir).unwrap();
        assert_eq!(in_tree >> 20, 2);
        // The test's own output may be a deleted file too.
        assert!(in_all >= in_tree + MIB as u64, "{in_all}");
    }
}
