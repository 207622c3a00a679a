//! The Gateway's own settings and load.

use outrigger_protocol::control::{Gateway, Profile};

use crate::{Error, Ops};

impl Ops {
    /// Describes this Gateway: its models, its profiles and its present load.
    pub fn gateway(&self) -> Gateway {
        let config = self.config.get();
        let status = self.reloader.status();
        let load = self.environments.load();
        let profiles = config.profiles.iter().map(|(name, profile)| Profile {
            name: name.clone(),
            provider: profile.provider.clone(),
            not_isolated: gateway_environment::not_isolated(profile).unwrap_or_default(),
        });
        Gateway {
            version: env!("CARGO_PKG_VERSION").into(),
            id: self.store.gateway_id().to_string(),
            hosted: self.is_embedded,
            default_model: self.default_model().unwrap_or_default(),
            default_placement: config.default_placement().into(),
            models: config.model_references().collect(),
            profiles: profiles.collect(),
            workers: load.boxes as u32,
            max_workers: config.limits.max_workers as u32,
            queued: load.queued as u32,
            shedding: (self.is_shedding)(),
            config_error: status.error.unwrap_or_default(),
            needs_restart: status.needs_restart,
        }
    }

    /// Puts any edit of the config file in force. A front end calls it before each request.
    pub fn reload_config(&self) {
        self.reloader.refresh();
    }

    /// Makes a URL that logs one browser in, once. Only `serve` has a web UI.
    pub fn create_login_url(&self) -> Result<String, Error> {
        match &self.make_login_url {
            Some(make_login_url) => Ok(make_login_url()),
            None => Err(Error::needs_serve("the web UI")),
        }
    }

    /// The largest request that a front end should decode.
    pub fn max_request_bytes(&self) -> usize {
        self.config.get().limits.max_message_bytes
    }

    /// The configured default, or else the only model if there is exactly one.
    pub(crate) fn default_model(&self) -> Option<String> {
        let config = self.config.get();
        if let Some(model) = &config.default_model {
            return Some(model.clone());
        }
        let mut models = config.model_references();
        match (models.next(), models.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }
}
