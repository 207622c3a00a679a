//! The folder that a program belongs to, and what of it can be lent.

use std::path::{Path, PathBuf};

use super::stores::Stores;
use crate::{
    files,
    machine::Machine,
    table::installations::{
        CONDA_MARKER, InstallationKind, PREFIXES, PRIVATE_PARTS, TOOLS, VENV_MARKER,
    },
};

/// A folder that holds a program with all that it needs.
pub struct Installation {
    /// Its top folder.
    pub root: PathBuf,
    /// What to lend in place of the top folder, if that also holds other things.
    parts: Option<&'static [&'static str]>,
}

impl Installation {
    /// The installation of the program at a real path. `None` for a program that stands alone.
    pub fn of_program(machine: &Machine, stores: &Stores, program: &Path) -> Option<Self> {
        if let Some(prefix) = Self::by_marker(machine, program, PREFIXES) {
            return Some(prefix);
        }
        if let Some(root) = stores.installation_holding(program) {
            return Some(Self::whole(root));
        }
        let tool = Self::by_marker(machine, program, TOOLS);
        match (tool, node_package_holding(program)) {
            (Some(tool), _) if tool.parts.is_none() => Some(tool),
            (_, Some(package)) => Some(Self::whole(package)),
            (tool, None) => tool,
        }
    }

    /// An installation that has its folder to itself.
    pub fn whole(root: &Path) -> Self {
        Self {
            root: root.into(),
            parts: None,
        }
    }

    fn by_marker(machine: &Machine, program: &Path, kinds: &[InstallationKind]) -> Option<Self> {
        // The root of the file system has the markers of the system's own tools.
        let folders = program.ancestors().skip(1);
        for folder in folders.filter(|folder| folder.parent().is_some()) {
            let mut kinds = kinds.iter();
            let Some(kind) = kinds.find(|kind| !files::expand(folder, kind.marker).is_empty())
            else {
                continue;
            };
            // `python -m venv .` makes an installation of a whole project.
            let is_project = kind.marker == VENV_MARKER && !is_only_a_venv(folder);
            let is_shared = is_project || !machine.may_lend(folder);
            return Some(Self {
                root: folder.into(),
                parts: is_shared.then_some(kind.parts),
            });
        }
        None
    }

    /// Whether the top folder holds nothing but the installation.
    pub fn is_whole(&self) -> bool {
        self.parts.is_none()
    }

    /// The paths to lend, none of which holds a private part. Some may be links.
    pub fn lendable_paths(&self) -> Vec<PathBuf> {
        let private = self.private_paths();
        let tops = match self.parts {
            Some(parts) => parts
                .iter()
                .flat_map(|part| files::expand(&self.root, part))
                .collect(),
            None => vec![self.root.clone()],
        };
        tops.into_iter()
            .flat_map(|top| split_around(top, &private))
            .collect()
    }

    /// The paths in the installation that stay home.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let patterns = PRIVATE_PARTS.iter();
        patterns
            .flat_map(|pattern| files::expand(&self.root, pattern))
            .collect()
    }

    /// The version of a program in it, as far as names tell.
    pub fn version_of(&self, program: &str) -> Option<String> {
        let package = match program {
            "python3" => "python",
            "node" => "nodejs",
            "cargo" => "rust",
            "java" => "openjdk",
            other => other,
        };
        let records = files::list_names(&self.root.join(CONDA_MARKER));
        let recorded = records.iter().find_map(|record| {
            let rest = record.strip_prefix(package)?.strip_prefix('-')?;
            leading_version(rest)
        });
        if !records.is_empty() || self.root.join(VENV_MARKER).exists() {
            return recorded;
        }
        let name = files::file_name(&self.root);
        version_in(name.rsplit("-go").next().unwrap_or(name))
    }
}

/// The first thing in a name that looks like `1.2` or `1.2.3`.
pub fn version_in(name: &str) -> Option<String> {
    let start = name.find(|letter: char| letter.is_ascii_digit())?;
    leading_version(&name[start..])
}

fn leading_version(text: &str) -> Option<String> {
    let mut pieces = text.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let version = pieces.next()?.trim_end_matches('.');
    version.contains('.').then(|| version.to_owned())
}

fn is_only_a_venv(folder: &Path) -> bool {
    let signs_of_project = [".git", "pyproject.toml", "setup.py", "requirements.txt"];
    !signs_of_project
        .iter()
        .any(|name| folder.join(name).exists())
}

/// The globally installed npm package that holds a path.
fn node_package_holding(path: &Path) -> Option<&Path> {
    let is_package = |folder: &&Path| {
        let mut above = folder.ancestors().skip(1).map(files::file_name);
        let parent = above.next().unwrap_or_default();
        let is_scoped = parent.starts_with('@') && above.next() == Some("node_modules");
        (parent == "node_modules" || is_scoped) && folder.join("package.json").is_file()
    };
    path.ancestors().filter(is_package).last()
}

/// The largest paths that cover `path` without any of the private ones.
fn split_around(path: PathBuf, private: &[PathBuf]) -> Vec<PathBuf> {
    if private.contains(&path) {
        return Vec::new();
    }
    if path.is_symlink() || !private.iter().any(|inner| inner.starts_with(&path)) {
        return vec![path];
    }
    let children = files::list_names(&path).into_iter();
    children
        .flat_map(|name| split_around(path.join(name), private))
        .collect()
}
