//! Putting an edit of the config file in force, unless it is bad.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use crate::{
    Config, InvalidSetting, LiveConfig,
    gateway::{AgentConfig, GatewayConfig, Limits},
    source::read_text,
};

/// Checks what only a higher layer understands, such as a provider's settings.
pub type ConfigCheck = fn(&Config) -> Result<(), InvalidSetting>;

/// Keeps a [`LiveConfig`] equal to the file that it was read from.
pub struct ConfigReloader {
    live: LiveConfig,
    check: ConfigCheck,
    last_read: Mutex<LastRead>,
}

/// How the file differs from the configuration that is in force.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigStatus {
    /// Why the file cannot be used. The last good version is then in force.
    pub error: Option<String>,
    /// The keys whose edit takes effect only when the Gateway starts again.
    pub needs_restart: Vec<String>,
}

struct LastRead {
    /// The file's text, or why it could not be read.
    text: Result<String, String>,
    status: ConfigStatus,
}

impl ConfigReloader {
    /// Does no I/O.
    pub fn new(live: LiveConfig, check: ConfigCheck) -> Self {
        let last_read = Mutex::new(LastRead {
            text: Ok(live.get().source.text.clone()),
            status: ConfigStatus::default(),
        });
        Self {
            live,
            check,
            last_read,
        }
    }

    /// What the last [`Self::refresh`] found.
    pub fn status(&self) -> ConfigStatus {
        self.last_read.lock().status.clone()
    }

    /// Reads the file, and acts on any change. It compares text, since two edits can share a time.
    pub fn refresh(&self) {
        let mut last_read = self.last_read.lock();
        let in_force = self.live.get();
        let text = read_text(&in_force.source.path).map_err(|error| gateway_text::chain(&error));
        if text == last_read.text {
            return;
        }

        last_read.text = text.clone();
        match text.and_then(|text| self.parse(&in_force, text)) {
            Ok(mut edited) => {
                let needs_restart = keep_start_up_keys(&mut edited, &in_force);
                self.live.replace(Arc::new(edited));
                tracing::info!("reloaded the config");
                if !needs_restart.is_empty() {
                    let keys = needs_restart.join(", ");
                    tracing::warn!("the edit of {keys} takes effect only after a restart");
                }
                last_read.status = ConfigStatus {
                    error: None,
                    needs_restart,
                };
            }
            Err(error) => {
                tracing::warn!("the last good config stays in force: {error}");
                last_read.status.error = Some(error);
            }
        }
    }

    fn parse(&self, in_force: &Config, text: String) -> Result<Config, String> {
        let path = &in_force.source.path;
        // An editor empties the file before it writes it. Read in between, that would pass for a
        // config with no models and no profiles.
        if text.trim().is_empty() {
            return Err(format!("{} is empty", path.display()));
        }
        let config = Config::parse(path, text).map_err(|error| error.to_string())?;
        (self.check)(&config).map_err(|invalid| config.locate(invalid).to_string())?;
        Ok(config)
    }
}

/// Undoes the edits of keys that are read only at the start, and names them. Otherwise some parts of
/// the Gateway would follow the new value, and others the old.
fn keep_start_up_keys(edited: &mut Config, in_force: &Config) -> Vec<String> {
    let gateway = GatewayConfig {
        local_exec: edited.gateway.local_exec,
        ..in_force.gateway.clone()
    };
    let agent = AgentConfig {
        max_children: edited.agent.max_children,
        ..in_force.agent
    };
    let limits = Limits {
        max_workers: edited.limits.max_workers,
        max_queued: edited.limits.max_queued,
        ..in_force.limits
    };

    let mut keys = keep("gateway", &mut edited.gateway, gateway);
    keys.extend(keep("agent", &mut edited.agent, agent));
    keys.extend(keep("limits", &mut edited.limits, limits));
    keys.extend(keep("timing", &mut edited.timing, in_force.timing));
    keys
}

/// Replaces a table with `kept`, and gives the keys in which the two differed.
fn keep<T: Serialize>(name: &str, edited: &mut T, kept: T) -> Vec<String> {
    let old = serde_json::to_value(&kept).unwrap_or_default();
    let new = serde_json::to_value(&*edited).unwrap_or_default();
    *edited = kept;

    let tables = [&old, &new].into_iter().filter_map(Value::as_object);
    let keys: BTreeSet<_> = tables.flat_map(|table| table.keys()).collect();
    keys.into_iter()
        .filter(|key| old.get(key) != new.get(key))
        .map(|key| format!("{name}.{key}"))
        .collect()
}
