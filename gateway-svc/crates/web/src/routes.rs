//! The HTTP surface: the shell, assets, login, downloads and the socket's handshake. Nothing here changes a session.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Path, Query, Request, State},
    middleware,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header, request::Parts};
use hyper_util::rt::TokioIo;
use outrigger_protocol::control::{DiffRequest, ExportSessionRequest};
use serde::Deserialize;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{MAX_TABS, Shared, assets, guard, login::Login, render::shell, route::Route, socket};
use gateway_ops::Error;

/// A page cannot set a WebSocket's headers, so there the key comes as a second subprotocol after this one.
const SUBPROTOCOL: &str = "outrigger";
const KEY_HEADER: &str = "outrigger-key";

type App = State<Arc<Shared>>;

pub fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/login", get(login))
        .route("/assets/{version}/{name}", get(asset))
        .route("/api/login", get(async |_: Login| StatusCode::NO_CONTENT))
        .route("/api/socket", get(upgrade))
        .route("/api/sessions/{session}/images/{entry}/{index}", get(image))
        .route("/api/sessions/{session}/export/{format}", get(export))
        .route("/api/sessions/{session}/patch", get(patch))
        .fallback(get(page))
        .layer(middleware::from_fn_with_state(shared.clone(), guard::check))
        .with_state(shared)
}

/// A link from another site comes without the cookie, so the answer is the shell even then: its script may yet get in.
async fn page(State(shared): App, uri: Uri, headers: HeaderMap) -> Response {
    let status = match Route::parse(uri.path()) {
        _ if shared.logins.cookie(&headers).is_none() => StatusCode::UNAUTHORIZED,
        Some(_) => StatusCode::OK,
        None => StatusCode::NOT_FOUND,
    };
    (status, Html(shell::page(None).into_string())).into_response()
}

#[derive(Deserialize)]
struct LoginQuery {
    #[serde(default)]
    code: String,
}

async fn login(State(shared): App, Query(query): Query<LoginQuery>) -> Result<Response, HttpError> {
    Ok(
        match shared
            .logins
            .redeem(&query.code, shared.site.is_secure())
            .await?
        {
            Some(grant) => {
                let page = Html(shell::page(Some(&grant.key)).into_string());
                ([(header::SET_COOKIE, grant.set_cookie)], page).into_response()
            }
            None => (
                StatusCode::UNAUTHORIZED,
                Html(shell::page(None).into_string()),
            )
                .into_response(),
        },
    )
}

async fn asset(
    Path((version, name)): Path<(String, String)>,
) -> Result<impl IntoResponse, StatusCode> {
    let (media_type, content) = assets::get(&version, &name).ok_or(StatusCode::NOT_FOUND)?;
    Ok((
        [
            (header::CONTENT_TYPE, media_type),
            (header::CACHE_CONTROL, "max-age=31536000, immutable"),
        ],
        content,
    ))
}

async fn upgrade(
    State(shared): App,
    login: Login,
    mut request: Request,
) -> Result<Response, HttpError> {
    let mut response = create_response_with_body(&request, Body::empty).map_err(|error| {
        Error::Invalid(format!("{error}; a proxy must pass WebSocket upgrades on"))
    })?;
    response.headers_mut().insert(
        header::SEC_WEBSOCKET_PROTOCOL,
        HeaderValue::from_static(SUBPROTOCOL),
    );
    let full = |_| Error::Limit(format!("{MAX_TABS} tabs are open; close some"));
    let place = shared.tabs.clone().try_acquire_owned().map_err(full)?;
    let upgraded = hyper::upgrade::on(&mut request);
    shared.clone().spawn(async move {
        if let Ok(stream) = upgraded.await {
            socket::serve(shared, login, TokioIo::new(stream)).await;
        }
        drop(place);
    });
    Ok(response)
}

async fn image(
    State(shared): App,
    _: Login,
    Path((session, entry, index)): Path<(String, u64, usize)>,
) -> Result<impl IntoResponse, HttpError> {
    let image = shared.ops.image(&session, entry, index).await?;
    let data = BASE64_STANDARD
        .decode(image.base64)
        .map_err(|_| Error::NotFound("that image is damaged".into()))?;
    Ok(([(header::CONTENT_TYPE, image.media_type)], data))
}

async fn export(
    State(shared): App,
    _: Login,
    Path((session, format)): Path<(String, String)>,
) -> Result<Body, HttpError> {
    Ok(Body::from_stream(
        shared
            .ops
            .export_session(ExportSessionRequest { session, format })
            .await?,
    ))
}

async fn patch(
    State(shared): App,
    _: Login,
    Path(session): Path<String>,
) -> Result<Body, HttpError> {
    Ok(Body::from_stream(
        shared
            .ops
            .diff(DiffRequest {
                session,
                binary: true,
                ..DiffRequest::default()
            })
            .await?,
    ))
}

impl FromRequestParts<Arc<Shared>> for Login {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Response> {
        let refused = || {
            (
                StatusCode::UNAUTHORIZED,
                "Run `gateway-svc open` to sign in.",
            )
                .into_response()
        };
        let key = parts
            .headers
            .get(KEY_HEADER)
            .or(parts.headers.get(header::SEC_WEBSOCKET_PROTOCOL));
        let key = key.and_then(|value| value.to_str().ok()?.rsplit(',').next());
        let (token, key) = shared
            .logins
            .cookie(&parts.headers)
            .zip(key)
            .ok_or_else(refused)?;
        let login = Login::new(token, key.trim());
        let valid = shared
            .logins
            .is_valid(&login)
            .await
            .map_err(|error| HttpError::from(error).into_response())?;
        valid.then_some(login).ok_or_else(refused)
    }
}

/// A failed operation, as an HTTP response.
struct HttpError(Error);

impl<E: Into<Error>> From<E> for HttpError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status = match self.0 {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Exists(_) | Error::NotNow(_) => StatusCode::CONFLICT,
            Error::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.0.to_string()).into_response()
    }
}
