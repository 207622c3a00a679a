//! The files of a project that travel, and the paths that git ignores.

use std::{collections::BTreeSet, fs, path::Path, thread};

use outrigger_workspace::{git::Git, parallel};

use super::{folders_above, join, split_name};
use crate::table::installations::VENV_MARKER;

/// The most paths to look at in a plain folder. Manifests lie near the top, which is read first.
const MAX_PLAIN_PATHS: usize = 200_000;

/// Files that only make git keep a folder.
const PLACEHOLDERS: &[&str] = &[".gitignore", ".gitkeep", ".keep"];

/// What is in a project. Names that are not UTF-8 are missing.
#[derive(Default)]
pub struct Listing {
    /// The files that are tracked, or untracked and not ignored. Those of a checkout are sorted.
    pub files: Vec<String>,
    /// The tracked symbolic links.
    pub links: Vec<String>,
    /// The files that are neither tracked nor ignored.
    pub untracked: Vec<String>,
    /// The ignored paths. A folder that is ignored as a whole stands for all that is in it. One
    /// that merely holds nothing else is listed together with its contents.
    pub ignored: BTreeSet<String>,
    /// The folders of installed packages in a plain folder, which travel with the rest of it.
    pub travelling_dependencies: Vec<String>,
}

impl Listing {
    /// Lists a git checkout with its submodules, or a plain folder.
    pub fn read(root: &Path) -> outrigger_workspace::Result<Self> {
        if !root.join(".git").exists() {
            return Ok(Self::of_plain_folder(root));
        }
        let mut listing = Self::default();
        let mut repositories = vec![String::new()];
        while let Some(prefix) = repositories.pop() {
            repositories.extend(listing.add_repository(root, &prefix)?);
        }
        listing.files.sort();
        Ok(listing)
    }

    /// Whether a folder of a checkout holds a file that travels, other than a placeholder.
    pub fn has_files_in(&self, folder: &str) -> bool {
        let start = format!("{folder}/");
        let first = self.files.partition_point(|path| *path < start);
        self.files[first..]
            .iter()
            .take_while(|path| path.starts_with(&start))
            .any(|path| !PLACEHOLDERS.contains(&split_name(path).1))
    }

    /// Whether git ignores a path, or a folder above it.
    pub fn is_ignored(&self, path: &str) -> bool {
        self.ignored.contains(path)
            || folders_above(path).any(|(folder, _)| self.ignored.contains(folder))
    }

    /// Adds one repository, and returns the folders of its submodules that are checked out.
    fn add_repository(
        &mut self,
        root: &Path,
        prefix: &str,
    ) -> outrigger_workspace::Result<Vec<String>> {
        let git = Git::Users(root.join(prefix));
        let list_travelling = git.command("ls-files -z -t --stage --others --exclude-standard");
        let list_ignored =
            git.command("ls-files -z --others --ignored --exclude-standard --directory");
        let (travelling, ignored) = thread::scope(|scope| {
            let ignored = scope.spawn(|| list_ignored.output());
            (list_travelling.output(), parallel::join(ignored))
        });

        for path in records(&ignored?) {
            let path = join(prefix, path.trim_end_matches('/'));
            self.ignored.insert(path);
        }

        let mut submodules = BTreeSet::new();
        for record in records(&travelling?) {
            if let Some(path) = record.strip_prefix("? ") {
                self.untracked.push(join(prefix, path));
                self.files.push(join(prefix, path));
                continue;
            }
            // A tracked path comes after its tag, mode, id and stage.
            let Some((details, path)) = record.split_once('\t') else {
                continue;
            };
            let path = join(prefix, path);
            match details.split(' ').nth(1) {
                Some("120000") => self.links.push(path),
                Some("160000") if is_checked_out(&root.join(&path)) => {
                    submodules.insert(path);
                }
                _ => self.files.push(path),
            }
        }
        Ok(submodules.into_iter().collect())
    }

    /// Everything in a plain folder travels, so nothing in it is ignored and nothing is lent.
    fn of_plain_folder(root: &Path) -> Self {
        let mut listing = Self::default();
        let mut folders = vec![String::new()];
        let mut next = 0;
        while next < folders.len() && folders.len() + listing.files.len() < MAX_PLAIN_PATHS {
            let subfolders = listing.add_plain_folder(root, &folders[next]);
            folders.extend(subfolders);
            next += 1;
        }
        listing
    }

    /// Adds the files of one folder, and returns the folders in it that may hold packages.
    fn add_plain_folder(&mut self, root: &Path, folder: &str) -> Vec<String> {
        let mut subfolders = Vec::new();
        let entries = fs::read_dir(root.join(folder)).into_iter().flatten();
        for entry in entries.flatten() {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
                continue;
            };
            let path = join(folder, &name);
            if kind.is_symlink() {
                self.links.push(path);
            } else if !kind.is_dir() {
                self.files.push(path);
            } else if name == "node_modules" || entry.path().join(VENV_MARKER).exists() {
                self.travelling_dependencies.push(path);
            } else if !name.starts_with('.') {
                subfolders.push(path);
            }
        }
        subfolders
    }
}

fn is_checked_out(submodule: &Path) -> bool {
    !submodule.is_symlink() && submodule.join(".git").exists()
}

fn records(output: &[u8]) -> impl Iterator<Item = &str> {
    let records = output.split(|&byte| byte == 0);
    records
        .filter(|record| !record.is_empty())
        .filter_map(|record| str::from_utf8(record).ok())
}
