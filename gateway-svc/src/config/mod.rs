//! `config.toml`: its shape, its defaults and its errors.

pub mod gateway;
pub mod home;
pub mod models;
pub mod profile;
pub mod workspace;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::de::{DeTable, DeValue};

/// The placement that is the Gateway itself. No profile may take this name.
pub const LOCAL: &str = "local";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub default_model: Option<String>,
    pub default_placement: Option<String>,
    pub gateway: gateway::Gateway,
    pub agent: gateway::Agent,
    pub limits: gateway::Limits,
    pub timing: gateway::Timing,
    pub models: BTreeMap<String, models::ModelProvider>,
    pub search: Option<models::Search>,
    pub profiles: BTreeMap<String, profile::Profile>,
    pub publish: workspace::Publish,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    text: String,
}

/// A value that parses but cannot be used.
#[derive(Debug)]
pub struct Invalid {
    /// The key's path from the top of the file. The nearest part that exists gives the line.
    pub key: Vec<String>,
    /// The cause and the fix.
    pub message: String,
}

impl Invalid {
    pub fn new(key: &[&str], message: impl Into<String>) -> Self {
        Self { key: key.iter().map(|&part| part.to_owned()).collect(), message: message.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {}; run `gateway-svc init` to make it", path.display())]
    Missing { path: PathBuf },
    #[error("cannot read {}, which must be UTF-8 text", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}:{line}: {message}", path.display())]
    Bad { path: PathBuf, line: usize, message: String },
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|source| match source.kind() {
            io::ErrorKind::NotFound => Error::Missing { path: path.into() },
            _ => Error::Read { path: path.into(), source },
        })?;
        Self::parse(path, text)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, Error> {
        let parsed: Self = toml::from_str(&text)
            .map_err(|error| bad(path, &text, error.span().unwrap_or_default().start, error.message().into()))?;
        let config = Self { path: path.into(), text, ..parsed };
        config.check().map_err(|invalid| config.locate(invalid))?;
        Ok(config)
    }

    pub fn default_placement(&self) -> &str {
        self.default_placement.as_deref().unwrap_or(LOCAL)
    }

    /// The profile with this name, or `None` for `local`. The error lists the choices.
    pub fn placement(&self, name: &str) -> Result<Option<&profile::Profile>, String> {
        match self.profiles.get(name) {
            None if name != LOCAL => {
                let known: Vec<_> = std::iter::once(LOCAL).chain(self.profiles.keys().map(String::as_str)).collect();
                Err(format!("there is no profile {name:?}; use one of: {}", known.join(", ")))
            }
            profile => Ok(profile),
        }
    }

    pub fn key_files(&self) -> Vec<PathBuf> {
        let of_models = self.models.values().flat_map(|provider| &provider.api_key_file);
        let of_search = self.search.iter().flat_map(|search| &search.api_key_file);
        of_models.chain(of_search).map(|file| expand_home(file)).collect()
    }

    /// Gives a problem its file and line.
    pub fn locate(&self, invalid: Invalid) -> Error {
        let root = DeTable::parse(&self.text).ok();
        let mut table = root.as_ref().map(|root| root.get_ref());
        let mut offset = 0;
        for part in &invalid.key {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(part.as_str())) else { break };
            offset = key.span().start;
            table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
        }
        bad(&self.path, &self.text, offset, format!("{}: {}", invalid.key.join("."), invalid.message))
    }

    fn check(&self) -> Result<(), Invalid> {
        self.placement(self.default_placement()).map_err(|message| Invalid::new(&["default_placement"], message))?;
        gateway::check(self)?;
        models::check(self)?;
        profile::check(self)
    }
}

fn bad(path: &Path, text: &str, offset: usize, mut message: String) -> Error {
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    // Pasting from a web page brings these in, and they look like the right characters.
    let pasted = |c: &char| matches!(c, '\u{a0}' | '\u{200b}' | '\u{2018}'..='\u{201d}');
    if let Some(odd) = text.lines().nth(line - 1).and_then(|line| line.chars().find(pasted)) {
        message += &format!(" (the line holds U+{:04X}; retype its spaces and quotes)", u32::from(odd));
    }
    Error::Bad { path: path.into(), line, message }
}

/// Expands a leading `~`, as a shell would have.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
