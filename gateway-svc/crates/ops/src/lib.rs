//! What an operator can do. The control API and the web UI both call these functions, and add nothing to them.

mod changes;
mod create;
mod environments;
mod export;
mod sessions;

use std::sync::{Arc, OnceLock};

use outrigger_protocol::control::{Gateway, Profile};

use gateway_anchor::Anchors;
use gateway_config::Config;
use gateway_domain::Refused;
use gateway_environment::Environments;
use gateway_inference::Inference;
use gateway_placement::Placements;
use gateway_session::{Sessions, credentials::Credentials};
use gateway_store::Store;
use gateway_support::task;
use gateway_text::chain;

/// A refusal or failure, by what the operator can do about it. The text names the cause and the way out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Exists(String),
    #[error("{0}")]
    NotNow(String),
    #[error("{0}")]
    Limit(String),
    #[error("{0}")]
    Unavailable(String),
}

pub struct Ops {
    pub config: Arc<Config>,
    pub store: Store,
    pub sessions: Arc<Sessions>,
    pub credentials: Arc<Credentials>,
    pub environments: Arc<Environments>,
    pub anchors: Arc<Anchors>,
    pub inference: Arc<Inference>,
    pub placements: Arc<Placements>,
    /// Whether a command hosts this Gateway.
    pub hosted: bool,
    /// Whether ingress is putting new work off.
    pub shedding: Box<dyn Fn() -> bool + Send + Sync>,
    /// Makes a one-time login URL. Set once the web UI is listening.
    pub login_url: OnceLock<Box<dyn Fn() -> String + Send + Sync>>,
}

impl Ops {
    pub fn gateway(&self) -> Gateway {
        let config = &self.config;
        let load = self.environments.load();
        let profiles = config.profiles.iter().map(|(name, profile)| Profile {
            name: name.clone(),
            provider: profile.provider.clone(),
            not_isolated: gateway_environment::not_isolated(profile).unwrap_or_default(),
        });
        Gateway {
            version: env!("CARGO_PKG_VERSION").into(),
            id: self.store.gateway_id().to_string(),
            hosted: self.hosted,
            default_model: self.default_model().unwrap_or_default(),
            default_placement: config.default_placement().into(),
            models: config.model_references().collect(),
            profiles: profiles.collect(),
            workers: load.workers as u32,
            max_workers: config.limits.max_workers as u32,
            queued: load.queued as u32,
            shedding: (self.shedding)(),
        }
    }

    pub fn create_login_url(&self) -> Result<String, Error> {
        self.login_url
            .get()
            .map(|make| make())
            .ok_or_else(|| needs_serve("the web UI"))
    }

    /// The configured default, or the only model.
    fn default_model(&self) -> Option<String> {
        let mut models = self.config.model_references();
        self.config
            .default_model
            .clone()
            .or_else(|| models.next().filter(|_| models.next().is_none()))
    }
}

fn needs_serve(what: &str) -> Error {
    Error::NotNow(format!(
        "{what} needs a running Gateway; start `gateway-svc serve` first"
    ))
}

/// An optional field's value.
fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        let message = refused.to_string();
        match refused {
            Refused::Invalid(_) | Refused::OtherSession => Self::Invalid(message),
            Refused::NotNow(_) | Refused::Fenced => Self::NotNow(message),
            Refused::Limit(_) => Self::Limit(message),
        }
    }
}

impl From<gateway_store::Error> for Error {
    fn from(error: gateway_store::Error) -> Self {
        Self::Unavailable(chain(&error))
    }
}

impl From<task::Error> for Error {
    fn from(error: task::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<gateway_session::Error> for Error {
    fn from(error: gateway_session::Error) -> Self {
        match error {
            gateway_session::Error::Refused(refused) => refused.into(),
            gateway_session::Error::Store(error) => Self::Unavailable(chain(&error)),
            gateway_session::Error::NotFound(_) => Self::NotFound(error.to_string()),
        }
    }
}

impl From<gateway_anchor::Error> for Error {
    fn from(error: gateway_anchor::Error) -> Self {
        if error.is_bad_request() {
            Self::Invalid(chain(&error))
        } else {
            Self::NotNow(chain(&error))
        }
    }
}

impl From<gateway_environment::Error> for Error {
    fn from(error: gateway_environment::Error) -> Self {
        Self::NotNow(chain(&error))
    }
}

impl From<gateway_placement::Error> for Error {
    fn from(error: gateway_placement::Error) -> Self {
        match error {
            gateway_placement::Error::Session(error) => error.into(),
            gateway_placement::Error::Anchor(error) => error.into(),
            error => Self::NotNow(chain(&error)),
        }
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound(message) => Self::not_found(message),
            Error::Invalid(message) => Self::invalid_argument(message),
            Error::Exists(message) => Self::already_exists(message),
            Error::NotNow(message) => Self::failed_precondition(message),
            Error::Limit(message) => Self::resource_exhausted(message),
            Error::Unavailable(message) => Self::unavailable(message),
        }
    }
}
