//! What a session's user is told about the project when the session gets a box.

use gateway_config::{mcp::MCP_FILE_NAME, project::PROJECT_FILE_NAME};
use gateway_domain::{
    advice::{Problem, Remedy},
    entry::NoticeLevel,
};
use gateway_text::{one_line, plural};

use crate::{FileState, Inspection, Lending, Offer, OfferKind, Project};

/// How many toolchains and folders the one line about a loan names.
const MAX_NAMED: usize = 8;
/// Names come from the repository, so they are cut to a size of our choosing.
const MAX_NAME_CHARS: usize = 150;
const MAX_QUOTED_CHARS: usize = 300;

pub(crate) type Notice = (NoticeLevel, Problem);

/// What the box was lent, and what it goes without.
pub(crate) fn for_new_box(project: &Project, inspection: &Inspection) -> Vec<Notice> {
    let mut notices = Vec::new();
    if project.folder.id.is_none() && inspection.lending == Lending::On {
        let root = project.root().display();
        let cause = format!("{root} cannot be read, so the box is lent nothing.");
        notices.push((NoticeLevel::Warning, cause.into()));
    }
    if let Some(error) = project.file_error() {
        let cause = format!("The project's settings file is left out: {error}");
        notices.push((NoticeLevel::Warning, cause.into()));
    }
    if let Some(error) = project.mcp_file_error() {
        let cause = format!("The project's MCP servers are left out: {error}");
        notices.push((NoticeLevel::Warning, cause.into()));
    }
    for warning in project.mcp_file_warnings() {
        notices.push((NoticeLevel::Warning, warning.into()));
    }
    if inspection.lending == Lending::On
        && let Some(lent) = summary(inspection)
    {
        let cause = format!("Lent from your machine: {lent}.");
        notices.push((NoticeLevel::Info, cause.into()));
    }
    if inspection.lending == Lending::On {
        for warning in &inspection.discovery.warnings {
            notices.push((NoticeLevel::Warning, warning.as_str().into()));
        }
    }
    notices.extend(of_secrets(inspection));
    let offers = inspection.offers.iter();
    notices.extend(offers.filter_map(|offer| of_offer(project, offer)));
    notices
}

/// For a profile that has no `lend` key, unless the user has heard this of the project before.
pub(crate) fn what_could_be_lent(
    project: &Project,
    profile: &str,
    inspection: &Inspection,
) -> Option<Notice> {
    let is_undecided = inspection.profile.as_ref()?.lend.is_none();
    if inspection.lending != Lending::Off || !is_undecided || project.record.was_told_of_lending {
        return None;
    }
    let lent = summary(inspection)?;
    let cause = format!(
        "The box could borrow these from your machine: {lent}. To lend them, add lend = \"auto\" \
         to [profiles.{profile}] in config.toml."
    );
    Some((NoticeLevel::Info, cause.into()))
}

/// Says which secrets the box gets, and in which phase.
fn of_secrets(inspection: &Inspection) -> Vec<Notice> {
    let Some(profile) = &inspection.profile else {
        return Vec::new();
    };
    let mut phases = vec![("The agent's commands get", &profile.secrets.agent)];
    if profile.setup.is_some() {
        phases.insert(0, ("The set-up command gets", &profile.secrets.setup));
    }

    let mut notices = Vec::new();
    for (who, names) in phases {
        if !names.is_empty() {
            let cause = format!("{who} these secrets: {}.", names.join(", "));
            notices.push((NoticeLevel::Info, cause.into()));
        }
    }
    notices
}

fn of_offer(project: &Project, offer: &Offer) -> Option<Notice> {
    let cause = match offer.kind {
        OfferKind::File if project.file_state() == FileState::Changed => {
            format!("{PROJECT_FILE_NAME} has changed since you trusted it, so it is left out")
        }
        OfferKind::File => format!("{PROJECT_FILE_NAME} is not trusted, so it is left out"),
        OfferKind::Mcp | OfferKind::Caches | OfferKind::Setup if offer.is_declined => return None,
        OfferKind::Mcp => {
            format!("{MCP_FILE_NAME} is not trusted as it is, so its servers are left out")
        }
        OfferKind::Caches => {
            "No lock file says which part of some caches the project needs, and whole \
                              caches are lent only with your trust"
                .into()
        }
        OfferKind::Setup => {
            let proposal = one_line(&offer.grants.join(", "), MAX_QUOTED_CHARS);
            format!("The box may lack the project's dependencies. Proposed: {proposal}")
        }
    };
    let advice = Remedy::TrustProject.on(project.dir().display());
    Some((NoticeLevel::Warning, Problem::new(cause, advice)))
}

/// The loan in a few words. `None` if it gives nothing that every box does not have.
fn summary(inspection: &Inspection) -> Option<String> {
    let names = &inspection.discovery.summary;
    let unnamed = names.len().saturating_sub(MAX_NAMED);
    let mut shown: Vec<_> = names
        .iter()
        .take(MAX_NAMED)
        .map(|name| one_line(name, MAX_NAME_CHARS))
        .collect();
    if unnamed > 0 {
        shown.push(format!("and {}", plural(unnamed, "other")));
    }
    if shown.is_empty() {
        return None;
    }
    Some(shown.join(", "))
}
