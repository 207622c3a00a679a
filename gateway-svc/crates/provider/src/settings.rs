//! Parsing and validating a profile's `settings` table.

use gateway_config::InvalidSetting;
use serde::de::DeserializeOwned;

/// A setting that its provider cannot use.
pub struct BadSetting {
    /// The key within `settings`, if one key is to blame.
    key: Option<String>,
    /// The cause and the fix.
    message: String,
}

impl BadSetting {
    /// This problem, with its key's whole path in the config file.
    pub fn in_profile(self, profile_name: &str) -> InvalidSetting {
        let mut path = vec!["profiles", profile_name, "settings"];
        path.extend(self.key.as_deref());
        InvalidSetting::new(&path, self.message)
    }
}

/// Deserializes a provider's settings.
pub fn parse<T: DeserializeOwned>(settings: toml::Table) -> Result<T, BadSetting> {
    settings
        .try_into()
        .map_err(|error: toml::de::Error| BadSetting {
            key: key_named_in(&error.to_string()).map(Into::into),
            message: error.message().into(),
        })
}

/// The top-level key that a deserialization error is about. With no source text to point into, the
/// `toml` crate names the key only in the words of its message.
fn key_named_in(message: &str) -> Option<&str> {
    let (_, from_key) = message
        .rsplit_once("\nin `")
        .or_else(|| message.split_once("unknown field `"))?;
    from_key.split(['`', '.']).next()
}

/// Fails with `fix` for `key` unless `is_valid`.
pub fn require(is_valid: bool, key: &str, fix: &str) -> Result<(), BadSetting> {
    if is_valid {
        return Ok(());
    }
    Err(BadSetting {
        key: Some(key.into()),
        message: fix.into(),
    })
}

/// Fails unless `program` is a name to find on the PATH, or a whole path.
pub fn require_program(key: &str, program: &String) -> Result<(), BadSetting> {
    if program.contains('/') {
        require_whole_paths(key, [program])?;
    }
    Ok(())
}

/// Fails unless each path starts with `/` or `~/`. A relative path would change its meaning with
/// the folder that the Gateway is started in.
pub fn require_whole_paths<'a>(
    key: &str,
    paths: impl IntoIterator<Item = &'a String>,
) -> Result<(), BadSetting> {
    for path in paths {
        let is_whole = path.starts_with('/') || path.starts_with("~/");
        let is_plain = !path.contains(['\n', '\0']);
        require(
            is_whole && is_plain,
            key,
            "give a whole path, starting with / or ~/",
        )?;
    }
    Ok(())
}
