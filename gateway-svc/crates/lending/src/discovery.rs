//! The steps of discovery, in order.

use std::path::{Path, PathBuf};

use gateway_domain::environment::{LentKind, Loan};

use crate::{
    Discovery, LendRequest,
    caches::CacheLoans,
    checkout::{self, LentEntries, Listing, Packages},
    machine::Machine,
    proposal::{Installed, Proposal},
    settings::ToolSettings,
    summary,
    table::REGISTRY_VARIABLES,
    toolchains::{self, ProjectView, Toolchains},
    urls, variables,
};

/// The most warnings and hosts that are given. A repository can cause any number of either.
const MAX_WARNINGS: usize = 10;
const MAX_HOSTS: usize = 20;

/// Looks at a project and the user's machine. It blocks, and runs none of the project's code. What
/// cannot be read is not lent.
pub fn discover(request: &LendRequest<'_>) -> Discovery {
    let mut warnings = Vec::new();
    let listing = Listing::read(request.root).unwrap_or_else(|error| {
        warnings.push(format!("Nothing is lent for the project: {error}."));
        Listing::default()
    });
    let project = Packages::find_all(request.root, &listing);
    let mut machine = Machine::new(request);
    let settings = ToolSettings::read(&mut machine, &project);
    let lent = LentEntries::choose(&machine, &listing, &project, request.excluded);

    let mut dependency_folders: Vec<&str> = lent.paths_of(LentKind::Dependencies).collect();
    dependency_folders.extend(listing.travelling_dependencies.iter().map(String::as_str));
    let working_directory = crate::files::normalize(&request.root.join(request.working_directory));
    let view = ProjectView {
        packages: &project,
        working_directory: &working_directory,
        dependency_folders: &dependency_folders,
    };
    let mut toolchains = Toolchains::new(&machine);
    let programs = toolchains::lend_all(&machine, view, &mut toolchains);
    let caches = CacheLoans::find(&machine, &project, request.trusted_caches, &mut toolchains);

    warnings.extend(toolchains.warnings.iter().cloned());
    warnings.extend(lent.warnings());
    let outside = checkout::warn_of_outside_paths(&machine, &listing, &project, &lent, &toolchains);
    warnings.extend(outside);
    warnings.truncate(MAX_WARNINGS);

    let installed = Installed {
        listing: &listing,
        lent: &lent,
        folders_with_environment: &programs.folders_with_environment,
        incomplete_locks: &caches.incomplete_locks,
    };
    let proposal = Proposal::new(&project, installed);

    let home = machine.home().and_then(|home| toolchains.follow(home));
    let mut loan = Loan {
        workspace: request.root.into(),
        home: home.unwrap_or_default(),
        copies: [lent.copies(&machine), caches.copies].concat(),
        files: settings.files,
        path: programs.path,
        ..Loan::default()
    };
    loan.variables = variables::box_variables(&machine, &project, &toolchains, &loan);
    if !programs.folders_with_environment.is_empty() {
        add_environment_variables(&project, &mut loan);
    }
    toolchains.add_to(&mut loan);
    place_made_files(&mut loan);

    let mut registries = settings.registry_variables;
    for (_, name) in REGISTRY_VARIABLES {
        registries.extend(
            loan.variables
                .get(*name)
                .map(|value| (*name, value.clone())),
        );
    }
    let mut hosts = settings.hosts;
    hosts.extend(
        loan.variables
            .values()
            .flat_map(|value| urls::hosts_in(value)),
    );
    hosts.extend(proposal.hosts.iter().cloned());
    Discovery {
        summary: [summary::summarize(&machine, &loan), caches.summary].concat(),
        stayed_home: lent.stayed_home(&listing),
        needs_trust: caches.needs_trust,
        warnings,
        proposed_setup: proposal.command_beside_loan(),
        setup_without_loan: proposal.full_command(&registries),
        registry_hosts: hosts.into_iter().take(MAX_HOSTS).collect(),
        probes: programs.probes,
        loan,
    }
}

fn add_environment_variables(project: &[Packages], loan: &mut Loan) {
    for packages in project {
        for (name, value) in packages.ecosystem.environment_variables {
            loan.variables.insert((*name).into(), (*value).into());
        }
    }
}

/// Moves each made file to where the box's own links lead, so that it is written through none.
fn place_made_files(loan: &mut Loan) {
    for file in &mut loan.files {
        let mut folders = file.path.ancestors().skip(1);
        let link = folders.find(|folder| loan.links.iter().any(|link| link.path == *folder));
        if let Some(path) = link.and_then(|link| through_link(link, &file.path)) {
            file.path = path;
        }
    }
}

fn through_link(link: &Path, path: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(link).ok()?;
    Some(link.canonicalize().ok()?.join(rest))
}
