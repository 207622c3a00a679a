//! Making one new file or link, and giving a written file a time that the stat cache can trust.

use std::{
    fs::File,
    io::{Seek, Write},
    os::fd::BorrowedFd,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, Stat, fchmod, futimens, openat, symlinkat, unlinkat},
    io::Errno,
};

use super::{TreeWriter, delta_base::DeltaBase, times::timestamps};
use crate::{ChunkList, FileKind, ManifestItem, Result, error::FileError, path::MAX_PATH};

/// A file that has all of its new content, and is still open.
pub(super) struct WrittenFile {
    pub file: File,
    /// The modification time that we tried to give it, in nanoseconds since 1970.
    pub modified: i64,
}

/// What a new file takes over from the file that it will replace. The default is nothing.
#[derive(Default)]
pub(super) struct ReplacedFile<'a> {
    /// The metadata of the old file, for its permissions.
    pub stat: Option<Stat>,
    /// The old file as a source of chunks.
    pub delta_base: Option<DeltaBase<'a>>,
}

impl TreeWriter<'_> {
    /// Makes a file or a link for `path`, under a name that must be free. Returns `None` for a link.
    /// A file that cannot be finished is removed again.
    pub(super) fn create(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        path: &[u8],
        item: ManifestItem<'_>,
        replaced: ReplacedFile<'_>,
    ) -> Result<Option<WrittenFile>, FileError> {
        if item.kind == FileKind::Link {
            self.create_link(folder, name, item.chunks)?;
            return Ok(None);
        }

        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = if item.kind == FileKind::Executable {
            0o777
        } else {
            0o666
        };
        let mut file = File::from(openat(folder, name, flags, Mode::from_raw_mode(mode))?);
        if let Err(error) = self.fill(&mut file, item, &replaced) {
            unlinkat(folder, name, AtFlags::empty()).ok();
            return Err(error);
        }
        Ok(Some(self.backdate(file, path)))
    }

    /// Gives a written file the past modification time that is due to `path`.
    pub(super) fn backdate(&self, file: File, path: &[u8]) -> WrittenFile {
        let is_new_tree = self.stat_cache.manifest.table().is_empty();
        let modified = self.times.for_file(path, is_new_tree);
        futimens(&file, &timestamps(modified)).ok();
        WrittenFile { file, modified }
    }

    fn create_link(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        target: ChunkList<'_>,
    ) -> Result<(), FileError> {
        if target.size() > MAX_PATH as u64 {
            return Err(Errno::NAMETOOLONG.into());
        }
        let target = target.load(self.source).map_err(FileError::Fatal)?;
        Ok(symlinkat(target, folder, name)?)
    }

    /// Gives a new file its permissions and its content.
    fn fill(
        &self,
        file: &mut File,
        item: ManifestItem<'_>,
        replaced: &ReplacedFile<'_>,
    ) -> Result<(), FileError> {
        if let Some(old) = &replaced.stat {
            fchmod(&*file, inherited_mode(old, item.kind))?;
        }

        let delta_base = replaced.delta_base.as_ref();
        self.write_content(file, item.chunks, delta_base)?;
        if delta_base.is_some_and(|base| !base.is_unchanged()) {
            // Someone edited the old file while we copied from it, and copied chunks are not
            // hashed.
            file.rewind()?;
            self.write_content(file, item.chunks, None)?;
        }
        Ok(())
    }

    /// Writes each chunk, from the delta base if that has it and otherwise from the source.
    fn write_content(
        &self,
        file: &mut File,
        chunks: ChunkList<'_>,
        delta_base: Option<&DeltaBase<'_>>,
    ) -> Result<(), FileError> {
        for chunk in chunks.ids() {
            let is_copied = match delta_base {
                Some(base) => base.try_copy(&chunk, file)?,
                None => false,
            };
            if !is_copied {
                let data = self.source.require(&chunk).map_err(FileError::Fatal)?;
                file.write_all(&data)?;
            }
            (self.on_progress)(chunk.size() as u64).map_err(FileError::Fatal)?;
        }
        Ok(())
    }
}

/// The permissions of the old file, with the execute bits changed if the new kind calls for it.
fn inherited_mode(old: &Stat, new_kind: FileKind) -> Mode {
    let mode = if FileKind::of(old) == Some(new_kind) {
        old.st_mode
    } else if new_kind == FileKind::Executable {
        // The owner may execute the file, and so may whoever else may read it.
        let executable_by_readers = (old.st_mode & 0o044) >> 2;
        old.st_mode | 0o100 | executable_by_readers
    } else {
        old.st_mode & !0o111
    };
    Mode::from_raw_mode(mode & 0o777)
}
