//! Where a box's bytes enter the Gateway: gRPC on each channel of its tunnel.
//!
//! It listens on no port and shares no router with the control API. The tunnel says which box is calling, the layers
//! decide whether it may, and the services only translate: epochs, repeats and leaves are the session's to check.

mod allowlist;
mod audit;
mod bucket;
mod budget;
mod egress_pool;
mod layers;
mod peer;
mod services;

use std::{collections::HashMap, sync::Arc};

use outrigger_protocol::{ids::EnvironmentId, transport};
use parking_lot::Mutex;
use tower::ServiceExt;

use self::{
    audit::Auditor,
    layers::{LoadShedder, Request, Stack},
    peer::{MAX_CONNECTIONS, Peer},
};
use gateway_config::Config;
use gateway_domain::audit::{Audit, Kind};
use gateway_environment::{Duplex, Environments};
use gateway_inference::Inference;
use gateway_session::{Sessions, credentials::Credentials};
use gateway_store::Store;
use gateway_tools::GatewayTools;

pub struct Parts {
    pub config: Arc<Config>,
    pub store: Store,
    pub sessions: Arc<Sessions>,
    pub credentials: Arc<Credentials>,
    pub inference: Arc<Inference>,
    pub tools: Arc<GatewayTools>,
    pub environments: Arc<Environments>,
}

pub struct Ingress {
    parts: Arc<Parts>,
    stack: Stack,
    load: Arc<LoadShedder>,
    auditor: Auditor,
    /// Kept while a box lives, so that hanging up does not refill its allowances.
    peers: Mutex<HashMap<EnvironmentId, Arc<Peer>>>,
}

impl Ingress {
    pub fn new(parts: Parts) -> Arc<Self> {
        let parts = Arc::new(parts);
        let limits = parts.config.limits;
        let auditor = Auditor::start(parts.store.clone(), limits.max_egress_connections);
        let load = Arc::new(LoadShedder::new(&limits));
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
        let Ok(_slot) = peer.connections.try_acquire() else {
            let why = format!("a box may have {MAX_CONNECTIONS} connections open");
            return self
                .auditor
                .refusal(&peer, Audit::new(Kind::Refusal, "connection", why));
        };
        let caller = peer.clone();
        let service = self.stack.clone().map_request(move |mut request: Request| {
            request.extensions_mut().insert(caller.clone());
            request
        });
        if let Err(error) = transport::serve(stream, service).await {
            tracing::debug!(%environment, "a tunnel channel ended: {}", gateway_text::chain(&error));
        }
        self.auditor.record_summary(&peer);
    }

    /// Whether new work is being turned away.
    pub fn shedding(&self) -> bool {
        self.load.is_shedding()
            || self.parts.inference.calls_running() >= self.parts.config.limits.max_model_calls
    }

    fn peer(&self, environment: EnvironmentId) -> Arc<Peer> {
        let mut peers = self.peers.lock();
        if peers.len() == peers.capacity() {
            peers.retain(|&id, _| self.parts.environments.get(id).is_some());
        }
        peers
            .entry(environment)
            .or_insert_with(|| Peer::new(environment, &self.parts.config.limits))
            .clone()
    }
}
