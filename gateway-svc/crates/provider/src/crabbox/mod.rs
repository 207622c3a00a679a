//! `crabbox`: a cloud VM, leased through the Crabbox CLI and its coordinator.
//!
//! Only a lease that the coordinator brokers comes with a host key and expires without us, so no
//! other kind is accepted. With no coordinator, the same commands silently talk straight to the
//! cloud. A "not found" therefore counts only if it comes from the coordinator.
//!
//! This file runs the CLI, and `answers` reads what it prints. `seal.sh` and `as_root.sh` seal a
//! box.

mod answers;

use std::time::Duration;

use async_trait::async_trait;
use gateway_config::{
    expand_home,
    profile::{HygieneCheck, Profile},
};
use gateway_domain::environment::Lease;
use gateway_support::clock::{self, Millis};
use outrigger_protocol::ids::{EnvironmentId, GatewayId};
use serde::Deserialize;
use tokio::process::Command;

use self::answers::{CliConfig, HeartbeatAnswer, Inspection, ListedLease};
use crate::{
    context::ProviderContext,
    contract::{Presence, Provider},
    error::Error,
    operation::Operation,
    probes::Probes,
    process::{self, ProgramOutput},
    settings::{self, BadSetting, require, require_program, require_whole_paths},
    shell,
};

/// The backends whose leases are whole machines that `stop` deletes.
const BACKENDS: &[&str] = &["aws", "azure", "gcp", "hetzner"];
/// The flags of `warmup` that the Gateway must choose itself, and that `args` may not repeat.
const RESERVED_FLAGS: &[&str] = &[
    "provider",
    "lease-id",
    "slug",
    "pond",
    "keep",
    "ttl",
    "idle-timeout",
    "network",
    "tailscale",
    "target",
];
/// The first version that enforces host key pins.
const OLDEST_VERSION: [u32; 2] = [0, 46];
/// Each timeout is a little over the CLI's own longest wait for that command.
const WARMUP_TIMEOUT: Duration = Duration::from_mins(55);
const STOP_TIMEOUT: Duration = Duration::from_mins(17);
const READ_TIMEOUT: Duration = Duration::from_mins(2);
/// How long a request for a lease that we gave up on may still be on its way to the coordinator.
const SETTLE_TIME: Duration = Duration::from_secs(15);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_mins(1);

/// The provider: the profile's `settings`, and two facts from its `waive` list.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Crabbox {
    /// The cloud, which is one of [`BACKENDS`]. Required.
    backend: String,
    /// Crabbox's machine class. Default: `"small"`.
    class: String,
    /// Further arguments for `warmup`. Default: none.
    args: Vec<String>,
    /// The time until the hard expiry, which the coordinator may shorten. Default: 24 h.
    #[serde(with = "humantime_serde")]
    lease_ttl: Duration,
    /// How long a box lasts with no heartbeat. Default: 2 h.
    #[serde(with = "humantime_serde")]
    idle_timeout: Duration,
    /// The CLI. Default: `crabbox` on the PATH.
    program: String,
    /// The file for `CRABBOX_CONFIG`. Default: the CLI's own.
    config: Option<String>,
    /// Where a sealed box must fail to connect.
    probe: Probes,
    /// Whether a box may have a cloud role.
    #[serde(skip)]
    is_role_waived: bool,
    /// Whether both network checks are waived, so that a box need not be sealed.
    #[serde(skip)]
    is_seal_waived: bool,
}

impl Default for Crabbox {
    fn default() -> Self {
        Self {
            backend: String::new(),
            class: "small".into(),
            args: Vec::new(),
            lease_ttl: Duration::from_hours(24),
            // A box must outlast a laptop's nap.
            idle_timeout: Duration::from_hours(2),
            program: "crabbox".into(),
            config: None,
            probe: Probes::default(),
            is_role_waived: false,
            is_seal_waived: false,
        }
    }
}

pub fn new(profile: &Profile) -> Result<Box<dyn Provider>, BadSetting> {
    let waived = &profile.waive;
    let crabbox = Crabbox {
        is_role_waived: waived.contains(&HygieneCheck::InstanceRole),
        is_seal_waived: waived.contains(&HygieneCheck::Egress)
            && waived.contains(&HygieneCheck::Metadata),
        ..settings::parse(profile.settings.clone())?
    };
    crabbox.validate()?;
    Ok(Box::new(crabbox))
}

fn is_reserved_flag(arg: &str) -> bool {
    let flag = arg.trim_start_matches('-');
    let name = flag.split_once('=').map_or(flag, |(name, _value)| name);
    arg.starts_with('-') && RESERVED_FLAGS.contains(&name)
}

fn require_lease_time(key: &str, time: Duration) -> Result<(), BadSetting> {
    let is_in_range = (1..=24 * 3600).contains(&time.as_secs());
    require(is_in_range, key, "the coordinator takes from 1s to 24h")
}

/// The id that we give an environment's lease. It is derived and not random, because the id is the
/// only idempotency key that Crabbox has.
fn lease_id(gateway: GatewayId, environment: EnvironmentId) -> String {
    let seed = format!("outrigger crabbox lease {gateway}-{environment}");
    let hash = blake3::hash(seed.as_bytes()).to_hex();
    format!("cbx_{}", &hash[..12])
}

/// The pond, which is Crabbox's word for a group of leases, that holds all of this Gateway's.
fn pond(gateway: GatewayId) -> String {
    format!("outrigger-{gateway}")
}

/// The environment that a listed lease belongs to, if it is one of this Gateway's.
fn environment_of(gateway: GatewayId, lease: ListedLease) -> Option<EnvironmentId> {
    // Our slugs are `o-ENVIRONMENT`. Anyone can choose a slug, so it counts only if the lease also
    // has the id that we would have given it.
    let environment = lease.slug?.split('-').nth(1)?.parse().ok()?;
    if lease.id == lease_id(gateway, environment) {
        Some(environment)
    } else {
        None
    }
}

impl Crabbox {
    fn validate(&self) -> Result<(), BadSetting> {
        let fix = format!(
            "use one of {}; other backends are not disposable machines with a known host key",
            BACKENDS.join(", ")
        );
        require(BACKENDS.contains(&self.backend.as_str()), "backend", &fix)?;

        let has_reserved_flag = self.args.iter().any(|arg| is_reserved_flag(arg));
        let fix = format!("leave out --{}", RESERVED_FLAGS.join(", --"));
        require(!has_reserved_flag, "args", &fix)?;

        require_lease_time("lease_ttl", self.lease_ttl)?;
        require_lease_time("idle_timeout", self.idle_timeout)?;
        require_whole_paths("config", &self.config)?;
        require_program("program", &self.program)
    }

    /// Runs the CLI. The caller judges its exit status.
    async fn run(
        &self,
        context: &ProviderContext,
        args: &[&str],
        limit: Duration,
    ) -> Result<ProgramOutput, Error> {
        // Crabbox ties a lease to its folder's repository, and obeys configuration that it finds
        // there. So it always runs in one empty folder, above which git may not look.
        let folder = context.home.data.join("crabbox");
        std::fs::create_dir_all(&folder).map_err(|error| {
            Error::Unreachable(format!("cannot make {}: {error}", folder.display()))
        })?;

        let mut command = Command::new(expand_home(self.program.as_ref()));
        command
            .args(args)
            .current_dir(&folder)
            .env("GIT_CEILING_DIRECTORIES", &context.home.data);
        if let Some(file) = &self.config {
            command.env("CRABBOX_CONFIG", expand_home(file.as_ref()));
        }
        process::run(&mut command, b"", limit).await
    }

    /// Runs a quick command of the CLI, which must succeed.
    async fn query(
        &self,
        context: &ProviderContext,
        args: &[&str],
    ) -> Result<ProgramOutput, Error> {
        self.run(context, args, READ_TIMEOUT)
            .await?
            .require_success()
    }

    /// The hard expiry that we ask for.
    fn requested_expiry(&self, operation: &Operation) -> Millis {
        operation.created_at + clock::millis(self.lease_ttl)
    }

    /// Fails if the CLI is too old, or is set up in a way that would give us an unsafe box.
    async fn check_cli(&self, context: &ProviderContext) -> Result<(), Error> {
        let printed = self.query(context, &["--version"]).await?.stdout;
        let version = gateway_text::version(&String::from_utf8_lossy(&printed));
        if version.is_some_and(|version| version < OLDEST_VERSION) {
            let [major, minor] = OLDEST_VERSION;
            return Err(Error::Refused(format!(
                "this crabbox is too old; install {major}.{minor} or later"
            )));
        }

        let shown = self.query(context, &["config", "show", "--json"]).await?;
        let config: CliConfig = shown.json()?;
        if !config.is_brokered() {
            let fix = "set CRABBOX_COORDINATOR and its token, with the broker in managed mode";
            return Err(Error::Refused(format!(
                "crabbox has no coordinator, so its boxes would have no host key; {fix}"
            )));
        }

        if !self.is_role_waived
            && let Some(why) = config.instance_role(&self.backend)
        {
            return Err(Error::Refused(format!(
                "{why}; remove it, or accept it with `waive = [\"instance-role\"]`"
            )));
        }
        Ok(())
    }

    /// What the coordinator knows of a lease, or `None` if it knows no such lease.
    async fn inspect_lease(
        &self,
        context: &ProviderContext,
        id: &str,
    ) -> Result<Option<Inspection>, Error> {
        let args = [
            "inspect",
            "--provider",
            &self.backend,
            "--network",
            "public",
            "--id",
            id,
            "--json",
        ];
        let output = self.run(context, &args, READ_TIMEOUT).await?;
        if answers::is_not_found(&output, id) {
            Ok(None)
        } else {
            output.require_success()?.json().map(Some)
        }
    }

    /// Fails unless a lease that we once had is so old that it must have expired. The coordinator
    /// also says "not found" of a lease that belongs to another token, so only time is proof.
    fn require_expired(&self, operation: &Operation, id: &str) -> Result<(), Error> {
        let latest_expiry = operation.created_at + clock::millis(self.lease_ttl + WARMUP_TIMEOUT);
        if clock::now() > latest_expiry {
            return Ok(());
        }
        Err(Error::Unknown(format!(
            "the coordinator does not show {id}; use the token that leased it"
        )))
    }

    /// Creates the lease `id`, or finds it if an earlier call did, and waits for its machine.
    async fn warm_up(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        id: &str,
    ) -> Result<(), Error> {
        let ttl = format!("{}s", self.lease_ttl.as_secs());
        let idle_timeout = format!("{}s", self.idle_timeout.as_secs());
        let slug = format!("o-{}", operation.environment);
        let pond = pond(operation.gateway);

        let mut args = vec!["warmup", "--provider", &self.backend];
        args.extend(["--network", "public", "--tailscale=false"]);
        args.extend(["--class", &self.class, "--target", "linux"]);
        args.extend(["--ttl", &ttl, "--idle-timeout", &idle_timeout]);
        args.extend(["--lease-id", id, "--slug", &slug, "--pond", &pond]);
        args.push("--keep=true");
        // The default is a spot instance, which can vanish with a turn's work.
        if self.backend == "aws" {
            args.extend(["--market", "on-demand"]);
        }
        args.extend(self.args.iter().map(String::as_str));

        let output = self.run(context, &args, WARMUP_TIMEOUT).await?;
        if output.status.success() {
            Ok(())
        } else {
            Err(answers::warmup_failure(&output))
        }
    }
}

#[async_trait]
impl Provider for Crabbox {
    async fn provision(
        &self,
        context: &ProviderContext,
        operation: &Operation,
    ) -> Result<Lease, Error> {
        self.preflight(context).await?;
        let id = lease_id(operation.gateway, operation.environment);
        self.warm_up(context, operation, &id).await?;

        // From here on a lease exists, so no error may say that nothing was made.
        let inspection = match self.inspect_lease(context, &id).await {
            Ok(Some(inspection)) => inspection,
            Ok(None) => {
                return Err(Error::Unknown(format!(
                    "the coordinator does not know {id} yet"
                )));
            }
            Err(error) => return Err(Error::Unknown(error.to_string())),
        };
        let instance_role = inspection.instance_role(&self.backend);
        let route = inspection.into_route(&id)?;

        Ok(Lease {
            renew_every: Some((self.idle_timeout / 3).min(MAX_HEARTBEAT_INTERVAL)),
            expires_at: Some(self.requested_expiry(operation)),
            needs_seal: !self.is_seal_waived,
            instance_role,
            ..Lease::new(id, route)
        })
    }

    async fn inspect(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        match self.inspect_lease(context, &lease.id).await? {
            Some(inspection) if inspection.has_ended() => Ok(Presence::Gone),
            Some(_) => Ok(Presence::Alive),
            None => {
                self.require_expired(operation, &lease.id)?;
                Ok(Presence::Gone)
            }
        }
    }

    async fn renew(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Option<Millis>, Error> {
        let args = [
            "heartbeat",
            "--provider",
            &self.backend,
            "--id",
            &lease.id,
            "--json",
        ];
        let answer: HeartbeatAnswer = self.query(context, &args).await?.json()?;

        let hard_expiry = answer.hard_expiry(self.idle_timeout);
        Ok(hard_expiry.map(|expiry| expiry.min(self.requested_expiry(operation))))
    }

    async fn seal(
        &self,
        context: &ProviderContext,
        _: &Operation,
        lease: &Lease,
    ) -> Result<(), Error> {
        let as_root = shell::quote(&shell::compact(include_str!("as_root.sh")));
        let seal = shell::compact(include_str!("seal.sh"));
        let script = format!("AS_ROOT={as_root}\n{seal}");
        context.hosts.run(&lease.route, &script).await?;
        Ok(())
    }

    async fn destroy(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let id = lease_id(operation.gateway, operation.environment);
        let args = ["stop", "--provider", &self.backend, "--id", &id];
        let stopped = self.run(context, &args, STOP_TIMEOUT).await?;
        if !answers::is_not_found(&stopped, &id) {
            stopped.require_success()?;
            return Ok(());
        }

        if lease.is_some() {
            return self.require_expired(operation, &id);
        }

        // `warmup` never answered, so its request may reach the coordinator after our `stop` did.
        tokio::time::sleep(SETTLE_TIME).await;
        match self.inspect_lease(context, &id).await? {
            None => Ok(()),
            Some(_) => Err(Error::Unknown(format!(
                "{id} appeared after it was stopped"
            ))),
        }
    }

    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        let args = [
            "list",
            "--provider",
            &self.backend,
            "--pond",
            &pond(context.gateway),
            "--json",
        ];
        // An empty list may be printed as `null`.
        let leases: Option<Vec<ListedLease>> = self.query(context, &args).await?.json()?;
        let leases = leases.unwrap_or_default().into_iter();
        Ok(leases
            .filter_map(|lease| environment_of(context.gateway, lease))
            .collect())
    }

    async fn preflight(&self, context: &ProviderContext) -> Result<(), Error> {
        // Nothing has been leased yet, so even a CLI that fails to answer is a refusal.
        self.check_cli(context)
            .await
            .map_err(|error| Error::Refused(error.to_string()))
    }

    fn probes(&self) -> Probes {
        self.probe.clone()
    }
}
