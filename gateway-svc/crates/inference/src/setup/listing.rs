//! What a server says about its models.

use gateway_model_api::{Error, ModelEndpoint};
use serde_json::Value;

/// The names under which vLLM, OpenRouter and Anthropic list a model's context window.
const WINDOW_FIELDS: [&str; 3] = ["max_model_len", "context_length", "max_input_tokens"];

/// The answer to `GET /models`. The default lists nothing.
#[derive(Default)]
pub struct ModelListing(Value);

/// llama.cpp's description of itself. The default, which other servers get, says nothing.
#[derive(Default)]
pub struct LlamaProperties(Value);

impl ModelListing {
    pub async fn fetch(endpoint: &ModelEndpoint) -> Result<Self, Error> {
        Ok(Self(endpoint.get("models").await?))
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.models().filter_map(|model| model["id"].as_str())
    }

    /// Whether this is only the first page.
    pub fn has_more(&self) -> bool {
        self.0["has_more"] == true
    }

    pub fn is_from_llama(&self) -> bool {
        self.0["data"][0]["owned_by"] == "llamacpp"
    }

    /// The model's context window in tokens. The one that llama.cpp was started with comes first.
    pub fn context_window(&self, id: &str, properties: &LlamaProperties) -> Option<u64> {
        if let Some(served) = properties.context_window() {
            return Some(served);
        }
        let model = self.models().find(|model| model["id"] == id)?;
        WINDOW_FIELDS.iter().find_map(|field| model[field].as_u64())
    }

    fn models(&self) -> impl Iterator<Item = &Value> {
        self.0["data"].as_array().into_iter().flatten()
    }
}

impl LlamaProperties {
    pub async fn fetch(endpoint: &ModelEndpoint) -> Self {
        // The document is beside `/v1`, not under it.
        Self(endpoint.get("../props").await.unwrap_or_default())
    }

    /// Whether the server says that its chat template cannot call tools.
    pub fn lacks_tools(&self) -> bool {
        self.0["chat_template_caps"]["supports_tools"] == false
    }

    fn context_window(&self) -> Option<u64> {
        let tokens = self.0["default_generation_settings"]["n_ctx"].as_u64();
        tokens.filter(|&tokens| tokens > 0)
    }
}
