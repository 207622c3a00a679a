//! A stand-in for socket forwarding, on SSH servers that refuse it.
//!
//! One `worker-svc relay` always waits on the tunnel's socket. When the worker connects, that
//! command's stdin and stdout become the connection, and another relay is started.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use gateway_ssh::{Duplex, Exec, SshConnection};
use tokio::io::AsyncReadExt;

use super::BoxConnection;
use crate::Error;

/// The connections that a box makes to a tunnel's socket, whether forwarded or relayed.
pub(super) type TunnelStreams = BoxStream<'static, Result<Box<dyn Duplex>, Error>>;

/// The relays of one tunnel.
pub(super) struct Relay {
    box_connection: Arc<BoxConnection>,
    ssh: Arc<SshConnection>,
    script: String,
    /// A relay that is listening, and has not been asked for its connection yet.
    listening: Option<Exec>,
}

impl Relay {
    /// Returns once the first relay is listening. `script` starts one.
    pub async fn open(
        box_connection: Arc<BoxConnection>,
        ssh: Arc<SshConnection>,
        script: String,
    ) -> Result<TunnelStreams, Error> {
        let mut relay = Self {
            box_connection,
            ssh,
            script,
            listening: None,
        };
        relay.listening = Some(relay.listen().await?);

        let streams = stream::try_unfold(relay, |mut relay| async move {
            let stream = relay.accept().await?;
            Ok(Some((stream, relay)))
        });
        Ok(streams.boxed())
    }

    async fn accept(&mut self) -> Result<Box<dyn Duplex>, Error> {
        let mut exec = match self.listening.take() {
            Some(exec) => exec,
            None => self.listen().await?,
        };
        read_signal(&mut exec).await?;
        Ok(Box::new(exec))
    }

    /// Starts a relay, and waits until it is listening.
    async fn listen(&mut self) -> Result<Exec, Error> {
        let links = self.box_connection.links()?;
        let mut exec = links.exec_on(&self.ssh, &self.script).await?;
        links
            .await_worker(&self.ssh, read_signal(&mut exec))
            .await??;
        Ok(exec)
    }
}

/// Reads the byte that a relay prints when it is listening, and again when it has a connection.
async fn read_signal(exec: &mut Exec) -> Result<(), Error> {
    match exec.read_u8().await {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::Ssh(exec.explain(error))),
    }
}
