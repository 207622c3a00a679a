//! What is recorded about writes to the user's folder, so that they can be finished or taken back.
//!
//! A step is recorded, with the content of both its sides, before its first file is written. It is struck off after
//! its last. While one is unfinished, every plan starts from the folder as it was before that step, and then writes
//! only what still differs. So an apply finishes an interrupted run, and an undo takes it back.

use outrigger_workspace::{Change, Item, Manifest, Source};

use crate::{Result, record::Step, work::Work};

/// A [`Step`] with its manifests in memory.
pub struct LoadedStep {
    pub before: Manifest,
    pub after: Manifest,
}

impl Work {
    pub(super) fn load_step(&self, step: &Step) -> Result<LoadedStep> {
        Ok(LoadedStep {
            before: self.manifest(&step.before)?,
            after: self.manifest(&step.after)?,
        })
    }

    /// Stores both sides of some changes. They are durable with the next commit.
    pub(super) fn store_step(&self, changes: &[Change<'_>], source: &dyn Source) -> Result<Step> {
        let before: Manifest = changes
            .iter()
            .filter_map(|change| Some((change.path, change.from?)))
            .collect();
        let after: Manifest = changes
            .iter()
            .filter_map(|change| Some((change.path, change.to?)))
            .collect();
        Ok(Step {
            before: self.store_manifest(&before, source)?,
            after: self.store_manifest(&after, source)?,
        })
    }

    pub(super) fn store_manifest(
        &self,
        manifest: &Manifest,
        source: &dyn Source,
    ) -> Result<bytes::Bytes> {
        self.content
            .copy_from(source, manifest.pieces().filter(|piece| !self.has(piece)))?;
        Ok(self.content.put(manifest.table())?)
    }
}

impl LoadedStep {
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.before.changes(&self.after)
    }
}

/// The folder as it would be without the unfinished steps. A file that was edited since stays as it is.
pub fn without(unfinished: &[LoadedStep], actual: &Manifest) -> Manifest {
    unfinished
        .iter()
        .rev()
        .fold(actual.clone(), |folder, step| {
            let written = step
                .changes()
                .filter(|change| was_written(change, folder.get(change.path)));
            folder.with(written.map(|change| (change.path, change.from)))
        })
}

fn was_written(change: &Change<'_>, found: Option<Item<'_>>) -> bool {
    let is_folder = |side| side == Some(Item::FOLDER);
    // Between a file and a folder, the path is empty for a moment.
    found == change.to || found.is_none() && is_folder(change.from) != is_folder(change.to)
}
