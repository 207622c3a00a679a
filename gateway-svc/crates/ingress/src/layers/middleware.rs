//! A simpler way to write a tower layer, and the helpers that the layers share.

use std::{convert::Infallible, sync::Arc};

use http_body_util::BodyExt;
use tonic::{Status, body::Body};
use tower::{Layer, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
/// A service with any number of layers around it. It reports errors as gRPC responses.
pub type Stack = BoxCloneSyncService<Request, Response, Infallible>;

/// One layer's part in a call.
pub trait Middleware: Send + Sync + 'static {
    /// Refuses the request with an error, or passes it on to `next`.
    fn call(
        &self,
        request: Request,
        next: Next,
    ) -> impl Future<Output = Result<Response, Status>> + Send;
}

/// The rest of the stack.
pub struct Next(pub Stack);

impl Next {
    pub async fn call(self, request: Request) -> Response {
        let Ok(response) = self.0.oneshot(request).await;
        response
    }
}

/// Makes a tower layer of a middleware. Its refusals become gRPC error responses.
pub fn layer(middleware: impl Middleware) -> impl Layer<Stack, Service = Stack> {
    let middleware = Arc::new(middleware);
    layer_fn(move |inner| into_service(middleware.clone(), inner))
}

fn into_service(middleware: Arc<impl Middleware>, inner: Stack) -> Stack {
    // The service is cloned for each call. Sharing `inner` keeps that from cloning every layer
    // below.
    let inner = Arc::new(inner);
    Stack::new(service_fn(move |request| {
        let middleware = middleware.clone();
        let next = Next(Stack::clone(&inner));
        async move {
            let outcome = middleware.call(request, next).await;
            Ok(outcome.unwrap_or_else(Status::into_http))
        }
    }))
}

/// The value of type `T` that an outer layer has attached to the request.
pub fn extension<T: Clone + Send + Sync + 'static>(
    extensions: &http::Extensions,
) -> Result<T, Status> {
    extensions
        .get()
        .cloned()
        .ok_or_else(|| Status::internal("the ingress layers are out of order"))
}

/// Keeps a permit until the response's body has ended, which for a stream is long after its
/// headers.
pub fn hold_until_body_ends(response: Response, permit: impl Send + 'static) -> Response {
    response.map(|body| {
        // The closure owns the permit, and the body owns the closure.
        Body::new(body.map_frame(move |frame| {
            let _held = &permit;
            frame
        }))
    })
}
