//! The byte streams that SSH runs over.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::Path,
    pin::Pin,
    process::Stdio,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::{TcpStream, UnixStream},
    process::{Child, ChildStdin, ChildStdout, Command},
};
use tokio_util::{
    io::StreamReader,
    sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned},
    task::AbortOnDropHandle,
};

use super::{Duplex, Tail};

pub async fn tcp(host: &str, port: u16) -> io::Result<impl Duplex + use<>> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    let (reader, writer) = stream.into_split();
    Ok(tokio::io::join(
        QuickAck {
            reader,
            reads_left: QuickAck::READS,
        },
        writer,
    ))
}

/// Connects through the open folder, since the whole path may be too long for a socket address.
pub async fn unix(path: &Path) -> io::Result<UnixStream> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            let folder = File::open(folder)?;
            UnixStream::connect(
                Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
            )
            .await
        }
        connected => connected,
    }
}

/// Runs a proxy command. When its output ends, reading fails with what it said on stderr.
pub fn command(argv: &[String]) -> io::Result<impl Duplex + use<>> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut child = command
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    let pipes = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .zip(child.stderr.take());
    let ((stdin, stdout), mut stderr) = pipes.expect("all three are piped");
    let said = Arc::new(Mutex::new(Tail::default()));
    let listener = AbortOnDropHandle::new(tokio::spawn({
        let said = said.clone();
        async move {
            let mut buffer = [0; 512];
            while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
                said.lock().push(&buffer[..length]);
            }
        }
    }));
    Ok(tokio::io::join(
        StreamReader::new(Box::pin(
            Proxy {
                child,
                stdout,
                said,
                listener,
            }
            .output(),
        )),
        Input(stdin),
    ))
}

/// A proxy command's stdin. Writing after the command has ended is no error, so that reading can say why it did.
struct Input(ChildStdin);

impl AsyncWrite for Input {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0)
            .poll_write(cx, data)
            .map(|written| match written {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(data.len()),
                written => written,
            })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

struct Proxy {
    child: Child,
    stdout: ChildStdout,
    said: Arc<Mutex<Tail>>,
    listener: AbortOnDropHandle<()>,
}

impl Proxy {
    /// One SSH packet.
    const READ_BYTES: usize = 32 << 10;
    /// How long stderr may trail stdout. A grandchild can hold it open for ever.
    const LAST_WORDS: std::time::Duration = std::time::Duration::from_secs(1);

    fn output(self) -> impl Stream<Item = io::Result<bytes::Bytes>> + Send {
        stream::try_unfold(self, |mut proxy| async move {
            let mut buffer = bytes::BytesMut::with_capacity(Self::READ_BYTES);
            if proxy.stdout.read_buf(&mut buffer).await? > 0 {
                return Ok(Some((buffer.freeze(), proxy)));
            }
            tokio::time::timeout(Self::LAST_WORDS, &mut proxy.listener)
                .await
                .ok();
            Err(io::Error::other(format!(
                "the proxy command ended: {}",
                proxy.said.lock().text()
            )))
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(group) = self
            .child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

/// Acknowledges at once while a connection is young. Until it has run a command, sshd leaves Nagle's algorithm on,
/// and each delayed acknowledgement would stall it for 40 ms.
struct QuickAck {
    reader: tokio::net::tcp::OwnedReadHalf,
    reads_left: u8,
}

impl QuickAck {
    /// More than the handshake and a first command take.
    const READS: u8 = 64;
}

impl AsyncRead for QuickAck {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.reader).poll_read(cx, buf))?;
        if self.reads_left > 0 {
            self.reads_left -= 1;
            rustix::net::sockopt::set_tcp_quickack(self.reader.as_ref(), true).ok();
        }
        Poll::Ready(Ok(()))
    }
}

/// A stream that fails once its token is cancelled, and cancels the token when dropped.
///
/// russh has no way to end a session that is blocked on a dead link, nor a writer that waits for a window.
pub struct Severable<T> {
    inner: T,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    _on_drop: DropGuard,
}

impl<T: Unpin> Severable<T> {
    pub fn new(inner: T, token: CancellationToken) -> Self {
        Self {
            inner,
            cut: Box::pin(token.clone().cancelled_owned()),
            _on_drop: token.drop_guard(),
        }
    }

    fn whole(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut T>> {
        match self.cut.as_mut().poll(cx) {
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
        self.whole(cx)?.poll_read(cx, buf)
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
            self.whole(cx)?.poll_write(cx, buf)
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    /// Shutting a cut stream succeeds, so that russh goes on to report why the session ended.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.whole(cx)
            .map_or(Poll::Ready(()), |inner| inner.poll_shutdown(cx).map(drop))
            .map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_proxy_command_that_ends_before_it_is_written_to_still_says_why() {
        let script = "exec <&-; echo; echo the token has expired >&2";
        let mut proxy = command(&["sh", "-c", script].map(String::from)).unwrap();
        proxy.read_u8().await.unwrap();
        proxy.write_all(b"SSH-2.0").await.unwrap();
        assert!(
            proxy
                .read_u8()
                .await
                .unwrap_err()
                .to_string()
                .contains("the token has expired")
        );
    }
}
