//! The checks behind `doctor`: one trial box, taken through the same steps as a real one.
//!
//! They run outside the Gateway, with the environment of the user's own command. The Gateway stores
//! the box's record first, and tears down whatever the trial leaves. `report` holds the findings,
//! and `paths` looks at the profile's `path` and `mounts` from inside the box.

mod paths;
mod report;

use std::sync::Arc;

use gateway_config::{Config, home::Home, profile::Profile};
use gateway_domain::{
    advice::{Problem, Remedy},
    environment::Lease,
};
use gateway_provider::{Operation, Provider, ProviderContext};
use gateway_support::clock;
use outrigger_protocol::ids::{EnvironmentId, GatewayId};

use self::report::ProfileReport;
pub use self::report::{DoctorFinding, DoctorOutcome};
use crate::{
    Error,
    access::{MachineAccess, read_output},
    connection::{BoxLayout, SshLinks},
    hygiene::Hygiene,
    lease::{self, retry_provider_call},
    profiles::{look_up, new_seed, not_isolated},
};

/// Whether the trial may lease a box that costs money.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PaidBoxes {
    /// It may.
    Lease,
    /// It may not, so the checks that need such a box are skipped.
    Skip,
}

/// The Gateway's part in a trial. Errors are in words for the user.
pub trait TrialRegistry {
    /// Stores a record for a box of this profile, before the trial leases it.
    fn begin(&self, profile: &str) -> impl Future<Output = Result<EnvironmentId, String>>;

    /// Ends the record. Fails unless the box is proven gone, by the trial (`is_gone`) or else by
    /// the Gateway.
    fn end(
        &self,
        environment: EnvironmentId,
        is_gone: bool,
    ) -> impl Future<Output = Result<(), String>>;
}

/// Tries one profile, and gives what each check found.
pub async fn diagnose(
    config: &Arc<Config>,
    home: &Home,
    gateway: GatewayId,
    profile: &str,
    paid: PaidBoxes,
    books: &impl TrialRegistry,
) -> Vec<DoctorFinding> {
    let mut report = ProfileReport::default();
    if let Some(configured) = report.require("provider", look_up(config, profile)) {
        let access = MachineAccess::new(config);
        let mut trial = Trial {
            report: &mut report,
            context: access.provider_context(gateway, home.clone(), config),
            access,
            profile: configured.profile,
            provider: &*configured.provider,
        };
        trial.run(profile, paid, books).await;
    }
    report.into_findings()
}

/// The trial of one profile.
///
/// A method that gives `None` has added the reason to the report, and the checks that depend on it
/// are left out.
struct Trial<'a> {
    report: &'a mut ProfileReport,
    access: Arc<MachineAccess>,
    context: ProviderContext,
    profile: &'a Profile,
    provider: &'a dyn Provider,
}

/// What a trial knows of its lease when it ends.
#[derive(Clone, Copy, PartialEq)]
enum LeaseFate {
    NeverLeased,
    Destroyed,
    Unknown,
}

impl Trial<'_> {
    async fn run(
        &mut self,
        profile_name: &str,
        paid: PaidBoxes,
        books: &impl TrialRegistry,
    ) -> Option<()> {
        self.preflight(paid).await?;
        let begun = books.begin(profile_name).await.map_err(Error::Profile);
        let environment = self.report.require("lease", begun)?;

        let fate = self.try_a_box(environment).await;

        let ended = books.end(environment, fate != LeaseFate::Unknown).await;
        self.report
            .require("teardown", ended.map_err(Error::Profile))?;
        if fate != LeaseFate::NeverLeased {
            self.report.pass("teardown", "the trial box is gone");
        }
        Some(())
    }

    /// The checks that need no box. Gives `None` if no box is to be leased.
    async fn preflight(&mut self, paid: PaidBoxes) -> Option<()> {
        let bundles = self.access.bundles.all().await;
        let bundles = self.report.require("worker", bundles)?;
        let runtimes: Vec<_> = bundles.iter().map(|bundle| &*bundle.runtime).collect();
        self.report.pass("worker", runtimes.join(", "));

        let checked = self.provider.preflight(&self.context).await;
        self.report
            .require("provider", checked.map_err(Error::Provider))?;
        self.report.pass("provider", &self.profile.provider);

        if let Some(why) = not_isolated(self.profile) {
            let detail = format!("not isolated: {why}");
            self.report.add("isolation", DoctorOutcome::Warning, detail);
        }
        if self.provider.is_paid() && paid == PaidBoxes::Skip {
            let detail = Problem::new("a box may cost money", Remedy::LeasePaidBox);
            self.report.add("lease", DoctorOutcome::Skipped, detail);
            return None;
        }
        Some(())
    }

    /// Leases a box, examines it and destroys it.
    async fn try_a_box(&mut self, environment: EnvironmentId) -> LeaseFate {
        let operation = Operation {
            loan: None,
            snapshot: None,
            gateway: self.context.gateway,
            environment,
            seed: new_seed(),
            created_at: clock::now(),
            ttl: self.profile.ttl,
        };
        let leased = self.provider.provision(&self.context, &operation).await;
        let made_nothing = leased.as_ref().is_err_and(|error| error.made_nothing());
        let lease = self
            .report
            .require("lease", leased.map_err(Error::Provider));
        if made_nothing {
            return LeaseFate::NeverLeased;
        }

        if let Some(lease) = &lease {
            self.report.pass("lease", lease::printable_id(lease));
            self.examine(&operation, lease).await;
        }

        let destroyed = retry_provider_call("destroy", || {
            self.provider
                .destroy(&self.context, &operation, lease.as_ref())
        });
        match destroyed.await {
            Ok(()) => LeaseFate::Destroyed,
            Err(_) => LeaseFate::Unknown,
        }
    }

    async fn examine(&mut self, operation: &Operation, lease: &Lease) -> Option<()> {
        let links = SshLinks::new(
            self.access.clone(),
            Arc::default(),
            lease.clone(),
            operation.to_string(),
        );
        let layout = self.check_ssh(&links).await?;
        self.check_paths(&links, &layout).await;

        let hygiene = Hygiene {
            profile: self.profile,
            provider: self.provider,
        };
        let contents = hygiene.check_contents(&layout, lease);
        self.report
            .add_hygiene("hygiene", contents, "no credentials found");

        if lease.needs_seal {
            let sealed = self.provider.seal(&self.context, operation, lease).await;
            self.report
                .require("seal", sealed.map_err(Error::Provider))?;
            self.report.pass("seal", "the provider sealed the box");
        }

        let network = hygiene.check_network(&links).await;
        self.report
            .add_hygiene("network", network, "no way out found");
        Some(())
    }

    async fn check_paths(&mut self, links: &SshLinks, layout: &BoxLayout) -> Option<()> {
        let script = paths::script(self.profile, &layout.home)?;
        let looking = async {
            let connection = links.command_connection().await?;
            let exec = links.exec_on(&connection, &script).await?;
            read_output(exec).await.map_err(Error::Ssh)
        };
        let printed = self.report.require("paths", looking.await)?;

        let faults = paths::faults(self.profile, &printed);
        if faults.is_empty() {
            self.report
                .pass("paths", "the box can use the profile's folders");
        }
        for (outcome, detail) in faults {
            self.report.add("paths", outcome, detail);
        }
        Some(())
    }

    /// Logs in, installs the worker's program, and asks the server to forward a socket.
    async fn check_ssh(&mut self, links: &SshLinks) -> Option<Arc<BoxLayout>> {
        let bootstrapped = links.bootstrap(|_| async {}).await;
        let check = match bootstrapped {
            Err(Error::Install { .. }) => "architecture",
            _ => "ssh",
        };
        let layout = self.report.require(check, bootstrapped)?;
        let connection = links.command_connection().await;
        let connection = self.report.require("ssh", connection)?;
        self.report
            .pass("ssh", "logged in, with the pinned host key");
        self.report.pass("architecture", &layout.runtime);

        let socket = format!("{}/doctor", layout.socket_folder);
        let forwarded = connection.forward(&socket).await.map_err(Error::Ssh);
        let detail = match self.report.require("forwarding", forwarded)? {
            Some(_) => "the server forwards Unix sockets",
            None => "the server refuses to forward, so the tunnel is relayed",
        };
        self.report.pass("forwarding", detail);
        Some(layout)
    }
}
