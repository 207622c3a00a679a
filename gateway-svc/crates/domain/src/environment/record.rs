//! All that the Gateway stores about one box, and the changes that are made to it.

use std::collections::BTreeSet;

use outrigger_protocol::ids::{EnvironmentId, SessionId};

use super::{EnvironmentEvent, EnvironmentState, Lease, Preparation, Secret};
use crate::{Generation, Millis, lifetime};

/// A move's hold on a box, which lasts until the session gives the box up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The holder.
    pub session: SessionId,
    /// The move that asked for the box. If it asks again after a crash, it gets the same one.
    pub generation: Generation,
}

/// The Gateway's record of one box, from its request to its teardown.
#[derive(Clone, Debug, PartialEq)]
pub struct EnvironmentRecord {
    /// Chosen before the provider is called, so that a lease can always be traced to its record.
    pub id: EnvironmentId,
    /// The `NAME` of `[profiles.NAME]`.
    pub profile_name: String,
    /// The profile as it was when the box was requested, as JSON.
    pub profile: String,
    /// What its project adds to that profile, as JSON. `None` if it adds nothing.
    pub customization: Option<String>,
    /// The kind of provider, such as `sandbox`.
    pub provider: String,
    /// Changed by [`Self::apply`].
    pub state: EnvironmentState,
    /// The box's SSH keys derive from this, so a repeated `provision` arrives at the same ones.
    pub seed: Secret,
    /// The provider's name for the box, safe to show. It outlasts `lease`.
    pub lease_id: Option<String>,
    /// `None` until the box is leased. It is forgotten, with its keys, once the box has ended.
    pub lease: Option<Lease>,
    /// `None` while no session holds the box.
    pub claim: Option<Claim>,
    /// The project that the box was made for, or whose files it has held. No other project may have it.
    pub project: Option<String>,
    /// Whether it was made for a profile's warm pool, and has not been claimed yet.
    pub pooled: bool,
    /// Whether it ever passed bootstrap.
    pub was_ready: bool,
    /// How far it is with set-up and the seal.
    pub preparation: Preparation,
    /// The snapshot that it starts from. It is stored before the provider is called, and is cleared
    /// if the provider turns out not to have used it.
    pub snapshot: Option<EnvironmentId>,
    /// Whether it is waiting for another box's set-up, to start from the snapshot of that.
    pub awaits_set_up: bool,
    /// When it was requested.
    pub created_at: Millis,
    /// Since when it has been ready or idle. `None` in any other state.
    pub idle_since: Option<Millis>,
    /// The provider's hard expiry, if the lease has one.
    pub expires_at: Option<Millis>,
    /// Why its profile's boxes are not isolated, if they are not.
    pub not_isolated: Option<String>,
    /// What the hygiene checks found on a box whose provider only warns.
    pub findings: BTreeSet<String>,
    /// Why it failed or was lost, or why its bootstrap or teardown is being retried.
    pub error: Option<String>,
    /// Why it was condemned. `None` if it was simply released.
    pub cause: Option<String>,
    /// Why the latest renewal failed, if it did.
    pub renewal_error: Option<String>,
    /// Whether this stands in for a stored record that cannot be read. Its teardown then waits to
    /// be asked for.
    pub damaged: bool,
}

impl EnvironmentRecord {
    /// The record of a box that has only just been asked for. `profile` is JSON.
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
            customization: None,
            provider: provider.into(),
            state: EnvironmentState::Requested,
            seed: Secret::default(),
            lease_id: None,
            lease: None,
            claim: None,
            project: None,
            pooled: false,
            was_ready: false,
            preparation: Preparation::Pending,
            snapshot: None,
            awaits_set_up: false,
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

    /// Whether no session holds the box, and one still could.
    pub fn is_free(&self) -> bool {
        self.claim.is_none() && !self.state.is_condemned()
    }

    /// Whether the session has claimed the box, and has not given it up.
    pub fn is_held_by(&self, session: SessionId) -> bool {
        self.claim.is_some_and(|claim| claim.session == session)
    }

    /// Whether a snapshot may yet be taken of the box. Never once it is sealed, since the session's
    /// own files arrive then.
    pub fn may_give_snapshot(&self) -> bool {
        let is_in_use = self.claim.is_some() && !self.state.is_condemned();
        is_in_use && self.snapshot.is_none() && !self.preparation.is_sealed()
    }

    /// When the box should take no new session: at the end of its `ttl`, or shortly before the
    /// provider takes it away.
    pub fn too_old_at(&self, ttl: Millis) -> Millis {
        let leave_at = lifetime::leave_at(self.created_at, self.expires_at);
        self.created_at.saturating_add(ttl).min(leave_at)
    }

    /// Why the box is not isolated, with what hygiene found on it. `None` if it is isolated.
    pub fn exposure(&self) -> Option<String> {
        let why = self.not_isolated.as_ref()?;
        if self.findings.is_empty() {
            return Some(why.clone());
        }
        let findings: Vec<_> = self.findings.iter().map(String::as_str).collect();
        Some(format!("{why}; hygiene found {}", findings.join(", ")))
    }

    /// Follows an event, and says whether it meant anything in this state.
    pub fn apply(&mut self, event: EnvironmentEvent, now: Millis) -> bool {
        let Some(next) = self.state.next(event) else {
            return false;
        };
        self.state = next;
        self.damaged = false;
        self.idle_since = None;

        match next {
            EnvironmentState::Ready => {
                self.was_ready = true;
                self.error = None;
                self.idle_since = Some(now);
            }
            EnvironmentState::Idle => self.idle_since = Some(now),
            EnvironmentState::Destroyed | EnvironmentState::Failed => self.end(),
            _ => {}
        }
        // A session may claim a box that is still booting or draining. It is attached once it can be.
        if self.claim.is_some() {
            self.apply(EnvironmentEvent::Attached, now);
        }
        true
    }

    /// Starts teardown because something went wrong. The first cause stands.
    pub fn condemn(&mut self, cause: String, now: Millis) {
        if !self.state.is_condemned() {
            self.error = Some(cause.clone());
            self.cause = Some(cause);
            self.apply(EnvironmentEvent::Condemned, now);
        }
    }

    /// Ends any claim, and starts teardown because the box is no longer wanted.
    pub fn discard(&mut self, now: Millis) {
        self.claim = None;
        self.apply(EnvironmentEvent::Condemned, now);
    }

    /// Gives the box to a session, and says whether it could. It cannot if the box is taken, or is
    /// another project's. A box that is no project's yet gets `customization`.
    pub fn take(
        &mut self,
        claim: Claim,
        project: &str,
        customization: Option<String>,
        now: Millis,
    ) -> bool {
        let suits_project = self.project.as_deref().is_none_or(|held| held == project);
        if !self.is_free() || !suits_project {
            return false;
        }
        if self.project.is_none() {
            self.project = Some(project.into());
            self.customization = customization;
        }
        self.claim = Some(claim);
        self.pooled = false;
        self.apply(EnvironmentEvent::Attached, now);
        true
    }

    /// Ends the claim. The box is kept for the project's next session if it can serve one, and is
    /// torn down if it cannot.
    pub fn give_back(&mut self, now: Millis) {
        let was_claimed = self.claim.take().is_some();
        if !was_claimed || self.state.is_condemned() {
            return;
        }
        if self.preparation.is_sealed() && !self.preparation.set_up_changed_files() {
            self.apply(EnvironmentEvent::Returned, now);
        } else {
            self.apply(EnvironmentEvent::Condemned, now);
        }
    }

    /// Turns a new record into the condemned record of a lease that the sweep has found.
    ///
    /// If the lease has an `earlier` record, that is kept, but for its profile: teardown must go
    /// through the one whose provider has just listed the lease.
    pub fn into_stray(self, earlier: Option<Self>) -> Self {
        let mut stray = match earlier {
            Some(earlier) => Self {
                profile_name: self.profile_name,
                profile: self.profile,
                provider: self.provider,
                ..earlier
            },
            None => Self {
                cause: Some("the sweep found this lease, and no box owned it".into()),
                was_ready: true,
                ..self
            },
        };
        stray.state = EnvironmentState::Destroying;
        stray.pooled = false;
        stray
    }

    /// Turns what could be read of a damaged record into one that no session uses.
    ///
    /// Nobody can tell whether the box holds the only copy of some work, so it is not torn down
    /// unasked.
    pub fn into_damaged(mut self, has_ended: bool) -> Self {
        let cause = "its record in the database is damaged";
        self.cause = Some(cause.into());
        self.was_ready = true;

        if has_ended {
            self.state = EnvironmentState::Destroyed;
            self.error = Some(cause.into());
        } else {
            self.state = EnvironmentState::Orphaned;
            self.damaged = true;
            self.error = Some(format!(
                "{cause}, so it is neither used nor renewed; it may hold work that was never \
                 collected"
            ));
        }
        self
    }

    /// Settles how the box has ended, and forgets its keys.
    fn end(&mut self) {
        let has_failed = self.cause.is_some() && !self.was_ready;
        self.state = if has_failed {
            EnvironmentState::Failed
        } else {
            EnvironmentState::Destroyed
        };
        self.error = self.cause.clone();
        self.lease = None;
        self.claim = None;
        self.renewal_error = None;
        self.seed = Secret::default();
    }
}
