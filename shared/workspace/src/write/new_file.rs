//! Making one new file or link, and giving a written file a time that the stat cache can trust.

use std::{
    fs::File,
    io::{Seek, Write},
    os::fd::BorrowedFd,
};

use rustix::{
    fs::{
        AtFlags, Mode, OFlags, Stat, Timespec, Timestamps, fchmod, futimens, openat, symlinkat,
        unlinkat,
    },
    io::Errno,
};

use super::{TreeWriter, delta_base::DeltaBase};
use crate::{
    ChunkList, FileKind, ManifestItem, Result,
    error::FileError,
    path::MAX_PATH,
    stamp::{CLOCK_TICK, COARSE_CLOCK_TICK, SECOND, now},
};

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
    /// Makes a file or a link under a name that must be free. Returns `None` for a link. A file
    /// that cannot be finished is removed again.
    pub(super) fn create(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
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
        Ok(Some(self.backdate(file)))
    }

    /// Gives a written file a modification time that is already past. Any later edit then changes
    /// that time, even one within the same tick of the clock.
    pub(super) fn backdate(&self, file: File) -> WrittenFile {
        // A new tree has no build outputs that its files must be newer than. So they can be old
        // enough for git to trust its index at once.
        let is_new_tree = self.stat_cache.manifest.table().is_empty();
        let age = if is_new_tree {
            COARSE_CLOCK_TICK
        } else {
            CLOCK_TICK
        };
        // A file system that rounds times cannot keep an odd number, which gives it away.
        let modified = (now() - age) | 1;

        let time = Timespec {
            tv_sec: modified / SECOND,
            tv_nsec: modified % SECOND,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        futimens(&file, &times).ok();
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
