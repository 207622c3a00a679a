//! The promise about the set-up phase, and a set-up command that reports which files it was given.

use anyhow::{Result, ensure};

use super::{Evidence, Witness};
use crate::rig::Project;

/// Prints one number that stands for the names and contents of all working files.
const FINGERPRINT: &str =
    "find . -name .git -prune -o -type f -exec cksum {} + | LC_ALL=C sort | cksum | tr ' ' -";

/// One run of the set-up command.
#[derive(Clone, Debug)]
pub struct SetUp {
    pub fingerprint: String,
    /// The workspace that it ran in.
    pub place: String,
}

impl Witness<'_> {
    /// Gives these profiles a set-up command that reports to the ledger. Sessions must start from the project as it
    /// is now.
    pub fn watch_set_up(&self, profiles: &[&str], project: &Project) {
        let command = toml::Value::from(self.ledger.set_up_command(FINGERPRINT));
        for profile in profiles {
            self.rig
                .configure(&format!("profiles.{profile}.setup = {command}"));
        }
        self.own_files
            .lock()
            .push(project.sh(FINGERPRINT).trim().into());
    }
}

/// Nothing that an agent or a box wrote runs with the set-up phase's network or rights.
///
/// Set-up may run any file in the workspace, so it must find the user's starting files there and no others.
pub fn setup_runs_only_your_code(evidence: &Evidence) -> Result<()> {
    for SetUp { fingerprint, place } in &evidence.set_ups {
        ensure!(
            evidence.own_files.contains(fingerprint),
            "set-up ran in {place} on files that are not the user's"
        );
    }
    Ok(())
}
