//! The pipes of a server that runs as a process.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, ReadBuf},
    net::unix::pipe,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Connector, MAX_MESSAGE_BYTES, error::masked};

/// A server that writes more than this from one request to the next is flooding.
const MAX_BYTES_PER_REQUEST: usize = 2 * MAX_MESSAGE_BYTES;
/// How much of the end of its standard error is quoted, to say why it failed.
const QUOTED_BYTES: usize = 1000;
/// More is kept, so that even the longest secret that reaches into the quote is there whole.
const TAIL_BYTES: usize = 32 << 10;
/// How long the last words of a server that has failed are waited for.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(200);
/// Standard error is read in parts of this size. After a full one, a pause slows a flood down.
const ERROR_PART_BYTES: usize = 16 << 10;
const FLOOD_PAUSE: Duration = Duration::from_millis(5);

/// A server that has just been started.
pub struct ServerProcess {
    /// Its standard input.
    pub input: pipe::Sender,
    /// Its standard output.
    pub output: pipe::Receiver,
    /// Its standard error.
    pub errors: pipe::Receiver,
    /// Dropping this ends the server, with all that it started.
    pub guard: Box<dyn Send + Sync>,
}

/// What is known of a running server beside its messages. Dropping it ends the server.
pub(crate) struct ProcessWatch {
    bytes_read: Arc<AtomicUsize>,
    error_tail: Arc<Mutex<Vec<u8>>>,
    reading_errors: AbortOnDropHandle<()>,
    connector: Arc<dyn Connector>,
    _guard: Box<dyn Send + Sync>,
}

/// A server's standard output, which fails once the server floods it.
pub(crate) struct MeteredOutput {
    pipe: pipe::Receiver,
    bytes_read: Arc<AtomicUsize>,
}

impl ServerProcess {
    pub(crate) fn watch(
        self,
        connector: Arc<dyn Connector>,
    ) -> (MeteredOutput, pipe::Sender, ProcessWatch) {
        let error_tail = Arc::<Mutex<Vec<u8>>>::default();
        let reading_errors = tokio::spawn(keep_tail(self.errors, error_tail.clone()));
        let watch = ProcessWatch {
            bytes_read: Arc::default(),
            error_tail,
            reading_errors: AbortOnDropHandle::new(reading_errors),
            connector,
            _guard: self.guard,
        };
        let output = MeteredOutput {
            pipe: self.output,
            bytes_read: watch.bytes_read.clone(),
        };
        (output, self.input, watch)
    }
}

impl ProcessWatch {
    /// Gives the server a new allowance of output.
    pub fn begin_request(&self) {
        self.bytes_read.store(0, Relaxed);
    }

    /// Why the server failed, as far as that can be seen from outside. `fallback` is what the
    /// protocol made of it.
    pub async fn explain(mut self, fallback: String) -> String {
        if self.bytes_read.load(Relaxed) > MAX_BYTES_PER_REQUEST {
            return format!(
                "it wrote over {} MiB without an answer",
                MAX_BYTES_PER_REQUEST >> 20
            );
        }
        let has_ended = timeout(LAST_WORDS_WAIT, &mut self.reading_errors)
            .await
            .is_ok();
        let cause = if has_ended { "it exited" } else { &fallback };
        let tail = masked(
            &String::from_utf8_lossy(&self.error_tail.lock()),
            &*self.connector,
        );
        let start = tail.ceil_char_boundary(tail.len().saturating_sub(QUOTED_BYTES));
        match tail[start..].trim() {
            "" => cause.into(),
            last_words => format!("{cause}, and its last output was:\n{last_words}"),
        }
    }
}

async fn keep_tail(mut errors: pipe::Receiver, tail: Arc<Mutex<Vec<u8>>>) {
    let mut part = vec![0; ERROR_PART_BYTES];
    while let Ok(length @ 1..) = errors.read(&mut part).await {
        append_to_tail(&mut tail.lock(), &part[..length]);
        if length == ERROR_PART_BYTES {
            sleep(FLOOD_PAUSE).await;
        }
    }
}

fn append_to_tail(tail: &mut Vec<u8>, part: &[u8]) {
    tail.extend(part);
    let excess = tail.len().saturating_sub(TAIL_BYTES);
    tail.drain(..excess);
}

impl AsyncRead for MeteredOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.bytes_read.load(Relaxed) > MAX_BYTES_PER_REQUEST {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.pipe).poll_read(context, buffer))?;
        self.bytes_read
            .fetch_add(buffer.filled().len() - filled_before, Relaxed);
        Poll::Ready(Ok(()))
    }
}
