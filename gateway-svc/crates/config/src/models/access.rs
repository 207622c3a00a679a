//! How a model provider or a search service is reached: its base URL and its API key.

use std::path::PathBuf;

use reqwest::Url;

use crate::error::{InvalidSetting, require};

/// The paths that the Gateway adds to a base URL, one for each model API.
const ENDPOINT_PATHS: [&str; 3] = ["/chat/completions", "/messages", "/responses"];

/// Where an API key comes from. The config file never holds the key itself.
#[derive(Clone, Debug)]
pub enum KeySource {
    /// The name of an environment variable.
    Env(String),
    /// The path of a file, which may start with `~`.
    File(PathBuf),
    /// A shell command that prints the key.
    Command(String),
}

/// The sources that a table sets, in the order of the arguments.
pub(crate) fn key_sources(
    env: &Option<String>,
    file: &Option<PathBuf>,
    command: &Option<String>,
) -> Vec<KeySource> {
    let sources = [
        env.clone().map(KeySource::Env),
        file.clone().map(KeySource::File),
        command.clone().map(KeySource::Command),
    ];
    sources.into_iter().flatten().collect()
}

/// Parses a `base_url`. The error gives the fix and never the text, which may hold a password.
pub fn parse_base_url(text: &str) -> Result<Url, &'static str> {
    let url = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => return Err("give a URL that starts with http:// or https://"),
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            "take the user and password out of the URL, and use api_key_env, api_key_file or \
             api_key_command",
        );
    }
    if ENDPOINT_PATHS.iter().any(|path| url.path().ends_with(path)) {
        return Err("leave out the endpoint's own name; the URL usually ends in /v1");
    }
    Ok(url)
}

/// Validates a table's `base_url` and its `api_key_*` keys.
pub(super) fn validate(base_url: &str, sources: &[KeySource]) -> Result<(), InvalidSetting> {
    parse_base_url(base_url).map_err(|fix| InvalidSetting::new(&["base_url"], fix))?;

    let keep_one = "keep only one of api_key_env, api_key_file and api_key_command";
    match sources {
        [] | [KeySource::Command(_)] => Ok(()),
        [KeySource::Env(name)] => require(
            is_variable_name(name),
            "api_key_env",
            "give the name of an environment variable, not the key itself",
        ),
        [KeySource::File(file)] => require(
            file.is_absolute() || file.starts_with("~"),
            "api_key_file",
            "give a whole path, starting with / or ~/",
        ),
        [_, .., KeySource::Command(_)] => Err(InvalidSetting::new(&["api_key_command"], keep_one)),
        [_, _, ..] => Err(InvalidSetting::new(&["api_key_file"], keep_one)),
    }
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
