//! `config.toml`: its shape, its defaults and its errors.
//!
//! - [`gateway`]: the `[gateway]`, `[agent]`, `[limits]` and `[timing]` tables.
//! - [`models`]: `[models.NAME]` and `[search]`.
//! - [`mcp`]: the `[mcp.NAME]` tables and `.mcp.json`. [`fetch`]: the `[fetch]` table.
//! - [`profile`]: the `[profiles.NAME]` tables.
//! - [`workspace`]: a profile's `sync` and `checkpoint` tables, and `[publish]`.
//! - [`project`]: what a project adds to a profile, and [`secrets`]: the `[secrets.NAME]` tables.
//! - [`snapshots`]: the `[snapshots]` table.
//! - `live`: the configuration that is in force, and `reload`: keeping that equal to the file.
//! - [`key_source`]: reading the value of a key or a secret.
//! - [`home`]: where the config file and the Gateway's data are.
//! - `error` and `source`: what is wrong with the file, and on which line.

mod error;
pub mod fetch;
pub mod gateway;
pub mod home;
pub mod key_source;
mod live;
pub mod mcp;
pub mod models;
pub mod profile;
pub mod project;
mod reload;
pub mod secrets;
pub mod snapshots;
mod source;
pub mod workspace;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::source::{SourceFile, read_text};
pub use crate::{
    error::{Error, InvalidSetting},
    home::expand_home,
    live::LiveConfig,
    profile::LOCAL,
    reload::{ConfigCheck, ConfigReloader, ConfigStatus},
};

/// The whole config file. Every table may be left out.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The `provider/model` of new sessions. Default: the only model, if there is just one.
    pub default_model: Option<String>,
    /// The profile of new sessions. Default: [`LOCAL`].
    pub default_placement: Option<String>,
    /// The Gateway's addresses, its logging, and whether local commands need approval.
    pub gateway: gateway::GatewayConfig,
    /// Bounds on what an agent does in one turn.
    pub agent: gateway::AgentConfig,
    /// Bounds on what boxes and clients may use of the Gateway.
    pub limits: gateway::Limits,
    /// Deadlines and intervals.
    pub timing: gateway::Timing,
    /// The model providers, by name. Default: none.
    pub models: BTreeMap<String, models::ModelProvider>,
    /// The service behind the `web_search` tool. Default: none.
    pub search: Option<models::SearchConfig>,
    /// The hosts of the `web_fetch` tool.
    pub fetch: fetch::FetchConfig,
    /// The MCP servers of every session, by name. Default: none.
    pub mcp: mcp::McpServers,
    /// The ways to make a box, by name. Default: none.
    pub profiles: BTreeMap<String, profile::Profile>,
    /// How a session's commits are pushed, and how its pull request is opened.
    pub publish: workspace::PublishConfig,
    /// Where each secret's value comes from, by name. Default: none.
    pub secrets: BTreeMap<String, secrets::SecretSource>,
    /// The user's own settings for each project, by its path. Default: none.
    pub projects: BTreeMap<String, project::ProjectTable>,
    /// Bounds on the kept results of set-up commands.
    pub snapshots: snapshots::SnapshotLimits,
    #[serde(skip)]
    source: SourceFile,
}

impl Config {
    /// Reads, parses and validates the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::parse(path, read_text(path)?)
    }

    /// Parses and validates `text`. The path serves only to word errors.
    pub fn parse(path: &Path, text: String) -> Result<Self, Error> {
        let source = SourceFile::new(path, &text);
        let parsed: Self = source.parse()?;
        let config = Self { source, ..parsed };
        config
            .validate()
            .map_err(|invalid| config.locate(invalid))?;
        Ok(config)
    }

    /// Where a new session runs unless it is told otherwise: a profile's name, or [`LOCAL`].
    pub fn default_placement(&self) -> &str {
        self.default_placement.as_deref().unwrap_or(LOCAL)
    }

    /// The profile with this name, or `None` for [`LOCAL`]. The error lists the choices.
    pub fn placement(&self, name: &str) -> Result<Option<&profile::Profile>, String> {
        let profile = self.profiles.get(name);
        if profile.is_some() || name == LOCAL {
            return Ok(profile);
        }

        let mut choices = vec![LOCAL];
        choices.extend(self.profiles.keys().map(String::as_str));
        let choices = choices.join(", ");
        Err(format!(
            "there is no profile {name:?}; use one of: {choices}"
        ))
    }

    /// Every approved `provider/model`.
    pub fn model_references(&self) -> impl Iterator<Item = String> {
        self.models.iter().flat_map(|(name, provider)| {
            provider.models.iter().map(move |id| format!("{name}/{id}"))
        })
    }

    /// The provider and model id of an approved `provider/model`. The error lists the choices.
    pub fn model<'a>(
        &self,
        reference: &'a str,
    ) -> Result<(&models::ModelProvider, &'a str), String> {
        let (name, id) = reference.split_once('/').unwrap_or_default();
        if let Some(provider) = self.models.get(name)
            && provider.approves(id)
        {
            return Ok((provider, id));
        }

        let choices: Vec<_> = self.model_references().collect();
        let fix = if choices.is_empty() {
            "add a [models.NAME] table that lists it".to_owned()
        } else {
            format!("use one of: {}", choices.join(", "))
        };
        Err(format!("{reference:?} is not an approved model; {fix}"))
    }

    /// The folder that holds the config file.
    pub fn folder(&self) -> PathBuf {
        self.source.path.with_file_name("")
    }

    /// The path of every file that holds a key or a secret, with `~` expanded.
    pub fn key_files(&self) -> Vec<PathBuf> {
        let model_files = self
            .models
            .values()
            .flat_map(|provider| &provider.api_key_file);
        let search_file = self.search.iter().flat_map(|search| &search.api_key_file);
        let secret_files = self.secrets.values().flat_map(|source| &source.file);
        model_files
            .chain(search_file)
            .chain(secret_files)
            .map(|file| expand_home(file))
            .collect()
    }

    /// Turns a problem with a key into an error that names the file and the key's line.
    pub fn locate(&self, invalid: InvalidSetting) -> Error {
        self.source.error_at_key(&invalid)
    }

    /// Finds the first value that parses but cannot be used.
    fn validate(&self) -> Result<(), InvalidSetting> {
        self.placement(self.default_placement())
            .map_err(|message| InvalidSetting::new(&["default_placement"], message))?;

        in_table("gateway", self.gateway.validate())?;
        in_table("agent", self.agent.validate())?;
        in_table("limits", self.limits.validate())?;
        in_table("timing", self.timing.validate())?;
        in_table("models", models::validate_all(&self.models))?;
        in_table("fetch", self.fetch.validate())?;
        in_table("mcp", mcp::validate_all(&self.mcp))?;
        in_table("secrets", secrets::validate_all(&self.secrets))?;
        if let Some(search) = &self.search {
            in_table("search", search.validate())?;
        }

        if let Some(reference) = &self.default_model {
            self.model(reference)
                .map_err(|message| InvalidSetting::new(&["default_model"], message))?;
        }

        in_table("projects", project::validate_all(self))?;
        let max_boxes = self.limits.max_workers;
        in_table("profiles", profile::validate_all(&self.profiles, max_boxes))
    }
}

/// Says which top-level table a validation's result is about.
fn in_table(table: &str, result: Result<(), InvalidSetting>) -> Result<(), InvalidSetting> {
    result.map_err(|invalid| invalid.within(&[table]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: &str = "# A no-break\u{a0}space in a comment is harmless.\n\
        [profiles.p]\n\
        provider = 'sandbox'\n\
        setup = '''\nmake \\\n  deps\n'''\n\
        sync.exclude = ['private notes']\n";

    fn parse(text: String) -> Result<profile::Profile, String> {
        let config =
            Config::parse("config.toml".as_ref(), text).map_err(|error| error.to_string())?;
        Ok(config.profiles["p"].clone())
    }

    #[test]
    fn a_file_saved_on_windows_gives_the_same_commands() {
        let saved = parse(format!("\u{feff}{}", PROFILE.replace('\n', "\r\n"))).unwrap();
        assert_eq!(saved.setup.as_deref(), Some("make \\\n  deps\n"));
        assert_eq!(Ok(saved), parse(PROFILE.into()));
    }

    #[test]
    fn what_pasting_brings_in_is_named_with_its_line() {
        let cases = [
            (PROFILE.replace("make ", "make\u{a0}"), ":5: ", "U+00A0"),
            (PROFILE.replace("notes", "notes\u{200b}"), ":8: ", "U+200B"),
            (format!("```toml\n{PROFILE}```"), ":1: ", "code fence"),
        ];
        for (text, line, cause) in cases {
            let error = parse(text).unwrap_err();
            assert!(error.contains(line) && error.contains(cause), "{error}");
        }
        let meant = parse(PROFILE.replace("'private notes'", r#""private\u00a0notes""#)).unwrap();
        assert_eq!(meant.sync.exclude, ["private\u{a0}notes"]);
    }
}
