//! A proxy command: a local program whose stdin and stdout carry the SSH connection.

use std::{
    io,
    pin::Pin,
    process::Stdio,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};
use tokio_util::{io::StreamReader, task::AbortOnDropHandle};

use crate::{stderr::StderrTail, transport::Duplex};

/// The size of one SSH packet.
const READ_BYTES: usize = 32 << 10;
/// How long to wait for the rest of stderr once stdout has ended. The wait is bounded because a
/// grandchild can hold stderr open for ever.
const STDERR_GRACE: Duration = Duration::from_secs(1);

/// Starts a proxy command. When its output ends, reading fails with what it wrote to stderr.
/// Dropping the stream kills the command's process group.
pub fn spawn(argv: &[String]) -> io::Result<impl Duplex + use<>> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut child = Command::new(program)
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    let stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    let stderr = child.stderr.take().expect("stderr is piped");

    let stderr_tail = Arc::new(Mutex::new(StderrTail::default()));
    let stderr_task = tokio::spawn(collect_stderr(stderr, stderr_tail.clone()));
    let process = ProxyProcess {
        child,
        stdout,
        stderr_tail,
        stderr_task: AbortOnDropHandle::new(stderr_task),
    };

    let reader = StreamReader::new(Box::pin(process.into_output()));
    Ok(tokio::io::join(reader, ProxyStdin(stdin)))
}

async fn collect_stderr(mut stderr: ChildStderr, tail: Arc<Mutex<StderrTail>>) {
    let mut buffer = [0; 512];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        tail.lock().push(&buffer[..length]);
    }
}

/// A running proxy command, with the pipes that we read.
struct ProxyProcess {
    child: Child,
    stdout: ChildStdout,
    stderr_tail: Arc<Mutex<StderrTail>>,
    stderr_task: AbortOnDropHandle<()>,
}

impl ProxyProcess {
    /// The command's stdout. The stream always ends with an error, which quotes stderr.
    fn into_output(self) -> impl Stream<Item = io::Result<Bytes>> + Send {
        stream::try_unfold(self, |mut process| async move {
            let bytes = process.read().await?;
            Ok(Some((bytes, process)))
        })
    }

    async fn read(&mut self) -> io::Result<Bytes> {
        let mut buffer = BytesMut::with_capacity(READ_BYTES);
        if self.stdout.read_buf(&mut buffer).await? > 0 {
            return Ok(buffer.freeze());
        }

        tokio::time::timeout(STDERR_GRACE, &mut self.stderr_task)
            .await
            .ok();
        let stderr = self.stderr_tail.lock().text();
        Err(io::Error::other(format!(
            "the proxy command ended: {stderr}"
        )))
    }
}

impl Drop for ProxyProcess {
    fn drop(&mut self) {
        if let Some(id) = self.child.id()
            && let Some(group) = Pid::from_raw(id.cast_signed())
        {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

/// A proxy command's stdin. A write after the command has ended appears to succeed, so that the
/// next read can report why it ended.
struct ProxyStdin(ChildStdin);

impl AsyncWrite for ProxyStdin {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        match ready!(Pin::new(&mut self.0).poll_write(cx, data)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Poll::Ready(Ok(data.len())),
            written => Poll::Ready(written),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_proxy_command_that_ends_before_it_is_written_to_still_says_why() {
        let script = "exec <&-; echo; echo the token has expired >&2";
        let mut proxy = spawn(&["sh", "-c", script].map(String::from)).unwrap();
        proxy.read_u8().await.unwrap();
        proxy.write_all(b"SSH-2.0").await.unwrap();

        let error = proxy.read_u8().await.unwrap_err();
        assert!(error.to_string().contains("the token has expired"));
    }
}
