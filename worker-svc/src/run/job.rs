//! One session's work on this box: the agent, and the tasks that connect it to the Gateway.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use outrigger_agent::{Agent, Site, Workplace};
use outrigger_protocol::{reconnect::Backoff, worker::Handover};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::{
    attach::Attachment,
    backend::Remote,
    events::Events,
    link::{Identity, Link, Links},
    proxy, state,
};

/// Orders and reports on their way. There are only a few for each run.
const FRAME_QUEUE: usize = 64;
/// Spans on their way. More are dropped.
const SPAN_QUEUE: usize = 256;
/// How long a closed worker tries to say so. A Gateway that misses it closes a new worker instead.
const FAREWELL: Duration = Duration::from_secs(30);
/// Redialling is a fallback, since the Gateway hands over afresh when it sees a break.
const FIRST_REDIAL: Duration = Duration::from_millis(20);
const LONGEST_REDIAL: Duration = Duration::from_secs(10);

pub struct Job {
    handover: watch::Sender<Arc<Handover>>,
    agent: AbortOnDropHandle<()>,
    connection: AbortOnDropHandle<()>,
    _helpers: JoinSet<()>,
}

impl Job {
    pub async fn start(handover: Handover, state: &Path, identity: Arc<Identity>) -> Result<Self> {
        let links = Links::default();
        let events = Events::default();
        let mut helpers = JoinSet::new();
        let mut variables = Vec::new();
        if handover.egress {
            let listener = proxy::listen().await?;
            variables = proxy::announce(&listener)?;
            helpers.spawn(proxy::serve(listener, links.clone()));
        } else {
            state::remove(state::PROXY_VARIABLES)?;
        }
        helpers.spawn(events.clone().send(links.clone()));
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let place = Workplace {
            root: path(&handover.workspace_root),
            working_directory: path(&handover.working_directory),
            state_dir: state.join(state::AGENT),
            path_entries: handover.path_entries.clone(),
            variables,
            site: Site::Box,
        };
        let (spans, spans_out) = mpsc::channel(SPAN_QUEUE);
        let (orders, orders_in) = mpsc::channel(FRAME_QUEUE);
        let (reports, reports_out) = mpsc::channel(FRAME_QUEUE);
        let agent = Arc::new(Agent::new(
            place,
            Arc::new(Remote {
                links: links.clone(),
                events,
                spans,
            }),
        ));
        let attachment = Attachment::new(agent.clone(), orders, reports_out, spans_out);
        let (handover, handovers) = watch::channel(Arc::new(handover));
        Ok(Self {
            handover,
            agent: AbortOnDropHandle::new(tokio::spawn(async move {
                agent.serve(orders_in, reports).await
            })),
            connection: AbortOnDropHandle::new(tokio::spawn(connect(
                identity, handovers, links, attachment,
            ))),
            _helpers: helpers,
        })
    }

    /// Whether this handover continues the job, with only a new way to reach the Gateway.
    pub fn is_for(&self, new: &Handover) -> bool {
        let old = self.handover.borrow();
        (
            &old.session_id,
            &old.workspace_root,
            &old.working_directory,
            old.egress,
        ) == (
            &new.session_id,
            &new.workspace_root,
            &new.working_directory,
            new.egress,
        )
    }

    pub fn reconnect(&self, handover: Handover) {
        self.handover.send_replace(Arc::new(handover));
    }

    /// Resolves when the agent has followed `Close`, or when it or the connection has crashed. Cancel safe.
    pub async fn closed(&mut self) {
        tokio::select! {
            _ = &mut self.agent => {}
            _ = &mut self.connection => {}
        }
    }

    pub async fn deliver_last_report(self) {
        // With no more handovers to come, the connection gives up once its credential is refused.
        drop(self.handover);
        if !self.connection.is_finished() {
            tokio::time::timeout(FAREWELL, self.connection).await.ok();
        }
    }

    /// Ends the agent's orders, and waits while it ends its processes.
    pub async fn abandon(self) {
        drop(self.connection);
        self.agent.await.ok();
    }
}

/// Keeps the worker attached until its last report is delivered.
async fn connect(
    identity: Arc<Identity>,
    mut handovers: watch::Receiver<Arc<Handover>>,
    links: Links,
    mut attachment: Attachment,
) {
    loop {
        let handover = handovers.borrow_and_update().clone();
        tokio::select! {
            // The old connection may be a black hole, so calls on it are abandoned at once and repeated on the new.
            Ok(()) = handovers.changed() => continue,
            () = stay_attached(&identity, &handover, &links, &mut attachment) => {}
        }
        if attachment.is_finished() || handovers.changed().await.is_err() {
            return;
        }
    }
}

/// Returns when the last report is delivered, or this credential is of no more use.
async fn stay_attached(
    identity: &Identity,
    handover: &Arc<Handover>,
    links: &Links,
    attachment: &mut Attachment,
) {
    let mut backoff = Backoff::new(FIRST_REDIAL, LONGEST_REDIAL);
    loop {
        let began = Instant::now();
        let outcome = match Link::admit(identity, handover.clone()).await {
            Ok(link) => {
                let _in_use = links.offer(link.clone());
                tokio::select! {
                    outcome = attachment.run(&link) => outcome,
                    status = link.keep_renewing() => Err(status),
                }
            }
            Err(status) => Err(status),
        };
        match outcome {
            Err(status)
                if !matches!(
                    status.code(),
                    Code::Unauthenticated | Code::FailedPrecondition
                ) => {}
            _ => return,
        }
        if began.elapsed() > LONGEST_REDIAL {
            backoff.reset();
        }
        backoff.wait().await;
    }
}
