//! Starting and stopping a Gateway.
//!
//! - `wiring` builds the Gateway's parts, each from those before it.
//! - `home_lock` keeps a second Gateway out of the home.
//! - `telemetry` sets up logs and traces, and `scrape` serves the metrics.

mod error;
mod home_lock;
mod mode;
mod scrape;
mod telemetry;
mod wiring;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use gateway_config::{Config, LiveConfig, home::Home};
use gateway_control::{ControlServer, advice};
use gateway_ops::Ops;
use gateway_store::Store;
use gateway_support::{clock, task};
use gateway_web::WebListener;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

pub use self::{error::Error, mode::GatewayMode};
use self::{home_lock::HomeLock, telemetry::Telemetry, wiring::Components};

/// Old audit rows are removed once in each retention period, within these bounds.
const SHORTEST_PRUNE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PRUNE_INTERVAL: Duration = Duration::from_hours(1);

/// How soon an edit of the config is seen when no request comes, since each request looks too.
const CONFIG_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A running Gateway.
pub struct Gateway {
    mode: GatewayMode,
    components: Components,
    control: ControlServer,
    /// Watching the config and, for `serve`, the web UI, the metrics and the pruning of the audit.
    background: JoinSet<()>,
    telemetry: Telemetry,
    _lock: HomeLock,
}

/// Reads the configuration, and has the providers check their own settings.
pub fn load_config(home: &Home) -> Result<Config, gateway_config::Error> {
    let config = Config::load(&home.config_file)?;
    gateway_environment::check_config(&config).map_err(|invalid| config.locate(invalid))?;
    Ok(config)
}

impl Gateway {
    /// Starts a Gateway, and returns once its control socket answers.
    pub async fn start(home: Home, config: Config, mode: GatewayMode) -> Result<Self, Error> {
        let lock = HomeLock::acquire(&home)?;
        #[cfg(debug_assertions)]
        gateway_support::failpoint::arm(&home.data);
        raise_open_file_limit();
        let telemetry = Telemetry::start(&home, &config.gateway, mode)?;
        let config = Arc::new(config);
        let store = Store::open(&home.database()).await?;

        // The web UI is bound first, because the operator's API hands out URLs with its address.
        let web = match mode {
            GatewayMode::Serve => Some(bind_web(&config, &store).await?),
            GatewayMode::Embedded => None,
        };
        let live_config = LiveConfig::new(config.clone());
        let components = wiring::wire(&home, &live_config, &store, web.as_ref(), mode).await?;

        let mut background = JoinSet::new();
        let ops = components.ops.clone();
        background.spawn(task::supervise("watching the config", move || {
            watch_config(ops.clone())
        }));
        if let Some(web) = web {
            background.spawn(web.serve(components.ops.clone()));
        }
        if mode == GatewayMode::Serve {
            let retention = config.timing.audit_retention;
            background.spawn(task::supervise("pruning the audit", move || {
                prune_audit(store.clone(), retention)
            }));
            if let Some(address) = config.gateway.metrics {
                let listener = bind_metrics(address).await?;
                background.spawn(scrape::serve(listener, components.clone()));
            }
        }

        let socket = home.control_socket();
        let control = ControlServer::start(&socket, components.ops.clone()).await;
        let control = control.map_err(|source| Error::in_home(&socket, source))?;
        if mode == GatewayMode::Serve {
            components.placements.resume();
        }
        Ok(Self {
            mode,
            components,
            control,
            background,
            telemetry,
            _lock: lock,
        })
    }

    /// A new one-time URL for the web UI. `None` for an embedded Gateway, which serves none.
    pub fn login_url(&self) -> Option<String> {
        self.components.ops.create_login_url().ok()
    }

    /// Returns when no control connection is open. None is accepted after that.
    ///
    /// The caller must first have waited for every command that could resume a session.
    pub async fn clients_gone(&self) {
        self.components.placements.commands_are_gone();
        self.control.close_when_idle().await;
    }

    /// Stops the Gateway, and gives warnings to print.
    ///
    /// `serve` leaves its boxes alive. An embedded Gateway first collects their work and destroys
    /// them.
    pub async fn shutdown(mut self) -> Vec<String> {
        drop(self.control);
        self.background.shutdown().await;

        let components = &self.components;
        let warnings = match self.mode {
            GatewayMode::Serve => Vec::new(),
            GatewayMode::Embedded => components.placements.release_all().await,
        };
        // Drivers use model calls and boxes, so they stop first.
        components.placements.shutdown().await;
        components.inference.shutdown().await;
        components.tools.shutdown();
        components.environments.shutdown().await;
        self.telemetry.flush().await;
        warnings.iter().map(advice::worded).collect()
    }
}

/// Each box takes a few descriptors, and the usual soft limit would allow only some hundred boxes.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).ok();
}

async fn bind_web(config: &Config, store: &Store) -> Result<WebListener, Error> {
    let bound = WebListener::bind(config, store.clone()).await;
    bound.map_err(|source| Error::listening("web", config.gateway.web, source))
}

async fn bind_metrics(address: SocketAddr) -> Result<TcpListener, Error> {
    let bind = async {
        let listener = TcpListener::bind(address).await?;
        let bound = listener.local_addr()?;
        tracing::info!("metrics are at http://{bound}/metrics");
        Ok(listener)
    };
    bind.await
        .map_err(|source| Error::listening("metrics", address, source))
}

async fn watch_config(ops: Arc<Ops>) {
    loop {
        sleep(CONFIG_POLL_INTERVAL).await;
        ops.reload_config();
    }
}

/// Keeps removing the audit rows that are older than `retention`.
async fn prune_audit(store: Store, retention: Duration) {
    loop {
        let cutoff = clock::now().saturating_sub(clock::millis(retention));
        if let Err(error) = store.prune(cutoff).await {
            let error = gateway_text::chain(&error);
            tracing::warn!("cannot remove old audit rows: {error}");
        }
        sleep(retention.clamp(SHORTEST_PRUNE_INTERVAL, LONGEST_PRUNE_INTERVAL)).await;
    }
}
