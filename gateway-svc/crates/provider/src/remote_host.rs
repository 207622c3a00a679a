//! The settings that name an existing machine, which `sandbox` and `static-ssh` share.

use gateway_domain::environment::{Route, SshHost};
use outrigger_protocol::ids::EnvironmentId;
use russh::keys::PublicKey;
use serde::Deserialize;

use crate::{
    context::ProviderContext,
    error::Error,
    settings::{self, BadSetting, require, require_whole_paths},
    shell,
};

/// An existing machine on which leases are folders.
pub struct RemoteHost {
    pub host: SshHost,
    /// Where our files go on the machine. `None` means the first of the usual places that works.
    pub directory: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RemoteHostSettings {
    /// A host name, an address or an SSH alias. Required.
    host: String,
    /// The SSH port. Default: from the user's SSH configuration.
    port: Option<u16>,
    /// The account. Default: from the user's SSH configuration.
    user: Option<String>,
    /// The only client key to try. Default: those of the SSH configuration, then the agent's.
    identity_file: Option<String>,
    /// The host's public key, as in its `.pub` file. Default: from known_hosts.
    host_key: Option<String>,
    /// A file to read as with `ssh -F`. Default: `ssh`'s own.
    ssh_config: Option<String>,
    /// Where boxes and the worker go on the host. Default: the first usual place that works.
    directory: Option<String>,
}

impl RemoteHostSettings {
    fn validate(&self) -> Result<(), BadSetting> {
        let host = &self.host;
        let is_name =
            !host.is_empty() && !host.starts_with('-') && !host.contains(char::is_whitespace);
        require(
            is_name,
            "host",
            "give a host name, an address or an SSH alias",
        )?;

        if let Some(key) = &self.host_key {
            require(
                PublicKey::from_openssh(key.trim()).is_ok(),
                "host_key",
                "copy a line like \"ssh-ed25519 AAAA...\" from the host's .pub file",
            )?;
        }

        require_whole_paths("identity_file", &self.identity_file)?;
        require_whole_paths("ssh_config", &self.ssh_config)?;
        require_whole_paths("directory", &self.directory)
    }
}

impl RemoteHost {
    /// The keys of `settings` that [`RemoteHost::new`] reads.
    pub const SETTING_KEYS: &[&str] = &[
        "host",
        "port",
        "user",
        "identity_file",
        "host_key",
        "ssh_config",
        "directory",
    ];

    pub fn new(settings: toml::Table) -> Result<Self, BadSetting> {
        let settings: RemoteHostSettings = settings::parse(settings)?;
        settings.validate()?;

        Ok(Self {
            host: SshHost {
                name: settings.host,
                port: settings.port,
                user: settings.user,
                identity_file: settings.identity_file.map(Into::into),
                host_key: settings.host_key,
                ssh_config: settings.ssh_config.map(Into::into),
            },
            directory: settings.directory,
        })
    }

    pub fn route(&self) -> Route {
        Route::Host(self.host.clone())
    }

    /// Runs `script` once for each folder on the host that may hold our files, with that folder in
    /// `$B`.
    pub async fn in_each_place(
        &self,
        context: &ProviderContext,
        script: &str,
    ) -> Result<String, Error> {
        let places = shell::places(self.directory.as_deref());
        let script = format!("{places}for B; do ours \"$B\" || continue\n{script}\ndone");
        context.hosts.run(&self.route(), &script).await
    }

    /// The environments of this Gateway that have a folder named `OPERATION_ID` + `suffix`.
    pub async fn list(
        &self,
        context: &ProviderContext,
        suffix: &str,
    ) -> Result<Vec<EnvironmentId>, Error> {
        let script = format!(
            "for D in \"$B\"/{}-*; do echo \"name=${{D##*/}}\"; done",
            context.gateway
        );
        let output = self.in_each_place(context, &script).await?;

        let operation_ids =
            shell::values(&output, "name").filter_map(|name| name.strip_suffix(suffix));
        Ok(operation_ids
            .filter_map(|id| context.environment_of(id))
            .collect())
    }
}
