//! Whether the files that were lent to a box have changed at home since.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use gateway_domain::environment::{LentFiles, Loan};
use gateway_support::clock::Millis;

/// The clock that stamps files lags behind the system's, by up to one tick of the kernel.
const STAMP_LAG: Millis = 10;

/// Whether any of the loan's copied files was written, added or removed at or after `since`.
///
/// Each of those sets the change time of the file or of its folder, and no program can set that
/// back. So no earlier listing is needed. This blocks, and stops at the first change.
pub(crate) fn have_changed(loan: &Loan, since: Millis) -> bool {
    let mut copies = loan.copies.iter();
    copies.any(|files| any_changed(files, since - STAMP_LAG))
}

fn any_changed(files: &LentFiles, since: Millis) -> bool {
    let at_home = |path: &PathBuf| files.root.join(path);
    let left_out: HashSet<_> = files.left_out.iter().map(at_home).collect();
    let mut unvisited: Vec<_> = files.entries.iter().map(at_home).collect();

    while let Some(path) = unvisited.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else {
            return true;
        };
        if metadata.ctime() * 1000 + metadata.ctime_nsec() / 1_000_000 >= since {
            return true;
        }
        if metadata.is_dir() {
            unvisited.extend(children(&path).filter(|child| !left_out.contains(child)));
        }
    }
    false
}

/// A folder that cannot be read has none, since nothing in it was lent either.
fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
