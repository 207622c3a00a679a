//! What a box of one profile would get for a project.

use gateway_config::{
    home::Home,
    profile::{LendMode, Profile},
    project::ProjectSettings,
};
use gateway_domain::CallerEnvironment;
use gateway_lending::{Discovery, LendRequest, discover};
use gateway_store::projects::ProposedSetUp;
use outrigger_protocol::egress::HostRule;

use crate::{
    Offer, Project, Setting, SettingSource,
    layers::{self, Layer},
    offers::set_up_settings,
};

/// Whether a profile's boxes borrow from the Gateway's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Lending {
    /// They do.
    On,
    /// They could, but the profile does not ask for it.
    Off,
    /// They are elsewhere, or the placement has no boxes.
    Unavailable,
}

/// What a project's settings and the user's machine come to, for one placement.
pub struct Inspection {
    /// The profile, with the project's settings laid over it. `None` for `local`.
    pub profile: Option<Profile>,
    /// What the project adds to the profile.
    pub added: ProjectSettings,
    /// Every setting that is in force, with its source.
    pub settings: Vec<Setting>,
    /// Whether `discovery`'s loan is made.
    pub lending: Lending,
    /// What was found on the user's machine.
    pub discovery: Discovery,
    /// What waits for the user's trust, in the order in which to ask.
    pub offers: Vec<Offer>,
    /// What may keep the project from working in the box.
    pub warnings: Vec<String>,
}

/// What one inspection reads.
pub(crate) struct Inspector {
    pub project: Project,
    pub home: Home,
    pub caller: CallerEnvironment,
    pub placement: String,
    /// Whether that placement's provider can carry out a loan.
    pub can_lend: bool,
}

impl Inspector {
    /// Reads the user's folders, so it blocks.
    pub fn inspect(&self) -> Inspection {
        let project = &self.project;
        let profile = project.profile(&self.placement);
        let lending = self.lending();
        let mut layers = project.layers();
        let mut offers = Vec::from_iter(Offer::of_file(project));
        offers.extend(Offer::of_mcp_file(project));

        let discovery = self.discover();
        if lending == Lending::On && !discovery.needs_trust.is_empty() {
            offers.push(Offer::of_caches(project, &discovery.needs_trust));
        }

        // Even an empty `setup` is a choice, and gets no proposal.
        let lacks_set_up = profile.is_some_and(|profile| profile.setup.is_none())
            && layers.iter().all(|layer| layer.table.setup.is_none());
        if lacks_set_up && let Some(proposed) = proposed_set_up(&discovery, lending) {
            let (accepted, offer) = self.weigh(proposed);
            layers.extend(accepted);
            offers.extend(offer);
        }

        let added = layers::merged(&layers);
        if let Some(profile) = profile {
            let own = Layer::new(SettingSource::Profile, profile.project_settings());
            layers.insert(0, own);
        }
        let profile = profile.map(|profile| profile.with_project(&added));
        Inspection {
            warnings: self.warnings(profile.as_ref(), &discovery),
            profile,
            added,
            settings: layers::in_force(&layers),
            lending,
            discovery,
            offers,
        }
    }

    fn lending(&self) -> Lending {
        let profile = self.project.profile(&self.placement);
        match profile.map(|profile| profile.lend) {
            Some(Some(LendMode::Auto)) if self.can_lend => Lending::On,
            Some(_) if self.can_lend => Lending::Off,
            _ => Lending::Unavailable,
        }
    }

    fn discover(&self) -> Discovery {
        let project = &self.project;
        if project.folder.id.is_none() {
            return Discovery::default();
        }
        let mut private_paths = vec![self.home.data.clone(), self.home.config_file.clone()];
        private_paths.extend(project.config.key_files());
        discover(&LendRequest {
            root: project.root(),
            working_directory: &project.folder.working_directory,
            caller: &self.caller,
            private_paths: &private_paths,
            trusted_caches: &project.record.grants.caches,
            excluded: &project.sync_rules(&self.placement).exclude,
            box_is_another_user: rustix::process::geteuid().is_root(),
        })
    }

    /// Splits a proposal into the layer that the user has accepted, and the offer of the rest. A
    /// lock file that comes to name another host gains nothing until the user has seen that host.
    fn weigh(&self, proposed: ProposedSetUp) -> (Option<Layer>, Option<Offer>) {
        let mut set_ups = self.project.record.grants.set_ups.iter();
        let Some(accepted) = set_ups.find(|accepted| accepted.command == proposed.command) else {
            return (None, Some(Offer::of_set_up(&self.project, proposed, None)));
        };
        let layer = Layer {
            source: SettingSource::Proposal,
            table: set_up_settings(accepted).into(),
            levels_up: self.project.folder.levels_up_to_root(),
        };
        let mut hosts = proposed.hosts.iter();
        if hosts.all(|host| accepted.hosts.contains(host)) {
            return (Some(layer), None);
        }
        let offer = Offer::of_set_up(&self.project, proposed, Some(accepted));
        (Some(layer), Some(offer))
    }

    fn warnings(&self, profile: Option<&Profile>, discovery: &Discovery) -> Vec<String> {
        let mut warnings = self.project.mcp_file_warnings();
        let Some(profile) = profile else {
            return warnings;
        };

        if self.lending() == Lending::On {
            warnings.extend(discovery.warnings.iter().cloned());
        }
        let sources = &self.project.config.secrets;
        for name in profile.project_settings().unknown_secrets(sources) {
            warnings.push(format!(
                "The secret {name} has no source; add a [secrets.{name}] table to config.toml."
            ));
        }
        warnings
    }
}

/// The set-up that would install what the box does not borrow.
fn proposed_set_up(discovery: &Discovery, lending: Lending) -> Option<ProposedSetUp> {
    let command = match lending {
        Lending::On => &discovery.proposed_setup,
        Lending::Off | Lending::Unavailable => &discovery.setup_without_loan,
    };
    // The hosts come from a repository's lock files, so any that is not a plain host is dropped.
    let hosts = discovery.registry_hosts.iter();
    let hosts = hosts.filter(|host| !host.contains('*') && host.parse::<HostRule>().is_ok());
    Some(ProposedSetUp {
        command: command.clone()?,
        hosts: hosts.cloned().collect(),
    })
}
