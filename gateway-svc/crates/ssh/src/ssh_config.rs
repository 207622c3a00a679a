//! Reads the user's SSH configuration by asking their own `ssh -G` and `ssh-keygen -F`, which know
//! its rules better than any parser would.

use std::{
    env,
    path::PathBuf,
    process::{Output, Stdio},
};

use gateway_config::expand_home;
use gateway_domain::environment::SshHost;
use tokio::process::Command;

use crate::{auth::agent_from_env, error::Error};

pub const DEFAULT_PORT: u16 = 22;

/// The options that `ssh` would use for one server.
pub struct SshConfig<'a> {
    /// The profile's host, which chooses the config file. The server may be one of its jump hosts.
    destination: &'a SshHost,
    /// The arguments that name the server to `ssh`.
    args: Vec<String>,
    /// What `ssh -G` printed: a lower-case key and its value on each line.
    printed: String,
}

impl<'a> SshConfig<'a> {
    /// Asks `ssh -G` about the server that `args` name. This connects to nothing.
    pub async fn read(destination: &'a SshHost, args: Vec<String>) -> Result<Self, Error> {
        let mut command = Command::new("ssh");
        command.args(["-G", "-T"]);
        if let Some(file) = &destination.ssh_config {
            command.arg("-F").arg(expand_home(file));
        }
        command.args(&args);

        let output = run_openssh(&destination.name, &mut command).await?;
        if !output.status.success() {
            return Err(Error::Alias {
                name: destination.name.clone(),
                why: gateway_text::one_line(&String::from_utf8_lossy(&output.stderr), 500),
            });
        }
        Ok(Self {
            destination,
            args,
            printed: String::from_utf8_lossy(&output.stdout).into(),
        })
    }

    /// Every value of an option, exactly as printed.
    fn raw_values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.printed
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    /// Every value of an option, apart from `none`, which turns an option off.
    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.raw_values(key).filter(|&value| value != "none")
    }

    /// The first value of an option, unless it is unset or turned off.
    pub fn get(&self, key: &'static str) -> Option<&str> {
        self.values(key).next()
    }

    pub fn hostname(&self) -> &str {
        self.get("hostname").unwrap_or_default()
    }

    pub fn port(&self) -> u16 {
        let configured = self.get("port").and_then(|port| port.parse().ok());
        configured.unwrap_or(DEFAULT_PORT)
    }

    /// Fills in the `%` tokens of a jump or a proxy command, which `ssh -G` leaves as they are.
    pub fn expand_tokens(&self, value: &str) -> String {
        let mut expanded = String::new();
        let mut chars = value.chars();
        while let Some(c) = chars.next() {
            if c == '%'
                && let Some(token) = chars.next()
            {
                match self.token_value(token) {
                    Some(text) => expanded.push_str(text),
                    None => expanded.extend(['%', token]),
                }
            } else {
                expanded.push(c);
            }
        }
        expanded
    }

    /// What `%TOKEN` stands for, or `None` for a token that we do not know.
    fn token_value(&self, token: char) -> Option<&str> {
        let value = match token {
            '%' => Some("%"),
            'h' => self.get("hostname"),
            'p' => self.get("port"),
            'r' => self.get("user"),
            'n' => self.get("host"),
            'k' => self.get("hostkeyalias").or(self.get("host")),
            _ => return None,
        };
        Some(value.unwrap_or_default())
    }

    /// The values of an option that names files, fully expanded.
    pub async fn paths(&self, key: &'static str) -> Result<Vec<PathBuf>, Error> {
        let values: Vec<_> = self.values(key).collect();
        let mut paths = Vec::new();
        for value in values {
            paths.push(self.expand_path(value).await?);
        }
        Ok(paths)
    }

    /// Expands `%` tokens, `${VARIABLE}` and `~USER` in a file's name.
    ///
    /// `ssh -G` leaves these in the name of a key file, but fills them in in a control path. So we
    /// ask again with the name as the control path. That also gets `%C` right, whose recipe differs
    /// between versions.
    async fn expand_path(&self, value: &str) -> Result<PathBuf, Error> {
        let path = expand_home(value.as_ref());
        if path.is_absolute() && !value.contains(['%', '$']) {
            return Ok(path);
        }

        let mut args = vec!["-S".into(), value.into()];
        args.extend_from_slice(&self.args);
        let with_control_path = Self::read(self.destination, args).await?;
        Ok(with_control_path.get("controlpath").unwrap_or(value).into())
    }

    /// The socket of the agent to use, or `None` to use no agent.
    pub async fn agent_socket(&self) -> Result<Option<PathBuf>, Error> {
        // Here `none` differs from no value: it turns the agent off.
        let value = self.raw_values("identityagent").next();
        let value = match value {
            None | Some("SSH_AUTH_SOCK") => return Ok(agent_from_env()),
            Some(value) => value,
        };
        match value.strip_prefix('$') {
            Some(variable) => Ok(env::var_os(variable).map(PathBuf::from)),
            None => Ok(self.paths("identityagent").await?.pop()),
        }
    }

    /// The lines of the known_hosts files that match this server.
    pub async fn known_hosts_lines(&self) -> Result<String, Error> {
        let host = self.hostname();
        let port = self.port();
        let name = match self.get("hostkeyalias") {
            Some(alias) => alias.to_owned(),
            None if port == DEFAULT_PORT => host.to_owned(),
            None => format!("[{host}]:{port}"),
        };

        let mut lines = String::new();
        for file in self.known_hosts_files() {
            let mut command = Command::new("ssh-keygen");
            command.arg("-F").arg(&name).arg("-f").arg(file);
            let output = run_openssh(host, &mut command).await?;
            lines += &String::from_utf8_lossy(&output.stdout);
        }
        Ok(lines)
    }

    /// The known_hosts files that exist.
    fn known_hosts_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for key in ["userknownhostsfile", "globalknownhostsfile"] {
            let Some(list) = self.get(key) else { continue };
            // The paths are joined with spaces and not quoted, and a path may hold a space. So only
            // a space before `/` or `~` separates two of them.
            let one_per_line = list.replace(" /", "\n/").replace(" ~", "\n~");
            files.extend(one_per_line.lines().map(|file| expand_home(file.as_ref())));
        }
        files.retain(|file| file.is_file());
        files
    }
}

/// Runs one of OpenSSH's programs to look up the host `name`. The caller judges its exit status.
async fn run_openssh(name: &str, command: &mut Command) -> Result<Output, Error> {
    command
        .stdin(Stdio::null())
        .process_group(0)
        .kill_on_drop(true);
    command.output().await.map_err(|error| Error::Alias {
        name: name.into(),
        why: format!("cannot run OpenSSH's client ({error}); install the package openssh-client"),
    })
}
