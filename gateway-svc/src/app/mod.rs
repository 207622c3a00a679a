//! Starting and stopping a Gateway.

mod scrape;
mod telemetry;
mod wiring;

use std::{
    fs::{self, File, TryLockError},
    io,
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::TcpListener, task::JoinSet};

use crate::control::Control;
use gateway_config::{Config, home::Home};
use gateway_ops::Ops;
use gateway_store::Store;
use gateway_support::{clock, task};
use gateway_web::Web;

const PRUNE_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Serve,
    /// Run by a command. It resumes only the sessions that a client acts on, and serves no web UI.
    Hosted,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another Gateway is using {}; use that one, or choose another --home", home.display())]
    Locked { home: PathBuf },
    #[error("cannot use {}", path.display())]
    Home { path: PathBuf, source: io::Error },
    #[error("cannot listen on {address}; free the port, or change `gateway.{key}` in config.toml")]
    Listen {
        key: &'static str,
        address: SocketAddr,
        source: io::Error,
    },
    #[error("cannot export traces; check `gateway.otlp_endpoint` in config.toml")]
    Traces(#[source] opentelemetry_otlp::ExporterBuildError),
    #[error(transparent)]
    Store(#[from] gateway_store::Error),
    #[error(transparent)]
    Environments(#[from] gateway_environment::Error),
}

pub struct Gateway {
    ops: Arc<Ops>,
    control: Control,
    background: JoinSet<()>,
    telemetry: telemetry::Telemetry,
    _lock: File,
}

/// Reads the configuration, and has the providers check their own settings.
pub fn load_config(home: &Home) -> Result<Config, gateway_config::Error> {
    let config = Config::load(&home.config_file)?;
    gateway_environment::check_config(&config).map_err(|invalid| config.locate(invalid))?;
    Ok(config)
}

impl Gateway {
    /// Returns once the control socket answers.
    pub async fn start(home: Home, config: Config, mode: Mode) -> Result<Self, Error> {
        let lock = lock(&home)?;
        #[cfg(debug_assertions)]
        gateway_support::failpoint::arm(&home.data);
        // Each box takes a few descriptors, and the usual soft limit would allow only some hundreds.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: most,
                maximum: most,
            },
        )
        .ok();
        let telemetry = telemetry::start(&home, &config.gateway, mode)?;
        let store = Store::open(&home.database()).await?;
        let ops = wiring::wire(&home, Arc::new(config), store, mode).await?;
        let mut background = JoinSet::new();
        if mode == Mode::Serve {
            let address = ops.config.gateway.web;
            let web = Web::bind(ops.clone())
                .await
                .map_err(|source| Error::Listen {
                    key: "web",
                    address,
                    source,
                })?;
            background.spawn(web.serve());
            let pruned = ops.clone();
            background.spawn(task::supervise("pruning the audit", move || {
                prune(pruned.clone())
            }));
            if let Some(address) = ops.config.gateway.metrics {
                let failed = |source| Error::Listen {
                    key: "metrics",
                    address,
                    source,
                };
                let listener = TcpListener::bind(address).await.map_err(failed)?;
                tracing::info!(
                    "metrics are at http://{}/metrics",
                    listener.local_addr().map_err(failed)?
                );
                background.spawn(scrape::serve(listener, ops.clone()));
            }
        }
        let socket = home.control_socket();
        let control = Control::start(&socket, ops.clone())
            .await
            .map_err(|source| Error::Home {
                path: socket,
                source,
            })?;
        if mode == Mode::Serve {
            ops.placements.resume();
        }
        Ok(Self {
            ops,
            control,
            background,
            telemetry,
            _lock: lock,
        })
    }

    pub fn login_url(&self) -> Option<String> {
        self.ops.create_login_url().ok()
    }

    /// Returns when no control connection is open. None is accepted after that.
    ///
    /// The caller has waited for the commands that could resume a session.
    pub async fn clients_gone(&self) {
        self.ops.placements.commands_are_gone();
        self.control.close_when_idle().await;
    }

    /// Stops. `serve` leaves its boxes alive; a hosting command first collects their work and destroys them.
    /// Gives warnings to print.
    pub async fn shutdown(mut self) -> Vec<String> {
        drop(self.control);
        self.background.shutdown().await;
        let warnings = if self.ops.hosted {
            self.ops.placements.wind_up().await
        } else {
            Vec::new()
        };
        self.ops.placements.shutdown().await;
        self.ops.inference.shutdown().await;
        self.ops.environments.shutdown().await;
        self.telemetry.flush().await;
        warnings
    }
}

/// Makes the home private and takes its lock, which the kernel drops however this process ends.
fn lock(home: &Home) -> Result<File, Error> {
    let open = || {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&home.data)?;
        fs::set_permissions(&home.data, fs::Permissions::from_mode(0o700))?;
        File::options()
            .create(true)
            .append(true)
            .open(home.lock_file())
    };
    let file = open().map_err(|source| Error::Home {
        path: home.data.clone(),
        source,
    })?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Locked {
            home: home.data.clone(),
        }),
        Err(TryLockError::Error(source)) => Err(Error::Home {
            path: home.lock_file(),
            source,
        }),
    }
}

async fn prune(ops: Arc<Ops>) {
    let retention = ops.config.timing.audit_retention;
    loop {
        if let Err(error) = ops
            .store
            .prune(clock::now().saturating_sub(clock::millis(retention)))
            .await
        {
            tracing::warn!(
                "cannot remove old audit rows: {}",
                gateway_text::chain(&error)
            );
        }
        tokio::time::sleep(PRUNE_INTERVAL.min(retention).max(Duration::from_secs(1))).await;
    }
}
