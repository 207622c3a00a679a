//! Opening projects, and changing what they are granted.

use std::{collections::HashMap, path::Path};

use gateway_config::{
    LiveConfig,
    home::Home,
    project::{PROJECT_FILE_NAME, ProjectTable},
};
use gateway_domain::CallerEnvironment;
use gateway_store::{
    Store,
    projects::{ProjectGrants, ProjectRecord},
};
use outrigger_protocol::egress::HostRule;
use tokio::{sync::Mutex, task::spawn_blocking};

use crate::{
    Error, Inspection, Offer, Project, caller::filtered, file::ProjectFile, folder::ProjectFolder,
    inspection::Inspector, mcp::McpCache,
};

/// The most hosts that one project may be allowed, one by one, in each phase.
const MAX_ALLOWED_HOSTS: usize = 256;
/// How much of a bad host an error repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// Works out what each project's boxes get.
pub struct Projects {
    /// The profiles, and the user's settings for each project.
    pub config: LiveConfig,
    /// The Gateway's own files, which are never lent.
    home: Home,
    store: Store,
    /// Held from reading a record to writing it, so that no change undoes another.
    changing: Mutex<()>,
    pub(crate) mcp_cache: Mutex<McpCache>,
}

/// The user's answers to a project's offers, by token.
pub struct Answers<'a> {
    /// The offers to put in force.
    pub accept: &'a [String],
    /// The offers not to ask about again.
    pub decline: &'a [String],
}

/// A change to the hosts that a project was allowed one by one.
pub struct HostChange<'a> {
    /// As in a profile's `egress` lists.
    pub host: &'a str,
    /// Whether the host is for the set-up command, and not for the agent.
    pub is_for_set_up: bool,
    /// Whether the host is taken back.
    pub is_removal: bool,
}

impl Projects {
    /// Does no I/O.
    pub fn new(config: LiveConfig, home: Home, store: Store) -> Self {
        Self {
            config,
            home,
            store,
            changing: Mutex::new(()),
            mcp_cache: Mutex::default(),
        }
    }

    /// Reads the project that the folder `dir` belongs to.
    pub async fn open(&self, dir: &Path) -> Result<Project, Error> {
        let dir = dir.to_owned();
        let home = self.home.clone();
        let reading = spawn_blocking(move || {
            let folder = ProjectFolder::find(&dir)?;
            let file = ProjectFile::read(&folder.root, &home);
            let mcp_file = ProjectFile::read_mcp(&folder.root, &home);
            Ok::<_, Error>((folder, file, mcp_file))
        });
        let (folder, file, mcp_file) = reading.await??;
        Ok(Project {
            config: self.config.get(),
            record: self.record_of(&folder).await?,
            folder,
            file,
            mcp_file,
        })
    }

    /// Finds what a box of this placement would get. It runs none of the project's code.
    pub async fn inspect(
        &self,
        project: &Project,
        placement: &str,
        caller: CallerEnvironment,
    ) -> Result<Inspection, Error> {
        let profile = project.profile(placement);
        let can_lend = profile.is_some_and(gateway_environment::lends);
        self.inspect_with(project, placement, can_lend, caller)
            .await
    }

    /// Keeps the environment that a command gave, for later requests that give none.
    pub async fn remember_caller(
        &self,
        project: &Project,
        given: HashMap<String, String>,
    ) -> Result<(), Error> {
        let caller = filtered(given)?;
        if caller.variables.is_empty() || caller == project.record.caller {
            return Ok(());
        }
        self.change(project, |record| {
            record.caller = caller;
            Ok(())
        })
        .await
    }

    /// Stores the answers, or none of them if an accepted token is not one of `offers`.
    pub async fn answer(
        &self,
        project: &Project,
        offers: &[Offer],
        answers: Answers<'_>,
    ) -> Result<(), Error> {
        let find = |token: &String| offers.iter().find(|offer| offer.token == *token);
        self.change(project, |record| {
            let grants = &mut record.grants;
            for token in answers.accept {
                match find(token) {
                    Some(offer) => offer.accept(grants),
                    None if is_repeat(grants, token, offers) => {}
                    None => {
                        let root = project.dir().display().to_string();
                        return Err(Error::Changed { root });
                    }
                }
            }
            for offer in answers.decline.iter().filter_map(find) {
                offer.decline(grants);
            }
            Ok(())
        })
        .await
    }

    /// Forgets all that the project has been granted.
    pub async fn revoke(&self, project: &Project) -> Result<(), Error> {
        self.change(project, |record| {
            record.grants = ProjectGrants::default();
            Ok(())
        })
        .await
    }

    /// Records or forgets a host, and gives it in its one written form.
    pub async fn change_host(
        &self,
        project: &Project,
        change: HostChange<'_>,
    ) -> Result<String, Error> {
        let rule: HostRule = change.host.trim().parse().map_err(|fix| {
            let typed = gateway_text::one_line(change.host, MAX_QUOTED_CHARS);
            Error::Invalid(format!("{typed:?} is not a host; {fix}"))
        })?;
        let host = rule.to_string();
        self.change(project, |record| {
            let allowed = &mut record.grants.hosts;
            let hosts = if change.is_for_set_up {
                &mut allowed.setup
            } else {
                &mut allowed.agent
            };
            if change.is_removal {
                hosts.retain(|listed| *listed != host);
            } else if !hosts.contains(&host) {
                hosts.push(host.clone());
            }
            if hosts.len() > MAX_ALLOWED_HOSTS {
                return Err(Error::Invalid(format!(
                    "a project may be allowed {MAX_ALLOWED_HOSTS} hosts in this way; remove some, \
                     or list them under `egress` in config.toml"
                )));
            }
            Ok(())
        })
        .await?;
        Ok(host)
    }

    /// Whether any project may choose its own profile, in the config or in a file that was trusted.
    pub async fn any_chooses_profile(&self) -> Result<bool, Error> {
        let config = self.config.get();
        let mut tables: Vec<_> = config.projects.values().cloned().collect();
        for record in self.store.projects().await? {
            let text = record.grants.file.unwrap_or_default();
            tables.extend(ProjectTable::parse(PROJECT_FILE_NAME.as_ref(), &text));
        }
        Ok(tables.iter().any(|table| table.profile.is_some()))
    }

    /// A project whose folder cannot be read. Only the user's config still applies to it.
    pub(crate) fn open_gone(&self, dir: &Path) -> Project {
        Project {
            config: self.config.get(),
            folder: ProjectFolder::gone(dir),
            file: Ok(None),
            mcp_file: Ok(None),
            record: ProjectRecord::default(),
        }
    }

    pub(crate) async fn inspect_with(
        &self,
        project: &Project,
        placement: &str,
        can_lend: bool,
        caller: CallerEnvironment,
    ) -> Result<Inspection, Error> {
        let inspector = Inspector {
            project: project.clone(),
            home: self.home.clone(),
            caller,
            placement: placement.into(),
            can_lend,
        };
        Ok(spawn_blocking(move || inspector.inspect()).await?)
    }

    /// Edits the project's record as it is now, and stores it unless the edit fails.
    pub(crate) async fn change(
        &self,
        project: &Project,
        edit: impl FnOnce(&mut ProjectRecord) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _changing = self.changing.lock().await;
        let before = self.record_of(&project.folder).await?;
        let mut record = before.clone();
        edit(&mut record)?;
        if record != before {
            self.store
                .put_project(&project.folder.key(), &record)
                .await?;
            *self.mcp_cache.lock().await = McpCache::default();
        }
        Ok(())
    }

    /// A blank record, unless the stored one is of this very folder and not of an earlier one at its
    /// path.
    async fn record_of(&self, folder: &ProjectFolder) -> Result<ProjectRecord, Error> {
        let stored = self.store.project(&folder.key()).await?;
        match stored {
            Some(record) if folder.id.as_ref() == Some(&record.folder_id) => Ok(record),
            _ => Ok(ProjectRecord {
                folder_id: folder.id.clone().unwrap_or_default(),
                ..ProjectRecord::default()
            }),
        }
    }
}

/// Whether a token was accepted before, and the file has not changed since. Otherwise a script that
/// names a token would be told that all is well when its settings are no longer in force.
fn is_repeat(grants: &ProjectGrants, token: &String, offers: &[Offer]) -> bool {
    let has_new_file = offers.iter().any(|offer| !offer.earlier_grants.is_empty());
    grants.accepted.contains(token) && !has_new_file
}
