//! Reads a Gateway's database with the `sqlite3` program, so that none of the Gateway's code stands in between.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;

use super::{Rig, Scratch};

impl Rig {
    /// Runs a query that gives one JSON value a row.
    #[track_caller]
    pub fn query<T: DeserializeOwned>(&self, sql: &str) -> Vec<T> {
        query(&self.scratch, &self.home(), sql)
            .unwrap_or_else(|error| panic!("{sql} failed: {error:#}"))
    }
}

pub(super) fn query<T: DeserializeOwned>(
    scratch: &Scratch,
    home: &Path,
    sql: &str,
) -> Result<Vec<T>> {
    let mut sqlite = scratch.command("sqlite3");
    sqlite
        .args(["-readonly", "-cmd", ".timeout 60000"])
        .arg(home.join("gateway.db"))
        .arg(sql);
    let output = sqlite.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}
