//! The schema's versions. A released migration never changes; a new one is added after it.

use outrigger_protocol::ids::GatewayId;
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, TransactionTrait};
use sea_orm_migration::{MigrationName, MigrationTrait, MigratorTrait, SchemaManager};

use super::{execute, sql};

/// Brings the schema up to date and gives the home's id, or `None` for a database from a newer version.
pub async fn run(connection: &DatabaseConnection) -> Result<Option<GatewayId>, DbErr> {
    let known = Migrator::migrations().len() as i64;
    let applied: i64 = scalar(connection, "PRAGMA user_version").await?;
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
    let id: String = scalar(connection, "SELECT id FROM gateway").await?;
    id.parse()
        .map(Some)
        .map_err(|_| DbErr::Custom("the Gateway's id is damaged".into()))
}

async fn scalar<T: sea_orm::TryGetable>(
    connection: &DatabaseConnection,
    query: &str,
) -> Result<T, DbErr> {
    let row = connection.query_one_raw(sql(query, [])).await?;
    row.ok_or_else(|| DbErr::RecordNotFound(query.into()))?
        .try_get_by_index(0)
}

struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(Initial), Box::new(Endings)]
    }
}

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
        execute(
            connection,
            "INSERT INTO gateway (id) VALUES (?)",
            [GatewayId::random().to_string().into()],
        )
        .await?;
        Ok(())
    }
}

struct Endings;

impl MigrationName for Endings {
    fn name(&self) -> &str {
        "m0002_endings"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Endings {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        manager
            .get_connection()
            .execute_unprepared(include_str!("schema/endings.sql"))
            .await
            .map(drop)
    }
}
