//! An approved model, with every default filled in.

use gateway_config::models::{ModelProvider, Options};
use gateway_domain::entry::{Api, Usage};

/// Anthropic requires a limit, and every current Claude model allows this one.
const ANTHROPIC_OUTPUT_TOKENS: u64 = 32_000;

#[derive(Debug)]
pub struct Model {
    /// `provider/model`.
    pub reference: String,
    pub id: String,
    pub api: Api,
    /// Some options of Chat Completions have a different name at different hosts.
    pub(super) host: String,
    pub(super) options: Options,
}

impl Model {
    pub fn new(provider_name: &str, provider: &ModelProvider, id: &str) -> Self {
        let url = reqwest::Url::parse(&provider.base_url).ok();
        Self {
            reference: format!("{provider_name}/{id}"),
            id: id.into(),
            api: provider.api,
            host: url
                .as_ref()
                .and_then(|url| url.host_str())
                .unwrap_or_default()
                .into(),
            options: provider.options(id),
        }
    }

    /// The defaults are the smallest windows of current hosted models. A wrong one is caught as an overflow.
    pub fn context_window(&self) -> u64 {
        self.options.context_window.unwrap_or(match self.api {
            Api::Anthropic => 200_000,
            Api::OpenAiResponses => 272_000,
            Api::OpenAiChat => 128_000,
        })
    }

    /// The size of a request, in tokens, above which it leaves too little room for the reply.
    pub fn compact_above(&self) -> u64 {
        let window = self.context_window();
        window
            - self
                .max_output_tokens()
                .unwrap_or(0)
                .clamp(window / 5, window / 2)
    }

    pub(super) fn max_output_tokens(&self) -> Option<u64> {
        let required = (self.api == Api::Anthropic)
            .then(|| ANTHROPIC_OUTPUT_TOKENS.min(self.context_window() / 4));
        self.options.max_output_tokens.or(required)
    }

    /// By default, only for the makers' own models that take the option, since others refuse it.
    pub(super) fn thinks(&self) -> bool {
        let (family, older): (_, &[_]) = match self.api {
            Api::Anthropic => ("claude-", &["claude-3", "-4-0", "-4-1", "-4-2025", "-4-5"]),
            Api::OpenAiResponses | Api::OpenAiChat => {
                ("gpt-", &["gpt-3", "gpt-4", "gpt-oss", "-chat"])
            }
        };
        let current =
            self.id.starts_with(family) && !older.iter().any(|part| self.id.contains(part));
        self.options.thinking.unwrap_or(current)
    }

    /// Configured prices come before a cost that the provider reported.
    pub(super) fn priced(&self, usage: Usage) -> Usage {
        let Some(prices) = self.options.prices else {
            return usage;
        };
        let cached = usage
            .cache_read_tokens
            .saturating_add(usage.cache_write_tokens);
        let parts = [
            (usage.input_tokens.saturating_sub(cached), prices.input),
            (
                usage.cache_read_tokens,
                prices.cache_read.unwrap_or(prices.input),
            ),
            (
                usage.cache_write_tokens,
                prices.cache_write.unwrap_or(prices.input),
            ),
            (usage.output_tokens, prices.output),
        ];
        let micros: f64 = parts
            .iter()
            .map(|&(tokens, price)| tokens as f64 * price)
            .sum();
        Usage {
            cost_micros: micros.round() as u64,
            ..usage
        }
    }
}
