//! OTLP export, against a receiver.

use std::{convert::Infallible, sync::Arc};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use outrigger_protocol::transport;
use outrigger_tests::{
    model::Step,
    rig::{MODEL_KEY, Rig},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{net::TcpListener, task::JoinSet};
use tonic::{Status, body::Body};

use super::run_args;

/// A gRPC message starts with a flag and its length.
const FRAME_HEADER: usize = 5;

async fn receive(listener: TcpListener, spans: Arc<Mutex<Vec<Span>>>) {
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let spans = spans.clone();
        async move {
            assert_eq!(
                request.uri().path(),
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
            );
            let body = axum::body::to_bytes(axum::body::Body::new(request.into_body()), usize::MAX)
                .await
                .unwrap();
            let export = ExportTraceServiceRequest::decode(&body[FRAME_HEADER..]).unwrap();
            spans.lock().extend(
                export
                    .resource_spans
                    .into_iter()
                    .flat_map(|it| it.scope_spans)
                    .flat_map(|it| it.spans),
            );
            let mut trailers = http::HeaderMap::new();
            Status::ok("").add_header(&mut trailers).unwrap();
            let empty = http_body_util::Full::new(bytes::Bytes::from_static(&[0; FRAME_HEADER]));
            let reply = http_body_util::BodyExt::with_trailers(
                empty,
                std::future::ready(Some(Ok(trailers))),
            );
            Ok::<_, Infallible>(http::Response::new(Body::new(reply)))
        }
    });
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(transport::serve(stream, service.clone()));
    }
}

#[tokio::test]
async fn a_turn_is_one_trace_across_gateway_tunnel_tool_and_model_with_no_prompt_text() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rig = Rig::new().await;
    rig.configure(&format!(
        "gateway.otlp_endpoint = 'http://{}'",
        listener.local_addr().unwrap()
    ));
    let spans = Arc::<Mutex<Vec<Span>>>::default();
    let steps = [Step::exec("echo private-words"), Step::say("private-words")];
    tokio::select! {
        () = receive(listener, spans.clone()) => panic!("the receiver stopped"),
        run = rig.cli(run_args("s", &rig.plain_project("app"), steps)) => run.ok(),
    };

    // A command that hosts the Gateway has flushed its spans by the time that it ends.
    let spans = spans.lock();
    let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
    let trace_of = |name: &str| {
        let span = spans.iter().find(|span| span.name.contains(name));
        &span
            .unwrap_or_else(|| panic!("no span {name:?} in {names:?}"))
            .trace_id
    };
    for name in ["InferenceService/Infer", "chat coder", "execute_tool exec"] {
        assert_eq!(
            trace_of(name),
            trace_of("turn"),
            "{name} is in another trace"
        );
    }
    for name in ["provision", "bootstrap", "prepare", "transfer", "barrier"] {
        assert!(
            names.iter().any(|found| *found == name),
            "no span {name:?} in {names:?}"
        );
    }
    let everything = format!("{spans:?}");
    assert!(everything.contains("gen_ai.usage.output_tokens"));
    assert!(!everything.contains("private-words") && !everything.contains(MODEL_KEY));
}
