//! Finds the call's credential, and ends the call when that is revoked or expires.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use gateway_session::credentials::{Credential, Credentials};
use http::{HeaderMap, header::AUTHORIZATION};
use http_body::Frame;
use tonic::{Status, body::Body};

use super::middleware::{Middleware, Next, Request, Response, extension};
use crate::peer::Peer;

/// Also attaches the `Arc<Credential>` to the request, and its `SessionId` and a [`CutOff`] to the
/// response.
pub struct Authenticate(pub Arc<Credentials>);

/// Says whether a call ended because its credential did. Every reconnect revokes a credential, so
/// such an end is not audited as a refusal.
#[derive(Clone, Default)]
pub struct CutOff(Arc<AtomicBool>);

impl CutOff {
    pub fn happened(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The secret in the `authorization` header.
pub fn bearer(headers: &HeaderMap) -> Result<&str, Status> {
    let secret = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    secret.ok_or_else(|| {
        Status::unauthenticated("send the header `authorization: Bearer CREDENTIAL`")
    })
}

impl Middleware for Authenticate {
    async fn call(&self, mut request: Request, next: Next) -> Result<Response, Status> {
        let peer: Arc<Peer> = extension(request.extensions())?;
        let secret = bearer(request.headers())?;
        let credential = self.0.check(peer.environment, secret)?;
        let session = credential.session;
        request.extensions_mut().insert(credential.clone());

        // The credential can end before the response's headers, or during its body.
        let cut_off = CutOff::default();
        let mut credential_ended = wait_for_end(credential, cut_off.clone()).boxed();
        let mut response = tokio::select! {
            biased;
            response = next.call(request) => RevocableBody::wrap(response, credential_ended),
            status = &mut credential_ended => status.into_http(),
        };

        response.extensions_mut().insert(session);
        response.extensions_mut().insert(cut_off);
        Ok(response)
    }
}

/// Waits until the credential is revoked or expires, and gives the status to end its call with.
async fn wait_for_end(credential: Arc<Credential>, cut_off: CutOff) -> Status {
    let why = credential.ended().await;
    cut_off.0.store(true, Relaxed);
    Status::from(why)
}

/// A response body that stops, with an error in its trailers, as soon as its credential ends.
struct RevocableBody {
    body: Body,
    /// `None` once the credential has ended.
    credential_ended: Option<BoxFuture<'static, Status>>,
}

impl RevocableBody {
    fn wrap(response: Response, credential_ended: BoxFuture<'static, Status>) -> Response {
        response.map(|body| {
            Body::new(Self {
                body,
                credential_ended: Some(credential_ended),
            })
        })
    }
}

impl http_body::Body for RevocableBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(ended) = &mut self.credential_ended
            && let Poll::Ready(status) = ended.poll_unpin(cx)
        {
            self.body = Body::empty();
            self.credential_ended = None;
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers)?;
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use gateway_session::credentials::WorkerBinding;
    use tokio::time::Instant;
    use tonic::Code;

    use super::*;
    use crate::layers::testing::*;

    #[tokio::test(start_paused = true)]
    async fn only_this_boxs_own_credential_passes() {
        let test_box = TestBox::new();
        let service = wrap(Authenticate(test_box.credentials.clone()), echo());
        assert_eq!(test_box.outcome(&service, "Status").await.code(), Code::Ok);
        let foreign = format!(
            "Bearer {}",
            test_box.credentials.mint(WorkerBinding::example())
        );
        for (header, why) in [
            ("Basic abc", "send the header"),
            ("Bearer abc", "unknown"),
            (&foreign, "another box"),
        ] {
            let (mut request, _) = test_box.request("Status");
            request
                .headers_mut()
                .insert(AUTHORIZATION, header.parse().unwrap());
            let status = status_of(&service, request).await;
            assert!(
                status.code() == Code::Unauthenticated && status.message().contains(why),
                "{status:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn expiry_ends_an_open_stream() {
        let test_box = TestBox::new();
        let started_at = Instant::now();
        let (request, _input) = test_box.request("Attach");
        let response = call(
            &wrap(Authenticate(test_box.credentials.clone()), echo()),
            request,
        )
        .await;
        let cut_off: CutOff = extension(response.extensions()).unwrap();
        assert_eq!(
            finish(response).await.message(),
            "the credential has expired"
        );
        assert_eq!(
            (started_at.elapsed(), cut_off.happened()),
            (test_box.credentials.ttl(), true)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn revoking_ends_a_call_that_has_yet_to_answer() {
        let test_box = TestBox::new();
        let service = wrap(Authenticate(test_box.credentials.clone()), silent());
        let revoke = async { test_box.credentials.revoke(test_box.peer.environment) };
        let started_at = Instant::now();
        let (status, ()) = tokio::join!(biased; test_box.outcome(&service, "Call"), revoke);
        assert_eq!(
            (status.code(), started_at.elapsed().is_zero()),
            (Code::Unauthenticated, true)
        );
    }
}
