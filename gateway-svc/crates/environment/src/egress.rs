//! The hosts that a box may reach through the Gateway.

use std::sync::Arc;

use gateway_config::profile::Profile;
use gateway_domain::environment::Preparation;
use tokio::sync::watch;

/// One box's allowed hosts: the profile's `egress.setup` until its set-up command has succeeded,
/// and `egress.agent` from then on.
pub(crate) struct EgressList {
    current: watch::Sender<Arc<[String]>>,
    agent_hosts: Arc<[String]>,
}

impl EgressList {
    pub fn new(profile: &Profile, preparation: Preparation) -> Self {
        let agent_hosts: Arc<[String]> = profile.egress.agent.as_slice().into();
        let current = if profile.setup.is_some() && !preparation.has_set_up() {
            profile.egress.setup.as_slice().into()
        } else {
            agent_hosts.clone()
        };
        Self {
            current: watch::Sender::new(current),
            agent_hosts,
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<[String]>> {
        self.current.subscribe()
    }

    /// Switches to the agent's hosts. Ingress then ends the connections of the set-up phase.
    pub fn end_set_up_phase(&self) {
        self.current.send_replace(self.agent_hosts.clone());
    }
}
