//! The configuration that is in force, which a reload replaces.

use std::sync::Arc;

use tokio::sync::watch;

use crate::Config;

/// A handle on the configuration that is in force. Clones share it.
#[derive(Clone)]
pub struct LiveConfig(watch::Sender<Arc<Config>>);

impl LiveConfig {
    /// A handle that starts with `config`.
    pub fn new(config: Arc<Config>) -> Self {
        Self(watch::Sender::new(config))
    }

    /// The configuration as it is now. One operation should call this once, so that it does not mix
    /// two versions.
    pub fn get(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }

    /// The configuration, and each later version of it.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.0.subscribe()
    }

    /// Puts another configuration in force.
    pub fn replace(&self, config: Arc<Config>) {
        self.0.send_replace(config);
    }
}
