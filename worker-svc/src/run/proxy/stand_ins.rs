//! Listeners on a sandbox's loopback that stand in for listed hosts. A connection to one goes to
//! its host through the Gateway, whatever the protocol.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use outrigger_protocol::worker::Destination;
use rustix::net::sockopt;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{clients::ClientLimit, tunnel::EgressTunnel};
use crate::run::current_link::CurrentLink;

/// Names get the addresses of 127.54.0.0/16 in turn, which local servers do not use.
const NAME_NETWORK: [u8; 2] = [127, 54];
/// A name has listeners on SSH's and the web's ports even where they are not listed. The Gateway
/// then refuses the connection, and so the user learns which port was wanted.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];
/// Each listener takes a descriptor. Past this, the name that was looked up longest ago makes way.
const MAX_NAME_LISTENERS: usize = 192;
/// The most listed addresses that get a listener.
const MAX_ADDRESS_LISTENERS: usize = 32;
/// Room for all the connections that a package manager opens at once.
const BACKLOG: u32 = 1024;

/// All of a box's stand-ins. Dropping it ends them, and their connections.
pub struct StandIns {
    current_link: CurrentLink,
    limit: ClientLimit,
    tasks: JoinSet<()>,
    addresses: Vec<OpenPort>,
    /// In the order in which they were last looked up.
    names: VecDeque<NamedStandIn>,
    /// The low half of the last address that a name was given.
    last_number: u16,
}

struct NamedStandIn {
    name: String,
    address: Ipv4Addr,
    ports: BTreeMap<u16, OpenPort>,
}

/// Dropping this closes the listener. Its open connections go on.
type OpenPort = DropGuard;

impl StandIns {
    pub fn new(current_link: CurrentLink, limit: ClientLimit) -> Self {
        Self {
            current_link,
            limit,
            tasks: JoinSet::new(),
            addresses: Vec::new(),
            names: VecDeque::new(),
            last_number: 0,
        }
    }

    /// Stands in for those listed addresses that the box can bind, and gives them.
    pub fn open_addresses(&mut self, listed: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
        let mut opened = Vec::new();
        for address in listed {
            if address.ip().is_loopback()
                && !is_localhost(address.ip())
                && opened.len() < MAX_ADDRESS_LISTENERS
                && let Ok(port) = self.listen(address, address.ip().to_string())
            {
                self.addresses.push(port);
                opened.push(address);
            }
        }
        opened
    }

    /// Stands in for a name, and gives its address.
    ///
    /// It fails if a local server has a listed port on every address, since that server would then
    /// get the connections that are meant for the host.
    pub fn open_name(&mut self, name: &str, listed_ports: &[u16]) -> io::Result<Ipv4Addr> {
        let mut stand_in = self.take_or_make(name);
        let opened = listed_ports
            .iter()
            .try_for_each(|&port| self.open_port(&mut stand_in, port));
        for port in USUAL_PORTS {
            self.open_port(&mut stand_in, port).ok();
        }

        let address = stand_in.address;
        if !stand_in.ports.is_empty() {
            self.names.push_back(stand_in);
        }
        while self.names.len() > 1 && self.name_listeners() > MAX_NAME_LISTENERS {
            self.names.pop_front();
        }
        opened.map(|()| address)
    }

    fn name_listeners(&self) -> usize {
        self.names.iter().map(|known| known.ports.len()).sum()
    }

    fn take_or_make(&mut self, name: &str) -> NamedStandIn {
        let index = self.names.iter().position(|known| known.name == name);
        if let Some(known) = index.and_then(|index| self.names.remove(index)) {
            return known;
        }

        self.last_number = self.last_number.wrapping_add(1);
        let [first, second] = NAME_NETWORK;
        let [third, fourth] = self.last_number.to_be_bytes();
        NamedStandIn {
            name: name.into(),
            address: Ipv4Addr::new(first, second, third, fourth),
            ports: BTreeMap::new(),
        }
    }

    fn open_port(&mut self, stand_in: &mut NamedStandIn, port: u16) -> io::Result<()> {
        if stand_in.ports.contains_key(&port) {
            return Ok(());
        }
        let open = self.listen((stand_in.address, port).into(), stand_in.name.clone())?;
        stand_in.ports.insert(port, open);
        Ok(())
    }

    /// Passes the connections to `address` on to the same port of `host`.
    fn listen(&mut self, address: SocketAddr, host: String) -> io::Result<OpenPort> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let stand_in = StandIn {
            listener: socket.listen(BACKLOG)?,
            destination: Destination {
                host,
                port: address.port().into(),
            },
            current_link: self.current_link.clone(),
        };

        let closed = CancellationToken::new();
        while self.tasks.try_join_next().is_some() {}
        self.tasks
            .spawn(stand_in.serve(self.limit.clone(), closed.clone()));
        Ok(closed.drop_guard())
    }
}

/// Whether the address is one that stays the box's own, for its local servers.
pub fn is_localhost(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

/// One port of one host.
struct StandIn {
    listener: TcpListener,
    destination: Destination,
    current_link: CurrentLink,
}

impl StandIn {
    async fn serve(self, limit: ClientLimit, closed: CancellationToken) {
        let mut clients = JoinSet::new();
        let serve = |client| relay(client, self.destination.clone(), self.current_link.clone());
        let serving = limit.serve(&self.listener, &mut clients, serve);
        closed.run_until_cancelled(serving).await;

        drop(self.listener);
        while clients.join_next().await.is_some() {}
    }
}

async fn relay(mut client: TcpStream, destination: Destination, current_link: CurrentLink) {
    let is_whole = match EgressTunnel::open(&current_link, destination).await {
        Ok(tunnel) => tunnel.relay(&mut client).await,
        Err(_) => false,
    };
    if !is_whole {
        // This makes the close a reset, so that the command does not take it for the host's end.
        sockopt::set_socket_linger(&client, Some(Duration::ZERO)).ok();
    }
}
