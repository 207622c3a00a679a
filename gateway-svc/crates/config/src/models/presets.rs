//! Ready-made tables for `init`, so that a user who has a key or a local server edits no file.

use gateway_domain::entry::Api;
use toml::Value;

const BRAVE_KEY_VARIABLE: &str = "BRAVE_API_KEY";

/// A public model provider that `init` recognises by the environment variable of its key.
struct KnownProvider {
    name: &'static str,
    key_variable: &'static str,
    /// The header that carries the key, if it is not the API's usual one.
    key_header: Option<&'static str>,
    api: Api,
    /// Empty if each user has their own, which `other_server` then gives.
    base_url: &'static str,
    other_server: Option<ServerVariable>,
    /// The first is the default.
    models: &'static [&'static str],
}

/// The variable by which a provider's own libraries are pointed at another server. A key that is
/// set beside it is that server's, and must go nowhere else.
struct ServerVariable {
    name: &'static str,
    /// What those libraries add to its value.
    path: &'static str,
    api: Api,
}

const ANTHROPIC: KnownProvider = KnownProvider {
    name: "anthropic",
    key_variable: "ANTHROPIC_API_KEY",
    key_header: None,
    api: Api::Anthropic,
    base_url: "https://api.anthropic.com/v1",
    other_server: Some(ServerVariable {
        name: "ANTHROPIC_BASE_URL",
        path: "/v1",
        api: Api::Anthropic,
    }),
    models: &["claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"],
};
const GPT_MODELS: &[&str] = &["gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"];

const KNOWN_PROVIDERS: [KnownProvider; 9] = [
    ANTHROPIC,
    KnownProvider {
        key_variable: "ANTHROPIC_AUTH_TOKEN",
        key_header: Some("authorization"),
        ..ANTHROPIC
    },
    KnownProvider {
        api: Api::OpenAiResponses,
        // Most other servers speak only Chat Completions.
        other_server: Some(ServerVariable {
            name: "OPENAI_BASE_URL",
            path: "",
            api: Api::OpenAiChat,
        }),
        ..chat(
            "openai",
            "OPENAI_API_KEY",
            "https://api.openai.com/v1",
            GPT_MODELS,
        )
    },
    chat(
        "openrouter",
        "OPENROUTER_API_KEY",
        "https://openrouter.ai/api/v1",
        &["openrouter/auto"],
    ),
    chat(
        "gemini",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        &["gemini-pro-latest", "gemini-flash-latest"],
    ),
    chat(
        "deepseek",
        "DEEPSEEK_API_KEY",
        "https://api.deepseek.com/v1",
        &["deepseek-v4-pro", "deepseek-flash"],
    ),
    chat(
        "mistral",
        "MISTRAL_API_KEY",
        "https://api.mistral.ai/v1",
        &["mistral-large-latest"],
    ),
    chat("xai", "XAI_API_KEY", "https://api.x.ai/v1", &["grok-4.7"]),
    KnownProvider {
        key_header: Some("api-key"),
        other_server: Some(ServerVariable {
            name: "AZURE_OPENAI_ENDPOINT",
            path: "/openai/v1",
            api: Api::OpenAiResponses,
        }),
        ..chat("azure", "AZURE_OPENAI_API_KEY", "", GPT_MODELS)
    },
];

/// A provider that speaks Chat Completions at one address.
const fn chat(
    name: &'static str,
    key_variable: &'static str,
    base_url: &'static str,
    models: &'static [&'static str],
) -> KnownProvider {
    KnownProvider {
        name,
        key_variable,
        key_header: None,
        api: Api::OpenAiChat,
        base_url,
        other_server: None,
        models,
    }
}

/// A model provider that `init` can write into a new config file.
#[derive(Clone, Debug)]
pub struct Preset {
    /// The `[models.NAME]` table, as TOML.
    pub table: String,
    /// The `provider/model` to write as `default_model`.
    pub default_model: String,
    /// The environment variable or the URL that the preset was made from, to tell the user.
    pub source: String,
    /// What the user should know before they rely on it.
    pub warning: Option<String>,
}

impl Preset {
    /// The name of its table.
    pub fn provider(&self) -> &str {
        self.default_model.split_once('/').unwrap_or_default().0
    }

    /// The provider's name for its default model.
    pub fn model_id(&self) -> &str {
        self.default_model.split_once('/').unwrap_or_default().1
    }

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
            warning: None,
        }
    }
}

impl KnownProvider {
    /// `None` if the variables do not give its key and its address.
    fn preset(&self, variable: impl Fn(&str) -> Option<String>) -> Option<Preset> {
        variable(self.key_variable)?;
        let mut api = self.api;
        let mut base_url = self.base_url.to_owned();
        let mut source = self.key_variable.to_owned();
        if let Some(server) = &self.other_server
            && let Some(url) = variable(server.name)
        {
            // Azure's portal shows the whole address of a deployment.
            let url = url.split("/openai/deployments/").next().unwrap_or_default();
            let url = url.trim().trim_end_matches('/');
            base_url = format!(
                "{}{}",
                url.strip_suffix(server.path).unwrap_or(url),
                server.path
            );
            source += &format!(" and {}", server.name);
            if base_url != self.base_url {
                api = server.api;
            }
        }
        if base_url.is_empty() {
            return None;
        }

        let mut table = provider_table(self.name, api, &base_url, self.models);
        table += &format!("api_key_env = \"{}\"\n", self.key_variable);
        if let Some(header) = self.key_header {
            table += &format!("api_key_header = \"{header}\"\n");
        }
        let warning = (base_url != self.base_url).then(|| {
            format!(
                "That server may have other names for its models; check `models` in [models.{}].",
                self.name
            )
        });
        Some(Preset {
            table,
            default_model: default_model(self.name, self.models),
            source,
            warning,
        })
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
pub fn key_variables() -> impl Iterator<Item = String> {
    KNOWN_PROVIDERS
        .iter()
        .map(|known| match &known.other_server {
            Some(server) if known.base_url.is_empty() => {
                format!("{} with {}", known.key_variable, server.name)
            }
            _ => known.key_variable.into(),
        })
}

/// A table for each provider whose usual key variable is set, the preferred one first.
/// `variable` gives the value of one that is set and not empty.
pub fn presets_from_keys(variable: impl Fn(&str) -> Option<String>) -> Vec<Preset> {
    let mut presets: Vec<_> = KNOWN_PROVIDERS
        .iter()
        .filter_map(|known| known.preset(&variable))
        .collect();
    // One provider can be named by two variables, of which the first counts.
    presets.dedup_by(|later, earlier| later.default_model == earlier.default_model);
    presets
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

#[cfg(test)]
mod tests {
    use super::*;

    fn table_for(variables: &[(&str, &str)]) -> String {
        let value = |name: &str| Some(variables.iter().find(|(set, _)| *set == name)?.1.to_owned());
        let presets = presets_from_keys(value).into_iter();
        presets.map(|preset| preset.table).collect()
    }

    #[test]
    fn a_key_beside_a_base_url_variable_goes_only_to_that_server() {
        for url in ["https://proxy.example.com", "https://proxy.example.com/v1/"] {
            let table = table_for(&[("ANTHROPIC_AUTH_TOKEN", "k"), ("ANTHROPIC_BASE_URL", url)]);
            assert!(
                table.contains("\"https://proxy.example.com/v1\"")
                    && table.contains("authorization")
            );
        }
        let table = table_for(&[
            ("OPENAI_API_KEY", "k"),
            ("OPENAI_BASE_URL", "http://gpu.example.com/v1"),
        ]);
        assert!(table.contains("openai-chat") && !table.contains("openai.com"));

        let azure_key = ("AZURE_OPENAI_API_KEY", "k");
        assert_eq!(table_for(&[azure_key]), "");
        let table = table_for(&[
            azure_key,
            (
                "AZURE_OPENAI_ENDPOINT",
                "https://team.example.com/openai/deployments/d/responses",
            ),
        ]);
        assert!(table.contains("team.example.com/openai/v1") && table.contains("\"api-key\""));
    }
}
