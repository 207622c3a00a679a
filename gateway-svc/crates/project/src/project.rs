//! One project, as it stood when it was opened.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use gateway_config::{
    Config, expand_home,
    profile::Profile,
    project::{PROJECT_FILE_NAME, ProjectSettings, ProjectTable},
    workspace::SyncRules,
};
use gateway_domain::CallerEnvironment;
use gateway_store::projects::ProjectRecord;

use crate::{
    Error, FileState, SettingSource,
    caller::{filtered, own_caller_environment},
    file::ProjectFile,
    folder::ProjectFolder,
    layers::Layer,
};

/// A project's folder, its `.outrigger.toml`, its record and the user's config, all read once.
#[derive(Clone)]
pub struct Project {
    pub(crate) config: Arc<Config>,
    pub(crate) folder: ProjectFolder,
    /// An error says why the file is unusable.
    pub(crate) file: Result<Option<ProjectFile>, String>,
    /// The same for its `.mcp.json`.
    pub(crate) mcp_file: Result<Option<ProjectFile>, String>,
    pub(crate) record: ProjectRecord,
}

impl Project {
    /// The top of the checkout, or the plain folder.
    pub fn root(&self) -> &Path {
        &self.folder.root
    }

    /// The folder that the project was opened by, which is its root or lies below that.
    pub fn dir(&self) -> PathBuf {
        let dir = self.root().join(&self.folder.working_directory);
        dir.components().collect()
    }

    /// Whether the folder shows that it is meant as a project: it is a checkout, or has settings.
    pub fn is_evident(&self) -> bool {
        let has_settings =
            self.file_state() != FileState::Absent || !self.configured_layers().is_empty();
        has_settings || (self.folder.is_checkout && !self.folder.holds_users_home())
    }

    /// Whether its `.outrigger.toml` is in force.
    pub fn file_state(&self) -> FileState {
        match (&self.file, &self.record.grants.file) {
            (Err(_), _) => FileState::Unusable,
            (Ok(None), _) => FileState::Absent,
            (Ok(Some(_)), None) => FileState::Untrusted,
            (Ok(Some(file)), Some(trusted)) if file.text == *trusted => FileState::Trusted,
            (Ok(Some(_)), Some(_)) => FileState::Changed,
        }
    }

    /// Why its `.outrigger.toml` is unusable, if it is.
    pub fn file_error(&self) -> Option<&str> {
        self.file.as_ref().err().map(String::as_str)
    }

    /// Where a new session runs: `requested`, the project's `profile`, or the configured default.
    pub fn placement(&self, requested: Option<String>) -> Result<String, Error> {
        if let Some(requested) = requested {
            self.config.placement(&requested).map_err(Error::Invalid)?;
            return Ok(requested);
        }
        let mut layers = self.layers().into_iter().rev();
        let Some(chosen) = layers.find_map(|layer| layer.table.profile) else {
            return Ok(self.config.default_placement().into());
        };
        // The config's own tables were checked when it was read, so only the file can be wrong.
        self.config.placement(&chosen).map_err(|choices| {
            Error::Invalid(format!(
                "{PROJECT_FILE_NAME} names the project's profile, but {choices}"
            ))
        })?;
        Ok(chosen)
    }

    /// The profile with this name. `None` for `local`.
    pub fn profile(&self, placement: &str) -> Option<&Profile> {
        self.config.profiles.get(placement)
    }

    /// Which files travel in a new session.
    pub fn sync_rules(&self, placement: &str) -> SyncRules {
        // A local session can move to a box later, so it takes the rules of the profile that it is
        // likeliest to use.
        let likeliest = self.placement(None).unwrap_or_default();
        let profile = self
            .profile(placement)
            .or_else(|| self.profile(&likeliest))
            .or_else(|| self.profile(self.config.default_placement()));
        let rules = profile.map(|profile| profile.sync.clone());

        let layers = self.layers();
        let additions = layers.iter().map(|layer| &layer.table.sync);
        rules.unwrap_or_default().with_project(additions)
    }

    /// Where the user's toolchains are: as the request says, or else as the project's last command
    /// said, or else as the Gateway's own environment says.
    pub fn caller(&self, given: HashMap<String, String>) -> Result<CallerEnvironment, Error> {
        let given = filtered(given)?;
        if !given.variables.is_empty() {
            return Ok(given);
        }
        if !self.record.caller.variables.is_empty() {
            return Ok(self.record.caller.clone());
        }
        filtered(own_caller_environment())
    }

    /// The `.outrigger.toml` that was last trusted, whatever the file holds now.
    pub(crate) fn last_trusted_table(&self) -> Option<ProjectTable> {
        let text = self.record.grants.file.as_ref()?;
        ProjectTable::parse(PROJECT_FILE_NAME.as_ref(), text).ok()
    }

    /// What the project adds to any profile, in order.
    pub(crate) fn layers(&self) -> Vec<Layer> {
        let mut layers = Vec::from_iter(self.mcp_layer());
        layers.extend(self.file_layer());
        layers.extend(self.configured_layers());
        let allowed = ProjectSettings {
            egress: self.record.grants.hosts.clone(),
            ..ProjectSettings::default()
        };
        layers.push(Layer::new(SettingSource::Allowed, allowed));
        layers
    }

    fn file_layer(&self) -> Option<Layer> {
        let table = match self.file_state() {
            FileState::Absent | FileState::Untrusted => return None,
            FileState::Trusted => self.last_trusted_table()?,
            // An edit ends every grant, but must not set free the files that the user kept home.
            FileState::Changed | FileState::Unusable => {
                let mut table = ProjectTable::default();
                table.sync.exclude = self.last_trusted_table()?.sync.exclude;
                table
            }
        };
        Some(Layer {
            source: SettingSource::File,
            table,
            levels_up: self.folder.levels_up_to_root(),
        })
    }

    /// The config's tables for the root, and for folders between it and the working directory.
    fn configured_layers(&self) -> Vec<Layer> {
        let mut layers = Vec::new();
        for (path, table) in &self.config.projects {
            if let Some(levels_up) = self.folder.levels_up_to(&expand_home(path.as_ref())) {
                layers.push(Layer {
                    source: SettingSource::Config,
                    table: table.clone(),
                    levels_up,
                });
            }
        }
        layers.sort_by_key(|layer| std::cmp::Reverse(layer.levels_up));
        layers
    }
}
