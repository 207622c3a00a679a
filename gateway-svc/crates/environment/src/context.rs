//! What all of a Gateway's boxes share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use gateway_config::{LiveConfig, home::Home};
use gateway_store::Store;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::access::MachineAccess;

/// The services and the tasks that the fleet and each of its boxes use.
pub(crate) struct FleetContext {
    pub config: LiveConfig,
    pub store: Store,
    pub access: Arc<MachineAccess>,
    /// What every call to a provider is given.
    pub provider_context: Arc<gateway_provider::ProviderContext>,
    /// Shutdown waits for these.
    pub tasks: TaskTracker,
    stop: CancellationToken,
    changes: watch::Sender<()>,
    keeps_free_boxes: AtomicBool,
}

impl FleetContext {
    pub fn new(config: LiveConfig, home: Home, store: Store) -> Self {
        let access = MachineAccess::new(&config.get());
        let provider_context = access.provider_context(store.gateway_id(), home, &config.get());
        Self {
            config,
            store,
            access,
            provider_context: Arc::new(provider_context),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            changes: watch::Sender::new(()),
            keeps_free_boxes: AtomicBool::new(false),
        }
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
