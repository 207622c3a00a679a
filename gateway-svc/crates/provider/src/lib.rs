//! The provider contract, and the providers. Only this module knows a provider's name or policy.
//!
//! A provider is its settings and holds no state, so one can be rebuilt from a stored profile at any time.

mod command;
mod crabbox;
mod keys;
mod kubernetes;
mod probes;
mod process;
mod sandbox;
pub mod shell;
mod spare;
mod static_ssh;
mod unknown;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use outrigger_protocol::ids::{EnvironmentId, GatewayId};
use serde::de::DeserializeOwned;

pub use self::{probes::Probes, unknown::UnknownProvider};
use gateway_config::{Invalid, home::Home, profile::Profile};
use gateway_domain::environment::{Lease, Route, Secret};
use gateway_support::clock::Millis;

#[async_trait]
pub trait Provider: Send + Sync {
    /// Repeatable: the same operation gives the same lease.
    async fn provision(&self, context: &Context, operation: &Operation) -> Result<Lease, Error>;

    /// An error means unknown, which is never read as gone.
    async fn inspect(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error>;

    /// Called if the lease asks for it. May give a new hard expiry.
    async fn renew(&self, _: &Context, _: &Operation, _: &Lease) -> Result<Option<Millis>, Error> {
        Ok(None)
    }

    /// Called if the lease asks for it. Repeatable.
    async fn seal(&self, _: &Context, _: &Operation, _: &Lease) -> Result<(), Error> {
        Ok(())
    }

    /// Repeatable, and succeeds only on proof. There is no lease if `provision` never answered.
    async fn destroy(
        &self,
        context: &Context,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error>;

    /// This Gateway's leases. Absence from the list proves nothing.
    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error>;

    /// Finds what would make `provision` fail, without leasing anything.
    async fn preflight(&self, _: &Context) -> Result<(), Error> {
        Ok(())
    }

    /// Where the second hygiene check tries to connect. With no targets it only looks.
    fn probes(&self) -> Probes {
        Probes::none()
    }

    /// Why its boxes are not isolated. Hygiene then only warns.
    fn not_isolated(&self) -> Option<&'static str> {
        None
    }

    /// The machine that it logs in to for each call, if it works that way.
    fn host(&self) -> Option<Route> {
        None
    }

    /// Whether a lease may cost money.
    fn is_paid(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Alive,
    Gone,
}

/// The kind says whether to try again, and whether the call may have left a lease behind.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It cannot work, and this call made nothing.
    #[error("{0}")]
    Refused(String),
    /// It may work later, and this call made nothing.
    #[error("{0}")]
    Unreachable(String),
    /// It cannot work, and a lease may exist.
    #[error("{0}")]
    Failed(String),
    /// It may work later, and a lease may exist.
    #[error("{0}")]
    Unknown(String),
}

impl Error {
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unknown(_))
    }

    pub fn made_nothing(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Unreachable(_))
    }
}

pub struct Context {
    pub gateway: GatewayId,
    pub home: Home,
    /// Like the home, these must never show in a box.
    pub key_files: Vec<PathBuf>,
    pub hosts: Arc<dyn Hosts>,
}

impl Context {
    /// The environment that an operation id stands for, if the id is this Gateway's.
    fn environment_of(&self, operation: &str) -> Option<EnvironmentId> {
        operation
            .strip_prefix(&format!("{}-", self.gateway))?
            .parse()
            .ok()
    }
}

/// One attempt to have a box. Displayed, it is the operation id.
#[derive(Clone, Debug)]
pub struct Operation {
    pub gateway: GatewayId,
    pub environment: EnvironmentId,
    pub seed: Secret,
    pub created_at: Millis,
    /// The profile's.
    pub ttl: Duration,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.gateway, self.environment)
    }
}

/// SSH and the bundle, for providers that work on a host. `environment` supplies it.
#[async_trait]
pub trait Hosts: Send + Sync {
    /// The worker for the Gateway's own machine.
    fn worker(&self) -> Result<&Path, Error>;

    /// Runs a POSIX shell script, and gives its stdout.
    async fn run(&self, route: &Route, script: &str) -> Result<String, Error>;

    /// Puts the worker on a host and runs a script, and gives our folder there and the script's stdout.
    async fn run_with_worker(&self, route: &Route, job: Job<'_>)
    -> Result<(String, String), Error>;
}

/// A script that needs the worker. It finds the worker in `$W`, the lease's folder in `$D`, and `input` in `$INPUT`.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// Where our files go. `None` takes the first of the usual places that works.
    pub directory: Option<&'a str>,
    /// The name of the lease's folder.
    pub name: &'a str,
    pub script: &'a str,
    /// One line, sent on stdin so that no process list shows it.
    pub input: &'a str,
}

/// The profile's provider. It does no I/O.
pub fn of(name: &str, profile: &Profile) -> Result<Box<dyn Provider>, Invalid> {
    let settings = profile.settings.clone();
    let built: Result<Box<dyn Provider>, BadSetting> = match profile.provider.as_str() {
        "sandbox" => sandbox::new(settings),
        "static-ssh" => static_ssh::new(settings),
        "command" => command::new(settings),
        "crabbox" => crabbox::new(profile),
        "kubernetes" => kubernetes::new(settings),
        other => {
            let fix = format!(
                "there is no provider {other:?}; use sandbox, crabbox, kubernetes, command or static-ssh"
            );
            return Err(Invalid::new(&["profiles", name, "provider"], fix));
        }
    };
    built.map_err(|BadSetting { key, message }| {
        let path = ["profiles", name, "settings"]
            .into_iter()
            .chain(key.as_deref())
            .collect::<Vec<_>>();
        Invalid::new(&path, message)
    })
}

struct BadSetting {
    key: Option<String>,
    message: String,
}

impl BadSetting {
    fn unless(good: bool, key: &str, message: &str) -> Result<(), Self> {
        if good {
            Ok(())
        } else {
            Err(Self {
                key: Some(key.into()),
                message: message.into(),
            })
        }
    }

    /// A program is a name on the PATH, or a whole path.
    fn unless_program(key: &str, program: &String) -> Result<(), Self> {
        Self::unless_anchored(key, program.contains('/').then_some(program))
    }

    /// A relative path would change its meaning with the folder that the Gateway is started in.
    fn unless_anchored<'a>(
        key: &str,
        paths: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), Self> {
        let anchored = |path: &String| {
            (path.starts_with('/') || path.starts_with("~/")) && !path.contains(['\n', '\0'])
        };
        Self::unless(
            paths.into_iter().all(anchored),
            key,
            "give a whole path, starting with / or ~/",
        )
    }
}

fn parse<T: DeserializeOwned>(settings: toml::Table) -> Result<T, BadSetting> {
    settings.try_into().map_err(|error: toml::de::Error| {
        // With no source text, the library names the key only in the last line of its message.
        let whole = error.to_string();
        let named = whole
            .rsplit_once("\nin `")
            .or_else(|| whole.split_once("unknown field `"));
        let key = named.and_then(|(_, rest)| rest.split(['`', '.']).next());
        BadSetting {
            key: key.map(Into::into),
            message: error.message().into(),
        }
    })
}
