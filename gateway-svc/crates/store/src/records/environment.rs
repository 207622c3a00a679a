//! The Gateway's record of one box. [`snapshot`] has that of a snapshot which was taken of one.

pub mod snapshot;

use std::collections::BTreeSet;

use gateway_domain::{
    Generation, Millis,
    environment::{
        Claim, EnvironmentRecord, EnvironmentState, Lease, Preparation, Secret, SetUpEffect,
    },
};
use outrigger_protocol::ids::{EnvironmentId, SessionId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DecodeError, FormatV1, from_json, lease::LeaseRecord, to_json};

pub fn encode(environment: &EnvironmentRecord) -> String {
    to_json(&EnvironmentJson::from(environment))
}

pub fn decode(bytes: &[u8]) -> Result<EnvironmentRecord, DecodeError> {
    from_json::<EnvironmentJson>(bytes).map(EnvironmentRecord::from)
}

/// Makes a record from whichever of the fields that teardown needs can still be read.
pub fn salvage(id: EnvironmentId, created_at: Millis, bytes: &[u8]) -> EnvironmentRecord {
    let fields: Value = serde_json::from_str(&String::from_utf8_lossy(bytes)).unwrap_or_default();
    let profile_name = fields["profile_name"].as_str().unwrap_or_default();
    let provider = fields["provider"].as_str().unwrap_or_default();
    let profile = fields["profile"].as_str().unwrap_or_default();

    EnvironmentRecord {
        lease_id: fields["lease_id"].as_str().map(String::from),
        lease: LeaseRecord::deserialize(&fields["lease"])
            .ok()
            .map(Lease::from),
        ..EnvironmentRecord::requested(id, profile_name, provider, profile.into(), created_at)
    }
}

/// The `record` of a row of `environments`.
#[derive(Serialize, Deserialize)]
struct EnvironmentJson {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    id: EnvironmentId,
    profile_name: String,
    /// The profile as it was when the box was requested, as JSON inside this string.
    profile: String,
    /// What its project adds to that profile, also as JSON inside a string.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    customization: Option<String>,
    provider: String,
    #[serde(with = "StateWord")]
    state: EnvironmentState,
    seed: String,
    lease_id: Option<String>,
    lease: Option<LeaseRecord>,
    claim: Option<ClaimRecord>,
    project: Option<String>,
    pooled: bool,
    was_ready: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    setting_up: bool,
    set_up: bool,
    set_up_changed_files: bool,
    prepared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot: Option<EnvironmentId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_set_up: bool,
    created_at: Millis,
    idle_since: Option<Millis>,
    expires_at: Option<Millis>,
    not_isolated: Option<String>,
    findings: BTreeSet<String>,
    error: Option<String>,
    cause: Option<String>,
    renewal_error: Option<String>,
    #[serde(default)]
    damaged: bool,
}

impl EnvironmentJson {
    fn preparation(&self) -> Preparation {
        let unsealed = match (self.set_up, self.set_up_changed_files) {
            (false, _) if self.setting_up => Preparation::SettingUp,
            (false, _) => Preparation::Pending,
            (true, false) => Preparation::SetUp(SetUpEffect::FilesUnchanged),
            (true, true) => Preparation::SetUp(SetUpEffect::FilesChanged),
        };
        if self.prepared {
            unsealed.after_seal()
        } else {
            unsealed
        }
    }
}

impl From<&EnvironmentRecord> for EnvironmentJson {
    fn from(environment: &EnvironmentRecord) -> Self {
        Self {
            _format: FormatV1,
            id: environment.id,
            profile_name: environment.profile_name.clone(),
            profile: environment.profile.clone(),
            customization: environment.customization.clone(),
            provider: environment.provider.clone(),
            state: environment.state,
            seed: environment.seed.0.clone(),
            lease_id: environment.lease_id.clone(),
            lease: environment.lease.as_ref().map(LeaseRecord::from),
            claim: environment.claim.as_ref().map(ClaimRecord::from),
            project: environment.project.clone(),
            pooled: environment.pooled,
            was_ready: environment.was_ready,
            setting_up: environment.preparation == Preparation::SettingUp,
            set_up: environment.preparation.has_set_up(),
            set_up_changed_files: environment.preparation.set_up_changed_files(),
            prepared: environment.preparation.is_sealed(),
            snapshot: environment.snapshot,
            awaits_set_up: environment.awaits_set_up,
            created_at: environment.created_at,
            idle_since: environment.idle_since,
            expires_at: environment.expires_at,
            not_isolated: environment.not_isolated.clone(),
            findings: environment.findings.clone(),
            error: environment.error.clone(),
            cause: environment.cause.clone(),
            renewal_error: environment.renewal_error.clone(),
            damaged: environment.damaged,
        }
    }
}

impl From<EnvironmentJson> for EnvironmentRecord {
    fn from(record: EnvironmentJson) -> Self {
        let preparation = record.preparation();
        Self {
            id: record.id,
            profile_name: record.profile_name,
            profile: record.profile,
            customization: record.customization,
            provider: record.provider,
            state: record.state,
            seed: Secret(record.seed),
            lease_id: record.lease_id,
            lease: record.lease.map(Lease::from),
            claim: record.claim.map(Claim::from),
            project: record.project,
            pooled: record.pooled,
            was_ready: record.was_ready,
            preparation,
            snapshot: record.snapshot,
            awaits_set_up: record.awaits_set_up,
            created_at: record.created_at,
            idle_since: record.idle_since,
            expires_at: record.expires_at,
            not_isolated: record.not_isolated,
            findings: record.findings,
            error: record.error,
            cause: record.cause,
            renewal_error: record.renewal_error,
            damaged: record.damaged,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct ClaimRecord {
    session: SessionId,
    generation: u64,
}

impl From<&Claim> for ClaimRecord {
    fn from(claim: &Claim) -> Self {
        Self {
            session: claim.session,
            generation: claim.generation.get(),
        }
    }
}

impl From<ClaimRecord> for Claim {
    fn from(record: ClaimRecord) -> Self {
        Self {
            session: record.session,
            generation: Generation::new(record.generation),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EnvironmentState")]
enum StateWord {
    #[serde(rename = "requested")]
    Requested,
    #[serde(rename = "provisioning")]
    Provisioning,
    #[serde(rename = "bootstrapping")]
    Bootstrapping,
    #[serde(rename = "ready")]
    Ready,
    #[serde(rename = "attached")]
    Attached,
    #[serde(rename = "idle")]
    Idle,
    #[serde(rename = "draining")]
    Draining,
    #[serde(rename = "destroying")]
    Destroying,
    #[serde(rename = "destroyed")]
    Destroyed,
    #[serde(rename = "failed")]
    Failed,
    #[serde(rename = "orphaned")]
    Orphaned,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preparation_survives_being_stored_as_flags() {
        let mut record =
            EnvironmentRecord::requested(EnvironmentId::random(), "p", "sandbox", "{}".into(), 0);
        let unchanged = Preparation::SetUp(SetUpEffect::FilesUnchanged);
        let changed = Preparation::SetUp(SetUpEffect::FilesChanged);
        for unsealed in [
            Preparation::Pending,
            Preparation::SettingUp,
            unchanged,
            changed,
        ] {
            for preparation in [unsealed, unsealed.after_seal()] {
                record.preparation = preparation;
                let stored = encode(&record);
                assert_eq!(decode(stored.as_bytes()).ok().as_ref(), Some(&record));
            }
        }
    }
}
