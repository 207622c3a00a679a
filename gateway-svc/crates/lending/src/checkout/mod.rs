//! The user's project folder: what is in it, and what of it is lent.
//!
//! A path here is text, relative to the root, and the root itself is the empty path.
//!
//! - `listing`: the files that travel, and the paths that git ignores.
//! - `packages`: the folders that belong to each ecosystem.
//! - `ignored`: choosing the ignored paths to lend. `excluded` has the user's own exceptions.
//! - `outside`: warning of what the project needs from outside its folder.

mod excluded;
mod ignored;
mod listing;
mod outside;
mod packages;

pub use self::{
    ignored::LentEntries,
    listing::Listing,
    outside::warn_of_outside_paths,
    packages::{Packages, is_main_folder},
};

/// The folder of a path, and its last name.
fn split_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// A path below a folder.
fn join(folder: &str, rest: &str) -> String {
    if folder.is_empty() {
        rest.to_owned()
    } else {
        format!("{folder}/{rest}")
    }
}

/// The folders above a path, from the root down, each with the rest of the path.
fn folders_above(path: &str) -> impl Iterator<Item = (&str, &str)> {
    let slashes = path.match_indices('/');
    let below_root = slashes.map(|(at, _)| (&path[..at], &path[at + 1..]));
    std::iter::once(("", path)).chain(below_root)
}

/// Whether a path is a folder or lies in it.
fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    folder.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
