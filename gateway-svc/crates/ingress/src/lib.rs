//! Where a box's bytes enter the Gateway: gRPC on each channel of its tunnel.
//!
//! It listens on no port and shares no router with the control API. The tunnel says which box is
//! calling, and the layers decide whether it may. The services only translate: it is the session
//! that checks epochs, repeats and leaves.
//!
//! - `allowlist`: every RPC that a box may call, and the policy for each.
//! - `layers`: the middleware that enforces those policies.
//! - `services`: the gRPC services behind the middleware.
//! - `peer` and `bucket`: the limits of one box.
//! - `budget`, `egress_pool` and `load`: the limits that all boxes share.
//! - `audit`: the rows that record what a box did, and what it was refused.
//! - `deps`: the other parts of the Gateway that the services call.

mod allowlist;
mod audit;
mod bucket;
mod budget;
mod deps;
mod egress_pool;
mod layers;
mod load;
mod peer;
mod services;

use std::{collections::HashMap, sync::Arc};

use gateway_domain::audit::{Audit, AuditKind};
use gateway_environment::Duplex;
use outrigger_protocol::{ids::EnvironmentId, transport};
use parking_lot::Mutex;
use tower::ServiceExt;

pub use self::deps::IngressDeps;
use self::{
    audit::Auditor,
    layers::{Request, Stack},
    load::LoadShedder,
    peer::{MAX_CONNECTIONS, Peer},
};

/// The gRPC server for all boxes.
pub struct Ingress {
    parts: Arc<IngressDeps>,
    stack: Stack,
    load: Arc<LoadShedder>,
    auditor: Auditor,
    /// The limits of each box. They are kept for as long as the box lives, so that it cannot refill
    /// its allowances by reconnecting.
    peers: Mutex<HashMap<EnvironmentId, Arc<Peer>>>,
}

impl Ingress {
    /// Builds the services and their layers, and starts the task that writes audit rows.
    pub fn new(parts: IngressDeps) -> Arc<Self> {
        let parts = Arc::new(parts);
        let limits = parts.config.limits;
        let auditor = Auditor::start(parts.store.clone(), limits.max_egress_connections);
        let inference = parts.inference.clone();
        let is_at_call_limit = move || inference.calls_running() >= limits.max_model_calls;
        let load = Arc::new(LoadShedder::new(&limits, is_at_call_limit));

        let routes = services::routes(parts.clone(), auditor.clone(), load.clone());
        let stack = layers::stack(
            routes,
            auditor.clone(),
            load.clone(),
            parts.credentials.clone(),
            &parts.config,
        );

        Arc::new(Self {
            parts,
            stack,
            load,
            auditor,
            peers: Mutex::default(),
        })
    }

    /// Serves one channel of a box's tunnel until it closes. Dropping the future ends its calls.
    pub async fn serve(self: Arc<Self>, environment: EnvironmentId, stream: Box<dyn Duplex>) {
        let peer = self.peer(environment);
        let Ok(_permit) = peer.connections.try_acquire() else {
            let why = format!("a box may have {MAX_CONNECTIONS} connections open");
            let row = Audit::new(AuditKind::Refusal, "connection", why);
            self.auditor.record_refusal(&peer, row);
            return;
        };

        let request_peer = peer.clone();
        let service = self.stack.clone().map_request(move |mut request: Request| {
            request.extensions_mut().insert(request_peer.clone());
            request
        });
        if let Err(error) = transport::serve(stream, service).await {
            let why = gateway_text::chain(&error);
            tracing::debug!(%environment, "a tunnel channel ended: {why}");
        }
        self.auditor.record_summary(&peer);
    }

    /// Whether new work is being turned away, or was a moment ago.
    pub fn is_shedding(&self) -> bool {
        self.load.is_shedding()
            || self.parts.inference.calls_running() >= self.parts.config.limits.max_model_calls
    }

    fn peer(&self, environment: EnvironmentId) -> Arc<Peer> {
        let mut peers = self.peers.lock();
        // Forget released boxes only when the map would otherwise grow, which spreads the cost.
        if peers.len() == peers.capacity() {
            peers.retain(|&id, _| self.parts.environments.get(id).is_some());
        }
        peers
            .entry(environment)
            .or_insert_with(|| Peer::new(environment, &self.parts.config.limits))
            .clone()
    }
}
