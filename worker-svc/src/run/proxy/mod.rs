//! How a box's commands reach the hosts on its list. Every connection is carried by
//! `EgressService`, so the Gateway decides what may be reached.
//!
//! There are two ways in:
//!
//! - `http_proxy` serves the tools that follow the proxy variables. `forward` answers its requests.
//! - In a sandbox, `name_server` gives each listed name a loopback address, at which `stand_ins`
//!   takes connections. So any tool reaches the host, and an unlisted name fails at once. `dns` has
//!   the messages.
//!
//! `tunnel` is one TCP connection through the Gateway, and `clients` bounds how many there are.
//! `settings` has what commands are told of all this.

mod clients;
mod dns;
mod forward;
mod http_proxy;
mod name_server;
mod settings;
mod stand_ins;
mod tunnel;

use std::{fs, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use outrigger_protocol::{egress::HostRule, worker::Handover};
use tokio::task::JoinSet;

pub use self::settings::NetworkSettings;
use self::{
    clients::ClientLimit,
    name_server::NameServer,
    stand_ins::{StandIns, is_localhost},
};
use super::{current_link::CurrentLink, state};

/// The ways out of the box that have been opened.
struct Exits {
    /// The HTTP proxy, if either phase lists a host.
    proxy: Option<SocketAddr>,
    has_name_server: bool,
    /// The listed addresses that have a stand-in.
    stand_in_addresses: Vec<SocketAddr>,
}

/// Starts the servers on `tasks`, and gives the settings of the agent's commands. Those of the
/// set-up command are written to the state folder.
pub async fn start(
    handover: &Handover,
    state_folder: &Path,
    current_link: &CurrentLink,
    tasks: &mut JoinSet<()>,
) -> Result<NetworkSettings> {
    let set_up_rules = parse_rules(&handover.setup_hosts);
    let agent_rules = parse_rules(&handover.agent_hosts);
    let clients = ClientLimit::new();
    let mut exits = Exits {
        proxy: None,
        has_name_server: false,
        stand_in_addresses: Vec::new(),
    };

    if let Some(socket) = name_server::bind().await {
        let mut stand_ins = StandIns::new(current_link.clone(), clients.clone());
        let rules = set_up_rules.iter().chain(&agent_rules);
        exits.stand_in_addresses = stand_ins.open_addresses(rules.flat_map(HostRule::addresses));
        exits.has_name_server = true;
        tasks.spawn(NameServer::new(socket, stand_ins, current_link.clone()).serve());
    }
    if handover.egress {
        let listener = http_proxy::listen().await?;
        exits.proxy = Some(listener.local_addr()?);
        tasks.spawn(http_proxy::serve(listener, current_link.clone(), clients));
    }

    let for_set_up = exits.settings_for(&set_up_rules, state_folder)?;
    if for_set_up.is_empty() {
        state::remove(state::PROXY_VARIABLES)?;
    } else {
        fs::write(state::PROXY_VARIABLES, for_set_up.to_shell())
            .context("cannot write the proxy's address; if the box's disk is full, make room")?;
    }
    exits.settings_for(&agent_rules, state_folder)
}

impl Exits {
    /// What the commands of a phase with this list are told.
    fn settings_for(&self, rules: &[HostRule], state_folder: &Path) -> Result<NetworkSettings> {
        let mut settings = NetworkSettings::default();
        // Proxy variables change what tests see, such as a 403 in place of a failed lookup. So a
        // phase that can reach nothing gets none, if the name server can say what it wanted.
        if self.has_name_server && rules.is_empty() {
            settings.forbid_retries();
            return Ok(settings);
        }
        let Some(proxy) = self.proxy else {
            return Ok(settings);
        };

        settings.name_proxy(proxy);
        if !rules.is_empty() && !self.stands_in_for_all(rules) {
            settings.configure_tools(proxy, state_folder).context(
                "cannot write the proxy's settings; if the box's disk is full, make room",
            )?;
        }
        Ok(settings)
    }

    /// Whether a tool that knows of no proxy reaches every listed host all the same.
    fn stands_in_for_all(&self, rules: &[HostRule]) -> bool {
        let addresses = rules.iter().flat_map(HostRule::addresses);
        // A command reaches the Gateway's own `localhost` only by a name that leads there.
        let mut outside = addresses.filter(|address| !is_localhost(address.ip()));
        self.has_name_server && outside.all(|address| self.stand_in_addresses.contains(&address))
    }
}

/// The Gateway has checked the entries, and checks each connection again.
fn parse_rules(entries: &[String]) -> Vec<HostRule> {
    let rules = entries.iter().filter_map(|entry| entry.parse().ok());
    rules.collect()
}
