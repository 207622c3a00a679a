//! What a project adds to the profile of its box.

use gateway_config::{profile::Profile, project::ProjectSettings};
use gateway_domain::environment::Loan;
use outrigger_protocol::ids::EnvironmentId;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A session's request for a box.
#[derive(Clone)]
pub struct BoxRequest {
    /// The `NAME` of `[profiles.NAME]`.
    pub profile: String,
    /// The session's folder. A box never serves two.
    pub project: String,
    /// The box that the session last left, if it may go back to it.
    pub left_box: Option<EnvironmentId>,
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
    /// The [`BoxRequest::set_up_key`] of the box's set-up command. `None` if it has none.
    pub snapshot_key: Option<String>,
}

impl BoxRequest {
    /// A digest of all that the result of the box's set-up depends on. `profile` has the project's
    /// settings, and `inputs` is a digest of the input files.
    ///
    /// The provider checks the rest when it starts a box from the snapshot: the machine's system, and
    /// the state of the lent files. Secrets count by name, so that a new token costs no set-up.
    pub fn set_up_key(&self, profile: &Profile, inputs: &[u8]) -> Result<String, Error> {
        let facts = (
            (&self.project, &self.profile),
            (
                &profile.provider,
                &profile.settings,
                &self.customization.loan,
            ),
            (&profile.setup, &profile.path, &profile.env),
            (&profile.secrets.setup, &profile.egress.setup),
            hex::encode(inputs),
        );
        let json = serde_json::to_vec(&facts).map_err(|error| Error::Profile(error.to_string()))?;
        Ok(blake3::hash(&json).to_hex().to_string())
    }
}

impl Customization {
    /// The form that a box's record holds.
    pub(crate) fn to_stored(&self) -> Result<Option<String>, Error> {
        if *self == Self::default() {
            return Ok(None);
        }
        let json =
            serde_json::to_string(self).map_err(|error| Error::Profile(error.to_string()))?;
        Ok(Some(json))
    }

    pub(crate) fn from_stored(stored: Option<&str>) -> Result<Self, serde_json::Error> {
        stored.map_or_else(|| Ok(Self::default()), serde_json::from_str)
    }
}
