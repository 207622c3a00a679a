//! The settings that name an existing machine, which `sandbox` and `static-ssh` share.

use outrigger_protocol::ids::EnvironmentId;
use russh::keys::PublicKey;
use serde::Deserialize;

use super::{BadSetting, Context, Error, parse, shell};
use gateway_domain::environment::{Host, Route};

pub struct Spare {
    pub host: Host,
    /// Where our files go on it.
    pub directory: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    host: String,
    port: Option<u16>,
    user: Option<String>,
    identity_file: Option<String>,
    host_key: Option<String>,
    ssh_config: Option<String>,
    directory: Option<String>,
}

impl Spare {
    pub const KEYS: &[&str] = &[
        "host",
        "port",
        "user",
        "identity_file",
        "host_key",
        "ssh_config",
        "directory",
    ];

    pub fn new(settings: toml::Table) -> Result<Self, BadSetting> {
        let Settings {
            host,
            port,
            user,
            identity_file,
            host_key,
            ssh_config,
            directory,
        } = parse(settings)?;
        let plain =
            !host.is_empty() && !host.starts_with('-') && !host.contains(char::is_whitespace);
        BadSetting::unless(
            plain,
            "host",
            "give a host name, an address or an SSH alias",
        )?;
        let is_key = |key: &String| PublicKey::from_openssh(key.trim()).is_ok();
        BadSetting::unless(
            host_key.iter().all(is_key),
            "host_key",
            "copy a line like \"ssh-ed25519 AAAA...\" from the host's .pub file",
        )?;
        BadSetting::unless_anchored("identity_file", &identity_file)?;
        BadSetting::unless_anchored("ssh_config", &ssh_config)?;
        BadSetting::unless_anchored("directory", &directory)?;
        let identity_file = identity_file.map(Into::into);
        let ssh_config = ssh_config.map(Into::into);
        Ok(Self {
            host: Host {
                name: host,
                port,
                user,
                identity_file,
                host_key,
                ssh_config,
            },
            directory,
        })
    }

    pub fn route(&self) -> Route {
        Route::Host(self.host.clone())
    }

    /// Runs a script for each of our places that exists, with the place in `$B`.
    pub async fn in_each_place(&self, context: &Context, script: &str) -> Result<String, Error> {
        let places = shell::places(self.directory.as_deref());
        let script = format!("{places}for B; do ours \"$B\" || continue\n{script}\ndone");
        context.hosts.run(&self.route(), &script).await
    }

    /// This Gateway's lease folders whose names end with the suffix.
    pub async fn list(&self, context: &Context, suffix: &str) -> Result<Vec<EnvironmentId>, Error> {
        let script = format!(
            "for D in \"$B\"/{}-*; do echo \"name=${{D##*/}}\"; done",
            context.gateway
        );
        let output = self.in_each_place(context, &script).await?;
        Ok(shell::values(&output, "name")
            .filter_map(|name| context.environment_of(name.strip_suffix(suffix)?))
            .collect())
    }
}
