//! The [`Provider`] contract, and the providers that lease boxes. No other crate knows a provider's
//! name or policy.
//!
//! A provider is only its settings and holds no state, so it can be rebuilt from a stored profile
//! at any time.
//!
//! - `contract`, `operation`, `context` and `error`: the trait, and what its calls take and give.
//! - `sandbox`, `static_ssh`, `crabbox`, `kubernetes` and `command`: one provider each.
//! - `unknown`: the stand-in for a provider whose stored profile cannot be used.
//! - `settings`, `remote_host` and `probes`: reading a profile's `settings` table.
//! - `process` and [`shell`]: running a local program, and building scripts for a host.

mod command;
mod context;
mod contract;
mod crabbox;
mod error;
mod kubernetes;
mod operation;
mod probes;
mod process;
mod remote_host;
mod sandbox;
mod settings;
pub mod shell;
mod static_ssh;
mod unknown;

use gateway_config::{InvalidSetting, profile::Profile};

pub use self::{
    context::{HostScript, Hosts, ProviderContext},
    contract::{Presence, Provider, SnapshotOutcome},
    error::Error,
    operation::Operation,
    probes::Probes,
    unknown::UnknownProvider,
};

/// Builds the provider of a profile, with no I/O. The profile's `name` serves only to word errors.
pub fn for_profile(name: &str, profile: &Profile) -> Result<Box<dyn Provider>, InvalidSetting> {
    let settings = profile.settings.clone();
    let built = match profile.provider.as_str() {
        "sandbox" => sandbox::new(settings),
        "static-ssh" => static_ssh::new(settings),
        "command" => command::new(settings),
        "crabbox" => crabbox::new(profile),
        "kubernetes" => kubernetes::new(settings),
        other => {
            let fix = format!(
                "there is no provider {other:?}; use sandbox, crabbox, kubernetes, command or \
                 static-ssh"
            );
            return Err(InvalidSetting::new(&["profiles", name, "provider"], fix));
        }
    };
    built.map_err(|bad_setting| bad_setting.in_profile(name))
}
