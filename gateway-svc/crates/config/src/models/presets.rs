//! Ready-made tables for `init`, so that a user who has a key or a local server edits no file.

use gateway_domain::entry::Api;
use toml::Value;

const BRAVE_KEY_VARIABLE: &str = "BRAVE_API_KEY";

/// A public model provider that `init` recognises by the environment variable of its key.
struct KnownProvider {
    name: &'static str,
    key_variable: &'static str,
    api: Api,
    base_url: &'static str,
    /// The first is the default.
    models: &'static [&'static str],
}

const KNOWN_PROVIDERS: [KnownProvider; 3] = [
    KnownProvider {
        name: "anthropic",
        key_variable: "ANTHROPIC_API_KEY",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        models: &["claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"],
    },
    KnownProvider {
        name: "openai",
        key_variable: "OPENAI_API_KEY",
        api: Api::OpenAiResponses,
        base_url: "https://api.openai.com/v1",
        models: &["gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"],
    },
    KnownProvider {
        name: "openrouter",
        key_variable: "OPENROUTER_API_KEY",
        api: Api::OpenAiChat,
        base_url: "https://openrouter.ai/api/v1",
        models: &["openrouter/auto"],
    },
];

/// A model provider that `init` can write into a new config file.
#[derive(Clone, Debug)]
pub struct Preset {
    /// The `[models.NAME]` table, as TOML.
    pub table: String,
    /// The `provider/model` to write as `default_model`.
    pub default_model: String,
    /// The environment variable or the URL that the preset was made from, to tell the user.
    pub source: String,
}

impl Preset {
    /// A server that needs no key. `models` holds at least one id, and the first is the default.
    pub fn local(base_url: &str, models: &[&str], context_window: Option<u64>) -> Self {
        let mut table = provider_table("local", Api::OpenAiChat, base_url, models);
        if let Some(tokens) = context_window {
            table += &format!("context_window = {tokens}\n");
        }
        Self {
            table,
            default_model: default_model("local", models),
            source: base_url.into(),
        }
    }
}

impl KnownProvider {
    fn preset(&self) -> Preset {
        let mut table = provider_table(self.name, self.api, self.base_url, self.models);
        table += &format!("api_key_env = \"{}\"\n", self.key_variable);
        Preset {
            table,
            default_model: default_model(self.name, self.models),
            source: self.key_variable.into(),
        }
    }
}

/// A `[models.NAME]` table with its required keys, as TOML.
fn provider_table(name: &str, api: Api, base_url: &str, models: &[&str]) -> String {
    let api = api.word();
    let base_url = Value::from(base_url);
    let models = Value::from(models.to_vec());
    format!("[models.{name}]\napi = \"{api}\"\nbase_url = {base_url}\nmodels = {models}\n")
}

/// The `provider/model` reference of the first model.
fn default_model(provider: &str, models: &[&str]) -> String {
    let first = models.first().copied().unwrap_or_default();
    format!("{provider}/{first}")
}

/// The variables that [`presets_from_keys`] looks for.
pub fn key_variables() -> impl Iterator<Item = &'static str> {
    KNOWN_PROVIDERS.iter().map(|known| known.key_variable)
}

/// A table for each provider whose usual key variable is set, the preferred one first.
pub fn presets_from_keys(is_set: impl Fn(&str) -> bool) -> Vec<Preset> {
    KNOWN_PROVIDERS
        .iter()
        .filter(|known| is_set(known.key_variable))
        .map(KnownProvider::preset)
        .collect()
}

/// The `[search]` table, if Brave's usual key variable is set.
pub fn search_preset(is_set: impl Fn(&str) -> bool) -> Option<String> {
    if !is_set(BRAVE_KEY_VARIABLE) {
        return None;
    }
    Some(format!(
        "[search]\napi = \"brave\"\napi_key_env = \"{BRAVE_KEY_VARIABLE}\"\n"
    ))
}
