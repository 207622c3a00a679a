//! Small helpers and limits for plain files, which several modules share.

use std::{fs, io, path::Path};

use outrigger_workspace::{
    ChunkList, ChunkSource, FileKind, IGNORE_PROGRESS, IoContext, ManifestItem, PathChange,
    StatCache, TreeRoot,
    git::Subprocess,
    write::{FileTimes, OnConflict, TreeWriter},
};

/// A larger file counts as binary. Comparing lines takes several times a file's size in memory.
pub const MAX_TEXT: u64 = 16 << 20;
/// How many changed files a summary or a plan lists.
pub const MAX_LISTED_FILES: usize = 10_000;
/// Where a plain folder gets its children's patches. It is no part of the session's changes.
pub const CHILD_PATCHES: &[u8] = b".outrigger-children";

/// Removes a folder, if it is there.
pub fn remove_folder(folder: &Path) -> outrigger_workspace::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Tools such as Go's leave read-only folders behind.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Subprocess::new("chmod", folder)
                .args(["-R", "u+rwX", "."])
                .output()
                .ok();
            fs::remove_dir_all(folder).at("remove", folder)
        }
        removed => removed.at("remove", folder),
    }
}

/// The paths in a folder. A folder that cannot be read has none.
pub fn entries_of(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// A file that is not executable, with these chunks.
pub fn plain_file(chunks: &[u8]) -> ManifestItem<'_> {
    ManifestItem {
        kind: FileKind::File,
        chunks: ChunkList(chunks),
    }
}

/// Writes files below a folder, over whatever is there. Fails unless all of them are written.
pub fn write_files(
    folder: &Path,
    files: &[(&[u8], ManifestItem<'_>)],
    source: &dyn ChunkSource,
) -> outrigger_workspace::Result<()> {
    let mut changes: Vec<_> = files
        .iter()
        .map(|&(path, item)| PathChange {
            path,
            from: None,
            to: Some(item),
        })
        .collect();
    changes.sort_by_key(|change| change.path);

    let writer = TreeWriter {
        times: &FileTimes::default(),
        root: &TreeRoot::open(folder)?,
        stat_cache: &StatCache::default(),
        source,
        on_conflict: OnConflict::Overwrite,
        on_progress: IGNORE_PROGRESS,
    };
    writer.write(&changes)?.require_complete()?;
    Ok(())
}

/// A time from a file's metadata, in nanoseconds.
pub fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds * 1_000_000_000 + fraction
}
