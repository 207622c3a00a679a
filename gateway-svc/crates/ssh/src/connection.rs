//! One logged-in SSH connection. Dropping it, or `close`, ends it at once, whatever state the link is in.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use russh::{
    Channel, cipher,
    client::{self, ChannelOpenHandle, DisconnectReason, Handle, Msg, Session},
    keys::PublicKeyOrCertificate,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Duplex, Error, Exec, auth::Login, transport::Severable, trust::Trust};

/// Channels on one connection, which with their windows bounds what a box can make us buffer.
const MAX_CHANNELS: usize = 32;
/// Forwarded connections that may wait to be served.
const BACKLOG: usize = 8;
/// Keep-alives that fit in the time after which silence counts as a broken link.
const KEEPALIVES: u32 = 3;

/// The connections made to a forwarded socket.
pub type Incoming = mpsc::Receiver<Box<dyn Duplex>>;

pub struct Connection {
    handle: Handle<Client>,
    shared: Arc<Shared>,
    closed: CancellationToken,
    /// The jump host's connection, which must last as long as this one.
    _carrier: Option<Arc<Connection>>,
}

struct Shared {
    server: String,
    why_closed: OnceLock<String>,
    forwarded: Mutex<Option<mpsc::Sender<Box<dyn Duplex>>>>,
}

/// What a connection is made from.
pub(super) struct Parts<'a> {
    pub server: String,
    pub stream: Box<dyn Duplex>,
    pub carrier: Option<Arc<Connection>>,
    pub login: &'a Login,
    pub trust: Trust,
    pub patience: Duration,
}

impl Connection {
    pub(super) async fn establish(parts: Parts<'_>) -> Result<Arc<Self>, Error> {
        let Parts {
            server,
            stream,
            carrier,
            login,
            trust,
            patience,
        } = parts;
        let mut config = client::Config::default();
        config.keepalive_interval = Some(patience / KEEPALIVES);
        config.keepalive_max = KEEPALIVES as usize - 1;
        // Keep-alives stop while a write is blocked; this is what ends such a write.
        config.inactivity_timeout = Some(patience * 2);
        config.max_channels = MAX_CHANNELS;
        config
            .preferred
            .cipher
            .to_mut()
            .sort_by_key(|name| *name != cipher::AES_256_GCM);
        trust.prefer(&mut config.preferred);

        let closed = CancellationToken::new();
        let abandoned = closed.clone().drop_guard();
        let shared = Arc::new(Shared {
            server,
            why_closed: OnceLock::new(),
            forwarded: Mutex::default(),
        });
        let stream = Severable::new(stream, closed.clone());
        let connected = client::connect_stream(
            Arc::new(config),
            stream,
            Client {
                shared: shared.clone(),
                trust,
            },
        )
        .await;
        let mut handle = connected.map_err(|failure| failure.explain(&shared.server))?;
        login.perform(&mut handle, &shared.server).await?;
        abandoned.disarm();
        Ok(Arc::new(Self {
            handle,
            shared,
            closed,
            _carrier: carrier,
        }))
    }

    pub fn server(&self) -> &str {
        &self.shared.server
    }

    /// Starts a POSIX shell script.
    pub async fn exec(self: &Arc<Self>, script: &str) -> Result<Exec, Error> {
        match self.handle.channel_open_session().await {
            Ok(channel) => {
                Exec::start(self.clone(), channel, self.closed.child_token(), script).await
            }
            Err(russh::Error::ChannelOpenFailure(_)) => Err(Error::SessionRefused {
                server: self.server().into(),
            }),
            Err(_) => Err(self.broken()),
        }
    }

    /// Has the server listen on a Unix socket for us. `None` if it refuses.
    pub async fn forward(&self, socket: &str) -> Result<Option<Incoming>, Error> {
        let (sender, incoming) = mpsc::channel(BACKLOG);
        *self.shared.forwarded.lock() = Some(sender);
        match self.handle.streamlocal_forward(socket).await {
            Ok(()) => Ok(Some(incoming)),
            Err(russh::Error::RequestDenied) => Ok(None),
            Err(_) => Err(self.broken()),
        }
    }

    pub(super) async fn jump(&self, host: &str, port: u16) -> io::Result<impl Duplex + use<>> {
        let opened = self
            .handle
            .channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0)
            .await;
        let refused = |error| {
            io::Error::other(format!(
                "the jump host {} did not connect us: {error}",
                self.server()
            ))
        };
        Ok(Severable::new(
            opened.map_err(refused)?.into_stream(),
            self.closed.child_token(),
        ))
    }

    /// Waits for the server to answer, or for the connection to be given up.
    pub async fn ping(&self) -> Result<(), Error> {
        let sent = self.handle.send_ping().await;
        if sent.is_err() || self.is_closed() {
            Err(self.broken())
        } else {
            Ok(())
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled() || self.handle.is_closed()
    }

    pub async fn closed(&self) -> Error {
        self.closed.cancelled().await;
        self.broken()
    }

    pub fn close(&self, why: &str) {
        self.shared.why_closed.get_or_init(|| why.into());
        self.closed.cancel();
    }

    pub fn broken(&self) -> Error {
        let why = self
            .shared
            .why_closed
            .get()
            .map_or("it was closed", String::as_str);
        Error::Broken {
            server: self.server().into(),
            why: why.into(),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

pub(super) struct Client {
    shared: Arc<Shared>,
    trust: Trust,
}

#[derive(Debug)]
pub(super) enum Failure {
    Untrusted(Error),
    Protocol(russh::Error),
}

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self::Protocol(error)
    }
}

impl Failure {
    fn explain(self, server: &str) -> Error {
        let server = server.into();
        match self {
            Self::Untrusted(error) => error,
            Self::Protocol(russh::Error::NoCommonAlgo { theirs, .. }) => Error::NoCommonAlgorithm {
                server,
                theirs: gateway_text::one_line(&theirs.join(", "), 500),
            },
            Self::Protocol(error) => Error::Dial {
                server,
                source: io::Error::other(error),
            },
        }
    }
}

impl client::Handler for Client {
    type Error = Failure;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, Failure> {
        self.trust
            .check(&self.shared.server, offered)
            .await
            .map(|()| true)
            .map_err(Failure::Untrusted)
    }

    async fn server_channel_open_forwarded_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        _socket: &str,
        reply: ChannelOpenHandle,
        _session: &mut Session,
    ) -> Result<(), Failure> {
        let sender = self.shared.forwarded.lock().clone();
        // With no room, dropping `reply` refuses the channel.
        if let Some(place) = sender.and_then(|sender| sender.try_reserve_owned().ok()) {
            reply.accept().await;
            place.send(Box::new(channel.into_stream()));
        }
        Ok(())
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Failure>) -> Result<(), Failure> {
        self.shared.why_closed.get_or_init(|| match reason {
            DisconnectReason::ReceivedDisconnect(info) => {
                format!("it hung up: {}", gateway_text::one_line(&info.message, 200))
            }
            DisconnectReason::Error(Failure::Protocol(error)) => error.to_string(),
            DisconnectReason::Error(Failure::Untrusted(error)) => error.to_string(),
        });
        Ok(())
    }
}
