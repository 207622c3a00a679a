//! `crabbox`: a cloud VM, leased through the Crabbox CLI and its coordinator.
//!
//! Only brokered leases come with a host key and expire without us, so nothing else is accepted. With no coordinator
//! the same commands silently talk to the cloud directly; their "not found" is therefore never taken as proof.

mod answers;

use std::time::Duration;

use async_trait::async_trait;
use outrigger_protocol::ids::{EnvironmentId, GatewayId};
use serde::Deserialize;
use tokio::process::Command;

use self::answers::{Heartbeat, Inspection, Row, Setup};
use super::{
    BadSetting, Context, Error, Operation, Presence, Probes, Provider, parse, process,
    process::Output, shell,
};
use gateway_config::{
    expand_home,
    profile::{Check, Profile},
};
use gateway_domain::environment::Lease;
use gateway_support::clock::{self, Millis};

/// The backends whose leases are whole machines that `stop` deletes.
const BACKENDS: &[&str] = &["aws", "azure", "gcp", "hetzner"];
/// The first version that enforces host key pins.
const OLDEST_VERSION: [u32; 2] = [0, 46];
/// Each is a little over the CLI's own longest wait.
const WARMUP_TIME: Duration = Duration::from_mins(55);
const STOP_TIME: Duration = Duration::from_mins(17);
const READ_TIME: Duration = Duration::from_mins(2);
/// How long a create that we gave up on may still be on its way to the coordinator.
const SETTLE_TIME: Duration = Duration::from_secs(15);
const LONGEST_HEARTBEAT_WAIT: Duration = Duration::from_mins(1);

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Crabbox {
    backend: String,
    class: String,
    /// Further arguments for `warmup`.
    args: Vec<String>,
    #[serde(with = "humantime_serde")]
    lease_ttl: Duration,
    #[serde(with = "humantime_serde")]
    idle_timeout: Duration,
    program: String,
    config: Option<String>,
    probe: Probes,
    #[serde(skip)]
    role_waived: bool,
    #[serde(skip)]
    stays_open: bool,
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
            role_waived: false,
            stays_open: false,
        }
    }
}

pub fn new(profile: &Profile) -> Result<Box<dyn Provider>, BadSetting> {
    let waived = |check| profile.waive.contains(&check);
    let crabbox = Crabbox {
        role_waived: waived(Check::InstanceRole),
        stays_open: waived(Check::Egress) && waived(Check::Metadata),
        ..parse(profile.settings.clone())?
    };
    let fix = format!(
        "use one of {}; other backends are not disposable machines with a known host key",
        BACKENDS.join(", ")
    );
    BadSetting::unless(BACKENDS.contains(&&*crabbox.backend), "backend", &fix)?;
    let ours = [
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
    let overrides = |arg: &String| {
        arg.starts_with('-')
            && arg
                .trim_start_matches('-')
                .split('=')
                .next()
                .is_some_and(|flag| ours.contains(&flag))
    };
    BadSetting::unless(
        !crabbox.args.iter().any(overrides),
        "args",
        &format!("leave out --{}", ours.join(", --")),
    )?;
    for (key, time) in [
        ("lease_ttl", crabbox.lease_ttl),
        ("idle_timeout", crabbox.idle_timeout),
    ] {
        BadSetting::unless(
            (1..=24 * 3600).contains(&time.as_secs()),
            key,
            "the coordinator takes from 1s to 24h",
        )?;
    }
    BadSetting::unless_anchored("config", &crabbox.config)?;
    BadSetting::unless_program("program", &crabbox.program)?;
    Ok(Box::new(crabbox))
}

/// The only idempotency key that Crabbox has.
fn lease_id(gateway: GatewayId, environment: EnvironmentId) -> String {
    format!(
        "cbx_{}",
        &blake3::hash(format!("outrigger crabbox lease {gateway}-{environment}").as_bytes())
            .to_hex()[..12]
    )
}

fn pond(gateway: GatewayId) -> String {
    format!("outrigger-{gateway}")
}

impl Crabbox {
    async fn run(
        &self,
        context: &Context,
        args: &[&str],
        limit: Duration,
    ) -> Result<Output, Error> {
        let mut command = Command::new(expand_home(self.program.as_ref()));
        // Crabbox ties a lease to its folder's repository, and obeys configuration that it finds there. So it always
        // runs in one empty folder, above which git may not look.
        let folder = context.home.data.join("crabbox");
        let unmade =
            |error| Error::Unreachable(format!("cannot make {}: {error}", folder.display()));
        std::fs::create_dir_all(&folder).map_err(unmade)?;
        command
            .args(args)
            .current_dir(&folder)
            .env("GIT_CEILING_DIRECTORIES", &context.home.data);
        command.envs(
            self.config
                .iter()
                .map(|file| ("CRABBOX_CONFIG", expand_home(file.as_ref()))),
        );
        process::run(&mut command, b"", limit).await
    }

    /// `None` if the coordinator does not know the lease.
    async fn look(&self, context: &Context, id: &str) -> Result<Option<Inspection>, Error> {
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
        let output = self.run(context, &args, READ_TIME).await?;
        if answers::is_not_found(&output, id) {
            Ok(None)
        } else {
            output.succeeded()?.json().map(Some)
        }
    }

    /// The coordinator says "not found" of another token's lease too, so for one that we had, only time is proof.
    fn must_have_expired(&self, operation: &Operation, id: &str) -> Result<(), Error> {
        if clock::now() > operation.created_at + clock::millis(self.lease_ttl + WARMUP_TIME) {
            return Ok(());
        }
        Err(Error::Unknown(format!(
            "the coordinator does not show {id}; use the token that leased it"
        )))
    }

    async fn warm_up(
        &self,
        context: &Context,
        operation: &Operation,
        id: &str,
    ) -> Result<(), Error> {
        let seconds = |time: Duration| format!("{}s", time.as_secs());
        let ttl = seconds(self.lease_ttl);
        let idle = seconds(self.idle_timeout);
        let slug = format!("o-{}", operation.environment);
        let pond = pond(operation.gateway);
        let mut args = vec![
            "warmup",
            "--provider",
            &self.backend,
            "--network",
            "public",
            "--tailscale=false",
        ];
        args.extend([
            "--class",
            &self.class,
            "--target",
            "linux",
            "--ttl",
            &ttl,
            "--idle-timeout",
            &idle,
        ]);
        args.extend([
            "--lease-id",
            id,
            "--slug",
            &slug,
            "--pond",
            &pond,
            "--keep=true",
        ]);
        // The default is a spot instance, which can vanish with a turn's work.
        if self.backend == "aws" {
            args.extend(["--market", "on-demand"]);
        }
        args.extend(self.args.iter().map(String::as_str));
        let output = self.run(context, &args, WARMUP_TIME).await?;
        if output.status.success() {
            Ok(())
        } else {
            Err(answers::warmup_failure(&output))
        }
    }
}

#[async_trait]
impl Provider for Crabbox {
    async fn provision(&self, context: &Context, operation: &Operation) -> Result<Lease, Error> {
        self.preflight(context).await?;
        let id = lease_id(operation.gateway, operation.environment);
        self.warm_up(context, operation, &id).await?;
        let seen = self
            .look(context, &id)
            .await
            .map_err(|error| Error::Unknown(error.to_string()))?;
        let seen =
            seen.ok_or_else(|| Error::Unknown(format!("the coordinator does not know {id} yet")))?;
        Ok(Lease {
            renew_every: Some((self.idle_timeout / 3).min(LONGEST_HEARTBEAT_WAIT)),
            expires_at: Some(operation.created_at + clock::millis(self.lease_ttl)),
            needs_seal: !self.stays_open,
            instance_role: seen.instance_role(&self.backend),
            ..Lease::new(id.clone(), seen.route(&id)?)
        })
    }

    async fn inspect(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        match self.look(context, &lease.id).await? {
            Some(seen) => Ok(if seen.has_ended() {
                Presence::Gone
            } else {
                Presence::Alive
            }),
            None => self
                .must_have_expired(operation, &lease.id)
                .map(|()| Presence::Gone),
        }
    }

    async fn renew(
        &self,
        context: &Context,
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
        let beat: Heartbeat = self
            .run(context, &args, READ_TIME)
            .await?
            .succeeded()?
            .json()?;
        let asked = operation.created_at + clock::millis(self.lease_ttl);
        Ok(beat
            .hard_expiry(self.idle_timeout)
            .map(|capped| capped.min(asked)))
    }

    async fn seal(&self, context: &Context, _: &Operation, lease: &Lease) -> Result<(), Error> {
        let script = format!(
            "AS_ROOT={}\n{}",
            shell::quote(&shell::compact(include_str!("as_root.sh"))),
            shell::compact(include_str!("seal.sh"))
        );
        context.hosts.run(&lease.route, &script).await.map(drop)
    }

    async fn destroy(
        &self,
        context: &Context,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let id = lease_id(operation.gateway, operation.environment);
        let stopped = self
            .run(
                context,
                &["stop", "--provider", &self.backend, "--id", &id],
                STOP_TIME,
            )
            .await?;
        if !answers::is_not_found(&stopped, &id) {
            return stopped.succeeded().map(drop);
        }
        if lease.is_some() {
            return self.must_have_expired(operation, &id);
        }
        tokio::time::sleep(SETTLE_TIME).await;
        match self.look(context, &id).await? {
            None => Ok(()),
            Some(_) => Err(Error::Unknown(format!(
                "{id} appeared after it was stopped"
            ))),
        }
    }

    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error> {
        let args = [
            "list",
            "--provider",
            &self.backend,
            "--pond",
            &pond(context.gateway),
            "--json",
        ];
        let rows: Option<Vec<Row>> = self
            .run(context, &args, READ_TIME)
            .await?
            .succeeded()?
            .json()?;
        // A slug is only a label, so it counts only if it leads to the row's own id.
        let ours = |row: Row| {
            let environment = row.slug?.split('-').nth(1)?.parse().ok()?;
            (row.id == lease_id(context.gateway, environment)).then_some(environment)
        };
        Ok(rows.into_iter().flatten().filter_map(ours).collect())
    }

    async fn preflight(&self, context: &Context) -> Result<(), Error> {
        let read = async |args: &[&str]| self.run(context, args, READ_TIME).await?.succeeded();
        let refused = |error: Error| Error::Refused(error.to_string());
        let printed = read(&["--version"]).await.map_err(refused)?.stdout;
        if gateway_text::version(&String::from_utf8_lossy(&printed))
            .is_some_and(|version| version < OLDEST_VERSION)
        {
            let [major, minor] = OLDEST_VERSION;
            return Err(Error::Refused(format!(
                "this crabbox is too old; install {major}.{minor} or later"
            )));
        }
        let setup: Setup = read(&["config", "show", "--json"])
            .await
            .and_then(|shown| shown.json())
            .map_err(refused)?;
        if !setup.is_brokered() {
            let fix = "set CRABBOX_COORDINATOR and its token, with the broker in managed mode";
            return Err(Error::Refused(format!(
                "crabbox has no coordinator, so its boxes would have no host key; {fix}"
            )));
        }
        match setup
            .instance_role(&self.backend)
            .filter(|_| !self.role_waived)
        {
            Some(why) => Err(Error::Refused(format!(
                "{why}; remove it, or accept it with `waive = [\"instance-role\"]`"
            ))),
            None => Ok(()),
        }
    }

    fn probes(&self) -> Probes {
        self.probe.clone()
    }
}
