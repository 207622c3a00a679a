//! One logged-in SSH connection.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use russh::{
    Channel, cipher,
    client::{self, Handle, Msg},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    auth::SshLogin,
    error::Error,
    handler::{ClientHandler, ConnectionState},
    severable::Severable,
    transport::Duplex,
    trust::Trust,
};

/// The channels on one connection. With their windows, this bounds what a box can make us buffer.
const MAX_CHANNELS: usize = 32;
/// The forwarded connections that may wait to be served.
const BACKLOG: usize = 8;
/// The keep-alive intervals that fit in one silence timeout.
const KEEPALIVES: u32 = 3;

/// The connections made to a forwarded socket.
pub type Incoming = mpsc::Receiver<Box<dyn Duplex>>;

/// A logged-in connection to a server. Dropping or closing it ends it at once, even on a dead link.
pub struct SshConnection {
    handle: Handle<ClientHandler>,
    state: Arc<ConnectionState>,
    /// Cancelling this severs the transport, and the end of the transport cancels it.
    closed: CancellationToken,
    /// The connection to the jump host, which must last as long as this one.
    _jump_host: Option<Arc<SshConnection>>,
}

/// An open transport, and what it takes to log in over it.
pub(crate) struct SshHandshake<'a> {
    /// The server, as messages name it.
    pub server: String,
    pub stream: Box<dyn Duplex>,
    /// The connection that `stream` is a channel of, if it leads through a jump host.
    pub jump_host: Option<Arc<SshConnection>>,
    pub login: &'a SshLogin,
    pub trust: Trust,
    /// The silence after which the link counts as broken.
    pub silence_timeout: Duration,
}

impl SshConnection {
    /// Exchanges keys, checks the host key and logs in.
    pub(crate) async fn establish(handshake: SshHandshake<'_>) -> Result<Arc<Self>, Error> {
        let config = client_config(handshake.silence_timeout, &handshake.trust);
        let state = Arc::new(ConnectionState {
            server: handshake.server,
            close_reason: OnceLock::new(),
            forwarded: Mutex::default(),
        });
        let handler = ClientHandler {
            state: state.clone(),
            trust: handshake.trust,
        };

        // russh runs the session on a task of its own. If logging in fails or this future is
        // dropped, the guard severs the stream, which ends that task.
        let closed = CancellationToken::new();
        let close_on_failure = closed.clone().drop_guard();
        let stream = Severable::new(handshake.stream, closed.clone());
        let mut handle = client::connect_stream(Arc::new(config), stream, handler)
            .await
            .map_err(|error| error.into_dial_error(&state.server))?;
        handshake.login.perform(&mut handle, &state.server).await?;
        close_on_failure.disarm();

        Ok(Arc::new(Self {
            handle,
            state,
            closed,
            _jump_host: handshake.jump_host,
        }))
    }

    /// The server, as messages name it.
    pub fn server(&self) -> &str {
        &self.state.server
    }

    /// Opens a channel that can run one command.
    pub(crate) async fn open_session(&self) -> Result<Channel<Msg>, Error> {
        match self.handle.channel_open_session().await {
            Ok(channel) => Ok(channel),
            Err(russh::Error::ChannelOpenFailure(_)) => Err(Error::SessionRefused {
                server: self.server().into(),
            }),
            Err(_) => Err(self.broken()),
        }
    }

    /// A token for one channel. Closing the connection cancels it, but not the other way round.
    pub(crate) fn channel_token(&self) -> CancellationToken {
        self.closed.child_token()
    }

    /// Has the server listen on a Unix socket for us. Gives `None` if the server refuses.
    pub async fn forward(&self, socket: &str) -> Result<Option<Incoming>, Error> {
        let (sender, incoming) = mpsc::channel(BACKLOG);
        *self.state.forwarded.lock() = Some(sender);
        match self.handle.streamlocal_forward(socket).await {
            Ok(()) => Ok(Some(incoming)),
            Err(russh::Error::RequestDenied) => Ok(None),
            Err(_) => Err(self.broken()),
        }
    }

    /// Uses this server as a jump host, by having it connect to `host` for us.
    pub(crate) async fn jump(&self, host: &str, port: u16) -> io::Result<impl Duplex + use<>> {
        let opened = self
            .handle
            .channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0)
            .await;
        let channel = opened.map_err(|error| {
            let server = self.server();
            io::Error::other(format!(
                "the jump host {server} did not connect us: {error}"
            ))
        })?;
        Ok(Severable::new(channel.into_stream(), self.channel_token()))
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

    /// Whether the connection is known to have ended. A dead link takes a while to be noticed.
    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled() || self.handle.is_closed()
    }

    /// Waits until the connection ends, and gives the reason.
    pub async fn closed(&self) -> Error {
        self.closed.cancelled().await;
        self.broken()
    }

    /// Ends the connection. Its users' errors quote `why`, unless it had already ended.
    pub fn close(&self, why: &str) {
        self.state.close_reason.get_or_init(|| why.into());
        self.closed.cancel();
    }

    /// The error for a call that failed because this connection ended.
    pub fn broken(&self) -> Error {
        let reason = self.state.close_reason.get();
        Error::Broken {
            server: self.server().into(),
            why: reason.map_or("it was closed", String::as_str).into(),
        }
    }
}

impl Drop for SshConnection {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

fn client_config(silence_timeout: Duration, trust: &Trust) -> client::Config {
    let mut config = client::Config::default();
    config.keepalive_interval = Some(silence_timeout / KEEPALIVES);
    config.keepalive_max = KEEPALIVES as usize - 1;
    // Keep-alives stop while a write is blocked, so only this timeout can end such a write.
    config.inactivity_timeout = Some(silence_timeout * 2);
    config.max_channels = MAX_CHANNELS;

    // The sort is stable, so it only moves AES-256-GCM to the front.
    let ciphers = config.preferred.cipher.to_mut();
    ciphers.sort_by_key(|name| *name != cipher::AES_256_GCM);
    trust.prefer_pinned_algorithms(&mut config.preferred);
    config
}
