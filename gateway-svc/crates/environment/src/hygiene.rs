//! The two hygiene checks: what a box holds before it gets any files, and what it can reach before
//! its first turn.

use gateway_config::profile::{HygieneCheck, Profile};
use gateway_domain::environment::Lease;
use gateway_provider::{Probes, Provider};
use gateway_support::failpoint;

use crate::{
    Error,
    connection::{BoxLayout, HygieneFinding, ProbeTarget, SshLinks, WorkerCommand},
};

/// The hygiene checks of one profile's boxes.
///
/// A check fails on any finding that the profile has not waived. For a provider whose boxes are not
/// isolated anyway, it passes, and gives those findings as warnings.
pub(crate) struct Hygiene<'a> {
    pub profile: &'a Profile,
    pub provider: &'a dyn Provider,
}

impl Hygiene<'_> {
    /// The first check: what a new box holds. Its network is not judged, since that may be open
    /// until set-up has run.
    pub fn check_contents(&self, layout: &BoxLayout, lease: &Lease) -> Result<Vec<String>, Error> {
        let mut findings = layout.findings.clone();
        findings.retain(|finding| finding.check != HygieneCheck::Egress);
        if let Some(why) = &lease.instance_role {
            findings.push(HygieneFinding::new(HygieneCheck::InstanceRole, why));
        }
        self.judge(findings)
    }

    /// The second check: what a sealed box can reach.
    ///
    /// The box tries to connect to the provider's targets. If those include none for egress, the
    /// box's routes are judged instead, and nothing is sent.
    pub async fn check_network(&self, links: &SshLinks) -> Result<Vec<String>, Error> {
        let probes = self.provider.probes();
        let judges_routes = probes.egress.is_empty();

        // Since the box was first looked at, a set-up command may have installed Docker, and a seal
        // may have removed routes.
        let may_have_changed =
            self.profile.setup.is_some() || (links.lease().needs_seal && judges_routes);
        let mut findings = if may_have_changed {
            probe(links, WorkerCommand::ProbeLook).await?
        } else {
            links.layout().await?.findings.clone()
        };
        findings.retain(|finding| match finding.check {
            HygieneCheck::DockerSocket => true,
            HygieneCheck::Egress => judges_routes,
            _ => false,
        });

        if probes != Probes::none() {
            let targets = self.targets(&probes);
            findings.extend(probe(links, WorkerCommand::ProbeReach(&targets)).await?);
        }
        self.judge(findings)
    }

    /// The targets of the checks that are not waived.
    fn targets(&self, probes: &Probes) -> Vec<ProbeTarget> {
        let mut targets = Vec::new();
        for (check, addresses) in [
            (HygieneCheck::Egress, &probes.egress),
            (HygieneCheck::Metadata, &probes.metadata),
        ] {
            if !self.is_waived(check) {
                let addresses = addresses.iter();
                targets.extend(addresses.map(|&address| ProbeTarget::Address(check, address)));
            }
        }
        // A network with no way to the internet may still pass names out through its own resolver.
        if probes.egress == Probes::default().egress && !self.is_waived(HygieneCheck::Egress) {
            targets.push(ProbeTarget::Resolvers);
        }
        targets
    }

    fn judge(&self, mut findings: Vec<HygieneFinding>) -> Result<Vec<String>, Error> {
        findings.retain(|finding| !self.is_waived(finding.check));
        let descriptions: Vec<_> = findings
            .iter()
            .map(|finding| format!("{} ({})", finding.check.word(), finding.detail))
            .collect();
        if findings.is_empty() || self.provider.not_isolated().is_some() {
            return Ok(descriptions);
        }

        let mut checks: Vec<_> = findings.iter().map(|found| found.check.word()).collect();
        checks.sort_unstable();
        checks.dedup();
        Err(Error::Hygiene(format!(
            "{}; close that off, or accept it with `waive = {checks:?}`",
            descriptions.join(", ")
        )))
    }

    fn is_waived(&self, check: HygieneCheck) -> bool {
        self.profile.waive.contains(&check)
    }
}

async fn probe(links: &SshLinks, command: WorkerCommand<'_>) -> Result<Vec<HygieneFinding>, Error> {
    failpoint!("environment.probe.before");
    let output = links.run_worker(command).await?;
    failpoint!("environment.probe.after");
    Ok(HygieneFinding::all_in(&output))
}
