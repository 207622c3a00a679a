//! What is frozen when a session is created: the prefix of its requests, its sync rules and its
//! caller's environment.

use std::{collections::BTreeMap, num::NonZeroU32};

use gateway_config::workspace::SyncRules;
use gateway_domain::{
    CallerEnvironment,
    entry::{Prefix, ToolSpec},
};
use serde::{Deserialize, Serialize};

use super::{DecodeError, FormatV1, from_json, to_json};

pub fn encode_prefix(prefix: &Prefix) -> String {
    to_json(&PrefixRecord::from(prefix))
}

pub fn decode_prefix(bytes: &[u8]) -> Result<Prefix, DecodeError> {
    from_json::<PrefixRecord>(bytes).map(Prefix::from)
}

pub fn encode_sync_rules(rules: &SyncRules) -> String {
    to_json(&SyncRulesRecord::from(rules))
}

pub fn decode_sync_rules(bytes: &[u8]) -> Result<SyncRules, DecodeError> {
    from_json::<SyncRulesRecord>(bytes).map(SyncRules::from)
}

pub fn encode_caller(caller: &CallerEnvironment) -> String {
    to_json(&CallerRecord {
        _format: FormatV1,
        variables: caller.variables.clone(),
    })
}

pub fn decode_caller(bytes: &[u8]) -> Result<CallerEnvironment, DecodeError> {
    let variables = from_json::<CallerRecord>(bytes)?.variables;
    Ok(CallerEnvironment { variables })
}

/// The `caller` of a row of `sessions`.
#[derive(Serialize, Deserialize)]
struct CallerRecord {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    #[serde(default)]
    variables: BTreeMap<String, String>,
}

/// The `prefix` of a row of `sessions`.
#[derive(Serialize, Deserialize)]
struct PrefixRecord {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    system: String,
    tools: Vec<ToolSpecRecord>,
}

impl From<&Prefix> for PrefixRecord {
    fn from(prefix: &Prefix) -> Self {
        Self {
            _format: FormatV1,
            system: prefix.system.clone(),
            tools: prefix.tools.iter().map(ToolSpecRecord::from).collect(),
        }
    }
}

impl From<PrefixRecord> for Prefix {
    fn from(record: PrefixRecord) -> Self {
        Self {
            system: record.system,
            tools: record.tools.into_iter().map(ToolSpec::from).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ToolSpecRecord {
    name: String,
    description: String,
    /// Its keys keep their order, so that a request has the same bytes after a restart.
    schema: serde_json::Value,
    on_gateway: bool,
}

impl From<&ToolSpec> for ToolSpecRecord {
    fn from(tool: &ToolSpec) -> Self {
        Self {
            name: tool.name.clone(),
            description: tool.description.clone(),
            schema: tool.schema.clone(),
            on_gateway: tool.on_gateway,
        }
    }
}

impl From<ToolSpecRecord> for ToolSpec {
    fn from(record: ToolSpecRecord) -> Self {
        Self {
            name: record.name,
            description: record.description,
            schema: record.schema,
            on_gateway: record.on_gateway,
        }
    }
}

/// The `sync_rules` of a row of `sessions`.
#[derive(Serialize, Deserialize)]
struct SyncRulesRecord {
    #[serde(rename = "format", default, skip_serializing)]
    _format: FormatV1,
    include: Vec<String>,
    exclude: Vec<String>,
    history: NonZeroU32,
    max_files: u32,
    max_file_bytes: u64,
    max_bytes: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    project_patterns: Vec<String>,
}

impl From<&SyncRules> for SyncRulesRecord {
    fn from(rules: &SyncRules) -> Self {
        Self {
            _format: FormatV1,
            include: rules.include.clone(),
            exclude: rules.exclude.clone(),
            history: rules.history,
            max_files: rules.max_files,
            max_file_bytes: rules.max_file_bytes,
            max_bytes: rules.max_bytes,
            project_patterns: rules.project_patterns.clone(),
        }
    }
}

impl From<SyncRulesRecord> for SyncRules {
    fn from(record: SyncRulesRecord) -> Self {
        Self {
            include: record.include,
            exclude: record.exclude,
            history: record.history,
            max_files: record.max_files,
            max_file_bytes: record.max_file_bytes,
            max_bytes: record.max_bytes,
            project_patterns: record.project_patterns,
        }
    }
}
