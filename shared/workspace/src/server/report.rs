//! Describing the box's repositories to the Gateway, and packing the commits that it lacks.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::Path,
};

use outrigger_protocol::workspace::{File, Known, RepositoryReport};

use super::{repositories::OWNER_FILE, secrets};
use crate::{
    IoContext, Result,
    chunk::ChunksInFiles,
    git::{Git, GitIndex, ObjectId, RepoState, Repository, SIDE_REFS_PREFIX, lfs},
    root::entries_in,
    secret::SecretSearch,
};

/// The most side refs that one scan reports. Those that the Gateway lacks come first.
pub const MAX_SIDE_REFS: usize = 100;
/// The refs whose commits may hold work that is not on the session branch.
const SIDE_REF_PREFIXES: [&str; 3] = ["refs/heads/", "refs/stash", SIDE_REFS_PREFIX];

/// Describes the repositories for one scan.
pub(super) struct RepositoryReporter<'a> {
    pub repositories: &'a [Repository],
    /// The index of each repository at the last scan, if this process made that scan.
    pub previous_indexes: &'a [GitIndex],
    /// Where packs and bundles are written for the Gateway to fetch.
    pub packs_dir: &'a Path,
    /// What no offered object may hold.
    pub secrets: &'a SecretSearch,
    /// Gets the chunks of every file that a report names.
    pub offered: &'a mut ChunksInFiles,
}

/// A report and an index for each repository, in the order of the rules.
#[derive(Default)]
pub(super) struct ScannedRepositories {
    pub reports: Vec<RepositoryReport>,
    /// The index is empty for a repository that is missing or cannot be read.
    pub indexes: Vec<GitIndex>,
}

impl RepositoryReporter<'_> {
    /// `known` says what the Gateway has of each repository, and is empty if it wants no commits.
    /// A repository that git fails on gets a report that names the problem.
    pub fn report_all(mut self, known: &[Known]) -> ScannedRepositories {
        let mut scanned = ScannedRepositories::default();
        for number in 0..self.repositories.len() {
            let mut report = RepositoryReport::default();
            let mut index = GitIndex::default();
            if let Err(error) = self.report(number, known.get(number), &mut report, &mut index) {
                report.problem = error.with_cause();
            }
            scanned.reports.push(report);
            scanned.indexes.push(index);
        }
        scanned
    }

    /// Fills in `report` and `index`. What it has filled in before an error still counts.
    fn report(
        &mut self,
        number: usize,
        known: Option<&Known>,
        report: &mut RepositoryReport,
        index: &mut GitIndex,
    ) -> Result<()> {
        let repository = &self.repositories[number];
        if !repository.dir.join("HEAD").exists() {
            return Ok(());
        }
        let state = repository.read_state()?;
        report.state = Some(state.to_proto());
        *index = state.index.clone();

        let Some(known) = known else {
            report_inventory(repository, &state, report);
            return Ok(());
        };
        if number == 0 {
            report.bundles = self.bundle_new_submodules()?;
        }
        self.offer_new_work(number, &state, known, report)
    }

    /// Offers the LFS objects, commits and staged files that the Gateway lacks. If there are none,
    /// and no side refs, it runs no process.
    fn offer_new_work(
        &mut self,
        number: usize,
        state: &RepoState,
        known: &Known,
        report: &mut RepositoryReport,
    ) -> Result<()> {
        let repository = &self.repositories[number];
        let known_lfs: HashSet<&String> = known.lfs.iter().collect();
        let known_commits: HashSet<ObjectId> =
            known.commits.iter().map(ObjectId::trusted).collect();

        for id in lfs::objects(&repository.dir) {
            if !known_lfs.contains(&id) {
                let object = repository.dir.join(lfs::object_path(&id));
                if !self.secrets.is_empty() {
                    secrets::refuse_in(fs::File::open(&object).at("open", &object)?, self.secrets)?;
                }
                let content = self.offered.add_file(&object)?;
                report.lfs.push(File { name: id, content });
            }
        }
        report.has_worktrees = repository.dir.join("worktrees").exists();
        let mut tips = Vec::new();
        if !known.only_head {
            tips = unmerged_side_commits(repository, state)?;
            tips.sort_by_key(|id| known_commits.contains(id));
            tips.truncate(MAX_SIDE_REFS);
        }
        report.tips = tips.iter().map(ObjectId::to_string).collect();

        let commits = state.commits().chain(&tips);
        let mut objects: Vec<ObjectId> = commits
            .filter(|id| !known_commits.contains(*id))
            .cloned()
            .collect();
        if !objects.is_empty() || known.index != state.index.table().chunk_list() {
            let previous_index = self.previous_indexes.get(number);
            let known_index =
                previous_index.filter(|index| *index.table().chunk_list() == known.index);
            objects.extend(newly_staged_files(repository, state, known_index)?);
        }
        if objects.is_empty() {
            return Ok(());
        }

        fs::create_dir_all(self.packs_dir).at("create", self.packs_dir)?;
        let shared_commits = repository.existing_objects("commit", &known.commits)?;
        let revisions = Repository::revision_input(&objects, &shared_commits);
        secrets::refuse_in_objects(repository, &revisions, self.secrets)?;
        if let Some(name) = repository.pack(&revisions, self.packs_dir, None)? {
            let pack = self.packs_dir.join(name).with_extension("pack");
            report.pack = self.offered.add_file(&pack)?;
        }
        Ok(())
    }

    /// Bundles the unpushed commits of each submodule that was added on the box. The Gateway has no
    /// repository for such a submodule, so its commits go back as a file.
    fn bundle_new_submodules(&mut self) -> Result<Vec<File>> {
        let main_git_dir = &self.repositories[0].dir;
        let mut bundles = Vec::new();
        let mut folders = vec![main_git_dir.join("modules")];
        while let Some(folder) = folders.pop() {
            if !folder.join("HEAD").is_file() {
                // This is no git directory. A submodule named `a/b` has its own in `modules/a/b`.
                let subfolders = entries_in(folder)
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                folders.extend(subfolders.map(|entry| entry.path()));
                continue;
            }
            folders.push(folder.join("modules"));

            let git = Git::Ours(folder.clone());
            let is_new = self
                .repositories
                .iter()
                .all(|repository| repository.dir != folder);
            if is_new && has_unpushed_commits(&git) {
                let file = self.packs_dir.join(format!("{}.bundle", bundles.len()));
                fs::create_dir_all(self.packs_dir).at("create", self.packs_dir)?;
                bundle_unpushed_commits(&git, &file)?;
                let name = folder.strip_prefix(main_git_dir).unwrap_or(&folder);
                bundles.push(File {
                    name: name.to_string_lossy().into(),
                    content: self.offered.add_file(&file)?,
                });
            }
        }
        Ok(bundles)
    }
}

/// Reports what the repository has from earlier writes, so that the Gateway need not send it again.
fn report_inventory(repository: &Repository, state: &RepoState, report: &mut RepositoryReport) {
    report.owner = fs::read_to_string(repository.dir.join(OWNER_FILE)).unwrap_or_default();
    report.packs = entries_in(repository.dir.join("objects/pack"))
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".keep")?.into()))
        .collect();
    for git_ref in &state.refs {
        if git_ref.name.starts_with("refs/outrigger/") {
            report.tips.push(git_ref.id.to_string());
        }
    }
    for id in lfs::objects(&repository.dir) {
        report.lfs.push(File {
            name: id,
            ..File::default()
        });
    }
}

/// The ids of the staged files that are in neither the head commit nor `known_index`.
fn newly_staged_files(
    repository: &Repository,
    state: &RepoState,
    known_index: Option<&GitIndex>,
) -> Result<BTreeSet<ObjectId>> {
    let mut staged: HashSet<ObjectId> = Repository::staged_file_ids(&repository.git, state)?
        .into_iter()
        .collect();
    if !staged.is_empty()
        && let Some(known_index) = known_index
    {
        for (_, stage) in known_index.stages() {
            staged.remove(&ObjectId::from_digest(stage.id));
        }
    }
    Ok(staged.into_iter().collect())
}

/// Those of the [`side_commits`] that are not in the history of the head.
fn unmerged_side_commits(repository: &Repository, state: &RepoState) -> Result<Vec<ObjectId>> {
    let candidates = side_commits(&repository.dir, state);
    if candidates.is_empty() {
        return Ok(Vec::new());
    }

    let merged = state.head.as_slice();
    let unmerged = repository
        .git
        .command("rev-list --ignore-missing --stdin")
        .feed(&Repository::revision_input(&candidates, merged))?;
    Ok(String::from_utf8_lossy(&unmerged)
        .lines()
        .filter(|id| candidates.contains(*id))
        .map(ObjectId::trusted)
        .collect())
}

/// The commits of branches, stash entries and linked worktrees, other than the head itself.
fn side_commits(git_dir: &Path, state: &RepoState) -> BTreeSet<ObjectId> {
    let mut commits = BTreeSet::new();
    for git_ref in &state.refs {
        if SIDE_REF_PREFIXES
            .iter()
            .any(|prefix| git_ref.name.starts_with(prefix))
        {
            commits.insert(git_ref.id.clone());
        }
    }
    // Older stash entries are only in the stash's log, where each line starts `OLD_ID NEW_ID`.
    let stash_log = read_text(&git_dir.join("logs/refs/stash"));
    let stashed = stash_log.lines().filter_map(|line| line.split(' ').nth(1));
    commits.extend(stashed.filter_map(ObjectId::parse));
    // A worktree's `HEAD` is an id only if it is detached. Otherwise its branch was counted above.
    for worktree in entries_in(git_dir.join("worktrees")) {
        commits.extend(ObjectId::parse(
            read_text(&worktree.path().join("HEAD")).trim(),
        ));
    }

    commits.retain(|id| Some(id) != state.head.as_ref());
    commits
}

/// The text of a file, which is empty if the file cannot be read.
fn read_text(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

fn has_unpushed_commits(git: &Git) -> bool {
    let listed = git.command("rev-list -1 --all --not --remotes").output();
    listed.is_ok_and(|ids| !ids.is_empty())
}

fn bundle_unpushed_commits(git: &Git, file: &Path) -> Result<()> {
    // With one thread git writes the same bytes each time, so an unchanged bundle is not sent
    // again.
    git.command("-c pack.threads=1 bundle create --quiet")
        .arg(file)
        .args(["--all", "--not", "--remotes"])
        .output()?;
    Ok(())
}
