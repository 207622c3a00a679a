//! The values of the secrets that a box gets.

use std::{collections::HashMap, sync::Arc};

use gateway_config::{Config, LiveConfig, profile::Profile};
use tokio::sync::OnceCell;

use crate::Error;

/// A shorter value turns up in ordinary text, which masking would then garble.
const MIN_SECRET_BYTES: usize = 8;

/// Values by name.
pub type SecretValues = HashMap<String, String>;

/// Reads one box's secrets. They are kept only in memory.
pub(crate) struct BoxSecrets {
    config: LiveConfig,
    /// Kept, because every checkpoint needs them and a command may ask for a password each time.
    agent_values: OnceCell<Arc<SecretValues>>,
}

impl BoxSecrets {
    pub fn new(config: LiveConfig) -> Self {
        Self {
            config,
            agent_values: OnceCell::new(),
        }
    }

    /// The secrets of the set-up command.
    pub async fn for_set_up(&self, profile: &Profile) -> Result<SecretValues, Error> {
        read_secrets(&self.config.get(), &profile.secrets.setup).await
    }

    /// The secrets of the agent's commands. Call it only once the box has its project's settings.
    pub async fn for_agent(&self, profile: &Profile) -> Result<Arc<SecretValues>, Error> {
        let read = || async {
            let config = self.config.get();
            // A secret that has left the config since the box was made must not keep its work from
            // being collected.
            let mut names = profile.secrets.agent.clone();
            names.retain(|name| config.secrets.contains_key(name));
            read_secrets(&config, &names).await.map(Arc::new)
        };
        self.agent_values.get_or_try_init(read).await.cloned()
    }
}

/// Fails if the profile names a secret that the config gives no source for.
pub(crate) fn require_sources(config: &Config, profile: &Profile) -> Result<(), Error> {
    let mut names = profile.secrets.setup.iter().chain(&profile.secrets.agent);
    match names.find(|name| !config.secrets.contains_key(*name)) {
        Some(name) => Err(no_source(name)),
        None => Ok(()),
    }
}

/// Reads the named secrets afresh.
async fn read_secrets(config: &Config, names: &[String]) -> Result<SecretValues, Error> {
    let mut values = SecretValues::new();
    for name in names {
        values.insert(name.clone(), read_secret(config, name).await?);
    }
    Ok(values)
}

async fn read_secret(config: &Config, name: &str) -> Result<String, Error> {
    let table = config.secrets.get(name);
    let source = table
        .and_then(|table| table.sources().pop())
        .ok_or_else(|| no_source(name))?;
    let unusable = |why: &str| Error::Profile(format!("cannot use the secret {name}: {why}"));
    let value = source
        .read("its command")
        .await
        .map_err(|error| unusable(&gateway_text::chain(&error)))?;

    if value.len() < MIN_SECRET_BYTES {
        return Err(unusable(&format!(
            "it is under {MIN_SECRET_BYTES} bytes, which is too short to mask; if it is no secret, set it in `env`"
        )));
    }
    if value.contains('\0') {
        return Err(unusable(
            "it holds a NUL, which no environment variable can; encode it",
        ));
    }
    Ok(value)
}

fn no_source(name: &str) -> Error {
    let name = gateway_text::one_line(name, 100);
    Error::Profile(format!(
        "the secret {name} has no source; add [secrets.{name}] to config.toml, with env, file or command"
    ))
}
