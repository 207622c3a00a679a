//! What is kept for each project. Its row has only one writer, so a write simply replaces it.

use std::path::PathBuf;

use futures_util::FutureExt;
use gateway_config::profile::EgressHosts;
use gateway_domain::CallerEnvironment;
use sea_orm::{
    ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QuerySelect, Select,
    sea_query::OnConflict,
};

use crate::{
    Error, Store,
    entities::project::{Column, Entity, Model},
    query::as_bytes,
    records::project::{decode, encode},
};

/// All that the Gateway remembers of one project.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectRecord {
    /// Tells the project from another that later takes its path.
    pub folder_id: String,
    /// What the user has allowed it.
    pub grants: ProjectGrants,
    /// The environment of the last command that made a session on it. Empty if none has.
    pub caller: CallerEnvironment,
    /// Whether the user has been told what a profile without `lend` could lend it.
    pub was_told_of_lending: bool,
}

/// The user's answers about one project.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectGrants {
    /// The text of the `.outrigger.toml` that was last trusted.
    pub file: Option<String>,
    /// The text of the `.mcp.json` that was last trusted.
    pub mcp_file: Option<String>,
    /// The download caches that may be lent whole.
    pub caches: Vec<PathBuf>,
    /// The proposed set-ups that were accepted, oldest first.
    pub set_ups: Vec<ProposedSetUp>,
    /// The hosts that were allowed one by one.
    pub hosts: EgressHosts,
    /// The tokens of the latest accepted offers, by which a repeated request is known.
    pub accepted: Vec<String>,
    /// The tokens of the latest declined offers.
    pub declined: Vec<String>,
}

/// A set-up that was worked out from a project's lock files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProposedSetUp {
    /// The shell command.
    pub command: String,
    /// The hosts that it may reach.
    pub hosts: Vec<String>,
}

impl Store {
    /// The record of the project at `root`. One that cannot be decoded counts as none, and so grants
    /// nothing.
    pub async fn project(&self, root: &str) -> Result<Option<ProjectRecord>, Error> {
        let query = Entity::find().filter(Column::Root.eq(root));
        Ok(self.read_projects(query).await?.pop())
    }

    /// The records of all projects.
    pub async fn projects(&self) -> Result<Vec<ProjectRecord>, Error> {
        self.read_projects(Entity::find()).await
    }

    /// Stores a record, in place of any earlier one.
    pub async fn put_project(&self, root: &str, record: &ProjectRecord) -> Result<(), Error> {
        let row = Model {
            root: root.into(),
            record: encode(record),
        };
        let mut replace = OnConflict::column(Column::Root);
        replace.update_column(Column::Record);
        let insert = Entity::insert(row.into_active_model()).on_conflict(replace);

        self.write("project.put", |transaction| {
            insert.exec_without_returning(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    async fn read_projects(&self, query: Select<Entity>) -> Result<Vec<ProjectRecord>, Error> {
        let rows: Vec<Vec<u8>> = query
            .select_only()
            .expr(as_bytes(Column::Record))
            .into_tuple()
            .all(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(rows.iter().filter_map(|row| decode(row).ok()).collect())
    }
}
