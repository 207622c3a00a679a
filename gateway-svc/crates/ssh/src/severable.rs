//! A stream that can be cut from outside.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

/// A stream whose reads and writes fail once its token is cancelled, and which cancels the token
/// when it is dropped.
///
/// It exists because russh cannot end a session that is blocked on a dead link, nor a writer that
/// is waiting for its window.
pub struct Severable<T> {
    inner: T,
    severed: Pin<Box<WaitForCancellationFutureOwned>>,
    _on_drop: DropGuard,
}

impl<T: Unpin> Severable<T> {
    pub fn new(inner: T, token: CancellationToken) -> Self {
        Self {
            inner,
            severed: Box::pin(token.clone().cancelled_owned()),
            _on_drop: token.drop_guard(),
        }
    }

    /// The inner stream, or an error once the token is cancelled. Polling the token also makes its
    /// cancellation wake a task that is blocked on the stream.
    fn unless_severed(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut T>> {
        match self.severed.as_mut().poll(cx) {
            Poll::Ready(()) => Err(io::Error::new(
                io::ErrorKind::BrokenPipe,
                "the SSH stream is closed",
            )),
            Poll::Pending => Ok(Pin::new(&mut self.inner)),
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Severable<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.unless_severed(cx)?.poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Severable<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        // A russh channel calls an empty write an error.
        if buf.is_empty() {
            Poll::Ready(Ok(0))
        } else {
            self.unless_severed(cx)?.poll_write(cx, buf)
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    /// Shutting down always succeeds, so that russh goes on to report why the session ended.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Ok(inner) = self.unless_severed(cx) {
            ready!(inner.poll_shutdown(cx)).ok();
        }
        Poll::Ready(Ok(()))
    }
}
