//! The sockets that SSH runs over.

use std::{
    io,
    path::Path,
    pin::Pin,
    task::{Context, Poll, ready},
};

use outrigger_os::net::{ShortSocketPath, acknowledge_at_once};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, UnixStream, tcp::OwnedReadHalf},
};

/// How many reads of a new TCP connection are acknowledged at once. The handshake and a first
/// command take fewer.
const QUICK_ACK_READS: u8 = 64;

/// A two-way byte stream.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Connects over TCP, with no delay on small writes.
pub async fn tcp(host: &str, port: u16) -> io::Result<impl Duplex + use<>> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;

    let (reader, writer) = stream.into_split();
    let reader = QuickAck {
        reader,
        reads_left: QUICK_ACK_READS,
    };
    Ok(tokio::io::join(reader, writer))
}

/// Connects to a Unix socket, even if its path is too long for a socket address.
pub async fn unix(path: &Path) -> io::Result<UnixStream> {
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            let short_path = ShortSocketPath::new(path)?;
            UnixStream::connect(short_path.as_path()).await
        }
        connected => connected,
    }
}

/// A reader that acknowledges at once while its connection is young.
///
/// Until sshd has run a command, it leaves Nagle's algorithm on, so each delayed acknowledgement
/// would stall it for 40 ms.
struct QuickAck {
    reader: OwnedReadHalf,
    reads_left: u8,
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
            acknowledge_at_once(self.reader.as_ref()).ok();
        }
        Poll::Ready(Ok(()))
    }
}
