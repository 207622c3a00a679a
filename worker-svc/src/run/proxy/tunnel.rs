//! One TCP connection through the Gateway, under credit in both directions. It ends with its link.

use std::{sync::Arc, time::Duration};

use outrigger_protocol::{
    credit::{Inflow, MAX_PIECE, Outflow, cost},
    worker::{
        ConnectRequest, ConnectResponse, Destination, connect_request::Frame,
        egress_service_client::EgressServiceClient,
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::io::ReaderStream;
use tonic::{Status, Streaming};

use crate::run::link::{Link, Links};

/// Outlasts a short break or a busy spell, and the Gateway's own deadline for dialling.
const OPEN_DEADLINE: Duration = Duration::from_mins(1);

pub struct Tunnel {
    link: Arc<Link>,
    up: mpsc::Sender<ConnectRequest>,
    down: Streaming<ConnectResponse>,
    outflow: Outflow,
    inflow: Inflow,
}

impl Tunnel {
    pub async fn open(links: &Links, destination: Destination) -> Result<Self, Status> {
        let open = &ConnectRequest {
            frame: Some(Frame::Open(destination)),
        };
        let opening = links.repeat(|link| async move {
            let (up, frames) = mpsc::channel(1);
            let (request, mut outflow, inflow) = link.stream(ReceiverStream::new(frames));
            outflow.spend(cost(open)).await;
            up.send(open.clone()).await.ok();
            let down = EgressServiceClient::new(link.egress_channel().await?)
                .connect(request)
                .await?
                .into_inner();
            Ok(Self {
                link,
                up,
                down,
                outflow,
                inflow,
            })
        });
        let outcome = tokio::time::timeout(OPEN_DEADLINE, opening).await;
        outcome.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(
                "the Gateway is busy or out of reach; try again",
            ))
        })
    }

    /// Copies both ways until the host has finished, or either side fails.
    pub async fn relay(self, client: impl AsyncRead + AsyncWrite) {
        let Self {
            link,
            up,
            mut down,
            mut outflow,
            mut inflow,
        } = self;
        let (reader, mut writer) = tokio::io::split(client);
        let sending = async {
            let mut pieces = ReaderStream::with_capacity(reader, MAX_PIECE);
            while let Some(mut piece) = pieces.try_next().await.ok()? {
                while !piece.is_empty() {
                    let frame = ConnectRequest {
                        frame: Some(Frame::Data(piece.split_to(piece.len().min(MAX_PIECE)))),
                    };
                    outflow.spend(cost(&frame)).await;
                    up.send(frame).await.ok();
                }
            }
            drop(up);
            std::future::pending::<Option<()>>().await
        };
        let receiving = async {
            while let Some(response) = down.message().await.ok()? {
                writer.write_all(&response.data).await.ok()?;
                inflow.consume(cost(&response));
            }
            writer.shutdown().await.ok()
        };
        tokio::select! {
            _ = sending => {}
            _ = receiving => {}
            () = link.ended.cancelled() => {}
        }
    }
}
