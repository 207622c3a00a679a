//! The checks that only read: variables, files, sockets and routes that a box should not have.

use std::{
    env,
    fs::{self, File},
    path::Path,
};

use anyhow::Context;
use rustix::fs::{Access, access};

use super::finding::report;

/// A variable whose name ends like this probably holds a secret.
const SECRET_ENDINGS: &[&str] = &[
    "_TOKEN",
    "_SECRET",
    "_PASSWORD",
    "_API_KEY",
    "_ACCESS_KEY",
    "_SECRET_KEY",
];
/// Variables that lead to a cloud role's credentials.
const ROLE_VARIABLES: &[&str] = &[
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
];
/// Files that hold a cloud role's credentials.
const ROLE_FILES: &[&str] = &["/var/run/secrets/kubernetes.io/serviceaccount/token"];
/// Whoever can write to one of these controls the machine.
const CONTAINER_SOCKETS: &[&str] = &[
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
];
/// Where common tools keep credentials, relative to the home folder.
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

/// Prints this build's hash, the home folder, and each finding.
pub fn look() -> anyhow::Result<()> {
    let program = File::open("/proc/self/exe").context("cannot read /proc; mount it on the box")?;
    let build_hash = blake3::Hasher::new().update_reader(program)?.finalize();
    println!("hash={build_hash}");
    let home = env::home_dir().unwrap_or_default();
    println!("home={}", home.display());

    check_variables();
    check_files(&home);
    check_container_sockets();
    check_routes();
    Ok(())
}

fn check_variables() {
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if !value.is_empty()
            && let Some(check) = check_failed_by(&name)
        {
            report(check, format_args!("{name} is set"));
        }
    }
}

/// The check that fails if this variable is set.
fn check_failed_by(variable: &str) -> Option<&'static str> {
    if variable == "SSH_AUTH_SOCK" {
        Some("ssh-agent")
    } else if ROLE_VARIABLES.contains(&variable) {
        Some("instance-role")
    } else if looks_secret(variable) {
        Some("environment")
    } else {
        None
    }
}

fn looks_secret(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    SECRET_ENDINGS
        .iter()
        .any(|ending| variable.ends_with(ending))
}

fn check_files(home: &Path) {
    for path in ROLE_FILES {
        if has_readable_content(path.as_ref()) {
            report("instance-role", format_args!("{path} is readable"));
        }
    }
    for path in CREDENTIAL_FILES {
        if has_readable_content(&home.join(path)) {
            report("home", format_args!("~/{path} is readable"));
        }
    }
}

fn has_readable_content(path: &Path) -> bool {
    access(path, Access::READ_OK).is_ok() && path.metadata().is_ok_and(|file| file.len() > 0)
}

fn check_container_sockets() {
    let uid = rustix::process::getuid().as_raw();
    let rootless = format!("/run/user/{uid}/docker.sock");
    let mut sockets = CONTAINER_SOCKETS.iter().copied().chain([rootless.as_str()]);
    if let Some(path) = sockets.find(|&path| access(path, Access::WRITE_OK).is_ok()) {
        report("docker-socket", format_args!("{path} is writable"));
    }
}

fn check_routes() {
    let ipv4_table = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let ipv6_table = fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default();
    if let Some(interface) = routed_interface(&ipv4_table, &ipv6_table) {
        report(
            "egress",
            format_args!("there is a route through {interface}"),
        );
    }
}

/// An interface other than loopback that has a route in one of the kernel's tables.
fn routed_interface<'a>(ipv4_table: &'a str, ipv6_table: &'a str) -> Option<&'a str> {
    // The IPv4 table has a header, and names the interface first. The IPv6 table names it last.
    let ipv4_routes = ipv4_table.lines().skip(1);
    let ipv4_interfaces = ipv4_routes.filter_map(|route| route.split_whitespace().next());
    let ipv6_routes = ipv6_table.lines();
    let ipv6_interfaces = ipv6_routes.filter_map(|route| route.split_whitespace().last());
    ipv4_interfaces
        .chain(ipv6_interfaces)
        .find(|&name| name != "lo")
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
    fn the_variables_of_a_stock_image_are_not_secrets() {
        for variable in ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "lab_api_key"] {
            assert!(looks_secret(variable), "{variable}");
        }
        for variable in ["GPG_KEY", "PATH", "TOKENIZERS_PARALLELISM"] {
            assert!(!looks_secret(variable), "{variable}");
        }
    }
}
