//! One box, as other crates hold it.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use gateway_config::profile::Profile;
use gateway_domain::environment::{EnvironmentRecord, EnvironmentState};
use gateway_provider::Provider;
use outrigger_protocol::ids::{EnvironmentId, SessionId, random_bytes};
use tokio::sync::watch;

use crate::{
    Customization, Error,
    connection::{BoxConnection, CommandPurpose, CommandResult, ShellCommand},
    context::FleetContext,
    lease::LeaseClient,
    open_connections::OpenConnections,
    origin::Origin,
    reconciler::{PendingPreparation, Reconciler},
    record::RecordHandle,
    secrets::BoxSecrets,
    trial_hold::TrialHold,
};

/// What becomes of a box that its session gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseMode {
    /// Keep it for the project's next session, until the profile's `idle_stop`. Only `serve` keeps
    /// boxes.
    Reuse,
    /// Tear it down.
    Destroy,
}

/// One box: its record, its connection, and the reconciler that acts on both.
///
/// An embedded Gateway starts no reconciler until it has to act. So each method that needs one
/// starts it, and those that only read do not.
pub struct Environment {
    context: Arc<FleetContext>,
    origin: Arc<Origin>,
    record: Arc<RecordHandle>,
    connection: Arc<BoxConnection>,
    reconciler: Arc<Reconciler>,
    /// Whether someone in this process is waiting for the box.
    is_awaited: AtomicBool,
}

impl Environment {
    /// Builds the parts of a box, and starts nothing. Only a box on trial has a `trial`.
    pub(crate) fn new(
        context: Arc<FleetContext>,
        record: EnvironmentRecord,
        trial: Option<TrialHold>,
    ) -> Arc<Self> {
        let origin = Arc::new(Origin::of(&record, &context.config.get()));
        let open = Arc::new(OpenConnections::default());
        let record = RecordHandle::new(context.clone(), record, origin.clone(), open.clone());
        let record = Arc::new(record);

        let lease = LeaseClient::new(origin.clone(), context.clone(), record.clone());
        let connection = Arc::new(BoxConnection::new(
            record.clone(),
            origin.clone(),
            context.access.clone(),
            open,
            lease.operation_id(),
            BoxSecrets::new(context.config.clone()),
        ));
        let reconciler = Arc::new(Reconciler::new(
            context.clone(),
            origin.clone(),
            record.clone(),
            connection.clone(),
            lease,
            trial,
        ));
        Arc::new(Self {
            context,
            origin,
            record,
            connection,
            reconciler,
            is_awaited: AtomicBool::new(false),
        })
    }

    /// The id that the `env` commands show.
    pub fn id(&self) -> EnvironmentId {
        self.record.id()
    }

    /// The record as it was last stored.
    pub fn record(&self) -> Arc<EnvironmentRecord> {
        self.record.get()
    }

    /// The record, and each later version once it is stored.
    pub fn watch(&self) -> watch::Receiver<Arc<EnvironmentRecord>> {
        self.record.subscribe()
    }

    /// The way to the box's worker and files.
    pub fn connection(&self) -> &Arc<BoxConnection> {
        // A call that fails has the reconciler ask the provider whether the box still exists.
        self.reconciler.start();
        &self.connection
    }

    /// The newest tunnel's socket: its path on the box, and on this machine if it shows here.
    pub fn tunnel_socket(&self) -> Option<(String, Option<PathBuf>)> {
        let on_box = self.connection.tunnel_socket()?;
        let on_gateway = self.connection.links().ok()?.socket_on_gateway(&on_box);
        Some((on_box, on_gateway))
    }

    /// The hosts that the box may reach now: those of the set-up phase, and then the agent's.
    pub fn egress_hosts(&self) -> watch::Receiver<Arc<[String]>> {
        self.record.egress().subscribe()
    }

    /// The box's profile as it is configured now, or as it was if it has been removed.
    pub fn profile(&self) -> Profile {
        self.configured_profile()
            .unwrap_or_else(|| self.origin.base.clone())
    }

    /// What the box's project has added to its profile.
    pub fn customization(&self) -> &Customization {
        self.origin.customization()
    }

    /// What is wrong with the box's stored record or profile, if anything is.
    pub fn damage(&self) -> Option<String> {
        let record = self.record();
        if record.damaged {
            record.error.clone()
        } else {
            self.origin.damage.clone()
        }
    }

    /// Waits until the box is leased, has the worker's program and has passed the first hygiene
    /// check. It fails only if the box never got that far, and that failure is final.
    pub async fn ready(&self) -> Result<(), Error> {
        use EnvironmentState::{Attached, Idle, Ready};

        self.reconciler.start();
        self.mark_awaited();
        self.context.announce_change();

        let record = self.record.until(|record| {
            record.state.is_condemned() || matches!(record.state, Ready | Attached | Idle)
        });
        if !record.await.was_ready {
            self.connection.links()?;
        }
        Ok(())
    }

    /// Whether the box has a set-up command that has yet to finish.
    pub fn needs_set_up(&self) -> bool {
        self.reconciler.due_set_up_command().is_some()
    }

    /// Asks the reconciler to prepare the box for its first turn: to run the set-up command in
    /// `working_directory`, take a snapshot, seal the box and check it. Call it once the workspace
    /// and the worker are there.
    ///
    /// Steps that are done already are skipped, so it is safe to repeat. A step that fails for good
    /// tears the box down.
    pub fn prepare(&self, working_directory: &Path) -> PendingPreparation {
        self.reconciler.prepare(working_directory)
    }

    /// Runs a shell command on a box that has been prepared, and waits for its end. It gets the PATH,
    /// the variables, the secrets and the hosts of the agent's commands.
    pub async fn run_command(
        &self,
        text: &str,
        working_directory: &Path,
        timeout: Duration,
    ) -> Result<CommandResult, Error> {
        let command = ShellCommand {
            text,
            working_directory,
            purpose: CommandPurpose::Check(u64::from_le_bytes(random_bytes())),
            timeout,
        };
        let connection = self.connection();
        let run = command.follow(connection, |_| async {});
        connection.with_failure_handling(run).await
    }

    /// Whether the box starts from a snapshot, or may yet be given one.
    pub fn may_start_from_snapshot(&self) -> bool {
        let record = self.record();
        let has_key = self.customization().snapshot_key.is_some();
        let can_choose = record.lease.is_none() && self.context.uses_snapshots(self.provider());
        record.snapshot.is_some() || (has_key && can_choose)
    }

    /// The files that set-up ran on and those that it changed, as they were stored with the box's
    /// snapshot. `None` if the box did not start from one.
    pub async fn snapshot_changes(&self) -> Result<Option<Vec<u8>>, Error> {
        let record = self.record();
        let Some(id) = record.snapshot else {
            return Ok(None);
        };
        match self.context.snapshots.changes_of(id).await? {
            Some(changes) if !changes.is_empty() => Ok(Some(changes)),
            _ => Err(Error::SnapshotDamaged),
        }
    }

    /// Gives the snapshot that the box started from to no further box.
    pub async fn distrust_snapshot(&self) -> Result<(), Error> {
        let Some(id) = self.record().snapshot else {
            return Ok(());
        };
        self.context.snapshots.edit().await.drop_snapshot(id).await
    }

    /// Whether the box is proven gone, or is being torn down.
    pub fn is_lost(&self) -> bool {
        self.record().state.is_condemned()
    }

    /// Asks the provider whether the box still exists, so that [`Self::is_lost`] is up to date. A
    /// provider that cannot tell, or is slow, changes nothing.
    pub async fn inspect(&self) {
        self.reconciler.start();
        self.reconciler.inspect_now().await;
    }

    /// Waits until [`Self::is_lost`] is true.
    pub async fn lost(&self) {
        self.record.until_condemned().await;
    }

    /// Gives the box up if `session` holds it, and returns once that is stored. A box that was kept
    /// may have a new holder by now, and is then left alone.
    pub async fn release_for(&self, session: SessionId, how: ReleaseMode) -> Result<(), Error> {
        let reuses =
            how == ReleaseMode::Reuse && self.context.keeps_free_boxes() && self.is_current();
        self.reconciler.start();
        self.record
            .change("environment.release", move |record, now| {
                if !record.is_held_by(session) {
                    return;
                }
                if reuses {
                    record.give_back(now);
                } else {
                    record.discard(now);
                }
            })
            .await
    }

    /// Tears the box down unless a session holds it, and says whether it is now on its way out.
    /// An orphan's teardown is retried at once.
    pub async fn release_unclaimed(&self) -> Result<bool, Error> {
        self.reconciler.start();
        self.record.release_unclaimed().await?;
        Ok(self.is_lost())
    }

    /// Takes `doctor`'s word that its trial left no lease. False for a box that is not on trial.
    pub fn end_trial(&self) -> bool {
        let is_on_trial = self.reconciler.trial().is_some();
        if is_on_trial {
            self.reconciler.lease().assume_no_lease();
        }
        is_on_trial
    }

    /// Waits until the box is destroyed, failed or orphaned. The teardown of a trial box, which has
    /// been held back, begins now.
    pub async fn ended(&self) -> Arc<EnvironmentRecord> {
        if let Some(trial) = self.reconciler.trial() {
            trial.lift();
        }
        self.reconciler.start();
        self.record
            .until(|record| record.state.has_ended() || record.state == EnvironmentState::Orphaned)
            .await
    }

    /// Like [`Self::ended`], but shows the box as orphaned without waiting out a dial to a host
    /// that is silent.
    pub async fn ended_or_silent(&self) -> Result<Arc<EnvironmentRecord>, Error> {
        tokio::select! {
            record = self.ended() => Ok(record),
            why = self.reconciler.until_host_is_silent() => {
                self.reconciler.orphan(why).await?;
                Ok(self.record())
            }
        }
    }

    pub(crate) fn record_handle(&self) -> &Arc<RecordHandle> {
        &self.record
    }

    pub(crate) fn provider(&self) -> &dyn Provider {
        &*self.origin.provider
    }

    pub(crate) fn reconciler(&self) -> &Arc<Reconciler> {
        &self.reconciler
    }

    /// Closes the box's connections, without starting its reconciler.
    pub(crate) fn disconnect(&self) {
        self.connection.disconnect();
    }

    /// The profile as it was when the box was requested, with its project's settings.
    pub fn made_from(&self) -> &Profile {
        self.origin.profile()
    }

    /// Whether the configuration still has, unedited, the profile that this box was made from.
    pub(crate) fn is_current(&self) -> bool {
        self.origin.damage.is_none()
            && self.configured_profile().as_ref() == Some(&self.origin.base)
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.is_awaited.load(Relaxed)
    }

    pub(crate) fn mark_awaited(&self) {
        self.is_awaited.store(true, Relaxed);
    }

    fn configured_profile(&self) -> Option<Profile> {
        let config = self.context.config.get();
        config.profiles.get(&self.record().profile_name).cloned()
    }
}
