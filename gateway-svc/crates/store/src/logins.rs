//! Logins to the web UI, each known by the hash of its secrets.

use futures_util::FutureExt;
use gateway_support::clock::{self, Millis};
use sea_orm::{ColumnTrait, DatabaseTransaction, DbErr, EntityTrait, IntoActiveModel, QueryFilter};

use crate::{Error, Store, entities::login};

impl Store {
    /// Stores a login, and removes those that have expired.
    pub async fn add_login(&self, hash: String, expires_at: Millis) -> Result<(), Error> {
        let row = login::Model { hash, expires_at };
        self.write("login.add", |transaction| add(transaction, row).boxed())
            .await
    }

    /// Whether this login is stored and has not expired.
    pub async fn has_login(&self, hash: &str) -> Result<bool, Error> {
        let row = login::Entity::find_by_id(hash.to_owned())
            .filter(login::Column::ExpiresAt.gt(clock::now()))
            .one(&self.readers)
            .await
            .map_err(Error::read)?;
        Ok(row.is_some())
    }

    /// Removes one login, or with `None` all of them.
    pub async fn remove_logins(&self, hash: Option<String>) -> Result<(), Error> {
        let mut delete = login::Entity::delete_many();
        if let Some(hash) = hash {
            delete = delete.filter(login::Column::Hash.eq(hash));
        }

        self.write("login.remove", |transaction| {
            delete.exec(transaction).boxed()
        })
        .await?;
        Ok(())
    }
}

async fn add(transaction: &DatabaseTransaction, row: login::Model) -> Result<(), DbErr> {
    login::Entity::delete_many()
        .filter(login::Column::ExpiresAt.lte(clock::now()))
        .exec(transaction)
        .await?;
    login::Entity::insert(row.into_active_model())
        .exec_without_returning(transaction)
        .await?;
    Ok(())
}
