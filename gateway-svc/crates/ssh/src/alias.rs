//! Turns a host into a plan for reaching it, by asking the user's own `ssh -G` and `ssh-keygen -F`.

use std::{
    env,
    ffi::OsStr,
    net::IpAddr,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use tokio::process::Command;

use super::{Error, auth::Login, trust::Trust};
use gateway_config::expand_home;
use gateway_domain::environment::Host;

/// One server on the way to a host.
#[derive(Debug)]
pub struct Hop {
    pub host: String,
    pub port: u16,
    /// Only the first hop has one.
    pub proxy_command: Option<String>,
    pub login: Login,
    pub trust: Trust,
}

/// More than anyone chains, and it ends a configuration that jumps through itself.
const MAX_HOPS: usize = 8;

/// The hops to a host, nearest first.
pub async fn resolve(host: &Host) -> Result<Vec<Hop>, Error> {
    if let Some(hop) = spelled_out(host)? {
        return Ok(vec![hop]);
    }
    let mut args = Vec::new();
    args.extend(
        host.port
            .iter()
            .flat_map(|port| ["-p".into(), port.to_string()]),
    );
    args.extend(
        host.user
            .iter()
            .flat_map(|user| ["-l".into(), user.clone()]),
    );
    args.extend(["--".into(), host.name.clone()]);
    let mut hops = Vec::new();
    while hops.len() < MAX_HOPS {
        let options = Options::read(host, args).await?;
        hops.insert(0, options.hop(hops.is_empty().then_some(host)).await?);
        let Some(jumps) = options.get("proxyjump") else {
            return Ok(hops);
        };
        let jumps = options.expand(jumps);
        let (earlier, last) = jumps
            .rsplit_once(',')
            .map_or((None, &*jumps), |(earlier, last)| (Some(earlier), last));
        args = earlier
            .iter()
            .flat_map(|&earlier| ["-J".into(), earlier.into()])
            .collect();
        args.extend(jump_arguments(last));
    }
    Err(Error::Alias {
        name: host.name.clone(),
        why: format!("it takes over {MAX_HOPS} jumps; check ProxyJump"),
    })
}

/// `[USER@]HOST[:PORT]` as arguments, since `ssh` takes fewer names in a URL than in `ProxyJump`.
fn jump_arguments(jump: &str) -> Vec<String> {
    if jump.starts_with("ssh://") {
        return vec!["--".into(), jump.into()];
    }
    let (user, rest) = jump
        .rsplit_once('@')
        .map_or((None, jump), |(user, rest)| (Some(user), rest));
    let with_port = rest
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok());
    let (host, port) = with_port.map_or((rest, None), |(host, port)| (host, Some(port)));
    let options = [
        ("-l", user),
        ("-p", port),
        ("--", Some(host.trim_matches(['[', ']']))),
    ];
    options
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.into(), value?.into()]))
        .flatten()
        .collect()
}

pub fn label(host: &str, port: u16) -> String {
    format!("{host} port {port}")
}

/// An address with its user and both keys leaves nothing to look up.
fn spelled_out(host: &Host) -> Result<Option<Hop>, Error> {
    let Host {
        name,
        user: Some(user),
        identity_file: Some(file),
        host_key: Some(key),
        ssh_config: None,
        ..
    } = host
    else {
        return Ok(None);
    };
    if name.parse::<IpAddr>().is_err() {
        return Ok(None);
    }
    let port = host.port.unwrap_or(22);
    let login = only_key(
        Login {
            user: user.clone(),
            agent: own_agent(),
            ..Login::default()
        },
        file,
    );
    let trust = Trust::pinned(&label(name, port), key)?;
    Ok(Some(Hop {
        host: name.clone(),
        port,
        proxy_command: None,
        login,
        trust,
    }))
}

fn only_key(login: Login, file: &Path) -> Login {
    Login {
        files: vec![expand_home(file)],
        files_required: true,
        identities_only: true,
        ..login
    }
}

fn own_agent() -> Option<PathBuf> {
    env::var_os("SSH_AUTH_SOCK").map(PathBuf::from)
}

/// What `ssh -G` printed.
struct Options<'a> {
    host: &'a Host,
    args: Vec<String>,
    printed: String,
}

impl<'a> Options<'a> {
    async fn read(host: &'a Host, args: Vec<String>) -> Result<Self, Error> {
        let mut command = Command::new("ssh");
        command.args(["-G", "-T"]);
        if let Some(file) = &host.ssh_config {
            command.arg("-F").arg(expand_home(file));
        }
        let output = run(&host.name, command.args(&args)).await?;
        if !output.status.success() {
            let why = gateway_text::one_line(&String::from_utf8_lossy(&output.stderr), 500);
            return Err(Error::Alias {
                name: host.name.clone(),
                why,
            });
        }
        Ok(Self {
            host,
            args,
            printed: String::from_utf8_lossy(&output.stdout).into(),
        })
    }

    fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        let values = self
            .printed
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '));
        values.filter(|&value| value != "none")
    }

    fn get(&self, key: &'static str) -> Option<&str> {
        self.all(key).next()
    }

    /// Fills in the `%` tokens of a jump or a proxy command, which `ssh -G` leaves as they are.
    fn expand(&self, value: &str) -> String {
        let mut expanded = String::new();
        let mut chars = value.chars();
        while let Some(c) = chars.next() {
            let option = |key| self.get(key).unwrap_or_default().to_owned();
            expanded += &match (c == '%').then(|| chars.next()).flatten() {
                None => c.into(),
                Some('%') => "%".into(),
                Some('h') => option("hostname"),
                Some('p') => option("port"),
                Some('r') => option("user"),
                Some('n') => option("host"),
                Some('k') => self
                    .get("hostkeyalias")
                    .map_or_else(|| option("host"), Into::into),
                Some(other) => format!("%{other}"),
            };
        }
        expanded
    }

    /// `ssh -G` leaves the tokens, `${VARIABLE}` and `~USER` in the name of a key file, but fills in the same ones in a
    /// control path. Asking for that keeps `%C` right, whose recipe differs between versions.
    async fn paths(&self, key: &'static str) -> Result<Vec<PathBuf>, Error> {
        let mut paths = Vec::new();
        for value in Vec::from_iter(self.all(key)) {
            let path = expand_home(value.as_ref());
            paths.push(if value.contains(['%', '$']) || path.is_relative() {
                let asked = Self::read(
                    self.host,
                    [&["-S".into(), value.into()], &self.args[..]].concat(),
                )
                .await?;
                asked.get("controlpath").unwrap_or(value).into()
            } else {
                path
            });
        }
        Ok(paths)
    }

    /// `profile` has the overrides, which hold for the destination and not for its jump hosts.
    async fn hop(&self, profile: Option<&Host>) -> Result<Hop, Error> {
        let host = self.get("hostname").unwrap_or_default().to_owned();
        let port = self
            .get("port")
            .and_then(|port| port.parse().ok())
            .unwrap_or(22);
        let agent = match self
            .printed
            .lines()
            .find_map(|line| line.strip_prefix("identityagent "))
        {
            None | Some("SSH_AUTH_SOCK") => own_agent(),
            Some(value) => match value.strip_prefix('$') {
                Some(variable) => env::var_os(variable).map(PathBuf::from),
                None => self.paths("identityagent").await?.pop(),
            },
        };
        let only_file = profile.and_then(|profile| profile.identity_file.as_ref());
        // A name that cannot be filled in is no obstacle when the profile has its own key.
        let files = if only_file.is_some() {
            Vec::new()
        } else {
            self.paths("identityfile").await?
        };
        let mut login = Login {
            user: self.get("user").unwrap_or_default().into(),
            files,
            certificates: self.paths("certificatefile").await?,
            identities_only: self.get("identitiesonly") == Some("yes"),
            agent,
            ..Login::default()
        };
        if let Some(file) = only_file {
            login = only_key(login, file);
        }
        let trust = match profile.and_then(|profile| profile.host_key.as_ref()) {
            Some(key) => Trust::pinned(&label(&host, port), key)?,
            None => self.known_keys(&host, port).await?,
        };
        let trust = trust.with_revocation_files(self.paths("revokedhostkeys").await?);
        let proxy_command = self.get("proxycommand").map(|command| self.expand(command));
        Ok(Hop {
            host,
            port,
            proxy_command,
            login,
            trust,
        })
    }

    async fn known_keys(&self, host: &str, port: u16) -> Result<Trust, Error> {
        let alias = self.get("hostkeyalias");
        let name = alias.map_or_else(
            || {
                if port == 22 {
                    host.into()
                } else {
                    format!("[{host}]:{port}")
                }
            },
            Into::into,
        );
        let mut files = Vec::new();
        for list in ["userknownhostsfile", "globalknownhostsfile"]
            .into_iter()
            .filter_map(|key| self.get(key))
        {
            // The list is joined with spaces and not quoted, so only a space before `/` or `~` parts two paths.
            let list = list.replace(" /", "\n/").replace(" ~", "\n~");
            files.extend(
                list.lines()
                    .map(|file| expand_home(file.as_ref()))
                    .filter(|file| file.is_file()),
            );
        }
        let mut lines = String::new();
        for file in files {
            let args = [
                OsStr::new("-F"),
                name.as_ref(),
                "-f".as_ref(),
                file.as_ref(),
            ];
            lines += &String::from_utf8_lossy(
                &run(host, Command::new("ssh-keygen").args(args))
                    .await?
                    .stdout,
            );
        }
        Trust::known(&label(host, port), alias.unwrap_or(host), &lines)
    }
}

async fn run(name: &str, command: &mut Command) -> Result<Output, Error> {
    let output = command
        .stdin(Stdio::null())
        .process_group(0)
        .kill_on_drop(true)
        .output()
        .await;
    let why = |error| {
        format!("cannot run OpenSSH's client ({error}); install the package openssh-client")
    };
    output.map_err(|error| Error::Alias {
        name: name.into(),
        why: why(error),
    })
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
