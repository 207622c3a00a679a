//! Lists folders of which a layer is made, without reading a file or following a link.

use std::{
    collections::HashSet,
    ffi::{CStr, OsStr, OsString},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use anyhow::{Context, ensure};
use outrigger_os::fs::{LOOKUP_ONLY, for_each_entry};
use outrigger_workspace::parallel;
use parking_lot::{Condvar, Mutex};
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, openat, statat},
    io::Errno,
};

use super::item::Item;

/// A listing is held in memory, at about 300 bytes for each item.
const MAX_ITEMS: usize = 2_000_000;

/// Files and folders below one folder, and their place in the copy.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Links are followed up to here, and no further.
    pub root: PathBuf,
    /// The path of `root` in the copy.
    pub place: PathBuf,
    /// Relative to `root`. `None` selects all that it holds.
    pub entries: Option<Vec<PathBuf>>,
    /// Paths to pass over, as they would be in the copy.
    pub left_out: HashSet<PathBuf>,
    /// Whether a copy passes over the files that look like secrets.
    pub is_screened: bool,
}

impl Selection {
    /// All of a folder.
    pub fn all(root: PathBuf, place: &str) -> Self {
        Self {
            root,
            place: place.into(),
            ..Self::default()
        }
    }

    /// The path below `root` of something that has this path in the copy.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.place).unwrap_or(path)
    }

    /// Opens a folder below `root`, to look up names in it. `None` if it cannot be reached.
    pub fn open(&self, relative: &Path) -> io::Result<Option<OwnedFd>> {
        let flags = LOOKUP_ONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut folder = rustix::fs::open(&self.root, flags, Mode::empty());
        for name in relative {
            folder = folder
                .and_then(|parent| openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty()));
        }
        if_reachable(folder)
    }
}

/// `None` for what has gone, has changed its kind, or is closed to this user.
pub fn if_reachable<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Everything in the selections, in no order.
pub fn scan(selections: &[Selection]) -> anyhow::Result<Vec<Item>> {
    let scan = Scan {
        selections,
        queue: Mutex::default(),
        changed: Condvar::new(),
    };
    for (source, selection) in selections.iter().enumerate() {
        let jobs = &mut scan.queue.lock().jobs;
        match &selection.entries {
            Some(entries) => jobs.extend(entries.iter().map(|entry| Job::Entry(source, entry))),
            None => jobs.push(Job::Root(source)),
        }
    }

    let lists = thread::scope(|scope| {
        let threads: Vec<_> = (0..super::thread_count())
            .map(|_| scope.spawn(|| scan.work()))
            .collect();
        let lists = threads.into_iter().map(parallel::join);
        lists.collect::<anyhow::Result<Vec<_>>>()
    })?;
    let all = lists.into_iter().reduce(|mut all, list| {
        all.extend(list);
        all
    });
    Ok(all.unwrap_or_default())
}

struct Scan<'a> {
    selections: &'a [Selection],
    queue: Mutex<Queue<'a>>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue<'a> {
    /// The newest is taken first, so that few folders are open at once.
    jobs: Vec<Job<'a>>,
    busy_threads: usize,
    item_count: usize,
    has_failed: bool,
}

/// Each job starts with the index of its selection.
enum Job<'a> {
    Root(usize),
    Entry(usize, &'a Path),
    /// A folder's parent, and the folder's path in the copy.
    Folder(usize, Arc<OwnedFd>, PathBuf),
}

/// What one thread has found.
#[derive(Default)]
struct Found<'a> {
    items: Vec<Item>,
    jobs: Vec<Job<'a>>,
}

impl<'a> Scan<'a> {
    fn work(&self) -> anyhow::Result<Vec<Item>> {
        let mut found = Found::default();
        while let Some(job) = self.next_job() {
            let count_before = found.items.len();
            let result = self.run(job, &mut found);

            let mut queue = self.queue.lock();
            queue.busy_threads -= 1;
            queue.jobs.append(&mut found.jobs);
            queue.item_count += found.items.len() - count_before;
            let fits = queue.item_count <= MAX_ITEMS;
            queue.has_failed |= result.is_err() || !fits;
            self.changed.notify_all();
            result?;
            ensure!(
                fits,
                "there are over {MAX_ITEMS} files to copy; clean the project's build folders"
            );
        }
        Ok(found.items)
    }

    /// `None` once no thread can add another.
    fn next_job(&self) -> Option<Job<'a>> {
        let mut queue = self.queue.lock();
        while !queue.has_failed {
            if let Some(job) = queue.jobs.pop() {
                queue.busy_threads += 1;
                return Some(job);
            }
            if queue.busy_threads == 0 {
                break;
            }
            self.changed.wait(&mut queue);
        }
        None
    }

    fn run(&self, job: Job<'a>, found: &mut Found<'a>) -> anyhow::Result<()> {
        let (Job::Root(source) | Job::Entry(source, _) | Job::Folder(source, ..)) = job;
        let selection = &self.selections[source];
        let result = match &job {
            Job::Root(_) => selection.open("".as_ref()).and_then(|root| match root {
                Some(root) => self.list(source, &root, ".".as_ref(), &selection.place, found),
                None => Ok(()),
            }),
            Job::Entry(_, entry) => self.add_entry(source, entry, found),
            Job::Folder(_, parent, path) => {
                let name = path.file_name().unwrap_or_default();
                self.list(source, parent, name, path, found)
            }
        };
        result.with_context(|| format!("cannot list the files in {}", selection.root.display()))
    }

    fn add_entry(&self, source: usize, entry: &Path, found: &mut Found<'a>) -> io::Result<()> {
        let selection = &self.selections[source];
        let path = selection.place.join(entry);
        let is_left_out = path.ancestors().any(|it| selection.left_out.contains(it));
        let parent = selection.open(entry.parent().unwrap_or(entry))?;
        match parent {
            Some(parent) if !is_left_out => {
                let name = entry.file_name().unwrap_or_default();
                add(source, &Arc::new(parent), name, path, found)
            }
            Some(_) | None => Ok(()),
        }
    }

    /// Adds all that the folder `name` holds. The folder has `path` in the copy.
    fn list(
        &self,
        source: usize,
        parent: &OwnedFd,
        name: &OsStr,
        path: &Path,
        found: &mut Found<'a>,
    ) -> io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Some(folder) = if_reachable(openat(parent, name, flags, Mode::empty()))? else {
            return Ok(());
        };
        let mut names: Vec<OsString> = Vec::new();
        if_reachable(for_each_entry(&folder, |name: &CStr, _| {
            if name != c"." && name != c".." {
                names.push(OsStr::from_bytes(name.to_bytes()).into());
            }
        }))?;

        let left_out = &self.selections[source].left_out;
        let folder = Arc::new(folder);
        for name in names {
            let child = child_path(path, &name);
            if !left_out.contains(&child) {
                add(source, &folder, &name, child, found)?;
            }
        }
        Ok(())
    }
}

fn add(
    source: usize,
    folder: &Arc<OwnedFd>,
    name: &OsStr,
    path: PathBuf,
    found: &mut Found<'_>,
) -> io::Result<()> {
    let Some(stat) = if_reachable(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))? else {
        return Ok(());
    };
    let item = Item::new(source, path, &stat);
    if item.kind == FileType::Directory {
        let job = Job::Folder(source, folder.clone(), item.path.clone());
        found.jobs.push(job);
    }
    found.items.push(item);
    Ok(())
}

/// Like `join`, with one allocation.
fn child_path(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.push(folder);
    path.push(name);
    path
}
