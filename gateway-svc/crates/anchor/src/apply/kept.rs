//! Plain copies of what an apply overwrites, deletes or declines. They lie in the Gateway's home, outside the session's
//! folder, so that they outlive the session. An undo does not need them.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use outrigger_workspace::{
    At, Change, Item, Root, Snapshot, Source, UNWATCHED,
    path::native,
    write::{Surprise, Writer},
};

use crate::{Result, work};

/// How long copies stay. Older ones go at the next apply that keeps any.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
/// The user's versions of the files that were overwritten or deleted.
pub const REPLACED: &str = "replaced";
/// The session's versions of the files whose conflicts were settled for the user's side.
const DECLINED: &str = "declined";

/// A path with its content.
pub type Copy<'a> = (&'a [u8], Item<'a>);

pub struct Copies<'a> {
    pub replaced: Vec<Copy<'a>>,
    pub declined: Vec<Copy<'a>>,
}

impl Copies<'_> {
    /// Writes the copies into a new folder below `all`, and gives that folder, unless there are none.
    pub fn keep(
        &self,
        all: &Path,
        session: &str,
        project: &Path,
        source: &dyn Source,
    ) -> Result<Option<PathBuf>> {
        if self.replaced.is_empty() && self.declined.is_empty() {
            return Ok(None);
        }
        fs::create_dir_all(all).at("create", all)?;
        sweep(all);
        let time = humantime::format_rfc3339_seconds(SystemTime::now())
            .to_string()
            .replace(':', "");
        let name = format!("{time}-{}-", session.replace('/', "-"));
        let folder = tempfile::Builder::new()
            .prefix(&name)
            .tempdir_in(all)
            .at("write in", all)?;
        write(&folder.path().join(REPLACED), &self.replaced, source)?;
        write(&folder.path().join(DECLINED), &self.declined, source)?;
        copy_permissions(
            project,
            &folder.path().join(REPLACED),
            self.replaced.iter().map(|(path, _)| *path),
        );
        Ok(Some(folder.keep()))
    }
}

/// Gives files in one tree the permissions of their namesakes in another, so that a private file stays private.
pub fn copy_permissions<'a>(from: &Path, to: &Path, paths: impl Iterator<Item = &'a [u8]>) {
    let plain_file = |path: &Path| {
        fs::symlink_metadata(path)
            .ok()
            .filter(fs::Metadata::is_file)
    };
    for path in paths.map(native) {
        let target = to.join(path);
        if let (Some(model), Some(_)) = (plain_file(&from.join(path)), plain_file(&target)) {
            // Some file systems have no permissions.
            fs::set_permissions(target, model.permissions()).ok();
        }
    }
}

fn write(folder: &Path, copies: &[Copy<'_>], source: &dyn Source) -> Result<()> {
    if copies.is_empty() {
        return Ok(());
    }
    fs::create_dir(folder).at("create", folder)?;
    let mut changes: Vec<_> = copies
        .iter()
        .map(|&(path, item)| Change {
            path,
            from: None,
            to: Some(item),
        })
        .collect();
    changes.sort_by_key(|change| change.path);
    let root = Root::open(folder)?;
    let writer = Writer {
        root: &root,
        seen: &Snapshot::default(),
        source,
        surprise: Surprise::Overwrite,
        tick: UNWATCHED,
    };
    writer.write(&changes)?.whole()?;
    Ok(())
}

fn sweep(all: &Path) {
    for entry in fs::read_dir(all).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > LIFETIME) {
            // The next sweep tries again.
            work::remove(&entry.path()).ok();
        }
    }
}
