//! What is remembered of a project.

use std::collections::BTreeMap;

use gateway_config::profile::EgressHosts;
use gateway_domain::CallerEnvironment;
use serde::{Deserialize, Serialize};

use super::{DecodeError, FormatV1, from_json, to_json};
use crate::projects::{ProjectGrants, ProjectRecord, ProposedSetUp};

pub fn encode(record: &ProjectRecord) -> String {
    to_json(&ProjectJson::from(record.clone()))
}

pub fn decode(bytes: &[u8]) -> Result<ProjectRecord, DecodeError> {
    from_json::<ProjectJson>(bytes).map(ProjectRecord::from)
}

/// The `record` of a row of `projects`.
#[derive(Serialize, Deserialize)]
struct ProjectJson {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    folder_id: String,
    trusted_file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trusted_mcp_file: Option<String>,
    trusted_caches: Vec<String>,
    set_ups: Vec<SetUpJson>,
    setup_hosts: Vec<String>,
    agent_hosts: Vec<String>,
    accepted: Vec<String>,
    declined: Vec<String>,
    caller: BTreeMap<String, String>,
    was_told_of_lending: bool,
}

#[derive(Serialize, Deserialize)]
struct SetUpJson {
    command: String,
    hosts: Vec<String>,
}

impl From<ProjectRecord> for ProjectJson {
    fn from(record: ProjectRecord) -> Self {
        let grants = record.grants;
        let caches = grants.caches.iter();
        let set_ups = grants.set_ups.into_iter();
        Self {
            _format: FormatV1,
            folder_id: record.folder_id,
            trusted_file: grants.file,
            trusted_mcp_file: grants.mcp_file,
            trusted_caches: caches.map(|path| path.to_string_lossy().into()).collect(),
            set_ups: set_ups
                .map(|ProposedSetUp { command, hosts }| SetUpJson { command, hosts })
                .collect(),
            setup_hosts: grants.hosts.setup,
            agent_hosts: grants.hosts.agent,
            accepted: grants.accepted,
            declined: grants.declined,
            caller: record.caller.variables,
            was_told_of_lending: record.was_told_of_lending,
        }
    }
}

impl From<ProjectJson> for ProjectRecord {
    fn from(json: ProjectJson) -> Self {
        let set_ups = json.set_ups.into_iter();
        let grants = ProjectGrants {
            file: json.trusted_file,
            mcp_file: json.trusted_mcp_file,
            caches: json.trusted_caches.into_iter().map(Into::into).collect(),
            set_ups: set_ups
                .map(|SetUpJson { command, hosts }| ProposedSetUp { command, hosts })
                .collect(),
            hosts: EgressHosts {
                setup: json.setup_hosts,
                agent: json.agent_hosts,
            },
            accepted: json.accepted,
            declined: json.declined,
        };
        Self {
            folder_id: json.folder_id,
            grants,
            caller: CallerEnvironment {
                variables: json.caller,
            },
            was_told_of_lending: json.was_told_of_lending,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_stored_like_this() {
        let stored = concat!(
            r#"{"folder_id":"1:2","trusted_file":"check = 'make'","trusted_caches":["/cache"],"#,
            r#""set_ups":[{"command":"npm ci","hosts":["a"]}],"setup_hosts":["b"],"#,
            r#""agent_hosts":["c"],"accepted":["d"],"declined":["e"],"caller":{"PATH":"/bin"},"#,
            r#""was_told_of_lending":true}"#
        );
        assert_eq!(encode(&decode(stored.as_bytes()).unwrap()), stored);
    }
}
