//! The tower stack that every call from a box passes through. Each layer has one job.
//!
//! In order, they are `trace`, `shed`, `authenticate`, `allow`, `limit` and `credit`; [`stack`]
//! gives the reasons. `middleware` has the trait that they implement, and `message_reader` is the
//! part of `limit` that reads a body.

mod allow;
mod authenticate;
mod credit;
mod limit;
mod message_reader;
mod middleware;
mod shed;
#[cfg(test)]
mod testing;
mod trace;

use std::sync::Arc;

use gateway_config::Config;
use gateway_session::credentials::Credentials;
use tower::ServiceBuilder;

use self::middleware::layer;
pub use self::{
    authenticate::bearer,
    credit::take_outflow,
    middleware::{Request, Stack, extension},
};
use crate::{audit::Auditor, load::LoadShedder};

/// Wraps `services` in the layers, outermost first. Each request must carry its `Arc<Peer>`.
pub fn stack(
    services: Stack,
    auditor: Auditor,
    load: Arc<LoadShedder>,
    credentials: Arc<Credentials>,
    config: &Config,
) -> Stack {
    let limits = limit::EnforceLimits::new(&config.limits, config.timing.read_deadline);
    ServiceBuilder::new()
        // First, so that it sees what every other layer refuses.
        .layer(layer(trace::TraceAndAudit(auditor)))
        // Before anything that costs, so that overload is cheap to turn away.
        .layer(layer(shed::ShedLoad(load)))
        // Before the allowlist, so that a stranger learns nothing of which RPCs exist.
        .layer(layer(authenticate::Authenticate(credentials)))
        .layer(layer(allow::EnforceAllowlist))
        // Only now is a body read. It comes out as whole, checked messages.
        .layer(layer(limits))
        // Last, because credit is returned when a service takes a message.
        .layer(layer(credit::EnforceCredit))
        .service(services)
}
