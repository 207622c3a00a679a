//! A snapshot is a layer that has a box's workspace, home and caches as its set-up left them.
//!
//! It stands alone: what the box shared with a loan's layer is hard-linked from there. It has none
//! of the worker's state, and no repository of the user's.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use outrigger_os::fs::sync_file_system;
use rustix::fs::{Mode, OFlags, lgetxattr, openat};

use super::{
    UNSHARED,
    copy::TreeCopy,
    item::{self, Item},
    require_room,
    scan::{Selection, scan},
};
use crate::sandbox::{
    account::Owner,
    folder::{self, BASIS_FILE, LAYER_LINK},
    layout::{HOME, Layout, STATE, WORKSPACE},
    loan::Loan,
};

/// The most that is read of the box's list of the folders that set-up made.
const MAX_LIST_BYTES: u64 = 1 << 20;
/// The file that lists the folders at the snapshot's top, so that the loss of one is noticed.
const PARTS_FILE: &str = "parts";

/// The box that a snapshot is taken from.
pub struct Original<'a> {
    pub dir: &'a Path,
    pub loan: &'a Loan,
    pub layout: &'a Layout,
    pub owner: Owner,
}

/// Makes the folder `to` a snapshot, unless it is one. Gives its size, or `None` if that would be
/// over `max_bytes`. Files that it shares with a loan's layer do not count.
pub fn take(original: &Original<'_>, to: &Path, max_bytes: u64) -> anyhow::Result<Option<u64>> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(to);
    made.with_context(|| format!("cannot make {}", to.display()))?;
    let _lock = folder::lock(to)?;
    if let Some(bytes) = size_if_whole(to) {
        return Ok(Some(bytes));
    }
    for entry in fs::read_dir(to)? {
        folder::remove_tree(&entry?.path())?;
    }

    let taken = fill(original, to, max_bytes);
    if !matches!(taken, Ok(Some(_))) {
        folder::remove_tree(to)?;
    }
    taken
}

/// It succeeds for a snapshot that is already gone.
pub fn remove(snapshot: &Path) -> anyhow::Result<()> {
    let _lock = folder::lock(snapshot)?;
    // What is left of a removal that is cut short must not pass for a snapshot.
    folder::remove_tree(&snapshot.join(BASIS_FILE))?;
    folder::remove_tree(snapshot)
}

/// The owner of the snapshot's files, if it is whole and was taken from a box with this basis.
pub fn owner_if_usable(snapshot: &Path, basis: &str) -> Option<Owner> {
    size_if_whole(snapshot)?;
    let basis_file = snapshot.join(BASIS_FILE);
    if fs::read_to_string(&basis_file).ok()? != basis {
        return None;
    }
    Owner::of(&basis_file).ok()
}

fn size_if_whole(snapshot: &Path) -> Option<u64> {
    let text = fs::read_to_string(snapshot.join(PARTS_FILE)).ok()?;
    let mut words = text.split_whitespace();
    let bytes = words.next()?.parse().ok()?;
    let is_whole = words
        .chain([BASIS_FILE])
        .all(|it| snapshot.join(it).exists());
    is_whole.then_some(bytes)
}

fn fill(original: &Original<'_>, to: &Path, max_bytes: u64) -> anyhow::Result<Option<u64>> {
    let layer = original.dir.join(LAYER_LINK);
    let untracked = untracked_folders(original);
    let selections = select(original, &untracked);
    let items = as_the_box_sees(&selections, &layer)?;
    let items = without_repositories(items, &untracked);

    let lower_file = |item: &Item| {
        let selection = &selections[item.source];
        let is_lower = selection.root.starts_with(&layer);
        is_lower.then(|| selection.root.join(selection.relative(&item.path)))
    };
    let bytes = item::disk_bytes(items.iter().filter(|item| lower_file(item).is_none()));
    if bytes > max_bytes {
        return Ok(None);
    }
    require_room(to, bytes)?;

    let mut copy = TreeCopy::new(&selections, to, original.owner).linking(&lower_file);
    if let Some(item) = copy.update(&items)? {
        bail!("{} changed after set-up had ended", item.path.display());
    }
    copy.finish()?;

    let mut parts = bytes.to_string();
    for entry in fs::read_dir(to)? {
        parts = format!("{parts} {}", entry?.file_name().display());
    }
    fs::write(to.join(PARTS_FILE), parts)?;
    // After a power cut, a snapshot that has its basis must have its contents too.
    sync_file_system(&File::open(to)?)?;
    let unfinished = to.join("basis.new");
    fs::copy(original.dir.join(BASIS_FILE), &unfinished)?;
    original.owner.give(&unfinished)?;
    File::open(&unfinished)?.sync_all()?;
    fs::rename(unfinished, to.join(BASIS_FILE))?;
    Ok(Some(bytes))
}

/// Selects each area twice: in the box's folder, and in the layer below it.
fn select(original: &Original<'_>, untracked: &HashSet<PathBuf>) -> Vec<Selection> {
    let mut selections = Vec::new();
    for top in [original.dir.into(), original.dir.join(LAYER_LINK)] {
        for area in original.layout.areas() {
            let mut all = Selection::all(top.join(area), area);
            if area == WORKSPACE {
                let shared = untracked.iter().filter(|path| path.iter().count() == 1);
                let mut rest = Selection::all(top.join(area), UNSHARED);
                rest.left_out = shared.clone().map(|name| rest.place.join(name)).collect();
                all.entries = Some(shared.cloned().collect());
                selections.push(rest);
            } else if area == HOME {
                // The worker keeps its state there if the lease names no other place.
                all.left_out.insert(all.place.join(".outrigger"));
            }
            selections.push(all);
        }
    }
    selections
}

/// Merges the box's own folders with the layer's, as an overlay does.
fn as_the_box_sees(selections: &[Selection], layer: &Path) -> anyhow::Result<Vec<Item>> {
    let (lower, mut items): (Vec<_>, Vec<_>) = scan(selections)?
        .into_iter()
        .partition(|item| selections[item.source].root.starts_with(layer));

    // A deleted file is a device in the upper folder, and a folder that was made anew is marked.
    let mut hides_below = HashMap::new();
    for item in &items {
        let selection = &selections[item.source];
        let on_host = selection.root.join(selection.relative(&item.path));
        let hides = !item.is_folder() || (!lower.is_empty() && is_opaque(&on_host));
        hides_below.insert(item.path.clone(), hides);
    }
    items.extend(lower.into_iter().filter(|item| {
        let is_hidden = |folder| hides_below.get(folder) == Some(&true);
        !hides_below.contains_key(&item.path) && !item.path.ancestors().any(is_hidden)
    }));
    items.retain(Item::is_copied);
    Ok(items)
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

/// Drops the user's repositories. One that is a dependency stays.
fn without_repositories(mut items: Vec<Item>, untracked: &HashSet<PathBuf>) -> Vec<Item> {
    items.retain(|item| {
        let Ok(path) = item.path.strip_prefix(UNSHARED) else {
            return true;
        };
        let is_in_repository = path.iter().any(|name| name == ".git");
        !is_in_repository || path.ancestors().any(|folder| untracked.contains(folder))
    });
    items
}

/// The paths in the workspace that were lent, or that set-up made.
fn untracked_folders(original: &Original<'_>) -> HashSet<PathBuf> {
    let loan = original.loan;
    let copies = loan.copies.iter();
    let in_workspace = copies.filter(|files| Some(&files.root) == loan.workspace.as_ref());
    let mut paths: HashSet<_> = in_workspace
        .flat_map(|files| files.entries.clone())
        .collect();

    let state = Selection::all(original.dir.join(STATE), "");
    for lease in fs::read_dir(&state.root).into_iter().flatten().flatten() {
        let list = read_made_list(&state, lease.file_name().as_ref()).unwrap_or_default();
        let listed = list.split(|&byte| byte == 0).map(OsStr::from_bytes);
        paths.extend(listed.map(PathBuf::from).filter(|path| is_plain(path)));
    }
    paths
}

/// The box wrote this file, so it may be anything, and so may the folders that lead to it.
fn read_made_list(state: &Selection, lease: &Path) -> io::Result<Vec<u8>> {
    let mut list = Vec::new();
    if let Some(folder) = state.open(&lease.join("setup"))? {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(folder, "made", flags, Mode::empty())?);
        if file.metadata()?.is_file() {
            file.take(MAX_LIST_BYTES).read_to_end(&mut list)?;
        }
    }
    Ok(list)
}

/// Whether this is a path below a folder, in its one spelling, and not a repository.
fn is_plain(path: &Path) -> bool {
    let mut names = path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    names.all(|name| !matches!(name, b"" | b"." | b".." | b".git"))
}
