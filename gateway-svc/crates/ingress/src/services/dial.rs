//! Opens an egress connection, if a box's list of hosts allows it.
//!
//! A name that is not listed is never resolved, since even a lookup could carry data out. A name is
//! resolved only once, so the address that is dialled is the one that was checked.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{FutureExt, future::select_ok};
use gateway_support::failpoint;
use outrigger_protocol::egress::{EgressHost, HostRule, may_dial};
use rustix::net::sockopt;
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};

use super::refusal::Unlisted;

/// The time for resolving a host and connecting to it.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// Each address gets this head start on the next, so that a dead IPv6 route costs little.
const STAGGER: Duration = Duration::from_millis(250);
/// The most addresses of one host that are tried.
const MAX_ADDRESSES: usize = 8;
/// The quiet after which TCP probes the host. It is within what NAT routers remember.
const KEEPALIVE: Duration = Duration::from_mins(1);

/// Why no connection was made.
pub enum DialError {
    /// The list does not allow the host, or any address that the host has.
    Unlisted(Unlisted),
    /// The host is allowed, but cannot be resolved or does not answer.
    Unreachable(io::Error),
}

/// Connects to `host`, if `rules` allow it.
pub async fn dial(rules: &[HostRule], host: EgressHost, port: u16) -> Result<TcpStream, DialError> {
    match timeout(DIAL_TIMEOUT, check_and_connect(rules, host, port)).await {
        Ok(dialled) => dialled,
        Err(elapsed) => Err(DialError::Unreachable(elapsed.into())),
    }
}

async fn check_and_connect(
    rules: &[HostRule],
    host: EgressHost,
    port: u16,
) -> Result<TcpStream, DialError> {
    let entry = HostRule::needed_for(host.clone(), port);
    if !rules.iter().any(|rule| rule.allows(&host, port)) {
        return Err(DialError::Unlisted(Unlisted::host(entry)));
    }

    failpoint!("egress.dial.before");
    let resolved = resolve(host, port).await.map_err(DialError::Unreachable)?;
    let Some(first) = resolved.first() else {
        return Err(DialError::Unreachable(io::ErrorKind::NotFound.into()));
    };
    let allowed: Vec<_> = resolved
        .iter()
        .copied()
        .filter(|&address| may_dial(rules, address))
        .take(MAX_ADDRESSES)
        .collect();
    if allowed.is_empty() {
        let address = first.ip();
        return Err(DialError::Unlisted(Unlisted {
            needed: HostRule::needed_for(EgressHost::Address(address.to_canonical()), port),
            problem: format!("{entry} leads to {address}, which is not a public address"),
        }));
    }

    let stream = connect_to_any(allowed)
        .await
        .map_err(DialError::Unreachable)?;
    failpoint!("egress.dial.after");
    stream.set_nodelay(true).ok();
    enable_keepalive(&stream).ok();
    Ok(stream)
}

async fn resolve(host: EgressHost, port: u16) -> io::Result<Vec<SocketAddr>> {
    match host {
        EgressHost::Address(address) => Ok(vec![(address, port).into()]),
        EgressHost::Name(name) => Ok(lookup_host((name, port)).await?.collect()),
    }
}

/// Tries the addresses with staggered starts, and gives the first connection that opens. There must
/// be at least one address.
async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = Vec::new();
    let mut delay = Duration::ZERO;
    for address in addresses {
        attempts.push(connect_after(delay, address).boxed());
        delay += STAGGER;
    }
    let (stream, _slower_attempts) = select_ok(attempts).await?;
    Ok(stream)
}

async fn connect_after(delay: Duration, address: SocketAddr) -> io::Result<TcpStream> {
    // Even a sleep of no length waits for the timer's next tick.
    if !delay.is_zero() {
        sleep(delay).await;
    }
    TcpStream::connect(address).await
}

/// Without keep-alives, a host that vanishes would go on holding one of the box's connections.
fn enable_keepalive(stream: &TcpStream) -> rustix::io::Result<()> {
    sockopt::set_tcp_keepidle(stream, KEEPALIVE)?;
    sockopt::set_socket_keepalive(stream, true)
}
