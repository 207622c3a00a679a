//! Choosing what travels: listing a tree under the rules, without reading its files.
//!
//! A path of the baseline is listed for as long as it exists, whatever the ignore files have come
//! to say since. A file in the place of a folder, or the reverse, counts as a new path.
//!
//! - `walker`: visiting each folder, and deciding about each name in it.
//! - `ignore`: the `.gitignore` files that are in force in a folder.
//! - `names`: reading the names in a folder, with a cache.
//! - `leftovers`: files that go on counting as ignored after we change a `.gitignore`.
//! - `lent`: files that a box has borrowed, which count as ignored too.

mod ignore;
mod leftovers;
mod lent;
mod names;
#[cfg(test)]
mod tests;
mod walker;

use bytes::Bytes;
use outrigger_protocol::workspace::Rules;

use self::walker::TreeWalker;
pub use self::{
    leftovers::Leftovers,
    lent::{LENT_ORIGINALS, LentPaths},
    names::NameCache,
};
use crate::{Manifest, Result, TreeRoot, TreeWatch, git::GitIndex};
pub use crate::{
    listing::{ListedPath, Listing, SkipReason},
    side::TransferSide,
};

/// What to list, and what is already known about it.
#[derive(Clone, Copy)]
pub struct TreeWalk<'a> {
    /// The tree to list.
    pub root: &'a TreeRoot,
    /// Decides whether secrets and other repositories' metadata stay behind.
    pub side: TransferSide,
    /// The session's patterns, limits and repositories.
    pub rules: &'a Rules,
    /// The paths that are listed even if a pattern would leave them out.
    pub baseline: &'a Manifest,
    /// More paths that count as part of the baseline. They must be sorted.
    pub extra_baseline_paths: &'a [Bytes],
    /// The git index of each repository of the rules, as far as they are known. A path that is in
    /// an index is never ignored.
    pub indexes: &'a [GitIndex],
    /// Files to treat as ignored although git no longer ignores them.
    pub leftovers: Option<&'a Leftovers>,
    /// Files that the tree's box has borrowed.
    pub lent: Option<&'a LentPaths>,
    /// Spares reading the folders that have not changed since the last walk.
    pub name_cache: Option<&'a NameCache>,
    /// Is given every folder that the walk reads.
    pub watch: Option<&'a TreeWatch>,
}

impl<'a> TreeWalk<'a> {
    /// A walk that knows no git index and uses no cache.
    pub fn new(
        root: &'a TreeRoot,
        side: TransferSide,
        rules: &'a Rules,
        baseline: &'a Manifest,
    ) -> Self {
        Self {
            root,
            side,
            rules,
            baseline,
            extra_baseline_paths: &[],
            indexes: &[],
            leftovers: None,
            lent: None,
            name_cache: None,
            watch: None,
        }
    }

    /// Lists the tree, on several threads, within the limits of the rules.
    pub fn list(&self) -> Result<Listing> {
        let mut listing = TreeWalker::new(self).run()?;
        listing.sort();
        listing.apply_limits(self.rules);
        Ok(listing)
    }
}
