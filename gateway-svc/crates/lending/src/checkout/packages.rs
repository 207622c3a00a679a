//! The folders of a project that belong to each ecosystem.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use super::{Listing, folders_above, split_name};
use crate::{
    files,
    table::{ECOSYSTEMS, Ecosystem},
};

/// The most manifests of one ecosystem that are read, from the top down. More would only add to the
/// warnings and the companions.
const MAX_MANIFESTS_READ: usize = 500;
/// How deep a package may lie to be one that the user is advised about.
const MAX_MAIN_DEPTH: usize = 2;
/// Folders whose packages are material for the project, and not parts of it.
const SIDE_FOLDERS: &[&str] = &[
    ".*",
    "*fixture*",
    "bench*",
    "doc*",
    "example*",
    "fuzz",
    "sample*",
    "template*",
    "test",
    "testdata",
    "tests",
    "third*party",
    "vendor",
];

/// The packages of one ecosystem in a project.
pub struct Packages {
    /// Their row of the table.
    pub ecosystem: &'static Ecosystem,
    /// Their folders. A project with the ecosystem's sources and no manifest has the root alone.
    pub folders: BTreeSet<String>,
    root: PathBuf,
    manifest_paths: Vec<String>,
    manifests: OnceCell<Vec<Manifest>>,
}

/// A manifest that has been read.
pub struct Manifest {
    /// Where it is.
    pub path: String,
    /// What it says.
    pub text: String,
}

impl Packages {
    /// The ecosystems that a project calls for, in the table's order.
    pub fn find_all(root: &Path, listing: &Listing) -> Vec<Self> {
        let mut manifests_by_name: HashMap<&str, Vec<&String>> = HashMap::new();
        let mut is_extension_used: HashMap<&str, bool> = HashMap::new();
        for ecosystem in ECOSYSTEMS {
            manifests_by_name.extend(ecosystem.manifests.iter().map(|name| (*name, Vec::new())));
            is_extension_used.extend(ecosystem.extensions.iter().map(|name| (*name, false)));
        }
        for path in listing.files.iter().chain(&listing.links) {
            let (_, name) = split_name(path);
            if let Some(manifests) = manifests_by_name.get_mut(name) {
                manifests.push(path);
            }
            let (_, extension) = name.rsplit_once('.').unwrap_or_default();
            if let Some(is_used) = is_extension_used.get_mut(extension) {
                *is_used = true;
            }
        }

        let mut found = Vec::new();
        for ecosystem in ECOSYSTEMS {
            let names = ecosystem.manifests.iter();
            let manifests = names.flat_map(|name| &manifests_by_name[name]);
            let manifests: Vec<String> = manifests.map(|path| (*path).clone()).collect();
            let mut extensions = ecosystem.extensions.iter();
            let has_sources = extensions.any(|extension| is_extension_used[extension]);
            if !manifests.is_empty() || has_sources || ecosystem.manifests.is_empty() {
                found.push(Self::new(ecosystem, root, manifests));
            }
        }
        found
    }

    fn new(ecosystem: &'static Ecosystem, root: &Path, mut manifest_paths: Vec<String>) -> Self {
        manifest_paths.sort_by_cached_key(|path| (path.matches('/').count(), path.clone()));
        let folders = manifest_paths.iter().map(|path| split_name(path).0.into());
        let mut folders: BTreeSet<String> = folders.collect();
        if folders.is_empty() {
            folders.insert(String::new());
        }
        Self {
            ecosystem,
            folders,
            root: root.into(),
            manifest_paths,
            manifests: OnceCell::new(),
        }
    }

    /// The absolute path of a folder.
    pub fn path_of(&self, folder: &str) -> PathBuf {
        let mut path = self.root.clone();
        path.extend(Path::new(folder));
        path
    }

    /// The packages that the user is advised about. They have a manifest, and lie near the top.
    pub fn main_folders(&self) -> impl Iterator<Item = &str> {
        let has_manifests = !self.manifest_paths.is_empty();
        let folders = self.folders.iter().map(String::as_str);
        folders.filter(move |folder| has_manifests && is_main_folder(folder))
    }

    /// The innermost package that holds a path.
    pub fn folder_holding<'a>(&self, path: &'a str) -> Option<&'a str> {
        let folders = folders_above(path).map(|(folder, _)| folder);
        folders
            .filter(|folder| self.folders.contains(*folder))
            .last()
    }

    /// Whether a package has a file of this name.
    pub fn has_file(&self, folder: &str, name: &str) -> bool {
        self.path_of(folder).join(name).is_file()
    }

    /// The manifests, which are read at the first call.
    pub fn manifests(&self) -> &[Manifest] {
        self.manifests.get_or_init(|| {
            let paths = self.manifest_paths.iter().take(MAX_MANIFESTS_READ);
            paths.filter_map(|path| self.read_manifest(path)).collect()
        })
    }

    /// Whether any manifest holds a word.
    pub fn mentions(&self, word: &str) -> bool {
        let mut manifests = self.manifests().iter();
        manifests.any(|manifest| manifest.text.contains(word))
    }

    fn read_manifest(&self, path: &str) -> Option<Manifest> {
        Some(Manifest {
            path: path.into(),
            text: files::read_project_file(&self.root.join(path))?,
        })
    }
}

/// Whether a folder lies near the top of the project, and is no example or test data.
pub fn is_main_folder(folder: &str) -> bool {
    let mut names = folder.split('/');
    names.clone().count() <= MAX_MAIN_DEPTH
        && !names.any(|name| files::name_matches_any(SIDE_FOLDERS, name))
}
