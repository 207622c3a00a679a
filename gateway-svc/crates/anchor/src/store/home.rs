//! Where one anchor's files and rows are.

use std::{
    fs,
    path::{Path, PathBuf},
};

use gateway_store::Store;
use outrigger_protocol::{ids::SessionId, workspace::Rules};
use outrigger_workspace::{IoContext, TreeRoot, git::Repository, walk};
use prost::Message;
use tempfile::TempDir;

use super::record::{AnchorSpec, AnchorState, CheckpointRecord};
use crate::Result;

/// The layout of a session's folder, and the reads of its rows that need no lock.
pub struct AnchorHome {
    pub session: SessionId,
    /// The session's folder, which holds everything below.
    pub folder: PathBuf,
    /// The working files.
    pub tree: PathBuf,
    pub database: Store,
}

/// An anchor's row in the `workspaces` table.
pub struct AnchorRow {
    pub spec: AnchorSpec,
    pub state: AnchorState,
}

impl AnchorHome {
    pub fn new(workspaces: &Path, session: SessionId, database: Store) -> Self {
        let folder = workspaces.join(session.to_string());
        Self {
            session,
            tree: folder.join("tree"),
            folder,
            database,
        }
    }

    /// `None` if the anchor was never created to its end, or has been deleted.
    pub async fn read_row(&self) -> Result<Option<AnchorRow>> {
        let Some((spec, state)) = self.database.workspace(self.session).await? else {
            return Ok(None);
        };
        Ok(Some(AnchorRow {
            spec: AnchorSpec::decode(&spec[..])?,
            state: AnchorState::decode(&state[..])?,
        }))
    }

    /// The checkpoints that are kept, newest first.
    pub async fn checkpoints(&self) -> Result<Vec<CheckpointRecord>> {
        let rows = self.database.checkpoints(self.session).await?;
        rows.iter()
            .map(|row| Ok(CheckpointRecord::decode(&row[..])?))
            .collect()
    }

    /// The repositories that the rules name. Their git directories lie beside the tree.
    pub fn repositories(&self, rules: &Rules) -> Vec<Repository> {
        rules
            .repositories
            .iter()
            .map(|rules| Repository::new(&self.tree, "../git", rules, walk::TransferSide::Gateway))
            .collect()
    }

    /// Opens the tree, and makes it first if it is not there.
    pub fn open_tree(&self) -> Result<TreeRoot> {
        fs::create_dir_all(&self.tree).at("create", &self.tree)?;
        Ok(TreeRoot::open(&self.tree)?)
    }

    /// A folder that goes when it is dropped, or else when the anchor is next loaded.
    pub fn scratch(&self) -> Result<TempDir> {
        let folder = self.scratch_folder();
        fs::create_dir_all(&folder).at("create", &folder)?;
        Ok(TempDir::new_in(&folder).at("create", &folder)?)
    }

    /// Whether the disk takes names that differ only in case for the same.
    pub fn folds_case(&self) -> bool {
        fs::symlink_metadata(self.folder.join("CONTENT")).is_ok()
    }

    /// The chunks of every kept version.
    pub fn content_file(&self) -> PathBuf {
        self.folder.join("content")
    }

    pub fn stat_cache_file(&self) -> PathBuf {
        self.folder.join("seen")
    }

    /// The stat cache of the user's checkout.
    pub fn checkout_cache_file(&self) -> PathBuf {
        self.folder.join("checkout-seen")
    }

    /// Lists the files that were ignored until an adoption changed the ignore rules.
    pub fn leftovers_file(&self) -> PathBuf {
        self.folder.join("leftovers")
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    /// Holds what a box sent and the anchor would not or could not write into the tree.
    pub fn refused_folder(&self) -> PathBuf {
        self.folder.join("refused")
    }

    /// Holds the files that were in an adoption's way.
    pub fn displaced_folder(&self) -> PathBuf {
        self.folder.join("set-aside")
    }

    /// Has an entry for each linked git worktree of the anchor's repository.
    pub fn worktrees_folder(&self) -> PathBuf {
        self.folder.join("git/worktrees")
    }

    /// The folder that holds all sessions' folders.
    pub fn workspaces_folder(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    /// The Gateway's home, which holds the folder of the workspaces.
    pub fn gateway_home(&self) -> Option<&Path> {
        self.folder.ancestors().nth(2)
    }

    /// Holds copies of what applies have replaced. It outlives the session.
    pub fn kept_copies_folder(&self) -> PathBuf {
        self.workspaces_folder().with_file_name("kept")
    }
}
