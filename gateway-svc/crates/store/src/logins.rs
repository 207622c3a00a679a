//! Logins to the web UI, by the hash of their secrets.

use futures_util::FutureExt;
use sea_orm::ConnectionTrait;

use super::{Error, Store, execute, sql, unreadable};
use gateway_support::clock::{self, Millis};

impl Store {
    /// Stores a login, and removes those that have expired.
    pub async fn add_login(&self, hash: String, expires_at: Millis) -> Result<(), Error> {
        self.write("login.add", move |transaction| {
            async move {
                execute(
                    transaction,
                    "DELETE FROM logins WHERE expires_at <= ?",
                    [clock::now().into()],
                )
                .await?;
                execute(
                    transaction,
                    "INSERT INTO logins VALUES (?, ?)",
                    [hash.into(), expires_at.into()],
                )
                .await
            }
            .boxed()
        })
        .await
        .map(drop)
    }

    pub async fn has_login(&self, hash: &str) -> Result<bool, Error> {
        let query = sql(
            "SELECT 1 FROM logins WHERE hash = ? AND expires_at > ?",
            [hash.into(), clock::now().into()],
        );
        Ok(self
            .readers
            .query_one_raw(query)
            .await
            .map_err(unreadable)?
            .is_some())
    }

    /// Removes one login, or with `None` all of them.
    pub async fn remove_logins(&self, hash: Option<String>) -> Result<(), Error> {
        const DELETE: &str = "DELETE FROM logins WHERE ?1 IS NULL OR hash = ?1";
        self.write("login.remove", |transaction| {
            execute(transaction, DELETE, [hash.into()]).boxed()
        })
        .await
        .map(drop)
    }
}
