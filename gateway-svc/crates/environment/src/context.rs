//! What all of a Gateway's boxes share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use gateway_config::{LiveConfig, home::Home};
use gateway_provider::{Provider, ProviderContext};
use gateway_store::Store;
use outrigger_protocol::ids::EnvironmentId;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{BoxRequest, Error, access::MachineAccess, snapshots::SnapshotCatalog};

/// The services and the tasks that the fleet and each of its boxes use.
pub(crate) struct FleetContext {
    pub config: LiveConfig,
    pub store: Store,
    pub access: Arc<MachineAccess>,
    pub home: Home,
    pub snapshots: SnapshotCatalog,
    /// Shutdown waits for these.
    pub tasks: TaskTracker,
    stop: CancellationToken,
    changes: watch::Sender<()>,
    keeps_free_boxes: AtomicBool,
}

impl FleetContext {
    /// Reads the records of the snapshots.
    pub async fn open(config: LiveConfig, home: Home, store: Store) -> Result<Self, Error> {
        let changes = watch::Sender::new(());
        Ok(Self {
            access: MachineAccess::new(&config.get()),
            snapshots: SnapshotCatalog::open(store.clone(), changes.clone()).await?,
            config,
            store,
            home,
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            changes,
            keeps_free_boxes: AtomicBool::new(false),
        })
    }

    /// What a call to a provider is given. It names the key files that are configured now.
    pub fn provider_context(&self) -> ProviderContext {
        let gateway = self.store.gateway_id();
        self.access
            .provider_context(gateway, self.home.clone(), &self.config.get())
    }

    /// Whether this provider's boxes start from snapshots, and have them taken.
    pub fn uses_snapshots(&self, provider: &dyn Provider) -> bool {
        provider.takes_snapshots() && self.config.get().snapshots.max_mib > 0
    }

    /// The snapshot that a new box for this request would start from.
    pub fn ready_snapshot(&self, request: &BoxRequest) -> Option<EnvironmentId> {
        if self.config.get().snapshots.max_mib == 0 {
            return None;
        }
        let key = request.customization.snapshot_key.as_deref()?;
        self.snapshots.find_ready(key)
    }

    /// Runs a task until it ends or the Gateway stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.tasks.spawn(task);
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Cancels what [`Self::spawn`] started, and waits for every task.
    pub async fn stop_tasks(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Tells the fleet's upkeep that some box has changed.
    pub fn announce_change(&self) {
        self.changes.send_replace(());
    }

    pub fn subscribe_to_changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Whether boxes that no session holds are kept for later ones. Only `serve` keeps them.
    pub fn keeps_free_boxes(&self) -> bool {
        self.keeps_free_boxes.load(Relaxed)
    }

    pub fn start_keeping_free_boxes(&self) {
        self.keeps_free_boxes.store(true, Relaxed);
    }
}
