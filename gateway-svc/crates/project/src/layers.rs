//! The sources of a project's settings, and what they come to together.

use gateway_config::project::{ProjectSettings, ProjectTable};
use toml::Value;

/// Where a setting comes from. A later source replaces an earlier one's commands, and adds to its
/// lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SettingSource {
    /// The profile.
    Profile,
    /// The trusted `.outrigger.toml`.
    File,
    /// A `[projects."PATH"]` table in the user's config.
    Config,
    /// A proposed set-up that the user accepted.
    Proposal,
    /// Hosts that the user allowed one by one.
    Allowed,
}

/// One setting that is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its dotted name, such as `egress.agent`.
    pub key: String,
    /// Its value, on one line.
    pub value: String,
    /// Where it was set.
    pub source: SettingSource,
}

/// What one source sets.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub source: SettingSource,
    pub table: ProjectTable,
    /// How far above the session's working directory its commands are meant to run.
    pub levels_up: usize,
}

impl Layer {
    /// A layer whose commands run in the working directory.
    pub fn new(source: SettingSource, settings: ProjectSettings) -> Self {
        Self {
            source,
            table: settings.into(),
            levels_up: 0,
        }
    }

    /// The layer's settings, with commands that first go up to the folder that they were written for.
    fn settings(&self) -> ProjectSettings {
        let mut settings = self.table.settings();
        if self.levels_up == 0 {
            return settings;
        }
        // The command's inputs are known only by its own words.
        if settings.setup_inputs.is_none() {
            settings.setup_inputs = settings
                .setup
                .as_deref()
                .and_then(gateway_lending::setup_inputs);
        }
        let up = "../".repeat(self.levels_up);
        for command in [&mut settings.setup, &mut settings.check] {
            if let Some(command) = command
                && !command.trim().is_empty()
            {
                *command = format!("cd {up} || exit; {command}");
            }
        }
        settings
    }
}

/// What the layers come to, each laid over those before it.
pub(crate) fn merged(layers: &[Layer]) -> ProjectSettings {
    let mut settings = ProjectSettings::default();
    for layer in layers {
        settings.merge(&layer.settings());
    }
    settings
}

/// Every setting of the layers that a later one has not replaced.
pub(crate) fn in_force(layers: &[Layer]) -> Vec<Setting> {
    let mut settings: Vec<Setting> = Vec::new();
    for layer in layers {
        if layer.table.setup.is_some() {
            settings.retain(|earlier| earlier.key != "setup_inputs");
        }
        for (key, value) in flatten(&layer.table) {
            let adds_to_earlier = value.is_array() && key != "setup_inputs";
            if !adds_to_earlier {
                settings.retain(|earlier| earlier.key != key);
            }
            settings.push(Setting {
                key,
                value: on_one_line(&value),
                source: layer.source,
            });
        }
    }
    settings
}

/// Each of the table's settings as `key = value`. Unlike the file's own text, these lines cannot
/// hide a setting among comments or far to the right.
pub(crate) fn lines(table: &ProjectTable) -> Vec<String> {
    flatten(table)
        .into_iter()
        .map(|(key, value)| format!("{key} = {}", on_one_line(&value)))
        .collect()
}

/// The table's values by their dotted keys, without the lists that are empty by default.
fn flatten(table: &ProjectTable) -> Vec<(String, Value)> {
    let mut values = Vec::new();
    for (key, value) in toml::Table::try_from(table).expect("a project's table came from TOML") {
        let Value::Table(inner) = value else {
            values.push((key, value));
            continue;
        };
        for (name, value) in inner {
            if value.as_array().is_none_or(|items| !items.is_empty()) {
                values.push((format!("{key}.{name}"), value));
            }
        }
    }
    values
}

/// Writes out line breaks, and whatever else does not show as itself.
fn on_one_line(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(on_one_line).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Table(table) => {
            let pairs: Vec<_> = table
                .iter()
                .map(|(key, value)| format!("{} = {}", key.escape_debug(), on_one_line(value)))
                .collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}
