//! The settings that a project may add to a profile.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    profile::{EgressHosts, Profile},
    secrets::SecretNames,
};

/// A project's settings. Each has the meaning of the same key in a [`Profile`].
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSettings {
    /// Replaces the profile's.
    pub setup: Option<String>,
    /// Replaces the profile's.
    pub setup_inputs: Option<Vec<String>>,
    /// Replaces the profile's.
    pub check: Option<String>,
    /// Is added to the profile's.
    pub env: BTreeMap<String, String>,
    /// Is added to the profile's.
    pub secrets: SecretNames,
    /// Is added to the profile's.
    pub egress: EgressHosts,
}

impl Profile {
    /// This profile with a project's settings laid over it.
    pub fn with_project(&self, project: &ProjectSettings) -> Self {
        let mut merged = self.clone();
        if project.setup.is_some() {
            merged.setup = project.setup.clone();
            // The profile's inputs are those of the command that has been replaced.
            merged.setup_inputs = None;
        }
        merged.setup_inputs = project.setup_inputs.clone().or(merged.setup_inputs);
        merged.check = project.check.clone().or(merged.check);
        merged.env.extend(project.env.clone());
        add_missing(&mut merged.secrets.setup, &project.secrets.setup);
        add_missing(&mut merged.secrets.agent, &project.secrets.agent);
        add_missing(&mut merged.egress.setup, &project.egress.setup);
        add_missing(&mut merged.egress.agent, &project.egress.agent);
        merged
    }
}

fn add_missing(list: &mut Vec<String>, more: &[String]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
