//! The box's end: the gRPC service over one workspace. It trusts the Gateway.
//!
//! Calls run one at a time on a blocking thread, also across processes: a server whose connection was cut may not know
//! it yet, so a newer server that finds it in the middle of a call ends it.

mod scan;
mod write;

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{StreamExt, stream::BoxStream};
use outrigger_protocol::workspace::{
    FetchRequest, Frame, Rules, ScanRequest, ScanResponse, WriteRequest, WriteResponse,
    workspace_service_server::{WorkspaceService, WorkspaceServiceServer},
    write_request::Part,
};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{runtime::Handle, sync::mpsc, task::JoinHandle};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub use self::scan::MAX_TIPS;
use crate::{
    At, Content, Error, Leftovers, NameCache, Result, Root, Snapshot, Store,
    chunk::Located,
    frame,
    git::{Index, Repository},
    table::Table,
};

/// Room to name every piece or every path of the largest workspace.
const MAX_REQUEST: usize = 1 << 30;
/// Frames that wait for the wire.
const QUEUED_FRAMES: usize = 2;

pub struct Server(Arc<Mutex<Workspace>>);

/// What lasts from one call to the next.
struct Workspace {
    root: PathBuf,
    state: PathBuf,
    /// The program that git runs as the LFS filter.
    program: PathBuf,
    rules: Rules,
    repositories: Vec<Repository>,
    /// Loaded by the first scan.
    seen: Option<Snapshot>,
    names: NameCache,
    leftovers: Leftovers,
    /// What the last scan named besides working files: its indexes, packs and LFS objects.
    indexes: Vec<Index>,
    outgoing: Located,
}

/// What one call has open.
struct Call {
    root: Root,
    /// Pieces on their way in or out.
    spool: Store,
    _lock: File,
}

impl Server {
    /// Serves the workspace at `root`, and keeps its own files in a folder under `state`.
    pub fn service(root: &Path, state: &Path, program: &Path) -> WorkspaceServiceServer<Self> {
        let state = state.join("transfer");
        let workspace = Workspace {
            root: root.into(),
            leftovers: Leftovers::load(state.join("leftovers")),
            state,
            program: program.into(),
            rules: Rules::default(),
            repositories: Vec::new(),
            seen: None,
            names: NameCache::default(),
            indexes: Vec::new(),
            outgoing: Located::default(),
        };
        WorkspaceServiceServer::new(Self(Arc::new(Mutex::new(workspace))))
            .max_decoding_message_size(MAX_REQUEST)
    }

    fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Workspace, &Call) -> Result<T> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let workspace = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let mut workspace = workspace.lock();
            let call = workspace.begin()?;
            let result = work(&mut workspace, &call);
            let cache = workspace.cache_file();
            // The cache only saves time, and a full disk must not keep work from leaving the box.
            workspace.seen.as_mut().map(|seen| seen.save(&cache));
            result
        })
    }
}

#[tonic::async_trait]
impl WorkspaceService for Server {
    type FetchStream = BoxStream<'static, Result<Frame, Status>>;

    async fn scan(&self, request: Request<ScanRequest>) -> Result<Response<ScanResponse>, Status> {
        finish(self.start(|workspace, call| workspace.scan(call, request.into_inner())))
            .await
            .map(Response::new)
    }

    async fn fetch(
        &self,
        request: Request<FetchRequest>,
    ) -> Result<Response<Self::FetchStream>, Status> {
        let (sender, frames) = mpsc::channel(QUEUED_FRAMES);
        let work = self.start(move |workspace, call| {
            let emit =
                frame::tightening(|frame| sender.blocking_send(Ok(frame)).or(Err(Error::Stopped)));
            workspace.fetch(call, &request.get_ref().pieces, &emit)
        });
        let failure = futures_util::stream::once(finish(work))
            .filter_map(async |result| result.err().map(Err));
        Ok(Response::new(
            ReceiverStream::new(frames).chain(failure).boxed(),
        ))
    }

    async fn write(
        &self,
        request: Request<Streaming<WriteRequest>>,
    ) -> Result<Response<WriteResponse>, Status> {
        let mut parts = request.into_inner();
        let runtime = Handle::current();
        let Some(WriteRequest {
            part: Some(Part::Plan(plan)),
        }) = parts.message().await?
        else {
            return Err(Status::invalid_argument("a write starts with its plan"));
        };
        let frames = std::iter::from_fn(move || match runtime.block_on(parts.message()) {
            Ok(Some(WriteRequest {
                part: Some(Part::Frame(frame)),
            })) => Some(frame),
            _ => None,
        });
        finish(self.start(move |workspace, call| workspace.write(call, &plan, frames))).await?;
        Ok(Response::new(WriteResponse {}))
    }
}

impl Workspace {
    fn begin(&self) -> Result<Call> {
        if !self.root.exists() {
            fs::remove_file(self.lineage_file()).ok();
        }
        [&self.root, &self.state]
            .into_iter()
            .try_for_each(|folder| fs::create_dir_all(folder).at("create", folder))?;
        let path = self.state.join("lock");
        let mut lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .at("open", &path)?;
        if lock.try_lock().is_err() {
            let mut holder = [0; 4];
            let holder = lock
                .read_exact(&mut holder)
                .ok()
                .and_then(|()| Pid::from_raw(i32::from_le_bytes(holder)));
            holder
                .filter(|&pid| pid != rustix::process::getpid())
                .map(|pid| kill_process(pid, Signal::KILL));
            lock.lock().at("lock", &path)?;
        }
        std::io::Seek::rewind(&mut lock)
            .and_then(|()| lock.write_all(&std::process::id().to_le_bytes()))
            .ok();
        Ok(Call {
            root: Root::open(&self.root)?,
            spool: Store::open(&self.state.join("spool"))?,
            _lock: lock,
        })
    }

    /// The tables that the last scan named.
    fn tables(&self) -> Vec<Table> {
        self.indexes
            .iter()
            .map(Index::table)
            .chain(self.seen.as_ref().map(|seen| seen.manifest.table()))
            .cloned()
            .collect()
    }

    fn lineage_file(&self) -> PathBuf {
        self.state.join("lineage")
    }

    fn cache_file(&self) -> PathBuf {
        self.state.join("seen")
    }

    fn fetch(
        &self,
        call: &Call,
        pieces: &[u8],
        emit: &(dyn Fn(Frame) -> Result<()> + Sync),
    ) -> Result<()> {
        let wanted: Vec<_> = Content(pieces).pieces().collect();
        let set: std::collections::HashSet<_> = wanted.iter().collect();
        let files = self.seen.as_ref().map(|seen| {
            seen.manifest
                .locate(&self.root, |piece| set.contains(piece))
        });
        let source = [
            &files.unwrap_or_default() as &dyn crate::Source,
            &self.outgoing,
            &self.tables(),
        ];
        frame::ship(&wanted, &call.spool, &source, emit).map(drop)
    }
}

async fn finish<T>(work: JoinHandle<Result<T>>) -> Result<T, Status> {
    match work
        .await
        .map_err(|panic| Status::failed_precondition(panic.to_string()))?
    {
        Err(error @ Error::Missing) => Err(Status::aborted(error.to_string())),
        other => other.map_err(|error| Status::failed_precondition(describe(&error))),
    }
}

fn describe(error: &Error) -> String {
    std::error::Error::source(error)
        .map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
