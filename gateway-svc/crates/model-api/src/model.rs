//! An approved model, with every default filled in.

use gateway_config::models::{ModelProvider, Options};
use gateway_domain::entry::{Api, Usage};

/// Anthropic's API requires a limit, and every model behind it allows this one.
const ANTHROPIC_OUTPUT_TOKENS: u64 = 32_000;
/// The limit for current Claude models. Thinking counts toward it, and at high effort needs as much.
const CLAUDE_OUTPUT_TOKENS: u64 = 64_000;
/// The starts of the ids of DeepSeek's own models, which proxies keep.
const DEEPSEEK_IDS: [&str; 3] = ["deepseek-chat", "deepseek-reasoner", "deepseek-v4"];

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
        let output_tokens = self.reserved_output_tokens().unwrap_or(0);
        let reply_room = output_tokens.clamp(window / 5, window / 2);
        window - reply_room
    }

    /// `None` leaves the limit to the provider.
    pub(crate) fn max_output_tokens(&self) -> Option<u64> {
        if self.options.max_output_tokens.is_some() || !self.is_current_claude() {
            return self.reserved_output_tokens();
        }
        // With no configured window, the real one is far above the size at which we compact.
        let window = self.options.context_window.unwrap_or(u64::MAX);
        Some(CLAUDE_OUTPUT_TOKENS.min(window / 4))
    }

    /// How much of the window is kept free for a reply. `None` if a reply has no limit.
    fn reserved_output_tokens(&self) -> Option<u64> {
        match self.options.max_output_tokens {
            None if self.api == Api::Anthropic => {
                Some(ANTHROPIC_OUTPUT_TOKENS.min(self.context_window() / 4))
            }
            configured => configured,
        }
    }

    fn is_current_claude(&self) -> bool {
        self.api == Api::Anthropic && CLAUDE.thinks(&self.id)
    }

    /// Whether this is a Claude model from before adaptive thinking, which needs a budget for it.
    pub(crate) fn needs_thinking_budget(&self) -> bool {
        self.id.starts_with(CLAUDE.id_prefix) && !CLAUDE.thinks(&self.id)
    }

    /// Whether Chat Completions refuses `max_tokens` here, as it does for OpenAI's reasoning models.
    pub(crate) fn needs_max_completion_tokens(&self) -> bool {
        let is_azure = self.host.ends_with(".openai.azure.com");
        self.host == "api.openai.com" || is_azure || GPT.thinks(&self.id)
    }

    /// Whether every reply in a request must have `reasoning_content`, even one that had none.
    pub(crate) fn needs_reasoning_field(&self) -> bool {
        let is_deepseek = self.host == "api.deepseek.com"
            || DEEPSEEK_IDS.iter().any(|id| self.id.starts_with(id));
        self.api == Api::OpenAiChat && is_deepseek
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
