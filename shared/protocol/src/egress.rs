//! Which connections a profile's host list allows. Nothing here resolves a name or opens a socket.
//!
//! A destination must match a rule. Each address that it resolves to must then be public, or be
//! listed itself.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

/// The ports that a rule without a port allows.
const WEB_PORTS: [u16; 2] = [80, 443];
/// The longest DNS name.
const MAX_NAME_BYTES: usize = 253;

/// The text is not a host, or not an entry of a host list.
#[derive(Debug, thiserror::Error, PartialEq)]
#[error(
    "write a host as \"example.com\", \"*.example.com\", \"example.com:8443\" or an address, with \
     no scheme or path"
)]
pub struct BadHost;

/// Where a connection goes. Parsing gives each host one form, so that hosts can be compared.
#[derive(Clone, Debug, PartialEq)]
pub enum EgressHost {
    /// A DNS name, in lower case and without a final dot.
    Name(String),
    /// An address. An IPv4 address that was written as IPv6 is held as IPv4.
    Address(IpAddr),
}

impl FromStr for EgressHost {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        let in_brackets = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = in_brackets.unwrap_or(text).parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }

        let name = text.strip_suffix('.').unwrap_or(text);
        if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_dns_label) {
            return Err(BadHost);
        }
        Ok(Self::Name(name.to_ascii_lowercase()))
    }
}

fn is_dns_label(label: &str) -> bool {
    let mut bytes = label.bytes();
    !label.is_empty() && bytes.all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// One entry of a host list. It prints as it is written there.
#[derive(Clone, Debug, PartialEq)]
pub struct HostRule {
    host: EgressHost,
    /// Whether the rule stands for the names under `host`, and not for `host` itself.
    is_wildcard: bool,
    /// `None` stands for [`WEB_PORTS`].
    port: Option<u16>,
}

impl HostRule {
    /// The shortest entry that would allow this destination.
    pub fn needed_for(host: EgressHost, port: u16) -> Self {
        Self {
            host,
            is_wildcard: false,
            port: if WEB_PORTS.contains(&port) {
                None
            } else {
                Some(port)
            },
        }
    }

    /// Whether the rule covers this destination. Its addresses must still pass [`may_dial`].
    pub fn allows(&self, host: &EgressHost, port: u16) -> bool {
        self.ports_of(host).contains(&port)
    }

    /// The ports on which the rule allows this host. There are none if it does not cover the host.
    pub fn ports_of(&self, host: &EgressHost) -> &[u16] {
        if self.allows_host(host) {
            self.ports()
        } else {
            &[]
        }
    }

    /// The destinations of a rule that lists an address. A rule for a name has none.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let EgressHost::Address(address) = self.host else {
            return Vec::new();
        };
        let ports = self.ports().iter();
        ports.map(|&port| SocketAddr::new(address, port)).collect()
    }

    fn allows_host(&self, host: &EgressHost) -> bool {
        match (&self.host, host) {
            (EgressHost::Name(parent), EgressHost::Name(name)) if self.is_wildcard => name
                .strip_suffix(parent)
                .is_some_and(|subdomain| subdomain.ends_with('.')),
            (listed, host) => listed == host,
        }
    }

    fn ports(&self) -> &[u16] {
        match &self.port {
            Some(listed) => std::slice::from_ref(listed),
            None => &WEB_PORTS,
        }
    }
}

impl FromStr for HostRule {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        let is_wildcard = text.starts_with("*.");
        let (host, port) = split_port(text.strip_prefix("*.").unwrap_or(text))?;

        let is_wildcard_address = is_wildcard && matches!(host, EgressHost::Address(_));
        if port == Some(0) || is_wildcard_address {
            return Err(BadHost);
        }
        Ok(Self {
            host,
            is_wildcard,
            port,
        })
    }
}

/// Parses `HOST` or `HOST:PORT`.
fn split_port(text: &str) -> Result<(EgressHost, Option<u16>), BadHost> {
    // The whole text is tried first, because an IPv6 address has colons of its own.
    if let Ok(host) = text.parse() {
        return Ok((host, None));
    }
    let (host, port) = text.rsplit_once(':').ok_or(BadHost)?;
    let port = port.parse().map_err(|_| BadHost)?;
    Ok((host.parse()?, Some(port)))
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_wildcard {
            f.write_str("*.")?;
        }
        match &self.host {
            EgressHost::Name(name) => write!(f, "{name}")?,
            EgressHost::Address(IpAddr::V4(address)) => write!(f, "{address}")?,
            EgressHost::Address(IpAddr::V6(address)) => write!(f, "[{address}]")?,
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

/// Whether the Gateway may dial an address that a listed host resolved to.
pub fn may_dial(rules: &[HostRule], address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let host = EgressHost::Address(ip);
    is_public(ip) || rules.iter().any(|rule| rule.allows(&host, address.port()))
}

fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    let is_special = matches!(
        ip.octets(),
        // This network; multicast, reserved and broadcast.
        [0 | 224.., ..]
            // Carrier NAT, which VPNs and one cloud's metadata service use.
            | [100, 64..128, ..]
            // Protocol assignments, and benchmarking.
            | [192, 0, 0, _]
            | [198, 18 | 19, ..]
            // Azure's host agent, which has a public number but is the machine's own.
            | [168, 63, 129, 16]
    );
    !(is_special || ip.is_loopback() || ip.is_private() || ip.is_link_local())
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    match ip.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        // Teredo hides an IPv4 address, which may be a private one.
        [0x2001, 0, ..] => false,
        // Only 2000::/3 is global unicast.
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rule: &str, host: &str, port: u16) -> bool {
        rule.parse::<HostRule>()
            .unwrap()
            .allows(&host.parse().unwrap(), port)
    }

    #[test]
    fn a_rule_allows_its_host_and_ports_and_nothing_like_them() {
        assert!(allows("Example.com", "example.COM.", 443));
        assert!(allows("example.com", "example.com", 80));
        assert!(!allows("example.com", "example.com", 22));
        assert!(!allows("example.com:22", "example.com", 443));
        assert!(!allows("example.com", "a.example.com", 443));
        assert!(!allows("example.com", "example.com.test", 443));

        assert!(allows("*.example.com:8443", "a.b.example.com", 8443));
        assert!(!allows("*.example.com", "example.com", 443));
        assert!(!allows("*.example.com", "badexample.com", 443));

        assert!(allows("[::1]:8080", "[::1]", 8080));
        assert!(allows("10.0.0.5", "::ffff:10.0.0.5", 80));
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "",
            "*",
            "*.",
            "https://example.com",
            "example.com/a",
            "a..b",
            "a b",
            "a:0",
            "a:99999",
            "*.10.0.0.1",
        ] {
            assert_eq!(text.parse::<HostRule>(), Err(BadHost), "{text}");
        }
    }

    #[test]
    fn the_suggested_entry_allows_what_was_refused() {
        for (host, port, entry) in [
            ("a.test", 443, "a.test"),
            ("a.test", 22, "a.test:22"),
            ("::1", 81, "[::1]:81"),
        ] {
            assert_eq!(
                HostRule::needed_for(host.parse().unwrap(), port).to_string(),
                entry
            );
            assert!(allows(entry, host, port));
        }
    }

    #[test]
    fn an_address_that_is_not_public_must_be_listed_itself() {
        let not_public = "\
            127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 \
            100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 \
            :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 \
            64:ff9b::a9fe:a9fe 2002:7f00:1:: 2001::1";
        let by_name = ["example.com".parse().unwrap()];
        for text in not_public.split_whitespace() {
            let address = SocketAddr::new(text.parse().unwrap(), 443);
            assert!(!may_dial(&by_name, address), "{text}");
            assert!(may_dial(&[text.parse().unwrap()], address), "{text}");
            assert!(
                !may_dial(&[text.parse().unwrap()], SocketAddr::new(address.ip(), 22)),
                "{text}"
            );
        }
        for text in [
            "203.0.113.7",
            "172.32.0.1",
            "2001:db8::1",
            "64:ff9b::cb00:7107",
        ] {
            assert!(
                may_dial(&by_name, SocketAddr::new(text.parse().unwrap(), 443)),
                "{text}"
            );
        }
    }
}
