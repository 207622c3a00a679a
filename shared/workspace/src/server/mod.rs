//! The box's end of a transfer: the gRPC service over one workspace. It trusts the Gateway.
//!
//! Calls run one at a time, each on a blocking thread.
//!
//! - `workspace`: what lasts from one call to the next, and the `Fetch` call.
//! - `call`: what one call has open, and the lock that keeps out the calls of other processes.
//! - `scan`: the `Scan` call. `report` describes the repositories for it, and `unlock` makes files
//!   readable for it. `secrets` finds the work that holds a secret.
//! - `write`: the `Write` call. `arrivals` hands it chunks as they come in, and `repositories`
//!   prepares git directories for it.

mod arrivals;
mod call;
mod report;
mod repositories;
mod scan;
mod secrets;
mod unlock;
mod workspace;
mod write;

use std::{path::Path, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use outrigger_protocol::workspace::{
    FetchRequest, Frame, ScanRequest, ScanResponse, WriteRequest, WriteResponse,
    workspace_service_server::{WorkspaceService, WorkspaceServiceServer},
    write_request::Part,
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::mpsc, task::JoinHandle};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub use self::report::MAX_SIDE_REFS;
use self::{call::WorkspaceCall, workspace::BoxWorkspace};
use crate::{Error, Result, frame};

/// Room to name every chunk or every path of the largest workspace.
const MAX_REQUEST_BYTES: usize = 1 << 30;
/// How many finished frames may wait for the wire.
const MAX_QUEUED_FRAMES: usize = 2;

/// Answers the Gateway's `Scan`, `Fetch` and `Write` calls for one workspace.
pub struct WorkspaceServer(Arc<Mutex<BoxWorkspace>>);

impl WorkspaceServer {
    /// Serves the workspace at `root`, and keeps its own files in a folder under `state_dir`.
    /// `worker_program` is what git is to run as the LFS filter.
    pub fn service(
        root: &Path,
        state_dir: &Path,
        worker_program: &Path,
    ) -> WorkspaceServiceServer<Self> {
        let workspace = BoxWorkspace::new(root, state_dir.join("transfer"), worker_program);
        let server = Self(Arc::new(Mutex::new(workspace)));
        WorkspaceServiceServer::new(server).max_decoding_message_size(MAX_REQUEST_BYTES)
    }

    /// Starts a call on a blocking thread, where it waits for any earlier call to end.
    fn start_call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut BoxWorkspace, &WorkspaceCall) -> Result<T> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let workspace = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let mut workspace = workspace.lock();
            let call = workspace.begin_call()?;
            let result = work(&mut workspace, &call);
            workspace.save_stat_cache();
            result
        })
    }
}

#[tonic::async_trait]
impl WorkspaceService for WorkspaceServer {
    type FetchStream = BoxStream<'static, Result<Frame, Status>>;

    async fn scan(&self, request: Request<ScanRequest>) -> Result<Response<ScanResponse>, Status> {
        let work = self.start_call(|workspace, call| workspace.scan(call, request.into_inner()));
        Ok(Response::new(finish_call(work).await?))
    }

    async fn fetch(
        &self,
        request: Request<FetchRequest>,
    ) -> Result<Response<Self::FetchStream>, Status> {
        let (sender, frames) = mpsc::channel(MAX_QUEUED_FRAMES);
        let work = self.start_call(move |workspace, call| {
            let emit = frame::with_adaptive_compression(|frame| {
                sender.blocking_send(Ok(frame)).map_err(|_| Error::Stopped)
            });
            workspace.fetch(call, &request.get_ref().pieces, &emit)
        });

        // After the last frame comes the call's error, if it had one.
        let failure =
            stream::once(finish_call(work)).filter_map(async |result| result.err().map(Err));
        Ok(Response::new(
            ReceiverStream::new(frames).chain(failure).boxed(),
        ))
    }

    async fn write(
        &self,
        request: Request<Streaming<WriteRequest>>,
    ) -> Result<Response<WriteResponse>, Status> {
        let mut messages = request.into_inner();
        let first_part = messages.message().await?.and_then(|message| message.part);
        let Some(Part::Plan(plan)) = first_part else {
            return Err(Status::invalid_argument("a write starts with its plan"));
        };

        let runtime = Handle::current();
        let frames = std::iter::from_fn(move || runtime.block_on(next_frame(&mut messages)));
        let work = self.start_call(move |workspace, call| workspace.write(call, &plan, frames));
        finish_call(work).await?;
        Ok(Response::new(WriteResponse {}))
    }
}

/// The next frame of a write. `None` if the stream ends, breaks, or holds anything else. If the
/// write still needed chunks, it then fails with [`Error::Missing`].
async fn next_frame(messages: &mut Streaming<WriteRequest>) -> Option<Frame> {
    let message = messages.message().await.ok().flatten()?;
    match message.part? {
        Part::Frame(frame) => Some(frame),
        Part::Plan(_) => None,
    }
}

/// Waits for a call, and gives its error the status code that the protocol promises.
async fn finish_call<T>(work: JoinHandle<Result<T>>) -> Result<T, Status> {
    match work.await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error @ Error::Missing)) => Err(Status::aborted(error.to_string())),
        Ok(Err(error)) => Err(Status::failed_precondition(error.with_cause())),
        Err(panic) => Err(Status::failed_precondition(panic.to_string())),
    }
}
