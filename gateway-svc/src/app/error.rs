//! Why a Gateway could not start.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

/// Why a Gateway could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another process holds the home's lock.
    #[error(
        "another Gateway is using {}; use that one, or choose another --home",
        home.display()
    )]
    Locked {
        /// The home's data folder.
        home: PathBuf,
    },
    /// Something in the home could not be made or opened.
    #[error("cannot use {}", path.display())]
    Home {
        /// The file, folder or socket.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A configured address could not be bound.
    #[error("cannot listen on {address}; free the port, or change `gateway.{key}` in config.toml")]
    Listen {
        /// The key under `[gateway]` that gives the address.
        key: &'static str,
        /// Its value.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// The OTLP exporter refused its settings.
    #[error("cannot export traces; check `gateway.otlp_endpoint` in config.toml")]
    Traces(#[source] opentelemetry_otlp::ExporterBuildError),
    /// The database could not be opened or migrated.
    #[error(transparent)]
    Store(#[from] gateway_store::Error),
    /// The records of the boxes could not be read.
    #[error(transparent)]
    Environments(#[from] gateway_environment::Error),
}

impl Error {
    pub(super) fn in_home(path: &Path, source: io::Error) -> Self {
        let path = path.to_owned();
        Self::Home { path, source }
    }

    pub(super) fn listening(key: &'static str, address: SocketAddr, source: io::Error) -> Self {
        Self::Listen {
            key,
            address,
            source,
        }
    }
}
