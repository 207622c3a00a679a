//! Marks that delete, rename and change modes, on spare files that the project has from its start.

use std::{collections::BTreeMap, path::Path};

use super::{
    Witness,
    evidence::{Checkout, Differences},
};
use crate::{
    model::Step,
    rig::{Project, tree},
};

/// The project's folder of spare files.
pub(super) const SPARES: &str = "spare";

#[derive(Default)]
pub(super) struct Spares {
    /// How many sets of three files there are, and the files as they began.
    sets: usize,
    at_start: Checkout,
    /// For each rework's tag, the files as it leaves them.
    pub reworks: BTreeMap<String, Differences>,
}

impl Witness<'_> {
    /// Commits spare files to the project, enough for this many reworks. Further ones take the same files again.
    pub fn stock(&self, project: &Project, sets: usize) {
        for set in 0..sets {
            for fate in ["deleted", "old-name", "script"] {
                project.write(format!("{SPARES}/{set}.{fate}"), format!("{set} {fate}\n"));
            }
        }
        project.commit("Add spare files");
        *self.spares.lock() = Spares {
            sets,
            at_start: tree(&project.path.join(SPARES)),
            reworks: BTreeMap::new(),
        };
    }

    /// A mark that also deletes a file, renames another and makes a third executable. It needs [`Witness::stock`].
    pub fn rework(&self, tag: &str) -> Step {
        let mut spares = self.spares.lock();
        assert!(spares.sets > 0, "the project has no spare files");
        let set = spares.reworks.len() % spares.sets;
        let [deleted, old, new, script] =
            ["deleted", "old-name", "new-name", "script"].map(|it| format!("{set}.{it}"));
        let command = format!(
            "(cd {SPARES} && rm -f {deleted} && {{ [ ! -e {old} ] || mv {old} {new}; }} && chmod +x {script})"
        );
        let renamed = spares.at_start[Path::new(&old)].clone();
        let executable = spares.at_start[Path::new(&script)].replace("file", "program");
        let left = [
            (deleted, None),
            (old, None),
            (new, Some(renamed)),
            (script, Some(executable)),
        ];
        spares.reworks.insert(
            tag.into(),
            left.map(|(name, state)| (name.into(), state)).into(),
        );
        self.mark_then(tag, &command)
    }
}
