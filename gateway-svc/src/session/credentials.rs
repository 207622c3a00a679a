//! The bearer credentials of boxes.
//!
//! Only hashes are kept, and only in memory: a restart revokes everything, and each reconnect hands over a new one.
//! A box has at most one worker credential.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use outrigger_protocol::{
    credit::Ledger,
    ids::{EnvironmentId, SessionId, random_bytes},
};
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::clock::{self, Millis};

/// What a worker's credential is good for. `Admit` checks the worker against it.
#[derive(Clone, Debug)]
pub struct Binding {
    pub environment: EnvironmentId,
    pub session: SessionId,
    pub worker_key: [u8; 32],
    pub bundle_hash: String,
    pub runtime: String,
    pub egress: bool,
}

pub struct Credentials {
    ttl: Duration,
    by_hash: Mutex<HashMap<blake3::Hash, Arc<Credential>>>,
}

#[derive(Debug)]
pub struct Credential {
    pub environment: EnvironmentId,
    pub session: SessionId,
    /// `None` for an operator's read-only credential.
    pub binding: Option<Binding>,
    expiry: Mutex<Expiry>,
    revoked: CancellationToken,
    /// Set by the first `Admit` that passes.
    ledger: OnceLock<Arc<Ledger>>,
    /// Set by the first `Admit` that does not.
    refusal: SetOnce<String>,
}

#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq)]
pub enum Rejected {
    #[error("the credential is unknown or revoked")]
    Unknown,
    #[error("the credential has expired")]
    Expired,
    #[error("the credential belongs to another box")]
    OtherBox,
}

/// Both clocks count: the monotonic one stops while a laptop sleeps, and the wall clock can be set back.
#[derive(Clone, Copy, Debug)]
struct Expiry {
    monotonic: Instant,
    wall: Millis,
}

impl Credentials {
    pub fn new(ttl: Duration) -> Self {
        /// Keeps the arithmetic on clocks in range.
        const LONGEST: Duration = Duration::from_hours(365 * 24);
        Self { ttl: ttl.min(LONGEST), by_hash: Mutex::default() }
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Makes a worker's credential, and revokes the box's earlier one.
    pub fn mint(&self, binding: Binding) -> String {
        self.insert(binding.environment, binding.session, Some(binding)).0
    }

    /// Makes a credential that can only look, and cannot be renewed. Gives its expiry too.
    pub fn mint_read_only(&self, environment: EnvironmentId, session: SessionId) -> (String, Millis) {
        self.insert(environment, session, None)
    }

    /// Revokes all of a box's credentials, and ends their open streams.
    pub fn revoke(&self, environment: EnvironmentId) {
        remove(&mut self.by_hash.lock(), |credential| credential.environment == environment);
    }

    /// Resolves, with the reason, if `Admit` refuses the box's present worker credential.
    pub async fn refusal(&self, environment: EnvironmentId) -> String {
        let found = self.by_hash.lock().values().find(|credential| credential.is_worker_of(environment)).cloned();
        match found {
            Some(credential) => credential.refusal.wait().await.clone(),
            None => std::future::pending().await,
        }
    }

    /// Looks up a secret that came through this box's tunnel.
    pub fn check(&self, environment: EnvironmentId, secret: &str) -> Result<Arc<Credential>, Rejected> {
        let hash = blake3::hash(secret.as_bytes());
        let credential = self.by_hash.lock().get(&hash).cloned().ok_or(Rejected::Unknown)?;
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
        *credential.expiry.lock() = Expiry::after(self.ttl);
        Ok(self.ttl)
    }

    fn insert(&self, environment: EnvironmentId, session: SessionId, binding: Option<Binding>) -> (String, Millis) {
        let secret = hex::encode(random_bytes::<32>());
        let expiry = Expiry::after(self.ttl);
        let mut by_hash = self.by_hash.lock();
        remove(&mut by_hash, |old| match old.binding {
            Some(_) => binding.is_some() && old.environment == environment,
            None => old.has_expired(),
        });
        let credential = Credential {
            environment,
            session,
            binding,
            expiry: Mutex::new(expiry),
            revoked: CancellationToken::new(),
            ledger: OnceLock::new(),
            refusal: SetOnce::new(),
        };
        by_hash.insert(blake3::hash(secret.as_bytes()), Arc::new(credential));
        (secret, expiry.wall)
    }
}

fn remove(by_hash: &mut HashMap<blake3::Hash, Arc<Credential>>, doomed: impl Fn(&Credential) -> bool) {
    by_hash.extract_if(|_, credential| doomed(credential)).for_each(|(_, credential)| credential.revoked.cancel());
}

impl Credential {
    /// Records that `Admit` passed. True the first time.
    pub fn admit(&self, credit_window: u64) -> bool {
        self.ledger.set(Ledger::new(credit_window)).is_ok()
    }

    /// Records why `Admit` did not pass, for [`Credentials::refusal`]. That does not undo an earlier admission.
    pub fn refuse(&self, reason: String) {
        if self.ledger().is_none() {
            self.refusal.set(reason).ok();
        }
    }

    /// The credit accounts of its streams, once it is admitted.
    pub fn ledger(&self) -> Option<&Arc<Ledger>> {
        self.ledger.get()
    }

    /// Resolves when it is revoked or expires.
    pub async fn ended(&self) -> Rejected {
        while !self.has_expired() {
            let deadline = self.expiry.lock().monotonic;
            if self.revoked.run_until_cancelled(tokio::time::sleep_until(deadline)).await.is_none() {
                return Rejected::Unknown;
            }
        }
        Rejected::Expired
    }

    fn is_worker_of(&self, environment: EnvironmentId) -> bool {
        self.environment == environment && self.binding.is_some()
    }

    fn has_expired(&self) -> bool {
        let expiry = *self.expiry.lock();
        Instant::now() >= expiry.monotonic || clock::now() >= expiry.wall
    }
}

impl Expiry {
    fn after(ttl: Duration) -> Self {
        Self { monotonic: Instant::now() + ttl, wall: clock::now() + clock::millis(ttl) }
    }
}

#[cfg(test)]
impl Binding {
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

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const TTL: Duration = Duration::from_mins(15);

    #[tokio::test(start_paused = true)]
    async fn renewal_moves_the_expiry_but_revives_nothing() {
        let (credentials, binding) = (Credentials::new(TTL), Binding::example());
        let secret = credentials.mint(binding.clone());
        let credential = credentials.check(binding.environment, &secret).unwrap();
        advance(TTL / 2).await;
        credentials.renew(&credential).unwrap();
        let renewed = Instant::now();
        assert_eq!(credential.ended().await, Rejected::Expired);
        assert_eq!(renewed.elapsed(), TTL);
        assert_eq!(credentials.renew(&credential), Err(Rejected::Expired));
        assert_eq!(credentials.check(binding.environment, &secret).unwrap_err(), Rejected::Expired);
    }

    #[tokio::test(start_paused = true)]
    async fn time_that_a_laptop_slept_counts() {
        let (credentials, binding) = (Credentials::new(TTL), Binding::example());
        let secret = credentials.mint(binding.clone());
        credentials.check(binding.environment, &secret).unwrap().expiry.lock().wall -= clock::millis(TTL);
        assert_eq!(credentials.check(binding.environment, &secret).unwrap_err(), Rejected::Expired);
    }

    #[tokio::test(start_paused = true)]
    async fn minting_revokes_only_the_same_boxs_worker_credential() {
        let (credentials, ours, theirs) = (Credentials::new(TTL), Binding::example(), Binding::example());
        let (old, other) = (credentials.mint(ours.clone()), credentials.mint(theirs.clone()));
        let (read_only, _) = credentials.mint_read_only(ours.environment, ours.session);
        let held = credentials.check(ours.environment, &old).unwrap();
        let new = credentials.mint(ours.clone());
        assert_eq!(held.ended().await, Rejected::Unknown);
        let verdicts =
            || [&old, &new, &read_only, &other].map(|secret| credentials.check(ours.environment, secret).err());
        let (unknown, foreign) = (Some(Rejected::Unknown), Some(Rejected::OtherBox));
        assert_eq!(verdicts(), [unknown, None, None, foreign]);
        credentials.revoke(ours.environment);
        assert_eq!(verdicts(), [unknown, unknown, unknown, foreign]);
        assert!(credentials.check(theirs.environment, &other).is_ok());
    }
}
