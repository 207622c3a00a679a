//! The MCP servers that a loop runs. The Gateway says which, and is sent their tools.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::join_all;
use outrigger_mcp::{Connection, Connector, Error, Handshake, McpServer, ServerTerms};
use outrigger_protocol::worker::{McpCommand, McpListing};
use parking_lot::Mutex;

use crate::{jobs::start_server, workplace::Workplace};

/// Starts a server as a command of a workplace.
pub struct CommandConnector {
    /// Gives the server its folder, and the variables that `${NAME}` can stand for.
    pub workplace: Workplace,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Further variables.
    pub env: BTreeMap<String, String>,
}

#[async_trait]
impl Connector for CommandConnector {
    async fn connect(&self, handshake: Handshake) -> Result<Connection, Error> {
        let process = start_server(&self.workplace, &self.command, &self.env)
            .map_err(|error| Error::Start(error.to_string()))?;
        handshake.over_pipes(process).await
    }

    fn mask(&self, text: &mut String) {
        self.workplace.secrets.mask(text);
    }
}

/// The servers of one loop.
pub struct LoopServers {
    workplace: Workplace,
    servers: Mutex<Vec<Arc<LoopServer>>>,
}

pub struct LoopServer {
    command: McpCommand,
    pub client: McpServer,
}

impl LoopServers {
    pub fn new(workplace: Workplace) -> Self {
        Self {
            workplace,
            servers: Mutex::default(),
        }
    }

    /// Has these servers and no others. One whose command is unchanged goes on running.
    pub fn replace(&self, commands: Vec<McpCommand>) {
        let mut servers = self.servers.lock();
        let keep_or_make = |command: McpCommand| {
            let running = servers.iter().find(|server| server.command == command);
            running.cloned().unwrap_or_else(|| self.new_server(command))
        };
        *servers = commands.into_iter().map(keep_or_make).collect();
    }

    /// Ends every server.
    pub fn close(&self) {
        self.servers.lock().clear();
    }

    pub fn get(&self, name: &str) -> Option<Arc<LoopServer>> {
        let servers = self.servers.lock();
        servers
            .iter()
            .find(|server| server.command.name == name)
            .cloned()
    }

    /// Whether any server has said that its tools have changed since they were listed.
    pub fn have_new_tools(&self) -> bool {
        self.servers
            .lock()
            .iter()
            .any(|server| server.client.has_new_tools())
    }

    /// Lists the tools of every server, and starts those that are not running.
    pub async fn list(&self) -> Vec<McpListing> {
        let servers = self.servers.lock().clone();
        join_all(servers.iter().map(|server| server.client.list())).await
    }

    fn new_server(&self, command: McpCommand) -> Arc<LoopServer> {
        let terms = ServerTerms {
            name: command.name.clone(),
            tools: command.tools.clone(),
            timeout: Duration::from_millis(command.timeout_ms),
        };
        let connector = CommandConnector {
            workplace: self.workplace.clone(),
            command: command.command.clone(),
            env: command.env.clone().into_iter().collect(),
        };
        Arc::new(LoopServer {
            command,
            client: McpServer::new(terms, Arc::new(connector)),
        })
    }
}
