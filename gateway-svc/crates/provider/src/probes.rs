//! The `probe` setting: where a sealed box must fail to connect.

use std::net::SocketAddr;

use serde::Deserialize;

/// The addresses that a sealed box must fail to connect to. They are not names, because a box that
/// merely lacks DNS is not sealed.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Probes {
    /// Addresses that stand for the open network. Default: public resolvers, which answer from
    /// anywhere.
    pub egress: Vec<SocketAddr>,
    /// Addresses that hand out cloud credentials. Default: the clouds' metadata services.
    pub metadata: Vec<SocketAddr>,
}

impl Probes {
    /// No addresses, so that no connection is tried.
    pub fn none() -> Self {
        Self {
            egress: Vec::new(),
            metadata: Vec::new(),
        }
    }
}

impl Default for Probes {
    fn default() -> Self {
        Self {
            egress: parse_addresses(&["1.1.1.1:443", "8.8.8.8:53", "[2606:4700:4700::1111]:443"]),
            metadata: parse_addresses(&["169.254.169.254:80", "[fd00:ec2::254]:80"]),
        }
    }
}

fn parse_addresses(addresses: &[&str]) -> Vec<SocketAddr> {
    addresses
        .iter()
        .map(|text| text.parse().expect("an address"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_cover_both_families_and_each_list_is_replaced_alone() {
        let defaults = Probes::default();
        for list in [&defaults.egress, &defaults.metadata] {
            assert!(list.iter().any(SocketAddr::is_ipv4) && list.iter().any(SocketAddr::is_ipv6));
        }
        let set: Probes = toml::from_str("egress = ['192.0.2.1:80']").unwrap();
        assert_eq!(
            set,
            Probes {
                egress: vec![([192, 0, 2, 1], 80).into()],
                ..defaults
            }
        );
    }
}
