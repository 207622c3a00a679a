//! The hosts that a box may reach through the Gateway.

use std::sync::Arc;

use gateway_config::profile::Profile;
use gateway_domain::environment::Preparation;
use tokio::sync::watch;

/// One box's allowed hosts: the profile's `egress.setup` until its set-up command has succeeded,
/// and `egress.agent` from then on.
pub(crate) struct EgressList(watch::Sender<Arc<[String]>>);

impl EgressList {
    pub fn new(profile: &Profile, preparation: Preparation) -> Self {
        Self(watch::Sender::new(hosts_of(profile, preparation)))
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<[String]>> {
        self.0.subscribe()
    }

    /// Switches to the hosts of a new phase. Ingress then ends the connections of the last one.
    pub fn begin_phase(&self, profile: &Profile, preparation: Preparation) {
        self.0.send_replace(hosts_of(profile, preparation));
    }
}

fn hosts_of(profile: &Profile, preparation: Preparation) -> Arc<[String]> {
    if profile.setup.is_some() && !preparation.has_set_up() {
        profile.egress.setup.as_slice().into()
    } else {
        profile.egress.agent.as_slice().into()
    }
}
