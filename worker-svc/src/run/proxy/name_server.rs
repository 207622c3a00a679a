//! A sandbox's name server. It asks the Gateway only whether a name is listed, and nobody resolves
//! the name until a command connects.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use outrigger_protocol::{
    egress::EgressHost,
    worker::{LookUpRequest, egress_service_client::EgressServiceClient},
};
use parking_lot::Mutex;
use tokio::{
    net::UdpSocket,
    time::{sleep, timeout},
};

use super::{
    dns::{Answer, MAX_PACKET_BYTES, Query},
    stand_ins::StandIns,
};
use crate::run::current_link::CurrentLink;

/// A box asks for this server by naming its address in [`RESOLVER_SETTINGS`].
const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 53, 0, 1);
const PORT: u16 = 53;
const RESOLVER_SETTINGS: &str = "/etc/resolv.conf";
const BIND_TRIES: u32 = 100;
const BIND_PAUSE: Duration = Duration::from_millis(20);
/// Further queries wait in the socket. The Gateway takes twice as many calls at once.
const MAX_OPEN_QUERIES: usize = 16;
/// A resolver sends its query again after five seconds, and takes a late answer to the first.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);

/// Answers the queries of the box's commands.
pub struct NameServer {
    socket: UdpSocket,
    stand_ins: Mutex<StandIns>,
    current_link: CurrentLink,
}

/// The server's socket. `None` if the box does not ask for the server, or keeps the port for root.
pub async fn bind() -> Option<UdpSocket> {
    let settings = fs::read_to_string(RESOLVER_SETTINGS).ok()?;
    let wanted = format!("nameserver {ADDRESS}");
    if !settings.lines().any(|line| line == wanted) {
        return None;
    }

    // The worker that this one replaces may take a moment to let go of the port.
    for _ in 0..BIND_TRIES {
        match UdpSocket::bind((ADDRESS, PORT)).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => sleep(BIND_PAUSE).await,
            bound => return bound.ok(),
        }
    }
    None
}

impl NameServer {
    pub fn new(socket: UdpSocket, stand_ins: StandIns, current_link: CurrentLink) -> Self {
        Self {
            socket,
            stand_ins: Mutex::new(stand_ins),
            current_link,
        }
    }

    /// Serves for ever. Dropping the future ends the stand-ins too.
    pub async fn serve(self) {
        let mut packet = [0; MAX_PACKET_BYTES];
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = open.next() => {}
                received = self.socket.recv_from(&mut packet), if open.len() < MAX_OPEN_QUERIES => {
                    if let Ok((length, client)) = received
                        && let Some(query) = Query::parse(&packet[..length])
                    {
                        open.push(self.respond(query, client));
                    }
                }
            }
        }
    }

    async fn respond(&self, query: Query, client: SocketAddr) {
        let response = query.response(self.answer(&query.name).await);
        self.socket.send_to(&response, client).await.ok();
    }

    async fn answer(&self, name: &str) -> Answer {
        // These names mean the box itself (RFC 6761).
        if name == "localhost" || name.ends_with(".localhost") {
            return Answer::Address(Ipv4Addr::LOCALHOST);
        }
        if !matches!(name.parse(), Ok(EgressHost::Name(_))) {
            return Answer::NoSuchName;
        }

        let Some(ports) = self.listed_ports(name).await else {
            return Answer::Failure;
        };
        if ports.is_empty() {
            return Answer::NoSuchName;
        }
        match self.stand_ins.lock().open_name(name, &ports) {
            Ok(address) => Answer::Address(address),
            Err(error) => {
                eprintln!("cannot stand in for {name}: {error}");
                Answer::Failure
            }
        }
    }

    /// The ports on which the name may be reached now. `None` if the Gateway does not say.
    async fn listed_ports(&self, name: &str) -> Option<Vec<u16>> {
        let asking = self.current_link.call_with_retry(|link| async move {
            let request = link.request(LookUpRequest { name: name.into() });
            let mut client = EgressServiceClient::new(link.channel.clone());
            client.look_up(request).await
        });
        let response = timeout(LOOKUP_DEADLINE, asking).await.ok()?.ok()?;
        let ports = response.into_inner().ports.into_iter();
        Some(ports.filter_map(|port| port.try_into().ok()).collect())
    }
}
