//! Looks into each box before it goes, so that the checkers can judge boxes that no longer exist.
//!
//! A debug Gateway waits for the lookout after each `provision` and before each `destroy`, at a failpoint's socket.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, symlink},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::SystemTime,
};

use parking_lot::Mutex;

use super::{Process, Scratch, database};

/// A larger file on a box is a worker's bundle, or a test's bulk data.
const MAX_SEARCHED_FILE: u64 = 1 << 20;

/// What the lookout does at a failpoint.
type Look = fn(&Lookout);

const POSTS: [(&str, Look); 2] = [
    ("provider.provision.after", Lookout::note_leases),
    ("provider.destroy.before", Lookout::search_condemned),
];

/// A lease as its provider has it: a folder that is named after the operation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    pub folder: PathBuf,
    /// With `created`, it tells this folder from a later one of the same name.
    pub inode: u64,
    pub created: Option<SystemTime>,
}

#[derive(Clone, Debug, Default)]
pub struct Sightings {
    /// Every lease that has existed.
    pub leases: BTreeSet<Lease>,
    /// Each distinct content that was found on a box, with the first place where it was found.
    pub contents: BTreeMap<String, String>,
    /// The seeds of the boxes' SSH keys, which the Gateway erases when a box ends.
    pub seeds: BTreeSet<String>,
    /// For each box, how many teardowns began while it was orphaned.
    pub retries: BTreeMap<String, usize>,
}

pub struct Lookout {
    scratch: Arc<Scratch>,
    home: PathBuf,
    sightings: Mutex<Sightings>,
    listening: AtomicBool,
}

impl Lookout {
    pub(super) fn new(scratch: Arc<Scratch>, home: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            scratch,
            home,
            sightings: Mutex::default(),
            listening: false.into(),
        })
    }

    /// Makes every Gateway that starts after this wait for the lookout.
    pub(crate) fn post(self: &Arc<Self>) {
        let was_listening = self.listening.swap(true, Relaxed);
        let failpoints = self.home.join("failpoints");
        for (name, look) in POSTS {
            if !was_listening {
                self.listen(&self.socket(name), look);
            }
            // Tests move and restore homes, which a link survives and a socket does not. It may be there already.
            if self.home.is_dir() {
                self.scratch.make_dir(&failpoints);
                symlink(self.socket(name), failpoints.join(format!("{name}.socket"))).ok();
            }
        }
    }

    /// Ends the listening threads.
    pub(super) fn leave(&self) {
        self.listening.store(false, Relaxed);
        for (name, _) in POSTS {
            UnixStream::connect(self.socket(name)).ok();
        }
    }

    pub fn sightings(&self) -> Sightings {
        self.sightings.lock().clone()
    }

    /// How many teardowns began while this box was orphaned.
    pub fn retries(&self, environment: &str) -> usize {
        self.sightings
            .lock()
            .retries
            .get(environment)
            .copied()
            .unwrap_or_default()
    }

    /// The leases that exist now: sandboxes of the Gateway or of a plugin, and folders on an SSH server.
    pub fn leases(&self) -> Vec<Lease> {
        let mut providers = vec![self.home.join("boxes")];
        for folder in children(&self.scratch.path("")) {
            let is_plugin = folder
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"plugin-"))
                && folder.extension() != Some("snapshots".as_ref());
            providers.push(if is_plugin {
                folder
            } else {
                folder.join("home/boxes")
            });
        }
        providers
            .iter()
            .flat_map(|provider| children(provider))
            .filter_map(Lease::at)
            .collect()
    }

    /// Records the files of the boxes whose folder's path holds this text, and our processes' variables and arguments.
    /// An empty text takes every box.
    pub fn search(&self, wanted: &str) {
        self.note_leases();
        let seeds = self.read_boxes("json_extract(record, '$.seed')", "NOT ended");
        self.sightings
            .lock()
            .seeds
            .extend(seeds.into_iter().filter(|seed| !seed.is_empty()));

        let processes = self
            .scratch
            .processes()
            .into_iter()
            .filter(Process::is_on_box);
        let mut files: Vec<_> = processes
            .flat_map(|it| [it.file("environ"), it.file("cmdline")])
            .collect();
        for lease in self
            .leases()
            .iter()
            .filter(|lease| lease.folder.to_string_lossy().contains(wanted))
        {
            files.extend(searchable_files(&lease.folder));
        }
        for file in files {
            let Ok(content) = fs::read(&file) else {
                continue;
            };
            let content = String::from_utf8_lossy(&content).into_owned();
            self.sightings
                .lock()
                .contents
                .entry(content)
                .or_insert_with(|| file.display().to_string());
        }
    }

    fn note_leases(&self) {
        let leases = self.leases();
        self.sightings.lock().leases.extend(leases);
    }

    fn search_condemned(&self) {
        for environment in self.read_boxes("id", "state = 'destroying'") {
            self.search(&environment);
        }
        for environment in self.read_boxes("id", "state = 'orphaned'") {
            *self
                .sightings
                .lock()
                .retries
                .entry(environment)
                .or_default() += 1;
        }
    }

    /// One text for each box that meets the condition. A database that a test has removed or damaged has no boxes.
    fn read_boxes(&self, text: &str, condition: &str) -> Vec<String> {
        let sql = format!(
            "SELECT json_quote({text}) FROM environments WHERE json_valid(record) AND {condition}"
        );
        database::query(&self.scratch, &self.home, &sql).unwrap_or_default()
    }

    fn socket(&self, failpoint: &str) -> PathBuf {
        self.scratch.path(format!("{failpoint}.socket"))
    }

    /// On a thread, since a test may block its runtime while it waits for the Gateway.
    fn listen(self: &Arc<Self>, socket: &Path, look: Look) {
        let listener = UnixListener::bind(socket).expect("the scratch folder is ours");
        fs::set_permissions(socket, Permissions::from_mode(0o666)).expect("the socket is ours");
        let lookout = self.clone();
        thread::spawn(move || {
            for _waiting_gateway in listener.incoming() {
                if !lookout.listening.load(Relaxed) {
                    return;
                }
                look(&lookout);
            }
        });
    }
}

impl Lease {
    fn at(folder: PathBuf) -> Option<Self> {
        let found = folder.metadata().ok()?;
        let is_snapshot = folder.extension() == Some("snapshot".as_ref());
        if !found.is_dir() || folder.ends_with("bundles") || is_snapshot {
            return None;
        }
        Some(Self {
            folder,
            inode: found.ino(),
            created: found.created().ok(),
        })
    }

    /// Whether it was made for this box.
    pub fn is_of(&self, environment: &str) -> bool {
        self.folder
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains(environment))
    }
}

fn searchable_files(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in children(&folder) {
            match path.symlink_metadata() {
                // A sandbox's own host key is in its `etc`.
                Ok(found) if found.is_dir() && path != root.join("etc") => folders.push(path),
                Ok(found) if found.is_file() && found.len() < MAX_SEARCHED_FILE => files.push(path),
                _ => {}
            }
        }
    }
    files
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}
