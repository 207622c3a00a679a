//! The `[fetch]` table.

use outrigger_protocol::egress::HostRule;
use serde::Deserialize;

use crate::{error::InvalidSetting, project::validate_hosts};

/// What the `web_fetch` tool may read.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FetchConfig {
    /// As in a profile's `egress` lists. Default: none, and no such tool.
    pub hosts: Vec<String>,
}

impl FetchConfig {
    /// The hosts of a validated table.
    pub fn rules(&self) -> Vec<HostRule> {
        self.hosts.iter().flat_map(|host| host.parse()).collect()
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        validate_hosts(&["hosts"], &self.hosts)
    }
}
