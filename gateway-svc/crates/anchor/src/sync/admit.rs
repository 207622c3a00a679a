//! Deciding which of a box's paths the anchor takes. It is pure, and runs before any content is
//! fetched.

use std::{
    collections::HashSet,
    ops::{Add, Sub},
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::Rules;
use outrigger_workspace::{FileKind, Manifest, ManifestItem, path};

use crate::store::RefusedPath;

/// A box's paths, sorted by what becomes of them.
pub struct Admitted {
    /// What is safe to write: every path is sound, and lies in folders of this manifest.
    pub manifest: Manifest,
    /// What is within the limits but not safe to write, in order. Its content is archived.
    pub refused: Vec<RefusedPath>,
    /// Both of these together. Their content is fetched.
    pub within_limits: Manifest,
    /// What is over the limits, and so stays only on the box.
    pub oversized: Vec<Vec<u8>>,
}

/// Whether the anchor's disk tells apart names that differ only in case.
#[derive(Clone, Copy, PartialEq)]
pub enum NameCase {
    Sensitive,
    Folded,
}

/// How much of the limits some paths take.
#[derive(Clone, Copy, Default)]
struct TreeSize {
    bytes: u64,
    files: u64,
    folders: u64,
}

pub fn admit(on_box: &Manifest, baseline: &Manifest, rules: &Rules, case: NameCase) -> Admitted {
    let marked = mark_oversized(&on_box.filled_from(baseline), baseline, rules);
    let oversized = on_box
        .paths(FileKind::Oversized)
        .chain(marked.paths(FileKind::Oversized))
        .map(Vec::from)
        .collect();

    let within_limits = marked.filled_from(baseline);
    let refused = unsafe_paths(&within_limits, baseline, case);
    let manifest = within_limits.with(refused.iter().map(|refused| (&refused.path[..], None)));
    Admitted {
        manifest,
        refused,
        within_limits,
        oversized,
    }
}

/// The paths that must not be written, each with the reason.
fn unsafe_paths(manifest: &Manifest, baseline: &Manifest, case: NameCase) -> Vec<RefusedPath> {
    // Where two names collide, the one that the anchor already has wins.
    let mut folded_names: HashSet<Vec<u8>> = HashSet::new();
    if case == NameCase::Folded {
        let old = manifest
            .items()
            .filter(|(path, _)| baseline.get(path).is_some());
        folded_names.extend(old.map(|(path, _)| path.to_lowercase()));
    }

    let mut refused = Vec::new();
    let mut refused_paths = HashSet::new();
    // Both manifests are sorted, so one pass over each finds the new paths.
    let mut old_rows = baseline.table().rows().peekable();
    let mut last_sound_folder: &[u8] = b"";
    for (path, item) in manifest.items() {
        while old_rows.next_if(|(old, _)| *old < path).is_some() {}
        let is_new = old_rows.peek().is_none_or(|(old, _)| *old != path);
        let (folder, _) = path::split(path);

        let reason = if is_new && let Some(fault) = path::rejection_reason(path) {
            fault
        } else if folder != last_sound_folder
            && (refused_paths.contains(folder) || !manifest.is_folder(folder))
        {
            "it is not inside a folder that was taken"
        } else if item.kind == FileKind::Link
            && !(1..=path::MAX_PATH as u64).contains(&item.chunks.size())
        {
            "no link can have that target"
        } else if case == NameCase::Folded && is_new && !folded_names.insert(path.to_lowercase()) {
            "this disk cannot tell it from another name that differs only in case"
        } else {
            last_sound_folder = folder;
            continue;
        };
        refused_paths.insert(path);
        refused.push(RefusedPath {
            path: path.to_vec(),
            reason: reason.into(),
        });
    }
    refused
}

/// Marks what is over the limits, whatever the box claims. The baseline's version of a path counts
/// until a change to it is taken, since that version stays otherwise.
fn mark_oversized(on_box: &Manifest, baseline: &Manifest, rules: &Rules) -> Manifest {
    const OVERSIZED: ManifestItem<'static> = ManifestItem {
        kind: FileKind::Oversized,
        ..ManifestItem::FOLDER
    };

    let whole = TreeSize::of_all(on_box.items().map(|(_, item)| item));
    if whole.fits(rules) && on_box.items().all(|(_, item)| is_small(item, rules)) {
        return on_box.clone();
    }

    let mut taken = TreeSize::of_all(on_box.items().filter_map(|(path, _)| baseline.get(path)));
    let mut items = Vec::new();
    for (path, item) in on_box.items() {
        let old = baseline.get(path);
        let with_change = taken - old.map(TreeSize::of).unwrap_or_default() + TreeSize::of(item);
        if old == Some(item) || with_change.fits(rules) && is_small(item, rules) {
            taken = with_change;
            items.push((path, item));
        } else {
            items.push((path, OVERSIZED));
        }
    }
    items.into_iter().collect()
}

fn is_small(item: ManifestItem<'_>, rules: &Rules) -> bool {
    item.chunks.size() <= rules.max_file_bytes
}

impl TreeSize {
    fn of(item: ManifestItem<'_>) -> Self {
        let mut size = Self {
            bytes: item.chunks.size(),
            ..Self::default()
        };
        match item.kind {
            FileKind::Folder => size.folders = 1,
            _ => size.files = 1,
        }
        size
    }

    fn of_all<'a>(items: impl Iterator<Item = ManifestItem<'a>>) -> Self {
        items.map(Self::of).fold(Self::default(), Add::add)
    }

    fn fits(self, rules: &Rules) -> bool {
        self.bytes <= rules.max_bytes && self.files.max(self.folders) <= rules.max_files
    }
}

impl Add for TreeSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            files: self.files + other.files,
            folders: self.folders + other.folders,
        }
    }
}

impl Sub for TreeSize {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes - other.bytes,
            files: self.files - other.files,
            folders: self.folders - other.folders,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::plain_file;

    /// A path that ends with a slash is a folder, and any other is an empty file.
    fn manifest(paths: &[&'static str]) -> Manifest {
        let items = paths.iter().map(|path| match path.strip_suffix('/') {
            Some(folder) => (folder.as_bytes(), ManifestItem::FOLDER),
            None => (path.as_bytes(), plain_file(&[])),
        });
        items.collect()
    }

    #[test]
    fn on_a_disk_that_folds_case_a_collision_is_refused_and_a_rename_is_taken() {
        let rules = Rules {
            max_files: 10,
            ..Rules::default()
        };
        let on_box = manifest(&["README", "Util/", "Util/a", "util/", "util/a"]);

        let admitted = admit(
            &on_box,
            &manifest(&["Readme", "util/"]),
            &rules,
            NameCase::Folded,
        );
        assert!(admitted.manifest == manifest(&["README", "util/", "util/a"]));
        let refused: Vec<_> = admitted
            .refused
            .iter()
            .map(|item| path::show(&item.path))
            .collect();
        assert_eq!(refused, ["Util", "Util/a"]);

        let admitted = admit(&on_box, &Manifest::default(), &rules, NameCase::Sensitive);
        assert!(admitted.manifest == on_box);
    }
}
