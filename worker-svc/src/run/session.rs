//! One session's work on this box: the agent, and the tasks that connect it to the Gateway.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use outrigger_agent::{Agent, MachineKind, Secrets, Workplace};
use outrigger_protocol::{reconnect::Backoff, worker::Handover};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

use super::{
    attach::AttachClient,
    backend::RemoteBackend,
    current_link::CurrentLink,
    events::EventPublisher,
    link::{AdmittedLink, WorkerSigner},
    proxy, state,
};

/// How many orders, or reports, may be on their way. Each run has only a few.
const FRAME_QUEUE_LEN: usize = 64;
/// How many spans may be on their way. More are dropped.
const SPAN_QUEUE_LEN: usize = 256;
/// How long a closed worker tries to report that it has closed. If the Gateway misses the report,
/// it starts a new worker and closes that one.
const LAST_REPORT_DEADLINE: Duration = Duration::from_secs(30);
/// The waits between tries to connect with one credential. They are only a fallback, because the
/// Gateway sends a new handover when it sees a break.
const FIRST_REDIAL_WAIT: Duration = Duration::from_millis(20);
const LONGEST_REDIAL_WAIT: Duration = Duration::from_secs(10);

/// The session that the worker serves. Dropping it aborts all of its tasks.
pub struct ServedSession {
    /// The newest handover. The connection task watches it.
    handover: watch::Sender<Arc<Handover>>,
    agent_task: AbortOnDropHandle<()>,
    connection_task: AbortOnDropHandle<()>,
    /// The proxy, and the sender of live events.
    helper_tasks: JoinSet<()>,
}

impl ServedSession {
    pub async fn start(handover: Handover, state: &Path, key: Arc<WorkerSigner>) -> Result<Self> {
        let current_link = CurrentLink::default();
        let events = EventPublisher::default();
        let mut helper_tasks = JoinSet::new();
        helper_tasks.spawn(events.clone().send_for_ever(current_link.clone()));

        let mut network = proxy::start(&handover, state, &current_link, &mut helper_tasks).await?;
        for (name, value) in &handover.variables {
            network.add_users_variable(name, value);
        }
        let mut path_entries = Vec::from_iter(network.path_entry);
        path_entries.extend(handover.path_entries.iter().cloned());

        let workplace = Workplace {
            secrets: Secrets::new(handover.secrets.clone()),
            root: path_from_bytes(&handover.workspace_root),
            working_directory: path_from_bytes(&handover.working_directory),
            state_dir: state.join(state::AGENT),
            path_entries,
            variables: network.variables,
            site: MachineKind::Box,
        };
        let (span_sender, spans) = mpsc::channel(SPAN_QUEUE_LEN);
        let backend = RemoteBackend {
            current_link: current_link.clone(),
            events,
            spans: span_sender,
        };
        let agent = Arc::new(Agent::new(workplace, Arc::new(backend)));

        let (order_sender, orders) = mpsc::channel(FRAME_QUEUE_LEN);
        let (report_sender, reports) = mpsc::channel(FRAME_QUEUE_LEN);
        let (handover, handovers) = watch::channel(Arc::new(handover));
        let connector = GatewayConnector {
            key,
            current_link,
            attach: AttachClient::new(agent.clone(), order_sender, reports, spans),
        };
        let agent_task = tokio::spawn(async move { agent.serve(orders, report_sender).await });
        let connection_task = tokio::spawn(connector.follow_handovers(handovers));
        Ok(Self {
            handover,
            agent_task: AbortOnDropHandle::new(agent_task),
            connection_task: AbortOnDropHandle::new(connection_task),
            helper_tasks,
        })
    }

    /// Whether a handover is for the same work, with only a new way to reach the Gateway.
    pub fn is_continued_by(&self, new: &Handover) -> bool {
        let old = self.handover.borrow();
        old.session_id == new.session_id
            && old.workspace_root == new.workspace_root
            && old.working_directory == new.working_directory
            && old.egress == new.egress
    }

    /// Drops the present connection, and connects with this handover. The agent goes on.
    pub fn reconnect(&self, handover: Handover) {
        self.handover.send_replace(Arc::new(handover));
    }

    /// Resolves when the agent has followed `Close`, or when either task has crashed. Cancel safe.
    pub async fn closed(&mut self) {
        tokio::select! {
            _ = &mut self.agent_task => {}
            _ = &mut self.connection_task => {}
        }
    }

    /// After [`Self::closed`], waits a while for the Gateway to take the agent's last report.
    pub async fn deliver_last_report(self) {
        // With no more handovers to come, the connection gives up once its credential is refused.
        drop(self.handover);
        if !self.connection_task.is_finished() {
            timeout(LAST_REPORT_DEADLINE, self.connection_task)
                .await
                .ok();
        }
    }

    /// Ends the agent's stream of orders, and waits while the agent ends its processes.
    pub async fn abandon(mut self) {
        drop(self.connection_task);
        // The next session listens on the same addresses.
        self.helper_tasks.shutdown().await;
        self.agent_task.await.ok();
    }
}

/// Keeps the agent connected to the Gateway.
struct GatewayConnector {
    key: Arc<WorkerSigner>,
    current_link: CurrentLink,
    attach: AttachClient,
}

impl GatewayConnector {
    /// Connects with each new handover, until the agent's last report is delivered.
    async fn follow_handovers(mut self, mut handovers: watch::Receiver<Arc<Handover>>) {
        loop {
            let handover = handovers.borrow_and_update().clone();
            tokio::select! {
                // The old connection may be a black hole, so its calls are abandoned at once, and
                // repeated on the new one.
                Ok(()) = handovers.changed() => continue,
                () = self.stay_connected(&handover) => {}
            }
            if self.attach.is_finished() || handovers.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns when the last report is delivered, or when this handover is of no more use.
    async fn stay_connected(&mut self, handover: &Arc<Handover>) {
        let mut backoff = Backoff::new(FIRST_REDIAL_WAIT, LONGEST_REDIAL_WAIT);
        loop {
            let began = Instant::now();
            match self.connect_once(handover).await {
                Ok(()) => return,
                Err(status) if needs_new_handover(&status) => return,
                Err(_) => {}
            }
            if began.elapsed() > LONGEST_REDIAL_WAIT {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    /// Uses one link for as long as it lasts. `Ok` means that the last report is delivered.
    async fn connect_once(&mut self, handover: &Arc<Handover>) -> Result<(), Status> {
        let link = AdmittedLink::admit(&self.key, handover.clone()).await?;
        let _in_use = self.current_link.set(link.clone());
        tokio::select! {
            outcome = self.attach.run(&link) => outcome,
            status = link.keep_renewing_credential() => Err(status),
        }
    }
}

/// Whether the Gateway has refused the credential, or this worker, so that no retry can help.
fn needs_new_handover(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unauthenticated | Code::FailedPrecondition
    )
}

fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
