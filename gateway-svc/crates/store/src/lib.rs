//! All of the Gateway's state, in SQLite.
//!
//! One task owns the only writing connection. It runs whatever writes are waiting in one
//! transaction, so that they share an fsync, and answers each only once that is durable. Readers use
//! connections of their own and never wait for the writer.
//!
//! What [`Store`] can do, by subject:
//! - [`sessions`]: finding and listing sessions. `commit` writes their changes.
//! - [`transcript`]: reading entries, by page or along a branch.
//! - [`turns`]: the turns that have ended.
//! - [`workspaces`]: anchors and their checkpoints.
//! - [`projects`] and [`snapshots`]: what is kept for each project.
//! - `environments`, [`audit`] and `logins`.
//!
//! What those are built on:
//! - `entities`: one sea-orm entity for each table, and `migration`, which creates the tables.
//! - `records`: the versioned JSON in those tables, and its conversion to the domain's types.
//! - `writer`: the task behind the writing connection, and `reserve`: room for it on a full disk.
//! - `query`: helpers for what the statement builder lacks.

pub mod audit;
mod commit;
mod entities;
mod environments;
mod logins;
mod migration;
pub mod projects;
mod query;
mod records;
mod reserve;
pub mod sessions;
pub mod snapshots;
#[cfg(test)]
mod tests;
pub mod transcript;
pub mod turns;
pub mod workspaces;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use outrigger_protocol::ids::GatewayId;
use sea_orm::{
    ConnectOptions, Database, DatabaseConnection, DatabaseTransaction, DbErr,
    sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous},
};

pub use crate::reserve::ReserveDraw;
use crate::{records::DecodeError, reserve::Reserve, writer::GroupWriter};

const READER_CONNECTIONS: u32 = 3;

/// A handle on the database. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    gateway: GatewayId,
    readers: DatabaseConnection,
    writer: GroupWriter,
    reserve: Arc<Reserve>,
}

/// Why the database could not be used. Causes are shared, since one failed commit fails many writes.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Connecting or migrating failed.
    #[error("cannot open the database {}; if its disk is full, make room and start again", path.display())]
    Open {
        /// The database's file.
        path: PathBuf,
        /// What SQLite said.
        source: Arc<DbErr>,
    },
    /// The schema has migrations that this program does not know.
    #[error("{} was written by a newer Outrigger and has not been changed; upgrade this program", path.display())]
    Newer {
        /// The database's file.
        path: PathBuf,
    },
    /// A part of a session that its model requests need cannot be read. No retry would help.
    #[error("{part} cannot be read ({cause})")]
    Damaged {
        /// Which part, such as "entry 5".
        part: String,
        /// What is wrong with it, on one line.
        cause: String,
    },
    /// A query failed.
    #[error("cannot read the database")]
    Read(#[source] Arc<DbErr>),
    /// A write failed. If it was the commit that failed, the write may have landed all the same.
    #[error("cannot write to the database; if its disk is full, make room and work goes on")]
    Write(#[source] Arc<DbErr>),
}

impl Error {
    fn damaged(part: impl Into<String>, cause: &DecodeError) -> Self {
        Self::Damaged {
            part: part.into(),
            cause: cause.summary(),
        }
    }

    fn read(source: DbErr) -> Self {
        Self::Read(Arc::new(source))
    }
}

impl Store {
    /// Opens the database, creating or migrating it.
    pub async fn open(path: &Path) -> Result<Self, Error> {
        let cannot_open = |source| Error::Open {
            path: path.into(),
            source: Arc::new(source),
        };

        // Opening writes too, and a command that frees space may have to start its own Gateway.
        let reserve = Reserve::open(path);
        let _draw = reserve.draw();
        let writing = connect(path, 1).await.map_err(cannot_open)?;
        let Some(gateway) = migration::run(&writing).await.map_err(cannot_open)? else {
            return Err(Error::Newer { path: path.into() });
        };
        let readers = connect(path, READER_CONNECTIONS)
            .await
            .map_err(cannot_open)?;

        Ok(Self {
            gateway,
            readers,
            writer: GroupWriter::start(writing, reserve.clone()),
            reserve,
        })
    }

    /// The id that this home was given when its database was created.
    pub fn gateway_id(&self) -> GatewayId {
        self.gateway
    }

    /// Lets writes succeed on a full disk, until the result is dropped. It is for the commands that
    /// stop work or free space.
    pub fn draw_on_reserve(&self) -> ReserveDraw {
        self.reserve.draw()
    }

    /// Runs a write, all or nothing, and returns once it is durable. Dropping the future does not
    /// stop a write that is queued.
    ///
    /// `name` gives the failpoints `NAME.before` and `NAME.after`.
    async fn write<T, F>(&self, name: &'static str, write: F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<T, DbErr>>
            + Send
            + 'static,
    {
        self.writer.run(name, write).await.map_err(Error::Write)
    }
}

async fn connect(path: &Path, connections: u32) -> Result<DatabaseConnection, DbErr> {
    // The URL is a placeholder. The real path is set below, since a URL would misread "?" and "%".
    let mut options = ConnectOptions::new("sqlite://gateway.db");
    options
        .max_connections(connections)
        .sqlx_logging(false)
        .test_before_acquire(false)
        .connect_lazy(true)
        .acquire_timeout(Duration::from_mins(5));

    let path = path.to_owned();
    options.map_sqlx_sqlite_opts(move |sqlite| {
        sqlite
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .foreign_keys(true)
    });
    Database::connect(options).await
}
