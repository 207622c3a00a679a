//! Reading a git repository that a session starts from. Nothing in it is changed.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{RepositoryRules, Seed};
use outrigger_workspace::{
    TreeRoot,
    git::{Git, GitIndex, RepoState, Repository, read_all},
    parallel::join,
    path::{self, native},
    stat_cache,
};

use crate::{
    Result, files,
    git::{ObjectId, Repo, settings::GitSettings},
    store::record::RepoOrigin,
};

/// One repository of the folder that is being imported.
pub struct SourceRepo {
    pub git: Git,
    pub rules: RepositoryRules,
    /// The import fills in the seed's owner, branch, shallow commits and pack.
    pub origin: RepoOrigin,
    /// Where its `objects`, `shallow` and `lfs` are.
    pub common_dir: PathBuf,
    pub state: RepoState,
    /// For each row of the index, the size and time of its file when git last found it unchanged.
    pub index_stamps: Vec<stat_cache::FileStamp>,
    /// Whether it fetches objects only when they are needed.
    pub is_partial_clone: bool,
    /// The names of the filters other than LFS that the user's git knows.
    pub filters: Vec<String>,
}

/// What `git rev-parse` says of a checkout.
struct GitLayout {
    git_dir: PathBuf,
    common_dir: PathBuf,
    head: Option<ObjectId>,
}

impl SourceRepo {
    /// The checkout at the root, and then its submodules that are checked out, at any depth.
    pub fn read_all(root: &TreeRoot) -> Result<Vec<Self>> {
        let mut repos = Vec::new();
        let mut prefixes = vec![Vec::new()];
        while let Some(prefix) = prefixes.pop() {
            let repo = Self::read(&root.path().join(native(&prefix)), &prefix)?;
            prefixes.extend(repo.checked_out_submodules(root));
            repos.push(repo);
        }
        Ok(repos)
    }

    /// A repository of another session's anchor.
    pub fn of_anchor(repo: &Repo, origin: &RepoOrigin, state: RepoState) -> Result<Self> {
        let (index, stamps) = GitIndex::list(repo.git())?;
        Ok(Self {
            git: repo.git().clone(),
            rules: repo.files.rules.clone(),
            origin: origin.clone(),
            common_dir: repo.files.dir.clone(),
            state: RepoState { index, ..state },
            index_stamps: without_racy_stamps(stamps, &repo.files.dir),
            is_partial_clone: false,
            filters: Vec::new(),
        })
    }

    /// The commits at which `depth` commits of history end. They are copied without their parents.
    pub fn shallow_boundary(&self, depth: u32) -> Result<Vec<ObjectId>> {
        let tips = self.state.commit_ids();
        // The older files of a partial clone would each have to be fetched.
        let inner_count = if self.is_partial_clone { 0 } else { depth - 1 };

        // Each line has a commit and then its parents.
        let mut listed = String::new();
        if inner_count > 0 && !tips.is_empty() {
            let list = self
                .git
                .command("rev-list --parents")
                .arg(format!("--max-count={inner_count}"));
            listed = list.args(&tips).arg("--").text()?;
        }
        let inner: HashSet<&str> = listed
            .lines()
            .filter_map(|line| line.split(' ').next())
            .collect();
        let named = listed
            .split_ascii_whitespace()
            .chain(tips.iter().map(ObjectId::as_str));
        let edge = named.filter(|id| !inner.contains(id));

        // The source may be shallow itself, and end sooner.
        let source_boundary =
            fs::read_to_string(self.common_dir.join("shallow")).unwrap_or_default();
        let already_cut = source_boundary.lines().filter(|id| inner.contains(id));

        let mut boundary: Vec<ObjectId> = edge.chain(already_cut).map(ObjectId::trusted).collect();
        boundary.sort();
        boundary.dedup();
        Ok(boundary)
    }

    fn read(top: &Path, prefix: &[u8]) -> Result<Self> {
        let git = Git::Users(top.into());
        let (listed, settings, layout) = thread::scope(|scope| {
            let listed = scope.spawn(|| GitIndex::list(&git));
            let settings = scope.spawn(|| GitSettings::read(&git));
            let layout = GitLayout::read(&git, top);
            (join(listed), join(settings), layout)
        });
        let layout = layout?;
        let settings = settings?;
        let (index, stamps) = listed?;

        let mut exclude = settings.read_named_file("core.excludesfile", "ignore", top);
        exclude.push(b'\n');
        exclude.extend(layout.read_info_file("exclude"));

        let mut filters = settings.filter_names();
        let uses_lfs = filters.remove("lfs");
        let seed = Seed {
            sha256: settings.get("extensions.objectformat") == Some("sha256"),
            config: settings.travelling().into(),
            attributes: layout.read_info_file("attributes").into(),
            global_attributes: settings
                .read_named_file("core.attributesfile", "attributes", top)
                .into(),
            lfs: uses_lfs,
            ..Seed::default()
        };

        Ok(Self {
            rules: RepositoryRules {
                prefix: prefix.to_vec().into(),
                exclude: exclude.into(),
                ignore_case: settings.is_on("core.ignorecase"),
            },
            origin: RepoOrigin {
                seed,
                common_dir: path::bytes(&layout.common_dir).to_vec().into(),
                ..RepoOrigin::default()
            },
            state: RepoState {
                head: layout.head,
                pending: Repository::pending_in(&layout.git_dir),
                index,
                refs: Vec::new(),
            },
            index_stamps: without_racy_stamps(stamps, &layout.git_dir),
            is_partial_clone: settings.is_partial_clone(),
            filters: filters.into_iter().collect(),
            common_dir: layout.common_dir,
            git,
        })
    }

    /// The folders of this repository's submodules, relative to the root of the workspace.
    fn checked_out_submodules(&self, root: &TreeRoot) -> Vec<Vec<u8>> {
        let gitlinks = self
            .state
            .index
            .stages()
            .filter(|(_, stage)| stage.is_gitlink());
        let mut folders: Vec<_> = gitlinks
            .map(|(name, _)| path::join(&self.rules.prefix, name))
            .collect();
        // A submodule in conflict has several stages.
        folders.dedup();
        folders.retain(|folder| {
            root.has_folder(folder) && root.path().join(native(folder)).join(".git").exists()
        });
        folders
    }
}

impl GitLayout {
    fn read(git: &Git, top: &Path) -> Result<Self> {
        // On an unborn branch the last line is missing, and the exit code is 1.
        let ask = git.command("rev-parse --git-dir --git-common-dir --quiet --verify HEAD");
        let (_, printed) = ask.exchange(&|code| code <= 1, |_| Ok(()), read_all)?;

        let mut lines = printed.lines();
        let git_dir = top.join(native(lines.next().unwrap_or_default()));
        let common_dir = top.join(native(lines.next().unwrap_or_default()));
        Ok(Self {
            git_dir,
            common_dir,
            head: lines.next().map(ObjectId::trusted),
        })
    }

    /// A missing file is empty.
    fn read_info_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.common_dir.join("info").join(name)).unwrap_or_default()
    }
}

/// Blanks the stamps of files that were written no earlier than the index. Such a file may have
/// changed again within the same tick of the clock, so git does not trust its stamp either.
fn without_racy_stamps(
    mut stamps: Vec<stat_cache::FileStamp>,
    git_dir: &Path,
) -> Vec<stat_cache::FileStamp> {
    let index_written = fs::metadata(git_dir.join("index")).map_or(0, |index| {
        files::nanoseconds(index.mtime(), index.mtime_nsec())
    });
    for stamp in &mut stamps {
        if stamp.modified >= index_written {
            *stamp = stat_cache::FileStamp::default();
        }
    }
    stamps
}
