//! The `[models.NAME]` and `[search]` tables.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Config, Invalid};
use crate::domain::entry::Api;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelProvider {
    pub api: Api,
    pub base_url: String,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    pub api_key_command: Option<String>,
    pub models: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub api: String,
}

impl Config {
    /// Every approved `provider/model`.
    pub fn model_references(&self) -> impl Iterator<Item = String> {
        self.models.iter().flat_map(|(name, provider)| provider.models.iter().map(move |id| format!("{name}/{id}")))
    }

    /// The provider and model id of an approved reference. The error lists the choices.
    pub fn model<'a>(&self, reference: &'a str) -> Result<(&ModelProvider, &'a str), String> {
        let (name, id) = reference.split_once('/').unwrap_or_default();
        let provider = self.models.get(name).filter(|provider| provider.models.iter().any(|model| model == id));
        provider.map(|provider| (provider, id)).ok_or_else(|| {
            let known: Vec<_> = self.model_references().collect();
            format!("{reference:?} is not an approved model; use one of: {}", known.join(", "))
        })
    }
}

pub(super) fn check(config: &Config) -> Result<(), Invalid> {
    let default = config.default_model.as_deref().map(|reference| config.model(reference)).transpose();
    default.map(drop).map_err(|message| Invalid::new(&["default_model"], message))
}
