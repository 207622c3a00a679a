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
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// The placement that is the Gateway itself. No profile may take this name.
pub const LOCAL: &str = "local";
/// Pasting from a web page brings these in. They look like a space or like nothing, and work as neither.
const FALSE_SPACES: [char; 3] = ['\u{a0}', '\u{200b}', '\u{202f}'];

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
        Self {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            message: message.into(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {}; run `gateway-svc init` to make it", path.display())]
    Missing { path: PathBuf },
    #[error("cannot read {}, which must be UTF-8 text", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}:{line}: {message}", path.display())]
    Bad {
        path: PathBuf,
        line: usize,
        message: String,
    },
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|source| match source.kind() {
            io::ErrorKind::NotFound => Error::Missing { path: path.into() },
            _ => Error::Read {
                path: path.into(),
                source,
            },
        })?;
        Self::parse(path, text)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, Error> {
        // A multi-line string would keep the CR, which a shell takes as part of a word.
        let text = text.replace("\r\n", "\n");
        let parsed: Self = toml::from_str(&text).map_err(|error| {
            bad(
                path,
                &text,
                error.span().unwrap_or_default().start,
                error.message().into(),
            )
        })?;
        refuse_false_spaces(path, &text)?;
        let config = Self {
            path: path.into(),
            text,
            ..parsed
        };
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
                let known: Vec<_> = std::iter::once(LOCAL)
                    .chain(self.profiles.keys().map(String::as_str))
                    .collect();
                Err(format!(
                    "there is no profile {name:?}; use one of: {}",
                    known.join(", ")
                ))
            }
            profile => Ok(profile),
        }
    }

    pub fn key_files(&self) -> Vec<PathBuf> {
        let of_models = self
            .models
            .values()
            .flat_map(|provider| &provider.api_key_file);
        let of_search = self.search.iter().flat_map(|search| &search.api_key_file);
        of_models
            .chain(of_search)
            .map(|file| expand_home(file))
            .collect()
    }

    /// Gives a problem its file and line.
    pub fn locate(&self, invalid: Invalid) -> Error {
        let root = DeTable::parse(&self.text).ok();
        let mut table = root.as_ref().map(|root| root.get_ref());
        let mut offset = 0;
        for part in &invalid.key {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(part.as_str()))
            else {
                break;
            };
            offset = key.span().start;
            table = if let DeValue::Table(inner) = value.get_ref() {
                Some(inner)
            } else {
                None
            };
        }
        bad(
            &self.path,
            &self.text,
            offset,
            format!("{}: {}", invalid.key.join("."), invalid.message),
        )
    }

    fn check(&self) -> Result<(), Invalid> {
        self.placement(self.default_placement())
            .map_err(|message| Invalid::new(&["default_placement"], message))?;
        gateway::check(self)?;
        models::check(self)?;
        profile::check(self)
    }
}

/// In a command such a character gives a puzzling failure, and in a `sync.exclude` pattern it lets files travel.
fn refuse_false_spaces(path: &Path, text: &str) -> Result<(), Error> {
    let Ok(root) = DeTable::parse(text) else {
        return Ok(());
    };
    match root
        .get_ref()
        .values()
        .find_map(|value| find_false_space(value, text))
    {
        Some(offset) => {
            let message = "a value holds a character that only looks like a space; if it is meant, write it as a \\u escape";
            Err(bad(path, text, offset, message.into()))
        }
        None => Ok(()),
    }
}

/// Where in the text a string of this value has one.
fn find_false_space(value: &Spanned<DeValue>, text: &str) -> Option<usize> {
    match value.get_ref() {
        DeValue::String(_) => text[value.span()]
            .find(FALSE_SPACES)
            .map(|offset| value.span().start + offset),
        DeValue::Array(items) => items.iter().find_map(|item| find_false_space(item, text)),
        DeValue::Table(table) => table
            .values()
            .find_map(|inner| find_false_space(inner, text)),
        _ => None,
    }
}

fn bad(path: &Path, text: &str, offset: usize, mut message: String) -> Error {
    let line = 1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    let source = text.lines().nth(line - 1).unwrap_or_default();
    let is_pasted = |c: &char| FALSE_SPACES.contains(c) || matches!(c, '\u{2018}'..='\u{201d}');
    if let Some(odd) = source.chars().find(is_pasted) {
        message += &format!(
            " (the line holds U+{:04X}; retype its spaces and quotes)",
            u32::from(odd)
        );
    } else if source.starts_with("```") {
        message += " (the line is a Markdown code fence; remove it)";
    }
    Error::Bad {
        path: path.into(),
        line,
        message,
    }
}

/// Expands a leading `~`, as a shell would have.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: &str = "# A no-break\u{a0}space in a comment is harmless.\n[profiles.p]\nprovider = 'sandbox'\n\
        setup = '''\nmake \\\n  deps\n'''\nsync.exclude = ['private notes']\n";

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
