//! The HTTP side: records each request, checks it, and picks its answer.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{ConnectInfo, State},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use http::{HeaderMap, StatusCode, header};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Api, Fault, Request, Shared, Step,
    history::History,
    now_micros,
    play::Player,
    search,
    wire::{self, Wire},
};

/// Anthropic's limit on a request.
const MAX_BODY: usize = 32 << 20;
const BYTES_PER_TOKEN: usize = 4;

pub async fn serve(
    listener: std::net::TcpListener,
    shared: Arc<Shared>,
    stop: oneshot::Receiver<()>,
) -> io::Result<()> {
    let route = |api| {
        post(move |State(shared), ConnectInfo(peer), request| answer(api, shared, peer, request))
    };
    let router = Router::new()
        .route("/v1/messages", route(Api::Anthropic))
        .route("/v1/responses", route(Api::Responses))
        .route("/v1/chat/completions", route(Api::Chat))
        .route(
            "/v1/models",
            get(async || Json(json!({ "data": [{ "id": "scripted" }] }))),
        )
        .route("/api/ps", get(loaded_models))
        .route("/search", get(search::searxng))
        .route("/res/v1/web/search", get(search::brave))
        .with_state(shared);
    let listener = tokio::net::TcpListener::from_std(listener)?
        .tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::select! {
        served = axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()) => served,
        _ = stop => Ok(()),
    }
}

async fn loaded_models(State(shared): State<Arc<Shared>>) -> Response {
    let Some(window) = shared.settings.lock().ollama_window else {
        return StatusCode::NOT_FOUND.into_response();
    };
    Json(json!({ "models": [{ "name": "scripted:latest", "context_length": window }] }))
        .into_response()
}

fn holds(body: &[u8], text: &str) -> bool {
    str::from_utf8(body).is_ok_and(|body| body.contains(text))
}

/// What a valid history calls for.
struct Cue {
    step: Step,
    index: usize,
    script: Option<blake3::Hash>,
    compaction: bool,
    mark: String,
    cached_bytes: usize,
}

fn cue(shared: &Shared, history: &History) -> Cue {
    let script = history
        .script
        .clone()
        .or_else(|| shared.settings.lock().default_script.clone());
    let step = match script.as_ref().and_then(|script| script.step(history.step)) {
        _ if history.compaction => Step::say(history.summary()),
        Some(step) => step.clone(),
        None => Step::say("done"),
    };
    Cue {
        step,
        index: history.step,
        script: script.map(|script| script.id),
        compaction: history.compaction,
        mark: history.mark(),
        cached_bytes: history.cached_bytes,
    }
}

async fn answer(
    api: Api,
    shared: Arc<Shared>,
    peer: SocketAddr,
    request: axum::extract::Request,
) -> Response {
    let began = now_micros();
    let (http::request::Parts { headers, .. }, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, MAX_BODY).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let arrived = now_micros();
    let cue = check_headers(api, &headers)
        .and_then(|()| shared.histories.read(api, &body, |seen| cue(&shared, seen)));
    let key = presented_key(&headers);
    let input_tokens = body.len() / BYTES_PER_TOKEN;
    let settings = shared.settings.lock();
    let has_bad_image = settings
        .refused_image
        .iter()
        .any(|image| holds(&body, image));
    let (headers, body) = if settings.forget_bodies {
        Default::default()
    } else {
        (headers, body)
    };
    let (compaction, step) = cue
        .as_ref()
        .map(|cue| (cue.compaction, cue.index))
        .unwrap_or_default();
    let request = shared.requests.borrow().len();
    let record = Request {
        api,
        peer,
        headers,
        body,
        compaction,
        step,
        began,
        arrived,
        answered: None,
    };
    shared
        .requests
        .send_modify(|requests| requests.push(record));

    let cue = match cue {
        Ok(cue) => cue,
        Err(rule) => {
            shared
                .violations
                .lock()
                .push(format!("request {request} ({}): {rule}", api.word()));
            return (
                StatusCode::BAD_REQUEST,
                Json(json!({ "error": { "message": rule } })),
            )
                .into_response();
        }
    };
    let fault = if settings
        .key
        .as_ref()
        .is_some_and(|required| *required != key)
    {
        Some(Fault::Status(401))
    } else if settings
        .context_window
        .is_some_and(|window| input_tokens > window)
    {
        Some(Fault::Overflow)
    } else if has_bad_image {
        Some(Fault::BadImage)
    } else {
        scripted_fault(&shared, &cue)
    };
    if let Some(response) = fault.and_then(|fault| refuse(api, fault, &key)) {
        return response;
    }

    play(api, shared.clone(), cue, fault, request, input_tokens)
}

/// The fault that the script gives this attempt at its step.
fn scripted_fault(shared: &Shared, cue: &Cue) -> Option<Fault> {
    cue.step.faults.as_ref()?;
    let mut attempts = shared.attempts.lock();
    let attempts = attempts.entry((cue.script?, cue.index)).or_default();
    *attempts += 1;
    cue.step.fault(*attempts - 1)
}

/// The error response, for a fault that comes before any stream.
fn refuse(api: Api, fault: Fault, key: &str) -> Option<Response> {
    let (status, error) = wire::refusal(api, fault, key)?;
    let hint = match fault {
        Fault::RetryAfter(seconds) => ("retry-after", seconds.to_string()),
        _ => ("retry-after-ms", "1".into()),
    };
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    Some((status, [hint], Json(error)).into_response())
}

/// Streams the step that is cued.
fn play(
    api: Api,
    shared: Arc<Shared>,
    cue: Cue,
    fault: Option<Fault>,
    request: usize,
    input_tokens: usize,
) -> Response {
    let input_tokens = cue.step.input_tokens.unwrap_or(input_tokens);
    let wire = Wire {
        api,
        dialect: cue.step.dialect,
        mark: cue.mark,
        input_tokens,
        cached_tokens: input_tokens.min(cue.cached_bytes / BYTES_PER_TOKEN),
        out: String::new(),
        blocks: 0,
        calls: 0,
        output_tokens: 0,
    };
    let (body, pieces) = mpsc::channel(1);
    shared.streaming.send_modify(|streaming| *streaming += 1);
    // The server's runtime owns the task, and ends it when the model is dropped.
    tokio::spawn(
        Player {
            shared: shared.clone(),
            wire,
            step: cue.step,
            index: cue.index,
            fault,
            request,
            body,
        }
        .run(),
    );
    (
        [(header::CONTENT_TYPE, "text/event-stream")],
        Body::from_stream(ReceiverStream::new(pieces)),
    )
        .into_response()
}

fn check_headers(api: Api, headers: &HeaderMap) -> Result<(), String> {
    if headers
        .get(header::CONTENT_TYPE)
        .is_none_or(|value| value != "application/json")
    {
        Err("the content type must be application/json".into())
    } else if api == Api::Anthropic && !headers.contains_key("anthropic-version") {
        Err("anthropic-version is required".into())
    } else if headers.contains_key("x-api-key") && headers.contains_key(header::AUTHORIZATION) {
        Err("two headers carry a key".into())
    } else {
        Ok(())
    }
}

pub fn presented_key(headers: &HeaderMap) -> String {
    let value = ["x-api-key", "authorization", "x-subscription-token"]
        .iter()
        .find_map(|name| headers.get(*name));
    value
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .trim_start_matches("Bearer ")
        .into()
}
