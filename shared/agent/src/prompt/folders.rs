//! The instructions of the folders that the prompt does not cover. The model gets each when it first
//! reads or changes a file there.

use std::{
    collections::BTreeSet,
    iter,
    path::{Component, Path, PathBuf},
};

use outrigger_protocol::worker::FolderInstructions;

use super::instructions::{Instructions, normalize};
use crate::{
    files::WorkspaceFiles,
    mask::Secrets,
    workplace::{MachineKind, Workplace},
};

/// The instructions in these are a dependency's, and not the project's.
const FOREIGN_FOLDERS: [&str; 5] = ["node_modules", "vendor", "site-packages", ".venv", ".git"];
/// The Gateway's limits on one result.
const MAX_FOLDERS: usize = 16;
const MAX_FOLDER_BYTES: usize = 256;
/// Of all the folders of one result together.
const MAX_TEXT_BYTES: usize = 200_000;

/// Finds the instructions that apply to a file.
pub struct InstructionFinder {
    /// Confined even on a box, so that a result is the same wherever the loop runs.
    files: WorkspaceFiles,
    root: PathBuf,
    working_directory: PathBuf,
    secrets: Secrets,
}

impl InstructionFinder {
    pub fn new(workplace: &Workplace) -> Self {
        let Workplace {
            root,
            working_directory,
            ..
        } = workplace;
        Self {
            files: WorkspaceFiles::new(root, working_directory, MachineKind::Gateway),
            root: root.clone(),
            working_directory: normalize(working_directory),
            secrets: workplace.secrets.clone(),
        }
    }

    /// The instructions of the folders that hold these files, outermost first. It blocks.
    pub fn for_files(&self, paths: &[String]) -> Vec<FolderInstructions> {
        let folders: BTreeSet<_> = paths
            .iter()
            .flat_map(|path| self.folders_of(path))
            .collect();
        let mut found = Vec::new();
        let mut room = MAX_TEXT_BYTES;
        for folder in folders {
            let mut instructions = Instructions::default();
            instructions.add_folder(&self.files, &self.seen_from_working_directory(&folder));
            let mut text = instructions.text;
            self.secrets.mask(&mut text);
            let folder = folder.to_string_lossy().into_owned();
            let fits =
                found.len() < MAX_FOLDERS && folder.len() <= MAX_FOLDER_BYTES && text.len() <= room;
            if fits && !text.is_empty() {
                room -= text.len();
                found.push(FolderInstructions { folder, text });
            }
        }
        found
    }

    /// The folders above a file that the prompt does not cover, relative to the root.
    fn folders_of(&self, path: &str) -> Vec<PathBuf> {
        let whole = normalize(&self.root.join(&self.working_directory).join(path));
        let Ok(file) = whole.strip_prefix(&self.root) else {
            return Vec::new();
        };
        let is_foreign = |folder: &Path| {
            folder
                .iter()
                .any(|name| FOREIGN_FOLDERS.iter().any(|foreign| name == *foreign))
        };
        let folders = file.ancestors().skip(1);
        folders
            .filter(|folder| !self.working_directory.starts_with(folder) && !is_foreign(folder))
            .map(PathBuf::from)
            .collect()
    }

    fn seen_from_working_directory(&self, folder: &Path) -> PathBuf {
        let pairs = iter::zip(folder, &self.working_directory);
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let way_up = self
            .working_directory
            .components()
            .skip(shared)
            .map(|_| Component::ParentDir);
        way_up.chain(folder.components().skip(shared)).collect()
    }
}
