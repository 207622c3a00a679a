//! Where keys come from, and where they must never go.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use outrigger_protocol::transport;
use outrigger_tests::{
    model::{Api, Fault, Step, script},
    rig::{MODEL_KEY, MODEL_KEY_VARIABLE, until},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

use super::Lab;

const CHAT_KEY: &str = "models.openai-chat.api_key_env";

#[tokio::test]
async fn a_key_comes_from_a_variable_a_file_or_a_command_and_can_be_rotated() {
    let lab = Lab::new("").await;
    lab.model.require_key(MODEL_KEY);
    let file = lab.scratch.user_home().join("the key");
    lab.scratch.write(&file, format!("\u{feff}{MODEL_KEY}\r\n"));
    lab.unconfigure(CHAT_KEY);
    lab.unconfigure("models.anthropic.api_key_env");
    lab.configure(
        "models.openai-chat.api_key_file = '~/the key'\nmodels.anthropic.api_key_command = 'cat ~/the\\ key'",
    );
    lab.serve().await;
    for api in Api::ALL {
        lab.complete(api.word(), api, "hello").await;
    }
    lab.model.require_key("sk-rotated");
    lab.scratch.write(&file, "sk-rotated");
    for api in [Api::Chat, Api::Anthropic] {
        lab.turn(api.word(), "again").await;
    }
}

#[tokio::test]
async fn a_missing_key_or_server_is_one_clear_error_before_anything_is_leased() {
    let lab = Lab::new("").await;
    // Bound and never listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let up = lab.model.base_url();
    let down = format!("http://{}/v1", closed.local_addr().unwrap());
    let cases = [
        (&up, "api_key_env = 'UNSET_KEY'", "UNSET_KEY is not set"),
        (&up, "api_key_file = '~/absent'", "cannot read ~/absent"),
        (
            &up,
            "api_key_command = 'echo s3cret; echo s3cret >&2; exit 3'",
            "exit status: 3",
        ),
        (
            &up,
            "api_key_command = 'echo s3cret; echo more'",
            "one line",
        ),
        (&down, "", "check that the server is running"),
    ];
    for (index, (url, key, _)) in cases.iter().enumerate() {
        lab.configure(&format!(
            "[models.p{index}]\napi = 'openai-chat'\nbase_url = '{url}'\nmodels = ['m']\n{key}"
        ));
    }
    lab.serve().await;
    for (index, (.., words)) in cases.iter().enumerate() {
        let output = lab
            .cli([
                "run",
                "--dir",
                lab.project.dir(),
                "--model",
                &format!("p{index}/m"),
                "hello",
            ])
            .await;
        output.fails_with(&[words, &format!("[models.p{index}]")]);
        assert!(!output.stderr.contains("s3cret"));
    }
    assert!(lab.boxes().await.is_empty() && !lab.log().contains("s3cret"));
}

/// Takes OTLP exports, and keeps their bytes.
async fn collect_traces(listener: TcpListener, traces: Arc<Mutex<Vec<u8>>>) {
    let export = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let traces = traces.clone();
        async move {
            let body =
                axum::body::to_bytes(axum::body::Body::new(request.into_body()), usize::MAX).await;
            traces.lock().extend(body.unwrap_or_default());
            let empty_message =
                tonic::body::Body::new(axum::body::Body::from(Bytes::from_static(&[0; 5])));
            Ok::<_, Infallible>(
                http::Response::builder()
                    .header("grpc-status", "0")
                    .body(empty_message)
                    .unwrap(),
            )
        }
    });
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(transport::serve(stream, export.clone()));
    }
}

#[tokio::test]
async fn a_planted_key_is_in_no_box_file_process_log_trace_error_or_transcript() {
    let lab = Lab::new("").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let traces = Arc::<Mutex<Vec<u8>>>::default();
    lab.configure(&format!(
        "gateway.log = 'debug'\ngateway.otlp_endpoint = 'http://{}'\n\
         search = {{ api = 'brave', base_url = '{}', api_key_env = '{MODEL_KEY_VARIABLE}' }}",
        listener.local_addr().unwrap(),
        lab.model.search_url()
    ));
    tokio::spawn(collect_traces(listener, traces.clone()));
    lab.serve().await;

    // The scripted model quotes the key in each of these refusals.
    let steps = |placement| {
        script([
            Step::exec("env")
                .saying(format!("private words for {placement}"))
                .fail(Fault::Status(500), 1),
            Step::tool("web_search", json!({ "query": "refuse" })),
            Step::say("never").fail(Fault::Status(401), 1),
        ])
    };
    let mut seen = Vec::new();
    for placement in ["local", "sandbox"] {
        lab.create(placement, &lab.project, placement, &steps(placement))
            .await;
        let session = lab.settled(placement).await;
        assert!(
            session.last_error.contains("for the key [key]"),
            "{session:?}"
        );
        seen.push(
            lab.cli(["sessions", "export", placement, "--format", "jsonl"])
                .await
                .ok()
                .into_bytes(),
        );
    }
    let others: Vec<_> = lab
        .scratch
        .processes()
        .into_iter()
        .filter(|process| process.pid != lab.gateway().pid())
        .collect();
    assert!(others.iter().any(|process| process.is_worker()));
    for process in others {
        seen.extend(
            ["environ", "cmdline"]
                .map(|name| std::fs::read(process.file(name)).unwrap_or_default()),
        );
    }
    // The scratch folder holds the box's files, the database and the logs.
    let mut search = std::process::Command::new("grep");
    let found = search
        .args(["-rlF", "-D", "skip", MODEL_KEY])
        .arg(lab.scratch.path(""))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");

    lab.stop().await;
    let traced = || String::from_utf8_lossy(&traces.lock()).into_owned();
    until("spans are exported", || {
        traced().contains("gen_ai.usage.input_tokens")
    })
    .await;
    assert!(!traced().contains("private words") && !lab.log().contains("private words"));
    seen.extend([traces.lock().clone(), lab.log().into_bytes()]);
    assert!(!String::from_utf8_lossy(&seen.concat()).contains(MODEL_KEY));
    lab.verify().await;
}

#[tokio::test]
async fn init_takes_a_servers_own_list_of_models() {
    let lab = Lab::new("").await;
    std::fs::remove_file(lab.config_file()).unwrap();
    lab.cli(["init", "--server", "localhost:1"])
        .await
        .fails_with(&["http://", "ollama"]);
    let made = lab
        .cli(["init", "--json", "--server", &lab.model.search_url()])
        .await
        .json();
    assert_eq!(made["default_model"], "local/scripted");
    lab.cli(["run", "--on", "local", "--dir", lab.project.dir(), "hello"])
        .await
        .ok();
    assert_eq!(lab.model.requests()[0].json()["model"], "scripted");
}
