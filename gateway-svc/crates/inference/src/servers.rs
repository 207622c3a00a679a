//! Free questions to a model server, for `init` and `doctor`.

use serde_json::Value;

use super::Error;
use gateway_config::{
    Config,
    models::{MIN_CONTEXT_WINDOW, Preset, parse_base_url},
};
use gateway_model_api::{Cause, Endpoint, Model};

/// Where each server listens unless it is told otherwise.
const NAMED: [(&str, u16); 4] = [
    ("ollama", 11434),
    ("llama.cpp", 8080),
    ("vllm", 8000),
    ("lmstudio", 1234),
];
/// llama.cpp's description of itself, beside `/v1`.
const PROPERTIES: &str = "../props";

/// The table for a server that needs no key, given by name or by URL. Without `model`, all its models are approved.
pub async fn local_server(server: &str, model: Option<&str>) -> Result<Preset, Error> {
    let named = NAMED
        .iter()
        .find(|(name, _)| *name == server)
        .map(|(_, port)| format!("http://127.0.0.1:{port}"));
    let mut url = parse_base_url(named.as_deref().unwrap_or(server)).map_err(|fix| {
        Error::Server(format!(
            "{fix}, or one of: {}",
            NAMED.map(|(name, _)| name).join(", ")
        ))
    })?;
    if url.path() == "/" {
        url.set_path("/v1");
    }
    let draft = Preset::local(url.as_str(), &["unknown"], None).table;
    let config =
        Config::parse("init".as_ref(), draft).map_err(|error| Error::Server(error.to_string()))?;
    let endpoint = Endpoint::new("local", &config.models["local"], 0);
    let listing = match endpoint.get("models").await {
        Err(error) if model.is_none() || error.cause == Cause::Unreachable => {
            return Err(Error::Server(format!(
                "it {}; check that it is running there",
                error.summary()
            )));
        }
        listing => listing.unwrap_or_default(),
    };
    let chatting = |id: &&str| !id.contains("embed");
    let models: Vec<_> = model.map_or_else(
        || ids(&listing).filter(chatting).collect(),
        |model| vec![model],
    );
    let first = models
        .first()
        .ok_or_else(|| Error::Server("it lists no model; load one first".into()))?;
    let window = window(
        &listing,
        &endpoint.get(PROPERTIES).await.unwrap_or_default(),
        first,
    );
    Ok(Preset::local(
        url.as_str(),
        &models,
        window.map(|tokens| tokens.max(MIN_CONTEXT_WINDOW)),
    ))
}

/// Checks a model's key and server at no cost. Gives warnings about what may still go wrong.
pub async fn check_model(config: &Config, reference: &str) -> Result<Vec<String>, Error> {
    let (table, id) = config.model(reference).map_err(Error::NotApproved)?;
    let name = reference.split_once('/').unwrap_or_default().0;
    let endpoint = Endpoint::new(name, table, 0);
    // OpenRouter lists its models to anyone.
    if endpoint.host() == "openrouter.ai"
        && let Some(error) = endpoint
            .get("key")
            .await
            .err()
            .filter(|error| error.cause == Cause::Key)
    {
        return Err(error.into());
    }
    let listing = match endpoint.get("models").await {
        Err(error) if matches!(error.cause, Cause::NoKey | Cause::Key | Cause::Unreachable) => {
            return Err(error.into());
        }
        Err(error) => return Ok(vec![format!("cannot list the models: {error}")]),
        Ok(listing) => listing,
    };
    let is_llama = listing["data"][0]["owned_by"] == "llamacpp";
    let properties = if is_llama {
        endpoint.get(PROPERTIES).await.unwrap_or_default()
    } else {
        Value::Null
    };
    let mut warnings = Vec::new();
    // llama.cpp answers to any id, and Anthropic lists an alias under its dated name.
    if !is_llama
        && listing["has_more"] != true
        && !ids(&listing).any(|listed| listed.starts_with(id))
    {
        warnings.push(format!(
            "the server does not list {id:?}; check `models` in [models.{name}]"
        ));
    }
    if properties["chat_template_caps"]["supports_tools"] == false {
        warnings.push(
            "the model's chat template has no tools; start llama.cpp with --jinja and one that has"
                .into(),
        );
    }
    let configured = Model::new(name, table, id).context_window();
    if let Some(window) = window(&listing, &properties, id).filter(|&window| window < configured) {
        warnings.push(format!(
            "the model's window is {window} tokens; set `context_window` in [models.{name}] to that"
        ));
    }
    Ok(warnings)
}

fn ids(listing: &Value) -> impl Iterator<Item = &str> {
    listing["data"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|model| model["id"].as_str())
}

fn window(listing: &Value, properties: &Value, id: &str) -> Option<u64> {
    let listed = listing["data"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|model| model["id"] == id);
    let fields = ["max_model_len", "context_length", "max_input_tokens"];
    let served = properties["default_generation_settings"]["n_ctx"]
        .as_u64()
        .filter(|&tokens| tokens > 0);
    served.or_else(|| fields.iter().find_map(|field| listed?[field].as_u64()))
}
