//! Makes connections along a route, and keeps a finished one briefly for the next caller.

use std::{io, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use gateway_domain::environment::{Dial, Route, SshEndpoint, SshHost, SshIdentity};
use gateway_support::weak_map::WeakMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    alias::{self, Hop},
    auth::SshLogin,
    connection::{SshConnection, SshHandshake},
    error::{Error, server_label},
    exec::Exec,
    proxy,
    transport::{self, Duplex},
    trust::Trust,
};

/// With a shorter timeout, a busy machine's pauses would pass for a broken link.
const MIN_SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
/// One dial, with its look-ups, jumps and login, gets the silence timeout, but at least this.
const MIN_DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DIAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The logins to one host that may be under way at once. By default, sshd drops some from ten up.
const MAX_CONCURRENT_LOGINS: usize = 8;
/// How long a parked connection is kept: long enough to carry it from provisioning to bootstrap.
const PARKING_TIME: Duration = Duration::from_secs(2);

/// Opens SSH connections. One dialer serves the whole Gateway, so that it can limit the logins to
/// each host.
pub struct Dialer {
    silence_timeout: Duration,
    parked: Arc<Mutex<Vec<ParkedConnection>>>,
    /// A semaphore for each host that is being dialled.
    login_limits: Mutex<WeakMap<String, Semaphore>>,
}

/// A connection that its last user has finished with.
struct ParkedConnection {
    route: Route,
    connection: Arc<SshConnection>,
}

impl Dialer {
    /// A dialer whose connections are given up after `silence_timeout` with no answer.
    pub fn new(silence_timeout: Duration) -> Self {
        Self {
            silence_timeout: silence_timeout.max(MIN_SILENCE_TIMEOUT),
            parked: Arc::default(),
            login_limits: Mutex::default(),
        }
    }

    /// The silence after which a connection is given up. It is never under three seconds.
    pub fn silence_timeout(&self) -> Duration {
        self.silence_timeout
    }

    /// A connection that nobody else is using: a parked one, or else a new one.
    pub async fn connect(&self, route: &Route) -> Result<Arc<SshConnection>, Error> {
        match self.take_parked(route) {
            Some(connection) => Ok(connection),
            None => self.dial(route).await,
        }
    }

    /// Starts a script on `connection`, or on a new connection along `route` if the server allows
    /// the first no more sessions.
    pub async fn exec(
        &self,
        route: &Route,
        connection: &Arc<SshConnection>,
        script: &str,
    ) -> Result<Exec, Error> {
        match connection.exec(script).await {
            Err(Error::SessionRefused { .. }) => self.dial(route).await?.exec(script).await,
            started => started,
        }
    }

    /// Keeps a finished connection for a moment, in case someone connects along the same route.
    pub fn park(&self, route: &Route, connection: Arc<SshConnection>) {
        // The timer holds only weak references, so it keeps neither of these alive.
        let all_parked = Arc::downgrade(&self.parked);
        let expiring = Arc::downgrade(&connection);
        self.parked.lock().push(ParkedConnection {
            route: route.clone(),
            connection,
        });

        tokio::spawn(async move {
            tokio::time::sleep(PARKING_TIME).await;
            if let Some(all_parked) = all_parked.upgrade() {
                all_parked
                    .lock()
                    .retain(|parked| Arc::as_ptr(&parked.connection) != expiring.as_ptr());
            }
        });
    }

    fn take_parked(&self, route: &Route) -> Option<Arc<SshConnection>> {
        let mut all_parked = self.parked.lock();
        let index = all_parked
            .iter()
            .position(|parked| parked.route == *route && !parked.connection.is_closed())?;
        Some(all_parked.remove(index).connection)
    }

    /// Makes a new connection.
    ///
    /// The future is boxed because it is recursive: a route may lead through another. Boxing also
    /// keeps its size out of callers' futures, which live for days.
    fn dial<'a>(&'a self, route: &'a Route) -> BoxFuture<'a, Result<Arc<SshConnection>, Error>> {
        match route {
            Route::Endpoint(endpoint) => self.dial_endpoint(endpoint).boxed(),
            Route::Host(host) => self.dial_host(host).boxed(),
        }
    }

    /// Connects to a box whose provider has given us its address and both keys.
    async fn dial_endpoint(&self, endpoint: &SshEndpoint) -> Result<Arc<SshConnection>, Error> {
        let server = endpoint_label(&endpoint.dial);
        let trust = Trust::pinned(&server, &endpoint.host_key)?;
        let mut login = SshLogin {
            user: endpoint.user.clone(),
            files_required: true,
            ..SshLogin::default()
        };
        match &endpoint.identity {
            SshIdentity::Key(key) => login.lease_key = Some(key.clone()),
            SshIdentity::File(path) => login.files.push(path.clone()),
        }

        let dial = async {
            let stream = self.open_transport(&server, &endpoint.dial).await?;
            let handshake = SshHandshake {
                server: server.clone(),
                stream,
                jump_host: None,
                login: &login,
                trust,
                silence_timeout: self.silence_timeout,
            };
            SshConnection::establish(handshake).await
        };
        self.with_dial_timeout(&server, dial).await
    }

    async fn open_transport(&self, server: &str, dial: &Dial) -> Result<Box<dyn Duplex>, Error> {
        match dial {
            Dial::Tcp { host, port } => box_stream(server, transport::tcp(host, *port).await),
            Dial::Unix(path) => box_stream(server, transport::unix(path).await),
            Dial::Command(argv) => box_stream(server, proxy::spawn(argv)),
            Dial::Through { host, script } => {
                let route = Route::Host(host.clone());
                let connection = self.connect(&route).await?;
                let relay = self.exec(&route, &connection, script).await?;
                Ok(Box::new(relay))
            }
        }
    }

    /// Connects to a host as the user's `ssh` would, through any jump hosts.
    async fn dial_host(&self, host: &SshHost) -> Result<Arc<SshConnection>, Error> {
        let login_limit = self.login_limit(host);
        let _permit = login_limit.acquire().await;

        let dial = async {
            let mut connection = None;
            for hop in alias::resolve(host).await? {
                connection = Some(self.dial_hop(hop, connection).await?);
            }
            Ok(connection.expect("a host is at least one hop away"))
        };
        self.with_dial_timeout(&host.name, dial).await
    }

    /// Connects to one hop: through `jump_host`, or from this machine if there is none.
    async fn dial_hop(
        &self,
        hop: Hop,
        jump_host: Option<Arc<SshConnection>>,
    ) -> Result<Arc<SshConnection>, Error> {
        let server = server_label(&hop.host, hop.port);
        let stream = if let Some(jump_host) = &jump_host {
            box_stream(&server, jump_host.jump(&hop.host, hop.port).await)?
        } else if let Some(command) = hop.proxy_command {
            box_stream(&server, proxy::spawn(&["sh".into(), "-c".into(), command]))?
        } else {
            box_stream(&server, transport::tcp(&hop.host, hop.port).await)?
        };

        let handshake = SshHandshake {
            server,
            stream,
            jump_host,
            login: &hop.login,
            trust: hop.trust,
            silence_timeout: self.silence_timeout,
        };
        SshConnection::establish(handshake).await
    }

    fn login_limit(&self, host: &SshHost) -> Arc<Semaphore> {
        let key = server_label(&host.name, host.port.unwrap_or_default());
        let mut login_limits = self.login_limits.lock();
        login_limits.get_or_insert_with(key, || Semaphore::new(MAX_CONCURRENT_LOGINS))
    }

    async fn with_dial_timeout<T>(
        &self,
        server: &str,
        dial: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limit = self
            .silence_timeout
            .clamp(MIN_DIAL_TIMEOUT, MAX_DIAL_TIMEOUT);
        let Ok(dialled) = tokio::time::timeout(limit, dial).await else {
            let message = format!("no answer in {} s", limit.as_secs());
            let source = io::Error::new(io::ErrorKind::TimedOut, message);
            return Err(Error::dial(server, source));
        };
        dialled
    }
}

/// How messages name the server at the end of `dial`.
fn endpoint_label(dial: &Dial) -> String {
    match dial {
        Dial::Tcp { host, port } => server_label(host, *port),
        Dial::Unix(path) => path.display().to_string(),
        Dial::Command(argv) => {
            let program = argv.first().map_or("", String::as_str);
            format!("the box behind `{program}`")
        }
        Dial::Through { host, .. } => format!("the box on {}", host.name),
    }
}

/// Boxes a transport that was just opened, or reports that `server` cannot be reached.
fn box_stream(
    server: &str,
    opened: io::Result<impl Duplex + 'static>,
) -> Result<Box<dyn Duplex>, Error> {
    match opened {
        Ok(stream) => Ok(Box::new(stream)),
        Err(source) => Err(Error::dial(server, source)),
    }
}
