//! Showing a project, and changing what it is granted.

use std::path::Path;

use gateway_domain::{environment::Loan, session::EgressPhase};
use gateway_project::{Answers, HostChange, Inspection, Lending, Offer, Project};
use outrigger_protocol::control::{
    self, AllowHostRequest, AllowHostResponse, LentPath, ProjectOffer, ProjectRef, ProjectSetting,
    RefusedHost, TrustProjectRequest, TrustProjectResponse,
};

use crate::{
    Error, Ops,
    request::{absolute_dir, non_empty},
};

/// The most ignored paths that a response lists.
const MAX_STAYED_HOME: usize = 200;

/// A project, with what a box of one placement would get for it.
pub(crate) struct InspectedProject {
    pub project: Project,
    pub placement: String,
    pub inspection: Inspection,
}

impl Ops {
    /// Says what a new session on the project would get.
    pub async fn get_project(&self, request: ProjectRef) -> Result<control::Project, Error> {
        let inspected = self.inspect_project(request).await?;
        self.describe_project(inspected).await
    }

    /// Accepts or declines offers, or takes back every grant.
    pub async fn trust_project(
        &self,
        request: TrustProjectRequest,
    ) -> Result<TrustProjectResponse, Error> {
        let reference = request.project.unwrap_or_default();
        if request.revoke && !(request.accept.is_empty() && request.decline.is_empty()) {
            return Err(Error::invalid("revoke, or answer offers, but not both"));
        }

        if request.revoke {
            let project = self.projects.open(absolute_dir(&reference.dir)?).await?;
            self.projects.revoke(&project).await?;
        } else {
            let InspectedProject {
                project,
                inspection,
                ..
            } = self.inspect_project(reference.clone()).await?;
            let answers = Answers {
                accept: &request.accept,
                decline: &request.decline,
            };
            self.projects
                .answer(&project, &inspection.offers, answers)
                .await?;
        }

        let project = self.get_project(reference).await?;
        let has_changed = request.revoke || !request.accept.is_empty();
        let moves = if has_changed && !request.keep_boxes {
            self.replace_outdated_boxes(project.root.as_ref()).await?
        } else {
            Vec::new()
        };
        Ok(TrustProjectResponse {
            project: Some(project),
            moves,
        })
    }

    /// Records or forgets a host. No box's network ever changes, so the sessions move to new ones.
    pub async fn allow_host(&self, request: AllowHostRequest) -> Result<AllowHostResponse, Error> {
        let reference = request.project.unwrap_or_default();
        let project = self.projects.open(absolute_dir(&reference.dir)?).await?;
        if let Some(requested) = non_empty(reference.placement.clone()) {
            project.placement(Some(requested))?;
        }
        let change = HostChange {
            host: &request.host,
            is_for_set_up: request.setup,
            is_removal: request.remove,
        };
        let host = self.projects.change_host(&project, change).await?;

        Ok(AllowHostResponse {
            moves: self.replace_outdated_boxes(project.root()).await?,
            project: Some(self.get_project(reference).await?),
            host,
        })
    }

    /// Whether any project may choose its own profile, so that a front end should offer that choice.
    pub async fn any_project_chooses_profile(&self) -> Result<bool, Error> {
        Ok(self.projects.any_chooses_profile().await?)
    }

    pub(crate) async fn inspect_project(
        &self,
        request: ProjectRef,
    ) -> Result<InspectedProject, Error> {
        let project = self.projects.open(absolute_dir(&request.dir)?).await?;
        let placement = match non_empty(request.placement) {
            // A file that names an unknown profile must not keep its project from being looked at.
            None => project
                .placement(None)
                .unwrap_or_else(|_| self.config.get().default_placement().into()),
            requested => project.placement(requested)?,
        };
        let caller = project.caller(request.caller_environment)?;
        let inspection = self.projects.inspect(&project, &placement, caller).await?;
        Ok(InspectedProject {
            project,
            placement,
            inspection,
        })
    }

    async fn describe_project(
        &self,
        inspected: InspectedProject,
    ) -> Result<control::Project, Error> {
        let InspectedProject {
            project,
            placement,
            inspection,
        } = inspected;
        let mut warnings = inspection.warnings.clone();
        warnings.extend(project.placement(None).err().map(|error| error.to_string()));

        let settings = inspection.settings.iter().map(|setting| ProjectSetting {
            key: setting.key.clone(),
            value: setting.value.clone(),
            source: <&str>::from(setting.source).into(),
        });
        Ok(control::Project {
            root: shown(project.root()),
            placement,
            file: <&str>::from(project.file_state()).into(),
            file_error: project
                .file_error()
                .or(project.mcp_file_error())
                .unwrap_or_default()
                .into(),
            settings: settings.collect(),
            lending: <&str>::from(inspection.lending).into(),
            lent: match inspection.lending {
                Lending::On | Lending::Off => lent_paths(&inspection.discovery.loan),
                Lending::Unavailable => Vec::new(),
            },
            stayed_home: stayed_home(&inspection),
            warnings,
            offers: inspection.offers.iter().map(describe_offer).collect(),
            is_evident: project.is_evident(),
            refused: self.still_refused(&project, &inspection).await?,
        })
    }

    async fn still_refused(
        &self,
        project: &Project,
        inspection: &Inspection,
    ) -> Result<Vec<RefusedHost>, Error> {
        let allowed = match &inspection.profile {
            Some(profile) => &profile.egress,
            None => &inspection.added.egress,
        };
        let mut still_refused = Vec::new();
        for refused in self.store.refused_hosts(&shown(project.root())).await? {
            let rules = match refused.phase {
                EgressPhase::SetUp => &allowed.setup,
                EgressPhase::Agent => &allowed.agent,
            };
            if !rules.iter().any(|rule| covers(rule, &refused.host)) {
                still_refused.push(describe_refused(refused));
            }
        }
        Ok(still_refused)
    }
}

pub(crate) fn describe_refused(refused: gateway_domain::session::RefusedHost) -> RefusedHost {
    RefusedHost {
        host: refused.host,
        setup: refused.phase == EgressPhase::SetUp,
    }
}

/// Whether one entry of a host list allows all that another does.
fn covers(rule: &str, entry: &str) -> bool {
    let rule = rule.to_ascii_lowercase();
    match rule.strip_prefix('*') {
        Some(suffix) => entry.ends_with(suffix),
        None => rule == entry,
    }
}

fn describe_offer(offer: &Offer) -> ProjectOffer {
    ProjectOffer {
        kind: <&str>::from(offer.kind).into(),
        token: offer.token.clone(),
        summary: offer.summary.clone(),
        grants: offer.grants.clone(),
        earlier_grants: offer.earlier_grants.clone(),
        declined: offer.is_declined,
    }
}

fn lent_paths(loan: &Loan) -> Vec<LentPath> {
    let mut lent = Vec::new();
    let mut add = |kind: &str, path: &Path, detail: String| {
        lent.push(LentPath {
            path: shown(path),
            kind: kind.into(),
            detail,
        });
    };
    for toolchain in &loan.toolchains {
        let version = toolchain.version.as_deref().unwrap_or_default();
        let name = format!("{} {version}", toolchain.name);
        for path in &toolchain.paths {
            add("toolchain", path, name.trim_end().into());
        }
    }
    for entry in loan.workspace_entries() {
        add("copy", &loan.workspace.join(entry), String::new());
    }
    for cache in &loan.copies {
        if cache.root != loan.workspace {
            let count = gateway_text::plural(cache.entries.len(), "path");
            add("copy", &cache.root, format!("{count} in it"));
        }
    }
    for file in &loan.files {
        add(
            "made",
            &file.path,
            "written for the box, with no credentials".into(),
        );
    }
    lent
}

/// With lending off, what could have been lent stays home too.
fn stayed_home(inspection: &Inspection) -> Vec<String> {
    let discovery = &inspection.discovery;
    let mut paths: Vec<_> = discovery.stayed_home.iter().collect();
    if inspection.lending != Lending::On {
        paths.extend(discovery.loan.workspace_entries());
    }
    paths.sort();
    paths.dedup();
    paths.truncate(MAX_STAYED_HOME);
    paths.into_iter().map(|path| shown(path)).collect()
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().into()
}
