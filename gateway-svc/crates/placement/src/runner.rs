//! The agent loop on the Gateway itself. It takes the same orders, and calls the same functions, as
//! the loop in a worker.

use std::{future::pending, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use gateway_config::{LiveConfig, gateway::LocalExec};
use gateway_session::{AttachedLoop, Caller, Session, spans};
use gateway_support::task;
use outrigger_agent::{Agent, ApprovalVerdict, Backend, MachineKind, Workplace};
use outrigger_protocol::worker::{
    CallRequest, CallResponse, CommitTranscriptRequest, CommitTranscriptResponse, InferRequest,
    InferResult, LiveEvent, Scope, Span, StreamKind, ToolCall, report::Report,
};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use tonic::Status;

/// Orders and reports in flight. Each side reads promptly, so a few are enough.
const QUEUE: usize = 8;
/// How a panic's message names the task.
const LOOP_TASK: &str = "the agent's loop";

/// The calls of a local loop that other crates answer. A worker makes the same ones through ingress.
#[async_trait]
pub trait LoopServices: Send + Sync {
    /// Makes the session's next model call, and waits for its result.
    async fn infer(
        &self,
        session: &Arc<Session>,
        request: InferRequest,
    ) -> Result<InferResult, Status>;

    /// Runs one of the tools that only the Gateway has.
    async fn call_tool(
        &self,
        session: &Arc<Session>,
        request: CallRequest,
    ) -> Result<CallResponse, Status>;
}

/// One local loop, from its start until it is ordered to close.
pub(crate) struct Runner {
    session: Arc<Session>,
    agent: Arc<Agent>,
}

/// Where a local loop works.
pub(crate) struct LoopFolders {
    /// The workspace's root, in the anchor.
    pub root: PathBuf,
    /// Where commands start, relative to the root.
    pub working_directory: PathBuf,
    /// Where the loop keeps track of its processes.
    pub state: PathBuf,
}

impl Runner {
    pub fn new(
        session: Arc<Session>,
        services: Arc<dyn LoopServices>,
        config: LiveConfig,
        folders: LoopFolders,
    ) -> Self {
        let workplace = Workplace {
            secrets: Default::default(),
            root: folders.root,
            working_directory: folders.working_directory,
            state_dir: folders.state,
            path_entries: Vec::new(),
            variables: Vec::new(),
            site: MachineKind::Gateway,
        };
        let backend = InProcessBackend {
            session: session.clone(),
            services,
            config,
        };
        Self {
            session,
            agent: Arc::new(Agent::new(workplace, Arc::new(backend))),
        }
    }

    pub fn has_background_processes(&self) -> bool {
        self.agent.background_processes() > 0
    }

    /// Follows the session's orders until `Close`. Fails if the loop panics.
    ///
    /// The agent runs on `tasks`, so that it can still end its processes if this future is dropped.
    pub async fn serve(&self, tasks: &TaskTracker) -> Result<(), task::Error> {
        let Ok(attachment) = self.session.attach(Caller::Local, None) else {
            return Ok(());
        };
        let (order_sender, orders) = mpsc::channel(QUEUE);
        let (report_sender, mut reports) = mpsc::channel(QUEUE);

        let agent = self.agent.clone();
        let agent = tasks.track_future(async move { agent.serve(orders, report_sender).await });
        let agent = task::run_to_end(LOOP_TASK, agent);

        let give_orders = async {
            while order_sender
                .send(attachment.next_order().await)
                .await
                .is_ok()
            {}
            // The agent has stopped, but its last reports must still be taken.
            pending().await
        };
        let take_reports = async {
            while let Some(report) = reports.recv().await {
                let take = || take_report(&attachment, report.report.clone());
                self.session.request_with_retry(take).await.ok();
            }
        };
        let relay = task::catch_panic(LOOP_TASK, async {
            tokio::select! {
                () = give_orders => {}
                () = take_reports => {}
            }
        });

        tokio::try_join!(agent, relay)?;
        Ok(())
    }
}

async fn take_report(attachment: &AttachedLoop, report: Option<Report>) -> Result<(), Status> {
    match report {
        Some(Report::Terminal(terminal)) => {
            attachment.terminal(terminal).await?;
        }
        Some(Report::Closed(closed)) => attachment.closed(closed).await?,
        _ => {}
    }
    Ok(())
}

/// Answers a local loop's calls directly. Like a worker, it repeats a request while that is shed
/// or the database cannot be written.
struct InProcessBackend {
    session: Arc<Session>,
    services: Arc<dyn LoopServices>,
    config: LiveConfig,
}

#[async_trait]
impl Backend for InProcessBackend {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status> {
        let session = &self.session;
        session
            .request_with_retry(|| self.services.infer(session, request.clone()))
            .await
    }

    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status> {
        let session = &self.session;
        session
            .request_with_retry(|| async {
                Ok(session
                    .commit_results(Caller::Local, request.clone())
                    .await?)
            })
            .await
    }

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status> {
        let session = &self.session;
        session
            .request_with_retry(|| self.services.call_tool(session, request.clone()))
            .await
    }

    async fn approve(&self, run: &Scope, call: &ToolCall, summary: &str) -> ApprovalVerdict {
        let session = &self.session;
        let scope = match session.scope(Some(run), StreamKind::Unspecified) {
            Ok(scope) => scope,
            Err(refused) => return ApprovalVerdict::Refuse(refused.to_string()),
        };
        if self.config.get().gateway.local_exec == LocalExec::Allow {
            return ApprovalVerdict::Run;
        }
        match session
            .approve(Caller::Local, &scope, &call.id, summary)
            .await
        {
            Ok(()) => ApprovalVerdict::Run,
            Err(why) => ApprovalVerdict::Refuse(why),
        }
    }

    fn publish(&self, run: &Scope, event: LiveEvent) {
        let session = &self.session;
        let Ok(scope) = session.scope(Some(run), StreamKind::Unspecified) else {
            return;
        };
        let is_current_run = session.state().turn_of(Caller::Local, &scope).is_ok();
        if is_current_run && let Some(event) = event.event {
            session.publish_event(event);
        }
    }

    /// Events are published as they come, so none is ever waiting.
    async fn flush_events(&self) {}

    fn span(&self, span: Span) {
        spans::export(&span);
    }
}
