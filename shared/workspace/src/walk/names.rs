//! The names in folders. A folder is read again only if its stamp has changed, by the same rule as a file.

use std::{collections::HashMap, mem::MaybeUninit, os::fd::BorrowedFd, sync::Arc};

use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, FileType, RawDir, SeekFrom, fstat, fstatfs, seek, statat},
    io::Errno,
};

use crate::{
    Kind, Root, Watch,
    stat_cache::{Stamp, kind_of, now},
    table::{Builder, Table},
};

/// ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs stamp a folder at each change of its names. Some network and FUSE
/// file systems do not.
const STAMP_FOLDERS: [u32; 7] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0x2FC1_2FC1,
    0xF2F5_2010,
    0x0102_1994,
    0x794C_7630,
];

/// A folder's children, in order.
#[derive(Clone)]
pub(crate) struct Names(Table);

type ByInode = HashMap<u64, (Stamp, Names)>;

/// What the last walk of a tree read. It is never saved.
#[derive(Default)]
pub struct NameCache(Mutex<Arc<ByInode>>);

/// One walk's use of the cache. Dropping it leaves the cache with the folders that this walk met.
pub(crate) struct Reader<'a> {
    cache: Option<&'a NameCache>,
    /// The root's device, if its folders' stamps can be trusted.
    device: Option<i128>,
    watch: Option<&'a Watch>,
    began: i64,
    earlier: Arc<ByInode>,
    met: Mutex<ByInode>,
}

impl Names {
    /// Each name, and whether it is a folder.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], bool)> {
        self.0.rows().map(|(name, kind)| (name, kind == [1]))
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.0.find(name).is_some()
    }

    fn read(folder: BorrowedFd<'_>) -> Result<Self, Errno> {
        // The root stays open from one listing to the next.
        seek(folder, SeekFrom::Start(0))?;
        let mut children = Vec::new();
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let is_folder = match entry.file_type() {
                _ if name == b"." || name == b".." => continue,
                FileType::Unknown => statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|stat| kind_of(&stat) == Some(Kind::Folder)),
                kind => kind == FileType::Directory,
            };
            children.push((name.to_vec(), is_folder));
        }
        children.sort_unstable();
        let mut table = Builder::default();
        children
            .iter()
            .for_each(|(name, is_folder)| table.push(name, &[&[u8::from(*is_folder)]]));
        Ok(Self(table.finish()))
    }
}

impl<'a> Reader<'a> {
    pub fn new(cache: Option<&'a NameCache>, root: &Root, watch: Option<&'a Watch>) -> Self {
        let device = |top| {
            fstatfs(top)
                .ok()
                .filter(|disk| STAMP_FOLDERS.contains(&(i128::from(disk.f_type) as u32)))?;
            fstat(top).ok().map(|stat| stat.st_dev.into())
        };
        let device = root.cursor().folder(b"").ok().and_then(device);
        let earlier = cache
            .map(|cache| cache.0.lock().clone())
            .unwrap_or_default();
        Self {
            cache,
            device,
            watch,
            began: now(),
            met: HashMap::with_capacity(earlier.len()).into(),
            earlier,
        }
    }

    pub fn names(&self, folder: BorrowedFd<'_>, path: &[u8]) -> Result<Names, Errno> {
        let stat = fstat(folder)?;
        let mut stamp = Stamp::of(&stat);
        let is_trusted = self.device == Some(stat.st_dev.into());
        if self
            .watch
            .is_some_and(|watch| watch.add(folder, path, is_trusted.then_some(stamp.inode)))
        {
            // No event tells of a change from just before the watch.
            stamp = Stamp::of(&fstat(folder)?);
        }
        if self.cache.is_none() || !is_trusted || !stamp.is_older_than(self.began) {
            return Names::read(folder);
        }
        let known = self
            .earlier
            .get(&stamp.inode)
            .filter(|(then, _)| *then == stamp);
        let names = known.map_or_else(|| Names::read(folder), |(_, names)| Ok(names.clone()))?;
        self.met.lock().insert(stamp.inode, (stamp, names.clone()));
        Ok(names)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if let Some(cache) = self.cache {
            *cache.0.lock() = Arc::new(std::mem::take(self.met.get_mut()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::stat_cache::COARSE_TICK;

    #[test]
    fn a_folder_is_read_again_after_every_change_of_its_names_and_only_then() {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let cache = NameCache::default();
        let root = Root::open(folder.path()).unwrap();
        let read = |after| {
            let mut reader = Reader::new(Some(&cache), &root, None);
            reader.began += after;
            reader
                .names(root.cursor().folder(b"").unwrap(), b"")
                .unwrap()
        };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [from, to] =
                [(); 2].map(|()| folder.path().join(random.char('a'..='d').to_string()));
            _ = match random.u8(..4) {
                0 => fs::write(to, ""),
                1 => fs::create_dir(to),
                2 => fs::rename(from, to),
                _ => fs::remove_file(&to).or_else(|_| fs::remove_dir(to)),
            };
            assert!(read(0).0 == Names::read(root.cursor().folder(b"").unwrap()).unwrap().0);
        }
        fs::write(folder.path().join("e"), "").unwrap();
        let [first, second] = [read(2 * COARSE_TICK), read(2 * COARSE_TICK)];
        assert_eq!(
            first.0.data().as_ptr(),
            second.0.data().as_ptr(),
            "a settled folder was read twice"
        );
    }
}
