//! All Gateway state, in SQLite.
//!
//! One task owns the only writing connection. It runs whatever writes are waiting in one transaction, so they share
//! an fsync, and answers each only once that is durable. Readers use connections of their own and never wait.

pub mod audit;
mod commit;
pub mod environments;
mod logins;
mod migration;
pub mod sessions;
mod tables;
#[cfg(test)]
mod tests;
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
    ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DatabaseTransaction, DbBackend,
    DbErr, Statement, Value,
    sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous},
};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone)]
pub struct Store {
    gateway: GatewayId,
    readers: DatabaseConnection,
    writer: writer::Writer,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the database {}; if its disk is full, make room and start again", path.display())]
    Open { path: PathBuf, source: Arc<DbErr> },
    #[error("{} was written by a newer Outrigger and has not been changed; upgrade this program", path.display())]
    Newer { path: PathBuf },
    #[error("cannot read the database")]
    Read(#[source] Arc<DbErr>),
    #[error("cannot write to the database; if its disk is full, make room and work goes on")]
    Write(#[source] Arc<DbErr>),
}

impl Store {
    /// Opens the database, creating or migrating it.
    pub async fn open(path: &Path) -> Result<Self, Error> {
        let failed = |source| Error::Open {
            path: path.into(),
            source: Arc::new(source),
        };
        let writing = connect(path, 1).await.map_err(failed)?;
        let gateway = migration::run(&writing)
            .await
            .map_err(failed)?
            .ok_or(Error::Newer { path: path.into() })?;
        let readers = connect(path, 3).await.map_err(failed)?;
        Ok(Self {
            gateway,
            readers,
            writer: writer::Writer::start(writing),
        })
    }

    pub fn gateway_id(&self) -> GatewayId {
        self.gateway
    }

    /// Runs a write, all or nothing, and returns once it is durable. Dropping the future does not stop the write.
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
    let path = path.to_owned();
    // The path is set apart from the URL, where "?" and "%" in it would be misread.
    let mut options = ConnectOptions::new("sqlite://gateway.db");
    options
        .max_connections(connections)
        .sqlx_logging(false)
        .test_before_acquire(false)
        .connect_lazy(true);
    options.acquire_timeout(Duration::from_mins(5));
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

/// A statement with bound values, for what the entity builders cannot say.
fn sql(text: &str, values: impl IntoIterator<Item = Value>) -> Statement {
    Statement::from_sql_and_values(DbBackend::Sqlite, text, values)
}

async fn execute(
    on: &impl ConnectionTrait,
    text: &str,
    values: impl IntoIterator<Item = Value>,
) -> Result<u64, DbErr> {
    Ok(on.execute_raw(sql(text, values)).await?.rows_affected())
}

fn unreadable(error: DbErr) -> Error {
    Error::Read(Arc::new(error))
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored values have only string keys")
}

fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, DbErr> {
    serde_json::from_str(text).map_err(|error| DbErr::Json(error.to_string()))
}
