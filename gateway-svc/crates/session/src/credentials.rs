//! The bearer credentials of boxes.
//!
//! Only hashes are kept, and only in memory. A restart therefore revokes every credential, which costs
//! nothing, since each reconnect hands over a new one. A box has at most one worker credential.

#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use gateway_domain::placement::WorkerKey;
use gateway_support::clock::{Deadline, Millis};
use outrigger_protocol::{
    credit::CreditAccounts,
    ids::{EnvironmentId, SessionId, random_bytes},
    worker::Machine,
};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tonic::Status;

/// The longest lifetime, which keeps the arithmetic on a worker's timers in range.
const MAX_TTL: Duration = Duration::from_hours(365 * 24);

/// What a worker's credential is good for. `Admit` checks the worker against it.
#[derive(Clone, Debug)]
pub struct WorkerBinding {
    /// The box whose tunnel the credential must come through.
    pub environment: EnvironmentId,
    /// The only session that it may speak for.
    pub session: SessionId,
    /// The worker process that it was handed to.
    pub worker_key: WorkerKey,
    /// The hash of the program that this worker must be running.
    pub bundle_hash: String,
    /// That program's system and architecture, such as `linux-x86_64`.
    pub runtime: String,
    /// Whether the worker may ask the Gateway for outside connections.
    pub egress: bool,
}

/// Every credential that has been minted and not revoked.
pub struct Credentials {
    ttl: Duration,
    by_hash: Mutex<HashMap<blake3::Hash, Arc<Credential>>>,
}

/// What the Gateway knows about one secret.
#[derive(Debug)]
pub struct Credential {
    /// The box whose tunnel the secret must come through.
    pub environment: EnvironmentId,
    /// The session that it gives access to.
    pub session: SessionId,
    /// `None` for an operator's read-only credential.
    pub binding: Option<WorkerBinding>,
    expiry: Mutex<Deadline>,
    /// Cancelled by whoever first finds the expiry passed.
    expired: CancellationToken,
    revoked: CancellationToken,
    /// Set by the first `Admit` that passes.
    credit_accounts: OnceLock<Arc<CreditAccounts>>,
    /// What the worker said of its box in that `Admit`.
    machine: OnceLock<Machine>,
    /// Why the first `Admit` that did not pass was refused.
    refusal: SetOnce<String>,
}

/// Why a secret is not accepted.
#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq)]
pub enum Rejected {
    /// It was never minted by this process, or has been revoked.
    #[error("the credential is unknown or revoked")]
    Unknown,
    /// It was not renewed in time.
    #[error("the credential has expired")]
    Expired,
    /// It came through the tunnel of another box than its own.
    #[error("the credential belongs to another box")]
    OtherBox,
}

impl From<Rejected> for Status {
    fn from(rejected: Rejected) -> Self {
        Self::unauthenticated(rejected.to_string())
    }
}

/// A secret that has just been made.
struct MintedSecret {
    secret: String,
    expires_at: Millis,
}

impl Credentials {
    /// An empty set, whose credentials will last for `ttl` from their minting or last renewal.
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl: ttl.min(MAX_TTL),
            by_hash: Mutex::default(),
        }
    }

    /// How long a credential lasts if it is not renewed.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Makes a worker's credential and gives its secret. The box's earlier one is revoked.
    pub fn mint(&self, binding: WorkerBinding) -> String {
        let minted = self.insert(binding.environment, binding.session, Some(binding));
        minted.secret
    }

    /// Makes a credential that can only look, and cannot be renewed. Gives its secret and its expiry.
    pub fn mint_read_only(
        &self,
        environment: EnvironmentId,
        session: SessionId,
    ) -> (String, Millis) {
        let minted = self.insert(environment, session, None);
        (minted.secret, minted.expires_at)
    }

    /// Revokes all of a box's credentials, and ends their open streams.
    pub fn revoke(&self, environment: EnvironmentId) {
        revoke_where(&mut self.by_hash.lock(), |credential| {
            credential.environment == environment
        });
    }

    /// Waits until `Admit` refuses the box's present worker credential, and gives the reason.
    pub async fn refusal(&self, environment: EnvironmentId) -> String {
        let found = self
            .by_hash
            .lock()
            .values()
            .find(|credential| credential.is_worker_of(environment))
            .cloned();
        match found {
            Some(credential) => credential.refusal.wait().await.clone(),
            None => std::future::pending().await,
        }
    }

    /// What the box's present worker said of the box, if it has been admitted. None of it is checked.
    pub fn machine(&self, environment: EnvironmentId) -> Option<Machine> {
        let by_hash = self.by_hash.lock();
        let mut credentials = by_hash.values();
        let credential = credentials.find(|credential| credential.is_worker_of(environment))?;
        credential.machine.get().cloned()
    }

    /// Looks up a secret that came through this box's tunnel.
    pub fn check(
        &self,
        environment: EnvironmentId,
        secret: &str,
    ) -> Result<Arc<Credential>, Rejected> {
        let hash = blake3::hash(secret.as_bytes());
        let credential = self
            .by_hash
            .lock()
            .get(&hash)
            .cloned()
            .ok_or(Rejected::Unknown)?;
        if credential.environment != environment {
            return Err(Rejected::OtherBox);
        }
        if credential.has_expired() {
            return Err(Rejected::Expired);
        }
        Ok(credential)
    }

    /// Starts the lifetime afresh, unless it has already run out.
    pub fn renew(&self, credential: &Credential) -> Result<Duration, Rejected> {
        if credential.has_expired() {
            return Err(Rejected::Expired);
        }
        *credential.expiry.lock() = Deadline::after(self.ttl);
        Ok(self.ttl)
    }

    fn insert(
        &self,
        environment: EnvironmentId,
        session: SessionId,
        binding: Option<WorkerBinding>,
    ) -> MintedSecret {
        let secret = hex::encode(random_bytes::<32>());
        let expiry = Deadline::after(self.ttl);

        let mut by_hash = self.by_hash.lock();
        if binding.is_some() {
            revoke_where(&mut by_hash, |old| old.is_worker_of(environment));
        }
        // No later credential replaces a read-only one, so those that have expired are swept here.
        revoke_where(&mut by_hash, |old| {
            old.binding.is_none() && old.has_expired()
        });

        let credential = Credential {
            environment,
            session,
            binding,
            expiry: Mutex::new(expiry),
            expired: CancellationToken::new(),
            revoked: CancellationToken::new(),
            credit_accounts: OnceLock::new(),
            machine: OnceLock::new(),
            refusal: SetOnce::new(),
        };
        by_hash.insert(blake3::hash(secret.as_bytes()), Arc::new(credential));
        MintedSecret {
            secret,
            expires_at: expiry.wall(),
        }
    }
}

fn revoke_where(
    by_hash: &mut HashMap<blake3::Hash, Arc<Credential>>,
    matches: impl Fn(&Credential) -> bool,
) {
    for (_, credential) in by_hash.extract_if(|_, credential| matches(credential)) {
        credential.revoked.cancel();
    }
}

impl Credential {
    /// Records that `Admit` passed. Returns whether this is the first time.
    pub fn admit(&self, credit_window: u64) -> bool {
        self.credit_accounts
            .set(CreditAccounts::new(credit_window))
            .is_ok()
    }

    /// Records what the worker says of its box, for [`Credentials::machine`].
    pub fn record_machine(&self, machine: Machine) {
        self.machine.set(machine).ok();
    }

    /// Records why `Admit` did not pass, for [`Credentials::refusal`]. A credential that was
    /// admitted earlier stays admitted.
    pub fn refuse(&self, reason: String) {
        if self.credit_accounts().is_none() {
            self.refusal.set(reason).ok();
        }
    }

    /// The credit accounts of its streams, once it is admitted.
    pub fn credit_accounts(&self) -> Option<&Arc<CreditAccounts>> {
        self.credit_accounts.get()
    }

    /// Waits until the credential is revoked or expires.
    pub async fn ended(&self) -> Rejected {
        while !self.has_expired() {
            let expiry = *self.expiry.lock();
            tokio::select! {
                biased;
                () = self.revoked.cancelled() => return Rejected::Unknown,
                () = self.expired.cancelled() => {}
                () = expiry.passed() => {}
            }
        }
        Rejected::Expired
    }

    fn is_worker_of(&self, environment: EnvironmentId) -> bool {
        self.environment == environment && self.binding.is_some()
    }

    /// Whether the expiry has passed. Finding that it has also ends the credential's open streams.
    ///
    /// After the wall clock jumps, a new call finds the expiry passed before any timer fires. If the
    /// worker's `Attach` stream then stayed open, the worker would count as connected while all its
    /// calls were refused, and nobody would hand it a new credential.
    fn has_expired(&self) -> bool {
        if self.expiry.lock().has_passed() {
            self.expired.cancel();
        }
        self.expired.is_cancelled()
    }
}

impl WorkerBinding {
    /// A binding with random ids, for the tests of this crate and of those above it.
    pub fn example() -> Self {
        Self {
            environment: EnvironmentId::random(),
            session: SessionId::random(),
            worker_key: [0; 32],
            bundle_hash: "hash".into(),
            runtime: "linux-x86_64".into(),
            egress: false,
        }
    }
}
