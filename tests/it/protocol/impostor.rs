//! A test worker that says whatever the test likes. It takes the place of the real one on a box of the rig's own
//! sshd, so the Gateway greets it and gives it a real credential.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use outrigger_protocol::{
    admission,
    credit::STREAM_HEADER,
    delimited,
    ids::random_bytes,
    transport::{self, Channel},
    worker::{
        AdmitRequest, AdmitResponse, Append, Handover, Hello, InferRequest, InferResponse,
        InferResult, Order, Report, Resume, Scope, StartTurn, StreamKind, ToolOutcome, ToolResult,
        append, infer_response, inference_service_client::InferenceServiceClient, order, report,
        worker_service_client::WorkerServiceClient,
    },
};
use outrigger_tests::{
    model::{Step, script},
    rig::{Rig, Signal, Sshd, within},
};
use prost::Message;
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, Streaming, body::Body};
use tower::ServiceExt;

use super::box_of;

/// The profile whose boxes an impostor can take over.
pub const PROFILE: &str = "dev";

/// A serving rig with that profile. Its heartbeat deadline is long, so an impostor need send none.
pub async fn rig_with(config: &str) -> (Rig, Sshd) {
    let rig = Rig::new().await;
    let sshd = rig.static_ssh(PROFILE).await;
    rig.configure("timing.heartbeat_deadline = '10m'");
    rig.configure(config);
    rig.serve().await;
    (rig, sshd)
}

pub struct Impostor {
    pub key: SigningKey,
    pub handover: Handover,
    pub channel: Channel,
    build_hash: String,
    listener: UnixListener,
    streams: AtomicU64,
}

/// An open `Attach` stream.
pub struct Attached {
    pub reports: mpsc::Sender<Report>,
    pub orders: Streaming<Order>,
}

impl Impostor {
    /// Starts a session, replaces its worker, and attaches.
    pub async fn start(rig: &Rig, session: &str) -> (Self, Attached) {
        rig.run(
            session,
            &rig.plain_project(session),
            PROFILE,
            &script([Step::say("ready")]),
        )
        .await;
        let environment = box_of(rig, session).await;
        let mut workers = rig
            .workers()
            .into_iter()
            .filter(|worker| worker.args.iter().any(|arg| arg == "--detached"));
        let worker = workers
            .find(|worker| worker.args[3].contains(&environment))
            .unwrap();
        let state = File::open(&worker.args[3]).unwrap();
        let socket = format!("/proc/self/fd/{}/worker.sock", state.as_raw_fd());
        fs::remove_file(&socket).unwrap();
        let listener = UnixListener::bind(&socket).unwrap();
        worker.signal(Signal::KILL);

        let key = SigningKey::from_bytes(&random_bytes());
        let build_hash = worker.args.last().unwrap().clone();
        let (handover, channel) = be_greeted(&listener, &key, &build_hash).await;
        let impostor = Self {
            key,
            handover,
            channel,
            build_hash,
            listener,
            streams: AtomicU64::new(1),
        };
        let attached = impostor.enter().await;
        (impostor, attached)
    }

    /// Waits for the Gateway to reconnect, and gives the credential that this replaces.
    pub async fn next_handover(&mut self) -> String {
        let (handover, channel) = be_greeted(&self.listener, &self.key, &self.build_hash).await;
        self.channel = channel;
        std::mem::replace(&mut self.handover, handover).credential
    }

    pub async fn enter(&self) -> Attached {
        self.admit(self.application()).await.unwrap();
        let (reports, stream) = mpsc::channel(16);
        reports
            .send(Report {
                report: Some(report::Report::Resume(Resume::default())),
            })
            .await
            .unwrap();
        let orders = self
            .worker()
            .attach(self.request(ReceiverStream::new(stream)))
            .await
            .unwrap()
            .into_inner();
        Attached { reports, orders }
    }

    /// What an honest worker would send to `Admit`.
    pub fn application(&self) -> AdmitRequest {
        AdmitRequest {
            protocol_version: admission::PROTOCOL_VERSION,
            build_hash: self.build_hash.clone(),
            features: admission::features().map(Into::into).collect(),
            runtime: admission::runtime(),
            tools: [
                "exec",
                "process",
                "read",
                "write",
                "edit",
                "grep",
                "glob",
                "apply_patch",
                "plan",
            ]
            .map(Into::into)
            .into(),
            public_key: public(&self.key),
            signature: self
                .key
                .sign(&admission::challenge(&self.handover.credential))
                .to_vec()
                .into(),
            machine: None,
        }
    }

    pub async fn admit(&self, application: AdmitRequest) -> Result<AdmitResponse, Status> {
        self.worker()
            .admit(self.request(application))
            .await
            .map(tonic::Response::into_inner)
    }

    pub fn worker(&self) -> WorkerServiceClient<Channel> {
        WorkerServiceClient::new(self.channel.clone())
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        self.request_as(&self.handover.credential, message)
    }

    fn request_as<T>(&self, credential: &str, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(
            "authorization",
            format!("Bearer {credential}").parse().unwrap(),
        );
        request.metadata_mut().insert(
            STREAM_HEADER,
            self.streams.fetch_add(1, Ordering::Relaxed).into(),
        );
        request
    }

    /// The number of the latest request.
    pub fn last_stream(&self) -> u64 {
        self.streams.load(Ordering::Relaxed) - 1
    }

    pub async fn open_infer(
        &self,
        request: InferRequest,
    ) -> Result<Streaming<InferResponse>, Status> {
        let mut client = InferenceServiceClient::new(self.channel.clone());
        within("Infer answers", client.infer(self.request(request)))
            .await
            .map(tonic::Response::into_inner)
    }

    pub async fn infer(&self, request: InferRequest) -> InferResult {
        result_of(self.open_infer(request).await.unwrap()).await
    }

    /// Sends these bytes as a call's whole body, and gives how the call ended.
    pub async fn send(&self, rpc: &str, body: impl Into<Bytes>) -> Status {
        self.send_as(&self.handover.credential, rpc, stream::iter([body.into()]))
            .await
    }

    /// `rpc` is a path, or `Service/Method` of the worker package.
    pub async fn send_as(
        &self,
        credential: &str,
        rpc: &str,
        body: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Status {
        let path = if rpc.starts_with('/') {
            rpc.into()
        } else {
            format!("/outrigger.worker.v1.{rpc}")
        };
        let body = Body::new(StreamBody::new(
            body.map(|bytes| Ok::<_, Status>(Frame::data(bytes))),
        ));
        let mut request = http::Request::post(path).body(body).unwrap();
        *request.headers_mut() = self
            .request_as(credential, ())
            .into_parts()
            .0
            .into_headers();
        let call = async {
            let (head, body) = self.channel.clone().oneshot(request).await?.into_parts();
            let body = body.collect().await?;
            Ok(Status::from_header_map(body.trailers().unwrap_or(&head.headers)).unwrap())
        };
        within(&format!("{rpc} ends"), call)
            .await
            .unwrap_or_else(|broken: Status| broken)
    }

    pub async fn another_connection(&self) -> Result<Channel, Status> {
        dial(Path::new(&self.handover.tunnel_socket)).await
    }
}

impl Attached {
    pub async fn next_turn(&mut self) -> StartTurn {
        loop {
            let order = within("an order comes", self.orders.message())
                .await
                .unwrap()
                .unwrap();
            if let Some(order::Order::StartTurn(start)) = order.order {
                return start;
            }
        }
    }

    pub async fn report(&self, report: report::Report) {
        self.reports
            .send(Report {
                report: Some(report),
            })
            .await
            .unwrap();
    }

    /// Reads orders until the stream fails.
    pub async fn ending(&mut self) -> Status {
        loop {
            match within("Attach ends", self.orders.message()).await {
                Ok(order) => assert!(order.is_some(), "Attach ended without an error"),
                Err(status) => return status,
            }
        }
    }
}

async fn be_greeted(
    listener: &UnixListener,
    key: &SigningKey,
    build_hash: &str,
) -> (Handover, Channel) {
    let hello = Hello {
        public_key: public(key),
        build_hash: build_hash.into(),
        ..Hello::default()
    };
    loop {
        let (mut launcher, _) = within("the Gateway greets the impostor", listener.accept())
            .await
            .unwrap();
        delimited::write(&mut launcher, &hello).await.ok();
        if let Ok(handover) = delimited::read::<Handover>(&mut launcher).await {
            launcher.write_all(b"ok").await.unwrap();
            let channel = dial(Path::new(&handover.tunnel_socket)).await.unwrap();
            return (handover, channel);
        }
    }
}

async fn dial(socket: &Path) -> Result<Channel, Status> {
    transport::dial(UnixStream::connect(socket).await.unwrap()).await
}

pub fn public(key: &SigningKey) -> Bytes {
    key.verifying_key().to_bytes().to_vec().into()
}

pub fn scope(turn: &StartTurn, kind: StreamKind, seq: u64) -> Scope {
    Scope {
        stream_kind: kind.into(),
        seq,
        ..turn.scope.clone().unwrap()
    }
}

pub fn step(turn: &StartTurn, seq: u64, base_leaf: u64, appends: Vec<Append>) -> InferRequest {
    let scope = Some(scope(turn, StreamKind::Inference, seq));
    InferRequest {
        scope,
        base_leaf,
        appends,
        model: turn.model.clone(),
        ..InferRequest::default()
    }
}

pub fn tool_result(call_id: &str, text: &str) -> Append {
    let result = ToolResult {
        instructions: Vec::new(),
        call_id: call_id.into(),
        outcome: ToolOutcome::Ok.into(),
        text: text.into(),
        images: vec![],
    };
    Append {
        append: Some(append::Append::ToolResult(result)),
    }
}

pub async fn result_of(mut frames: Streaming<InferResponse>) -> InferResult {
    loop {
        let frame = within("the result comes", frames.message())
            .await
            .unwrap()
            .unwrap()
            .frame;
        if let Some(infer_response::Frame::Result(result)) = frame {
            return result;
        }
    }
}

/// Message bytes with their gRPC header.
pub fn framed(message: &[u8]) -> Bytes {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message]
        .concat()
        .into()
}

pub fn encoded(message: &impl Message) -> Bytes {
    framed(&message.encode_to_vec())
}

/// One length-delimited field, which the proto need not define.
pub fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
    bytes
}
