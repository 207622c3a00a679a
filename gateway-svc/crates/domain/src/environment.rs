//! The life of a box, from the intent to lease it until its teardown is proven.
//!
//! No path reaches `destroyed` or `failed` without proof that no lease exists.

mod lease;

use std::collections::BTreeSet;

use outrigger_protocol::ids::{EnvironmentId, SessionId};
use serde::{Deserialize, Serialize};

pub use self::lease::{Dial, Endpoint, Host, Identity, Lease, Route, Secret};
use crate::Millis;
use crate::words;

words! {
    pub enum State {
        /// Waiting for a place under `max_workers`. The provider has not been called.
        Requested = "requested",
        Provisioning = "provisioning",
        Bootstrapping = "bootstrapping",
        /// Never used, and free for any session.
        Ready = "ready",
        Attached = "attached",
        /// Used before, and free for a session of the same project.
        Idle = "idle",
        /// Its session has left, and its worker is being stopped.
        Draining = "draining",
        Destroying = "destroying",
        Destroyed = "destroyed",
        /// It never became ready, and no lease exists.
        Failed = "failed",
        /// A lease may exist, and teardown is being retried.
        Orphaned = "orphaned",
    }
}

words! {
    pub enum Event {
        Admitted = "admitted",
        Leased = "leased",
        Bootstrapped = "bootstrapped",
        Attached = "attached",
        /// The session gives the box back for reuse.
        Returned = "returned",
        Drained = "drained",
        Condemned = "condemned",
        /// Every call to the provider is known to have made nothing.
        NeverLeased = "never leased",
        TornDown = "torn down",
        TeardownFailed = "teardown failed",
    }
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Destroyed | Self::Failed)
    }

    /// Whether the box is gone or on its way out.
    pub fn is_condemned(self) -> bool {
        self.has_ended() || matches!(self, Self::Destroying | Self::Orphaned)
    }

    /// Whether it counts against `max_workers`. An orphan does not, or one dead provider would block all the others.
    pub fn takes_a_place(self) -> bool {
        !self.has_ended() && !matches!(self, Self::Requested | Self::Orphaned)
    }

    /// The state after an event, or `None` if the event means nothing here.
    pub fn next(self, event: Event) -> Option<Self> {
        use State::*;
        let only = |from: &[Self], to| from.contains(&self).then_some(to);
        match event {
            Event::Admitted => only(&[Requested], Provisioning),
            Event::Leased => only(&[Provisioning], Bootstrapping),
            Event::Bootstrapped => only(&[Bootstrapping], Ready),
            Event::Attached => only(&[Ready, Idle], Attached),
            Event::Returned => only(&[Attached], Draining),
            Event::Drained => only(&[Draining], Idle),
            Event::Condemned => {
                only(&[Requested], Destroyed).or((!self.has_ended()).then_some(Destroying))
            }
            Event::NeverLeased => only(&[Provisioning, Destroying], Failed),
            Event::TornDown => only(&[Destroying, Orphaned], Destroyed),
            Event::TeardownFailed => only(&[Destroying, Orphaned], Orphaned),
        }
    }
}

/// A placement's hold on a box. The generation makes asking again safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub session: SessionId,
    pub generation: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: EnvironmentId,
    pub profile_name: String,
    /// The profile as it was when the box was requested, as JSON.
    pub profile: String,
    pub provider: String,
    pub state: State,
    /// The box's SSH keys derive from this, so a repeated `provision` arrives at the same ones.
    pub seed: Secret,
    pub lease_id: Option<String>,
    /// Forgotten, with its keys, once the box has ended.
    pub lease: Option<Lease>,
    pub claim: Option<Claim>,
    /// The project whose files the box has held.
    pub project: Option<String>,
    /// Made for `warm = N`, and not yet claimed.
    pub pooled: bool,
    /// Whether it ever passed bootstrap.
    pub was_ready: bool,
    /// Whether the set-up command has succeeded.
    pub set_up: bool,
    /// Whether that changed files which travel. Another session's files would replace them, so it serves only one.
    pub set_up_changed_files: bool,
    /// Whether it is sealed and has passed the second hygiene check.
    pub prepared: bool,
    pub created_at: Millis,
    /// Since when no session has held it.
    pub idle_since: Option<Millis>,
    /// The provider's hard expiry, which no renewal moves.
    pub expires_at: Option<Millis>,
    pub not_isolated: Option<String>,
    /// What the hygiene checks found on a box whose provider only warns.
    pub findings: BTreeSet<String>,
    /// Why it failed or was lost, or why its bootstrap or teardown is being retried.
    pub error: Option<String>,
    /// Why it was condemned, unless somebody asked for that.
    pub cause: Option<String>,
    pub renewal_error: Option<String>,
    /// Whether this stands in for a stored record that cannot be read. Its teardown then waits to be asked for.
    #[serde(default)]
    pub damaged: bool,
}

impl Record {
    /// Follows an event, and says whether it meant anything in this state.
    pub fn apply(&mut self, event: Event, now: Millis) -> bool {
        let Some(next) = self.state.next(event) else {
            return false;
        };
        self.state = next;
        self.damaged = false;
        if next == State::Ready {
            self.was_ready = true;
            self.error = None;
        }
        self.idle_since = matches!(next, State::Ready | State::Idle).then_some(now);
        if next.has_ended() {
            self.state = if self.cause.is_some() && !self.was_ready {
                State::Failed
            } else {
                State::Destroyed
            };
            self.error = self.cause.clone();
            self.lease = None;
            self.claim = None;
            self.renewal_error = None;
            self.seed = Secret::default();
        }
        if self.claim.is_some() {
            self.apply(Event::Attached, now);
        }
        true
    }

    /// Starts teardown because something went wrong. The first cause stands.
    pub fn condemn(&mut self, cause: String, now: Millis) {
        if !self.state.is_condemned() {
            self.error = Some(cause.clone());
            self.cause = Some(cause);
            self.apply(Event::Condemned, now);
        }
    }

    /// Why it is not isolated, with what hygiene found on it.
    pub fn exposure(&self) -> Option<String> {
        let why = self.not_isolated.as_ref()?;
        let found = Vec::from_iter(self.findings.iter().map(String::as_str));
        Some(if found.is_empty() {
            why.clone()
        } else {
            format!("{why}; hygiene found {}", found.join(", "))
        })
    }

    /// Whether no session holds it, and one still could.
    pub fn is_free(&self) -> bool {
        self.claim.is_none() && !self.state.is_condemned()
    }

    /// Gives the box to a session, unless it is taken or has held another project's files.
    pub fn take(&mut self, claim: Claim, project: &str, now: Millis) -> bool {
        let fits = self.is_free() && self.project.as_deref().is_none_or(|held| held == project);
        if fits {
            self.claim = Some(claim);
            self.project = Some(project.into());
            self.pooled = false;
            self.apply(Event::Attached, now);
        }
        fits
    }

    /// Ends the claim and keeps the box for the project's next session, if it can serve one.
    pub fn give_back(&mut self, now: Millis) {
        if self.claim.take().is_some() && !self.state.is_condemned() {
            let is_reusable = self.prepared && !self.set_up_changed_files;
            self.apply(
                if is_reusable {
                    Event::Returned
                } else {
                    Event::Condemned
                },
                now,
            );
        }
    }

    /// When a box of this age should take no new session: at its TTL, or shortly before the provider takes it away.
    pub fn too_old_at(&self, ttl: Millis) -> Millis {
        self.created_at
            .saturating_add(ttl)
            .min(super::lifetime::leave_at(self.created_at, self.expires_at))
    }

    /// Turns a new record into that of a lease which the sweep found, keeping what an earlier record said of it.
    pub fn stray(self, earlier: Option<Self>) -> Self {
        let Self {
            profile_name,
            profile,
            provider,
            ..
        } = self.clone();
        let found = Self {
            cause: Some("the sweep found this lease, and no box owned it".into()),
            was_ready: true,
            ..self
        };
        Self {
            state: State::Destroying,
            profile_name,
            profile,
            provider,
            pooled: false,
            ..earlier.unwrap_or(found)
        }
    }

    /// Turns what could be read of a damaged record into one that no session uses.
    ///
    /// Nobody can tell whether the box holds the only copy of some work, so it is not torn down unasked.
    pub fn into_damaged(self, has_ended: bool) -> Self {
        let cause = "its record in the database is damaged";
        let salvaged = Self {
            cause: Some(cause.into()),
            was_ready: true,
            ..self
        };
        if has_ended {
            return Self {
                state: State::Destroyed,
                error: Some(cause.into()),
                ..salvaged
            };
        }
        let error = format!(
            "{cause}, so it is neither used nor renewed; it may hold work that was never collected, \
             and stays until `gateway-svc env destroy {} --force`",
            salvaged.id
        );
        Self {
            state: State::Orphaned,
            error: Some(error),
            damaged: true,
            ..salvaged
        }
    }

    pub fn requested(
        id: EnvironmentId,
        profile_name: &str,
        provider: &str,
        profile: String,
        now: Millis,
    ) -> Self {
        Self {
            id,
            profile_name: profile_name.into(),
            profile,
            provider: provider.into(),
            state: State::Requested,
            seed: Secret::default(),
            lease_id: None,
            lease: None,
            claim: None,
            project: None,
            pooled: false,
            was_ready: false,
            set_up: false,
            set_up_changed_files: false,
            prepared: false,
            created_at: now,
            idle_since: None,
            expires_at: None,
            not_isolated: None,
            findings: BTreeSet::new(),
            error: None,
            cause: None,
            renewal_error: None,
            damaged: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> Record {
        Record::requested(EnvironmentId::random(), "p", "sandbox", "{}".into(), 0)
    }

    fn claim() -> Claim {
        Claim {
            session: SessionId::random(),
            generation: 1,
        }
    }

    #[test]
    fn the_whole_table_is_as_documented() {
        let row = |state: &State| {
            let moves = Event::ALL
                .iter()
                .filter_map(|&e| Some(format!(" {} > {};", e.word(), state.next(e)?.word())));
            format!("{}:{}\n", state.word(), moves.collect::<String>())
        };
        let expected = "\
requested: admitted > provisioning; condemned > destroyed;
provisioning: leased > bootstrapping; condemned > destroying; never leased > failed;
bootstrapping: bootstrapped > ready; condemned > destroying;
ready: attached > attached; condemned > destroying;
attached: returned > draining; condemned > destroying;
idle: attached > attached; condemned > destroying;
draining: drained > idle; condemned > destroying;
destroying: condemned > destroying; never leased > failed; torn down > destroyed; teardown failed > orphaned;
destroyed:
failed:
orphaned: condemned > destroying; torn down > destroyed; teardown failed > orphaned;
";
        assert_eq!(State::ALL.iter().map(row).collect::<String>(), expected);
    }

    #[test]
    fn destroying_leads_out_of_every_state() {
        for &state in State::ALL {
            let end = [Event::Condemned, Event::TornDown]
                .iter()
                .fold(state, |at, &event| at.next(event).unwrap_or(at));
            assert!(end.has_ended(), "{state:?} leads to {end:?}");
        }
    }

    #[test]
    fn no_history_ends_without_proof_or_mixes_holders_or_projects() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut record = record();
            for now in 0..40 {
                let before = record.clone();
                let mut proven = before.state == State::Requested || before.state.has_ended();
                match rng.u8(0..12) {
                    0 | 1 => _ = record.take(claim(), ["a", "b"][rng.usize(0..2)], now),
                    2 => record.give_back(now),
                    3 if rng.u8(0..4) == 0 => record.condemn("broken".into(), now),
                    4 => record.prepared |= record.state == State::Attached,
                    _ => {
                        let event = Event::ALL[rng.usize(..Event::ALL.len())];
                        proven |= matches!(event, Event::NeverLeased | Event::TornDown);
                        if event != Event::Attached {
                            record.apply(event, now);
                        }
                    }
                }
                assert!(proven || !record.state.has_ended(), "seed {seed}");
                assert!(
                    record.state != State::Attached || record.claim.is_some(),
                    "seed {seed}"
                );
                assert!(
                    before.project.is_none() || before.project == record.project,
                    "seed {seed}"
                );
                assert!(
                    before
                        .claim
                        .zip(record.claim)
                        .is_none_or(|(old, new)| old == new),
                    "seed {seed}"
                );
                assert!(
                    record.state.is_condemned() || !before.state.is_condemned(),
                    "seed {seed}"
                );
                let mut way_out = record.clone();
                way_out.apply(Event::Condemned, now);
                way_out.apply(Event::TornDown, now);
                assert!(way_out.state.has_ended(), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_box_retires_ahead_of_its_hard_expiry() {
        const HOUR: Millis = 3_600_000;
        let expiring = |at| {
            Record {
                expires_at: at,
                ..record()
            }
            .too_old_at(24 * HOUR)
        };
        assert_eq!(
            [None, Some(48 * HOUR), Some(8000)].map(expiring),
            [24 * HOUR, 24 * HOUR, 6000]
        );
    }
}
