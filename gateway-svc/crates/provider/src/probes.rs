//! The `probe` setting: where a sealed box must fail to connect.

use std::net::SocketAddr;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Probes {
    pub egress: Vec<SocketAddr>,
    pub metadata: Vec<SocketAddr>,
}

impl Probes {
    pub fn none() -> Self {
        Self {
            egress: Vec::new(),
            metadata: Vec::new(),
        }
    }
}

/// Public resolvers that answer from anywhere, and the clouds' metadata services. They are addresses, because a box
/// that merely lacks DNS is not sealed.
impl Default for Probes {
    fn default() -> Self {
        let parse = |addresses: &[&str]| {
            addresses
                .iter()
                .map(|text| text.parse().expect("an address"))
                .collect()
        };
        Self {
            egress: parse(&["1.1.1.1:443", "8.8.8.8:53", "[2606:4700:4700::1111]:443"]),
            metadata: parse(&["169.254.169.254:80", "[fd00:ec2::254]:80"]),
        }
    }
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
