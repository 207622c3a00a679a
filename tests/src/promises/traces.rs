//! An OTLP collector that keeps the bytes of every export, to be searched for secrets.

use std::{convert::Infallible, sync::Arc};

use outrigger_protocol::transport;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, body::Body};

use crate::rig::Rig;

/// By default spans wait for five seconds, which is longer than most of a test's Gateways live.
const EXPORT_DELAY_MS: &str = "100";
/// A gRPC message of no length: a flag, and four bytes of length.
const EMPTY_MESSAGE: &[u8] = &[0; 5];

pub struct Collector {
    exported: Arc<Mutex<Vec<u8>>>,
    _serving: AbortOnDropHandle<()>,
}

impl Collector {
    /// Every Gateway of the rig that starts after this exports to it.
    pub fn start(rig: &Rig) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        rig.configure(&format!(
            "gateway.otlp_endpoint = 'http://{}'",
            listener.local_addr().expect("its address")
        ));
        rig.scratch
            .set_variable("OTEL_BSP_SCHEDULE_DELAY", EXPORT_DELAY_MS);
        let exported = Arc::<Mutex<Vec<u8>>>::default();
        let serving = tokio::spawn(serve(
            TcpListener::from_std(listener).expect("a runtime"),
            exported.clone(),
        ));
        Self {
            exported,
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    /// Protobuf stores strings as they are, so every name and value of a span can be found in this.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.exported.lock()).into()
    }
}

async fn serve(listener: TcpListener, exported: Arc<Mutex<Vec<u8>>>) {
    let service = tower::service_fn(move |request| receive(request, exported.clone()));
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(transport::serve(stream, service.clone()));
    }
}

async fn receive(
    request: http::Request<Body>,
    exported: Arc<Mutex<Vec<u8>>>,
) -> Result<http::Response<Body>, Infallible> {
    // A Gateway may be killed in the middle of an export.
    if let Ok(export) =
        axum::body::to_bytes(axum::body::Body::new(request.into_body()), usize::MAX).await
    {
        exported.lock().extend_from_slice(&export);
    }
    let response = Status::ok("").into_http::<()>();
    Ok(response.map(|()| Body::new(axum::body::Body::from(EMPTY_MESSAGE))))
}
