//! The names in folders. As with a file, a folder is read again only if its stamp has changed.

use std::{collections::HashMap, os::fd::BorrowedFd, sync::Arc};

use outrigger_os::fs::{for_each_entry, stamps_folders};
use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, FileType, SeekFrom, fstat, seek, statat},
    io::Errno,
};

use crate::{
    FileKind, TreeRoot, TreeWatch,
    stamp::{FileStamp, now},
    table::{Table, TableBuilder},
    watch::WatchStart,
};

/// The values in the table of a [`FolderNames`].
const FOLDER: &[u8] = &[1];
const NOT_FOLDER: &[u8] = &[0];

/// The names that the last walk of a tree read in each folder. It is kept only in memory.
#[derive(Default)]
pub struct NameCache(Mutex<Arc<FoldersByInode>>);

type FoldersByInode = HashMap<u64, CachedFolder>;

struct CachedFolder {
    stamp: FileStamp,
    names: FolderNames,
}

/// The children of one folder, sorted by name. Clones share their data.
#[derive(Clone)]
pub(super) struct FolderNames(Table);

/// One child of a folder. A link to a folder does not count as a folder.
pub(super) struct FolderChild<'a> {
    pub name: &'a [u8],
    pub is_folder: bool,
}

/// Reads folders for one walk. Dropping it leaves the cache with just the folders of this walk.
pub(super) struct NameReader<'a> {
    cache: Option<&'a NameCache>,
    /// The root's device, if its file system changes a folder's stamp whenever the names change.
    trusted_device: Option<i128>,
    watch: Option<&'a TreeWatch>,
    /// When the walk began, in nanoseconds since 1970.
    began: i64,
    last_walk: Arc<FoldersByInode>,
    this_walk: Mutex<FoldersByInode>,
}

impl FolderNames {
    pub fn iter(&self) -> impl Iterator<Item = FolderChild<'_>> {
        self.0.rows().map(|(name, value)| FolderChild {
            name,
            is_folder: value == FOLDER,
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.find(name).is_some()
    }

    fn read(folder: BorrowedFd<'_>) -> Result<Self, Errno> {
        // The root stays open from one walk to the next, so its position may be at the end.
        seek(folder, SeekFrom::Start(0))?;
        let mut children = Vec::new();
        for_each_entry(folder, |name, file_type| {
            let name = name.to_bytes();
            if name != b"." && name != b".." {
                children.push((name.to_vec(), is_folder(folder, name, file_type)));
            }
        })?;
        children.sort_unstable();

        let mut table = TableBuilder::default();
        for (name, is_folder) in &children {
            let value = if *is_folder { FOLDER } else { NOT_FOLDER };
            table.push(name, &[value]);
        }
        Ok(Self(table.finish()))
    }
}

impl<'a> NameReader<'a> {
    pub fn new(
        cache: Option<&'a NameCache>,
        root: &TreeRoot,
        watch: Option<&'a TreeWatch>,
    ) -> Self {
        let last_walk = match cache {
            Some(cache) => cache.0.lock().clone(),
            None => Arc::default(),
        };
        Self {
            cache,
            trusted_device: trusted_device(root),
            watch,
            began: now(),
            this_walk: Mutex::new(HashMap::with_capacity(last_walk.len())),
            last_walk,
        }
    }

    /// The names in the open folder at `path`. The folder is first added to the watch, if any.
    pub fn read(&self, folder: BorrowedFd<'_>, path: &[u8]) -> Result<FolderNames, Errno> {
        let stat = fstat(folder)?;
        let mut stamp = FileStamp::of(&stat);
        let is_trusted = self.trusted_device == Some(stat.st_dev.into());

        if let Some(watch) = self.watch {
            let trusted_inode = is_trusted.then_some(stamp.inode);
            if watch.add_folder(folder, path, trusted_inode) == WatchStart::NotBefore {
                // A name that was added after the `fstat` above and before the watch started is
                // in neither that stamp nor any event.
                stamp = FileStamp::of(&fstat(folder)?);
            }
        }
        if self.cache.is_none() || !is_trusted || !stamp.is_older_than(self.began) {
            return FolderNames::read(folder);
        }

        let names = match self.last_walk.get(&stamp.inode) {
            Some(cached) if cached.stamp == stamp => cached.names.clone(),
            _ => FolderNames::read(folder)?,
        };
        let cached = CachedFolder {
            stamp,
            names: names.clone(),
        };
        self.this_walk.lock().insert(stamp.inode, cached);
        Ok(names)
    }
}

impl Drop for NameReader<'_> {
    fn drop(&mut self) {
        if let Some(cache) = self.cache {
            let folders = std::mem::take(self.this_walk.get_mut());
            *cache.0.lock() = Arc::new(folders);
        }
    }
}

fn trusted_device(root: &TreeRoot) -> Option<i128> {
    let mut cursor = root.cursor();
    let top = cursor.folder(b"").ok()?;
    if !stamps_folders(top) {
        return None;
    }
    Some(fstat(top).ok()?.st_dev.into())
}

/// Whether a child is a folder. Some file systems list no types, and then it takes a system call.
fn is_folder(parent: BorrowedFd<'_>, name: &[u8], listed_type: FileType) -> bool {
    if listed_type != FileType::Unknown {
        return listed_type == FileType::Directory;
    }
    statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
        .is_ok_and(|stat| FileKind::of(&stat) == Some(FileKind::Folder))
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;
    use crate::stamp::COARSE_CLOCK_TICK;

    /// Reads the root as a walk would that began `delay` nanoseconds from now.
    fn read_with_cache(root: &TreeRoot, cache: &NameCache, delay: i64) -> Table {
        let mut reader = NameReader::new(Some(cache), root, None);
        reader.began += delay;
        let mut cursor = root.cursor();
        reader.read(cursor.folder(b"").unwrap(), b"").unwrap().0
    }

    /// Tries one random change of the names in a folder. Many such changes fail, harmlessly.
    fn change_a_name(folder: &Path, random: &mut fastrand::Rng) {
        let from = folder.join(random.char('a'..='d').to_string());
        let to = folder.join(random.char('a'..='d').to_string());
        _ = match random.u8(..4) {
            0 => fs::write(to, ""),
            1 => fs::create_dir(to),
            2 => fs::rename(from, to),
            _ => fs::remove_file(&to).or_else(|_| fs::remove_dir(to)),
        };
    }

    #[test]
    fn a_folder_is_read_again_after_every_change_of_its_names_and_only_then() {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let cache = NameCache::default();
        let root = TreeRoot::open(folder.path()).unwrap();

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            change_a_name(folder.path(), &mut random);
            let through_cache = read_with_cache(&root, &cache, 0);
            let direct = FolderNames::read(root.cursor().folder(b"").unwrap()).unwrap();
            assert!(through_cache == direct.0);
        }

        fs::write(folder.path().join("e"), "").unwrap();
        let first = read_with_cache(&root, &cache, 2 * COARSE_CLOCK_TICK);
        let second = read_with_cache(&root, &cache, 2 * COARSE_CLOCK_TICK);
        assert_eq!(
            first.encoding().as_ptr(),
            second.encoding().as_ptr(),
            "a settled folder was read twice"
        );
    }
}
