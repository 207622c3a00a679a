//! One server, over any number of connections.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use outrigger_protocol::worker::{McpListing, McpTool};
use rmcp::{
    ServiceError,
    model::{CallToolRequestParams, ProtocolVersion, Tool},
    service::ClientLifecycleMode,
};
use tokio::{
    sync::Mutex,
    time::{error::Elapsed, timeout},
};

use crate::{
    CallOutput, Connection, Connector, Error, Handshake,
    connection::{Listener, root_cause},
    error::{clip, masked, quote},
    offer::{MAX_DESCRIPTION_BYTES, MAX_SCHEMA_BYTES},
    offered_name,
};

const LIST_DEADLINE: Duration = Duration::from_secs(30);
const MAX_LIST_PAGES: usize = 100;
/// A larger list would crowd out the conversation. It also bounds what a loop sends.
const MAX_LISTING_BYTES: usize = 512 << 10;

/// What the user has settled about a server, wherever it runs.
pub struct ServerTerms {
    /// Its name in the settings.
    pub name: String,
    /// The only tools to offer. Empty offers all.
    pub tools: Vec<String>,
    /// How long a call may take.
    pub timeout: Duration,
}

/// A server that is started when it is needed. It takes one request at a time.
pub struct McpServer {
    terms: ServerTerms,
    connector: Arc<dyn Connector>,
    listener: Listener,
    link: Mutex<ServerLink>,
}

#[derive(Default)]
struct ServerLink {
    connection: Option<Connection>,
    /// The names in the last listing.
    tools: Vec<String>,
}

impl McpServer {
    /// Starts nothing.
    pub fn new(terms: ServerTerms, connector: Arc<dyn Connector>) -> Self {
        Self {
            terms,
            connector,
            listener: Listener::default(),
            link: Mutex::default(),
        }
    }

    /// Whether the server has said that its tools have changed since they were listed.
    pub fn has_new_tools(&self) -> bool {
        self.listener.tools_changed.load(Relaxed)
    }

    /// The server's tools, or why it gave none.
    pub async fn list(&self) -> McpListing {
        let mut listing = McpListing {
            server: self.terms.name.clone(),
            ..McpListing::default()
        };
        match self.list_on(&mut *self.link.lock().await).await {
            Ok(tools) => listing.tools = tools,
            Err(error) => listing.error = error.to_string(),
        }
        listing
    }

    /// The server's own name for the tool that a model calls `name`.
    pub async fn find_tool(&self, name: &str) -> Result<String, Error> {
        let mut link = self.link.lock().await;
        if link.tools.is_empty() {
            self.list_on(&mut link).await?;
        }
        let mut tools = link.tools.iter();
        let tool = tools.find(|tool| offered_name(&self.terms.name, tool) == name);
        tool.cloned().ok_or(Error::NoSuchTool)
    }

    /// Sends one call, once. Dropping the future tells the server to cancel it.
    pub async fn call(&self, tool: String, arguments: &str) -> Result<CallOutput, Error> {
        let arguments = match arguments.trim() {
            "" => serde_json::Map::new(),
            text => serde_json::from_str(text).map_err(|_| Error::Arguments)?,
        };
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);

        let mut link = self.link.lock().await;
        let peer = self.connected(&mut link).await?.begin_request();
        let answer = timeout(self.terms.timeout, peer.call_tool(request)).await;
        let result = self.settle(&mut link, answer, self.terms.timeout).await?;
        Ok(CallOutput::new(result, &*self.connector))
    }

    async fn list_on(&self, link: &mut ServerLink) -> Result<Vec<McpTool>, Error> {
        self.listener.tools_changed.store(false, Relaxed);
        let peer = self.connected(link).await?.begin_request();
        let answer = timeout(
            LIST_DEADLINE,
            peer.list_all_tools_with_max_pages(MAX_LIST_PAGES),
        )
        .await;
        let mut tools = self.settle(link, answer, LIST_DEADLINE).await?.items;

        let wanted = &self.terms.tools;
        tools.retain(|tool| wanted.is_empty() || wanted.iter().any(|name| *name == tool.name));
        let tools: Vec<_> = tools.iter().map(|tool| self.describe(tool)).collect();
        let size = |tool: &McpTool| tool.name.len() + tool.description.len() + tool.schema.len();
        if tools.iter().map(size).sum::<usize>() > MAX_LISTING_BYTES {
            return Err(Error::Start(format!(
                "its list of tools is over {} KiB; name those that you want in its `tools`",
                MAX_LISTING_BYTES >> 10
            )));
        }
        link.tools = tools.iter().map(|tool| tool.name.clone()).collect();
        Ok(tools)
    }

    async fn connected<'a>(&self, link: &'a mut ServerLink) -> Result<&'a Connection, Error> {
        let connection = match link.connection.take().filter(|open| !open.is_closed()) {
            Some(open) => open,
            None => self.connect().await?,
        };
        Ok(link.connection.insert(connection))
    }

    /// Nearly all servers take `initialize`, and some of them hang on anything else. So the newer
    /// handshake is tried only after a refusal.
    async fn connect(&self) -> Result<Connection, Error> {
        let greet = |lifecycle| {
            self.connector.connect(Handshake {
                listener: self.listener.clone(),
                connector: self.connector.clone(),
                lifecycle,
            })
        };
        match greet(ClientLifecycleMode::Initialize).await {
            Err(refusal @ Error::Handshake(_)) => {
                let preferred_versions = vec![ProtocolVersion::LATEST];
                let retry = greet(ClientLifecycleMode::Discover { preferred_versions });
                retry.await.map_err(|_| refusal)
            }
            other => other,
        }
    }

    /// Takes a request's outcome, and hangs up on a server that can no longer be relied on.
    async fn settle<T>(
        &self,
        link: &mut ServerLink,
        answer: Result<Result<T, ServiceError>, Elapsed>,
        deadline: Duration,
    ) -> Result<T, Error> {
        let connector = &*self.connector;
        let cause = match answer {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(ServiceError::McpError(error))) => {
                return Err(Error::Refused(quote(&error.message, connector)));
            }
            Ok(Err(error)) => quote(&root_cause(&error), connector),
            Err(_elapsed) => {
                link.connection = None;
                return Err(Error::TimedOut(deadline));
            }
        };
        match link.connection.take() {
            Some(connection) => Err(Error::Broken(connection.explain(cause).await)),
            None => Err(Error::Broken(cause)),
        }
    }

    /// A schema that is too large to offer is not sent on, and its tool is then left out.
    fn describe(&self, tool: &Tool) -> McpTool {
        let masked = |text: &str| masked(text, &*self.connector);
        let description = tool.description.as_deref().unwrap_or_default();
        let schema = serde_json::to_string(&tool.input_schema).ok();
        let schema = schema.filter(|schema| schema.len() <= MAX_SCHEMA_BYTES);
        McpTool {
            name: masked(&tool.name),
            description: clip(&masked(description), MAX_DESCRIPTION_BYTES),
            schema: masked(&schema.unwrap_or_default()),
        }
    }
}
