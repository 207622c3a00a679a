//! Copies the items of a scan into a folder, with their times and permissions.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, PermissionsExt, symlink},
        },
    },
    path::{Path, PathBuf},
    thread,
};

use anyhow::Context;
use outrigger_workspace::{parallel, secret};
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, Timestamps, fstat, openat, readlinkat, utimensat},
    io::Errno,
};

use super::{
    item::{Item, Stamp},
    scan::{Selection, if_reachable},
};
use crate::sandbox::account::Owner;

/// A folder that is being filled. Nobody else writes in it meanwhile.
pub struct TreeCopy<'a> {
    selections: &'a [Selection],
    destination: &'a Path,
    owner: Owner,
    /// Gives the path of an unchanging file that equals an item, if there is one to hard-link.
    twin_of: &'a (dyn Fn(&Item) -> Option<PathBuf> + Sync),
    /// What the destination holds. `None` is a folder that only leads to items.
    held: BTreeMap<PathBuf, Option<Item>>,
}

impl<'a> TreeCopy<'a> {
    pub fn new(selections: &'a [Selection], destination: &'a Path, owner: Owner) -> Self {
        Self {
            selections,
            destination,
            owner,
            twin_of: &|_| None,
            held: BTreeMap::new(),
        }
    }

    pub fn linking(self, twin_of: &'a (dyn Fn(&Item) -> Option<PathBuf> + Sync)) -> Self {
        Self { twin_of, ..self }
    }

    /// Makes the destination hold these items and no others that an earlier call put there. Gives
    /// an item that has changed since its scan and so was not copied, if there is one.
    pub fn update(&mut self, items: &[Item]) -> anyhow::Result<Option<Item>> {
        let mut wanted = arrange(items);
        self.remove_all_but(&wanted)?;

        // All folders come first, so that no path in the destination can lead through a link.
        let mut files = Vec::new();
        for (path, item) in &wanted {
            match item {
                _ if self.held.contains_key(path) => {}
                Some(item) if !item.is_folder() => files.push(item),
                Some(_) | None => self
                    .make_folder(path)
                    .with_context(|| self.cannot_make(path))?,
            }
        }

        let changed = self.copy_files(&files)?;
        for item in &changed {
            wanted.remove(&item.path);
        }
        self.held = wanted;
        Ok(changed.into_iter().next())
    }

    /// Gives the folders their times and permissions, and gives the stamps of all the items.
    pub fn finish(self) -> anyhow::Result<HashSet<Stamp>> {
        let folders = self.held.values().flatten().filter(|item| item.is_folder());
        for item in folders.rev() {
            let path = self.destination.join(&item.path);
            fs::set_permissions(&path, Permissions::from_mode(item.mode | 0o500))
                .and_then(|()| set_times(&path, item))
                .with_context(|| self.cannot_make(&item.path))?;
        }
        Ok(self.held.values().flatten().map(|it| it.stamp).collect())
    }

    /// The path that an item was found at.
    pub fn origin(&self, item: &Item) -> PathBuf {
        let selection = &self.selections[item.source];
        selection.root.join(selection.relative(&item.path))
    }

    fn remove_all_but(&mut self, wanted: &BTreeMap<PathBuf, Option<Item>>) -> io::Result<()> {
        let stale: Vec<_> = self
            .held
            .iter()
            .filter(|(path, held)| !wanted.get(*path).is_some_and(|it| is_same(held, it)))
            .map(|(path, held)| (path.clone(), is_folder(held)))
            .collect();
        for (path, is_folder) in stale.into_iter().rev() {
            let copy = self.destination.join(&path);
            if is_folder {
                fs::remove_dir(copy)?;
            } else if copy.symlink_metadata().is_ok() {
                fs::remove_file(copy)?;
            }
            self.held.remove(&path);
        }
        Ok(())
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        let folder = self.destination.join(path);
        match fs::create_dir(&folder) {
            Err(_) if folder.symlink_metadata().is_ok_and(|it| it.is_dir()) => Ok(()),
            made => made.and_then(|()| self.owner.give(&folder)),
        }
    }

    /// Gives the items that have changed since their scan.
    fn copy_files(&self, files: &[&Item]) -> anyhow::Result<Vec<Item>> {
        let share = files.len().div_ceil(super::thread_count()).max(1);
        let lists = thread::scope(|scope| {
            let threads: Vec<_> = files
                .chunks(share)
                .map(|files| scope.spawn(|| self.copy_in_order(files)))
                .collect();
            let lists = threads.into_iter().map(parallel::join);
            lists.collect::<anyhow::Result<Vec<_>>>()
        })?;
        Ok(lists.concat())
    }

    fn copy_in_order(&self, files: &[&Item]) -> anyhow::Result<Vec<Item>> {
        let mut changed = Vec::new();
        let are_siblings = |left: &&Item, right: &&Item| {
            left.source == right.source && left.path.parent() == right.path.parent()
        };
        for siblings in files.chunk_by(are_siblings) {
            let selection = &self.selections[siblings[0].source];
            let relative = selection.relative(&siblings[0].path);
            let folder = selection.open(relative.parent().unwrap_or(relative))?;
            for &item in siblings {
                let copied = match &folder {
                    Some(folder) => self.copy(folder, item),
                    None => Ok(Outcome::Changed),
                };
                let failure = || format!("cannot copy {}", self.origin(item).display());
                if copied.with_context(failure)? == Outcome::Changed {
                    changed.push(item.clone());
                }
            }
        }
        Ok(changed)
    }

    fn copy(&self, folder: &OwnedFd, item: &Item) -> io::Result<Outcome> {
        let copy = self.destination.join(&item.path);
        if (self.twin_of)(item).is_some_and(|twin| fs::hard_link(twin, &copy).is_ok()) {
            return Ok(Outcome::Done);
        }

        let name = item.path.file_name().unwrap_or_default();
        let outcome = if item.kind == FileType::Symlink {
            copy_link(folder, name, &copy)?
        } else {
            copy_file(folder, &copy, item, &self.selections[item.source])?
        };
        if outcome == Outcome::Done {
            self.owner.give(&copy)?;
            set_times(&copy, item)?;
        }
        Ok(outcome)
    }

    fn cannot_make(&self, path: &Path) -> String {
        format!("cannot make {}", self.destination.join(path).display())
    }
}

#[derive(PartialEq)]
enum Outcome {
    Done,
    /// The file looks like a secret, or the user cannot read it at home either.
    Withheld,
    Changed,
}

/// The items by their paths, with the folders that lead to them. Where two selections disagree, a
/// folder wins.
fn arrange(items: &[Item]) -> BTreeMap<PathBuf, Option<Item>> {
    let copied = items.iter().filter(|item| item.is_copied());
    let mut tree: BTreeMap<_, _> = copied
        .clone()
        .map(|item| (item.path.clone(), Some(item.clone())))
        .collect();

    let parents: HashSet<_> = copied.filter_map(|item| item.path.parent()).collect();
    for folder in parents.into_iter().flat_map(Path::ancestors) {
        if !folder.as_os_str().is_empty() && !tree.get(folder).is_some_and(is_folder) {
            tree.insert(folder.into(), None);
        }
    }
    tree
}

fn is_folder(node: &Option<Item>) -> bool {
    node.as_ref().is_none_or(Item::is_folder)
}

fn is_same(held: &Option<Item>, wanted: &Option<Item>) -> bool {
    match (held, wanted) {
        _ if is_folder(held) => is_folder(wanted),
        (Some(held), Some(wanted)) => held.stamp == wanted.stamp,
        _ => false,
    }
}

fn copy_link(folder: &OwnedFd, name: &OsStr, copy: &Path) -> io::Result<Outcome> {
    let target = match readlinkat(folder, name, Vec::new()) {
        Err(Errno::INVAL) => None,
        read => if_reachable(read)?,
    };
    let Some(target) = target else {
        return Ok(Outcome::Changed);
    };
    symlink(OsStr::from_bytes(target.as_bytes()), copy)?;
    Ok(Outcome::Done)
}

fn copy_file(
    folder: &OwnedFd,
    copy: &Path,
    item: &Item,
    selection: &Selection,
) -> io::Result<Outcome> {
    let name = item.path.file_name().unwrap_or_default();
    // If a pipe has taken the file's place, opening it must not wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = match openat(folder, name, flags, Mode::empty()) {
        Err(Errno::ACCESS) => return Ok(Outcome::Withheld),
        Err(Errno::NXIO) => None,
        opened => if_reachable(opened)?,
    };
    let Some(original) = opened else {
        return Ok(Outcome::Changed);
    };
    // Only a later scan can tell whether the file was written to. This tells that it is the same one.
    if !item.is_at(&fstat(&original)?) {
        return Ok(Outcome::Changed);
    }

    let original = File::from(original);
    if selection.is_screened && looks_like_secret(&original, item)? {
        return Ok(Outcome::Withheld);
    }

    // Between two files this asks the kernel to copy, which shares the blocks where it can.
    let mut written = File::create_new(copy)?;
    io::copy(&mut io::Read::take(original, item.size), &mut written)?;
    written.set_permissions(Permissions::from_mode(item.mode | 0o400))?;
    Ok(Outcome::Done)
}

fn looks_like_secret(file: &File, item: &Item) -> io::Result<bool> {
    if secret::has_secret_name(item.path.as_os_str().as_bytes()) {
        return Ok(true);
    }
    if item.size > secret::MAX_KEY_FILE_BYTES as u64 {
        return Ok(false);
    }
    let mut content = vec![0; item.size as usize];
    let length = file.read_at(&mut content, 0)?;
    Ok(secret::has_secret_content(&content[..length]))
}

fn set_times(path: &Path, item: &Item) -> io::Result<()> {
    let time = item.time_for_copy();
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
