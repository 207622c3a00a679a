//! Describing the box's workspace, and packing the commits that the Gateway lacks.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use outrigger_protocol::workspace::{File, Known, RepositoryReport, ScanRequest, ScanResponse};
use rustix::io::Errno;

use super::{Call, Workspace, describe};
use crate::{
    At, Error, Kind, Manifest, Result, Snapshot, UNWATCHED,
    chunk::Located,
    git::{ASIDE, Git, Index, Repository, Standing, is_id, lfs},
    path,
    scan::Keeper,
    walk::{Listing, Side, Walk, is_shortage},
};

/// In a git directory, it names the session whose repository that is.
pub(super) const OWNER_FILE: &str = "outrigger-session";
/// Spare pieces offered to the Gateway: 25 GB of large files in a reply of 4 MB.
const MAX_SPARE: usize = 100_000;
/// Other branches and stashes reported at a time, those that the Gateway lacks first.
pub const MAX_TIPS: usize = 100;

/// What one repository has that the Gateway lacks.
struct Offer<'a> {
    repository: &'a Repository,
    standing: &'a Standing,
    known: &'a Known,
    /// The index that the Gateway has, if this process still does too.
    earlier: Option<&'a Index>,
    packs: &'a Path,
}

/// Paths whose owner had taken away its own right to read them, with the modes that they had.
#[derive(Default)]
struct Unlocked(BTreeMap<Vec<u8>, Permissions>);

impl Workspace {
    pub(super) fn scan(&mut self, call: &Call, request: ScanRequest) -> Result<ScanResponse> {
        let rules = request.rules.unwrap_or_default();
        let is_same_rules = rules == self.rules;
        // The set-up phase may have installed git since.
        if !is_same_rules || request.writing && self.repositories.len() < rules.repositories.len() {
            let wanted = !rules.repositories.is_empty()
                && (!self.repositories.is_empty() || has_git(&self.root)?);
            let own = rules.repositories.iter().filter(|_| wanted);
            self.repositories = own
                .map(|rules| Repository::new(&self.root, ".git", rules, Side::Box))
                .collect();
            self.rules = rules;
        }
        let packs = self.state.join("packs");
        fs::remove_dir_all(&packs).ok();
        if !request.writing && !request.hold {
            call.spool.clear()?;
        }
        self.outgoing = Located::default();
        let mut reports = Vec::new();
        let mut indexes = Vec::new();
        for (number, repository) in self.repositories.iter().enumerate() {
            let mut report = RepositoryReport::default();
            let standing = repository
                .dir
                .join("HEAD")
                .exists()
                .then(|| repository.read())
                .transpose();
            let described = standing.and_then(|standing| {
                let Some(standing) = standing else {
                    return Ok(());
                };
                report.state = Some(standing.state());
                indexes.push(standing.index.clone());
                match request.known.get(number) {
                    Some(known) => {
                        let earlier = self
                            .indexes
                            .get(number)
                            .filter(|index| *index.table().content() == known.index);
                        if number == 0 {
                            report.bundles = bundle_new_submodules(
                                &self.repositories,
                                &packs,
                                &mut self.outgoing,
                            )?;
                        }
                        let offer = Offer {
                            repository,
                            standing: &standing,
                            known,
                            earlier,
                            packs: &packs,
                        };
                        offer.prepare(&mut self.outgoing, &mut report)
                    }
                    None => {
                        take_stock(repository, &standing, &mut report);
                        Ok(())
                    }
                }
            });
            report.problem = described.err().as_ref().map(describe).unwrap_or_default();
            indexes.resize_with(number + 1, Default::default);
            reports.push(report);
        }

        let cache = self.cache_file();
        let lineage = fs::read_to_string(self.lineage_file()).unwrap_or_default();
        let seen = self.seen.get_or_insert_with(|| Snapshot::load(&cache));
        let previous = seen.manifest.content().clone();
        let mut unlocked = Unlocked::default();
        let listing = loop {
            if request.writing && is_same_rules && seen.is_current(&call.root) {
                break Listing::default();
            }
            let root = &call.root;
            let baseline = &seen.manifest;
            let rules = &self.rules;
            let names = Some(&self.names);
            let watching = request.leaving.then(|| seen.next_watch()).flatten();
            let track = &request.track;
            let indexes = &indexes;
            let watch = watching.as_ref();
            let leftovers = Some(&self.leftovers);
            let walk = Walk {
                root,
                side: Side::Box,
                rules,
                baseline,
                track,
                indexes,
                leftovers,
                names,
                watch,
            };
            let mut listing = walk.list()?;
            // What the cache vouches for is not changing, so only what is read again is held.
            let hold = request.hold || !unlocked.0.is_empty();
            listing
                .found
                .iter_mut()
                .filter(|found| unlocked.covers(&found.path))
                .for_each(|found| found.stamp.changed = 0);
            let steady = seen
                .vouch(if hold { &listing.found } else { &[] })
                .flatten();
            let steady: HashSet<_> = steady.flat_map(|item| item.content.pieces()).collect();
            let elsewhere = |piece: &_| steady.contains(piece);
            let keeper = Keeper {
                elsewhere: &elsewhere,
                ..Keeper::new(&call.spool)
            };
            let scanned = listing.scan(root, seen, hold.then_some(&keeper), UNWATCHED)?;
            if !unlocked.unlock(root.path(), &scanned.manifest) {
                *seen = scanned;
                seen.watch =
                    watching.filter(|_| unlocked.0.is_empty() && listing.overflow.is_none());
                break listing;
            }
        };
        if !request.writing {
            unlocked.lock_again(call.root.path());
        }
        self.indexes = indexes;
        Ok(ScanResponse {
            manifest: seen.manifest.content().clone(),
            previous,
            lineage,
            boot: crate::stat_cache::BOOT.clone(),
            overflow: listing.overflow.unwrap_or_default().into(),
            has_ignored: listing.has_ignored,
            repositories: reports,
            spare: call.spool.some_pieces(MAX_SPARE).into(),
        })
    }
}

impl Unlocked {
    /// Makes unreadable paths readable where this account may, and tells whether there were any.
    fn unlock(&mut self, root: &Path, manifest: &Manifest) -> bool {
        let before = self.0.len();
        for path in manifest
            .paths(Kind::Unreadable)
            .flat_map(|path| [path::split(path).0, path])
        {
            let file = root.join(path::native(path));
            let Some(found) = fs::symlink_metadata(&file)
                .ok()
                .filter(|_| !self.0.contains_key(path))
            else {
                continue;
            };
            let mode = found.permissions().mode() | if found.is_dir() { 0o500 } else { 0o400 };
            if mode != found.permissions().mode()
                && fs::set_permissions(&file, Permissions::from_mode(mode)).is_ok()
            {
                self.0.insert(path.into(), found.permissions());
            }
        }
        self.0.len() > before
    }

    fn covers(&self, path: &[u8]) -> bool {
        !self.0.is_empty()
            && std::iter::once(path)
                .chain(path::ancestors(path))
                .any(|path| self.0.contains_key(path))
    }

    fn lock_again(self, root: &Path) {
        for (path, mode) in self.0.into_iter().rev() {
            fs::set_permissions(root.join(path::native(&path)), mode).ok();
        }
    }
}

/// Whether the box has a git that works. A shortage of descriptors or processes says nothing of that, and is an error.
fn has_git(folder: &Path) -> Result<bool> {
    match Git::Own(folder.into()).command("version").output() {
        Err(Error::Spawn { program, source }) if is_passing(&source) => {
            Err(Error::Spawn { program, source })
        }
        outcome => Ok(outcome.is_ok()),
    }
}

fn is_passing(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| is_shortage(errno) || errno == Errno::AGAIN)
}

/// What the Gateway needs to know before it sends.
fn take_stock(repository: &Repository, standing: &Standing, report: &mut RepositoryReport) {
    report.owner = fs::read_to_string(repository.dir.join(OWNER_FILE)).unwrap_or_default();
    let files = fs::read_dir(repository.dir.join("objects/pack"))
        .into_iter()
        .flatten()
        .flatten();
    report.packs = files
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".keep")?.into()))
        .collect();
    let ours = standing
        .refs
        .iter()
        .filter(|own| own.name.starts_with("refs/outrigger/"));
    report.tips = ours.map(|own| own.id.clone()).collect();
    report.lfs = lfs::objects(&repository.dir)
        .into_iter()
        .map(|name| File {
            name,
            ..File::default()
        })
        .collect();
}

/// The commits of other branches, stash entries and linked worktrees that the head lacks. With none, no process runs.
fn unmerged_tips(repository: &Repository, standing: &Standing) -> Result<Vec<String>> {
    let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    let stash = read(repository.dir.join("logs/refs/stash"));
    let stashed = stash
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .map(String::from);
    let worktrees = fs::read_dir(repository.dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten();
    let detached = worktrees.map(|worktree| read(worktree.path().join("HEAD")).trim().into());
    let named = standing.refs.iter().filter(|own| {
        ["refs/heads/", "refs/stash", ASIDE]
            .iter()
            .any(|it| own.name.starts_with(it))
    });
    let tips = named
        .map(|own| own.id.clone())
        .chain(stashed)
        .chain(detached);
    let tips: BTreeSet<String> = tips
        .filter(|id| is_id(id) && *id != standing.head)
        .collect();
    if tips.is_empty() {
        return Ok(Vec::new());
    }
    let head = Vec::from_iter(Some(standing.head.clone()).filter(|head| !head.is_empty()));
    let listed = repository
        .git
        .command("rev-list --ignore-missing --stdin")
        .feed(&Repository::wanting(&tips, &head))?;
    Ok(String::from_utf8_lossy(&listed)
        .lines()
        .filter(|id| tips.contains(*id))
        .map(String::from)
        .collect())
}

/// The Gateway has no repository for a submodule that the agent added, so its commits go back as a file.
fn bundle_new_submodules(
    known: &[Repository],
    packs: &Path,
    outgoing: &mut Located,
) -> Result<Vec<File>> {
    let mut bundles = Vec::new();
    let mut folders = vec![known[0].dir.join("modules")];
    while let Some(folder) = folders.pop() {
        if !folder.join("HEAD").is_file() {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(below.map(|entry| entry.path()));
            continue;
        }
        folders.push(folder.join("modules"));
        let git = Git::Own(folder.clone());
        let unpushed = || {
            git.command("rev-list -1 --all --not --remotes")
                .output()
                .is_ok_and(|ids| !ids.is_empty())
        };
        if known.iter().all(|own| own.dir != folder) && unpushed() {
            let file = packs.join(format!("{}.bundle", bundles.len()));
            fs::create_dir_all(packs).at("create", packs)?;
            // One thread gives the same bytes each time, so an unchanged bundle is not sent again.
            git.command("-c pack.threads=1 bundle create --quiet")
                .arg(&file)
                .args(["--all", "--not", "--remotes"])
                .output()?;
            let name = folder
                .strip_prefix(&known[0].dir)
                .unwrap_or(&folder)
                .to_string_lossy()
                .into();
            bundles.push(File {
                name,
                content: outgoing.add_file(&file)?,
            });
        }
    }
    Ok(bundles)
}

impl Offer<'_> {
    /// When the Gateway lacks nothing, no process runs.
    fn prepare(self, outgoing: &mut Located, report: &mut RepositoryReport) -> Result<()> {
        let Self {
            repository,
            standing,
            known,
            earlier,
            packs,
        } = self;
        let had: HashSet<&String> = known.lfs.iter().chain(&known.commits).collect();
        for name in lfs::objects(&repository.dir)
            .into_iter()
            .filter(|id| !had.contains(id))
        {
            report.lfs.push(File {
                content: outgoing.add_file(&repository.dir.join(lfs::object_path(&name)))?,
                name,
            });
        }
        report.has_worktrees = repository.dir.join("worktrees").exists();
        if !known.only_head {
            report.tips = unmerged_tips(repository, standing)?;
            report.tips.sort_by_key(|id| had.contains(id));
            report.tips.truncate(MAX_TIPS);
        }
        let mut objects: Vec<String> = standing
            .commits()
            .chain(&report.tips)
            .filter(|id| !had.contains(id))
            .cloned()
            .collect();
        if !objects.is_empty() || known.index != standing.index.table().content() {
            let mut staged: HashSet<String> = Repository::staged(&repository.git, standing)?
                .into_iter()
                .collect();
            for (_, stage) in earlier
                .filter(|_| !staged.is_empty())
                .into_iter()
                .flat_map(Index::stages)
            {
                staged.remove(&hex::encode(stage.id));
            }
            objects.extend(BTreeSet::from_iter(staged));
        }
        if objects.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(packs).at("create", packs)?;
        let wanting = Repository::wanting(&objects, &repository.having("commit", &known.commits)?);
        if let Some(name) = repository.pack(&wanting, packs, None)? {
            report.pack = outgoing.add_file(&packs.join(name).with_extension("pack"))?;
        }
        Ok(())
    }
}
