//! Lending from download caches. A cache holds other projects' code, so a project gets only the
//! packages that its lock files name, unless the user has trusted it with the whole cache.
//!
//! `cargo`, `node`, `go` and `jvm` each read one ecosystem's lock files.

pub mod cargo;
pub mod go;
pub mod jvm;
pub mod node;

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use gateway_domain::environment::{LentFiles, LentKind};

use crate::{checkout::Packages, files, machine::Machine, table::Cache, toolchains::Toolchains};

/// The most lock files that are read for one cache. Test data can hold thousands.
const MAX_LOCK_FILES: usize = 100;

/// The paths of one cache that lock files name.
pub struct Selection {
    root: PathBuf,
    entries: BTreeSet<String>,
    /// One name for each package that was found.
    packages: BTreeSet<String>,
    /// Whether the lock file being read names a package that a build needs and the cache lacks.
    is_incomplete: bool,
    listings: HashMap<String, Vec<String>>,
}

impl Selection {
    fn new(root: PathBuf) -> Self {
        Self {
            root,
            entries: BTreeSet::new(),
            packages: BTreeSet::new(),
            is_incomplete: false,
            listings: HashMap::new(),
        }
    }

    /// Selects a path of the cache, and returns whether it exists. The path is made from a lock
    /// file's text, so one that could lead elsewhere is refused.
    fn add(&mut self, entry: String) -> bool {
        if self.entries.contains(&entry) {
            return true;
        }
        let is_safe = entry.split('/').all(files::is_plain_name);
        is_safe && files::is_present(&self.root.join(&entry)) && self.entries.insert(entry)
    }

    /// Counts a package as found or as missing.
    fn count(&mut self, package: String, is_found: bool) {
        if is_found {
            self.packages.insert(package);
        } else {
            self.is_incomplete = true;
        }
    }

    /// The names in a folder of the cache that start with `prefix`.
    fn names_starting(&mut self, folder: &str, prefix: &str) -> Vec<String> {
        let names = self
            .listings
            .entry(folder.to_owned())
            .or_insert_with(|| files::list_names(&self.root.join(folder)));
        let start = names.partition_point(|name| name.as_str() < prefix);
        let matching = names[start..].iter();
        matching
            .take_while(|name| name.starts_with(prefix))
            .cloned()
            .collect()
    }
}

/// What a project gets from all of the caches.
#[derive(Default)]
pub struct CacheLoans {
    /// The paths to lend.
    pub copies: Vec<LentFiles>,
    /// A phrase for each of them.
    pub summary: Vec<String>,
    /// The caches that would be lent whole if the user trusted the project with them.
    pub needs_trust: Vec<PathBuf>,
    /// The lock files that name a package which a build needs and a cache lacks.
    pub incomplete_locks: BTreeSet<PathBuf>,
}

impl CacheLoans {
    /// Looks in each cache of the project's ecosystems.
    pub fn find(
        machine: &Machine,
        project: &[Packages],
        trusted_caches: &[PathBuf],
        toolchains: &mut Toolchains<'_>,
    ) -> Self {
        let mut loans = Self::default();
        for packages in project {
            for cache in packages.ecosystem.caches {
                let Some(place) = machine.place(cache.place) else {
                    continue;
                };
                let root = place.canonicalize().unwrap_or_else(|_| place.clone());
                let count_before = loans.copies.len();
                if machine.may_lend(&root) {
                    loans.add_cache(machine, packages, cache, root, trusted_caches);
                }
                if loans.copies.len() > count_before {
                    toolchains.follow(&place);
                }
            }
        }
        loans
    }

    fn add_cache(
        &mut self,
        machine: &Machine,
        packages: &Packages,
        cache: &Cache,
        root: PathBuf,
        trusted_caches: &[PathBuf],
    ) {
        let mut selection = Selection::new(root.clone());
        let has_lock = self.select_by_locks(packages, cache, &mut selection);
        let mut entries: Vec<PathBuf> = selection.entries.iter().map(PathBuf::from).collect();
        let mut phrase = format!("{} ({})", cache.contents, selection.packages.len());

        if !has_lock && packages.main_folders().next().is_some() {
            entries = files::expand_relative(&root, &root, cache.whole);
            phrase = format!("all {}", cache.contents);
            if !entries.is_empty() && !trusted_caches.contains(&root) {
                self.needs_trust.push(root);
                return;
            }
        } else if selection.packages.is_empty() {
            return;
        }
        if entries.is_empty() {
            return;
        }

        let mut left_out = files::expand_relative(&root, &root, cache.left_out);
        left_out.retain(|path| entries.iter().any(|entry| path.starts_with(entry)));
        self.summary
            .push(format!("{phrase} from {}", machine.show(&root)));
        self.copies.push(LentFiles {
            kind: LentKind::Packages,
            root,
            entries,
            left_out,
        });
    }

    /// Returns whether the project has a lock file for the cache.
    fn select_by_locks(
        &mut self,
        packages: &Packages,
        cache: &Cache,
        selection: &mut Selection,
    ) -> bool {
        let Some(lock) = &cache.lock else {
            return false;
        };
        let mut folders: Vec<&String> = packages.folders.iter().collect();
        folders.sort_by_key(|folder| Path::new(folder).components().count());
        let mut read_count = 0;
        for folder in folders {
            let folder = packages.path_of(folder);
            let path = folder.join(lock.file);
            let Some(text) = files::read_project_file(&path) else {
                continue;
            };
            selection.is_incomplete = false;
            (lock.select)(&text, &folder, selection);
            if selection.is_incomplete {
                self.incomplete_locks.insert(path);
            }
            read_count += 1;
            if read_count == MAX_LOCK_FILES {
                break;
            }
        }
        read_count > 0
    }
}
