//! The agent loop on the Gateway itself. It takes the same orders and calls the same functions as a worker's.

use std::{future::Future, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use outrigger_agent::{Agent, Backend, Site, Verdict, Workplace};
use outrigger_protocol::{
    reconnect::retry_hint,
    worker::{
        CallRequest, CallResponse, CommitTranscriptRequest, CommitTranscriptResponse, InferRequest,
        InferResult, LiveEvent, Scope, Span, StreamKind, ToolCall, report::Report,
    },
};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use tonic::{Code, Status};

use gateway_config::gateway::LocalExec;
use gateway_session::{Attachment, Caller, Session, spans};
use gateway_support::task;

/// Orders and reports in flight. Each side reads promptly, so a few are enough.
const QUEUE: usize = 8;
const LOOP: &str = "the agent's loop";

/// The Gateway's functions that live beside or above this module.
#[async_trait]
pub trait Services: Send + Sync {
    async fn infer(
        &self,
        session: &Arc<Session>,
        request: InferRequest,
    ) -> Result<InferResult, Status>;
    async fn call_tool(
        &self,
        session: &Arc<Session>,
        request: CallRequest,
    ) -> Result<CallResponse, Status>;
}

pub struct Runner {
    session: Arc<Session>,
    agent: Arc<Agent>,
}

/// Where a local loop works.
pub struct Folders {
    pub root: PathBuf,
    pub working_directory: PathBuf,
    pub state: PathBuf,
}

impl Runner {
    pub fn new(
        session: Arc<Session>,
        services: Arc<dyn Services>,
        exec: LocalExec,
        folders: Folders,
    ) -> Self {
        let place = Workplace {
            root: folders.root,
            working_directory: folders.working_directory,
            state_dir: folders.state,
            path_entries: Vec::new(),
            variables: Vec::new(),
            site: Site::Gateway,
        };
        let backend = InProcess {
            session: session.clone(),
            services,
            exec,
        };
        Self {
            session,
            agent: Arc::new(Agent::new(place, Arc::new(backend))),
        }
    }

    pub fn has_background_processes(&self) -> bool {
        self.agent.background_processes() > 0
    }

    /// Follows the session's orders until Close. The agent runs on `tasks`, so that it can still end its processes
    /// when this future is dropped. Fails if the loop panics.
    pub async fn serve(&self, tasks: &TaskTracker) -> Result<(), task::Error> {
        let Ok(attachment) = self.session.attach(Caller::Local, None) else {
            return Ok(());
        };
        let (orders, ordered) = mpsc::channel(QUEUE);
        let (reports, mut reported) = mpsc::channel(QUEUE);
        let agent = self.agent.clone();
        let agent = task::run_to_end(
            LOOP,
            tasks.track_future(async move { agent.serve(ordered, reports).await }),
        );
        let give_orders = async {
            while orders.send(attachment.next_order().await).await.is_ok() {}
            std::future::pending().await
        };
        let take_reports = async {
            while let Some(report) = reported.recv().await {
                insist(&self.session, || take(&attachment, report.report.clone()))
                    .await
                    .ok();
            }
        };
        let relay = task::catch_panic(LOOP, async {
            tokio::select! {
                () = give_orders => {}
                () = take_reports => {}
            }
        });
        tokio::try_join!(agent, relay).map(drop)
    }
}

async fn take(attachment: &Attachment, report: Option<Report>) -> Result<(), Status> {
    match report {
        Some(Report::Terminal(terminal)) => drop(attachment.terminal(terminal).await?),
        Some(Report::Closed(closed)) => attachment.closed(closed).await?,
        _ => {}
    }
    Ok(())
}

/// Repeats a request for as long as a worker would: while it is shed, or the database cannot be written.
async fn insist<T, F>(session: &Session, request: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    let mut backoff = gateway_session::store_backoff();
    let mut waited = false;
    loop {
        match request().await {
            Err(status) if matches!(status.code(), Code::Unavailable | Code::ResourceExhausted) => {
                session.feed.phase("retrying", status.message());
                tokio::time::sleep(retry_hint(&status).unwrap_or_else(|| backoff.next_wait()))
                    .await;
                waited = true;
            }
            result => {
                if waited {
                    session.feed.end_phase();
                }
                return result;
            }
        }
    }
}

struct InProcess {
    session: Arc<Session>,
    services: Arc<dyn Services>,
    exec: LocalExec,
}

#[async_trait]
impl Backend for InProcess {
    async fn infer(&self, request: InferRequest) -> Result<InferResult, Status> {
        insist(&self.session, || {
            self.services.infer(&self.session, request.clone())
        })
        .await
    }

    async fn commit(
        &self,
        request: CommitTranscriptRequest,
    ) -> Result<CommitTranscriptResponse, Status> {
        insist(&self.session, || async {
            Ok(self.session.commit(Caller::Local, request.clone()).await?)
        })
        .await
    }

    async fn call_gateway_tool(&self, request: CallRequest) -> Result<CallResponse, Status> {
        insist(&self.session, || {
            self.services.call_tool(&self.session, request.clone())
        })
        .await
    }

    async fn approve(&self, run: &Scope, call: &ToolCall, summary: &str) -> Verdict {
        let answer = match self.session.scope(Some(run), StreamKind::Unspecified) {
            Ok(_) if self.exec == LocalExec::Allow => Ok(()),
            Ok(scope) => {
                self.session
                    .approve(Caller::Local, &scope, &call.id, summary)
                    .await
            }
            Err(refused) => Err(refused.to_string()),
        };
        answer.map_or_else(Verdict::Refuse, |()| Verdict::Run)
    }

    fn publish(&self, run: &Scope, event: LiveEvent) {
        let scope = self.session.scope(Some(run), StreamKind::Unspecified);
        if scope.is_ok_and(|scope| self.session.state().turn_of(Caller::Local, &scope).is_ok()) {
            event
                .event
                .into_iter()
                .for_each(|event| self.session.publish_event(event));
        }
    }

    async fn flush_events(&self) {}

    fn span(&self, span: Span) {
        spans::export(&span);
    }
}
