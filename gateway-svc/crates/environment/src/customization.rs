//! What a project adds to the profile of its box.

use gateway_config::project::ProjectSettings;
use gateway_domain::environment::Loan;
use serde::{Deserialize, Serialize};

/// A session's request for a box.
#[derive(Clone)]
pub struct BoxRequest {
    /// The `NAME` of `[profiles.NAME]`.
    pub profile: String,
    /// The session's folder. A box never serves two.
    pub project: String,
    /// What that project adds to the profile.
    pub customization: Customization,
}

/// What a project adds to a profile. A box keeps the one that it was made with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Customization {
    /// The project's settings.
    pub settings: ProjectSettings,
    /// What the box borrows from the Gateway's machine.
    pub loan: Option<Loan>,
    /// Names the result of the box's set-up command. `None` if it has none.
    pub snapshot_key: Option<String>,
}

impl Customization {
    /// The form that a box's record holds.
    pub(crate) fn to_stored(&self) -> Result<Option<String>, serde_json::Error> {
        if *self == Self::default() {
            return Ok(None);
        }
        serde_json::to_string(self).map(Some)
    }

    pub(crate) fn from_stored(stored: Option<&str>) -> Result<Self, serde_json::Error> {
        stored.map_or_else(|| Ok(Self::default()), serde_json::from_str)
    }
}
