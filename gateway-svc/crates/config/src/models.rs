//! The `[models.NAME]` and `[search]` tables.

mod presets;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use http::{HeaderName, HeaderValue};
pub use presets::{Preset, key_variables, presets_from_keys, search_preset};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Config, Invalid};
use gateway_domain::entry::Api;

/// The smallest window that holds the system prompt, the tools and a summary.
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

/// Writes the options once, for a provider and for a single model. Serde's `flatten` would let unknown keys through.
macro_rules! with_options {
    ($($(#[$doc:meta])* $option:ident: $kind:ty,)+) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct ModelProvider {
            pub api: Api,
            pub base_url: String,
            pub api_key_env: Option<String>,
            pub api_key_file: Option<PathBuf>,
            pub api_key_command: Option<String>,
            /// The header that carries the key, when it is not the API's usual one.
            pub api_key_header: Option<String>,
            pub models: Vec<String>,
            #[serde(default)]
            pub headers: BTreeMap<String, String>,
            /// How long a call may go without output. Pings do not count.
            #[serde(default = "default_stall_deadline", with = "humantime_serde")]
            pub stall_deadline: Duration,
            /// Further attempts at a call that failed before any output.
            #[serde(default = "default_retries")]
            pub retries: u32,
            /// Options for single models, over those of the provider.
            #[serde(default)]
            pub model: BTreeMap<String, Options>,
            $($option: Option<$kind>,)+
        }

        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Options {
            $($(#[$doc])* pub $option: Option<$kind>,)+
        }

        impl ModelProvider {
            pub fn options(&self, id: &str) -> Options {
                let own = self.model.get(id).cloned().unwrap_or_default();
                Options { $($option: own.$option.or_else(|| self.$option.clone()),)+ }
            }
        }
    };
}

with_options! {
    /// Tokens that the model can take in.
    context_window: u64,
    max_output_tokens: u64,
    /// Passed on as it is, since the words differ from model to model.
    effort: String,
    /// Whether to ask for reasoning and its summaries.
    thinking: bool,
    /// False replaces each image with a line of text.
    images: bool,
    prices: Prices,
    /// Further fields of each request, over the Gateway's own.
    extra_body: Map<String, Value>,
    /// Fields of the Gateway's own to leave out, for a server that refuses them.
    omit_fields: Vec<String>,
}

/// Long, because a model may think in silence and a local server may read a prompt for minutes.
fn default_stall_deadline() -> Duration {
    Duration::from_mins(10)
}

fn default_retries() -> u32 {
    4
}

/// US dollars for a million tokens. Cached tokens cost the same as other input unless they have a price.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub api: SearchApi,
    base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    pub api_key_command: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum SearchApi {
    Searxng,
    Brave,
}

#[derive(Clone, Debug)]
pub enum KeySource {
    Env(String),
    File(PathBuf),
    Command(String),
}

fn key_sources(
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

impl ModelProvider {
    /// At most one, once the configuration is checked.
    pub fn key_sources(&self) -> Vec<KeySource> {
        key_sources(&self.api_key_env, &self.api_key_file, &self.api_key_command)
    }
}

impl Search {
    pub fn key_sources(&self) -> Vec<KeySource> {
        key_sources(&self.api_key_env, &self.api_key_file, &self.api_key_command)
    }

    pub fn base_url(&self) -> &str {
        match (&self.base_url, self.api) {
            (Some(url), _) => url,
            (None, SearchApi::Brave) => "https://api.search.brave.com",
            (None, SearchApi::Searxng) => "",
        }
    }
}

impl Config {
    /// Every approved `provider/model`.
    pub fn model_references(&self) -> impl Iterator<Item = String> {
        self.models.iter().flat_map(|(name, provider)| {
            provider.models.iter().map(move |id| format!("{name}/{id}"))
        })
    }

    /// The provider and model id of an approved reference. The error lists the choices.
    pub fn model<'a>(&self, reference: &'a str) -> Result<(&ModelProvider, &'a str), String> {
        let (name, id) = reference.split_once('/').unwrap_or_default();
        let provider = self
            .models
            .get(name)
            .filter(|provider| provider.models.iter().any(|model| model == id));
        provider.map(|provider| (provider, id)).ok_or_else(|| {
            match self.model_references().collect::<Vec<_>>().join(", ").as_str() {
                "" => format!("{reference:?} is not an approved model; add a [models.NAME] table that lists it"),
                known => format!("{reference:?} is not an approved model; use one of: {known}"),
            }
        })
    }
}

/// The error gives the fix, and never the text, which may hold a password.
pub fn parse_base_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("give a URL that starts with http:// or https://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            "take the user and password out of the URL, and use api_key_env, api_key_file or api_key_command",
        );
    }
    if ["/chat/completions", "/messages", "/responses"]
        .iter()
        .any(|end| url.path().ends_with(end))
    {
        return Err("leave out the endpoint's own name; the URL usually ends in /v1");
    }
    Ok(url)
}

/// A key in a table, and what to do about it.
type Problem = (&'static str, String);

fn require(holds: bool, key: &'static str, fix: impl Into<String>) -> Result<(), Problem> {
    if holds {
        Ok(())
    } else {
        Err((key, fix.into()))
    }
}

pub(super) fn check(config: &Config) -> Result<(), Invalid> {
    let within = |table: &[&str], (key, fix): Problem| Invalid::new(&[table, &[key]].concat(), fix);
    for (name, provider) in &config.models {
        if name.is_empty() || name.contains('/') {
            return Err(Invalid::new(
                &["models", name],
                "a provider's name cannot be empty or hold a \"/\"",
            ));
        }
        check_provider(provider).map_err(|problem| within(&["models", name], problem))?;
        for id in provider.model.keys() {
            let table = ["models", name, "model", id];
            if !provider.models.contains(id) {
                return Err(Invalid::new(
                    &table,
                    "add this model to the provider's `models` list, or remove its table",
                ));
            }
            check_options(&provider.options(id)).map_err(|problem| within(&table, problem))?;
        }
    }
    config
        .search
        .iter()
        .try_for_each(check_search)
        .map_err(|problem| within(&["search"], problem))?;
    let default = config
        .default_model
        .as_deref()
        .map(|reference| config.model(reference))
        .transpose();
    default
        .map(drop)
        .map_err(|message| Invalid::new(&["default_model"], message))
}

fn check_access(base_url: &str, keys: &[KeySource]) -> Result<(), Problem> {
    parse_base_url(base_url).map_err(|fix| ("base_url", fix.into()))?;
    let second = if let [.., KeySource::Command(_)] = keys {
        "api_key_command"
    } else {
        "api_key_file"
    };
    require(
        keys.len() < 2,
        second,
        "keep only one of api_key_env, api_key_file and api_key_command",
    )?;
    if let [KeySource::File(file)] = keys {
        require(
            file.is_absolute() || file.starts_with("~"),
            "api_key_file",
            "give a whole path, starting with / or ~/",
        )?;
    }
    let [KeySource::Env(name)] = keys else {
        return Ok(());
    };
    let is_name = !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    require(
        is_name,
        "api_key_env",
        "give the name of an environment variable, not the key itself",
    )
}

fn check_provider(provider: &ModelProvider) -> Result<(), Problem> {
    check_access(&provider.base_url, &provider.key_sources())?;
    let listed = !provider.models.is_empty() && !provider.models.iter().any(String::is_empty);
    require(
        listed,
        "models",
        "list the id of each model that sessions may use",
    )?;
    require(
        provider.stall_deadline >= Duration::from_millis(100),
        "stall_deadline",
        "set it to \"100ms\" or more",
    )?;
    let is_header = |name: &String| HeaderName::try_from(name).is_ok();
    require(
        provider.api_key_header.iter().all(is_header),
        "api_key_header",
        "give the name of an HTTP header",
    )?;
    for (name, value) in &provider.headers {
        let valid = is_header(name) && HeaderValue::try_from(value).is_ok();
        require(
            valid,
            "headers",
            format!("{name:?} needs a valid HTTP header name and a value on one line"),
        )?;
    }
    check_options(&provider.options(""))
}

fn check_options(options: &Options) -> Result<(), Problem> {
    let roomy = options
        .context_window
        .is_none_or(|tokens| tokens >= MIN_CONTEXT_WINDOW);
    require(
        roomy,
        "context_window",
        format!("it counts tokens; set it to {MIN_CONTEXT_WINDOW} or more"),
    )?;
    require(
        options.max_output_tokens != Some(0),
        "max_output_tokens",
        "set it to 1 or more, or leave it out",
    )?;
    let each = |prices: Prices| {
        [
            Some(prices.input),
            Some(prices.output),
            prices.cache_read,
            prices.cache_write,
        ]
    };
    let priced = options
        .prices
        .into_iter()
        .flat_map(each)
        .flatten()
        .all(|price| price.is_finite() && price >= 0.0);
    require(
        priced,
        "prices",
        "give US dollars for a million tokens, 0 or more",
    )?;
    RESERVED_FIELDS.iter().try_for_each(|&field| {
        let fix = || format!("remove `{field}`, which the Gateway must write itself");
        require(
            options
                .extra_body
                .iter()
                .all(|body| !body.contains_key(field)),
            "extra_body",
            fix(),
        )?;
        require(
            options
                .omit_fields
                .iter()
                .flatten()
                .all(|omitted| omitted != field),
            "omit_fields",
            fix(),
        )
    })
}

fn check_search(search: &Search) -> Result<(), Problem> {
    check_access(search.base_url(), &search.key_sources())?;
    let keyed = search.api != SearchApi::Brave || !search.key_sources().is_empty();
    require(
        keyed,
        "api",
        "Brave needs a key; add api_key_env, api_key_file or api_key_command",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let presets = presets_from_keys(|_| true);
        assert_eq!(presets.len(), key_variables().count());
        for Preset {
            table,
            default_model,
            ..
        } in presets
        {
            parse(format!(
                "default_model = {default_model:?}\n{table}{}",
                search_preset(|_| true).unwrap()
            ))
            .unwrap();
        }
        assert!(presets_from_keys(|_| false).is_empty());
    }
}
