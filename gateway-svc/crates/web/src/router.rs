//! The HTTP routes: the shell, assets, login, downloads and the socket's handshake.
//!
//! Nothing here changes a session. A handler that takes a [`Login`] is refused without one.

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
use gateway_ops::Error;
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header, request::Parts};
use hyper_util::rt::TokioIo;
use outrigger_protocol::control::{DiffRequest, ExportSessionRequest};
use serde::Deserialize;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use crate::{
    advice, assets, guard::guard, login::Login, page_route::PageRoute, render::shell, socket,
    state::WebState,
};

/// A page cannot set a WebSocket's headers, so it sends its key as a second subprotocol after this.
const SUBPROTOCOL: &str = "outrigger";
/// Holds the login's key in any other request.
const KEY_HEADER: &str = "outrigger-key";

type WithState = State<Arc<WebState>>;

pub fn router(state: Arc<WebState>) -> Router {
    Router::new()
        .route("/login", get(redeem_code))
        .route("/assets/{version}/{name}", get(asset))
        .route("/api/login", get(check_login))
        .route("/api/socket", get(open_socket))
        .route("/api/sessions/{session}/images/{entry}/{index}", get(image))
        .route("/api/sessions/{session}/export/{format}", get(export))
        .route("/api/sessions/{session}/patch", get(download_patch))
        .fallback(get(page))
        .layer(middleware::from_fn_with_state(state.clone(), guard))
        .with_state(state)
}

/// Answers with the shell, whatever the status. A link from another site comes without the cookie,
/// but the shell's own requests will carry it.
async fn page(State(state): WithState, uri: Uri, headers: HeaderMap) -> Response {
    let status = if state.logins.token(&headers).is_none() {
        StatusCode::UNAUTHORIZED
    } else if PageRoute::parse(uri.path()).is_none() {
        StatusCode::NOT_FOUND
    } else {
        StatusCode::OK
    };
    (status, shell_html(None)).into_response()
}

fn shell_html(key: Option<&str>) -> Html<String> {
    Html(shell::page(key).into_string())
}

#[derive(Deserialize)]
struct LoginQuery {
    #[serde(default)]
    code: String,
}

async fn redeem_code(
    State(state): WithState,
    Query(query): Query<LoginQuery>,
) -> Result<Response, HttpError> {
    let grant = state
        .logins
        .redeem(&query.code, state.origins.is_secure())
        .await?;
    let Some(grant) = grant else {
        return Ok((StatusCode::UNAUTHORIZED, shell_html(None)).into_response());
    };
    let headers = [(header::SET_COOKIE, grant.set_cookie)];
    Ok((headers, shell_html(Some(&grant.key))).into_response())
}

/// Lets a tab whose socket has closed tell a lost login from a lost Gateway.
async fn check_login(_: Login) -> StatusCode {
    StatusCode::NO_CONTENT
}

async fn asset(
    Path((version, name)): Path<(String, String)>,
) -> Result<impl IntoResponse, StatusCode> {
    let asset = assets::find(&version, &name).ok_or(StatusCode::NOT_FOUND)?;
    let headers = [
        (header::CONTENT_TYPE, asset.media_type()),
        (header::CACHE_CONTROL, "max-age=31536000, immutable"),
    ];
    Ok((headers, asset.content))
}

async fn open_socket(
    State(state): WithState,
    login: Login,
    mut request: Request,
) -> Result<Response, HttpError> {
    let mut response = create_response_with_body(&request, Body::empty).map_err(|error| {
        Error::invalid(format!("{error}; a proxy must pass WebSocket upgrades on"))
    })?;
    response.headers_mut().insert(
        header::SEC_WEBSOCKET_PROTOCOL,
        HeaderValue::from_static(SUBPROTOCOL),
    );

    let permit = state.admit_tab()?;
    let upgrading = hyper::upgrade::on(&mut request);
    state.clone().spawn(async move {
        if let Ok(stream) = upgrading.await {
            socket::serve(state, login, TokioIo::new(stream)).await;
        }
        drop(permit);
    });
    Ok(response)
}

async fn image(
    State(state): WithState,
    _: Login,
    Path((session, entry, index)): Path<(String, u64, usize)>,
) -> Result<impl IntoResponse, HttpError> {
    let image = state.ops.image(&session, entry, index).await?;
    let data = BASE64_STANDARD
        .decode(image.base64)
        .map_err(|_| Error::NotFound("that image is damaged".into()))?;
    Ok(([(header::CONTENT_TYPE, image.media_type)], data))
}

async fn export(
    State(state): WithState,
    _: Login,
    Path((session, format)): Path<(String, String)>,
) -> Result<Body, HttpError> {
    let request = ExportSessionRequest { session, format };
    Ok(Body::from_stream(state.ops.export_session(request).await?))
}

async fn download_patch(
    State(state): WithState,
    _: Login,
    Path(session): Path<String>,
) -> Result<Body, HttpError> {
    let request = DiffRequest {
        session,
        binary: true,
        ..DiffRequest::default()
    };
    Ok(Body::from_stream(state.ops.diff(request).await?))
}

impl FromRequestParts<Arc<WebState>> for Login {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        state: &Arc<WebState>,
    ) -> Result<Self, Response> {
        let token = state
            .logins
            .token(&parts.headers)
            .ok_or_else(not_signed_in)?;
        let key = login_key(&parts.headers).ok_or_else(not_signed_in)?;
        let login = Login::new(token, key);
        match state.logins.is_valid(&login).await {
            Ok(true) => Ok(login),
            Ok(false) => Err(not_signed_in()),
            Err(error) => Err(HttpError::from(error).into_response()),
        }
    }
}

fn login_key(headers: &HeaderMap) -> Option<&str> {
    let value = headers
        .get(KEY_HEADER)
        .or(headers.get(header::SEC_WEBSOCKET_PROTOCOL))?;
    let last_item = value.to_str().ok()?.rsplit(',').next()?;
    Some(last_item.trim())
}

fn not_signed_in() -> Response {
    (
        StatusCode::UNAUTHORIZED,
        "Run `gateway-svc open` to sign in.",
    )
        .into_response()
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
        let Self(error) = self;
        let status = match error {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Exists(_) | Error::NotNow(_) => StatusCode::CONFLICT,
            Error::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, advice::worded(error.problem())).into_response()
    }
}
