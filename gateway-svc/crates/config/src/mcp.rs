//! The `[mcp.NAME]` tables. `json` reads the same from a `.mcp.json`.

mod json;

use std::{collections::BTreeMap, time::Duration};

use http::HeaderName;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::json::{MCP_FILE_NAME, McpFileContent, parse_mcp_file};
use crate::{
    error::{InvalidSetting, require, require_usable_wait},
    models::is_variable_name,
};

/// With this, half of a tool's name is left for the tool.
const MAX_NAME_BYTES: usize = 32;
/// In one table. Each is a process or a connection of every session.
const MAX_SERVERS: usize = 32;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_TIMEOUT: Duration = Duration::from_hours(24);

/// MCP servers, by name.
pub type McpServers = BTreeMap<String, McpServerConfig>;

/// One MCP server. It has a `command` or a `url`.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct McpServerConfig {
    /// The program and its arguments.
    #[serde(
        deserialize_with = "word_or_words",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub command: Vec<String>,
    /// The address of a server that speaks streamable HTTP.
    pub url: Option<String>,
    /// Where a `command` runs. Default: on the box.
    pub on: Option<McpSite>,
    /// Further variables of a `command`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The headers of each request to a `url`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Whether the user is asked about each call that the Gateway makes. Default: they are.
    pub approval: Option<McpApproval>,
    /// The same for single tools, by the server's names for them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub approvals: BTreeMap<String, McpApproval>,
    /// The only tools to offer. Default: all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// How long a call may take. Default: 5 min.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// False leaves out the server of this name that an earlier source has.
    pub enabled: Option<bool>,
}

/// Where a server's command runs.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum McpSite {
    /// Beside the workspace.
    Box,
    /// On the Gateway's machine, as its user.
    Gateway,
}

/// Whether a call waits for the user.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum McpApproval {
    /// It does.
    Ask,
    /// It does not.
    Allow,
}

impl McpServerConfig {
    /// Whether the Gateway calls the server. Otherwise the loop runs it.
    pub fn is_on_gateway(&self) -> bool {
        self.url.is_some() || self.on == Some(McpSite::Gateway)
    }

    /// Whether the user must approve each call of this tool, on a server that the Gateway calls.
    pub fn asks_about(&self, tool: &str) -> bool {
        self.approvals.get(tool).copied().or(self.approval) != Some(McpApproval::Allow)
    }

    /// How long a call may take.
    pub fn call_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Every text in which `${NAME}` is replaced.
    pub fn templates(&self) -> impl Iterator<Item = &String> {
        let values = self.env.values().chain(self.headers.values());
        self.command.iter().chain(&self.url).chain(values)
    }

    fn validate(&self) -> Result<(), InvalidSetting> {
        match (&self.command[..], &self.url) {
            ([], None) if self.enabled == Some(false) => return Ok(()),
            ([program, ..], None) => self.validate_command(program)?,
            ([], Some(url)) => self.validate_url(url)?,
            _ => {
                return Err(InvalidSetting::new(
                    &[],
                    "give exactly one of command and url",
                ));
            }
        }
        if self.templates().any(|text| text.contains('\0')) {
            return Err(InvalidSetting::new(&[], "take out the NUL character"));
        }
        require_usable_wait("timeout", self.call_timeout())?;
        require(
            self.call_timeout() <= MAX_TIMEOUT,
            "timeout",
            "set it to \"24h\" or less",
        )
    }

    fn validate_command(&self, program: &str) -> Result<(), InvalidSetting> {
        let is_command_line = program.contains(' ') && !program.starts_with(['/', '.', '$']);
        let fix = "give the program and each argument apart, as in [\"npx\", \"-y\", \"server\"]";
        require(!program.is_empty() && !is_command_line, "command", fix)?;
        require(
            self.headers.is_empty(),
            "headers",
            "only a url has headers; a command has env",
        )?;
        let fix = "name a variable with letters, digits and _";
        require(
            self.env.keys().all(|name| is_variable_name(name)),
            "env",
            fix,
        )?;

        // A command on the box can do nothing that the agent's own commands cannot.
        let fix =
            "only the Gateway's calls can wait for approval; add on = \"gateway\", or remove this";
        let can_ask = self.is_on_gateway();
        require(
            can_ask || self.approval != Some(McpApproval::Ask),
            "approval",
            fix,
        )?;
        let asks_for_some = self
            .approvals
            .values()
            .any(|policy| *policy == McpApproval::Ask);
        require(can_ask || !asks_for_some, "approvals", fix)
    }

    fn validate_url(&self, url: &str) -> Result<(), InvalidSetting> {
        let is_url = ["http://", "https://", "${"]
            .iter()
            .any(|start| url.starts_with(start));
        require(
            is_url,
            "url",
            "give a URL that starts with http:// or https://",
        )?;
        require(
            self.env.is_empty(),
            "env",
            "only a command has env; a url has headers",
        )?;
        require(
            self.on != Some(McpSite::Box),
            "on",
            "a url is always called by the Gateway",
        )?;
        let are_names = self
            .headers
            .keys()
            .all(|name| HeaderName::try_from(name).is_ok());
        require(are_names, "headers", "give the names of HTTP headers")
    }
}

/// Takes one word for a list of it, so that a whole command line gets the advice to split it.
fn word_or_words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected a list such as [\"npx\", \"-y\", \"server\"]"
    )]
    enum Command {
        Word(String),
        Words(Vec<String>),
    }
    Ok(match Command::deserialize(deserializer)? {
        Command::Word(word) => vec![word],
        Command::Words(words) => words,
    })
}

/// Validates every server. Keys are relative to the `mcp` table.
pub(crate) fn validate_all(servers: &McpServers) -> Result<(), InvalidSetting> {
    if servers.len() > MAX_SERVERS {
        return Err(InvalidSetting::new(
            &[],
            format!("list at most {MAX_SERVERS} servers"),
        ));
    }
    for (name, server) in servers {
        let fix = format!(
            "a server's name goes into its tools' names, so use up to {MAX_NAME_BYTES} letters, \
             digits, - and _, with no __ and no _ at the end"
        );
        require(is_server_name(name), name, fix)?;
        server
            .validate()
            .map_err(|invalid| invalid.within(&[name]))?;
    }
    Ok(())
}

/// A repository may not choose a program to run outside every box.
pub(crate) fn refuse_commands_on_gateway(servers: &McpServers) -> Result<(), InvalidSetting> {
    for (name, server) in servers {
        if server.is_on_gateway() && server.url.is_none() {
            let fix = "a project may not run a command on the Gateway; put this server in your own config.toml";
            return Err(InvalidSetting::new(&["mcp", name, "on"], fix));
        }
    }
    Ok(())
}

fn is_server_name(name: &str) -> bool {
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    let is_unambiguous = !name.contains("__") && !name.ends_with('_');
    is_plain && is_unambiguous && (1..=MAX_NAME_BYTES).contains(&name.len())
}
