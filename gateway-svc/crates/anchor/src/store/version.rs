//! A workspace at one moment, in memory.

use outrigger_workspace::{Manifest, PathChange, git::RepoState, table::Table};

use super::record::VersionRecord;
use crate::git::ObjectId;

/// A [`VersionRecord`] with its tables loaded. A clone shares the tables.
#[derive(Clone, Default)]
pub struct Version {
    pub manifest: Manifest,
    /// One for each repository, the top one first. Only a scan fills in their refs.
    pub repos: Vec<RepoState>,
}

impl Version {
    /// The form in which the version is stored and compared.
    pub fn record(&self) -> VersionRecord {
        VersionRecord {
            manifest: self.manifest.chunk_list().clone(),
            repositories: self.repos.iter().map(RepoState::to_proto).collect(),
        }
    }

    /// The indexes and the manifest.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        let indexes = self.repos.iter().map(|repo| repo.index.table());
        indexes.chain([self.manifest.table()])
    }

    /// The commit that is checked out, unless the branch is unborn or there is no repository.
    pub fn head(&self) -> Option<ObjectId> {
        self.repos.first()?.head.clone()
    }

    /// The changes to files and links that lead to another version. Folders are left out.
    pub fn file_changes<'a>(&'a self, to: &'a Self) -> impl Iterator<Item = PathChange<'a>> {
        self.manifest
            .changes(&to.manifest)
            .filter_map(PathChange::without_folders)
    }
}
