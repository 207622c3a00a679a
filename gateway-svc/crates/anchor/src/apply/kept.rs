//! Plain copies of what an apply overwrites, deletes or declines. They lie in the Gateway's home,
//! outside the session's folder, so that they outlive the session. An undo does not need them.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use outrigger_workspace::{ChunkSource, IoContext, ManifestItem, path::native};

use crate::{Result, files};

/// How long copies stay. Older ones go at the next apply that keeps any.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
/// The names of the two folders in one apply's copies.
const REPLACED: &str = "replaced";
const DECLINED: &str = "declined";

/// The files that one apply would otherwise lose, by path.
pub struct KeptCopies<'a> {
    /// The user's versions of the files that are overwritten or deleted.
    pub replaced: Vec<(&'a [u8], ManifestItem<'a>)>,
    /// The session's versions of the files whose conflicts are settled for the user's side.
    pub declined: Vec<(&'a [u8], ManifestItem<'a>)>,
}

impl KeptCopies<'_> {
    /// Writes the copies into a new folder below `parent`, and gives that folder, unless there are
    /// none.
    pub fn write(
        &self,
        parent: &Path,
        session: &str,
        project: &Path,
        source: &dyn ChunkSource,
    ) -> Result<Option<PathBuf>> {
        if self.replaced.is_empty() && self.declined.is_empty() {
            return Ok(None);
        }
        fs::create_dir_all(parent).at("create", parent)?;
        remove_expired(parent);

        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let prefix = format!("{}-{}-", time.replace(':', ""), session.replace('/', "-"));
        let folder = tempfile::Builder::new()
            .prefix(&prefix)
            .tempdir_in(parent)
            .at("write in", parent)?;

        let replaced = folder.path().join(REPLACED);
        write_copies(&replaced, &self.replaced, source)?;
        write_copies(&folder.path().join(DECLINED), &self.declined, source)?;
        copy_permissions(
            project,
            &replaced,
            self.replaced.iter().map(|(path, _)| *path),
        );
        Ok(Some(folder.keep()))
    }
}

/// Gives files that an undo has brought back the permissions of their copies in `kept_folder`.
pub fn restore_permissions<'a>(
    kept_folder: &Path,
    project: &Path,
    paths: impl Iterator<Item = &'a [u8]>,
) {
    copy_permissions(&kept_folder.join(REPLACED), project, paths);
}

/// Gives files in one tree the permissions of their namesakes in another, so that a private file
/// stays private.
fn copy_permissions<'a>(from: &Path, to: &Path, paths: impl Iterator<Item = &'a [u8]>) {
    for path in paths.map(native) {
        let target = to.join(path);
        if let Some(original) = file_metadata(&from.join(path))
            && file_metadata(&target).is_some()
        {
            // Some file systems have no permissions.
            fs::set_permissions(target, original.permissions()).ok();
        }
    }
}

/// `None` for anything but a plain file.
fn file_metadata(path: &Path) -> Option<fs::Metadata> {
    fs::symlink_metadata(path)
        .ok()
        .filter(fs::Metadata::is_file)
}

fn write_copies(
    folder: &Path,
    copies: &[(&[u8], ManifestItem<'_>)],
    source: &dyn ChunkSource,
) -> Result<()> {
    if !copies.is_empty() {
        fs::create_dir(folder).at("create", folder)?;
        files::write_files(folder, copies, source)?;
    }
    Ok(())
}

fn remove_expired(parent: &Path) {
    for folder in files::entries_of(parent) {
        if age(&folder).is_some_and(|age| age > LIFETIME) {
            // After a failure, the next apply tries again.
            files::remove_folder(&folder).ok();
        }
    }
}

fn age(path: &Path) -> Option<Duration> {
    fs::symlink_metadata(path)
        .ok()?
        .modified()
        .ok()?
        .elapsed()
        .ok()
}
