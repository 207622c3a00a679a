//! An approved model, with every default filled in.

use gateway_config::models::{ModelProvider, Options};
use gateway_domain::entry::{Api, Usage};

/// Anthropic requires a limit, and every current Claude model allows this one.
const ANTHROPIC_OUTPUT_TOKENS: u64 = 32_000;

const CLAUDE: ModelFamily = ModelFamily {
    id_prefix: "claude-",
    without_thinking: &["claude-3", "-4-0", "-4-1", "-4-2025", "-4-5"],
};
const GPT: ModelFamily = ModelFamily {
    id_prefix: "gpt-",
    without_thinking: &["gpt-3", "gpt-4", "gpt-oss", "-chat"],
};

/// One model of one configured provider.
#[derive(Debug)]
pub struct Model {
    /// `provider/model`, as users and stored entries name it.
    pub reference: String,
    /// The name that the provider knows it by.
    pub id: String,
    /// The API that its provider speaks.
    pub api: Api,
    /// Some options of Chat Completions have a different name at different hosts.
    pub(crate) host: String,
    pub(crate) options: Options,
}

/// The models of the maker of an API.
struct ModelFamily {
    id_prefix: &'static str,
    /// Parts of the ids of those that refuse the option that asks for thinking.
    without_thinking: &'static [&'static str],
}

impl Model {
    /// The model `id` of the table `[models.PROVIDER_NAME]`.
    pub fn new(provider_name: &str, provider: &ModelProvider, id: &str) -> Self {
        let url = reqwest::Url::parse(&provider.base_url).ok();
        let host = url.as_ref().and_then(|url| url.host_str());
        Self {
            reference: format!("{provider_name}/{id}"),
            id: id.into(),
            api: provider.api,
            host: host.unwrap_or_default().into(),
            options: provider.options(id),
        }
    }

    /// How many tokens the model can take in.
    ///
    /// The defaults are the smallest windows of current hosted models. If the real one is smaller,
    /// the provider reports an overflow, and the conversation is compacted then.
    pub fn context_window(&self) -> u64 {
        let default = match self.api {
            Api::Anthropic => 200_000,
            Api::OpenAiResponses => 272_000,
            Api::OpenAiChat => 128_000,
        };
        self.options.context_window.unwrap_or(default)
    }

    /// The size of a request, in tokens, above which it leaves too little room for the reply.
    pub fn compaction_threshold(&self) -> u64 {
        let window = self.context_window();
        let output_tokens = self.max_output_tokens().unwrap_or(0);
        let reply_room = output_tokens.clamp(window / 5, window / 2);
        window - reply_room
    }

    /// `None` leaves the limit to the provider.
    pub(crate) fn max_output_tokens(&self) -> Option<u64> {
        match self.options.max_output_tokens {
            None if self.api == Api::Anthropic => {
                Some(ANTHROPIC_OUTPUT_TOKENS.min(self.context_window() / 4))
            }
            configured => configured,
        }
    }

    /// Whether to ask for thinking. By default only the current models of the API's maker are
    /// asked, since others refuse the option.
    pub(crate) fn thinks(&self) -> bool {
        let family = match self.api {
            Api::Anthropic => CLAUDE,
            Api::OpenAiResponses | Api::OpenAiChat => GPT,
        };
        self.options.thinking.unwrap_or(family.thinks(&self.id))
    }

    /// The usage with its cost. Configured prices overrule a cost that the provider reported.
    pub(crate) fn priced(&self, usage: Usage) -> Usage {
        let Some(prices) = self.options.prices else {
            return usage;
        };
        let cached_tokens = usage
            .cache_read_tokens
            .saturating_add(usage.cache_write_tokens);
        let uncached_tokens = usage.input_tokens.saturating_sub(cached_tokens);

        // A price in dollars for a million tokens is also one in millionths of a dollar for one.
        let micros = uncached_tokens as f64 * prices.input
            + usage.cache_read_tokens as f64 * prices.cache_read.unwrap_or(prices.input)
            + usage.cache_write_tokens as f64 * prices.cache_write.unwrap_or(prices.input)
            + usage.output_tokens as f64 * prices.output;
        Usage {
            cost_micros: micros.round() as u64,
            ..usage
        }
    }
}

impl ModelFamily {
    fn thinks(&self, id: &str) -> bool {
        let refuses_thinking = self.without_thinking.iter().any(|part| id.contains(part));
        id.starts_with(self.id_prefix) && !refuses_thinking
    }
}
