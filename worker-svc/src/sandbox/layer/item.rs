//! One file, folder or link of a layer, as a scan found it.

use std::{
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::fs::{FileType, Stat, Timespec};

/// The permission bits. A copy gets no set-id bit.
const PERMISSIONS: u32 = 0o777;
/// A small file takes a whole block of the disk.
const BLOCK_BYTES: u64 = 4096;

/// Stands for a path together with one version of what is there.
pub type Stamp = u128;

#[derive(Clone, Debug)]
pub struct Item {
    /// The index of the selection that it is from.
    pub source: usize,
    /// Its path in the copy.
    pub path: PathBuf,
    pub kind: FileType,
    pub mode: u32,
    pub size: u64,
    inode: u64,
    modified: Timespec,
    /// The inode's change time, which no program can set.
    pub changed: SystemTime,
    pub stamp: Stamp,
}

#[allow(
    clippy::unnecessary_cast,
    reason = "the types of `Stat`'s fields differ between architectures"
)]
impl Item {
    pub fn new(source: usize, path: PathBuf, stat: &Stat) -> Self {
        let kind = FileType::from_raw_mode(stat.st_mode);
        let mut version = [stat.st_mode as u64, 0, 0, 0, 0];
        // A folder's own times change with the names in it, even those that are left out.
        if kind != FileType::Directory {
            version[1] = stat.st_ino as u64;
            version[2] = stat.st_size as u64;
            version[3] = nanoseconds(stat.st_mtime as u64, stat.st_mtime_nsec as u64);
            version[4] = nanoseconds(stat.st_ctime as u64, stat.st_ctime_nsec as u64);
        }
        let mut hasher = blake3::Hasher::new();
        hasher.update(version.map(u64::to_le_bytes).as_flattened());
        hasher.update(path.as_os_str().as_bytes());
        let hash = hasher.finalize();
        let stamp = hash.as_bytes().first_chunk().expect("a hash has 32 bytes");

        let changed = nanoseconds(stat.st_ctime as u64, stat.st_ctime_nsec as u64);
        Self {
            source,
            path,
            kind,
            mode: stat.st_mode as u32 & PERMISSIONS,
            size: stat.st_size as u64,
            inode: stat.st_ino as u64,
            modified: Timespec {
                tv_sec: stat.st_mtime as _,
                tv_nsec: stat.st_mtime_nsec as _,
            },
            changed: UNIX_EPOCH + Duration::from_nanos(changed),
            stamp: Stamp::from_le_bytes(*stamp),
        }
    }

    /// Whether this is the status of the file that the scan found.
    pub fn is_at(&self, stat: &Stat) -> bool {
        FileType::from_raw_mode(stat.st_mode) == self.kind && stat.st_ino as u64 == self.inode
    }

    /// Its modification time, unless that lies in the future. Build output with such a time would
    /// pass for fresh after every edit.
    pub fn time_for_copy(&self) -> Timespec {
        let now = SystemTime::now();
        if self.modified <= timespec(now) {
            self.modified
        } else {
            timespec(self.changed.min(now))
        }
    }

    /// Sockets, pipes and devices are never copied.
    pub fn is_copied(&self) -> bool {
        matches!(
            self.kind,
            FileType::RegularFile | FileType::Directory | FileType::Symlink
        )
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// About what its copy takes of the disk.
    pub fn disk_bytes(&self) -> u64 {
        self.size.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
    }
}

/// Stands for all of these items, in whatever order they come.
pub fn fingerprint(items: &[Item]) -> Stamp {
    let copied = items.iter().filter(|item| item.is_copied());
    copied.fold(0, |sum, item| sum.wrapping_add(item.stamp))
}

pub fn disk_bytes<'a>(items: impl IntoIterator<Item = &'a Item>) -> u64 {
    let sizes = items.into_iter().map(Item::disk_bytes);
    sizes.fold(0, u64::saturating_add)
}

fn nanoseconds(seconds: u64, nanoseconds: u64) -> u64 {
    seconds
        .wrapping_mul(1_000_000_000)
        .wrapping_add(nanoseconds)
}

fn timespec(time: SystemTime) -> Timespec {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.try_into().unwrap_or_default()
}
