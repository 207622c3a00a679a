//! A project's `.mcp.json`, in the format that other agents read too.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{MAX_NAME_BYTES, McpServerConfig, McpServers, is_server_name, validate_all};

/// The name of the file at the top of a project.
pub const MCP_FILE_NAME: &str = ".mcp.json";

/// Other programs add keys of their own, so unknown ones are passed over.
#[derive(Deserialize)]
struct McpFile {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, FileServer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileServer {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    disabled: bool,
}

/// Parses and validates the file's text. An error gives the cause and the fix.
pub fn parse_mcp_file(text: &str) -> Result<McpServers, String> {
    let file: McpFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| error.to_string())?;

    let mut servers = McpServers::new();
    for (name, server) in file.servers {
        if server.disabled {
            continue;
        }
        let config = match server.command {
            Some(program) => McpServerConfig {
                command: [vec![program], server.args].concat(),
                env: server.env,
                ..McpServerConfig::default()
            },
            None => McpServerConfig {
                url: server.url,
                headers: server.headers,
                ..McpServerConfig::default()
            },
        };
        if servers.insert(usable_name(&name), config).is_some() {
            return Err(format!("the name {name:?} is too like another; rename it"));
        }
    }
    validate_all(&servers)
        .map_err(|invalid| format!("{}: {}", invalid.key.join("."), invalid.message))?;
    Ok(servers)
}

/// The file may call a server "Team Docs" or "example.com/docs".
fn usable_name(name: &str) -> String {
    if is_server_name(name) {
        return name.into();
    }
    let plain = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    plain.take(MAX_NAME_BYTES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_other_agents_write_it_is_read_and_cannot_choose_the_gateway() {
        let text = "\u{feff}{\"mcpServers\": {\r\n\
            \"Team Docs\": {\"type\": \"http\", \"url\": \"https://example.com/mcp\"},\
            \"db\": {\"command\": \"npx\", \"args\": [\"db\"], \"on\": \"gateway\"},\
            \"off\": {\"command\": \"x\", \"disabled\": true}}}";
        let servers = parse_mcp_file(text).unwrap();
        assert!(servers.keys().eq(["Team-Docs", "db"]));
        assert!(servers["Team-Docs"].asks_about("any"));
        assert_eq!(servers["db"].command, ["npx", "db"]);
        assert!(!servers["db"].is_on_gateway());

        let error = parse_mcp_file(r#"{"mcpServers": {"a": {}}}"#).unwrap_err();
        assert_eq!(error, "a: give exactly one of command and url");
    }
}
