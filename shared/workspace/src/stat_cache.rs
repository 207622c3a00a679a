//! The stat cache: a manifest, with the stamp that each file had when it held that content.
//!
//! A stamp is kept only if any later edit must change it. A file that we read must be older than
//! the read by more than a clock tick. A file that we write is given a modification time that is
//! already past.
//!
//! A saved cache is a BLAKE3 checksum of the rest, the number of stamps, the stamps, and the
//! manifest's encoding. Every number takes 8 bytes and is little-endian.

use std::{fs, path::Path, sync::LazyLock};

use bytes::Bytes;

pub use crate::stamp::{FileStamp, now};
use crate::{
    IoContext, Manifest, ManifestItem, Result, TreeRoot, TreeWatch,
    listing::{ListedPath, Listing},
};

/// The cache is saved once a restart would otherwise repeat this many bytes of reading.
const WORTH_SAVING_BYTES: u64 = 4 << 20;
/// Opening a file costs about as much as reading this many bytes.
pub(crate) const FILE_OPEN_COST: u64 = 4 << 10;
const CHECKSUM_BYTES: usize = 32;
const STAMP_BYTES: usize = 32;

/// Changes when the machine restarts, which is when files that were never flushed can be lost.
/// Empty if the system does not tell.
pub static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| outrigger_os::system::boot_id().unwrap_or_default());

/// What a tree held at its last scan or write. A file that still has its stamp is not read again.
#[derive(Clone, Default)]
pub struct StatCache {
    /// The tree's paths and their content.
    pub manifest: Manifest,
    /// One stamp for each path of the manifest, in the same order.
    pub(crate) stamps: Vec<FileStamp>,
    /// The bytes of reading that a restart would repeat, because the cache has not been saved.
    pub(crate) unsaved_cost: u64,
    /// Reports changes since the scan. With `None`, only another scan can find them.
    pub watch: Option<TreeWatch>,
}

impl StatCache {
    /// What the cache holds for a path, with the stamp that the file had then.
    pub fn get(&self, path: &[u8]) -> Option<(ManifestItem<'_>, FileStamp)> {
        self.seek(path, &mut 0)
    }

    /// Like [`Self::get`], but quicker for ascending paths that share one `next_row`.
    pub(crate) fn seek(
        &self,
        path: &[u8],
        next_row: &mut usize,
    ) -> Option<(ManifestItem<'_>, FileStamp)> {
        let row = self.manifest.table().seek(path, next_row)?;
        Some((self.manifest.at(row), self.stamps[row]))
    }

    /// For each of the sorted paths, its cached item, or `None` if the file may have changed.
    pub(crate) fn vouch(
        &self,
        listed: &[ListedPath],
    ) -> impl Iterator<Item = Option<ManifestItem<'_>>> {
        let mut next_row = 0;
        listed.iter().map(move |listed| {
            let (item, stamp) = self.seek(&listed.path, &mut next_row)?;
            let is_unchanged = item.kind == listed.kind && stamp == listed.stamp;
            is_unchanged.then_some(item)
        })
    }

    /// The watch for the next walk, or `None` if the tree is not worth one or none is to be had.
    /// The caller puts it into the cache that results from that walk.
    pub fn next_watch(&self) -> Option<TreeWatch> {
        TreeWatch::for_next_walk(self.watch.as_ref(), &self.manifest)
    }

    /// Whether the watch shows that the tree is still as this cache says. Our own writes do not
    /// count as changes, as long as the files still have the stamps that we recorded.
    pub fn is_current(&self, root: &TreeRoot) -> bool {
        let Some(watch) = &self.watch else {
            return false;
        };
        watch.saw_only_expected(|touched| self.agrees_with_tree(root, touched))
    }

    /// Whether each of the sorted paths has its cached stamp, or is in neither cache nor tree.
    fn agrees_with_tree(&self, root: &TreeRoot, paths: &[Vec<u8>]) -> bool {
        let Ok(listing) = Listing::of(root, paths.iter().map(Vec::as_slice)) else {
            return false;
        };
        let cached = paths.iter().filter(|path| self.get(path).is_some());
        listing.paths.len() == cached.count()
            && self.vouch(&listing.paths).all(|item| item.is_some())
    }

    /// The saved cache, or an empty one if the file is missing or torn. A cache that is out of date
    /// does no harm: it only causes more reading.
    pub fn load(file: &Path) -> Self {
        match fs::read(file) {
            Ok(data) => Self::decode(data.into()).unwrap_or_default(),
            Err(_) => Self::default(),
        }
    }

    /// Saves the cache if enough has been read or written since it was last saved.
    pub fn save(&mut self, file: &Path) -> Result<()> {
        if self.unsaved_cost < WORTH_SAVING_BYTES {
            return Ok(());
        }
        self.unsaved_cost = 0;
        self.write(file)
    }

    /// Saves the cache whatever it holds.
    pub(crate) fn write(&self, file: &Path) -> Result<()> {
        fs::write(file, self.encode()).at("write", file)
    }

    fn encode(&self) -> Vec<u8> {
        let mut data = vec![0; CHECKSUM_BYTES];
        data.extend((self.stamps.len() as u64).to_le_bytes());
        for stamp in &self.stamps {
            data.extend(stamp.inode.to_le_bytes());
            data.extend(stamp.size.to_le_bytes());
            data.extend(stamp.modified.to_le_bytes());
            data.extend(stamp.changed.to_le_bytes());
        }
        data.extend_from_slice(self.manifest.table().encoding());

        let checksum = blake3::hash(&data[CHECKSUM_BYTES..]);
        data[..CHECKSUM_BYTES].copy_from_slice(checksum.as_bytes());
        data
    }

    fn decode(data: Bytes) -> Option<Self> {
        let (checksum, body) = data.split_first_chunk::<CHECKSUM_BYTES>()?;
        if blake3::hash(body) != *checksum {
            return None;
        }

        let (count, rest) = body.split_first_chunk()?;
        let count = u64::from_le_bytes(*count) as usize;
        let (stamps, manifest) = rest.split_at_checked(count * STAMP_BYTES)?;
        let (numbers, _) = stamps.as_chunks::<8>();
        let (stamps, _) = numbers.as_chunks::<4>();
        Some(Self {
            stamps: stamps.iter().map(decode_stamp).collect(),
            manifest: Manifest::parse(data.slice_ref(manifest))?,
            ..Self::default()
        })
    }
}

fn decode_stamp(&[inode, size, modified, changed]: &[[u8; 8]; 4]) -> FileStamp {
    FileStamp {
        inode: u64::from_le_bytes(inode),
        size: u64::from_le_bytes(size),
        modified: i64::from_le_bytes(modified),
        changed: i64::from_le_bytes(changed),
    }
}
