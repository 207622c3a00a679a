//! What the Gateway asks of every provider.

use async_trait::async_trait;
use gateway_domain::environment::{Lease, Route};
use gateway_support::clock::Millis;
use outrigger_protocol::ids::EnvironmentId;

use crate::{context::ProviderContext, error::Error, operation::Operation, probes::Probes};

/// A source of boxes. The Gateway may crash during any call and then make it again, so every call
/// must be safe to repeat.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Leases a box. Repeating the call with the same operation gives the same lease.
    async fn provision(
        &self,
        context: &ProviderContext,
        operation: &Operation,
    ) -> Result<Lease, Error>;

    /// Asks whether the box still exists. An error means "unknown", and is never read as "gone".
    async fn inspect(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error>;

    /// Keeps the lease alive. It is called only if the lease has a `renew_every`, and gives the new
    /// hard expiry if that has changed.
    async fn renew(
        &self,
        _: &ProviderContext,
        _: &Operation,
        _: &Lease,
    ) -> Result<Option<Millis>, Error> {
        Ok(None)
    }

    /// Cuts the box off from the network after set-up. It is called only if the lease has
    /// `needs_seal`.
    async fn seal(&self, _: &ProviderContext, _: &Operation, _: &Lease) -> Result<(), Error> {
        Ok(())
    }

    /// Tears the box down, and succeeds only on proof that it is gone. `lease` is `None` if
    /// `provision` never answered.
    async fn destroy(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error>;

    /// The environments for which this Gateway holds a lease. An environment's absence from the
    /// list proves nothing.
    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error>;

    /// Whether the provider answers the three calls below, and can start a box from a snapshot.
    fn takes_snapshots(&self) -> bool {
        false
    }

    /// Keeps the files of a running box as they are now, under the name of the operation's id. It is
    /// called after set-up and before the seal, while nothing writes on the box.
    async fn snapshot(
        &self,
        _: &ProviderContext,
        _: &Operation,
        _: &Lease,
        _max_bytes: u64,
    ) -> Result<SnapshotOutcome, Error> {
        Err(Error::Refused("the provider takes no snapshots".into()))
    }

    /// Removes a snapshot, or the part of one that exists, and succeeds only on proof that it is
    /// gone. No box that started from it is left by then. `made_in` is that of the lease which it
    /// was taken from.
    async fn remove_snapshot(
        &self,
        _: &ProviderContext,
        _name: &str,
        _made_in: Option<&str>,
    ) -> Result<(), Error> {
        Err(Error::Refused("the provider takes no snapshots".into()))
    }

    /// The environments of which this Gateway has a snapshot, or a part of one.
    async fn list_snapshots(&self, _: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        Ok(Vec::new())
    }

    /// Finds what would make `provision` fail, without leasing anything.
    async fn preflight(&self, _: &ProviderContext) -> Result<(), Error> {
        Ok(())
    }

    /// The addresses that the hygiene check tries from a sealed box. With none, the check only
    /// inspects the box.
    fn probes(&self) -> Probes {
        Probes::none()
    }

    /// Why this provider's boxes are not isolated, or `None` if they are. With a reason, a failed
    /// hygiene check only warns.
    fn not_isolated(&self) -> Option<&'static str> {
        None
    }

    /// The machine that the provider logs in to for each call, if it works that way.
    fn host(&self) -> Option<Route> {
        None
    }

    /// Whether the provider can carry out an operation's loan.
    fn lends(&self) -> bool {
        false
    }

    /// Whether a lease may cost money.
    fn is_paid(&self) -> bool {
        true
    }
}

/// Whether a box exists, as far as its provider can prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The box exists, though it may not be answering.
    Alive,
    /// The box has ended for good.
    Gone,
}

/// What came of a request for a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotOutcome {
    /// The snapshot is whole, and will outlast a crash.
    Taken {
        /// The room that it takes.
        bytes: u64,
    },
    /// It would be larger than was allowed, and nothing of it is kept.
    TooLarge,
}
