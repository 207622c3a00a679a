//! The stat cache: a manifest, with what each file looked like when it had that content.
//!
//! A stamp is kept only if any later edit must change it. For a file that we read, its times must be older than the
//! reading by more than a clock tick. A file that we write is given a modification time that is already past.

use std::{
    fs,
    path::Path,
    sync::LazyLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use rustix::fs::{FileType, Stat};

use crate::{At, Item, Kind, Manifest, Result, Watch, walk::Found};

pub(crate) const SECOND: i64 = 1_000_000_000;
/// File times come from a clock that moves every 10 ms at worst.
pub(crate) const TICK: i64 = SECOND / 50;
/// The step of file systems that keep no fractions.
pub(crate) const COARSE_TICK: i64 = 2 * SECOND;
/// The cache is saved once this much reading would otherwise be repeated after a restart.
const WORTH_SAVING: u64 = 4 << 20;
/// Opening a file costs about as much as reading this many bytes.
pub(crate) const FILE_COST: u64 = 4 << 10;

/// Changes when the machine restarts, which is when files that were never flushed can be lost.
pub static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

/// The default stamp matches no file.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since 1970.
    pub modified: i64,
    pub changed: i64,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub manifest: Manifest,
    /// One for each path of the manifest.
    pub(crate) stamps: Vec<Stamp>,
    /// The reading that saving would spare.
    pub(crate) unsaved: u64,
    pub watch: Option<Watch>,
}

impl Stamp {
    pub(crate) fn of(stat: &Stat) -> Self {
        // The fields' types differ between platforms.
        let time =
            |seconds: i128, nanoseconds: i128| (seconds * i128::from(SECOND) + nanoseconds) as i64;
        Self {
            inode: i128::from(stat.st_ino) as u64,
            size: i128::from(stat.st_size) as u64,
            modified: time(stat.st_mtime.into(), stat.st_mtime_nsec.into()),
            changed: time(stat.st_ctime.into(), stat.st_ctime_nsec.into()),
        }
    }

    /// Whether the file has surely not changed since that time.
    pub fn is_older_than(self, time: i64) -> bool {
        self.settled(time) != Self::default()
    }

    /// The stamp if an edit at or after `read_at` would change it, and otherwise the default.
    pub(crate) fn settled(self, read_at: i64) -> Self {
        let tick = if self.changed % SECOND == 0 {
            COARSE_TICK
        } else {
            TICK
        };
        if self.changed < read_at - tick {
            self
        } else {
            Self::default()
        }
    }
}

/// `None` for a device, a socket or a pipe.
pub(crate) fn kind_of(stat: &Stat) -> Option<Kind> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Some(Kind::Folder),
        FileType::Symlink => Some(Kind::Link),
        FileType::RegularFile if stat.st_mode & 0o100 == 0 => Some(Kind::File),
        FileType::RegularFile => Some(Kind::Executable),
        _ => None,
    }
}

/// Nanoseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or(Duration::ZERO)
        .as_nanos() as i64
}

impl Snapshot {
    pub fn get(&self, path: &[u8]) -> Option<(Item<'_>, Stamp)> {
        self.seek(path, &mut 0)
    }

    /// `next` carries the place from one path to the one after it.
    pub(crate) fn seek(&self, path: &[u8], next: &mut usize) -> Option<(Item<'_>, Stamp)> {
        self.manifest
            .table()
            .seek(path, next)
            .map(|number| (self.manifest.at(number), self.stamps[number]))
    }

    /// For each of the sorted paths, what it holds if its stamp is still the one in the cache.
    pub(crate) fn vouch(&self, found: &[Found]) -> impl Iterator<Item = Option<Item<'_>>> {
        found.iter().scan(0, |next, found| {
            let seen = self.seek(&found.path, next);
            Some(
                seen.filter(|&(item, stamp)| item.kind == found.kind && stamp == found.stamp)
                    .map(|seen| seen.0),
            )
        })
    }

    /// The saved cache, or an empty one if the file is missing or torn. A stale cache only costs reading.
    pub fn load(file: &Path) -> Self {
        let parse = |mut data: Bytes| {
            let (sum, rest) = data.split_first_chunk::<32>()?;
            let (count, rest) = rest
                .split_first_chunk()
                .filter(|_| blake3::hash(rest) == *sum)?;
            let (stamps, rest) = rest.split_at_checked(u64::from_le_bytes(*count) as usize * 32)?;
            let stamps = stamps.as_chunks::<8>().0.as_chunks().0.iter().map(
                |&[inode, size, modified, changed]| Stamp {
                    inode: u64::from_le_bytes(inode),
                    size: u64::from_le_bytes(size),
                    modified: i64::from_le_bytes(modified),
                    changed: i64::from_le_bytes(changed),
                },
            );
            let stamps = stamps.collect();
            let start = data.len() - rest.len();
            Some(Self {
                stamps,
                manifest: Manifest::parse(data.split_off(start))?,
                ..Self::default()
            })
        };
        fs::read(file)
            .ok()
            .and_then(|data| parse(data.into()))
            .unwrap_or_default()
    }

    /// Saves the cache if enough has been read or written since it last was.
    pub fn save(&mut self, file: &Path) -> Result<()> {
        if self.unsaved < WORTH_SAVING {
            return Ok(());
        }
        self.unsaved = 0;
        self.write(file)
    }

    pub(crate) fn write(&self, file: &Path) -> Result<()> {
        let mut data = vec![0; 32];
        data.extend((self.stamps.len() as u64).to_le_bytes());
        for stamp in &self.stamps {
            data.extend(
                [stamp.inode, stamp.size]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
            );
            data.extend(
                [stamp.modified, stamp.changed]
                    .map(i64::to_le_bytes)
                    .as_flattened(),
            );
        }
        data.extend_from_slice(self.manifest.table().data());
        let sum = blake3::hash(&data[32..]);
        data[..32].copy_from_slice(sum.as_bytes());
        fs::write(file, data).at("write", file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_kept_only_once_its_clock_tick_is_over() {
        let kept = |changed, read_at| {
            Stamp {
                inode: 1,
                changed,
                ..Stamp::default()
            }
            .settled(read_at)
            .inode
                == 1
        };
        assert!(!kept(5 * SECOND + 1, 5 * SECOND + TICK));
        assert!(kept(5 * SECOND + 1, 5 * SECOND + 2 * TICK));
        assert!(
            !kept(5 * SECOND, 6 * SECOND),
            "a file system without fractions"
        );
        assert!(!kept(9 * SECOND + 1, 5 * SECOND), "a time in the future");
    }
}
