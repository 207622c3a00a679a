//! One thread's share of a write: checking each path, dealing with conflicts, and making the
//! change.

use std::{fs, io};

use rustix::{
    fs::{AtFlags, CWD, Mode, Stat, fchmod, fstat, mkdirat, renameat, unlinkat},
    io::Errno,
};

use super::{
    OnConflict, TreeWriter,
    delta_base::DeltaBase,
    new_file::{ReplacedFile, WrittenFile},
    outcome::{WriteOutcome, WrittenStamp},
};
use crate::{
    FileKind, IoContext, ManifestItem, PathChange, Result,
    error::{FileError, is_absent},
    path,
    root::FolderCursor,
    scan::{self, file::FileReading},
    stamp::{FileStamp, now},
    temporary::{short_hash, temporary_name},
};

/// Errors that concern one path, such as a name that this file system cannot hold.
const PATH_ERRORS: [Errno; 6] = [
    Errno::ILSEQ,
    Errno::INVAL,
    Errno::NAMETOOLONG,
    Errno::ACCESS,
    Errno::PERM,
    Errno::EXIST,
];

/// The phases of a write, in order. A change between a file and a folder takes part in two.
#[derive(Clone, Copy)]
pub(super) enum WritePhase {
    RemoveFiles,
    RemoveFolders,
    MakeFolders,
    WriteFiles,
}

/// Makes one batch of changes, on one thread.
pub(super) struct BatchWriter<'w, 'a> {
    writer: &'w TreeWriter<'w>,
    cursor: FolderCursor<'w>,
    outcome: WriteOutcome<'a>,
}

/// What a path holds, compared with a change.
#[derive(Clone, Copy, PartialEq)]
enum PathHolds {
    Nothing,
    /// What the change expects to replace.
    OldVersion,
    /// What the change would write.
    NewVersion,
    /// Something that someone else put there.
    Conflict,
}

/// The result of checking a path just before changing it.
struct PathCheck {
    holds: PathHolds,
    /// `None` if nothing is at the path.
    stat: Option<Stat>,
}

impl<'w, 'a> BatchWriter<'w, 'a> {
    pub fn new(writer: &'w TreeWriter<'w>) -> Self {
        Self {
            writer,
            cursor: writer.root.cursor(),
            outcome: WriteOutcome::default(),
        }
    }

    /// Does one phase's part of each change, in order.
    pub fn run(
        mut self,
        phase: WritePhase,
        changes: &[&PathChange<'a>],
    ) -> Result<WriteOutcome<'a>> {
        for change in changes {
            let mut result = self.apply(phase, change);
            if self.overwrites() && is_permission_denied(&result) {
                self.make_parent_writable(change.path);
                result = self.apply(phase, change);
            }

            match result {
                Ok(()) | Err(FileError::Secret) => {}
                Err(FileError::Fatal(error)) => return Err(error),
                Err(FileError::Io(error)) if concerns_one_path(&error) => {
                    self.outcome.failed.push((change.path, error.to_string()));
                }
                Err(FileError::Io(error)) => {
                    let file = self.writer.root.path().join(path::native(change.path));
                    return Err(error).at("write", file);
                }
            }
        }
        Ok(self.outcome)
    }

    fn apply(&mut self, phase: WritePhase, change: &PathChange<'a>) -> Result<(), FileError> {
        match phase {
            WritePhase::RemoveFiles => self.remove_file(change),
            WritePhase::RemoveFolders => self.remove_folder(change.path),
            WritePhase::MakeFolders => self.make_folder(change.path),
            WritePhase::WriteFiles => self.write_file(change),
        }
    }

    fn overwrites(&self) -> bool {
        self.writer.on_conflict == OnConflict::Overwrite
    }

    fn make_parent_writable(&mut self, path: &[u8]) {
        if let Ok(parent) = self.cursor.folder(path::parent(path)) {
            fchmod(parent, Mode::from_raw_mode(0o755)).ok();
        }
    }

    fn remove_file(&mut self, change: &PathChange<'a>) -> Result<(), FileError> {
        let check = self.check(change)?;
        match check.holds {
            PathHolds::Nothing | PathHolds::NewVersion => Ok(()),
            PathHolds::OldVersion => Ok(self.unlink(change.path, AtFlags::empty())?),
            PathHolds::Conflict => self.resolve_conflict(change.path, check.stat),
        }
    }

    fn remove_folder(&mut self, path: &[u8]) -> Result<(), FileError> {
        match self.unlink(path, AtFlags::REMOVEDIR) {
            // A folder stays if it still holds files that do not travel, such as ignored ones.
            Ok(()) | Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            Err(error) if is_absent(error) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn make_folder(&mut self, path: &'a [u8]) -> Result<(), FileError> {
        let (folder, name) = path::split(path);
        let mode = Mode::from_raw_mode(0o777);
        match mkdirat(self.cursor.make_folder(folder)?, name, mode) {
            Err(Errno::EXIST) => {}
            made => return Ok(made?),
        }

        let stat = self.stat(path)?;
        if stat.as_ref().and_then(FileKind::of) != Some(FileKind::Folder) {
            self.resolve_conflict(path, stat)?;
            mkdirat(self.cursor.folder(folder)?, name, mode)?;
        }
        Ok(())
    }

    /// Writes a file or a link in the cheapest way that is safe: directly under its name, by
    /// patching the old file, or under a temporary name that then replaces the old file.
    fn write_file(&mut self, change: &PathChange<'a>) -> Result<(), FileError> {
        let Some(item) = change.to else { return Ok(()) };
        let writer = self.writer;
        let (folder, name) = path::split(change.path);

        // When overwriting, a new file needs no temporary name: if this run leaves it half written,
        // the next run replaces it.
        if self.overwrites() && change.from.is_none() {
            let parent = self.cursor.make_folder(folder)?;
            match writer.create(parent, name, change.path, item, ReplacedFile::default()) {
                Err(FileError::Io(error)) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return self.record_stamp(change.path, created?),
            }
        }

        let check = self.check(change)?;
        if check.holds == PathHolds::NewVersion {
            return Ok(());
        }
        let parent = self.cursor.make_folder(folder)?;
        let delta_base = DeltaBase::open(writer.stat_cache, parent, change.path);

        // `Refuse` is for the user's own folder, which must never show a file half changed.
        let may_patch =
            check.holds == PathHolds::OldVersion && writer.on_conflict != OnConflict::Refuse;
        if may_patch
            && let Some(base) = &delta_base
            && let Some(file) = base.try_patch(parent, name, item, writer.source)?
        {
            return self.record_stamp(change.path, Some(writer.backdate(file, change.path)));
        }

        let temporary = temporary_name(name);
        unlinkat(parent, &temporary[..], AtFlags::empty()).ok();
        let replaced = ReplacedFile {
            stat: check
                .stat
                .filter(|stat| FileKind::of(stat).is_some_and(FileKind::is_file)),
            delta_base,
        };
        let written = writer.create(parent, &temporary, change.path, item, replaced)?;
        if let Err(error) = self.move_into_place(&temporary, change.path, &check) {
            unlinkat(
                self.cursor.folder(folder)?,
                &temporary[..],
                AtFlags::empty(),
            )
            .ok();
            return Err(error);
        }
        self.record_stamp(change.path, written)
    }

    /// Renames a finished file from its temporary name to `path`, which is in the same folder.
    fn move_into_place(
        &mut self,
        temporary: &[u8],
        path: &'a [u8],
        check: &PathCheck,
    ) -> Result<(), FileError> {
        // Someone may have edited the old file after the check, while we wrote the new one.
        let latest = self.stat(path)?;
        let has_changed =
            latest.as_ref().map(FileStamp::of) != check.stat.as_ref().map(FileStamp::of);
        if check.holds == PathHolds::Conflict || has_changed {
            self.resolve_conflict(path, latest)?;
        }

        let (folder, name) = path::split(path);
        let parent = self.cursor.folder(folder)?;
        Ok(renameat(parent, temporary, parent, name)?)
    }

    /// Keeps the stamp of a written file, if the file system kept the past time that we gave it
    /// exactly. `written` is `None` for a link, which the next scan reads again.
    fn record_stamp(
        &mut self,
        path: &'a [u8],
        written: Option<WrittenFile>,
    ) -> Result<(), FileError> {
        let Some(written) = written else {
            return Ok(());
        };
        let stamp = FileStamp::of(&fstat(&written.file)?);
        if stamp.modified == written.modified {
            self.outcome.stamps.push(WrittenStamp { path, stamp });
        }
        Ok(())
    }

    fn check(&mut self, change: &PathChange<'_>) -> Result<PathCheck, FileError> {
        let stat = self.stat(change.path)?;
        let holds = match &stat {
            Some(stat) => self.identify(change, stat)?,
            None => PathHolds::Nothing,
        };
        Ok(PathCheck { holds, stat })
    }

    /// Works out which version an existing path holds. It reads the file only as a last resort.
    fn identify(&mut self, change: &PathChange<'_>, stat: &Stat) -> Result<PathHolds, FileError> {
        let kind = FileKind::of(stat);
        if kind == Some(FileKind::Folder) {
            return Ok(compare(ManifestItem::FOLDER, change));
        }
        if self.overwrites() {
            return Ok(PathHolds::OldVersion);
        }

        let stamp = FileStamp::of(stat);
        if let Some((cached, cached_stamp)) = self.writer.stat_cache.get(change.path)
            && cached_stamp == stamp
        {
            return Ok(compare(cached, change));
        }

        let mut versions = change.from.iter().chain(&change.to);
        if !versions.any(|item| Some(item.kind) == kind && item.chunks.size() == stamp.size) {
            return Ok(PathHolds::Conflict);
        }
        let reading = scan::file::read(&mut self.cursor, change.path, stamp.size, |_| Ok(()));
        match reading.map_err(FileError::Fatal)? {
            FileReading::Read {
                kind, chunk_list, ..
            } => Ok(compare(ManifestItem::new(kind, &chunk_list), change)),
            FileReading::Unreadable | FileReading::Secret | FileReading::Gone => {
                Ok(PathHolds::Conflict)
            }
        }
    }

    /// Removes, displaces or refuses to touch what is at the path, as the writer's policy says.
    /// `stat` describes it, and is `None` if it has gone by itself.
    fn resolve_conflict(&mut self, path: &'a [u8], stat: Option<Stat>) -> Result<(), FileError> {
        let Some(stat) = stat else { return Ok(()) };
        let (folder, name) = path::split(path);
        let parent = self.cursor.folder(folder)?;

        match self.writer.on_conflict {
            OnConflict::Overwrite if FileKind::of(&stat) == Some(FileKind::Folder) => {
                fs::remove_dir_all(self.writer.root.path().join(path::native(path)))?;
            }
            OnConflict::Overwrite => unlinkat(parent, name, AtFlags::empty())?,
            OnConflict::Displace(displaced_files) => {
                let unique_name = short_hash(&[path, &now().to_le_bytes()].concat());
                let destination = displaced_files.join(unique_name);
                fs::create_dir_all(&destination)?;
                renameat(parent, name, CWD, destination.join(path::native(name)))?;
                self.outcome.displaced.push(path);
            }
            OnConflict::Refuse => {
                return Err(io::Error::other("it changed at the last moment").into());
            }
        }
        Ok(())
    }

    /// The metadata of what is at the path, or `None` if nothing is.
    fn stat(&mut self, path: &[u8]) -> Result<Option<Stat>, Errno> {
        match self.cursor.stat(path) {
            Ok(stat) => Ok(Some(stat)),
            Err(error) if is_absent(error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn unlink(&mut self, path: &[u8], flags: AtFlags) -> Result<(), Errno> {
        let (folder, name) = path::split(path);
        unlinkat(self.cursor.folder(folder)?, name, flags)
    }
}

/// Compares what is at a path with the two sides of its change. An old folder that is still there
/// is a conflict: the earlier phase left it because it holds files that do not travel.
fn compare(present: ManifestItem<'_>, change: &PathChange<'_>) -> PathHolds {
    if Some(present) == change.to {
        PathHolds::NewVersion
    } else if Some(present) == change.from && present != ManifestItem::FOLDER {
        PathHolds::OldVersion
    } else {
        PathHolds::Conflict
    }
}

fn is_permission_denied(result: &Result<(), FileError>) -> bool {
    matches!(result, Err(FileError::Io(error)) if error.kind() == io::ErrorKind::PermissionDenied)
}

/// Whether the other paths can still be written after this error. A full disk is not such an error.
fn concerns_one_path(error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(errno) => is_absent(errno) || PATH_ERRORS.contains(&errno),
        // The error is our own, such as the refusal of a conflict.
        None => true,
    }
}
