//! The models that the configuration approves, each with its provider.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use gateway_config::{Config, LiveConfig};
use gateway_model_api::{ErrorCause, Model, ModelEndpoint};
use parking_lot::Mutex;

use crate::error::Error;

/// How long a provider that answered is taken to be up, so that a burst of new sessions asks once.
const PREFLIGHT_LIFETIME: Duration = Duration::from_mins(1);

/// The approved models of the configuration that is in force.
pub struct ApprovedModels {
    config: LiveConfig,
    table: Mutex<ModelTable>,
}

/// The models of one version of the configuration.
struct ModelTable {
    config: Arc<Config>,
    /// By `provider/model`.
    by_reference: HashMap<String, ApprovedModel>,
}

#[derive(Clone)]
pub struct ApprovedModel {
    pub model: Arc<Model>,
    provider: Arc<SharedProvider>,
}

/// What all of one provider's models share.
struct SharedProvider {
    endpoint: ModelEndpoint,
    last_preflight: Mutex<Option<Instant>>,
}

impl ApprovedModels {
    pub fn new(config: LiveConfig) -> Self {
        let table = Mutex::new(ModelTable::new(config.get()));
        Self { config, table }
    }

    pub fn get(&self, reference: &str) -> Result<ApprovedModel, Error> {
        let mut table = self.table.lock();
        let config = self.config.get();
        if !Arc::ptr_eq(&table.config, &config) {
            *table = ModelTable::new(config);
        }
        table.get(reference).cloned()
    }
}

impl ModelTable {
    fn new(config: Arc<Config>) -> Self {
        let mut by_reference = HashMap::new();
        for (name, table) in &config.models {
            let provider = Arc::new(SharedProvider {
                endpoint: ModelEndpoint::new(name, table, config.limits.max_reply_bytes),
                last_preflight: Mutex::default(),
            });
            for id in &table.models {
                let approved = ApprovedModel {
                    model: Arc::new(Model::new(name, table, id)),
                    provider: provider.clone(),
                };
                by_reference.insert(approved.model.reference.clone(), approved);
            }
        }
        Self {
            config,
            by_reference,
        }
    }

    fn get(&self, reference: &str) -> Result<&ApprovedModel, Error> {
        self.by_reference.get(reference).ok_or_else(|| {
            // The configuration words the refusal, since it can list the choices.
            let refusal = self.config.model(reference).err();
            Error::NotApproved(refusal.unwrap_or_default())
        })
    }
}

impl ApprovedModel {
    pub fn endpoint(&self) -> &ModelEndpoint {
        &self.provider.endpoint
    }

    /// Checks, at no cost, that the key can be read and that the server is there.
    pub async fn preflight(&self) -> Result<(), Error> {
        let last_preflight = *self.provider.last_preflight.lock();
        if last_preflight.is_some_and(|at| at.elapsed() < PREFLIGHT_LIFETIME) {
            return Ok(());
        }

        // Any answer will do: a proxy or a restricted key may refuse to list models, yet serve
        // them.
        if let Err(error) = self.endpoint().get("models").await
            && matches!(error.cause, ErrorCause::NoKey | ErrorCause::Unreachable)
        {
            return Err(error.into());
        }
        *self.provider.last_preflight.lock() = Some(Instant::now());
        Ok(())
    }
}
