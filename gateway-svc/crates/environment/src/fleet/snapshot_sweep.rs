//! Removing snapshots: those beyond the limits, those that a crash cut short, those that the user
//! has dropped, and those that no record points to.

use std::{collections::HashSet, sync::Arc};

use gateway_config::profile::Profile;
use gateway_domain::environment::{SnapshotRecord, SnapshotState};
use gateway_provider::Provider;
use gateway_support::clock;
use outrigger_protocol::ids::EnvironmentId;

use super::registry::BoxRegistry;
use crate::{
    Error,
    context::FleetContext,
    lease::provider_call,
    profiles::{look_up, new_record},
    snapshots,
};

/// How much of a provider's error is stored.
const MAX_ERROR_CHARS: usize = 500;

/// What has become of a snapshot that was dropped. In any case no further box starts from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotFate {
    /// It is proven gone.
    Removed,
    /// This many boxes are using it. It is removed when they have ended.
    InUse(usize),
    /// Its provider could not remove it, for this reason, and is asked again.
    Retrying(String),
}

/// Removes the snapshots that are no longer wanted.
pub(super) struct SnapshotSweep {
    context: Arc<FleetContext>,
    registry: Arc<BoxRegistry>,
    /// Held during a removal, so that the user's and the upkeep's do not run at once.
    removing: tokio::sync::Mutex<()>,
}

impl SnapshotSweep {
    pub fn new(context: Arc<FleetContext>, registry: Arc<BoxRegistry>) -> Self {
        Self {
            context,
            registry,
            removing: tokio::sync::Mutex::new(()),
        }
    }

    /// Drops the snapshots that are not to be kept, and removes every dropped one that no box uses.
    pub async fn collect(&self) -> Result<(), Error> {
        self.drop_unwanted().await?;

        let mut result = Ok(());
        for snapshot in self.context.snapshots.list() {
            if snapshot.state == SnapshotState::Dropped
                && let SnapshotFate::Retrying(why) = self.remove(snapshot.id).await?
            {
                result = Err(Error::SnapshotStays(snapshot.id, why));
            }
        }
        result
    }

    /// Drops one snapshot, and removes it now if no box uses it.
    pub async fn drop_now(&self, id: EnvironmentId) -> Result<SnapshotFate, Error> {
        let catalog = &self.context.snapshots;
        catalog.edit().await.drop_snapshot(id).await?;
        // A warm box would otherwise hand the dropped result to one more session.
        for environment in self.registry.live() {
            let record = environment.record();
            let has_its_files = record.snapshot == Some(id) || record.id == id;
            if has_its_files && record.is_free() && environment.release_unclaimed().await? {
                environment.ended().await;
            }
        }
        self.remove(id).await
    }

    /// Gives a dropped record to each of the profile's snapshots that has none.
    pub async fn find_strays(&self, profile: &str) -> Result<(), Error> {
        let config = self.context.config.get();
        let provider = look_up(&config, profile)?.provider;
        if !provider.takes_snapshots() {
            return Ok(());
        }

        // The provider may list a snapshot that is then removed before the list is read here.
        let catalog = &self.context.snapshots;
        let known_before: HashSet<_> = catalog.list().iter().map(|it| it.id).collect();
        let provider_context = self.context.provider_context();
        let listed = provider_call("list_snapshots", provider.list_snapshots(&provider_context));

        for id in listed.await.map_err(Error::Provider)? {
            let editor = catalog.edit().await;
            if !known_before.contains(&id) && catalog.get(id).is_none() {
                tracing::warn!(snapshot = %id, profile, "found a snapshot with no record");
                let source = new_record(&config, id, profile)?;
                let stray = SnapshotRecord::of_box(&source, SnapshotState::Dropped, clock::now());
                editor.add(stray, &[]).await?;
            }
        }
        Ok(())
    }

    async fn drop_unwanted(&self) -> Result<(), Error> {
        let editor = self.context.snapshots.edit().await;
        let all = self.context.snapshots.list();
        let retention = snapshots::retention(&self.context.config.get());

        let mut unwanted = retention.surplus(&all, clock::now());
        for snapshot in &all {
            if snapshot.state == SnapshotState::Taking && !self.is_being_taken(snapshot.id) {
                unwanted.push(snapshot.id);
            }
        }
        for id in unwanted {
            editor.drop_snapshot(id).await?;
        }
        Ok(())
    }

    async fn remove(&self, id: EnvironmentId) -> Result<SnapshotFate, Error> {
        let _removing = self.removing.lock().await;
        let catalog = &self.context.snapshots;
        let Some(snapshot) = catalog.get(id) else {
            return Ok(SnapshotFate::Removed);
        };
        let mut users = self.registry.live();
        users.retain(|environment| environment.record().snapshot == Some(id));
        // While it is being taken, a removal could come before the snapshot does.
        let user_count = users.len() + usize::from(self.is_being_taken(id));
        if user_count > 0 {
            return Ok(SnapshotFate::InUse(user_count));
        }

        let Err(error) = self.remove_at_provider(&snapshot).await else {
            catalog.edit().await.delete(id).await?;
            return Ok(SnapshotFate::Removed);
        };
        let why = gateway_text::one_line(&gateway_text::chain(&error), MAX_ERROR_CHARS);
        let editor = catalog.edit().await;
        let noted = editor.change("snapshot.stays", id, |snapshot| {
            snapshot.error = Some(format!("its removal is being retried: {why}"));
        });
        noted.await?;
        Ok(SnapshotFate::Retrying(why))
    }

    async fn remove_at_provider(&self, snapshot: &SnapshotRecord) -> Result<(), Error> {
        let provider = self.provider_of(snapshot)?;
        let context = self.context.provider_context();
        let name = context.operation_id(snapshot.id);
        let removal = provider.remove_snapshot(&context, &name, snapshot.made_in.as_deref());
        let removed = provider_call("remove_snapshot", removal).await;
        removed.map_err(Error::Provider)
    }

    /// The provider as it was when the snapshot was taken or, if that is damaged, as it is now.
    fn provider_of(&self, snapshot: &SnapshotRecord) -> Result<Box<dyn Provider>, Error> {
        let name = &snapshot.profile_name;
        if let Ok(profile) = serde_json::from_str::<Profile>(&snapshot.profile)
            && let Ok(provider) = gateway_provider::for_profile(name, &profile)
        {
            return Ok(provider);
        }
        Ok(look_up(&self.context.config.get(), name)?.provider)
    }

    /// Whether the box that the snapshot comes from may still ask its provider for it.
    fn is_being_taken(&self, id: EnvironmentId) -> bool {
        let source = self.registry.get(id);
        source.is_some_and(|source| source.record().may_give_snapshot())
    }
}
