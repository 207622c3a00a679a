//! `worker-svc probe`: the box's half of the hygiene checks. Each finding is a line `found=CHECK DETAIL`.
//!
//! `look` only reads, and also gives this build's hash. `reach CHECK=ADDRESS...` connects to just the addresses given,
//! where `resolvers` stands for the box's name servers.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    net::{IpAddr, SocketAddr, TcpStream},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use rustix::fs::{Access, access};

/// Several round trips to anywhere. A firewall that drops packets makes each check take this long.
const REACH_TIME: Duration = Duration::from_secs(2);

const SECRET_ENDINGS: &[&str] = &[
    "_TOKEN",
    "_SECRET",
    "_PASSWORD",
    "_API_KEY",
    "_ACCESS_KEY",
    "_SECRET_KEY",
];
const ROLE_VARIABLES: &[&str] = &[
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
];
const ROLE_FILES: &[&str] = &["/var/run/secrets/kubernetes.io/serviceaccount/token"];
const CONTAINER_SOCKETS: &[&str] = &[
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
];
const CREDENTIAL_FILES: &[&str] = &[
    ".aws/credentials",
    ".azure/msal_token_cache.json",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud/application_default_credentials.json",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".git-credentials",
    ".kube/config",
    ".netrc",
    ".pypirc",
    ".ssh/id_ecdsa",
    ".ssh/id_ed25519",
    ".ssh/id_rsa",
];

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    match args.split_first() {
        Some((mode, [])) if mode == "look" => look(),
        Some((mode, targets)) if mode == "reach" => reach(targets),
        _ => bail!("usage: worker-svc probe look | reach CHECK=ADDRESS..."),
    }
}

fn found(check: &str, detail: impl std::fmt::Display) {
    println!("found={check} {detail}");
}

fn look() -> anyhow::Result<()> {
    let own = File::open("/proc/self/exe").context("cannot read /proc; mount it on the box")?;
    println!(
        "hash={}",
        blake3::Hasher::new().update_reader(own)?.finalize()
    );
    let home = env::home_dir().unwrap_or_default();
    println!("home={}", home.display());

    for (name, _) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
        match &*name.to_string_lossy() {
            "SSH_AUTH_SOCK" => found("ssh-agent", "SSH_AUTH_SOCK is set"),
            name if ROLE_VARIABLES.contains(&name) => {
                found("instance-role", format_args!("{name} is set"))
            }
            name if looks_secret(name) => found("environment", format_args!("{name} is set")),
            _ => {}
        }
    }
    let readable = |path: &Path| {
        access(path, Access::READ_OK).is_ok() && path.metadata().is_ok_and(|m| m.len() > 0)
    };
    for path in ROLE_FILES.iter().filter(|path| readable(path.as_ref())) {
        found("instance-role", format_args!("{path} is readable"));
    }
    for path in CREDENTIAL_FILES
        .iter()
        .filter(|path| readable(&home.join(path)))
    {
        found("home", format_args!("~/{path} is readable"));
    }
    let rootless = format!(
        "/run/user/{}/docker.sock",
        rustix::process::getuid().as_raw()
    );
    let mut sockets = CONTAINER_SOCKETS.iter().copied().chain([rootless.as_str()]);
    if let Some(path) = sockets.find(|&path| access(path, Access::WRITE_OK).is_ok()) {
        found("docker-socket", format_args!("{path} is writable"));
    }
    let table = |name| fs::read_to_string(Path::new("/proc/net").join(name)).unwrap_or_default();
    if let Some(interface) = routed_interface(&table("route"), &table("ipv6_route")) {
        found(
            "egress",
            format_args!("there is a route through {interface}"),
        );
    }
    Ok(())
}

fn looks_secret(name: &str) -> bool {
    SECRET_ENDINGS
        .iter()
        .any(|ending| name.to_ascii_uppercase().ends_with(ending))
}

/// An interface other than loopback that has a route.
fn routed_interface<'a>(ipv4: &'a str, ipv6: &'a str) -> Option<&'a str> {
    let ipv4 = ipv4
        .lines()
        .skip(1)
        .filter_map(|route| route.split_whitespace().next());
    ipv4.chain(
        ipv6.lines()
            .filter_map(|route| route.split_whitespace().last()),
    )
    .find(|&name| name != "lo")
}

/// The name servers beyond loopback in a `resolv.conf`.
fn resolvers(config: &str) -> Vec<SocketAddr> {
    let server = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse::<IpAddr>()
            .ok()
    };
    config
        .lines()
        .filter_map(server)
        .filter(|server| !server.is_loopback())
        .map(|server| (server, 53).into())
        .collect()
}

fn reach(targets: &[OsString]) -> anyhow::Result<()> {
    thread::scope(|scope| {
        for target in targets {
            let (check, address) = target
                .to_str()
                .and_then(|text| text.split_once('='))
                .context("bad target")?;
            let addresses = match address {
                "resolvers" => {
                    resolvers(&fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
                }
                address => vec![address.parse()?],
            };
            for address in addresses {
                scope.spawn(move || {
                    if TcpStream::connect_timeout(&address, REACH_TIME).is_ok() {
                        found(check, format_args!("{address} accepts connections"));
                    }
                });
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_route_beyond_loopback_counts() {
        let header = "Iface\tDestination\n";
        let loopback = "00000000000000000000000000000001 80 0 0 0 lo\n";
        assert_eq!(routed_interface(header, loopback), None);
        assert_eq!(
            routed_interface(&format!("{header}eth0\t00000000\n"), loopback),
            Some("eth0")
        );
        assert_eq!(
            routed_interface(header, "00000000000000000000000000000000 00 0 0 0 wg0\n"),
            Some("wg0")
        );
    }

    #[test]
    fn only_a_resolver_beyond_loopback_is_tried() {
        let config = "# nameserver 192.0.2.9\nnameserver 127.0.0.53\nnameserver\t192.0.2.1 # lab\nsearch example.com\n";
        assert_eq!(resolvers(config), [([192, 0, 2, 1], 53).into()]);
    }

    #[test]
    fn the_variables_of_a_stock_image_are_not_secrets() {
        assert!(
            ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "lab_api_key"]
                .into_iter()
                .all(looks_secret)
        );
        assert!(
            !["GPG_KEY", "PATH", "TOKENIZERS_PARALLELISM"]
                .into_iter()
                .any(looks_secret)
        );
    }
}
