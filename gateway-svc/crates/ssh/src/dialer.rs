//! Makes connections along a route, and keeps a finished one briefly for whoever needs the same host next.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    Connection, Duplex, Error, Exec,
    alias::{self, Hop},
    auth::Login,
    connection::Parts,
    transport,
    trust::Trust,
};
use gateway_domain::environment::{Dial, Endpoint, Host, Identity, Route};

/// Below this, a busy machine's pauses would pass for a broken link.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);
/// The bounds on one dial, with its look-ups, jumps and login.
const DIAL_TIME: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
/// Logins to one host at once. By default, sshd starts dropping them at ten.
const LOGINS_AT_ONCE: usize = 8;
/// Long enough to carry a connection from provisioning over to bootstrap.
const LINGER: Duration = Duration::from_secs(2);

pub struct Dialer {
    patience: Duration,
    parked: Arc<Mutex<Vec<Parked>>>,
    logins: Mutex<HashMap<String, Weak<Semaphore>>>,
}

type Parked = (Route, Arc<Connection>);

impl Dialer {
    /// A connection that is silent for `patience` is given up.
    pub fn new(patience: Duration) -> Self {
        Self {
            patience: patience.max(LEAST_PATIENCE),
            parked: Arc::default(),
            logins: Mutex::default(),
        }
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// A connection that nobody else is using.
    pub async fn connect(&self, route: &Route) -> Result<Arc<Connection>, Error> {
        let parked = self
            .parked
            .lock()
            .extract_if(.., |(to, open)| to == route && !open.is_closed())
            .next();
        match parked {
            Some((_, connection)) => Ok(connection),
            None => self.reach(route).await,
        }
    }

    /// Starts a script on a connection, or on a further one if the server allows that one no more sessions.
    pub async fn exec(
        &self,
        route: &Route,
        connection: &Arc<Connection>,
        script: &str,
    ) -> Result<Exec, Error> {
        match connection.exec(script).await {
            Err(Error::SessionRefused { .. }) => self.reach(route).await?.exec(script).await,
            started => started,
        }
    }

    pub fn park(&self, route: &Route, connection: Arc<Connection>) {
        let parked = Arc::downgrade(&self.parked);
        let this = Arc::downgrade(&connection);
        self.parked.lock().push((route.clone(), connection));
        tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            if let Some(parked) = parked.upgrade() {
                parked
                    .lock()
                    .retain(|(_, connection)| Arc::as_ptr(connection) != this.as_ptr());
            }
        });
    }

    /// Boxed, because a route may lead through another, and because its callers outlive it by days.
    fn reach<'a>(&'a self, route: &'a Route) -> BoxFuture<'a, Result<Arc<Connection>, Error>> {
        match route {
            Route::Endpoint(endpoint) => self.reach_endpoint(endpoint).boxed(),
            Route::Host(host) => self.reach_host(host).boxed(),
        }
    }

    async fn reach_endpoint(&self, endpoint: &Endpoint) -> Result<Arc<Connection>, Error> {
        let server = match &endpoint.dial {
            Dial::Tcp { host, port } => alias::label(host, *port),
            Dial::Unix(path) => path.display().to_string(),
            Dial::Command(argv) => format!(
                "the box behind `{}`",
                argv.first().map_or("", String::as_str)
            ),
            Dial::Through { host, .. } => format!("the box on {}", host.name),
        };
        let trust = Trust::pinned(&server, &endpoint.host_key)?;
        let mut login = Login {
            user: endpoint.user.clone(),
            files_required: true,
            ..Login::default()
        };
        match &endpoint.identity {
            Identity::Key(key) => login.key = Some(key.clone()),
            Identity::File(path) => login.files.push(path.clone()),
        }
        let stream = async {
            Ok(match &endpoint.dial {
                Dial::Tcp { host, port } => opened(&server, transport::tcp(host, *port).await)?,
                Dial::Unix(path) => opened(&server, transport::unix(path).await)?,
                Dial::Command(argv) => opened(&server, transport::command(argv))?,
                Dial::Through { host, script } => {
                    let route = Route::Host(host.clone());
                    Box::new(
                        self.exec(&route, &self.connect(&route).await?, script)
                            .await?,
                    )
                }
            })
        };
        let dial = async {
            let server = server.clone();
            let stream = stream.await?;
            let patience = self.patience;
            Connection::establish(Parts {
                server,
                stream,
                carrier: None,
                login: &login,
                trust,
                patience,
            })
            .await
        };
        self.in_time(&server, dial).await
    }

    async fn reach_host(&self, host: &Host) -> Result<Arc<Connection>, Error> {
        let logins = self.logins_to(host);
        let _turn = logins.acquire().await;
        let dial = async {
            let mut carrier: Option<Arc<Connection>> = None;
            for Hop {
                host,
                port,
                proxy_command,
                login,
                trust,
            } in alias::resolve(host).await?
            {
                let server = alias::label(&host, port);
                let stream = match (&carrier, proxy_command) {
                    (Some(carrier), _) => opened(&server, carrier.jump(&host, port).await)?,
                    (None, Some(line)) => opened(
                        &server,
                        transport::command(&["sh".into(), "-c".into(), line]),
                    )?,
                    (None, None) => opened(&server, transport::tcp(&host, port).await)?,
                };
                let parts = Parts {
                    server,
                    stream,
                    carrier,
                    login: &login,
                    trust,
                    patience: self.patience,
                };
                carrier = Some(Connection::establish(parts).await?);
            }
            Ok(carrier.expect("a host is at least one hop away"))
        };
        self.in_time(&host.name, dial).await
    }

    fn logins_to(&self, host: &Host) -> Arc<Semaphore> {
        let mut logins = self.logins.lock();
        let known = logins
            .entry(alias::label(&host.name, host.port.unwrap_or_default()))
            .or_default();
        let turns = known
            .upgrade()
            .unwrap_or_else(|| Arc::new(Semaphore::new(LOGINS_AT_ONCE)));
        *known = Arc::downgrade(&turns);
        turns
    }

    async fn in_time<T>(
        &self,
        server: &str,
        dial: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limit = self.patience.clamp(DIAL_TIME.0, DIAL_TIME.1);
        let late = |_| {
            io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no answer in {} s", limit.as_secs()),
            )
        };
        let dialled = tokio::time::timeout(limit, dial).await.map_err(late);
        dialled.map_err(|source| Error::Dial {
            server: server.into(),
            source,
        })?
    }
}

fn opened(
    server: &str,
    stream: io::Result<impl Duplex + 'static>,
) -> Result<Box<dyn Duplex>, Error> {
    Ok(Box::new(stream.map_err(|source| Error::Dial {
        server: server.into(),
        source,
    })?))
}
