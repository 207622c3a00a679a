//! Choosing a box for a session: the rules for which free box may serve a request.

use std::sync::Arc;

use gateway_domain::environment::{Claim, SnapshotState};
use gateway_support::clock;

use super::registry::{BoxRegistry, Recipient};
use crate::{BoxRequest, Environment, Error, context::FleetContext, lent_files};

/// Finds a box for one request.
pub(super) struct BoxChoice<'a> {
    pub context: &'a FleetContext,
    pub registry: &'a BoxRegistry,
    pub request: &'a BoxRequest,
}

impl BoxChoice<'_> {
    /// Gives the claim the box that it has already, a free one that fits, or a new one.
    pub async fn claim(&self, claim: Claim) -> Result<Arc<Environment>, Error> {
        self.release_stale_loans().await?;

        let allocation = self.registry.lock_allocation().await;
        let mut boxes = self.registry.live();
        let has_this_claim = |it: &&Arc<Environment>| it.record().claim == Some(claim);
        if let Some(claimed) = boxes.iter().find(has_this_claim) {
            return Ok(claimed.clone());
        }

        boxes.retain(|environment| self.fits(environment));
        // A box that the project has used has most of its files already. After those come the boxes
        // that were made for it, and then any that are ready.
        boxes.sort_by_cached_key(|environment| {
            let record = environment.record();
            let is_used = record.preparation.is_sealed();
            (!is_used, record.project.is_none(), !record.was_ready)
        });
        for environment in boxes {
            if self.take(&environment, claim).await? {
                return Ok(environment);
            }
        }

        let recipient = Recipient::Session {
            claim,
            request: self.request,
        };
        let profile = &self.request.profile;
        self.registry.request(&allocation, profile, recipient).await
    }

    /// Releases the boxes that would fit, but for an install or a build at home since their loan.
    ///
    /// This looks at every lent file, so it is done before other requests are locked out.
    async fn release_stale_loans(&self) -> Result<(), Error> {
        let Some(loan) = &self.request.customization.loan else {
            return Ok(());
        };
        for environment in self.registry.live() {
            if !self.fits(&environment) {
                continue;
            }
            let record = environment.record();
            let lent_at = record.lease.as_ref().and_then(|lease| lease.lent_at);
            let since = lent_at.unwrap_or(record.created_at);

            let loan = loan.clone();
            let check = tokio::task::spawn_blocking(move || lent_files::have_changed(&loan, since));
            if check.await.unwrap_or(true) {
                environment.release_unclaimed().await?;
            }
        }
        Ok(())
    }

    async fn take(&self, environment: &Environment, claim: Claim) -> Result<bool, Error> {
        let project = self.request.project.clone();
        let customization = self.request.customization.to_stored()?;
        let record = environment.record_handle();
        let taken = record.change("environment.claim", move |record, now| {
            record.take(claim, &project, customization, now)
        });
        taken.await
    }

    /// Whether a box is free, was made from the profile as it is now, is not too old, and gives the
    /// project what a new box would.
    fn fits(&self, environment: &Environment) -> bool {
        let record = environment.record();
        let too_old_at = record.too_old_at(clock::millis(environment.made_from().ttl));
        let is_available = record.profile_name == self.request.profile
            && record.is_free()
            && clock::now() < too_old_at
            && environment.is_current();
        // Another session may have changed the lent files, which this one would take for the user's.
        let has_used_loan = environment.customization().loan.is_some()
            && record.preparation.is_sealed()
            && self.request.left_box != Some(record.id);
        if !is_available || has_used_loan {
            return false;
        }

        match &record.project {
            Some(project) => {
                *project == self.request.project
                    && *environment.customization() == self.request.customization
                    && self.has_the_present_result(environment)
            }
            None => self.can_customize(environment),
        }
    }

    /// Whether a box that was made for the project has no snapshot that was dropped, and would not
    /// run a set-up that a new box is spared.
    fn has_the_present_result(&self, environment: &Environment) -> bool {
        let record = environment.record();
        if let Some(id) = record.snapshot {
            let snapshot = self.context.snapshots.get(id);
            return snapshot.is_some_and(|snapshot| snapshot.state == SnapshotState::Ready);
        }
        let has_yet_to_choose = record.lease.is_none();
        record.preparation.has_set_up() || has_yet_to_choose || !self.has_snapshot()
    }

    /// Whether a box that was made for no project can still become what the request asks for. A loan
    /// and a snapshot have to be there from a box's start.
    fn can_customize(&self, environment: &Environment) -> bool {
        let customization = &self.request.customization;
        if customization.loan.is_some() || self.has_snapshot() {
            return false;
        }
        let wants_snapshot = customization.snapshot_key.is_some()
            && self.context.uses_snapshots(environment.provider());
        let record = environment.record();
        let has_passing_path = record.lease.iter().any(|it| it.workspace.is_none());
        !(wants_snapshot && has_passing_path)
    }

    fn has_snapshot(&self) -> bool {
        self.context.ready_snapshot(self.request).is_some()
    }
}
