//! The `[search]` table.

use std::path::PathBuf;

use serde::Deserialize;

use super::access::{self, KeySource};
use crate::error::{InvalidSetting, require};

/// The service behind the `web_search` tool.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchConfig {
    /// The API that the service speaks. Required.
    pub api: SearchApi,
    /// Where the service is. SearXNG requires it; Brave defaults to its public address.
    base_url: Option<String>,
    /// The environment variable that holds the key. At most one of the three sources of a key may
    /// be set. Default: no key.
    pub api_key_env: Option<String>,
    /// The file that holds the key, starting with `/` or `~/`.
    pub api_key_file: Option<PathBuf>,
    /// A shell command that prints the key.
    pub api_key_command: Option<String>,
}

/// The search APIs that the Gateway speaks.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum SearchApi {
    /// A SearXNG server, which needs a `base_url`.
    Searxng,
    /// Brave Search, which needs a key.
    Brave,
}

impl SearchConfig {
    /// Where the key comes from. A validated config has at most one source.
    pub fn key_sources(&self) -> Vec<KeySource> {
        access::key_sources(&self.api_key_env, &self.api_key_file, &self.api_key_command)
    }

    /// The configured URL, or else the API's default. In a validated config it is never empty.
    pub fn base_url(&self) -> &str {
        match (&self.base_url, self.api) {
            (Some(url), _) => url,
            (None, SearchApi::Brave) => "https://api.search.brave.com",
            (None, SearchApi::Searxng) => "",
        }
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        let key_sources = self.key_sources();
        access::validate(self.base_url(), &key_sources)?;

        if self.api == SearchApi::Brave {
            let fix = "Brave needs a key; add api_key_env, api_key_file or api_key_command";
            require(!key_sources.is_empty(), "api", fix)?;
        }
        Ok(())
    }
}
