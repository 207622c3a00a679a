//! The parts of Cargo's caches that a `Cargo.lock` names.

use std::path::Path;

use super::Selection;
use crate::{files, urls};

/// How many digits of a commit's id name its checkout, at least.
const SHORT_ID_LENGTH: usize = 7;

#[derive(Default)]
struct LockedPackage<'a> {
    name: &'a str,
    version: &'a str,
    /// Empty for a package of the project itself.
    source: &'a str,
}

/// Selects each crate's archive, its unpacked source and its row of the index.
pub fn select_crates(lock: &str, _package: &Path, selection: &mut Selection) {
    let mut registries = selection.names_starting("index", "");
    registries.retain(|registry| !has_credentials(selection, registry));

    for package in locked_packages(lock) {
        let is_named_plainly = package.name.is_ascii() && files::is_plain_name(package.name);
        if package.source.is_empty() || package.source.starts_with("git+") || !is_named_plainly {
            continue;
        }
        let folder = format!("{}-{}", package.name, package.version);
        let row = index_row(package.name);
        let mut is_found = false;
        for registry in &registries {
            // Cargo reads the row of every locked crate, even one that is for another platform and
            // was never downloaded.
            if selection.add(format!("index/{registry}/.cache/{row}")) {
                selection.add(format!("index/{registry}/config.json"));
            }
            if files::is_plain_name(&folder) {
                is_found |= selection.add(format!("cache/{registry}/{folder}.crate"));
                selection.add(format!("src/{registry}/{folder}"));
            }
        }
        selection.count(folder, is_found);
    }
}

/// Selects the database and the checkout of each git dependency.
pub fn select_repositories(lock: &str, _package: &Path, selection: &mut Selection) {
    for package in locked_packages(lock) {
        let source = package.source.strip_prefix("git+").unwrap_or_default();
        let Some((url, commit)) = source.split_once('#') else {
            continue;
        };
        let path = url.split('?').next().unwrap_or(url).trim_end_matches('/');
        let name = path.rsplit('/').next().unwrap_or(path);
        let prefix = format!("{}-", name.trim_end_matches(".git").to_lowercase());

        // A repository counts only if it has the locked commit, so a name alone selects nothing.
        let mut is_found = false;
        for repository in selection.names_starting("checkouts", "") {
            if !repository.to_lowercase().starts_with(&prefix) {
                continue;
            }
            let checkouts = format!("checkouts/{repository}");
            for short_id in selection.names_starting(&checkouts, "") {
                if short_id.len() >= SHORT_ID_LENGTH && commit.starts_with(&short_id) {
                    selection.add(format!("{checkouts}/{short_id}"));
                    is_found |= selection.add(format!("db/{repository}"));
                }
            }
        }
        selection.count(source.to_owned(), is_found);
    }
}

/// Some private registries put the user's token in the URL of their downloads.
fn has_credentials(selection: &Selection, registry: &str) -> bool {
    let path = selection
        .root
        .join("index")
        .join(registry)
        .join("config.json");
    let text = files::read_user_file(&path).unwrap_or_default();
    urls::without_credentials(&text).as_ref() != Some(&text)
}

/// Cargo writes this file itself, one key on a line. Reading lines is many times quicker than
/// parsing it as TOML.
fn locked_packages(lock: &str) -> Vec<LockedPackage<'_>> {
    let mut packages = Vec::new();
    for table in lock.split("[[package]]").skip(1) {
        let mut package = LockedPackage::default();
        for line in table.lines().take_while(|line| !line.starts_with('[')) {
            match line.split_once(" = ") {
                Some(("name", value)) => package.name = value.trim_matches('"'),
                Some(("version", value)) => package.version = value.trim_matches('"'),
                Some(("source", value)) => package.source = value.trim_matches('"'),
                _ => {}
            }
        }
        packages.push(package);
    }
    packages
}

/// The path of a crate in a registry's index. The name must be ASCII.
fn index_row(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    match name.len() {
        length @ 0..=2 => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", &name[..1]),
        _ => format!("{}/{}/{name}", &name[..2], &name[2..4]),
    }
}
