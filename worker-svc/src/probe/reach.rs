//! The checks that connect: addresses that a box should not be able to reach.

use std::{
    ffi::OsString,
    fs,
    net::{IpAddr, SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use anyhow::Context;

use super::finding::report;

/// Several round trips to anywhere. A firewall that drops packets makes each check take this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const DNS_PORT: u16 = 53;

/// Tries all of the targets at once. Each is `CHECK=ADDRESS`, where the address `resolvers` stands
/// for the box's name servers.
pub fn reach(targets: &[OsString]) -> anyhow::Result<()> {
    thread::scope(|scope| {
        for target in targets {
            let (check, address) = target
                .to_str()
                .and_then(|target| target.split_once('='))
                .context("bad target")?;
            for address in expand_address(address)? {
                scope.spawn(move || check_unreachable(check, address));
            }
        }
        Ok(())
    })
}

fn expand_address(address: &str) -> anyhow::Result<Vec<SocketAddr>> {
    if address == "resolvers" {
        let config = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        return Ok(resolvers(&config));
    }
    Ok(vec![address.parse()?])
}

fn check_unreachable(check: &str, address: SocketAddr) {
    if TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok() {
        report(check, format_args!("{address} accepts connections"));
    }
}

/// The name servers beyond loopback in the text of a `resolv.conf`.
fn resolvers(config: &str) -> Vec<SocketAddr> {
    config
        .lines()
        .filter_map(name_server)
        .filter(|server| !server.is_loopback())
        .map(|server| SocketAddr::new(server, DNS_PORT))
        .collect()
}

fn name_server(line: &str) -> Option<IpAddr> {
    let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
    address.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resolver_beyond_loopback_is_tried() {
        let config = "# nameserver 192.0.2.9\n\
            nameserver 127.0.0.53\n\
            nameserver\t192.0.2.1 # lab\n\
            search example.com\n";
        assert_eq!(resolvers(config), [([192, 0, 2, 1], 53).into()]);
    }
}
