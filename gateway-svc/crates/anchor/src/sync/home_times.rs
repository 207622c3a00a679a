//! The files of a version that may keep, in a box, the times that they have in the user's checkout.
//!
//! Lent build output was made from the checkout as it stood when the output was lent. A path that
//! is the same in the version, and has not changed at home since, is as fresh in the box as at home.

use std::collections::HashSet;

use outrigger_workspace::{
    FileKind, Manifest, StatCache, TreeRoot, path,
    stat_cache::FileStamp,
    walk::{Listing, TransferSide, TreeWalk},
    write::encode_times,
};

use super::client::BoxLoan;
use crate::{Result, job::AnchorJob, store::AnchorStore};

/// The `times` of a plan that sends `version` to an empty box.
pub fn home_times(
    store: &AnchorStore,
    version: &Manifest,
    loan: &BoxLoan,
    job: &AnchorJob,
) -> Result<Vec<u8>> {
    let root = TreeRoot::open(&loan.checkout)?;
    let at_home = scan_checkout(store, &root, version, job)?;

    // A folder's time stands for the names in it.
    let changes = at_home.manifest.changes(version);
    let other_names: HashSet<&[u8]> = changes
        .filter(|change| change.from.is_none() || change.to.is_none())
        .map(|change| path::parent(change.path))
        .collect();
    // A walk does not look at the times of folders.
    let folders = Listing::of(&root, version.paths(FileKind::Folder))?;

    let times = version.items().map(|(path, item)| {
        let (item_at_home, mut stamp) = at_home.get(path)?;
        if item_at_home != item || other_names.contains(path) {
            return None;
        }
        if item.kind == FileKind::Folder {
            stamp = folders.get(path)?.stamp;
        }
        time_if_unchanged(stamp, loan.lent_at)
    });
    Ok(encode_times(times))
}

/// Reads only the files that have changed since the session, or its last box, began.
pub fn scan_checkout(
    store: &AnchorStore,
    root: &TreeRoot,
    version: &Manifest,
    job: &AnchorJob,
) -> Result<StatCache> {
    let cache_file = store.home.checkout_cache_file();
    let cache = StatCache::load(&cache_file);
    let walk = TreeWalk::new(root, TransferSide::Gateway, &store.spec.rules, version);
    let mut scanned = walk
        .list()?
        .scan(root, &cache, None, &|_| job.check_cancelled())?;
    // The cache only saves time.
    scanned.save(&cache_file).ok();
    Ok(scanned)
}

/// The modification time, unless the path has changed since `lent_at` or its time lies after that.
fn time_if_unchanged(stamp: FileStamp, lent_at: i64) -> Option<i64> {
    (stamp.is_older_than(lent_at) && stamp.modified < lent_at).then_some(stamp.modified)
}
