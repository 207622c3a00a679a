//! A project's settings, what it is lent, and what waits for the user's trust.

use gateway_ops::parse::{self, Lending};
use outrigger_protocol::control::{
    AllowHostRequest, AllowHostResponse, Project, ProjectOffer, SessionMove, TrustProjectResponse,
};

use super::format::{self, FieldList};

const MARGIN: &str = "  ";

/// All that `project show` says. `trust` is the command that accepts the offers.
pub fn details(project: &Project, trust: &str) -> String {
    let mut sections = vec![
        heading(project),
        settings(project),
        lent(project),
        stayed_home(project),
        refused(project),
        section("Warnings:", &project.warnings),
    ];
    for pending in &project.offers {
        let token = &pending.token;
        sections.push(format!(
            "{}\nTo trust it: {trust} --token {token}",
            offer(pending)
        ));
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

/// An offer, with a mark on each line that differs from the version that was last trusted.
pub fn offer(offer: &ProjectOffer) -> String {
    let mut lines = vec![offer.summary.clone()];
    for (mark, grant) in parse::marked_grants(offer) {
        lines.push(format!("{mark} {grant}"));
    }
    lines.join("\n")
}

/// What `project trust` did, to which project, and what of its files cannot be used.
pub fn answered(outcome: &str, response: &TrustProjectResponse) -> String {
    let project = response.project.clone().unwrap_or_default();
    let outcome = format!("{outcome}, for {}.", project.root);
    let mut sections = vec![
        with_moves(outcome, &response.moves),
        section("Warnings:", &project.warnings),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

pub fn allowed(request: &AllowHostRequest, response: &AllowHostResponse) -> String {
    let root = response
        .project
        .as_ref()
        .map_or("", |project| &project.root);
    let who = if request.setup { "Set-up" } else { "The agent" };
    let host = &response.host;
    let outcome = if request.remove {
        format!("{host} is no longer among the hosts that you allowed {root}.")
    } else {
        format!("{who} may reach {host}, for {root}.")
    };
    with_moves(outcome, &response.moves)
}

fn with_moves(outcome: String, moves: &[SessionMove]) -> String {
    let mut lines = vec![outcome];
    for moved in moves.iter().filter(|moved| moved.error.is_empty()) {
        lines.push(format!("Session {} moved to a new box.", moved.session));
    }
    lines.join("\n")
}

fn heading(project: &Project) -> String {
    let mut fields = FieldList::default();
    fields.add("Project", &project.root);
    fields.add("Runs on", &project.placement);
    fields.add(".outrigger.toml", &project.file);
    fields.add("Error", &project.file_error);
    fields.render().trim_end().into()
}

fn settings(project: &Project) -> String {
    let lines: Vec<_> = project
        .settings
        .iter()
        .map(|setting| format!("{} = {}   ({})", setting.key, setting.value, setting.source))
        .collect();
    section("Settings:", &lines)
}

fn lent(project: &Project) -> String {
    let lines: Vec<_> = project
        .lent
        .iter()
        .map(|lent| match lent.detail.as_str() {
            "" => format!("{:10} {}", lent.kind, lent.path),
            detail => format!("{:10} {} ({detail})", lent.kind, lent.path),
        })
        .collect();
    match parse::lending(project) {
        Some(Lending::On) if lines.is_empty() => "There is nothing to lend.".into(),
        Some(Lending::On) => section("Lent from this machine:", &lines),
        Some(Lending::Off) => {
            let profile = &project.placement;
            let title = format!("Not lent, until [profiles.{profile}] has lend = \"auto\":");
            section(&title, &lines)
        }
        Some(Lending::Unavailable) | None => {
            "Nothing is lent. Only a sandbox on this machine can borrow.".into()
        }
    }
}

fn stayed_home(project: &Project) -> String {
    let title = "Ignored, and not in the box (to send one along, list it in `sync.include`):";
    section(title, &project.stayed_home)
}

fn refused(project: &Project) -> String {
    let mut lines = Vec::new();
    for refused in &project.refused {
        let option = if refused.setup { " --setup" } else { "" };
        lines.push(format!("{}{option}", refused.host));
    }
    section("Refused hosts (`project allow` takes each line):", &lines)
}

/// A title over indented lines, or nothing if there are none.
fn section(title: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let body = format::indent(MARGIN, &lines.join("\n"));
    format!("{title}\n{}", body.trim_end())
}
