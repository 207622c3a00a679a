//! Stands in for the provider of a box whose stored profile cannot be used.

use async_trait::async_trait;
use futures_util::future::join_all;
use gateway_domain::environment::Lease;
use gateway_support::clock::Millis;
use outrigger_protocol::ids::EnvironmentId;

use crate::{
    context::ProviderContext,
    contract::{Presence, Provider},
    error::Error,
    operation::Operation,
};

/// A provider that can only tear down. It does so at every provider that may have made the lease.
pub struct UnknownProvider {
    /// Why the box's own provider is not known.
    pub why: String,
    /// The providers that may have made the lease, each after the name of its profile. With none,
    /// teardown cannot be proven.
    pub candidates: Vec<(String, Box<dyn Provider>)>,
}

impl UnknownProvider {
    fn fail<T>(&self) -> Result<T, Error> {
        Err(Error::Failed(self.why.clone()))
    }
}

#[async_trait]
impl Provider for UnknownProvider {
    async fn provision(&self, _: &ProviderContext, _: &Operation) -> Result<Lease, Error> {
        self.fail()
    }

    async fn inspect(
        &self,
        _: &ProviderContext,
        _: &Operation,
        _: &Lease,
    ) -> Result<Presence, Error> {
        self.fail()
    }

    async fn renew(
        &self,
        _: &ProviderContext,
        _: &Operation,
        _: &Lease,
    ) -> Result<Option<Millis>, Error> {
        self.fail()
    }

    async fn seal(&self, _: &ProviderContext, _: &Operation, _: &Lease) -> Result<(), Error> {
        self.fail()
    }

    /// Goes by the operation id alone, since the lease would mean nothing to the other providers.
    async fn destroy(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        _: Option<&Lease>,
    ) -> Result<(), Error> {
        if self.candidates.is_empty() {
            return self.fail();
        }

        let teardowns = self.candidates.iter().map(|(name, provider)| async move {
            let destroyed = provider.destroy(context, operation, None).await;
            destroyed.map_err(|error| {
                Error::Failed(format!("profile {name}, which may have made it: {error}"))
            })
        });
        join_all(teardowns).await.into_iter().collect()
    }

    async fn list(&self, _: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        self.fail()
    }
}
