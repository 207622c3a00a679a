//! The settings that a project may add to a profile, from its `.outrigger.toml` or from a
//! `[projects."PATH"]` table.

use std::{collections::BTreeMap, path::Path};

use outrigger_protocol::egress::HostRule;
use serde::{Deserialize, Serialize};

use crate::{
    Config, Error,
    error::{InvalidSetting, require},
    mcp::{self, McpServers},
    models::is_variable_name,
    profile::{EgressHosts, Profile},
    secrets::{SecretNames, SecretSource},
    source::SourceFile,
    workspace::ProjectSyncRules,
};

/// The name of the settings file at the top of a project.
pub const PROJECT_FILE_NAME: &str = ".outrigger.toml";

/// The most that one command, or all of `env`, may hold. Linux takes 128 KiB in one argument.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// What a project's settings change in a box. Each has the meaning of the same key in a [`Profile`].
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSettings {
    /// Replaces the profile's. An empty one means that there is none.
    pub setup: Option<String>,
    /// Replaces the profile's.
    pub setup_inputs: Option<Vec<String>>,
    /// Replaces the profile's. An empty one means that there is none.
    pub check: Option<String>,
    /// Is added to the profile's.
    pub env: BTreeMap<String, String>,
    /// Is added to the profile's.
    pub secrets: SecretNames,
    /// Is added to the profile's.
    pub egress: EgressHosts,
}

/// A `.outrigger.toml`, or a `[projects."PATH"]` table. Every key may be left out.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectTable {
    /// Where the project's new sessions run, in place of `default_placement`.
    pub profile: Option<String>,
    /// As in [`ProjectSettings`].
    pub setup: Option<String>,
    /// As in [`ProjectSettings`].
    pub setup_inputs: Option<Vec<String>>,
    /// As in [`ProjectSettings`].
    pub check: Option<String>,
    /// As in [`ProjectSettings`].
    pub env: BTreeMap<String, String>,
    /// As in [`ProjectSettings`].
    pub secrets: SecretNames,
    /// As in [`ProjectSettings`].
    pub egress: EgressHosts,
    /// Is added to the profile's.
    pub sync: ProjectSyncRules,
    /// Is added to the config's, and replaces any of the same name.
    pub mcp: McpServers,
}

impl ProjectSettings {
    /// Lays the settings of a later source over these.
    pub fn merge(&mut self, later: &Self) {
        if later.setup.is_some() {
            self.setup = later.setup.clone();
            // The earlier inputs are those of the command that has been replaced.
            self.setup_inputs = None;
        }
        if later.setup_inputs.is_some() {
            self.setup_inputs = later.setup_inputs.clone();
        }
        if later.check.is_some() {
            self.check = later.check.clone();
        }
        self.env.extend(later.env.clone());
        add_missing(&mut self.secrets.setup, &later.secrets.setup);
        add_missing(&mut self.secrets.agent, &later.secrets.agent);
        add_missing(&mut self.egress.setup, &later.egress.setup);
        add_missing(&mut self.egress.agent, &later.egress.agent);
    }

    /// Finds the first value that no box could use. Keys are relative to the enclosing table.
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        validate_command("setup", self.setup.as_deref())?;
        validate_command("check", self.check.as_deref())?;
        validate_env(&self.env)?;
        validate_hosts(&["egress", "setup"], &self.egress.setup)?;
        validate_hosts(&["egress", "agent"], &self.egress.agent)?;

        let fix = "list the names of secrets, with letters, digits and _, and never their values";
        let mut names = self.secret_names();
        require(names.all(|name| is_variable_name(name)), "secrets", fix)
    }

    /// The secrets that are named here, and whose source the user's config does not give.
    pub fn unknown_secrets(&self, sources: &BTreeMap<String, SecretSource>) -> Vec<String> {
        let mut unknown: Vec<_> = self.secret_names().cloned().collect();
        unknown.retain(|name| !sources.contains_key(name));
        unknown.sort();
        unknown.dedup();
        unknown
    }

    fn secret_names(&self) -> impl Iterator<Item = &String> {
        self.secrets.setup.iter().chain(&self.secrets.agent)
    }
}

impl ProjectTable {
    /// Parses and validates a `.outrigger.toml`. The path serves only to word errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let source = SourceFile::new(path, text);
        refuse_secret_sources(&source)?;
        refuse_usual_slips(&source)?;
        let table: Self = source.parse()?;
        table
            .validate()
            .and_then(|()| mcp::refuse_commands_on_gateway(&table.mcp))
            .map_err(|invalid| source.error_at_key(&invalid))?;
        Ok(table)
    }

    fn validate(&self) -> Result<(), InvalidSetting> {
        self.settings().validate()?;
        mcp::validate_all(&self.mcp).map_err(|invalid| invalid.within(&["mcp"]))
    }

    /// The keys that a box is made with.
    pub fn settings(&self) -> ProjectSettings {
        ProjectSettings {
            setup: self.setup.clone(),
            setup_inputs: self.setup_inputs.clone(),
            check: self.check.clone(),
            env: self.env.clone(),
            secrets: self.secrets.clone(),
            egress: self.egress.clone(),
        }
    }
}

impl From<ProjectSettings> for ProjectTable {
    fn from(settings: ProjectSettings) -> Self {
        Self {
            profile: None,
            setup: settings.setup,
            setup_inputs: settings.setup_inputs,
            check: settings.check,
            env: settings.env,
            secrets: settings.secrets,
            egress: settings.egress,
            sync: ProjectSyncRules::default(),
            mcp: McpServers::new(),
        }
    }
}

impl Profile {
    /// The profile's own values for the keys that a project may set.
    pub fn project_settings(&self) -> ProjectSettings {
        ProjectSettings {
            setup: self.setup.clone(),
            setup_inputs: self.setup_inputs.clone(),
            check: self.check.clone(),
            env: self.env.clone(),
            secrets: self.secrets.clone(),
            egress: self.egress.clone(),
        }
    }

    /// This profile with a project's settings laid over it.
    pub fn with_project(&self, project: &ProjectSettings) -> Self {
        let mut merged = self.project_settings();
        merged.merge(project);
        Self {
            setup: unless_blank(merged.setup),
            setup_inputs: merged.setup_inputs,
            check: unless_blank(merged.check),
            env: merged.env,
            secrets: merged.secrets,
            egress: merged.egress,
            ..self.clone()
        }
    }
}

/// Validates every `[projects."PATH"]` table.
pub(crate) fn validate_all(config: &Config) -> Result<(), InvalidSetting> {
    for (path, table) in &config.projects {
        let folder = Path::new(path);
        require(
            folder.is_absolute() || folder.starts_with("~"),
            path,
            "name the project by its whole path, starting with / or ~/",
        )?;
        if let Some(profile) = &table.profile {
            config
                .placement(profile)
                .map_err(|message| InvalidSetting::new(&[path, "profile"], message))?;
        }
        table
            .validate()
            .map_err(|invalid| invalid.within(&[path]))?;
    }
    Ok(())
}

/// Gives the reason for what would otherwise be refused as just an unknown key.
fn refuse_secret_sources(source: &SourceFile) -> Result<(), Error> {
    let table: toml::Table = source.parse()?;
    let secrets = table.get("secrets").and_then(toml::Value::as_table);
    let Some((name, _)) = secrets
        .into_iter()
        .flatten()
        .find(|(_, value)| value.is_table())
    else {
        return Ok(());
    };
    let message = "a project may only name secrets, in secrets.setup and secrets.agent; say where \
                   this one comes from in your own config.toml";
    Err(source.error_at_key(&InvalidSetting::new(&["secrets", name], message)))
}

/// Gives the fix for what would otherwise be refused as just a wrong type, or not at all.
fn refuse_usual_slips(source: &SourceFile) -> Result<(), Error> {
    let table: toml::Table = source.parse()?;
    let refuse = |key: &[&str], fix: &str| Err(source.error_at_key(&InvalidSetting::new(key, fix)));
    for key in ["egress", "secrets"] {
        if table.get(key).is_some_and(toml::Value::is_array) {
            return refuse(
                &[key],
                &format!("say which phase the list is for: {key}.setup or {key}.agent"),
            );
        }
    }
    let variables = table.get("env").and_then(toml::Value::as_table);
    for (name, value) in variables.into_iter().flatten() {
        if ["profile", "setup", "setup_inputs", "check"].contains(&name.as_str()) {
            return refuse(&["env", name], "this is a setting, so move it above [env]");
        }
        if !value.is_str() {
            return refuse(&["env", name], "put the value in quotes");
        }
    }
    Ok(())
}

fn validate_command(key: &str, command: Option<&str>) -> Result<(), InvalidSetting> {
    let command = command.unwrap_or_default();
    require(!command.contains('\0'), key, "take out the NUL character")?;
    let fix = format!("it is over {MAX_TEXT_BYTES} bytes; put it in a script, and call that");
    require(command.len() <= MAX_TEXT_BYTES, key, fix)
}

fn validate_env(env: &BTreeMap<String, String>) -> Result<(), InvalidSetting> {
    for (name, value) in env {
        if let Some(fix) = variable_problem(name, value) {
            return Err(InvalidSetting::new(&["env", name], fix));
        }
    }
    let bytes: usize = env
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    let fix = format!("it is over {MAX_TEXT_BYTES} bytes in all; put large values in files");
    require(bytes <= MAX_TEXT_BYTES, "env", fix)
}

fn variable_problem(name: &str, value: &str) -> Option<&'static str> {
    if !is_variable_name(name) || name.starts_with(|first: char| first.is_ascii_digit()) {
        Some("name a variable with letters, digits and _, and do not start with a digit")
    } else if name == "PATH" {
        Some("the box builds its own PATH; add folders with the profile's `path`")
    } else if name == "HOME" {
        Some("the box has a home of its own; leave this out")
    } else if value.contains('\0') {
        Some("take out the NUL character")
    } else {
        None
    }
}

pub(crate) fn validate_hosts(key: &[&str], hosts: &[String]) -> Result<(), InvalidSetting> {
    for host in hosts {
        if let Err(error) = host.parse::<HostRule>() {
            let message = format!("{host:?}: {error}");
            return Err(InvalidSetting::new(key, message));
        }
    }
    Ok(())
}

fn unless_blank(command: Option<String>) -> Option<String> {
    command.filter(|command| !command.trim().is_empty())
}

fn add_missing(list: &mut Vec<String>, more: &[String]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<ProjectTable, String> {
        ProjectTable::parse(PROJECT_FILE_NAME.as_ref(), text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_saved_on_windows_gives_the_same_settings() {
        let text = "setup = '''\nmake \\\n  deps\n'''\n[env]\nMODE = 'test'\n";
        let saved = parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(saved, parse(text));
        assert_eq!(saved.unwrap().setup.unwrap(), "make \\\n  deps\n");
    }

    #[test]
    fn a_bad_setting_is_named_with_its_line_and_its_fix() {
        let cases = [
            ("[secrets.TOKEN]\ncommand = 'cat key'", "your own config"),
            ("secrets.agent = ['not a name']", "never their values"),
            ("egress.agent = ['https://example.com/']", "no scheme"),
            ("env.PATH = '/opt/bin'", "`path`"),
            ("env.'A;B' = '1'", "letters"),
            ("env.A = \"\\u0000\"", "NUL"),
            ("settings.mounts = ['~']", "unknown field"),
            ("setup = 'npm\u{a0}ci'", "U+00A0"),
        ];
        for (line, fix) in cases {
            let error = parse(&format!("check = 'true'\n{line}")).unwrap_err();
            assert!(
                error.contains(".toml:2: ") && error.contains(fix),
                "{error}"
            );
        }
    }

    #[test]
    fn commands_replace_a_profiles_and_lists_add_to_them() {
        let profile: Profile = toml::from_str(
            "provider = 'p'\nsetup = 'a'\nsetup_inputs = ['a.lock']\ncheck = 'a'\n\
             env = { A = '1', B = '1' }\negress.agent = ['a']",
        )
        .unwrap();
        let project = parse("setup = 'b'\ncheck = ''\nenv.B = '2'\negress.agent = ['b', 'a']");
        let expected = parse("setup = 'b'\nenv = { A = '1', B = '2' }\negress.agent = ['a', 'b']");

        let merged = profile.with_project(&project.unwrap().settings());

        assert_eq!(merged.project_settings(), expected.unwrap().settings());
    }

    #[test]
    fn a_usual_slip_is_refused_with_its_fix() {
        let cases = [
            ("egress = ['a.example.com']", "egress.setup or egress.agent"),
            ("env.PORT = 3000", "env.PORT: put the value in quotes"),
            ("[env]\nA = 'b'\nsetup = 'make'", "move it above [env]"),
        ];
        for (text, fix) in cases {
            let error = ProjectTable::parse(PROJECT_FILE_NAME.as_ref(), text).unwrap_err();
            assert!(error.to_string().contains(fix), "{error}");
        }
    }
}
