//! An approved model, with every default filled in.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use gateway_config::models::{MIN_CONTEXT_WINDOW, ModelProvider, Options};
use gateway_domain::entry::{Api, Assistant, Usage};

use crate::{BYTES_PER_TOKEN, Error, catalogue::KnownModel};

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
#[derive(Clone, Debug)]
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
    known: Option<KnownModel>,
    /// The window that its server has reported, or 0. It changes no byte of a request.
    served_window: Arc<AtomicU64>,
    /// Whether its provider has said that it does not reason.
    lacks_reasoning: Arc<AtomicBool>,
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
        let host = url
            .as_ref()
            .and_then(|url| url.host_str())
            .unwrap_or_default();
        Self {
            reference: format!("{provider_name}/{id}"),
            id: id.into(),
            api: provider.api,
            host: host.into(),
            options: provider.options(id),
            known: KnownModel::find(host, id),
            served_window: Arc::default(),
            lacks_reasoning: Arc::default(),
        }
    }

    /// The same model, with a session's effort in place of the configured one.
    #[must_use]
    pub fn with_effort(&self, effort: &str) -> Self {
        let mut model = self.clone();
        model.options.effort = Some(effort.into());
        model
    }

    /// Records the window that the model's server reports, and gives whether that is news.
    pub fn learn_window(&self, tokens: u64) -> bool {
        let tokens = tokens.max(MIN_CONTEXT_WINDOW);
        self.served_window.swap(tokens, Relaxed) != tokens
    }

    /// Whether the config settles the window, so that its server need not be asked.
    pub fn has_configured_window(&self) -> bool {
        self.options.context_window.is_some()
    }

    /// Whether the cost of a call will be known. OpenRouter reports it over Chat Completions.
    pub fn has_price(&self) -> bool {
        let is_reported = self.host == "openrouter.ai" && self.api == Api::OpenAiChat;
        self.options.prices.is_some() || self.known.is_some() || is_reported
    }

    /// A guess at the cost of a call whose server reports no usage, which a limit must still count.
    pub fn guess_cost_micros(&self, request_bytes: usize, reply: &Assistant) -> u64 {
        let argument_bytes: usize = reply.calls.iter().map(|call| call.arguments.len()).sum();
        let reply_bytes = reply.text.len() + reply.thinking.len() + argument_bytes;
        let guess = Usage {
            input_tokens: request_bytes as u64 / BYTES_PER_TOKEN,
            output_tokens: reply_bytes as u64 / BYTES_PER_TOKEN,
            ..Usage::default()
        };
        self.priced(guess).cost_micros
    }

    /// Takes note if the provider refused an option that was only a guess. Gives whether it did, in
    /// which case one more try, encoded again, is worth making.
    pub fn learn_from(&self, error: &Error) -> bool {
        let is_about_reasoning = error
            .detail
            .to_lowercase()
            .contains("encrypted content is not supported");
        let was_guess = is_about_reasoning && self.is_unknown_deployment();
        self.lacks_reasoning.fetch_or(was_guess, Relaxed);
        was_guess
    }

    /// How many tokens the model can take in: by the config, or its server, or the catalogue.
    ///
    /// The defaults are the smallest windows of current hosted models. If the real one is smaller,
    /// the provider reports an overflow, and the conversation is compacted then.
    pub fn context_window(&self) -> u64 {
        let default = match self.api {
            Api::Anthropic => 200_000,
            Api::OpenAiResponses => 272_000,
            Api::OpenAiChat => 128_000,
        };
        let served = Some(self.served_window.load(Relaxed)).filter(|&tokens| tokens > 0);
        let known = self.known.map(|known| known.context_window);
        self.options
            .context_window
            .or(served)
            .or(known)
            .unwrap_or(default)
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
        if self.options.max_output_tokens.is_some() || self.api != Api::Anthropic {
            return self.options.max_output_tokens;
        }
        let wanted = if self.is_current_claude() {
            CLAUDE_OUTPUT_TOKENS
        } else {
            ANTHROPIC_OUTPUT_TOKENS
        };
        let known_limit = self.known.and_then(|known| known.max_output_tokens);
        let quarter_of_window = self.options.context_window.map(|window| window / 4);
        [Some(wanted), known_limit, quarter_of_window]
            .into_iter()
            .flatten()
            .min()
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

    /// Whether to ask for reasoning in a form that can be sent back.
    pub(crate) fn may_reason(&self) -> bool {
        self.thinks() || self.is_guessed_to_reason()
    }

    fn is_guessed_to_reason(&self) -> bool {
        self.is_unknown_deployment() && !self.lacks_reasoning.load(Relaxed)
    }

    /// Azure knows a model by the name of its deployment, which need not say what it is.
    fn is_unknown_deployment(&self) -> bool {
        let is_known = self.id.starts_with(GPT.id_prefix) || self.options.thinking.is_some();
        self.host.ends_with(".azure.com") && !is_known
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

    /// The usage with its cost. Configured prices overrule a cost that the provider reported, and
    /// that overrules the catalogue.
    pub(crate) fn priced(&self, usage: Usage) -> Usage {
        let known = self.known.filter(|_| usage.cost_micros == 0);
        let known_prices = known.map(|known| known.prices_for(usage.input_tokens));
        let Some(prices) = self.options.prices.or(known_prices) else {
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
