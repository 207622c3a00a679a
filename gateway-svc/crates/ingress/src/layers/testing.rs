//! Mock services and requests, for testing one layer at a time.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use gateway_config::gateway::Limits;
use gateway_session::credentials::{Credential, Credentials, WorkerBinding};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use outrigger_protocol::credit::STREAM_HEADER;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, body::Body};
use tower::{Layer, service_fn};

use super::middleware::{Middleware, Next, Request, Response, Stack, layer};
use crate::{allowlist::V1, peer::Peer};

/// The credit window of a test box's streams, in bytes.
pub const WINDOW: u64 = 1000;

/// One box, with an admitted credential.
pub struct TestBox {
    pub peer: Arc<Peer>,
    pub credentials: Arc<Credentials>,
    pub credential: Arc<Credential>,
    secret: String,
}

impl TestBox {
    pub fn new() -> Self {
        Self::with(Limits::default())
    }

    pub fn with(limits: Limits) -> Self {
        let credentials = Arc::new(Credentials::new(Duration::from_mins(15)));
        let binding = WorkerBinding::example();
        let secret = credentials.mint(binding.clone());
        let credential = credentials.check(binding.environment, &secret).unwrap();
        credential.admit(WINDOW);
        Self {
            peer: Peer::new(binding.environment, &limits),
            credentials,
            credential,
            secret,
        }
    }

    /// A request as the outer layers would pass it on, and the way to feed its body.
    pub fn request(&self, method: &str) -> (Request, mpsc::Sender<Result<Bytes, Status>>) {
        let rpc = V1
            .iter()
            .find(|rpc| rpc.path.ends_with(&format!("/{method}")))
            .unwrap();
        let (input, body) = mpsc::channel(1000);
        let frames = ReceiverStream::new(body).map_ok(Frame::data);
        let request = http::Request::post(rpc.path)
            .header("authorization", format!("Bearer {}", self.secret))
            .header(STREAM_HEADER, 1)
            .extension(self.peer.clone())
            .extension(self.credential.clone())
            .extension(rpc)
            .body(Body::new(StreamBody::new(frames)))
            .unwrap();
        (request, input)
    }

    /// Makes a call whose body is these chunks. Gives the frames that came back, and the status.
    pub async fn exchange(
        &self,
        service: &Stack,
        method: &str,
        chunks: Vec<Bytes>,
    ) -> (Vec<Bytes>, Status) {
        let (request, input) = self.request(method);
        for chunk in chunks {
            input.try_send(Ok(chunk)).unwrap();
        }
        drop(input);
        read(call(service, request).await).await
    }

    /// The code that a call with these chunks ends with.
    pub async fn code_after(&self, service: &Stack, method: &str, chunks: Vec<Bytes>) -> Code {
        let (_, status) = self.exchange(service, method, chunks).await;
        status.code()
    }

    /// The status of a call with one empty message.
    pub async fn outcome(&self, service: &Stack, method: &str) -> Status {
        self.exchange(service, method, vec![framed(&[])]).await.1
    }
}

/// A stack of just one layer.
pub(super) fn wrap(middleware: impl Middleware, inner: Stack) -> Stack {
    layer(middleware).layer(inner)
}

pub async fn call(service: &Stack, request: Request) -> Response {
    Next(service.clone()).call(request).await
}

/// Makes a call, and reads its response to the end.
pub async fn status_of(service: &Stack, request: Request) -> Status {
    finish(call(service, request).await).await
}

/// Reads a response to its end.
pub async fn finish(response: Response) -> Status {
    read(response).await.1
}

async fn read(response: Response) -> (Vec<Bytes>, Status) {
    let (head, mut body) = response.into_parts();
    let mut frames = Vec::new();
    let mut headers = head.headers;
    while !headers.contains_key(Status::GRPC_STATUS) {
        match body.frame().await.unwrap().unwrap().into_data() {
            Ok(data) => frames.push(data),
            Err(trailers) => headers = trailers.into_trailers().unwrap(),
        }
    }
    (frames, Status::from_header_map(&headers).unwrap())
}

/// A service that sends each frame back. As tonic does, it puts an error from the request's body
/// into the trailers.
pub fn echo() -> Stack {
    Stack::new(service_fn(|request: Request| async {
        let frames =
            BodyStream::new(request.into_body()).chain(stream::iter([Err(Status::ok(""))]));
        let frames = frames.or_else(|status| async move {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers)?;
            Ok::<_, Status>(Frame::trailers(trailers))
        });
        Ok(Response::new(Body::new(StreamBody::new(frames))))
    }))
}

/// A service that ends every call at once with `code`.
pub fn refusing(code: Code) -> Stack {
    Stack::new(service_fn(move |_| async move {
        Ok(Status::new(code, "refused").into_http())
    }))
}

/// A service that never answers.
pub fn silent() -> Stack {
    Stack::new(service_fn(|_| std::future::pending()))
}

/// A message with its gRPC header.
pub fn framed(message: &[u8]) -> Bytes {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message]
        .concat()
        .into()
}
