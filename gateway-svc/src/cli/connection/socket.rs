//! Single attempts to reach whatever listens on a home's control socket.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use gateway_config::home::Home;
use outrigger_os::net::ShortSocketPath;
use outrigger_protocol::{
    control::{Gateway, GetGatewayRequest},
    reconnect::Backoff,
    transport::{self, Channel},
};
use tokio::{net::UnixStream, time::timeout};
use tonic::{Code, Status};

use super::client;
use crate::cli::error::{Error, Result};

/// A call can fail this long before its connection is seen to have closed.
const CLOSE_LAG: Duration = Duration::from_millis(100);

/// The waits between attempts, while one Gateway stops or another starts.
pub fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(5), Duration::from_millis(200))
}

/// Connects to the home's Gateway. `None` when nothing listens.
pub async fn dial(home: &Home) -> Result<Option<Channel>> {
    let socket = home.control_socket();
    match connect(&socket).await {
        Ok(stream) => Ok(transport::dial(stream).await.ok()),
        Err(error) if means_no_listener(&error) => Ok(None),
        Err(source) => Err(Error::Connect { socket, source }),
    }
}

async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let short_path = ShortSocketPath::new(socket)?;
    UnixStream::connect(short_path.as_path()).await
}

fn means_no_listener(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::WouldBlock
    )
}

/// Asks the Gateway what it is. `None` when it went away instead of answering.
pub async fn describe_gateway(channel: &Channel) -> Option<Gateway> {
    let mut client = client::gateway(channel.clone());
    let response = client.get_gateway(GetGatewayRequest {}).await.ok()?;
    Some(response.into_inner())
}

/// Whether a call failed because its connection broke, and not because the Gateway answered
/// `UNAVAILABLE`. A broken channel is closed, so that the next call makes a new one.
pub async fn is_disconnect(channel: &Channel, status: &Status) -> bool {
    if status.code() != Code::Unavailable {
        return false;
    }
    let has_closed = timeout(CLOSE_LAG, channel.closed()).await.is_ok();
    if has_closed {
        channel.close();
    }
    has_closed
}
