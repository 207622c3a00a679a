//! Deciding which of a box's paths the anchor takes. It is pure, and runs before any content is fetched.

use std::collections::HashSet;

use bstr::ByteSlice;
use outrigger_protocol::workspace::Rules;
use outrigger_workspace::{Item, Kind, Manifest, path};

pub(super) struct Admitted {
    /// Safe to write: every path is sound, and lies in folders of the manifest.
    pub manifest: Manifest,
    /// Within the limits but not safe to write, with the reason. Their content is archived.
    pub refused: Vec<(Vec<u8>, &'static str)>,
    /// What the box has, within the limits.
    pub bounded: Manifest,
    /// Over the limits, so still only on the box.
    pub oversized: Vec<Vec<u8>>,
}

/// `folds_case` says that the anchor's disk takes names that differ only in case for the same.
pub(super) fn admit(
    theirs: &Manifest,
    baseline: &Manifest,
    rules: &Rules,
    folds_case: bool,
) -> Admitted {
    let bounded = within_limits(&theirs.filled_from(baseline), baseline, rules);
    let oversized = theirs
        .paths(Kind::Oversized)
        .chain(bounded.paths(Kind::Oversized))
        .map(Vec::from)
        .collect();
    let bounded = bounded.filled_from(baseline);
    let fold = |path: &[u8]| path.to_lowercase();
    let is_old = |path: &[u8]| baseline.get(path).is_some();
    let mut names: HashSet<Vec<u8>> = bounded
        .items()
        .filter(|(path, _)| folds_case && is_old(path))
        .map(|(path, _)| fold(path))
        .collect();
    let mut refused = Vec::new();
    let mut gone = HashSet::new();
    let mut before = baseline.table().rows().peekable();
    let mut last_folder: &[u8] = b"";
    for (path, item) in bounded.items() {
        while before.next_if(|(old, _)| *old < path).is_some() {}
        let is_new = before.peek().is_none_or(|(old, _)| *old != path);
        let folder = path::split(path).0;
        let fault = if let Some(fault) = is_new.then(|| path::fault(path)).flatten() {
            Some(fault)
        } else if folder != last_folder && (gone.contains(folder) || !bounded.is_folder(folder)) {
            Some("it is not inside a folder that was taken")
        } else if item.kind == Kind::Link
            && !(1..=path::MAX_PATH as u64).contains(&item.content.size())
        {
            Some("no link can have that target")
        } else if folds_case && is_new && !names.insert(fold(path)) {
            Some("this disk cannot tell it from another name that differs only in case")
        } else {
            last_folder = folder;
            None
        };
        if let Some(fault) = fault {
            gone.insert(path);
            refused.push((path.to_vec(), fault));
        }
    }
    let manifest = bounded.with(gone.iter().map(|path| (*path, None)));
    Admitted {
        manifest,
        refused,
        oversized,
        bounded: bounded.clone(),
    }
}

/// Marks what is over the limits, whatever the box claims. What the baseline has of a path counts until
/// a change to it is taken, since that is what stays otherwise.
fn within_limits(theirs: &Manifest, baseline: &Manifest, rules: &Rules) -> Manifest {
    let weigh = |item: Item<'_>| {
        [
            item.content.size(),
            (item.kind != Kind::Folder).into(),
            (item.kind == Kind::Folder).into(),
        ]
    };
    let add = |sum: [u64; 3], item| std::array::from_fn(|at| sum[at] + weigh(item)[at]);
    let fits = |sum: [u64; 3]| sum[0] <= rules.max_bytes && sum[1].max(sum[2]) <= rules.max_files;
    let is_small = |item: Item<'_>| item.content.size() <= rules.max_file_bytes;
    if fits(theirs.items().fold([0; 3], |sum, (_, item)| add(sum, item)))
        && theirs.items().all(|(_, item)| is_small(item))
    {
        return theirs.clone();
    }
    let mut sum = theirs
        .items()
        .filter_map(|(path, _)| baseline.get(path))
        .fold([0; 3], add);
    let without = |sum: [u64; 3], item| std::array::from_fn(|at| sum[at] - weigh(item)[at]);
    let judge = |(path, item)| match add(
        baseline.get(path).map_or(sum, |old| without(sum, old)),
        item,
    ) {
        _ if baseline.get(path) == Some(item) => (path, item),
        more if fits(more) && is_small(item) => {
            sum = more;
            (path, item)
        }
        _ => (
            path,
            Item {
                kind: Kind::Oversized,
                ..Item::FOLDER
            },
        ),
    };
    theirs.items().map(judge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(paths: &[&'static str]) -> Manifest {
        let kind = |path: &str| {
            if path.ends_with('/') {
                Kind::Folder
            } else {
                Kind::File
            }
        };
        paths
            .iter()
            .map(|path| {
                (
                    path.trim_end_matches('/').as_bytes(),
                    Item {
                        kind: kind(path),
                        ..Item::FOLDER
                    },
                )
            })
            .collect()
    }

    #[test]
    fn on_a_disk_that_folds_case_a_collision_is_refused_and_a_rename_is_taken() {
        let rules = Rules {
            max_files: 10,
            ..Rules::default()
        };
        let theirs = manifest(&["README", "Util/", "Util/a", "util/", "util/a"]);
        let admitted = admit(&theirs, &manifest(&["Readme", "util/"]), &rules, true);
        assert!(admitted.manifest == manifest(&["README", "util/", "util/a"]));
        assert_eq!(
            admitted
                .refused
                .iter()
                .map(|(path, _)| path::show(path))
                .collect::<Vec<_>>(),
            ["Util", "Util/a"]
        );
        assert!(admit(&theirs, &Manifest::default(), &rules, false).manifest == theirs);
    }
}
