//! The profile and provider that a box was made from, and what takes their place when the stored
//! profile is damaged.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use gateway_config::{Config, profile::Profile};
use gateway_domain::environment::EnvironmentRecord;
use gateway_provider::{Provider, UnknownProvider};

use crate::Customization;

const MAX_CAUSE_CHARS: usize = 200;

/// What a box was made from. It stays the same when the configuration is edited.
pub(crate) struct Origin {
    /// The configured profile as it was when the box was requested.
    pub base: Profile,
    /// Empty until the box has a project. A warm box may get one only when it is claimed.
    customized: OnceLock<Customized>,
    pub provider: Box<dyn Provider>,
    /// What is wrong with the stored profile, and what is done about it.
    pub damage: Option<String>,
}

/// What a project has made of a profile.
struct Customized {
    customization: Customization,
    profile: Profile,
}

impl Origin {
    pub fn of(record: &EnvironmentRecord, config: &Config) -> Self {
        let origin = Self::without_project(record, config);
        origin.follow(record);
        origin
    }

    /// Takes on the record's customization, once it has one. It never changes after that.
    pub fn follow(&self, record: &EnvironmentRecord) {
        if record.customization.is_none() {
            return;
        }
        self.customized.get_or_init(|| {
            // `stored` has reported a customization that cannot be read.
            let stored = Customization::from_stored(record.customization.as_deref());
            let customization = stored.unwrap_or_default();
            Customized {
                profile: self.base.with_project(&customization.settings),
                customization,
            }
        });
    }

    /// The base with the project's settings. It fixes the box's network and checks.
    pub fn profile(&self) -> &Profile {
        match self.customized.get() {
            Some(customized) => &customized.profile,
            None => &self.base,
        }
    }

    pub fn customization(&self) -> &Customization {
        static NONE: LazyLock<Customization> = LazyLock::new(Customization::default);
        match self.customized.get() {
            Some(customized) => &customized.customization,
            None => &NONE,
        }
    }

    fn without_project(record: &EnvironmentRecord, config: &Config) -> Self {
        let cause = match Self::stored(record) {
            Ok(origin) => return origin,
            Err(cause) => gateway_text::one_line(&cause, MAX_CAUSE_CHARS),
        };
        let damage = format!("its stored profile cannot be used ({cause})");
        Self::configured(record, config, &damage)
            .unwrap_or_else(|| Self::unknown(record, config, &damage))
    }

    /// The environment variables of the box's commands: the loan's, and over them the profile's.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let loan = self.customization().loan.as_ref();
        let mut variables = loan.map(|loan| loan.variables.clone()).unwrap_or_default();
        variables.extend(self.profile().env.clone());
        variables
    }

    /// The copy of the profile in the record.
    fn stored(record: &EnvironmentRecord) -> Result<Self, String> {
        let profile: Profile =
            serde_json::from_str(&record.profile).map_err(|error| error.to_string())?;
        let provider = gateway_provider::for_profile(&record.profile_name, &profile)
            .map_err(|invalid| invalid.message)?;
        Customization::from_stored(record.customization.as_deref())
            .map_err(|error| error.to_string())?;
        Ok(Self {
            base: profile,
            customized: OnceLock::new(),
            provider,
            damage: None,
        })
    }

    /// The configured profile of the same name and provider, which the stored one was a copy of.
    fn configured(record: &EnvironmentRecord, config: &Config, damage: &str) -> Option<Self> {
        let name = &record.profile_name;
        let profile = config.profiles.get(name)?;
        if profile.provider != record.provider {
            return None;
        }
        let provider = gateway_provider::for_profile(name, profile).ok()?;
        let damage = format!("{damage}, so [profiles.{name}] in the configuration takes its place");
        Some(Self {
            base: profile.clone(),
            customized: OnceLock::new(),
            provider,
            damage: Some(damage),
        })
    }

    /// A default profile, with a stand-in for the provider that can at most tear the box down.
    fn unknown(record: &EnvironmentRecord, config: &Config, damage: &str) -> Self {
        let name = &record.profile_name;
        let kind = &record.provider;
        let stand_in = if name.is_empty() || kind.is_empty() {
            UnknownProvider {
                why: damage.into(),
                candidates: all_providers(config),
            }
        } else {
            // The record names its profile, so the providers of the others have never heard of its
            // lease. Their answer that it is gone would prove nothing.
            let why = format!(
                "{damage}; put [profiles.{name}] with provider {kind:?} back in the configuration"
            );
            UnknownProvider {
                why,
                candidates: Vec::new(),
            }
        };

        let defaults = serde_json::json!({ "provider": kind });
        let profile: Profile =
            serde_json::from_value(defaults).expect("every other key of a profile has a default");
        Self {
            base: profile,
            customized: OnceLock::new(),
            damage: Some(stand_in.why.clone()),
            provider: Box::new(stand_in),
        }
    }
}

/// The provider of each valid profile, with the profile's name.
fn all_providers(config: &Config) -> Vec<(String, Box<dyn Provider>)> {
    let mut providers = Vec::new();
    for (name, profile) in &config.profiles {
        if let Ok(provider) = gateway_provider::for_profile(name, profile) {
            providers.push((name.clone(), provider));
        }
    }
    providers
}
