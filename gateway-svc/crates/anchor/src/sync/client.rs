//! The client of a box's workspace service. Whatever comes in is bounded and checked before it is stored.

use std::{collections::HashSet, sync::atomic::Ordering::Relaxed};

use futures_util::StreamExt;
use outrigger_protocol::{
    transport::Channel,
    workspace::{
        FetchRequest, Frame, Plan, Rules, ScanRequest, ScanResponse, WriteRequest,
        workspace_service_client::WorkspaceServiceClient, write_request::Part,
    },
};
use outrigger_workspace::{Content, Error::Stopped, Manifest, Piece, Store, frame, piece::TABLES};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Error, Result, job::Job, lock::Locked};
use gateway_support::failpoint;

/// A scan's reply lists the pieces of its tables and packs; this is room for the largest workspace twice over.
const MAX_REPLY: usize = 32 << 20;
/// Frames that wait for the wire.
const QUEUED_FRAMES: usize = 2;
/// What a manifest or an index may take for each file of the limit, several times the usual, and at the least.
const TABLE_BYTES_PER_FILE: u64 = 512;
const MIN_TABLE_BYTES: u64 = 16 << 20;
/// A box lists files and folders up to the limit each, and may still have as many from before.
const ROWS_PER_FILE: u64 = 4;

/// A connection to `worker-svc workspace`.
#[derive(Clone)]
pub struct Remote(WorkspaceServiceClient<Channel>);

impl Remote {
    pub fn new(channel: Channel) -> Self {
        Self(WorkspaceServiceClient::new(channel).max_decoding_message_size(MAX_REPLY))
    }

    /// Starts a scan of the box, which goes on while the caller does something else.
    pub(super) fn scan(
        &self,
        request: ScanRequest,
        job: &Job,
    ) -> impl FnOnce(&Job) -> Result<ScanResponse> + use<> {
        let mut client = self.0.clone();
        failpoint!("workspace.scan.before");
        job.moved.fetch_add(request.encoded_len() as u64, Relaxed);
        let reply = job.start(async move { Ok(client.scan(request).await?.into_inner()) });
        move |job| {
            let reply = job.wait(reply)?;
            failpoint!("workspace.scan.after");
            job.moved.fetch_add(reply.encoded_len() as u64, Relaxed);
            Ok(reply)
        }
    }

    /// Carries out a plan, with the frames that `ship` emits.
    pub(super) fn write(
        &self,
        plan: Plan,
        job: &Job,
        ship: impl FnOnce(&(dyn Fn(Frame) -> outrigger_workspace::Result<()> + Sync)) -> Result<()>,
    ) -> Result<()> {
        let mut client = self.0.clone();
        let (sender, frames) = mpsc::channel(QUEUED_FRAMES);
        let parts = tokio_stream::once(Part::Plan(plan))
            .chain(ReceiverStream::new(frames).map(Part::Frame));
        failpoint!("workspace.write.before");
        let ended = tokio_util::sync::CancellationToken::new();
        let guard = ended.clone().drop_guard();
        let reply = job.start(async move {
            let _guard = guard;
            Ok(client
                .write(parts.map(|part| WriteRequest { part: Some(part) }))
                .await?)
        });
        let shipped = ship(&frame::tightening(|frame| {
            let size = Content(&frame.pieces).size();
            job.moved.fetch_add(frame.encoded_len() as u64, Relaxed);
            let sent = async {
                ended
                    .run_until_cancelled(sender.send(frame))
                    .await
                    .and_then(Result::ok)
                    .ok_or(Stopped)
            };
            job.wait(sent).or(Err(Stopped))?;
            job.tick(size)
        }));
        drop(sender);
        match (shipped, job.wait(reply)) {
            // Sending stops when the call fails, and then the call's error is the cause.
            (Ok(()) | Err(Error::Engine(Stopped)), Err(error)) | (Err(error), _) => {
                return Err(error);
            }
            (Ok(()), Ok(_)) => {}
        }
        failpoint!("workspace.write.after");
        Ok(())
    }

    /// Stores the wanted pieces. What arrives stays, so a repeat after a break asks only for the rest.
    pub(super) fn fetch(&self, content: &Store, wanted: &[Piece], job: &Job) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let pieces: bytes::Bytes = wanted.iter().flat_map(|piece| piece.0).collect();
        // A box may repeat a piece in two frames, but not without end.
        let weigh = |list: &[u8]| Content(list).size() + 2 * list.len() as u64;
        let mut allowed = 2 * weigh(&pieces);
        let mut client = self.0.clone();
        let asked = wanted.iter().collect::<HashSet<_>>();
        failpoint!("workspace.fetch.before");
        job.moved.fetch_add(pieces.len() as u64, Relaxed);
        let mut frames = job
            .wait(client.fetch(FetchRequest { pieces }))?
            .into_inner();
        while let Some(frame) = job.wait(frames.message())? {
            let size = Content(&frame.pieces).size();
            let is_asked = Content(&frame.pieces)
                .pieces()
                .all(|piece| asked.contains(&piece));
            allowed = allowed
                .checked_sub(weigh(&frame.pieces))
                .filter(|_| is_asked)
                .ok_or(misbehaving("content that was not asked for"))?;
            frame::verify(&frame)
                .map_err(|_| misbehaving("content that does not match its hashes"))?;
            job.moved.fetch_add(frame.encoded_len() as u64, Relaxed);
            content.append(frame)?;
            job.tick(size)?;
        }
        failpoint!("workspace.fetch.after");
        if wanted.iter().all(|piece| content.has(piece)) {
            Ok(())
        } else {
            Err(outrigger_workspace::Error::Missing.into())
        }
    }
}

impl Locked {
    pub fn scan(
        &mut self,
        remote: &Remote,
        request: ScanRequest,
        job: &Job,
    ) -> Result<ScanResponse> {
        self.while_unlocked(job, || remote.scan(request, job)(job))
    }

    /// Fetches what is new of a box's manifest and of the given indexes, and gives the manifest, unchecked as yet.
    pub fn fetch_tables<'a>(
        &mut self,
        remote: &Remote,
        manifest: &'a [u8],
        indexes: impl Iterator<Item = &'a [u8]>,
        job: &Job,
    ) -> Result<Manifest> {
        let Rules { max_files, .. } = self.setup.rules;
        let too_many = || misbehaving("a list of files that is far over sync.max_files");
        let manifest_content = Content(manifest);
        let indexes = indexes.map(Content).collect::<Vec<_>>();
        let sizes = [
            manifest_content.size(),
            indexes.iter().map(|index| index.size()).sum(),
        ];
        if sizes
            .iter()
            .any(|&size| size > (max_files * TABLE_BYTES_PER_FILE).max(MIN_TABLE_BYTES))
        {
            return Err(too_many());
        }
        let tables = || indexes.iter().chain([&manifest_content]);
        if !tables().all(|table| table.is_cut_by(TABLES)) {
            return Err(misbehaving("a malformed list of files"));
        }
        self.check_room(sizes.iter().sum())?;
        let content = self.content.clone();
        let wanted = frame::lacking(tables().flat_map(|table| table.pieces()), |piece| {
            content.has(piece)
        });
        if !wanted.is_empty() {
            self.while_unlocked(job, || remote.fetch(&content, &wanted, job))?;
        }
        match self.manifest(manifest) {
            Err(Error::Engine(outrigger_workspace::Error::Malformed(_))) => {
                Err(misbehaving("a malformed list of files"))
            }
            Ok(manifest) if manifest.table().len() as u64 > max_files * ROWS_PER_FILE => {
                Err(too_many())
            }
            other => other,
        }
    }
}

pub(super) fn misbehaving(what: &str) -> Error {
    Error::Misbehaving(what.into())
}

/// Repeats an attempt for as long as files change between its scan and their use. It is told if it is a repeat.
pub(super) fn until_steady<T>(mut attempt: impl FnMut(bool) -> Result<T>) -> Result<T> {
    /// From the second attempt on, a box copies changing files aside, so more are needed only if new ones keep changing.
    const ATTEMPTS: usize = 6;
    let mut results = (0..ATTEMPTS).map(|number| attempt(number > 0));
    results
        .find(|result| !result.as_ref().is_err_and(Error::is_stale))
        .unwrap_or(Err(Error::Busy))
}
