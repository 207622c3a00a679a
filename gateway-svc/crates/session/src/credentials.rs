//! The bearer credentials of boxes.
//!
//! Only hashes are kept, and only in memory: a restart revokes everything, and each reconnect hands over a new one.
//! A box has at most one worker credential.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};
use tonic::Status;

use outrigger_protocol::{
    credit::Ledger,
    ids::{EnvironmentId, SessionId, random_bytes},
};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use gateway_support::clock::{Deadline, Millis};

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
    expiry: Mutex<Deadline>,
    /// Cancelled by whoever first finds the expiry passed.
    expired: CancellationToken,
    revoked: CancellationToken,
    /// Set by the first `Admit` that passes.
    ledger: OnceLock<Arc<Ledger>>,
    /// Set by the first `Admit` that does not.
    refusal: SetOnce<String>,
}

impl From<Rejected> for Status {
    fn from(rejected: Rejected) -> Self {
        Self::unauthenticated(rejected.to_string())
    }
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

impl Credentials {
    pub fn new(ttl: Duration) -> Self {
        /// Keeps the arithmetic on a worker's timers in range.
        const LONGEST: Duration = Duration::from_hours(365 * 24);
        Self {
            ttl: ttl.min(LONGEST),
            by_hash: Mutex::default(),
        }
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Makes a worker's credential, and revokes the box's earlier one.
    pub fn mint(&self, binding: Binding) -> String {
        self.insert(binding.environment, binding.session, Some(binding))
            .0
    }

    /// Makes a credential that can only look, and cannot be renewed. Gives its expiry too.
    pub fn mint_read_only(
        &self,
        environment: EnvironmentId,
        session: SessionId,
    ) -> (String, Millis) {
        self.insert(environment, session, None)
    }

    /// Revokes all of a box's credentials, and ends their open streams.
    pub fn revoke(&self, environment: EnvironmentId) {
        remove(&mut self.by_hash.lock(), |credential| {
            credential.environment == environment
        });
    }

    /// Resolves, with the reason, if `Admit` refuses the box's present worker credential.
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
        binding: Option<Binding>,
    ) -> (String, Millis) {
        let secret = hex::encode(random_bytes::<32>());
        let expiry = Deadline::after(self.ttl);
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
            expired: CancellationToken::new(),
            revoked: CancellationToken::new(),
            ledger: OnceLock::new(),
            refusal: SetOnce::new(),
        };
        by_hash.insert(blake3::hash(secret.as_bytes()), Arc::new(credential));
        (secret, expiry.wall())
    }
}

fn remove(
    by_hash: &mut HashMap<blake3::Hash, Arc<Credential>>,
    doomed: impl Fn(&Credential) -> bool,
) {
    by_hash
        .extract_if(|_, credential| doomed(credential))
        .for_each(|(_, credential)| credential.revoked.cancel());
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

    /// Finding the expiry passed also ends the credential's open streams, for good.
    ///
    /// After a jump of the wall clock a new call finds that out before any timer does. Were `Attach` to stay open, the
    /// worker would count as connected while all its calls are refused, and nobody would hand it a new credential.
    fn has_expired(&self) -> bool {
        if self.expiry.lock().has_passed() {
            self.expired.cancel();
        }
        self.expired.is_cancelled()
    }
}

impl Binding {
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::{Instant, advance};

    use super::*;

    const TTL: Duration = Duration::from_mins(15);

    #[tokio::test(start_paused = true)]
    async fn renewal_moves_the_expiry_but_revives_nothing() {
        let credentials = Credentials::new(TTL);
        let binding = Binding::example();
        let secret = credentials.mint(binding.clone());
        let credential = credentials.check(binding.environment, &secret).unwrap();
        advance(TTL / 2).await;
        credentials.renew(&credential).unwrap();
        let renewed = Instant::now();
        assert_eq!(credential.ended().await, Rejected::Expired);
        assert_eq!(renewed.elapsed(), TTL);
        assert_eq!(credentials.renew(&credential), Err(Rejected::Expired));
        assert_eq!(
            credentials.check(binding.environment, &secret).unwrap_err(),
            Rejected::Expired
        );
    }

    #[tokio::test(start_paused = true)]
    async fn time_that_a_laptop_slept_counts_and_the_call_that_finds_it_ends_the_open_streams() {
        let credentials = Credentials::new(TTL);
        let binding = Binding::example();
        let secret = credentials.mint(binding.clone());
        let credential = credentials.check(binding.environment, &secret).unwrap();
        let mut stream = credential.ended().boxed();
        assert_eq!((&mut stream).now_or_never(), None);

        let expiry = *credential.expiry.lock();
        *credential.expiry.lock() = expiry.after_sleeping(TTL);
        assert_eq!(
            credentials.check(binding.environment, &secret).unwrap_err(),
            Rejected::Expired
        );
        assert_eq!(stream.now_or_never(), Some(Rejected::Expired));

        *credential.expiry.lock() = expiry;
        assert_eq!(
            credentials.renew(&credential),
            Err(Rejected::Expired),
            "setting the clock back revives nothing"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn minting_revokes_only_the_same_boxs_worker_credential() {
        let credentials = Credentials::new(TTL);
        let ours = Binding::example();
        let theirs = Binding::example();
        let old = credentials.mint(ours.clone());
        let other = credentials.mint(theirs.clone());
        let (read_only, _) = credentials.mint_read_only(ours.environment, ours.session);
        let held = credentials.check(ours.environment, &old).unwrap();
        let new = credentials.mint(ours.clone());
        assert_eq!(held.ended().await, Rejected::Unknown);
        let verdicts = || {
            [&old, &new, &read_only, &other]
                .map(|secret| credentials.check(ours.environment, secret).err())
        };
        let unknown = Some(Rejected::Unknown);
        let foreign = Some(Rejected::OtherBox);
        assert_eq!(verdicts(), [unknown, None, None, foreign]);
        credentials.revoke(ours.environment);
        assert_eq!(verdicts(), [unknown, unknown, unknown, foreign]);
        assert!(credentials.check(theirs.environment, &other).is_ok());
    }
}
