//! The `[secrets.NAME]` tables, and the lists that give secrets to a box.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    error::{InvalidSetting, require},
    models::{KeySource, is_variable_name},
};

/// The secrets that a box gets as environment variables, by phase.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct SecretNames {
    /// Those of the set-up command. Default: none.
    pub setup: Vec<String>,
    /// Those of the agent's commands. Default: none.
    pub agent: Vec<String>,
}

/// Where a secret's value comes from. A table has exactly one of these keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretSource {
    /// The name of a variable in the Gateway's environment.
    pub env: Option<String>,
    /// The path of a file, which may start with `~`.
    pub file: Option<PathBuf>,
    /// A shell command that prints the value.
    pub command: Option<String>,
}

impl SecretSource {
    /// The sources that the table sets. A valid table has one.
    pub fn sources(&self) -> Vec<KeySource> {
        crate::models::key_sources(&self.env, &self.file, &self.command)
    }

    fn validate(&self) -> Result<(), InvalidSetting> {
        match &self.sources()[..] {
            [KeySource::Command(_)] => Ok(()),
            [KeySource::Env(name)] => require(
                is_variable_name(name),
                "env",
                "give the name of an environment variable, not the secret itself",
            ),
            [KeySource::File(file)] => require(
                file.is_absolute() || file.starts_with("~"),
                "file",
                "give a whole path, starting with / or ~/",
            ),
            _ => Err(InvalidSetting::new(
                &[],
                "give exactly one of env, file and command",
            )),
        }
    }
}

/// Validates every `[secrets.NAME]` table.
pub(crate) fn validate_all(secrets: &BTreeMap<String, SecretSource>) -> Result<(), InvalidSetting> {
    for (name, source) in secrets {
        require(
            is_variable_name(name),
            name,
            "a secret becomes an environment variable, so name it with letters, digits and _",
        )?;
        source
            .validate()
            .map_err(|invalid| invalid.within(&[name]))?;
    }
    Ok(())
}
