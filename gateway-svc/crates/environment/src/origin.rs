//! The profile and provider that a box was made from, and what takes their place when the stored profile is damaged.

use gateway_config::{Config, profile::Profile};
use gateway_domain::environment::Record;
use gateway_provider::{Provider, UnknownProvider};

const MAX_CAUSE_CHARS: usize = 200;

pub struct Origin {
    pub profile: Profile,
    pub provider: Box<dyn Provider>,
    /// What is wrong with the stored profile, and what is done about it.
    pub damage: Option<String>,
}

impl Origin {
    pub fn of(record: &Record, config: &Config) -> Self {
        Self::stored(record).unwrap_or_else(|cause| {
            let damage = format!(
                "its stored profile cannot be used ({})",
                gateway_text::one_line(&cause, MAX_CAUSE_CHARS)
            );
            Self::configured(record, config, &damage)
                .unwrap_or_else(|| Self::unknown(record, config, &damage))
        })
    }

    fn stored(record: &Record) -> Result<Self, String> {
        let profile: Profile =
            serde_json::from_str(&record.profile).map_err(|error| error.to_string())?;
        let provider = gateway_provider::of(&record.profile_name, &profile)
            .map_err(|invalid| invalid.message)?;
        Ok(Self {
            profile,
            provider,
            damage: None,
        })
    }

    /// The profile of the same name and provider in the configuration, which the stored one was a copy of.
    fn configured(record: &Record, config: &Config, damage: &str) -> Option<Self> {
        let name = &record.profile_name;
        let profile = config
            .profiles
            .get(name)
            .filter(|profile| profile.provider == record.provider)?;
        let provider = gateway_provider::of(name, profile).ok()?;
        let damage = format!("{damage}, so [profiles.{name}] in the configuration takes its place");
        Some(Self {
            profile: profile.clone(),
            provider,
            damage: Some(damage),
        })
    }

    fn unknown(record: &Record, config: &Config, damage: &str) -> Self {
        let name = &record.profile_name;
        let stand_in = if name.is_empty() || record.provider.is_empty() {
            UnknownProvider {
                why: damage.into(),
                candidates: all_providers(config),
            }
        } else {
            // The other profiles have never heard of its lease, so their word would prove nothing.
            let kind = &record.provider;
            let why = format!(
                "{damage}; put [profiles.{name}] with provider {kind:?} back in the configuration"
            );
            UnknownProvider {
                why,
                candidates: Vec::new(),
            }
        };
        let defaults = serde_json::json!({ "provider": record.provider });
        let profile =
            serde_json::from_value(defaults).expect("every other key of a profile has a default");
        Self {
            profile,
            damage: Some(stand_in.why.clone()),
            provider: Box::new(stand_in),
        }
    }
}

fn all_providers(config: &Config) -> Vec<(String, Box<dyn Provider>)> {
    let profiles = config.profiles.iter();
    profiles
        .filter_map(|(name, profile)| {
            Some((name.clone(), gateway_provider::of(name, profile).ok()?))
        })
        .collect()
}
