//! Warning of what a project needs from outside its folder. None of that is lent, since the
//! repository would then choose what a box sees.

use std::{collections::BTreeMap, fs, path::PathBuf};

use gateway_domain::environment::LentKind;

use super::{LentEntries, Listing, Packages, join, split_name};
use crate::{files, machine::Machine, toolchains::Toolchains};

/// The most links to follow. A project with more has them for its own files.
const MAX_LINKS_CHECKED: usize = 2_000;
/// What may stand next to a relative path in a manifest.
const PATH_DELIMITERS: &str = "\"'<>=:,(){}[]";

/// A sentence for each path outside the project that a manifest or a link leads to.
pub fn warn_of_outside_paths(
    machine: &Machine,
    listing: &Listing,
    project: &[Packages],
    lent: &LentEntries,
    toolchains: &Toolchains<'_>,
) -> Vec<String> {
    let mut users_by_target = BTreeMap::new();
    for packages in project {
        for manifest in packages.manifests() {
            for target in outside_packages(packages, &manifest.path, &manifest.text) {
                users_by_target
                    .entry(target)
                    .or_insert(manifest.path.clone());
            }
        }
    }

    let mut links = listing.links.clone();
    for folder in lent.paths_of(LentKind::Dependencies) {
        links.extend(links_at_top_of(machine, folder));
    }
    for link in links.into_iter().take(MAX_LINKS_CHECKED) {
        let path = machine.workspace.join(&link);
        let Ok(target) = fs::read_link(&path) else {
            continue;
        };
        let target = files::normalize(&path.with_file_name("").join(target));
        if !machine.is_in_workspace(&target) && target.exists() {
            users_by_target.entry(target).or_insert(link);
        }
    }

    let mut warnings = Vec::new();
    for (target, user) in users_by_target {
        let real = target.canonicalize().unwrap_or_else(|_| target.clone());
        if !toolchains.box_has(&real) {
            warnings.push(format!(
                "{user} leads to {}, which is outside the project and is not in the box.",
                machine.show(&target)
            ));
        }
    }
    warnings
}

/// The packages outside the project that a manifest names by a path such as `../lib`.
fn outside_packages(packages: &Packages, manifest: &str, text: &str) -> Vec<PathBuf> {
    if !text.contains("../") {
        return Vec::new();
    }
    let root = packages.path_of("");
    let folder = packages.path_of(split_name(manifest).0);
    let words =
        text.split(|letter: char| letter.is_whitespace() || PATH_DELIMITERS.contains(letter));
    let mut targets: Vec<PathBuf> = words
        .filter(|word| word.starts_with("../"))
        .map(|word| files::normalize(&folder.join(word)))
        .collect();
    targets.retain(|target| {
        let mut names = packages.ecosystem.manifests.iter();
        !target.starts_with(&root) && names.any(|name| target.join(name).is_file())
    });
    targets
}

/// The folder if it is itself a link, and otherwise the links in it, such as those of `npm link`.
fn links_at_top_of(machine: &Machine, folder: &str) -> Vec<String> {
    let absolute = machine.workspace.join(folder);
    if absolute.is_symlink() {
        return vec![folder.to_owned()];
    }
    let entries = fs::read_dir(absolute).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .map(|name| join(folder, &name))
        .collect()
}
