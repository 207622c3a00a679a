//! The schema's versions. A released migration never changes; a new one is added after it.

use outrigger_protocol::ids::GatewayId;
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, EntityTrait, TransactionTrait};
use sea_orm_migration::{MigrationName, MigrationTrait, MigratorTrait, SchemaManager};

use crate::{entities::gateway, query::raw_sql};

/// Brings the schema up to date, and gives the home's id. Gives `None`, and changes nothing, if a
/// newer version wrote the database.
pub async fn run(connection: &DatabaseConnection) -> Result<Option<GatewayId>, DbErr> {
    let known = Migrator::migrations().len() as i64;
    let applied = applied_migrations(connection).await?;
    if applied > known {
        return Ok(None);
    }

    if applied < known {
        let transaction = connection.begin().await?;
        Migrator::up(&transaction, None).await?;
        transaction
            .execute_unprepared(&format!("PRAGMA user_version = {known}"))
            .await?;
        transaction.commit().await?;
    }

    Ok(Some(gateway_id(connection).await?))
}

/// How many migrations the database has had. SQLite keeps the number in the file's header, so it
/// can be read without writing anything.
async fn applied_migrations(connection: &DatabaseConnection) -> Result<i64, DbErr> {
    const QUERY: &str = "PRAGMA user_version";
    let row = connection.query_one_raw(raw_sql(QUERY, [])).await?;
    let row = row.ok_or_else(|| DbErr::RecordNotFound(QUERY.into()))?;
    row.try_get("", "user_version")
}

async fn gateway_id(connection: &DatabaseConnection) -> Result<GatewayId, DbErr> {
    let row = gateway::Entity::find().one(connection).await?;
    let row = row.ok_or_else(|| DbErr::RecordNotFound("SELECT id FROM gateway".into()))?;
    row.id
        .parse()
        .map_err(|_| DbErr::Custom("the Gateway's id is damaged".into()))
}

struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(Initial), Box::new(AddTurns), Box::new(AddProjects)]
    }
}

/// The schema of release 0.1.0.
struct Initial;

impl MigrationName for Initial {
    fn name(&self) -> &str {
        "m0001_initial"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Initial {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        const SCHEMA: &str = concat!(
            include_str!("schema/sessions.sql"),
            include_str!("schema/audit.sql"),
            include_str!("schema/environments.sql"),
            include_str!("schema/workspaces.sql"),
            include_str!("schema/logins.sql"),
        );
        let connection = manager.get_connection();
        connection.execute_unprepared(SCHEMA).await?;

        // A migration uses no entity, since entities follow the newest schema.
        let id = GatewayId::random().to_string();
        let insert = raw_sql("INSERT INTO gateway (id) VALUES (?)", [id.into()]);
        connection.execute_raw(insert).await?;
        Ok(())
    }
}

/// Adds the `turns` table, and fills it from the transcripts that are there.
struct AddTurns;

impl MigrationName for AddTurns {
    fn name(&self) -> &str {
        "m0002_turns"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for AddTurns {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        const SCRIPT: &str = concat!(
            include_str!("schema/turns.sql"),
            include_str!("schema/turns_from_entries.sql"),
        );
        manager.get_connection().execute_unprepared(SCRIPT).await?;
        Ok(())
    }
}

/// Adds what is kept for each project: the user's trust, and the snapshots of its set-up.
struct AddProjects;

impl MigrationName for AddProjects {
    fn name(&self) -> &str {
        "m0003_projects"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for AddProjects {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        const SCRIPT: &str = concat!(
            include_str!("schema/projects.sql"),
            include_str!("schema/snapshots.sql"),
        );
        manager.get_connection().execute_unprepared(SCRIPT).await?;
        Ok(())
    }
}
