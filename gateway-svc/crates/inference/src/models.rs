//! The models that the configuration approves, each with its provider.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use gateway_config::{Config, LiveConfig};
use gateway_model_api::{ErrorCause, Model, ModelEndpoint};
use parking_lot::Mutex;

use crate::{error::Error, setup::ServedWindows};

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
    /// By that and a session's effort. A request stays encoded only while its model is the same value.
    with_effort: HashMap<(String, String), Arc<Model>>,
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
    /// When the server was last asked for each model's window, by id.
    last_window_query: Mutex<HashMap<String, Instant>>,
}

impl ApprovedModels {
    pub fn new(config: LiveConfig) -> Self {
        let table = Mutex::new(ModelTable::new(config.get()));
        Self { config, table }
    }

    pub fn get(&self, reference: &str, effort: Option<&str>) -> Result<ApprovedModel, Error> {
        let mut table = self.table.lock();
        let config = self.config.get();
        if !Arc::ptr_eq(&table.config, &config) {
            *table = ModelTable::new(config);
        }
        let mut approved = table.get(reference)?.clone();
        if let Some(effort) = effort {
            let variant = table.with_effort.entry((reference.into(), effort.into()));
            approved.model = variant
                .or_insert_with(|| approved.model.with_effort(effort).into())
                .clone();
        }
        Ok(approved)
    }
}

impl ModelTable {
    fn new(config: Arc<Config>) -> Self {
        let mut by_reference = HashMap::new();
        for (name, table) in &config.models {
            let provider = Arc::new(SharedProvider {
                endpoint: ModelEndpoint::new(name, table, config.limits.max_reply_bytes),
                last_preflight: Mutex::default(),
                last_window_query: Mutex::default(),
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
            with_effort: HashMap::new(),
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
        match ServedWindows::listed(self.endpoint()).await {
            Ok(windows) => drop(self.learn_window(&windows)),
            Err(error) if matches!(error.cause, ErrorCause::NoKey | ErrorCause::Unreachable) => {
                return Err(error.into());
            }
            Err(_) => {}
        }
        *self.provider.last_preflight.lock() = Some(Instant::now());
        Ok(())
    }

    /// Whether to ask the server for the model's window now. A server of the user's own may tell it
    /// only once the model is loaded, and may be restarted with another.
    pub fn is_window_query_due(&self) -> bool {
        if !self.endpoint().is_keyless() || self.model.has_configured_window() {
            return false;
        }
        let mut last_queries = self.provider.last_window_query.lock();
        let last = last_queries.get(&self.model.id);
        if last.is_some_and(|at| at.elapsed() < PREFLIGHT_LIFETIME) {
            return false;
        }
        last_queries.insert(self.model.id.clone(), Instant::now());
        true
    }

    /// Asks the server for the model's window. Gives it if it is news.
    pub async fn query_window(&self) -> Option<u64> {
        let windows = ServedWindows::listed(self.endpoint()).await.ok()?;
        self.learn_window(&windows.with_loaded(self.endpoint()).await)
    }

    fn learn_window(&self, windows: &ServedWindows) -> Option<u64> {
        let tokens = windows.of(&self.model.id)?;
        self.model.learn_window(tokens).then_some(tokens)
    }
}
