//! The checks behind `doctor`: one trial box, taken through the same steps as a real one.
//!
//! It runs outside the Gateway, so that it tries the config file as it is now. The Gateway stores the box's row first,
//! and tears down whatever the trial leaves.

use std::sync::Arc;

use outrigger_protocol::ids::{EnvironmentId, GatewayId, random_bytes};

use super::{
    Error, access::Access, fleet::look_up, hygiene, link::Link, not_isolated, reconcile::insist,
};
use gateway_config::{Config, home::Home, profile::Profile};
use gateway_domain::{environment::Secret, words};
use gateway_provider::{Context, Operation, Provider};
use gateway_support::clock;

/// Whether the trial may lease a box that costs money.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paid {
    Lease,
    Skip,
}

words! {
    pub enum Outcome {
        Passed = "passed",
        Warning = "warning",
        Failed = "failed",
        Skipped = "skipped",
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub outcome: Outcome,
    /// What was seen, and for a failure the fix.
    pub detail: String,
}

/// The Gateway's part in a trial. Errors are in words for the user.
pub trait Books {
    fn begin(&self, profile: &str) -> impl Future<Output = Result<EnvironmentId, String>>;
    /// Fails unless the box is proven gone, by the trial or else by the Gateway.
    fn end(
        &self,
        environment: EnvironmentId,
        is_gone: bool,
    ) -> impl Future<Output = Result<(), String>>;
}

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    fn note(&mut self, check: &'static str, outcome: Outcome, detail: impl Into<String>) {
        self.0.push(Finding {
            check,
            outcome,
            detail: detail.into(),
        });
    }

    /// Notes a failure, and gives the value of a success.
    fn need<T>(&mut self, check: &'static str, result: Result<T, Error>) -> Option<T> {
        result
            .inspect_err(|error| self.note(check, Outcome::Failed, gateway_text::chain(error)))
            .ok()
    }

    fn hygiene(&mut self, check: &'static str, judged: Result<Vec<String>, Error>, clean: &str) {
        match self.need(check, judged) {
            Some(findings) if findings.is_empty() => self.note(check, Outcome::Passed, clean),
            Some(findings) => self.note(check, Outcome::Warning, findings.join(", ")),
            None => {}
        }
    }
}

pub async fn diagnose(
    config: &Arc<Config>,
    home: &Home,
    gateway: GatewayId,
    profile: &str,
    paid: Paid,
    books: &impl Books,
) -> Vec<Finding> {
    let mut report = Report::default();
    let access = Access::new(config);
    let context = access.context(gateway, home.clone(), config);
    let Some((settings, provider)) = report.need("provider", look_up(config, profile)) else {
        return report.0;
    };
    if preflight(&mut report, &access, &context, settings, &*provider, paid)
        .await
        .is_some()
        && let Some(environment) =
            report.need("lease", books.begin(profile).await.map_err(Error::Profile))
    {
        let left = trial(
            &mut report,
            access,
            &context,
            settings,
            &*provider,
            environment,
        )
        .await;
        let ended = books
            .end(environment, left != Left::Unknown)
            .await
            .map_err(Error::Profile);
        if report.need("teardown", ended).is_some() && left != Left::NeverLeased {
            report.note("teardown", Outcome::Passed, "the trial box is gone");
        }
    }
    report.0
}

/// `None` if no box is to be leased.
async fn preflight(
    report: &mut Report,
    access: &Access,
    context: &Context,
    profile: &Profile,
    provider: &dyn Provider,
    paid: Paid,
) -> Option<()> {
    let runtimes: Vec<_> = report
        .need("worker", access.bundles.all().await)?
        .iter()
        .map(|one| &*one.runtime)
        .collect();
    report.note("worker", Outcome::Passed, runtimes.join(", "));
    report.need(
        "provider",
        provider.preflight(context).await.map_err(Error::Provider),
    )?;
    report.note("provider", Outcome::Passed, &profile.provider);
    if let Some(why) = not_isolated(profile) {
        report.note(
            "isolation",
            Outcome::Warning,
            format!("not isolated: {why}"),
        );
    }
    if provider.is_paid() && paid == Paid::Skip {
        report.note(
            "lease",
            Outcome::Skipped,
            "a box may cost money; add --lease to check SSH and hygiene on one",
        );
        return None;
    }
    Some(())
}

/// What a trial knows of its lease when it ends.
#[derive(Clone, Copy, PartialEq)]
enum Left {
    NeverLeased,
    Destroyed,
    Unknown,
}

async fn trial(
    report: &mut Report,
    access: Arc<Access>,
    context: &Context,
    profile: &Profile,
    provider: &dyn Provider,
    environment: EnvironmentId,
) -> Left {
    let seed = Secret(hex::encode(random_bytes::<32>()));
    let operation = Operation {
        gateway: context.gateway,
        environment,
        seed,
        created_at: clock::now(),
        ttl: profile.ttl,
    };
    let leased = provider.provision(context, &operation).await;
    let made_nothing = leased.as_ref().is_err_and(|error| error.made_nothing());
    let lease = report.need("lease", leased.map_err(Error::Provider));
    if let Some(lease) = &lease {
        report.note(
            "lease",
            Outcome::Passed,
            gateway_text::one_line(&lease.id, 200),
        );
        let link = Link::new(access, lease.clone(), operation.to_string());
        examine(
            report,
            &link,
            profile,
            provider,
            provider.seal(context, &operation, lease),
        )
        .await;
    } else if made_nothing {
        return Left::NeverLeased;
    }
    let destroyed = insist("destroy", || {
        provider.destroy(context, &operation, lease.as_ref())
    })
    .await;
    if destroyed.is_ok() {
        Left::Destroyed
    } else {
        Left::Unknown
    }
}

async fn examine(
    report: &mut Report,
    link: &Link,
    profile: &Profile,
    provider: &dyn Provider,
    seal: impl Future<Output = Result<(), gateway_provider::Error>>,
) -> Option<()> {
    let site = link.bootstrap(|_| async {}).await;
    let site = report.need(
        if matches!(site, Err(Error::Install { .. })) {
            "architecture"
        } else {
            "ssh"
        },
        site,
    )?;
    let connection = report.need("ssh", link.second().await)?;
    report.note(
        "ssh",
        Outcome::Passed,
        "logged in, with the pinned host key",
    );
    report.note("architecture", Outcome::Passed, &site.runtime);
    let forwarded = connection
        .forward(&format!("{}/doctor", site.sockets))
        .await;
    match report.need("forwarding", forwarded.map_err(Error::Ssh))? {
        Some(_) => report.note(
            "forwarding",
            Outcome::Passed,
            "the server forwards Unix sockets",
        ),
        None => report.note(
            "forwarding",
            Outcome::Passed,
            "the server refuses to forward, so the tunnel is relayed",
        ),
    }
    report.hygiene(
        "hygiene",
        hygiene::judge(hygiene::first(&site, &link.lease), profile, provider),
        "no credentials found",
    );
    if link.lease.needs_seal {
        report.need("seal", seal.await.map_err(Error::Provider))?;
        report.note("seal", Outcome::Passed, "the provider sealed the box");
    }
    let found = hygiene::second(link, profile, &provider.probes()).await;
    report.hygiene(
        "network",
        found.and_then(|found| hygiene::judge(found, profile, provider)),
        "no way out found",
    );
    Some(())
}
