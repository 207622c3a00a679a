//! A worker's spans reach an OTLP collector under their turn.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http_body_util::BodyExt;
use outrigger_protocol::{credit::HEADER_BYTES, transport};
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, body::Body};

/// As much of OTLP's `ExportTraceServiceRequest` as the test reads.
#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = 1)]
    resources: Vec<Resource>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 2)]
    scopes: Vec<Scope>,
}

#[derive(Message)]
struct Scope {
    #[prost(message, repeated, tag = 2)]
    spans: Vec<Span>,
}

#[derive(Clone, Message)]
struct Span {
    #[prost(bytes = "bytes", tag = 1)]
    trace: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    id: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    parent: Bytes,
    #[prost(string, tag = 5)]
    name: String,
    #[prost(fixed64, tag = 7)]
    start_ns: u64,
    #[prost(fixed64, tag = 8)]
    end_ns: u64,
}

async fn collect(listener: TcpListener, spans: Arc<Mutex<Vec<Span>>>) {
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let spans = spans.clone();
        async move {
            let export = Export::decode(
                request
                    .into_body()
                    .collect()
                    .await
                    .unwrap()
                    .to_bytes()
                    .slice(HEADER_BYTES..),
            );
            let scopes = export
                .unwrap()
                .resources
                .into_iter()
                .flat_map(|resource| resource.scopes);
            spans.lock().extend(scopes.flat_map(|scope| scope.spans));
            let mut trailers = http::HeaderMap::new();
            Status::ok("").add_header(&mut trailers).unwrap();
            let reply = http_body_util::Full::new(super::impostor::framed(&[]));
            Ok::<_, Infallible>(http::Response::new(Body::new(
                reply.with_trailers(async { Some(Ok(trailers)) }),
            )))
        }
    });
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(transport::serve(stream, service.clone()));
    }
}

#[tokio::test]
async fn a_tool_call_on_a_box_is_a_span_of_its_turn() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spans = Arc::<Mutex<Vec<Span>>>::default();
    let rig = Rig::new().await;
    rig.configure(&format!(
        "gateway.otlp_endpoint = 'http://{}'",
        listener.local_addr().unwrap()
    ));
    let _collector = AbortOnDropHandle::new(tokio::spawn(collect(listener, spans.clone())));
    rig.serve().await;
    rig.run(
        "s",
        &rig.plain_project("app"),
        "sandbox",
        &script([Step::exec("sleep 0.05"), Step::say("done")]),
    )
    .await;
    rig.stop().await;

    let named = |name: &str| {
        spans
            .lock()
            .iter()
            .find(|span| span.name == name)
            .cloned()
            .expect(name)
    };
    let turn = named("turn");
    let tool = named("execute_tool exec");
    assert_eq!((&tool.trace, &tool.parent), (&turn.trace, &turn.id));
    assert!(
        tool.end_ns - tool.start_ns >= 50_000_000,
        "the span is as long as the command: {tool:?}"
    );
}
