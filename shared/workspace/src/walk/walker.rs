//! One walk in progress: visiting each folder, and deciding about each name in it.

use std::{
    collections::HashSet,
    os::fd::BorrowedFd,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::RepositoryRules;
use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, statat},
    io::Errno,
};

use super::{
    TreeWalk,
    ignore::{IgnoreBudget, IgnoreStack, read_ignore_file},
    names::NameReader,
};
use crate::{
    FileKind, IoContext, Result,
    error::{is_absent, is_shortage},
    listing::{ListedPath, Listing, SkipReason},
    parallel, path,
    pattern::{PatternEffect, Patterns},
    root::FolderCursor,
    secret,
    side::TransferSide,
    stamp::FileStamp,
    temporary::is_temporary,
};

/// How many folders a thread takes at a time. It goes on below them, where its cursor already is.
const FOLDERS_PER_JOB: usize = 4;
/// After visiting this many folders, a thread hands back the rest, to be shared out again.
const MAX_VISITS_PER_JOB: usize = 32;
/// Room for the paths that a turn usually adds, so that the listing is not copied to grow.
const EXPECTED_NEW_PATHS: usize = 256;

/// What the threads of one walk share.
pub(super) struct TreeWalker<'a> {
    walk: &'a TreeWalk<'a>,
    name_reader: NameReader<'a>,
    /// The paths that travel although git ignores them.
    include: Patterns,
    /// The paths that never travel.
    exclude: Patterns,
    ignore_budget: IgnoreBudget,
    /// Counts the paths that are not in the baseline. Stopping at a limit keeps memory bounded.
    new_paths: AtomicU64,
    has_ignored: AtomicBool,
    listing: Mutex<Listing>,
    /// Folders to list because of what was found in or below them.
    kept_folders: Mutex<HashSet<Vec<u8>>>,
}

/// A folder to read, with what its children inherit from it.
#[derive(Clone, Default)]
struct FolderVisit {
    path: Vec<u8>,
    /// As in a listed path: how many paths of the baseline sort before it or equal it.
    baseline_rank: u32,
    ignore_files: IgnoreStack,
    /// The place in the rules of the innermost repository that holds the folder.
    repository: usize,
    /// Whether git ignores the folder. It is read even so if it may hold paths that travel.
    is_ignored: bool,
    /// Whether the `include` patterns select the folder.
    is_included: bool,
    /// Whether the folder is in the baseline, or git's index has a path at or below it.
    is_tracked: bool,
}

/// What becomes of one name in a folder.
enum ChildAction {
    List(ListedPath),
    Visit(FolderVisit),
    Skip,
}

impl<'a> TreeWalker<'a> {
    pub fn new(walk: &'a TreeWalk<'a>) -> Self {
        let mut listing = Listing::default();
        listing
            .paths
            .reserve(walk.baseline.table().len() + EXPECTED_NEW_PATHS);
        Self {
            walk,
            include: Patterns::parse(&walk.rules.include),
            exclude: Patterns::parse(&walk.rules.exclude),
            name_reader: NameReader::new(walk.name_cache, walk.root, walk.watch),
            ignore_budget: IgnoreBudget::default(),
            new_paths: AtomicU64::new(0),
            has_ignored: AtomicBool::new(false),
            listing: Mutex::new(listing),
            kept_folders: Mutex::default(),
        }
    }

    /// Visits the whole tree. The listing is not sorted yet, and may hold a folder twice.
    pub fn run(mut self) -> Result<Listing> {
        let mut pending = vec![FolderVisit::default()];
        while !pending.is_empty() {
            let jobs: Vec<_> = pending.chunks(FOLDERS_PER_JOB).collect();
            let handed_back = parallel::map(&jobs, |folders| self.visit_some(folders))?;
            pending = handed_back.into_iter().flatten().collect();
        }

        let mut listing = std::mem::take(self.listing.get_mut());
        listing.has_ignored = *self.has_ignored.get_mut();
        let folders = std::mem::take(self.kept_folders.get_mut()).into_iter();
        listing
            .paths
            .extend(folders.map(|path| self.look_up(path, FileKind::Folder, &mut 0)));
        Ok(listing)
    }

    /// Visits the folders and some below them, depth first. Returns those still to be visited.
    fn visit_some(&self, folders: &[FolderVisit]) -> Result<Vec<FolderVisit>> {
        let mut cursor = self.walk.root.cursor();
        let mut pending = folders.to_vec();
        for _ in 0..MAX_VISITS_PER_JOB {
            let Some(visit) = pending.pop() else { break };
            self.visit(&mut cursor, visit, &mut pending)?;
        }
        Ok(pending)
    }

    /// Lists the files of one folder, and adds its subfolders to `pending`.
    fn visit(
        &self,
        cursor: &mut FolderCursor<'_>,
        mut visit: FolderVisit,
        pending: &mut Vec<FolderVisit>,
    ) -> Result<()> {
        let folder = match cursor.folder(&visit.path) {
            Ok(folder) => folder,
            Err(error) => return self.handle_unreadable_folder(visit, error),
        };
        let children = match self.name_reader.read(folder, &visit.path) {
            Ok(children) => children,
            Err(error) => return self.handle_unreadable_folder(visit, error),
        };

        let is_repository_top = self.enter_repository(&mut visit)?;
        if !visit.is_ignored
            && self.repository_rules(&visit).is_some()
            && children.contains(b".gitignore")
            && let Some(text) = read_ignore_file(folder)
        {
            self.add_ignore_file(&mut visit, text)?;
        }

        // The children sort soon after their folder, so the search for each starts from there.
        let mut next_row = visit.baseline_rank.saturating_sub(1) as usize;
        let baseline = self.walk.baseline.table();
        let is_in_baseline = baseline.seek(&visit.path, &mut next_row).is_some();

        let mut here = Listing::default();
        here.paths.reserve(children.len() + 1);
        for child in children.iter() {
            if (is_repository_top && child.name == b".git") || is_temporary(child.name) {
                continue;
            }
            let kind = if child.is_folder {
                FileKind::Folder
            } else {
                FileKind::File
            };
            let listed = self.look_up(path::join(&visit.path, child.name), kind, &mut next_row);
            match self.decide(&visit, listed, child.is_folder) {
                ChildAction::List(listed) => add_file(&mut here, folder, child.name, listed)?,
                ChildAction::Visit(subfolder) => pending.push(subfolder),
                ChildAction::Skip => {}
            }
        }
        here.paths
            .retain(|listed| listed.is_tracked || !self.skips_leftover(&listed.path, listed.stamp));

        let is_wanted_empty_folder = children.is_empty()
            && (visit.is_included || !visit.is_ignored)
            && !self.skips_leftover(&visit.path, FileStamp::default());
        let has_reported_children = !here.paths.is_empty() || !here.skipped.is_empty();
        if is_in_baseline {
            // The folders above it are in the baseline too, so each of them lists itself.
            here.paths.push(ListedPath {
                is_in_baseline: true,
                baseline_rank: visit.baseline_rank,
                ..ListedPath::new(visit.path, FileKind::Folder)
            });
        } else if visit.is_tracked || is_wanted_empty_folder || has_reported_children {
            // Any other new folder holds only ignored files, and counts as ignored itself.
            self.keep_folder(&visit.path);
        }

        let mut listing = self.listing.lock();
        listing.paths.append(&mut here.paths);
        listing.skipped.append(&mut here.skipped);
        Ok(())
    }

    /// Fails the walk, passes over the folder, or lists it as unreadable.
    fn handle_unreadable_folder(&self, visit: FolderVisit, error: Errno) -> Result<()> {
        if visit.path.is_empty() || is_shortage(error) {
            let folder = self.walk.root.path().join(path::native(&visit.path));
            return Err(error).at("list", folder);
        }
        if is_absent(error) || (visit.is_ignored && !visit.is_tracked) {
            return Ok(());
        }
        self.keep_folder(path::parent(&visit.path));
        let unreadable = self.look_up(visit.path, FileKind::Unreadable, &mut 0);
        self.listing.lock().paths.push(unreadable);
        Ok(())
    }

    /// If the folder is the top of one of the session's repositories, replaces the ignore rules
    /// from above with that repository's own, and returns true.
    fn enter_repository(&self, visit: &mut FolderVisit) -> Result<bool> {
        let repositories = &self.walk.rules.repositories;
        let Some(number) = repositories
            .iter()
            .position(|rules| rules.prefix == visit.path)
        else {
            return Ok(false);
        };
        visit.repository = number;
        visit.ignore_files = IgnoreStack::default();
        visit.is_ignored = false;
        self.add_ignore_file(visit, repositories[number].exclude.to_vec())?;
        Ok(true)
    }

    fn add_ignore_file(&self, visit: &mut FolderVisit, mut text: Vec<u8>) -> Result<()> {
        self.ignore_budget
            .charge(&text)
            .at("list", self.walk.root.path())?;
        if self.ignores_case(visit) {
            text.make_ascii_lowercase();
        }
        visit.ignore_files.push(&visit.path, &text);
        Ok(())
    }

    /// Applies the rules to one child of a folder.
    fn decide(&self, parent: &FolderVisit, mut child: ListedPath, is_folder: bool) -> ChildAction {
        if child.is_in_baseline && !is_folder {
            return ChildAction::List(child);
        }
        let names: Vec<&[u8]> = child.path.split_str("/").collect();
        if !child.is_in_baseline && self.exclude.selects(&names, is_folder) {
            return ChildAction::Skip;
        }
        if self
            .walk
            .lent
            .is_some_and(|lent| lent.can_skip_whole(&child.path))
        {
            return ChildAction::Skip;
        }

        let is_included = match self.include.effect_on(&names, is_folder) {
            Some(effect) => effect == PatternEffect::Select,
            None => parent.is_included,
        };
        let is_tracked = child.is_in_baseline || self.is_in_index(parent, &child.path, is_folder);
        // A tracked file travels anyway. A tracked folder is still matched, for its other children.
        let needs_matching = is_folder || !is_tracked;
        let is_ignored = parent.is_ignored
            || (needs_matching && self.git_ignores(parent, &child.path, &names, is_folder));
        let is_wanted = !is_ignored
            || is_tracked
            || is_included
            || (is_folder && self.include.reaches_into(&names));
        if !is_wanted {
            self.has_ignored.store(true, Ordering::Relaxed);
            return ChildAction::Skip;
        }

        child.needs_secret_check =
            self.walk.side == TransferSide::Gateway && !is_tracked && !is_included && !is_folder;
        if let Some(reason) = self.skip_reason(&child) {
            self.listing.lock().skipped.push((reason, child.path));
            return ChildAction::Skip;
        }
        if !child.is_in_baseline && !self.admit_new_path() {
            self.listing.lock().overflow.get_or_insert(child.path);
            return ChildAction::Skip;
        }
        if child.path.len() > path::MAX_PATH {
            child.kind = FileKind::Unreadable;
            return ChildAction::List(child);
        }
        if !is_folder {
            child.is_tracked = is_tracked;
            return ChildAction::List(child);
        }

        // Ignore files say nothing about the inside of a repository's metadata.
        let is_git_metadata = path::file_name(&child.path) == b".git";
        ChildAction::Visit(FolderVisit {
            path: child.path,
            baseline_rank: child.baseline_rank,
            ignore_files: parent.ignore_files.clone(),
            repository: parent.repository,
            is_ignored,
            is_included: is_included || is_git_metadata,
            is_tracked,
        })
    }

    /// Why a path that the patterns let through stays behind even so, judging by its name.
    fn skip_reason(&self, child: &ListedPath) -> Option<SkipReason> {
        if self.walk.side == TransferSide::Gateway && path::is_git(path::file_name(&child.path)) {
            Some(SkipReason::Repository)
        } else if child.needs_secret_check && secret::has_secret_name(&child.path) {
            Some(SkipReason::Secret)
        } else {
            None
        }
    }

    /// Counts a path that is not in the baseline, and returns whether there is room for it. This is
    /// a rough bound on files and folders together. The exact limits apply after the walk.
    fn admit_new_path(&self) -> bool {
        let earlier = self.new_paths.fetch_add(1, Ordering::Relaxed);
        earlier <= self.walk.rules.max_files.saturating_mul(2)
    }

    /// Starts the record of a path by looking it up in the baseline. Ascending paths that share one
    /// `next_row` are found faster.
    fn look_up(&self, path: Vec<u8>, kind: FileKind, next_row: &mut usize) -> ListedPath {
        let baseline = self.walk.baseline;
        let row = baseline.table().seek(&path, next_row);
        let extra_paths = self.walk.extra_baseline_paths;
        let is_in_baseline = row.is_some_and(|row| continues_baseline(baseline.at(row).kind, kind))
            || extra_paths
                .binary_search_by(|extra| extra[..].cmp(&path))
                .is_ok();
        ListedPath {
            is_in_baseline,
            is_tracked: is_in_baseline,
            baseline_rank: *next_row as u32,
            ..ListedPath::new(path, kind)
        }
    }

    /// Whether git's index has the path or, for a folder, anything below it.
    fn is_in_index(&self, parent: &FolderVisit, path: &[u8], is_folder: bool) -> bool {
        if let Some(rules) = self.repository_rules(parent)
            && let Some(index) = self.walk.indexes.get(parent.repository)
            && let Some(path) = path::relative_to(path, &rules.prefix)
        {
            return index.table().find(path).is_some()
                || (is_folder && index.table().has_below(path));
        }
        false
    }

    /// Whether the ignore files match a path. `names` is the same path, split at its slashes.
    fn git_ignores(
        &self,
        parent: &FolderVisit,
        path: &[u8],
        names: &[&[u8]],
        is_folder: bool,
    ) -> bool {
        if !self.ignores_case(parent) {
            return parent.ignore_files.ignores(names, is_folder);
        }
        let lowercase = path.to_ascii_lowercase();
        let names: Vec<&[u8]> = lowercase.split_str("/").collect();
        parent.ignore_files.ignores(&names, is_folder)
    }

    fn ignores_case(&self, visit: &FolderVisit) -> bool {
        self.repository_rules(visit)
            .is_some_and(|rules| rules.ignore_case)
    }

    /// Returns `None` if the workspace is a plain folder, where `.gitignore` files do not count.
    fn repository_rules(&self, visit: &FolderVisit) -> Option<&RepositoryRules> {
        self.walk.rules.repositories.get(visit.repository)
    }

    /// Whether the path is a leftover or a lent file, and unchanged. If so, it records that
    /// something was ignored.
    fn skips_leftover(&self, path: &[u8], stamp: FileStamp) -> bool {
        let leftovers = self.walk.leftovers;
        let root = self.walk.root.path();
        let is_leftover = leftovers.is_some_and(|leftovers| leftovers.contains(path, stamp))
            || self
                .walk
                .lent
                .is_some_and(|lent| lent.is_untouched(root, path));
        if is_leftover {
            self.has_ignored.store(true, Ordering::Relaxed);
        }
        is_leftover
    }

    /// Makes sure that a folder and those above it are listed.
    fn keep_folder(&self, path: &[u8]) {
        let mut kept = self.kept_folders.lock();
        for folder in std::iter::once(path).chain(path::ancestors(path)) {
            // A folder that was kept before has had the folders above it kept too.
            if folder.is_empty() || !kept.insert(folder.to_vec()) {
                break;
            }
        }
    }
}

/// Whether what is at a path now continues what the baseline has there. A file that has replaced a
/// folder, or a folder that has replaced a file, is a new path to which all the rules apply.
fn continues_baseline(in_baseline: FileKind, now: FileKind) -> bool {
    let became_file = in_baseline == FileKind::Folder && now.has_content();
    let became_folder = in_baseline.has_content() && now == FileKind::Folder;
    !became_file && !became_folder
}

/// Adds the child `name` of an open folder to a listing, with the kind and stamp that it has now.
fn add_file(
    listing: &mut Listing,
    folder: BorrowedFd<'_>,
    name: &[u8],
    listed: ListedPath,
) -> Result<()> {
    listing.add(listed, statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))
}
