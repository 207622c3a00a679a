//! The tower stack that every call from a box passes through, one concern to a layer.

mod allow;
mod authenticate;
mod credit;
mod limit;
mod shed;
#[cfg(test)]
mod testing;
mod trace;

use std::{convert::Infallible, sync::Arc};

use http_body_util::BodyExt;
use tonic::{Status, body::Body};
use tower::{
    Layer, ServiceBuilder, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService,
};

pub use self::{authenticate::bearer, credit::take_outflow, shed::LoadShedder};
use super::audit::Auditor;
use gateway_config::Config;
use gateway_session::credentials::Credentials;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
pub type Stack = BoxCloneSyncService<Request, Response, Infallible>;

/// Stacks the layers, outermost first. A request must carry its `Arc<Peer>`.
pub fn stack(
    services: Stack,
    auditor: Auditor,
    load: Arc<LoadShedder>,
    credentials: Arc<Credentials>,
    config: &Config,
) -> Stack {
    ServiceBuilder::new()
        // First, so that it sees what every other layer refuses.
        .layer(layer(trace::TraceAndAudit(auditor)))
        // Before anything that costs, so that overload is cheap to turn away.
        .layer(layer(shed::ShedLoad(load)))
        // Before the allowlist, so that a stranger learns nothing of which RPCs exist.
        .layer(layer(authenticate::Authenticate(credentials)))
        .layer(layer(allow::EnforceAllowlist))
        // Only now is a body read. It comes out as whole, checked messages.
        .layer(layer(limit::EnforceLimits::new(
            &config.limits,
            config.timing.read_deadline,
        )))
        // Last, because credit is returned when a service takes a message.
        .layer(layer(credit::EnforceCredit))
        .service(services)
}

/// One layer's part in a call: to refuse it, or to pass it on to `inner`.
trait Middleware: Send + Sync + 'static {
    fn call(
        &self,
        request: Request,
        inner: Next,
    ) -> impl Future<Output = Result<Response, Status>> + Send;
}

/// The rest of the stack.
struct Next(Stack);

impl Next {
    async fn call(self, request: Request) -> Response {
        let Ok(response) = self.0.oneshot(request).await;
        response
    }
}

fn layer(middleware: impl Middleware) -> impl Layer<Stack, Service = Stack> {
    let middleware = Arc::new(middleware);
    layer_fn(move |inner: Stack| {
        let shared = Arc::new((middleware.clone(), inner));
        Stack::new(service_fn(move |request| {
            let shared = shared.clone();
            async move {
                let (middleware, inner) = &*shared;
                Ok(middleware
                    .call(request, Next(inner.clone()))
                    .await
                    .unwrap_or_else(Status::into_http))
            }
        }))
    })
}

/// What an outer layer has attached to the request.
pub fn extension<T: Clone + Send + Sync + 'static>(
    extensions: &http::Extensions,
) -> Result<T, Status> {
    extensions
        .get()
        .cloned()
        .ok_or_else(|| Status::internal("the ingress layers are out of order"))
}

/// Keeps a permit until the response's body has ended, which for a stream is long after its headers.
fn hold_until_body_ends(response: Response, permit: impl Send + 'static) -> Response {
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held = &permit;
            frame
        }))
    })
}
