//! The variables and files that tell commands how to reach the network.

use std::{env, fs, io, net::SocketAddr, os::unix::fs::PermissionsExt, path::Path};

/// A command reaches its own servers without the proxy. The box's own name is added to these.
const LOCAL_HOSTS: [&str; 5] = ["localhost", "127.0.0.1", "::1", "0.0.0.0", ".localhost"];
/// How often package managers try a download again. Some wait a minute between tries.
const RETRY_COUNTS: [&str; 6] = [
    "npm_config_fetch_retries",
    "pnpm_config_fetch_retries",
    "PIP_RETRIES",
    "UV_HTTP_RETRIES",
    "CARGO_NET_RETRY",
    "CONDA_REMOTE_MAX_RETRIES",
];
/// The variables that hold options with spaces between them, of which later ones win.
const OPTION_LISTS: [&str; 2] = ["JAVA_TOOL_OPTIONS", "NODE_OPTIONS"];
/// The folder for the files that tools read. It is beside the state folder, which commands may be
/// unable to open.
const TOOLS_FOLDER: &str = "proxy-tools";
const NODE_PRELOAD: &str = include_str!("fetch.cjs");

/// What the commands of one phase are told.
#[derive(Default)]
pub struct NetworkSettings {
    pub variables: Vec<(String, String)>,
    /// A folder to put first on the PATH.
    pub path_entry: Option<String>,
}

impl NetworkSettings {
    /// Adds a variable of the user's. It overrides ours, unless both are lists of options.
    pub fn add_users_variable(&mut self, name: &str, value: &str) {
        let ours = self.variables.iter_mut().find(|(ours, _)| ours == name);
        match ours {
            Some((_, options)) if OPTION_LISTS.contains(&name) => *options += &format!(" {value}"),
            _ => self.set(name, value),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.variables.is_empty()
    }

    /// The settings as commands for a POSIX shell.
    pub(super) fn to_shell(&self) -> String {
        let mut script = String::new();
        for (name, value) in &self.variables {
            script += &format!("export {name}={}\n", shell_quote(value));
        }
        if let Some(folder) = &self.path_entry {
            script += &format!("export PATH={}:\"$PATH\"\n", shell_quote(folder));
        }
        script
    }

    /// Has package managers give up after one try, since no second one can succeed.
    pub(super) fn forbid_retries(&mut self) {
        for name in RETRY_COUNTS {
            self.set(name, "0");
        }
    }

    /// Sets the variables that most tools follow.
    pub(super) fn name_proxy(&mut self, proxy: SocketAddr) {
        let url = format!("http://{proxy}");
        let direct = local_hosts().join(",");
        for (name, value) in [
            ("http_proxy", &url),
            ("https_proxy", &url),
            ("no_proxy", &direct),
        ] {
            // Some tools read only the lower-case names, and some only the upper-case ones.
            self.set(name, value);
            self.set(&name.to_uppercase(), value);
        }
    }

    /// Points Node, Java and ssh at the proxy, each in its own way.
    pub(super) fn configure_tools(&mut self, proxy: SocketAddr, state: &Path) -> io::Result<()> {
        let folder = state.with_file_name(TOOLS_FOLDER);
        fs::create_dir_all(&folder)?;
        self.configure_java(proxy);
        self.configure_node(&folder)?;
        self.configure_ssh(proxy, &folder)
    }

    fn configure_java(&mut self, proxy: SocketAddr) {
        let host = proxy.ip();
        let port = proxy.port();
        let direct = format!(
            "localhost|*.localhost|127.0.0.1|[::1]|0.0.0.0|{}",
            host_name()
        );
        let options = [
            format!("-Dhttp.proxyHost={host} -Dhttp.proxyPort={port}"),
            format!("-Dhttps.proxyHost={host} -Dhttps.proxyPort={port}"),
            format!("-Dhttp.nonProxyHosts={direct}"),
            // Maven ignores the properties above without this, from version 3.9 on.
            "-Daether.connector.http.useSystemProperties=true".into(),
            "-Daether.transport.apache.useSystemProperties=true".into(),
        ];
        self.set("JAVA_TOOL_OPTIONS", &options.join(" "));
    }

    fn configure_node(&mut self, folder: &Path) -> io::Result<()> {
        let preload = folder.join("fetch.cjs");
        fs::write(&preload, NODE_PRELOAD)?;
        self.set("NODE_USE_ENV_PROXY", "1");
        self.set(
            "NODE_OPTIONS",
            &format!("--require {}", double_quote(&preload)),
        );
        Ok(())
    }

    /// ssh reads no variable, so a script in its place gives it a `ProxyCommand`.
    fn configure_ssh(&mut self, proxy: SocketAddr, folder: &Path) -> io::Result<()> {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let mut candidates = env::split_paths(&search_path).map(|folder| folder.join("ssh"));
        let Some(ssh) = candidates.find(|path| path.is_absolute() && path.is_file()) else {
            return Ok(());
        };

        // ssh expands `%` in the command before a shell reads it.
        let worker = shell_quote(&env::current_exe()?.to_string_lossy()).replace('%', "%%");
        let config_path = folder.join("ssh_config");
        let config = format!(
            "Include ~/.ssh/config /etc/ssh/ssh_config\n\
             Host * !localhost !*.localhost !127.0.0.1 !::1 !{}\n\
             ProxyCommand {worker} relay proxy {proxy} '%h' %p\n",
            host_name()
        );
        fs::write(&config_path, config)?;

        let programs = folder.join("bin");
        let script_path = programs.join("ssh");
        let script = format!(
            "#!/bin/sh\nexec {} -F {} \"$@\"\n",
            shell_quote(&ssh.to_string_lossy()),
            shell_quote(&config_path.to_string_lossy())
        );
        fs::create_dir_all(&programs)?;
        fs::write(&script_path, script)?;
        fs::set_permissions(&script_path, fs::Permissions::from_mode(0o755))?;
        self.path_entry = Some(programs.to_string_lossy().into_owned());
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }
}

fn local_hosts() -> Vec<String> {
    let mut hosts = Vec::from(LOCAL_HOSTS.map(String::from));
    hosts.push(host_name());
    hosts
}

/// The box's own name, or `localhost` if it has none that is safe in a list.
fn host_name() -> String {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    if name.is_empty() || !name.chars().all(is_plain) {
        return "localhost".into();
    }
    name.into_owned()
}

fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A path as one word of `NODE_OPTIONS`.
fn double_quote(path: &Path) -> String {
    let escaped = path.to_string_lossy().replace('\\', r"\\");
    format!("\"{}\"", escaped.replace('"', "\\\""))
}
