//! The `[models.NAME]` and `[search]` tables.
//!
//! This file has the model providers. `search` has the search service, `access` the URL and key
//! that both need, and `presets` the tables that `init` writes.

mod access;
mod presets;
mod search;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use gateway_domain::entry::Api;
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use self::access::{is_variable_name, key_sources};
pub use self::{
    access::{KeySource, parse_base_url},
    presets::{Preset, key_variables, presets_from_keys, search_preset},
    search::{SearchApi, SearchConfig},
};
use crate::error::{InvalidSetting, require, require_usable_wait};

/// The smallest context window, in tokens, that holds the system prompt, the tools and a summary.
pub const MIN_CONTEXT_WINDOW: u64 = 2048;
/// Fields of a request that the Gateway must write itself.
const RESERVED_FIELDS: [&str; 7] = [
    "model",
    "stream",
    "system",
    "instructions",
    "tools",
    "messages",
    "input",
];

/// Declares [`ModelProvider`] and [`Options`], which both have every option listed.
///
/// Serde's `flatten` would share the fields without a macro, but it lets unknown keys through.
macro_rules! with_options {
    ($($(#[$doc:meta])* $option:ident: $kind:ty,)+) => {
        /// A `[models.NAME]` table: one server, and the models that sessions may use on it.
        #[derive(Clone, Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct ModelProvider {
            /// The API that the server speaks. Required.
            pub api: Api,
            /// The URL up to the endpoint's own name, so usually ending in `/v1`. Required.
            pub base_url: String,
            /// The environment variable that holds the key. At most one of the three sources of a
            /// key may be set. Default: no key.
            pub api_key_env: Option<String>,
            /// The file that holds the key, starting with `/` or `~/`.
            pub api_key_file: Option<PathBuf>,
            /// A shell command that prints the key.
            pub api_key_command: Option<String>,
            /// The header that carries the key. Default: the API's usual one.
            pub api_key_header: Option<String>,
            /// The ids of the approved models. Required.
            pub models: Vec<String>,
            /// Further headers for each request. Default: none beyond the API's own.
            #[serde(default)]
            pub headers: BTreeMap<String, String>,
            /// How long a call may go without output. Pings do not count. Default: 10 min.
            #[serde(default = "default_stall_deadline", with = "humantime_serde")]
            pub stall_deadline: Duration,
            /// Further attempts at a call that failed before any output. Default: 4.
            #[serde(default = "default_retries")]
            pub retries: u32,
            /// Options for single models, by id, which override the provider's. Default: none.
            #[serde(default)]
            pub model: BTreeMap<String, Options>,
            $($option: Option<$kind>,)+
        }

        /// What can be set for a whole provider, or for one model in `[models.NAME.model.ID]`.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Options {
            $($(#[$doc])* pub $option: Option<$kind>,)+
        }

        impl ModelProvider {
            /// The options of the model `id`: its own where it has them, and else the provider's.
            pub fn options(&self, id: &str) -> Options {
                let overrides = self.model.get(id).cloned().unwrap_or_default();
                Options { $($option: overrides.$option.or_else(|| self.$option.clone()),)+ }
            }
        }
    };
}

with_options! {
    /// The tokens that the model can take in. The default depends on the API.
    context_window: u64,
    /// The most tokens in one reply. The default depends on the API.
    max_output_tokens: u64,
    /// The reasoning effort. It is passed on as written, since the words differ from model to
    /// model. Default: the provider's.
    effort: String,
    /// Whether to ask for reasoning and its summaries. The default depends on the model.
    thinking: bool,
    /// Whether the model takes images. If not, each is replaced with a line of text. Default: true.
    images: bool,
    /// What the model costs. Default: unknown.
    prices: Prices,
    /// Further top-level fields of each request, which override the Gateway's own. Default: none.
    extra_body: Map<String, Value>,
    /// Top-level fields of the Gateway's own to leave out, for a server that refuses them. Default:
    /// none.
    omit_fields: Vec<String>,
}

/// The default is long because a model may think in silence, and a local server may read a prompt
/// for minutes.
fn default_stall_deadline() -> Duration {
    Duration::from_mins(10)
}

fn default_retries() -> u32 {
    4
}

/// What a model costs, in US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// The price of input tokens. Required.
    pub input: f64,
    /// The price of output tokens. Required.
    pub output: f64,
    /// The price of input tokens read from the prompt cache. Default: as `input`.
    pub cache_read: Option<f64>,
    /// The price of input tokens written to the prompt cache. Default: as `input`.
    pub cache_write: Option<f64>,
}

impl Prices {
    fn are_valid(&self) -> bool {
        let prices = [
            Some(self.input),
            Some(self.output),
            self.cache_read,
            self.cache_write,
        ];
        prices
            .into_iter()
            .flatten()
            .all(|price| price.is_finite() && price >= 0.0)
    }
}

/// Validates every provider.
pub(crate) fn validate_all(
    providers: &BTreeMap<String, ModelProvider>,
) -> Result<(), InvalidSetting> {
    for (name, provider) in providers {
        let is_valid_name = !name.is_empty() && !name.contains('/');
        require(
            is_valid_name,
            name,
            "a provider's name cannot be empty or hold a \"/\"",
        )?;
        provider
            .validate()
            .map_err(|invalid| invalid.within(&[name]))?;
    }
    Ok(())
}

impl ModelProvider {
    /// Where the key comes from. A validated config has at most one source.
    pub fn key_sources(&self) -> Vec<KeySource> {
        access::key_sources(&self.api_key_env, &self.api_key_file, &self.api_key_command)
    }

    /// Whether sessions may use the model with this id.
    pub(crate) fn approves(&self, id: &str) -> bool {
        self.models.iter().any(|approved| approved == id)
    }

    fn validate(&self) -> Result<(), InvalidSetting> {
        access::validate(&self.base_url, &self.key_sources())?;
        let lists_models = !self.models.is_empty() && !self.models.iter().any(String::is_empty);
        require(
            lists_models,
            "models",
            "list the id of each model that sessions may use",
        )?;
        require_usable_wait("stall_deadline", self.stall_deadline)?;
        self.validate_headers()?;

        // No approved model has an empty id, so these are the provider's own options.
        self.options("").validate()?;
        for id in self.model.keys() {
            let table = ["model", id];
            if !self.approves(id) {
                let fix = "add this model to the provider's `models` list, or remove its table";
                return Err(InvalidSetting::new(&table, fix));
            }
            self.options(id)
                .validate()
                .map_err(|invalid| invalid.within(&table))?;
        }
        Ok(())
    }

    fn validate_headers(&self) -> Result<(), InvalidSetting> {
        if let Some(name) = &self.api_key_header {
            let is_valid = HeaderName::try_from(name).is_ok();
            require(
                is_valid,
                "api_key_header",
                "give the name of an HTTP header",
            )?;
        }
        for (name, value) in &self.headers {
            let is_valid =
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok();
            let fix = format!("{name:?} needs a valid HTTP header name and a value on one line");
            require(is_valid, "headers", fix)?;
        }
        Ok(())
    }
}

impl Options {
    fn validate(&self) -> Result<(), InvalidSetting> {
        if let Some(tokens) = self.context_window {
            let fix = format!("it counts tokens; set it to {MIN_CONTEXT_WINDOW} or more");
            require(tokens >= MIN_CONTEXT_WINDOW, "context_window", fix)?;
        }
        if let Some(tokens) = self.max_output_tokens {
            let fix = "set it to 1 or more, or leave it out";
            require(tokens > 0, "max_output_tokens", fix)?;
        }
        if let Some(prices) = &self.prices {
            let fix = "give US dollars for a million tokens, 0 or more";
            require(prices.are_valid(), "prices", fix)?;
        }

        for field in RESERVED_FIELDS {
            let fix = format!("remove `{field}`, which the Gateway must write itself");
            if let Some(body) = &self.extra_body {
                require(!body.contains_key(field), "extra_body", &fix)?;
            }
            if let Some(omitted) = &self.omit_fields {
                require(
                    !omitted.iter().any(|name| name == field),
                    "omit_fields",
                    &fix,
                )?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    const LAB: &str = "[models.lab]\napi = \"openai-chat\"\nmodels = [\"a\", \"b\"]\n";
    const URL: &str = "base_url = \"http://example.com/v1\"\n";

    fn parse(text: String) -> Result<Config, String> {
        Config::parse("config.toml".as_ref(), text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_model_takes_its_own_options_over_its_providers() {
        let config = parse(format!(
            "{LAB}{URL}effort = \"low\"\nimages = false\nmodel.b.effort = \"max\""
        ))
        .unwrap();
        let options = |id| config.models["lab"].options(id);
        assert_eq!(
            [options("a").effort.unwrap(), options("b").effort.unwrap()],
            ["low", "max"]
        );
        assert_eq!(options("b").images, Some(false));
    }

    #[test]
    fn a_bad_value_gets_its_line_and_fix_without_quoting_a_secret() {
        let cases = [
            (
                "base_url = \"localhost:8080\"".into(),
                ":4: models.lab.base_url: give a URL",
            ),
            (
                "base_url = \"https://me:s3cret@example.com\"".into(),
                ":4: models.lab.base_url: take the user",
            ),
            (
                "base_url = \"http://example.com/v1/messages\"".into(),
                ":4: models.lab.base_url: leave out",
            ),
            (
                format!("{URL}api_key_env = \"sk-s3cret\""),
                ":5: models.lab.api_key_env: give the name",
            ),
            (
                format!("{URL}api_key_file = \"key.txt\""),
                ":5: models.lab.api_key_file: give a whole path",
            ),
            (
                format!("{URL}api_key_env = \"A\"\napi_key_file = \"b\""),
                ":6: models.lab.api_key_file: keep only one",
            ),
            (
                format!("{URL}headers.x = \"s3cret\\n\""),
                ":5: models.lab.headers: \"x\" needs",
            ),
            (
                format!("{URL}context_window = 128"),
                ":5: models.lab.context_window: it counts tokens",
            ),
            (
                format!("{URL}prices = {{ input = -1, output = 1 }}"),
                ":5: models.lab.prices: give US dollars",
            ),
            (
                format!("{URL}model.a.extra_body.tools = 1"),
                ":5: models.lab.model.a.extra_body: remove `tools`",
            ),
            (
                format!("{URL}model.c.effort = \"low\""),
                ":5: models.lab.model.c: add this model",
            ),
            (
                format!("{URL}[search]\napi = \"brave\""),
                ":6: search.api: Brave needs a key",
            ),
            (
                format!("{URL}[search]\napi = \"searxng\""),
                ":5: search.base_url: give a URL",
            ),
        ];
        for (text, expected) in cases {
            let error = parse(format!("{LAB}{text}")).unwrap_err();
            assert!(
                error.contains(expected) && !error.contains("s3cret"),
                "{error}"
            );
        }
    }

    #[test]
    fn every_preset_is_a_working_configuration() {
        let presets = presets_from_keys(|_| Some("https://example.com".into()));
        // Two of the variables name one provider.
        assert_eq!(presets.len(), key_variables().count() - 1);
        let search = search_preset(|_| true).unwrap();
        for preset in presets {
            let model = preset.default_model;
            let table = preset.table;
            parse(format!("default_model = {model:?}\n{table}{search}")).unwrap();
        }
        assert!(presets_from_keys(|_| None).is_empty());
    }
}
