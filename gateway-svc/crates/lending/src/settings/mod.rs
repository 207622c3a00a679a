//! The user's settings of their tools. The files themselves never reach a box, since credentials
//! are kept in them. A box gets new files, made from the keys that the table lists.
//!
//! `lines`, `toml_keys` and `maven` each filter one format.

mod lines;
mod maven;
mod toml_keys;

use std::collections::{BTreeMap, BTreeSet};

use gateway_domain::environment::MadeFile;

use crate::{
    checkout::Packages,
    files,
    machine::Machine,
    table::{REGISTRY_VARIABLES, SettingsFile, SettingsFormat},
    urls,
};

/// The most text of one made file. A loan is stored with its box, and passed to it.
const MAX_MADE_FILE_BYTES: usize = 64 << 10;

/// What the user's settings give to a box.
#[derive(Default)]
pub struct ToolSettings {
    /// The files to make.
    pub files: Vec<MadeFile>,
    /// The registries that the settings name.
    pub hosts: BTreeSet<String>,
    /// The same, as the variables that would lead the tools to them.
    pub registry_variables: BTreeMap<&'static str, String>,
}

/// The values that one file's filter has kept.
#[derive(Default)]
struct KeptValues {
    pairs: Vec<(String, String)>,
    hosts: Vec<String>,
}

impl KeptValues {
    /// The value as the box may have it. `None` if it cannot be made safe.
    fn keep(&mut self, key: &str, value: &str) -> Option<String> {
        self.hosts.extend(urls::hosts_in(value));
        self.pairs.push((key.into(), value.into()));
        without_secrets(value)
    }
}

fn without_secrets(value: &str) -> Option<String> {
    // A reference to a variable is how a file takes a token from the environment.
    let has_variable = value.replace("${user.home}", "").contains("${");
    if has_variable {
        return None;
    }
    urls::without_credentials(value)
}

impl ToolSettings {
    /// Reads the settings of the project's ecosystems, and tells `machine` of the places that they
    /// move.
    pub fn read(machine: &mut Machine, project: &[Packages]) -> Self {
        let mut settings = Self::default();
        for file in project
            .iter()
            .flat_map(|packages| packages.ecosystem.settings)
        {
            settings.add(machine, file);
        }
        settings
    }

    fn add(&mut self, machine: &mut Machine, file: &SettingsFile) {
        let Some(path) = machine.place(file.place) else {
            return;
        };
        let Some(text) = files::read_user_file(&path) else {
            return;
        };
        let mut kept = KeptValues::default();
        let text = match file.format {
            SettingsFormat::Lines => lines::filter(&text, file.keys, &mut kept),
            SettingsFormat::MavenXml => maven::filter(&text, file.keys, &mut kept),
            SettingsFormat::Toml => {
                toml_keys::filter(&text, file.keys, &machine.workspace, &mut kept)
            }
        };

        for (key, variable) in file.moved_places {
            if let Some((_, value)) = kept.pairs.iter().rfind(|(known, _)| known == key) {
                machine.move_place(variable, value);
            }
        }
        for (key, variable) in REGISTRY_VARIABLES {
            let found = kept.pairs.iter().rfind(|(known, _)| known == key);
            if let Some(value) = found.and_then(|(_, value)| without_secrets(value)) {
                self.registry_variables.insert(variable, value);
            }
        }
        self.hosts.extend(kept.hosts);
        let is_useful = !text.is_empty() && text.len() <= MAX_MADE_FILE_BYTES;
        if is_useful && !machine.is_in_workspace(&path) {
            self.files.push(MadeFile { path, text });
        }
    }
}
