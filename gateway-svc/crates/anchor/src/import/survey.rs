//! Looking over the user's folder before anything is stored or leased: what would travel, and
//! whether it fits.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use bytes::Bytes;
use gateway_config::workspace::SyncRules;
use outrigger_protocol::workspace::Rules;
use outrigger_workspace::{
    Manifest, TreeRoot,
    git::GitIndex,
    path::{self, native},
    walk::{self, ListedPath, Listing, TreeWalk},
};

use super::source_repo::SourceRepo;
use crate::{
    Error, Result,
    git::checkout::top_of,
    job::AnchorJob,
    open::OpenAnchor,
    project::ProjectKind,
    review,
    store::record::{AnchorSpec, ProjectLocation},
    tree,
};

/// A folder that has been found fit to start a session from, with the list of what will travel.
pub struct Survey {
    pub(super) root: TreeRoot,
    /// The import fills in its name, origins and base.
    pub(super) spec: AnchorSpec,
    pub(super) repos: Vec<SourceRepo>,
    pub(super) listing: Listing,
    /// For a child session: where the user has said that the project moved.
    pub(super) moved_to: Option<ProjectLocation>,
    notices: Vec<String>,
}

/// Checks the folder and the limits. It reads no working file, and changes nothing.
pub async fn survey(dir: &Path, rules: &SyncRules) -> Result<Survey> {
    let dir = dir.to_owned();
    let rules = rules.clone();
    AnchorJob::run(None, move |_| Survey::of_folder(dir, &rules)).await
}

impl Survey {
    /// The top of the checkout, or the plain folder.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The surveyed folder, relative to the root.
    pub fn working_directory(&self) -> &Path {
        native(&self.spec.working_directory)
    }

    /// User notices that say what does not travel, and why.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Surveys an anchor, as the folder that a child session starts from.
    pub(crate) fn of_anchor(parent: &OpenAnchor) -> Result<Self> {
        let store = &parent.store;
        let repo_states = parent.repos.read_states()?;
        let listing = parent.tree.list(store, &repo_states, None)?;
        let root = TreeRoot::open(parent.tree.root.path())?;

        let mut repos = Vec::new();
        for (repo, state) in parent.repos.iter().zip(repo_states) {
            repos.push(SourceRepo::of_anchor(
                repo,
                &store.spec.origins[repo.number],
                state,
            )?);
        }
        let spec = AnchorSpec {
            inherited: review::inheritance(store, &parent.repos)?,
            ..AnchorSpec::clone(&store.spec)
        };
        Ok(Self {
            root,
            spec,
            repos,
            listing,
            moved_to: store.state().moved_to.clone(),
            notices: Vec::new(),
        })
    }

    fn of_folder(dir: PathBuf, sync: &SyncRules) -> Result<Self> {
        let readable = fs::read_dir(&dir).and_then(|_| fs::canonicalize(&dir));
        let folder = readable.map_err(|source| Error::Folder { path: dir, source })?;
        let top = top_of(&folder)?;
        let root = TreeRoot::open(top.as_ref().unwrap_or(&folder))?;
        let (kind, repos) = match top {
            Some(_) => (ProjectKind::GitCheckout, SourceRepo::read_all(&root)?),
            None => (ProjectKind::PlainFolder, Vec::new()),
        };

        let spec = AnchorSpec {
            project_root: to_bytes(root.path()),
            project_id: kind.folder_id(root.path()),
            working_directory: folder
                .strip_prefix(root.path())
                .map(to_bytes)
                .unwrap_or_default(),
            rules: rules_for(root.path(), &repos, sync),
            history_depth: sync.history.get(),
            ..AnchorSpec::default()
        };
        let indexes: Vec<GitIndex> = repos.iter().map(|repo| repo.state.index.clone()).collect();
        let no_baseline = Manifest::default();
        let walk = TreeWalk {
            indexes: &indexes,
            ..TreeWalk::new(
                &root,
                walk::TransferSide::Gateway,
                &spec.rules,
                &no_baseline,
            )
        };
        let listing = walk.list()?;
        check_limits(&listing, &spec.rules)?;

        let kinds = listing
            .paths
            .iter()
            .map(|found| (&found.path[..], found.kind));
        let mut notices = tree::left_out_notices(&listing, &tree::unread_paths(kinds));
        for repo in &repos {
            notices.extend(filter_notices(repo, &listing, root.path()));
        }
        Ok(Self {
            root,
            spec,
            repos,
            listing,
            moved_to: None,
            notices,
        })
    }
}

fn to_bytes(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path::bytes(path))
}

fn rules_for(root: &Path, repos: &[SourceRepo], sync: &SyncRules) -> Rules {
    let mut include = fs::read(root.join(".worktreeinclude")).unwrap_or_default();
    include.push(b'\n');
    include.extend(sync.include.join("\n").bytes());
    Rules {
        include: include.into(),
        exclude: sync.exclude.join("\n").into(),
        max_files: sync.max_files.into(),
        max_file_bytes: sync.max_file_bytes,
        max_bytes: sync.max_bytes,
        repositories: repos.iter().map(|repo| repo.rules.clone()).collect(),
    }
}

/// Warns of each git filter, other than LFS, that the project's attributes use.
fn filter_notices(repo: &SourceRepo, listing: &Listing, top: &Path) -> Vec<String> {
    if repo.filters.is_empty() {
        return Vec::new();
    }
    let mut attributes = vec![repo.origin.seed.attributes.to_vec()];
    for found in &listing.paths {
        let (_, name) = path::split(&found.path);
        if name == b".gitattributes" && found.kind.is_file() {
            attributes.extend(fs::read(top.join(native(&found.path))).ok());
        }
    }

    let mut notices = Vec::new();
    for name in &repo.filters {
        let attribute = format!("filter={name}");
        if attributes.iter().any(|text| text.contains_str(&attribute)) {
            notices.push(format!(
                "The git filter `{name}` does not run in a session: commits made there hold the \
                 working bytes of its files"
            ));
        }
    }
    notices
}

fn check_limits(listing: &Listing, rules: &Rules) -> Result<()> {
    if listing.overflow.is_some() {
        let what = format!(
            "more than {} files or folders, the largest share in {}",
            rules.max_files,
            heaviest_top_path(listing, |_| 1)
        );
        return Err(Error::Limit {
            what,
            setting: "max_files",
        });
    }

    let total: u64 = listing
        .paths
        .iter()
        .map(|found| travelling_bytes(found, rules))
        .sum();
    if total > rules.max_bytes {
        let what = format!(
            "{total} bytes where {} are allowed, the largest share in {}",
            rules.max_bytes,
            heaviest_top_path(listing, |found| travelling_bytes(found, rules))
        );
        return Err(Error::Limit {
            what,
            setting: "max_bytes",
        });
    }
    Ok(())
}

/// A file over the limit for one file does not travel, so it weighs nothing.
fn travelling_bytes(found: &ListedPath, rules: &Rules) -> u64 {
    if found.stamp.size > rules.max_file_bytes {
        0
    } else {
        found.stamp.size
    }
}

/// The file or folder at the top of the workspace that weighs the most with all that is in it.
fn heaviest_top_path(listing: &Listing, weight: impl Fn(&ListedPath) -> u64) -> String {
    let mut weights: BTreeMap<&[u8], u64> = BTreeMap::new();
    for found in &listing.paths {
        let top = path::ancestors(&found.path).last().unwrap_or(&found.path);
        *weights.entry(top).or_default() += weight(found);
    }
    let heaviest = weights.into_iter().max_by_key(|(_, weight)| *weight);
    heaviest.map(|(top, _)| path::show(top)).unwrap_or_default()
}
