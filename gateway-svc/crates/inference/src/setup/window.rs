//! The context window that a server really gives a model.

use gateway_model_api::{Error, ModelEndpoint};
use serde_json::Value;

use super::listing::{LlamaProperties, ModelListing};

/// With less, the prompt, the tools and one file leave no room to work.
const USEFUL_WINDOW: u64 = 16_000;
const OLLAMA_ADVICE: &str = "Ollama gives a model as little as 4,096 tokens, and drops the start of \
    a longer conversation in silence; start it with OLLAMA_CONTEXT_LENGTH=64000";

/// All that a server says about its windows.
#[derive(Default)]
pub struct ServedWindows {
    pub(super) listing: ModelListing,
    pub(super) llama: LlamaProperties,
    /// Ollama's list of its loaded models. Null for any other server.
    ollama: Value,
}

impl ServedWindows {
    /// What the server's list of models says.
    pub async fn listed(endpoint: &ModelEndpoint) -> Result<Self, Error> {
        Ok(Self {
            listing: ModelListing::fetch(endpoint).await?,
            ..Self::default()
        })
    }

    /// Adds what llama.cpp or Ollama says of the models that it has loaded.
    pub async fn with_loaded(mut self, endpoint: &ModelEndpoint) -> Self {
        if self.listing.is_from_llama() {
            self.llama = LlamaProperties::fetch(endpoint).await;
        } else if endpoint.is_keyless() {
            self.ollama = endpoint.get("../api/ps").await.unwrap_or_default();
        }
        self
    }

    /// The model's window in tokens, if the server has said.
    pub fn of(&self, id: &str) -> Option<u64> {
        let tagged = format!("{id}:latest");
        let mut loaded = self.ollama["models"].as_array().into_iter().flatten();
        match loaded.find(|model| model["name"] == id || model["name"] == tagged) {
            Some(model) => model["context_length"].as_u64(),
            None => self.listing.context_window(id, &self.llama),
        }
    }

    /// A warning if this is Ollama, unless it is known to give the model a useful window.
    pub(super) fn ollama_warning(&self, id: &str) -> Option<String> {
        let is_useful = self.of(id).is_some_and(|tokens| tokens >= USEFUL_WINDOW);
        (self.ollama["models"].is_array() && !is_useful).then(|| OLLAMA_ADVICE.into())
    }
}

/// What a session's user is told of a window that is too small to work in.
pub fn small_window_warning(tokens: u64) -> Option<String> {
    (tokens < USEFUL_WINDOW).then(|| {
        format!(
            "The model's server gives it a window of only {tokens} tokens, so the conversation is \
             summarised all the time. Give it more (for Ollama, with OLLAMA_CONTEXT_LENGTH)."
        )
    })
}
