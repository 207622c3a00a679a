//! For `init`: the configuration of a local model server, made from what the server says.

use gateway_config::{
    Config,
    models::{MIN_CONTEXT_WINDOW, Preset, parse_base_url},
};
use gateway_model_api::{ErrorCause, ModelEndpoint};

use super::{ServedWindows, listing::LlamaProperties};
use crate::error::Error;

/// A server that can be given by name.
struct KnownServer {
    name: &'static str,
    /// Where it listens unless it is told otherwise.
    port: u16,
}

const KNOWN_SERVERS: [KnownServer; 4] = [
    KnownServer {
        name: "ollama",
        port: 11434,
    },
    KnownServer {
        name: "llama.cpp",
        port: 8080,
    },
    KnownServer {
        name: "vllm",
        port: 8000,
    },
    KnownServer {
        name: "lmstudio",
        port: 1234,
    },
];

/// The `[models.NAME]` table for a server that needs no key, which is given by name or by URL.
///
/// Without `model`, all of the server's chat models are approved.
pub async fn local_server(server: &str, model: Option<&str>) -> Result<Preset, Error> {
    let url = base_url(server)?;
    let endpoint = keyless_endpoint(&url)?;

    let mut windows = match ServedWindows::listed(&endpoint).await {
        Ok(windows) => windows.with_loaded(&endpoint).await,
        // A server that lists nothing may still serve the model that the user has named.
        Err(error) if model.is_some() && error.cause != ErrorCause::Unreachable => {
            ServedWindows::default()
        }
        Err(error) => {
            let why = format!("it {}; check that it is running there", error.summary());
            return Err(Error::Server(why));
        }
    };

    windows.llama = LlamaProperties::fetch(&endpoint).await;
    let listing = &windows.listing;
    let models = match model {
        Some(model) => vec![model],
        None => listing.ids().filter(|id| !id.contains("embed")).collect(),
    };
    let Some(default_model) = models.first() else {
        return Err(Error::Server("it lists no model; load one first".into()));
    };

    // Ollama's window is not written down, since the user is about to be told to change it.
    let window = listing
        .context_window(default_model, &windows.llama)
        .map(|tokens| tokens.max(MIN_CONTEXT_WINDOW));
    Ok(Preset {
        warning: windows.ollama_warning(default_model),
        ..Preset::local(&url, &models, window)
    })
}

fn base_url(name_or_url: &str) -> Result<String, Error> {
    let url = match KNOWN_SERVERS.iter().find(|known| known.name == name_or_url) {
        Some(known) => format!("http://127.0.0.1:{}", known.port),
        None => name_or_url.into(),
    };
    let mut url = parse_base_url(&url).map_err(|advice| {
        let names = KNOWN_SERVERS.map(|known| known.name).join(", ");
        Error::Server(format!("{advice}, or one of: {names}"))
    })?;

    if url.path() == "/" {
        url.set_path("/v1");
    }
    Ok(url.into())
}

/// An endpoint needs a checked table, so this makes one with a placeholder for the models.
fn keyless_endpoint(url: &str) -> Result<ModelEndpoint, Error> {
    let table = Preset::local(url, &["unknown"], None).table;
    let config =
        Config::parse("init".as_ref(), table).map_err(|error| Error::Server(error.to_string()))?;
    Ok(ModelEndpoint::new("local", &config.models["local"], 0))
}
