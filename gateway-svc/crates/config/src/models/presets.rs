//! Ready-made tables for `init`, so that a user who has a key or a local server edits no file.

use toml::Value;

use gateway_domain::entry::Api;

const BRAVE_VARIABLE: &str = "BRAVE_API_KEY";

struct Known {
    name: &'static str,
    variable: &'static str,
    api: Api,
    base_url: &'static str,
    /// The first is the default.
    models: &'static [&'static str],
}

const KNOWN: [Known; 3] = [
    Known {
        name: "anthropic",
        variable: "ANTHROPIC_API_KEY",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        models: &["claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"],
    },
    Known {
        name: "openai",
        variable: "OPENAI_API_KEY",
        api: Api::OpenAiResponses,
        base_url: "https://api.openai.com/v1",
        models: &["gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"],
    },
    Known {
        name: "openrouter",
        variable: "OPENROUTER_API_KEY",
        api: Api::OpenAiChat,
        base_url: "https://openrouter.ai/api/v1",
        models: &["openrouter/auto"],
    },
];

#[derive(Clone, Debug)]
pub struct Preset {
    /// The `[models.NAME]` table, as TOML.
    pub table: String,
    /// `provider/model`.
    pub default_model: String,
    /// The variable or the URL that it was made from.
    pub source: String,
}

impl Preset {
    /// A server that needs no key. `models` holds at least one id, and the first is the default.
    pub fn local(base_url: &str, models: &[&str], context_window: Option<u64>) -> Self {
        let window = context_window
            .map(|tokens| format!("context_window = {tokens}\n"))
            .unwrap_or_default();
        Self::new(
            "local",
            Api::OpenAiChat,
            base_url,
            models,
            &window,
            base_url,
        )
    }

    fn new(
        name: &str,
        api: Api,
        base_url: &str,
        models: &[&str],
        more: &str,
        source: &str,
    ) -> Self {
        let api = api.word();
        let url = Value::from(base_url);
        let list = Value::from(models.to_vec());
        Self {
            table: format!(
                "[models.{name}]\napi = \"{api}\"\nbase_url = {url}\nmodels = {list}\n{more}"
            ),
            default_model: format!("{name}/{}", models.first().unwrap_or(&"")),
            source: source.into(),
        }
    }
}

/// The variables that [`presets_from_keys`] looks for.
pub fn key_variables() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|known| known.variable)
}

/// A table for each provider whose usual key variable is set, the preferred one first.
pub fn presets_from_keys(is_set: impl Fn(&str) -> bool) -> Vec<Preset> {
    let preset = |&Known {
                      name,
                      variable,
                      api,
                      base_url,
                      models,
                  }: &Known| {
        Preset::new(
            name,
            api,
            base_url,
            models,
            &format!("api_key_env = \"{variable}\"\n"),
            variable,
        )
    };
    KNOWN
        .iter()
        .filter(|known| is_set(known.variable))
        .map(preset)
        .collect()
}

/// The `[search]` table, if Brave's usual key variable is set.
pub fn search_preset(is_set: impl Fn(&str) -> bool) -> Option<String> {
    is_set(BRAVE_VARIABLE)
        .then(|| format!("[search]\napi = \"brave\"\napi_key_env = \"{BRAVE_VARIABLE}\"\n"))
}
