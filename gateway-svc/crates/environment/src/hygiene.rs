//! The two hygiene checks: what a box holds before it gets any files, and what it can reach before its first turn.

use super::{
    Error,
    link::{Link, Site},
};
use gateway_config::profile::{Check, Profile};
use gateway_domain::environment::Lease;
use gateway_provider::{Probes, Provider, shell};
use gateway_support::failpoint;

/// More than an honest box reports.
const MAX_FINDINGS: usize = 32;

/// A check that failed, and what was seen.
pub type Found = (Check, String);

pub fn parse(output: &str) -> Vec<Found> {
    let finding = |line: &str| {
        let (check, detail) = line.split_once(' ')?;
        Some((
            Check::from_word(check)?,
            gateway_text::one_line(detail, 200),
        ))
    };
    shell::values(output, "found")
        .filter_map(finding)
        .take(MAX_FINDINGS)
        .collect()
}

/// The network may still be open at this point, for the set-up phase.
pub fn first(site: &Site, lease: &Lease) -> Vec<Found> {
    let role = lease
        .instance_role
        .iter()
        .map(|why| (Check::InstanceRole, gateway_text::one_line(why, 200)));
    site.found
        .iter()
        .filter(|(check, _)| *check != Check::Egress)
        .cloned()
        .chain(role)
        .collect()
}

/// With targets the box tries them. Without, its routes are looked at and nothing is sent.
pub async fn second(link: &Link, profile: &Profile, probes: &Probes) -> Result<Vec<Found>, Error> {
    let by_routes = probes.egress.is_empty();
    // A set-up command may have installed Docker.
    let mut found = if profile.setup.is_some() || link.lease.needs_seal && by_routes {
        probe(link, "probe look").await?
    } else {
        link.site(&link.second().await?).await?.found.clone()
    };
    found
        .retain(|(check, _)| *check == Check::DockerSocket || *check == Check::Egress && by_routes);
    if *probes != Probes::none() {
        let lists = [
            (Check::Egress, &probes.egress),
            (Check::Metadata, &probes.metadata),
        ];
        let asked = lists
            .iter()
            .filter(|(check, _)| !profile.waive.contains(check));
        let targets = asked.flat_map(|(check, list)| {
            list.iter()
                .map(|address| format!(" '{}={address}'", check.word()))
        });
        // A network with no way to the internet may still pass names out through its own resolver.
        let by_default =
            probes.egress == Probes::default().egress && !profile.waive.contains(&Check::Egress);
        let resolvers = if by_default { " egress=resolvers" } else { "" };
        found.extend(
            probe(
                link,
                &format!("probe reach{}{resolvers}", targets.collect::<String>()),
            )
            .await?,
        );
    }
    Ok(found)
}

async fn probe(link: &Link, args: &str) -> Result<Vec<Found>, Error> {
    failpoint!("environment.probe.before");
    let output = link.run_worker(args).await?;
    failpoint!("environment.probe.after");
    Ok(parse(&output))
}

/// Fails on any finding that the profile has not waived. For a provider that only warns, it gives those findings.
pub fn judge(
    mut found: Vec<Found>,
    profile: &Profile,
    provider: &dyn Provider,
) -> Result<Vec<String>, Error> {
    found.retain(|(check, _)| !profile.waive.contains(check));
    let seen: Vec<_> = found
        .iter()
        .map(|(check, detail)| format!("{} ({detail})", check.word()))
        .collect();
    if seen.is_empty() || provider.not_isolated().is_some() {
        return Ok(seen);
    }
    let mut checks: Vec<_> = found.iter().map(|(check, _)| check.word()).collect();
    checks.sort_unstable();
    checks.dedup();
    Err(Error::Hygiene(format!(
        "{}; close that off, or accept it with `waive = {checks:?}`",
        seen.join(", ")
    )))
}
