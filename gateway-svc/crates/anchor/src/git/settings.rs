//! The settings that the user's git has in one repository, and those of them that travel.

use std::{
    collections::HashSet,
    env, fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use gateway_config::expand_home;
use outrigger_workspace::{
    git::{Git, quote_setting},
    path::native,
};

use crate::Result;

/// The settings that travel: who commits, and what decides how `git status` reads.
const TRAVELLING: [&str; 13] = [
    "author.email",
    "author.name",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
    "diff.ignoresubmodules",
    "diff.renames",
    "status.renames",
    "status.showuntrackedfiles",
    "user.email",
    "user.name",
];

/// A repository's settings. The one that wins comes first.
pub struct GitSettings(Vec<GitSetting>);

pub struct GitSetting {
    /// The file that the setting is in, if it is in one.
    pub file: Option<PathBuf>,
    pub key: String,
    pub value: String,
}

impl GitSettings {
    pub fn read(git: &Git) -> Result<Self> {
        let list = git
            .without_subcommand()
            .args(["config", "--list", "-z", "--show-origin"]);
        let listed = list.output()?;
        let fields: Vec<&[u8]> = listed.split_str("\0").collect();
        let (settings, _) = fields.as_chunks();
        Ok(Self(settings.iter().rev().map(GitSetting::parse).collect()))
    }

    pub fn all(&self) -> &[GitSetting] {
        &self.0
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let setting = self.0.iter().find(|setting| setting.key == key)?;
        Some(&setting.value)
    }

    pub fn is_on(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default().to_lowercase();
        ["true", "yes", "on", "1"].contains(&value.as_str())
    }

    /// Whether the repository fetches objects only when they are needed.
    pub fn is_partial_clone(&self) -> bool {
        self.0.iter().any(|setting| {
            setting.key.ends_with(".promisor") || setting.key == "extensions.partialclone"
        })
    }

    /// The names of the filters that have any setting.
    pub fn filter_names(&self) -> HashSet<String> {
        self.0.iter().filter_map(GitSetting::filter_name).collect()
    }

    /// Reads the file that a setting names, or else git's default one in the user's config folder.
    /// A relative path starts at `top`, and a missing file is empty.
    pub fn read_named_file(&self, key: &str, default_name: &str, top: &Path) -> Vec<u8> {
        let file = match self.get(key) {
            Some(named) => PathBuf::from(named),
            None => config_folder().join("git").join(default_name),
        };
        fs::read(top.join(expand_home(&file))).unwrap_or_default()
    }

    /// The settings that travel, as the text of a config file.
    pub fn travelling(&self) -> String {
        let mut config = String::new();
        for key in TRAVELLING {
            let value = self
                .get(key)
                .map(String::from)
                .or_else(|| default_identity(key));
            if let Some(value) = value
                && let Some((section, name)) = key.split_once('.')
            {
                config += &format!("[{section}]\n\t{name} = {}\n", quote_setting(&value));
            }
        }
        config
    }
}

impl GitSetting {
    /// A key with no value is a boolean that is on.
    fn parse([origin, entry]: &[&[u8]; 2]) -> Self {
        let (key, value) = entry.split_once_str("\n").unwrap_or((entry, b"true"));
        Self {
            file: origin
                .strip_prefix(b"file:")
                .map(|file| native(file).into()),
            key: key.to_str_lossy().into(),
            value: value.to_str_lossy().into(),
        }
    }

    fn filter_name(&self) -> Option<String> {
        let (name, _) = self.key.strip_prefix("filter.")?.rsplit_once('.')?;
        Some(name.to_owned())
    }
}

/// Lets an agent commit for a user who has told git no name or address.
fn default_identity(key: &str) -> Option<String> {
    match key {
        "user.name" => Some(variable("GIT_AUTHOR_NAME").unwrap_or_else(|| "Outrigger".into())),
        "user.email" => {
            let address = variable("GIT_AUTHOR_EMAIL").or_else(|| variable("EMAIL"));
            Some(address.unwrap_or_else(|| "outrigger@localhost".into()))
        }
        _ => None,
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn config_folder() -> PathBuf {
    match env::var_os("XDG_CONFIG_HOME") {
        Some(folder) if !folder.is_empty() => folder.into(),
        _ => "~/.config".into(),
    }
}
