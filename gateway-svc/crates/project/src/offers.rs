//! What a project could be granted, and what accepting that changes in its record.

use std::path::PathBuf;

use gateway_config::{
    mcp::MCP_FILE_NAME,
    project::{PROJECT_FILE_NAME, ProjectSettings},
};
use gateway_store::projects::{ProjectGrants, ProposedSetUp};

use crate::{FileState, Project, file::ProjectFile, layers::lines};

/// 96 bits of a hash: short enough to paste, and too long to forge.
const TOKEN_CHARS: usize = 24;
/// How many tokens of each answer, and how many accepted set-ups, a project keeps.
const MAX_REMEMBERED: usize = 16;

/// What an offer is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum OfferKind {
    /// The settings of `.outrigger.toml`.
    File,
    /// The servers of `.mcp.json`.
    Mcp,
    /// Lending download caches whole.
    Caches,
    /// A proposed set-up, with its hosts.
    Setup,
}

/// Something that takes effect only when the user has seen it and said yes.
#[derive(Clone, Debug)]
pub struct Offer {
    /// What it is about.
    pub kind: OfferKind,
    /// A hash of the project's identity and of all that the offer grants.
    pub token: String,
    /// What accepting it means, as a sentence.
    pub summary: String,
    /// All that it grants, one item a line.
    pub grants: Vec<String>,
    /// The lines of the version that was last trusted, if there is one.
    pub earlier_grants: Vec<String>,
    /// Whether the user has said no to this very token.
    pub is_declined: bool,
    grant: Grant,
}

#[derive(Clone, Debug)]
enum Grant {
    File(String),
    McpFile(String),
    Caches(Vec<PathBuf>),
    SetUp(ProposedSetUp),
}

impl Offer {
    /// The offer of a `.outrigger.toml` that is usable and not trusted as it is.
    pub(crate) fn of_file(project: &Project) -> Option<Self> {
        let file = project.file.as_ref().ok()?.as_ref()?;
        let path = project.root().join(PROJECT_FILE_NAME);
        let path = path.display();
        let summary = match project.file_state() {
            FileState::Untrusted => format!("{path} has settings that you have not trusted."),
            FileState::Changed => format!("{path} has changed since you trusted it."),
            FileState::Absent | FileState::Trusted | FileState::Unusable => return None,
        };
        let earlier = project.last_trusted_table();
        let grant = Grant::File(file.text.clone());
        Some(Self {
            earlier_grants: earlier.as_ref().map(lines).unwrap_or_default(),
            ..Self::new(project, summary, lines(&file.table), grant)
        })
    }

    /// The offer of a `.mcp.json` that names servers, and is not trusted as it is.
    pub(crate) fn of_mcp_file(project: &Project) -> Option<Self> {
        let file = project.mcp_file.as_ref().ok()?.as_ref()?;
        if file.table.mcp.is_empty() || project.mcp_layer().is_some() {
            return None;
        }
        let path = project.root().join(MCP_FILE_NAME);
        let summary = format!(
            "{} has MCP servers that you have not trusted. The Gateway itself would call any with a url.",
            path.display()
        );
        let trusted_text = project.record.grants.mcp_file.clone();
        let earlier = trusted_text.and_then(|text| Some(ProjectFile::parse_mcp(text).ok()?.table));
        let grant = Grant::McpFile(file.text.clone());
        Some(Self {
            earlier_grants: earlier.as_ref().map(lines).unwrap_or_default(),
            ..Self::new(project, summary, lines(&file.table), grant)
        })
    }

    pub(crate) fn of_caches(project: &Project, caches: &[PathBuf]) -> Self {
        let summary = "No lock file says which part of some caches the project needs. They could be \
                       lent whole, with the code of your other projects in them.";
        let grants = caches.iter().map(|cache| format!("{cache:?}")).collect();
        let grant = Grant::Caches(caches.into());
        Self::new(project, summary.into(), grants, grant)
    }

    /// `earlier` is the accepted set-up with the same command, if there is one.
    pub(crate) fn of_set_up(
        project: &Project,
        proposed: ProposedSetUp,
        earlier: Option<&ProposedSetUp>,
    ) -> Self {
        let summary = if earlier.is_some() {
            "The project's set-up now downloads from more hosts than you accepted."
        } else {
            "A box would lack the project's dependencies. A set-up is proposed to install them."
        };
        let grants = set_up_lines(&proposed);
        Self {
            earlier_grants: earlier.map(set_up_lines).unwrap_or_default(),
            ..Self::new(project, summary.into(), grants, Grant::SetUp(proposed))
        }
    }

    fn new(project: &Project, summary: String, grants: Vec<String>, grant: Grant) -> Self {
        let (kind, content) = match &grant {
            Grant::File(text) => (OfferKind::File, text.clone()),
            Grant::McpFile(text) => (OfferKind::Mcp, text.clone()),
            Grant::Caches(_) => (OfferKind::Caches, grants.join("\n")),
            Grant::SetUp(_) => (OfferKind::Setup, grants.join("\n")),
        };
        let root = project.folder.key();
        let id = &project.record.folder_id;
        let kind_word: &str = kind.into();
        let hash = blake3::hash(format!("{root}\0{id}\0{kind_word}\0{content}").as_bytes());
        let token = hash.to_hex()[..TOKEN_CHARS].to_owned();
        Self {
            kind,
            is_declined: project.record.grants.declined.contains(&token),
            token,
            summary,
            grants,
            earlier_grants: Vec::new(),
            grant,
        }
    }

    pub(crate) fn accept(&self, grants: &mut ProjectGrants) {
        match &self.grant {
            Grant::File(text) => grants.file = Some(text.clone()),
            Grant::McpFile(text) => grants.mcp_file = Some(text.clone()),
            Grant::Caches(caches) => {
                grants.caches.retain(|cache| !caches.contains(cache));
                grants.caches.extend(caches.iter().cloned());
            }
            Grant::SetUp(proposed) => {
                let set_ups = &mut grants.set_ups;
                set_ups.retain(|earlier| earlier.command != proposed.command);
                remember(set_ups, proposed.clone());
            }
        }
        grants.declined.retain(|token| *token != self.token);
        remember(&mut grants.accepted, self.token.clone());
    }

    pub(crate) fn decline(&self, grants: &mut ProjectGrants) {
        remember(&mut grants.declined, self.token.clone());
    }
}

/// A proposed set-up as the settings that it stands for.
pub(crate) fn set_up_settings(set_up: &ProposedSetUp) -> ProjectSettings {
    let mut settings = ProjectSettings {
        setup: Some(set_up.command.clone()),
        ..ProjectSettings::default()
    };
    settings.egress.setup = set_up.hosts.clone();
    settings
}

fn set_up_lines(set_up: &ProposedSetUp) -> Vec<String> {
    lines(&set_up_settings(set_up).into())
}

/// Puts an item last in a list, and forgets the oldest if the list is full.
fn remember<T: PartialEq>(list: &mut Vec<T>, item: T) {
    list.retain(|earlier| *earlier != item);
    list.push(item);
    if list.len() > MAX_REMEMBERED {
        list.remove(0);
    }
}
