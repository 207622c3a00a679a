//! One TCP connection through the Gateway, under credit in both directions. It ends with its link.

use std::{future::pending, sync::Arc, time::Duration};

use outrigger_protocol::{
    credit::{Inflow, MAX_CHUNK_BYTES, Outflow, cost},
    worker::{
        ConnectRequest, ConnectResponse, Destination, connect_request::Frame,
        egress_service_client::EgressServiceClient,
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::timeout,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::io::ReaderStream;
use tonic::{Status, Streaming};

use crate::run::{current_link::CurrentLink, link::AdmittedLink};

/// Outlasts a short break or a busy spell, and the Gateway's own deadline for dialling.
const OPEN_DEADLINE: Duration = Duration::from_mins(1);

/// A connection that the Gateway has made to a host.
pub struct EgressTunnel {
    link: Arc<AdmittedLink>,
    to_host: TunnelSender,
    from_host: TunnelReceiver,
}

impl EgressTunnel {
    pub async fn open(
        current_link: &CurrentLink,
        destination: Destination,
    ) -> Result<Self, Status> {
        let opening = current_link.call_with_retry(|link| Self::open_on(link, destination.clone()));
        match timeout(OPEN_DEADLINE, opening).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Status::deadline_exceeded(
                "the Gateway is busy or out of reach; try again",
            )),
        }
    }

    async fn open_on(link: Arc<AdmittedLink>, destination: Destination) -> Result<Self, Status> {
        let (frames, outgoing) = mpsc::channel(1);
        let stream = link.open_stream(ReceiverStream::new(outgoing));
        let mut to_host = TunnelSender {
            frames,
            outflow: stream.outflow,
        };
        to_host.send(Frame::Open(destination)).await;

        let mut client = EgressServiceClient::new(link.egress_channel().await?);
        let from_host = TunnelReceiver {
            responses: client.connect(stream.request).await?.into_inner(),
            inflow: stream.inflow,
        };
        Ok(Self {
            link,
            to_host,
            from_host,
        })
    }

    /// Copies both ways until the host has finished, or either side fails. Returns whether the
    /// client got all that the host sent.
    pub async fn relay(self, client: impl AsyncRead + AsyncWrite) -> bool {
        let (reader, writer) = tokio::io::split(client);
        let sending = async {
            if self.to_host.copy_from(reader).await.is_ok() {
                // A client that has finished sending still waits for the host's answer.
                pending::<()>().await;
            }
        };
        tokio::select! {
            () = sending => false,
            copied = self.from_host.copy_to(writer) => copied.is_ok(),
            () = self.link.ended.cancelled() => false,
        }
    }
}

/// The direction to the host. Dropping it tells the host that no more will come.
struct TunnelSender {
    frames: mpsc::Sender<ConnectRequest>,
    outflow: Outflow,
}

impl TunnelSender {
    async fn copy_from(mut self, reader: impl AsyncRead + Unpin) -> std::io::Result<()> {
        let mut chunks = ReaderStream::with_capacity(reader, MAX_CHUNK_BYTES);
        while let Some(mut chunk) = chunks.try_next().await? {
            // The reader's buffer can grow past the capacity that it was asked for.
            while !chunk.is_empty() {
                let data = chunk.split_to(chunk.len().min(MAX_CHUNK_BYTES));
                self.send(Frame::Data(data)).await;
            }
        }
        Ok(())
    }

    /// A failure is ignored here, because a broken stream also fails the other direction.
    async fn send(&mut self, frame: Frame) {
        let request = ConnectRequest { frame: Some(frame) };
        self.outflow.spend(cost(&request)).await;
        self.frames.send(request).await.ok();
    }
}

/// The direction from the host.
struct TunnelReceiver {
    responses: Streaming<ConnectResponse>,
    inflow: Inflow,
}

impl TunnelReceiver {
    async fn copy_to(mut self, mut writer: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
        while let Some(response) = self.responses.message().await? {
            writer.write_all(&response.data).await?;
            self.inflow.consume(cost(&response));
        }
        writer.shutdown().await?;
        Ok(())
    }
}
