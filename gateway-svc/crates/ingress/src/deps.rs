//! What the ingress is built from.

use std::sync::Arc;

use gateway_config::Config;
use gateway_environment::Environments;
use gateway_inference::Inference;
use gateway_session::{Sessions, credentials::Credentials};
use gateway_store::Store;
use gateway_tools::GatewayTools;

/// The parts of the Gateway that a box's calls reach.
pub struct IngressDeps {
    /// The source of every limit and deadline.
    pub config: Arc<Config>,
    /// Where audit rows go.
    pub store: Store,
    /// The sessions, of which a box may touch only its own.
    pub sessions: Arc<Sessions>,
    /// The credentials that boxes present.
    pub credentials: Arc<Credentials>,
    /// Makes the model calls that workers ask for.
    pub inference: Arc<Inference>,
    /// The tools that run on the Gateway because they need its keys.
    pub tools: Arc<GatewayTools>,
    /// The boxes, for their lists of egress hosts.
    pub environments: Arc<Environments>,
}
