//! One connection to a server, from its handshake until it fails or is dropped.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use rmcp::{
    ClientHandler, Peer, RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
        RunningService,
    },
    transport::IntoTransport,
};
use tokio::time::timeout;

use crate::{Error, ServerProcess, error::quote, pipes::ProcessWatch};

/// The largest message that is taken from a server. It is `rmcp`'s own limit on a line.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Long enough for a launcher such as `npx` to download the server first.
const START_DEADLINE: Duration = Duration::from_mins(1);

/// Knows how to reach one server.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Starts or dials the server, and has `handshake` greet it.
    async fn connect(&self, handshake: Handshake) -> Result<Connection, Error>;

    /// Hides the secrets that the server was given. Every text from it goes through this before it is
    /// cut, since a part of a secret would no longer be recognised.
    fn mask(&self, text: &mut String);
}

/// The way in which a new connection is to begin.
pub struct Handshake {
    pub(crate) listener: Listener,
    pub(crate) lifecycle: ClientLifecycleMode,
    pub(crate) connector: Arc<dyn Connector>,
}

/// Takes a server's notifications. It offers the server nothing: no model, no files and no user.
#[derive(Clone, Default)]
pub(crate) struct Listener {
    pub tools_changed: Arc<AtomicBool>,
}

/// A server that has been greeted. Dropping it hangs up, and ends the server if it is a process.
pub struct Connection {
    service: RunningService<RoleClient, Listener>,
    process: Option<ProcessWatch>,
}

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _context: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, Relaxed);
    }

    fn get_info(&self) -> ClientConfig {
        let client = Implementation::new("outrigger", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), client)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}

impl Handshake {
    /// Greets a server over any of `rmcp`'s transports.
    pub async fn over<T, E, A>(self, transport: T) -> Result<Connection, Error>
    where
        T: IntoTransport<RoleClient, E, A>,
        E: std::error::Error + Send + Sync + 'static,
    {
        let quote = |text: &str| quote(text, &*self.connector);
        let greeting = self
            .listener
            .serve_with_lifecycle(transport, self.lifecycle);
        match timeout(START_DEADLINE, greeting).await {
            Ok(Ok(service)) => Ok(Connection {
                service,
                process: None,
            }),
            Ok(Err(ClientInitializeError::JsonRpcError(error))) => {
                Err(Error::Handshake(quote(&error.message)))
            }
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                Err(Error::Start(quote(&root_cause(&*error.error))))
            }
            Ok(Err(error)) => Err(Error::Start(quote(&error.to_string()))),
            Err(_elapsed) => {
                let seconds = START_DEADLINE.as_secs();
                Err(Error::Start(format!(
                    "it did not answer within {seconds} s"
                )))
            }
        }
    }

    /// Greets a server over its standard input and output.
    pub async fn over_pipes(self, process: ServerProcess) -> Result<Connection, Error> {
        let (output, input, watch) = process.watch(self.connector.clone());
        match self.over((output, input)).await {
            Ok(connection) => Ok(Connection {
                process: Some(watch),
                ..connection
            }),
            Err(Error::Start(cause)) => Err(Error::Start(watch.explain(cause).await)),
            Err(error) => Err(error),
        }
    }
}

impl Connection {
    /// The other end, for one request.
    pub(crate) fn begin_request(&self) -> &Peer<RoleClient> {
        if let Some(process) = &self.process {
            process.begin_request();
        }
        self.service.peer()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.service.peer().is_transport_closed()
    }

    /// Hangs up, and says why the connection failed. `cause` is what the protocol made of it.
    pub(crate) async fn explain(self, cause: String) -> String {
        match self.process {
            Some(process) => process.explain(cause).await,
            None => cause,
        }
    }
}

/// The text of an error's innermost cause, which leaves out the layers of `rmcp` and any URL.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
