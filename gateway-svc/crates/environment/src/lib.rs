//! Boxes: leasing them, making them ready, reaching them, and proving them gone.
//!
//! A row is stored before the provider is called, and each box has one reconciler that acts on the stored state alone.
//! So recovery after a crash is the everyday path, and a slow provider delays only its own box.

mod access;
mod bundle;
mod doctor;
mod error;
mod fleet;
mod handle;
mod hygiene;
mod install;
mod link;
mod origin;
mod prepare;
mod reconcile;
mod tunnel;
mod upkeep;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use outrigger_protocol::{egress::Rule, ids::EnvironmentId};

pub use self::{
    doctor::{Books, Finding, Outcome, Paid, diagnose},
    error::Error,
    fleet::{Environments, Load, Pool},
    handle::{Environment, Release},
    tunnel::{Greeting, Tunnel, Worker},
};
use gateway_config::{Config, Invalid, profile::Profile};
pub use gateway_domain::environment::Claim;
pub use gateway_ssh::Duplex;

/// Serves one connection that came through a box's tunnel.
pub type Accept =
    Arc<dyn Fn(EnvironmentId, Box<dyn Duplex>) -> BoxFuture<'static, ()> + Send + Sync>;

/// Checks each profile's provider, settings and hosts. It does no I/O.
pub fn check_config(config: &Config) -> Result<(), Invalid> {
    for (name, profile) in &config.profiles {
        gateway_provider::of(name, profile)?;
        for host in profile.egress.setup.iter().chain(&profile.egress.agent) {
            let invalid =
                |error| Invalid::new(&["profiles", name, "egress"], format!("{host:?}: {error}"));
            host.parse::<Rule>().map_err(invalid)?;
        }
    }
    Ok(())
}

/// Why the profile's boxes are not isolated, if they are not.
pub fn not_isolated(profile: &Profile) -> Option<String> {
    let waived: Vec<_> = profile.waive.iter().map(|check| check.word()).collect();
    let by_nature = gateway_provider::of("", profile)
        .ok()
        .and_then(|provider| provider.not_isolated());
    by_nature
        .map(Into::into)
        .or_else(|| (!waived.is_empty()).then(|| format!("waived checks: {}", waived.join(", "))))
}

/// Whether leasing a box of this profile may cost money.
pub fn is_paid(profile: &Profile) -> bool {
    gateway_provider::of("", profile).is_ok_and(|provider| provider.is_paid())
}
