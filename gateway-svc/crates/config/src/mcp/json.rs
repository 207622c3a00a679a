//! A project's `.mcp.json`, in the format that other agents read too.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{MAX_NAME_BYTES, MAX_SERVERS, McpServerConfig, McpServers, is_server_name};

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
    #[serde(rename = "type")]
    transport: String,
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    disabled: bool,
}

/// What a `.mcp.json` comes to.
#[derive(Debug, Default)]
pub struct McpFileContent {
    /// The servers that can be used.
    pub servers: McpServers,
    /// A sentence about each that cannot.
    pub warnings: Vec<String>,
}

/// Parses the file's text. It is shared with other agents, so a server that only they can use does
/// not cost the rest. An error gives the cause.
pub fn parse_mcp_file(text: &str) -> Result<McpFileContent, String> {
    let file: McpFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is not JSON with an object called mcpServers ({error})"))?;
    if file.servers.len() > MAX_SERVERS {
        return Err(format!("list at most {MAX_SERVERS} servers"));
    }

    let mut content = McpFileContent::default();
    for (name, server) in file
        .servers
        .into_iter()
        .filter(|(_, server)| !server.disabled)
    {
        let name = usable_name(&name);
        let checked = if name.is_empty() || content.servers.contains_key(&name) {
            Err("give it a name of its own".into())
        } else {
            server.into_config()
        };
        match checked {
            Ok(config) => drop(content.servers.insert(name, config)),
            Err(why) => content.warnings.push(format!(
                "The server {name} of {MCP_FILE_NAME} is left out: {why}."
            )),
        }
    }
    Ok(content)
}

impl FileServer {
    fn into_config(self) -> Result<McpServerConfig, String> {
        if matches!(self.transport.as_str(), "sse" | "ws") {
            return Err(
                "only the types stdio and http are spoken; most servers have an http address too"
                    .into(),
            );
        }
        let config = match self.command {
            Some(program) => McpServerConfig {
                command: [program]
                    .into_iter()
                    .chain(self.args.into_iter().map(as_text))
                    .collect(),
                env: self
                    .env
                    .into_iter()
                    .map(|(name, value)| (name, as_text(value)))
                    .collect(),
                ..McpServerConfig::default()
            },
            None => McpServerConfig {
                url: self.url,
                headers: self.headers,
                ..McpServerConfig::default()
            },
        };
        config.validate().map_err(|invalid| invalid.message)?;
        Ok(config)
    }
}

/// People leave a port's number without quotes.
fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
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
        let servers = parse_mcp_file(text).unwrap().servers;
        assert!(servers.keys().eq(["Team-Docs", "db"]));
        assert!(servers["Team-Docs"].asks_about("any"));
        assert_eq!(servers["db"].command, ["npx", "db"]);
        assert!(!servers["db"].is_on_gateway());

        let mixed = r#"{"mcpServers": {"a": {}, "b": {"type": "sse", "url": "https://example.com"},
            "c": {"command": "c", "env": {"PORT": 3000}}}}"#;
        let content = parse_mcp_file(mixed).unwrap();
        assert_eq!(content.servers["c"].env["PORT"], "3000");
        assert_eq!((content.servers.len(), content.warnings.len()), (1, 2));
    }
}
