//! Questions about the configured profiles. None of them does any I/O.

use gateway_config::{Config, InvalidSetting, profile::Profile};
use gateway_domain::environment::{EnvironmentRecord, Secret};
use gateway_provider::Provider;
use gateway_support::clock;
use outrigger_protocol::{
    egress::HostRule,
    ids::{EnvironmentId, random_bytes},
};

use crate::Error;

/// Checks each profile's provider, its settings and its egress hosts.
pub fn check_config(config: &Config) -> Result<(), InvalidSetting> {
    for (name, profile) in &config.profiles {
        gateway_provider::for_profile(name, profile)?;

        for host in profile.egress.setup.iter().chain(&profile.egress.agent) {
            if let Err(error) = host.parse::<HostRule>() {
                let key = ["profiles", name, "egress"];
                return Err(InvalidSetting::new(&key, format!("{host:?}: {error}")));
            }
        }
    }
    Ok(())
}

/// Why the profile's boxes are not isolated, or `None` if they are.
pub fn not_isolated(profile: &Profile) -> Option<String> {
    if let Ok(provider) = gateway_provider::for_profile("", profile)
        && let Some(why) = provider.not_isolated()
    {
        return Some(why.into());
    }
    if profile.waive.is_empty() {
        return None;
    }
    let waived: Vec<_> = profile.waive.iter().map(|check| check.word()).collect();
    Some(format!("waived checks: {}", waived.join(", ")))
}

/// Whether leasing a box of this profile may cost money.
pub fn is_paid(profile: &Profile) -> bool {
    gateway_provider::for_profile("", profile).is_ok_and(|provider| provider.is_paid())
}

/// Whether this profile's provider can lend files of the Gateway's machine to its boxes.
pub fn lends(profile: &Profile) -> bool {
    gateway_provider::for_profile("", profile).is_ok_and(|provider| provider.lends())
}

/// A profile in the configuration, and its provider.
pub(crate) struct ConfiguredProfile<'a> {
    pub profile: &'a Profile,
    pub provider: Box<dyn Provider>,
}

pub(crate) fn look_up<'a>(config: &'a Config, name: &str) -> Result<ConfiguredProfile<'a>, Error> {
    let Some(profile) = config.placement(name).map_err(Error::Profile)? else {
        let why = format!("{name:?} is the Gateway itself; name a profile");
        return Err(Error::Profile(why));
    };
    let provider = gateway_provider::for_profile(name, profile)
        .map_err(|invalid| Error::Profile(invalid.message))?;
    Ok(ConfiguredProfile { profile, provider })
}

/// The record of a box of this profile that has only just been requested.
pub(crate) fn new_record(
    config: &Config,
    id: EnvironmentId,
    name: &str,
) -> Result<EnvironmentRecord, Error> {
    let profile = look_up(config, name)?.profile;
    let json = serde_json::to_string(profile).map_err(|error| Error::Profile(error.to_string()))?;
    Ok(EnvironmentRecord {
        seed: new_seed(),
        not_isolated: not_isolated(profile),
        ..EnvironmentRecord::requested(id, name, &profile.provider, json, clock::now())
    })
}

/// A fresh secret, from which a box's SSH keys are derived.
pub(crate) fn new_seed() -> Secret {
    Secret(hex::encode(random_bytes::<32>()))
}
