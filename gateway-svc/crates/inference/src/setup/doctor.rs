//! For `doctor`: whether a configured model is likely to work.

use gateway_config::Config;
use gateway_model_api::{ErrorCause, Model, ModelEndpoint};

use super::{ServedWindows, listing::ModelListing};
use crate::error::Error;

const NO_TOOLS: &str =
    "the model's chat template has no tools; start llama.cpp with --jinja and one that has";

/// Checks a model's key and server at no cost. Returns warnings about what may still go wrong.
pub async fn check_model(config: &Config, reference: &str) -> Result<Vec<String>, Error> {
    let (table, id) = config.model(reference).map_err(Error::NotApproved)?;
    let (provider, _) = reference.split_once('/').unwrap_or_default();
    let endpoint = ModelEndpoint::new(provider, table, 0);

    // OpenRouter lists its models to anyone, so its listing does not test the key.
    if endpoint.host() == "openrouter.ai"
        && let Err(error) = endpoint.get("key").await
        && error.cause == ErrorCause::KeyRefused
    {
        return Err(error.into());
    }

    let windows = match ServedWindows::listed(&endpoint).await {
        Ok(windows) => windows.with_loaded(&endpoint).await,
        Err(error) if stops_every_call(error.cause) => return Err(error.into()),
        Err(error) => return Ok(vec![format!("cannot list the models: {error}")]),
    };

    let mut warnings = Vec::from_iter(windows.ollama_warning(id));
    if !may_serve(&windows.listing, id) {
        warnings.push(format!(
            "the server does not list {id:?}; check `models` in [models.{provider}]"
        ));
    }
    if windows.llama.lacks_tools() {
        warnings.push(NO_TOOLS.into());
    }
    if let Some(window) = windows.of(id)
        && window < Model::new(provider, table, id).context_window()
    {
        warnings.push(format!(
            "the model's window is {window} tokens; \
            set `context_window` in [models.{provider}] to that"
        ));
    }
    Ok(warnings)
}

fn stops_every_call(cause: ErrorCause) -> bool {
    matches!(
        cause,
        ErrorCause::NoKey | ErrorCause::KeyRefused | ErrorCause::Unreachable
    )
}

/// llama.cpp answers to any id, and Anthropic lists an alias under its dated name.
fn may_serve(listing: &ModelListing, id: &str) -> bool {
    listing.is_from_llama()
        || listing.has_more()
        || listing.ids().any(|listed| listed.starts_with(id))
}
