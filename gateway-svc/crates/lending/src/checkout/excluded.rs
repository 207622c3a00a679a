//! What the user has excluded from the workspace, which is not lent either.

use std::path::{Path, PathBuf};

use outrigger_workspace::pattern::{PatternEffect, Patterns};

use crate::files;

/// The patterns of `sync.exclude`.
pub struct Excluded<'a> {
    root: &'a Path,
    patterns: Patterns,
    /// What the patterns with a path in them match. A bare name is not looked for deep inside a
    /// lent folder, since that would cost a walk through `node_modules`.
    named_paths: Vec<PathBuf>,
}

impl<'a> Excluded<'a> {
    /// Reads the patterns of a checkout.
    pub fn new(root: &'a Path, lines: &[String]) -> Self {
        let mut excluded = Self {
            root,
            patterns: Patterns::parse(lines.join("\n").as_bytes()),
            named_paths: Vec::new(),
        };
        let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
        let mut paths = files::expand_relative(root, root, &lines);
        paths.retain(|path| excluded.covers(&path.to_string_lossy()));
        excluded.named_paths = paths;
        excluded
    }

    /// Whether a path is excluded, or lies in a folder that is.
    pub fn covers(&self, path: &str) -> bool {
        if self.patterns.covers(path.as_bytes()) {
            return true;
        }
        // A pattern that ends in a slash matches only what is known to be a folder.
        let names: Vec<&[u8]> = path.split('/').map(str::as_bytes).collect();
        let effect_on_folder = self.patterns.effect_on(&names, true);
        effect_on_folder == Some(PatternEffect::Select) && self.root.join(path).is_dir()
    }

    /// The excluded paths inside a folder that a pattern names by their path.
    pub fn named_inside(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        let paths = self.named_paths.iter();
        paths.filter(move |path| path.starts_with(folder)).cloned()
    }
}
