//! Copies the bytes of an open egress connection between the box and the host.

use bytes::BytesMut;
use gateway_domain::audit::Audit;
use outrigger_protocol::{
    credit::{MAX_CHUNK_BYTES, Outflow, cost},
    worker::{ConnectRequest, ConnectResponse, connect_request::Frame},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::mpsc,
};
use tonic::{Status, Streaming};

use crate::egress_pool::EgressPermit;

/// Both ends of an egress connection.
pub struct EgressRelay {
    pub host: TcpStream,
    pub from_box: Streaming<ConnectRequest>,
    pub to_box: mpsc::Sender<ConnectResponse>,
    /// The credit for what goes to the box.
    pub outflow: Outflow,
}

impl EgressRelay {
    /// Copies both ways until the host has finished, or either side fails. The byte counts in `row`
    /// are right even if this future is dropped.
    pub async fn run(mut self, permit: &EgressPermit, row: &mut Audit) -> Result<(), Status> {
        let (from_host, to_host) = self.host.split();
        let upload = async {
            copy_to_host(&mut self.from_box, to_host, permit, &mut row.bytes_out).await?;
            // The box has finished sending, but the host may still be answering.
            std::future::pending().await
        };
        let download = copy_to_box(
            from_host,
            &self.to_box,
            &mut self.outflow,
            permit,
            &mut row.bytes_in,
        );

        tokio::select! {
            outcome = upload => outcome,
            outcome = download => outcome,
        }
    }
}

async fn copy_to_host(
    from_box: &mut Streaming<ConnectRequest>,
    mut to_host: WriteHalf<'_>,
    permit: &EgressPermit,
    total_bytes: &mut u64,
) -> Result<(), Status> {
    while let Some(request) = from_box.message().await? {
        let Some(Frame::Data(data)) = request.frame else {
            return Err(Status::invalid_argument("only data may follow `open`"));
        };
        *total_bytes += data.len() as u64;
        permit.mark_used();

        // A failed write is no error, because a host that stops reading may still have an answer.
        if to_host.write_all(&data).await.is_err() {
            break;
        }
    }
    to_host.shutdown().await.ok();
    Ok(())
}

async fn copy_to_box(
    mut from_host: ReadHalf<'_>,
    to_box: &mpsc::Sender<ConnectResponse>,
    outflow: &mut Outflow,
    permit: &EgressPermit,
    total_bytes: &mut u64,
) -> Result<(), Status> {
    // The first response is empty, and tells the box that the connection is open.
    let mut buffer = BytesMut::new();
    loop {
        let response = ConnectResponse {
            data: buffer.split().freeze(),
        };
        outflow.spend(cost(&response)).await;
        to_box.send(response).await.ok();

        buffer.reserve(MAX_CHUNK_BYTES);
        let mut next_chunk = (&mut from_host).take(MAX_CHUNK_BYTES as u64);
        let length = next_chunk.read_buf(&mut buffer).await.map_err(|error| {
            Status::cancelled(format!("the host broke the connection: {error}"))
        })?;
        if length == 0 {
            return Ok(());
        }
        *total_bytes += length as u64;
        permit.mark_used();
    }
}
