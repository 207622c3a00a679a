//! Turns a host name or an SSH alias into the hops that lead to it.

use std::{net::IpAddr, path::Path};

use gateway_domain::environment::SshHost;

use crate::{
    auth::{SshLogin, agent_from_env},
    error::{Error, server_label},
    ssh_config::{DEFAULT_PORT, SshConfig},
    trust::Trust,
};

/// More hops than anyone chains. The limit stops a configuration that jumps through itself.
const MAX_HOPS: usize = 8;

/// One server on the way to a host.
#[derive(Debug)]
pub struct Hop {
    pub host: String,
    pub port: u16,
    /// A shell command that connects to the server. Only the first hop has one.
    pub proxy_command: Option<String>,
    pub login: SshLogin,
    pub trust: Trust,
}

/// The keys that a profile sets. They hold for the destination, and not for its jump hosts.
#[derive(Clone, Copy, Default)]
struct KeyOverrides<'a> {
    identity_file: Option<&'a Path>,
    host_key: Option<&'a str>,
}

/// The hops to a host, nearest first.
pub async fn resolve(host: &SshHost) -> Result<Vec<Hop>, Error> {
    if let Some(hop) = hop_without_lookup(host)? {
        return Ok(vec![hop]);
    }

    let mut args = destination_arguments(host);
    let mut overrides = KeyOverrides {
        identity_file: host.identity_file.as_deref(),
        host_key: host.host_key.as_deref(),
    };

    // Work back from the destination: each server's configuration names the jump host before it.
    let mut hops = Vec::new();
    while hops.len() < MAX_HOPS {
        let config = SshConfig::read(host, args).await?;
        hops.insert(0, hop_from_config(&config, overrides).await?);

        let Some(jumps) = config.get("proxyjump") else {
            return Ok(hops);
        };
        args = last_jump_arguments(&config.expand_tokens(jumps));
        overrides = KeyOverrides::default();
    }

    Err(Error::Alias {
        name: host.name.clone(),
        why: format!("it takes over {MAX_HOPS} jumps; check ProxyJump"),
    })
}

/// The only hop to a host that is given as an IP address, with its user and both keys. Such a host
/// leaves nothing to look up. Any other gives `None`.
fn hop_without_lookup(host: &SshHost) -> Result<Option<Hop>, Error> {
    let SshHost {
        name,
        port,
        user: Some(user),
        identity_file: Some(identity_file),
        host_key: Some(host_key),
        ssh_config: None,
    } = host
    else {
        return Ok(None);
    };
    if name.parse::<IpAddr>().is_err() {
        return Ok(None);
    }

    let port = port.unwrap_or(DEFAULT_PORT);
    let login = SshLogin {
        user: user.clone(),
        agent: agent_from_env(),
        ..SshLogin::default()
    };
    Ok(Some(Hop {
        host: name.clone(),
        port,
        proxy_command: None,
        login: login.with_only_key(identity_file),
        trust: Trust::pinned(&server_label(name, port), host_key)?,
    }))
}

async fn hop_from_config(
    config: &SshConfig<'_>,
    overrides: KeyOverrides<'_>,
) -> Result<Hop, Error> {
    let host = config.hostname();
    let port = config.port();
    let login = login_from_config(config, overrides).await?;

    let server = server_label(host, port);
    let trust = match overrides.host_key {
        Some(key) => Trust::pinned(&server, key)?,
        None => {
            let principal = config.get("hostkeyalias").unwrap_or(host);
            Trust::from_known_hosts(&server, principal, &config.known_hosts_lines().await?)?
        }
    };
    let revocation_files = config.paths("revokedhostkeys").await?;

    let proxy_command = config.get("proxycommand");
    Ok(Hop {
        host: host.into(),
        port,
        proxy_command: proxy_command.map(|command| config.expand_tokens(command)),
        login,
        trust: trust.with_revocation_files(revocation_files),
    })
}

async fn login_from_config(
    config: &SshConfig<'_>,
    overrides: KeyOverrides<'_>,
) -> Result<SshLogin, Error> {
    let mut login = SshLogin {
        user: config.get("user").unwrap_or_default().into(),
        agent: config.agent_socket().await?,
        identities_only: config.get("identitiesonly") == Some("yes"),
        ..SshLogin::default()
    };
    match overrides.identity_file {
        // `IdentityFile` is not even read, so a name in it that cannot be expanded does no harm.
        Some(file) => login = login.with_only_key(file),
        None => login.files = config.paths("identityfile").await?,
    }
    login.certificates = config.paths("certificatefile").await?;
    Ok(login)
}

/// The arguments that name the profile's host to `ssh`.
fn destination_arguments(host: &SshHost) -> Vec<String> {
    let mut args = Vec::new();
    if let Some(port) = host.port {
        args.extend(["-p".into(), port.to_string()]);
    }
    if let Some(user) = &host.user {
        args.extend(["-l".into(), user.clone()]);
    }
    args.extend(["--".into(), host.name.clone()]);
    args
}

/// The arguments that name the last host of a `ProxyJump` list, reached through the earlier ones.
fn last_jump_arguments(jumps: &str) -> Vec<String> {
    let Some((earlier, last)) = jumps.rsplit_once(',') else {
        return jump_arguments(jumps);
    };
    let mut args = vec!["-J".into(), earlier.into()];
    args.extend(jump_arguments(last));
    args
}

/// `[USER@]HOST[:PORT]` as separate arguments. It cannot simply become an `ssh://` URL, because
/// `ssh` accepts fewer names in a URL than in `ProxyJump`.
fn jump_arguments(jump: &str) -> Vec<String> {
    if jump.starts_with("ssh://") {
        return vec!["--".into(), jump.into()];
    }

    let mut args = Vec::new();
    let mut host = jump;
    if let Some((user, rest)) = host.rsplit_once('@') {
        args.extend(["-l".into(), user.into()]);
        host = rest;
    }
    if let Some((rest, port)) = host.rsplit_once(':')
        && port.parse::<u16>().is_ok()
    {
        args.extend(["-p".into(), port.into()]);
        host = rest;
    }
    args.extend(["--".into(), host.trim_matches(['[', ']']).into()]);
    args
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_split_at_its_last_at_sign_and_its_port() {
        let split =
            ["_b", "me@example.com@b:22", "u@[fd00::1]"].map(|jump| jump_arguments(jump).join(" "));
        assert_eq!(
            split,
            ["-- _b", "-l me@example.com -p 22 -- b", "-l u -- fd00::1"]
        );
    }
}
