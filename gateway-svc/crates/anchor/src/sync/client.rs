//! The client of a box's workspace service. Whatever comes in is bounded and checked before it is
//! stored.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::StreamExt;
use gateway_domain::{Millis, environment::Loan};
use gateway_support::failpoint;
use outrigger_protocol::{
    transport::Channel,
    workspace::{
        FetchRequest, Frame, Plan, ScanRequest, ScanResponse, WriteRequest,
        workspace_service_client::WorkspaceServiceClient, write_request::Part,
    },
};
use outrigger_workspace::{ChunkId, ChunkList, ChunkStore, Error::Stopped, frame, path};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result, job::AnchorJob};

/// A scan's reply lists the chunks of its tables and packs. This is room for the largest workspace
/// twice over.
const MAX_REPLY_BYTES: usize = 32 << 20;
/// How many frames may wait for the wire.
const QUEUED_FRAMES: usize = 2;
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

/// A connection to `worker-svc workspace` on a box.
#[derive(Clone)]
pub struct WorkspaceClient {
    service: WorkspaceServiceClient<Channel>,
    pub(super) loan: Option<Arc<BoxLoan>>,
    /// The values that must not leave the box, by name.
    pub(super) secrets: HashMap<String, String>,
}

/// What a transfer must know of a box's loan.
pub(super) struct BoxLoan {
    /// The root of the user's checkout.
    pub checkout: PathBuf,
    /// The lent files and folders in the workspace.
    pub entries: Vec<Bytes>,
    /// When they were last found equal to the user's, in nanoseconds since 1970.
    pub lent_at: i64,
}

/// A scan that the box is working on. Dropping it aborts the call.
pub(super) struct PendingScan<F>(F);

/// Sends one frame to the box.
type SendFrame<'a> = &'a (dyn Fn(Frame) -> outrigger_workspace::Result<()> + Sync);

impl WorkspaceClient {
    /// Uses a channel whose other end is the workspace service.
    pub fn new(channel: Channel) -> Self {
        Self {
            service: WorkspaceServiceClient::new(channel)
                .max_decoding_message_size(MAX_REPLY_BYTES),
            loan: None,
            secrets: HashMap::new(),
        }
    }

    /// For a box that has borrowed files, which were last found equal to the user's at `lent_at`.
    pub fn with_loan(mut self, loan: &Loan, lent_at: Millis) -> Self {
        let entries = loan
            .workspace_entries()
            .map(|entry| Bytes::copy_from_slice(path::bytes(entry)));
        self.loan = Some(Arc::new(BoxLoan {
            checkout: loan.workspace.clone(),
            entries: entries.collect(),
            lent_at: lent_at.saturating_mul(NANOSECONDS_PER_MILLISECOND),
        }));
        self
    }

    /// For a box whose commands have secrets. No file or commit that holds one is collected.
    pub fn with_secrets(mut self, secrets: HashMap<String, String>) -> Self {
        self.secrets = secrets;
        self
    }

    /// Starts a scan of the box, which goes on while the caller does something else.
    pub(super) fn start_scan(
        &self,
        request: ScanRequest,
        job: &AnchorJob,
    ) -> PendingScan<impl Future<Output = Result<ScanResponse>> + use<>> {
        let mut client = self.service.clone();
        failpoint!("workspace.scan.before");
        job.count_wire_bytes(request.encoded_len());
        PendingScan(job.spawn(async move { Ok(client.scan(request).await?.into_inner()) }))
    }

    /// Has the box carry out a plan, with the frames that `ship` sends.
    pub(super) fn write(
        &self,
        plan: Plan,
        job: &AnchorJob,
        ship: impl FnOnce(SendFrame<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut client = self.service.clone();
        let (sender, frames) = mpsc::channel(QUEUED_FRAMES);
        let requests = tokio_stream::once(Part::Plan(plan))
            .chain(ReceiverStream::new(frames).map(Part::Frame))
            .map(|part| WriteRequest { part: Some(part) });

        failpoint!("workspace.write.before");
        let call_ended = CancellationToken::new();
        let end_guard = call_ended.clone().drop_guard();
        let reply = job.spawn(async move {
            let _end_guard = end_guard;
            Ok(client.write(requests).await?)
        });

        let shipped = ship(&frame::with_adaptive_compression(|frame| {
            queue_frame(frame, &sender, &call_ended, job)
        }));
        drop(sender);
        match (shipped, job.wait_for_box(reply)) {
            (Ok(()), Ok(_)) => {}
            // Shipping stops when the call fails, and then the call's error is the cause.
            (Ok(()) | Err(Error::Engine(Stopped)), Err(error)) | (Err(error), _) => {
                return Err(error);
            }
        }
        failpoint!("workspace.write.after");
        Ok(())
    }

    /// Stores the wanted chunks. What arrives stays, so a repeat after a break asks only for the
    /// rest.
    pub(super) fn fetch(
        &self,
        content: &ChunkStore,
        wanted: &[ChunkId],
        job: &AnchorJob,
    ) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let chunk_list: Bytes = wanted.iter().flat_map(|chunk| chunk.0).collect();
        let asked: HashSet<&ChunkId> = wanted.iter().collect();
        // A box may repeat a chunk in two frames, but not without end.
        let mut allowance = 2 * weight(&chunk_list);

        let mut client = self.service.clone();
        failpoint!("workspace.fetch.before");
        job.count_wire_bytes(chunk_list.len());
        let request = FetchRequest { pieces: chunk_list };
        let mut frames = job.wait_for_box(client.fetch(request))?.into_inner();

        while let Some(frame) = job.wait_for_box(frames.message())? {
            let chunks = ChunkList(&frame.pieces);
            let size = chunks.size();
            let frame_weight = weight(&frame.pieces);
            if frame_weight > allowance || !chunks.ids().all(|chunk| asked.contains(&chunk)) {
                return Err(Error::misbehaving("content that was not asked for"));
            }
            allowance -= frame_weight;
            frame::verify(&frame)
                .map_err(|_| Error::misbehaving("content that does not match its hashes"))?;

            job.count_wire_bytes(frame.encoded_len());
            content.append(frame)?;
            job.advance(size)?;
        }
        failpoint!("workspace.fetch.after");

        if wanted.iter().all(|chunk| content.has(chunk)) {
            Ok(())
        } else {
            Err(outrigger_workspace::Error::Missing.into())
        }
    }
}

impl<F: Future<Output = Result<ScanResponse>>> PendingScan<F> {
    pub fn wait(self, job: &AnchorJob) -> Result<ScanResponse> {
        let report = job.wait_for_box(self.0)?;
        failpoint!("workspace.scan.after");
        job.count_wire_bytes(report.encoded_len());
        Ok(report)
    }
}

/// Waits for room on the wire. It fails once the call has ended or the caller has gone.
fn queue_frame(
    frame: Frame,
    sender: &mpsc::Sender<Frame>,
    call_ended: &CancellationToken,
    job: &AnchorJob,
) -> outrigger_workspace::Result<()> {
    let size = ChunkList(&frame.pieces).size();
    job.count_wire_bytes(frame.encoded_len());
    let queued = async {
        match call_ended.run_until_cancelled(sender.send(frame)).await {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) | None => Err(Stopped),
        }
    };
    job.wait_for_box(queued).map_err(|_| Stopped)?;
    job.advance(size)
}

/// What a list of chunks costs to store: their bytes, and twice the list, so that empty chunks
/// count.
fn weight(chunk_list: &[u8]) -> u64 {
    ChunkList(chunk_list).size() + 2 * chunk_list.len() as u64
}
