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

pub use self::{authenticate::bearer, credit::take_outflow, shed::Load};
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
    load: Arc<Load>,
    credentials: Arc<Credentials>,
    config: &Config,
) -> Stack {
    ServiceBuilder::new()
        // First, so that it sees what every other layer refuses.
        .layer(layer(trace::Trace(auditor)))
        // Before anything that costs, so that overload is cheap to turn away.
        .layer(layer(shed::Shed(load)))
        // Before the allowlist, so that a stranger learns nothing of which RPCs exist.
        .layer(layer(authenticate::Authenticate(credentials)))
        .layer(layer(allow::Allow))
        // Only now is a body read. It comes out as whole, checked messages.
        .layer(layer(limit::Limit::new(
            &config.limits,
            config.timing.read_deadline,
        )))
        // Last, because credit is returned when a service takes a message.
        .layer(layer(credit::Windows))
        .service(services)
}

/// One layer's part in a call: to refuse it, or to pass it on to `inner`.
trait Concern: Send + Sync + 'static {
    fn call(
        &self,
        request: Request,
        inner: Inner,
    ) -> impl Future<Output = Result<Response, Status>> + Send;
}

/// The rest of the stack.
struct Inner(Stack);

impl Inner {
    async fn call(self, request: Request) -> Response {
        let Ok(response) = self.0.oneshot(request).await;
        response
    }
}

fn layer(concern: impl Concern) -> impl Layer<Stack, Service = Stack> {
    let concern = Arc::new(concern);
    layer_fn(move |inner: Stack| {
        let shared = Arc::new((concern.clone(), inner));
        Stack::new(service_fn(move |request| {
            let shared = shared.clone();
            async move {
                let (concern, inner) = &*shared;
                Ok(concern
                    .call(request, Inner(inner.clone()))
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
fn holding(response: Response, permit: impl Send + 'static) -> Response {
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held = &permit;
            frame
        }))
    })
}
