//! The parts of Go's module cache that a `go.sum` names.

use std::{collections::HashSet, path::Path};

use super::Selection;
use crate::files;

/// Selects each module's source and its records. The clones under `cache/vcs` stay home.
pub fn select_modules(lock: &str, package: &Path, selection: &mut Selection) {
    let manifest = files::read_project_file(&package.join("go.mod")).unwrap_or_default();
    let direct = direct_requirements(&manifest);

    for line in lock.lines() {
        let mut words = line.split_whitespace();
        let (Some(module), Some(listed_version)) = (words.next(), words.next()) else {
            continue;
        };
        let version = listed_version.trim_end_matches("/go.mod");
        if !files::is_plain_name(version) || module.starts_with("cache/") {
            continue;
        }
        let records = escape(&format!("cache/download/{module}/@v/{version}"));
        selection.add(format!("{records}.mod"));
        if version != listed_version {
            continue;
        }

        for extension in ["info", "zip", "ziphash"] {
            selection.add(format!("{records}.{extension}"));
        }
        let source = escape(&format!("{module}@{version}"));
        let is_found = selection.add(source.clone());
        // The file also lists what the tests of dependencies import, which no build downloads.
        if is_found || direct.contains(&(module, version)) {
            selection.count(source, is_found);
        }
    }
}

fn direct_requirements(manifest: &str) -> HashSet<(&str, &str)> {
    let lines = manifest
        .lines()
        .filter(|line| !line.contains("// indirect"));
    lines
        .filter_map(|line| {
            let mut words = line
                .split_whitespace()
                .skip_while(|word| *word == "require");
            Some((words.next()?, words.next()?))
        })
        .collect()
}

/// Go writes a capital letter in the cache as `!` and the small letter.
fn escape(path: &str) -> String {
    let mut escaped = String::new();
    for letter in path.chars() {
        if letter.is_ascii_uppercase() {
            escaped.push('!');
        }
        escaped.push(letter.to_ascii_lowercase());
    }
    escaped
}
