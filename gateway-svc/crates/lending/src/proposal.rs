//! A set-up command from the lock files, and the hosts that it downloads from.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use outrigger_protocol::shell;

use crate::{
    checkout::{LentEntries, Listing, Packages},
    files,
    table::Installer,
    urls,
};

/// The most installs in one proposal, which a person has to read.
const MAX_INSTALLS: usize = 8;

/// What the project has installed, as far as a box gets it.
#[derive(Clone, Copy)]
pub struct Installed<'a> {
    /// The project's files.
    pub listing: &'a Listing,
    /// The ignored paths that are lent.
    pub lent: &'a LentEntries,
    /// The folders of the packages that have a virtual environment.
    pub folders_with_environment: &'a BTreeSet<String>,
    /// The lock files that name a package which a cache lacks.
    pub incomplete_locks: &'a BTreeSet<PathBuf>,
}

/// The installs that a project's lock files call for.
#[derive(Default)]
pub struct Proposal {
    installs: Vec<Install>,
    /// The hosts that the lock files name.
    pub hosts: BTreeSet<String>,
}

struct Install {
    command: String,
    is_covered_by_loan: bool,
}

impl Proposal {
    /// Finds the lock files of the project's main packages.
    pub fn new(project: &[Packages], installed: Installed<'_>) -> Self {
        let mut proposal = Self::default();
        for packages in project {
            for folder in packages.main_folders() {
                let mut installers = packages.ecosystem.installers.iter();
                let installer = installers.find(|installer| {
                    let has = |name| packages.has_file(folder, name);
                    has(installer.lock) && installer.if_file.is_none_or(has)
                });
                if let Some(installer) = installer
                    && proposal.installs.len() < MAX_INSTALLS
                {
                    proposal.add(packages, folder, installer, installed);
                }
            }
        }
        proposal
    }

    fn add(
        &mut self,
        packages: &Packages,
        folder: &str,
        installer: &Installer,
        installed: Installed<'_>,
    ) {
        let lock = packages.path_of(folder).join(installer.lock);
        self.add_hosts(&lock, installer.url_markers);
        let command = if folder.is_empty() {
            installer.command.to_owned()
        } else {
            let folder = shell::word(&format!("./{folder}"));
            format!("(cd {folder} && {})", installer.command)
        };
        self.installs.push(Install {
            command,
            is_covered_by_loan: installed.covers(packages, folder, &lock),
        });
    }

    fn add_hosts(&mut self, lock: &Path, markers: &[&str]) {
        let text = files::read_project_file(lock).unwrap_or_default();
        // Most lines name the same host as the one before.
        let mut previous = "";
        for marker in markers {
            for after_marker in text.split(marker).skip(1) {
                let url = after_marker.lines().next().unwrap_or_default();
                let path_start = url
                    .match_indices('/')
                    .nth(2)
                    .map_or(url.len(), |(at, _)| at);
                let origin = &url[..path_start];
                if origin != previous {
                    self.hosts.extend(urls::hosts_in(origin));
                    previous = origin;
                }
            }
        }
    }

    /// The command for a box that gets no loan. It starts by setting these variables.
    pub fn full_command(&self, variables: &BTreeMap<&str, String>) -> Option<String> {
        let installs = join_commands(self.installs.iter())?;
        if variables.is_empty() {
            return Some(installs);
        }
        let mut command = "export".to_owned();
        for (name, value) in variables {
            command += &format!(" {name}={}", shell::word(value));
        }
        Some(format!("{command} && {installs}"))
    }

    /// The command that installs what the loan lacks.
    pub fn command_beside_loan(&self) -> Option<String> {
        let installs = self.installs.iter();
        join_commands(installs.filter(|install| !install.is_covered_by_loan))
    }
}

impl Installed<'_> {
    /// Whether a package's dependencies reach the box without an install.
    fn covers(&self, packages: &Packages, folder: &str, lock: &Path) -> bool {
        let ecosystem = packages.ecosystem;
        let mut folders_above = Path::new(folder).ancestors().filter_map(Path::to_str);
        if !ecosystem.environments.is_empty() {
            return folders_above.any(|above| self.folders_with_environment.contains(above));
        }
        let has_signs = ecosystem.signs_of_install.iter().any(|name| {
            let path = Path::new(folder).join(name);
            let mut travelling = self.listing.travelling_dependencies.iter();
            self.lent.has(folder, name)
                || travelling.any(|known| Path::new(known) == path)
                || self
                    .listing
                    .files
                    .iter()
                    .any(|file| path.as_os_str() == file.as_str())
        });
        has_signs || (ecosystem.builds_from_cache && !self.incomplete_locks.contains(lock))
    }
}

fn join_commands<'a>(installs: impl Iterator<Item = &'a Install>) -> Option<String> {
    let commands: Vec<&str> = installs.map(|install| install.command.as_str()).collect();
    (!commands.is_empty()).then(|| commands.join(" && "))
}
