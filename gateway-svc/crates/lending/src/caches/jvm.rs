//! The copy of Maven or Gradle that a project's wrapper script has downloaded.

use std::path::Path;

use super::Selection;
use crate::files;

/// Selects the distribution that the wrapper's properties name.
pub fn select_distribution(properties: &str, _package: &Path, selection: &mut Selection) {
    let mut pairs = properties.lines().filter_map(|line| line.split_once('='));
    let Some((_, url)) = pairs.find(|(key, _)| key.trim() == "distributionUrl") else {
        return;
    };
    let archive = url.trim().rsplit('/').next().unwrap_or_default();
    let name = archive.trim_end_matches(".zip");
    if !files::is_plain_name(name) {
        return;
    }
    // Newer wrappers of Maven leave the `-bin` out.
    let has_full_name = selection.add(name.into());
    let has_short_name = selection.add(name.trim_end_matches("-bin").into());
    selection.count(name.into(), has_full_name || has_short_name);
}
