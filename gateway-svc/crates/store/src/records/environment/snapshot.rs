//! The Gateway's record of one set-up snapshot.

use gateway_domain::{
    Millis,
    environment::{SetUpEffect, SnapshotRecord, SnapshotState},
};
use outrigger_protocol::ids::EnvironmentId;
use serde::{Deserialize, Serialize};

use crate::records::{DecodeError, FormatV1, from_json, to_json};

pub fn encode(snapshot: &SnapshotRecord) -> String {
    to_json(&SnapshotJson::from(snapshot))
}

pub fn decode(bytes: &[u8]) -> Result<SnapshotRecord, DecodeError> {
    from_json::<SnapshotJson>(bytes).map(SnapshotRecord::from)
}

/// The `record` of a row of `snapshots`.
#[derive(Serialize, Deserialize)]
struct SnapshotJson {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    id: EnvironmentId,
    key: String,
    profile_name: String,
    /// The profile, as JSON inside this string.
    profile: String,
    made_in: Option<String>,
    project: String,
    command: String,
    changed_files: bool,
    #[serde(with = "StateWord")]
    state: SnapshotState,
    bytes: u64,
    created_at: Millis,
    used_at: Millis,
    error: Option<String>,
}

impl From<&SnapshotRecord> for SnapshotJson {
    fn from(snapshot: &SnapshotRecord) -> Self {
        Self {
            _format: FormatV1,
            id: snapshot.id,
            key: snapshot.key.clone(),
            profile_name: snapshot.profile_name.clone(),
            profile: snapshot.profile.clone(),
            made_in: snapshot.made_in.clone(),
            project: snapshot.project.clone(),
            command: snapshot.command.clone(),
            changed_files: snapshot.effect == SetUpEffect::FilesChanged,
            state: snapshot.state,
            bytes: snapshot.bytes,
            created_at: snapshot.created_at,
            used_at: snapshot.used_at,
            error: snapshot.error.clone(),
        }
    }
}

impl From<SnapshotJson> for SnapshotRecord {
    fn from(record: SnapshotJson) -> Self {
        let effect = if record.changed_files {
            SetUpEffect::FilesChanged
        } else {
            SetUpEffect::FilesUnchanged
        };
        Self {
            id: record.id,
            key: record.key,
            profile_name: record.profile_name,
            profile: record.profile,
            made_in: record.made_in,
            project: record.project,
            command: record.command,
            effect,
            state: record.state,
            bytes: record.bytes,
            created_at: record.created_at,
            used_at: record.used_at,
            error: record.error,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SnapshotState")]
enum StateWord {
    #[serde(rename = "taking")]
    Taking,
    #[serde(rename = "ready")]
    Ready,
    #[serde(rename = "skipped")]
    Skipped,
    #[serde(rename = "dropped")]
    Dropped,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_does_not_change() {
        let stored = concat!(
            r#"{"id":"0c4e8a17d2b96f35","key":"ab","profile_name":"p","profile":"{}","#,
            r#""made_in":"/srv","project":"/app","command":"make","changed_files":true,"#,
            r#""state":"ready","bytes":7,"created_at":1,"used_at":2,"error":null}"#,
        );
        assert_eq!(encode(&decode(stored.as_bytes()).unwrap()), stored);
    }
}
