//! The folder that keeps the layers of loans, and removes those that are no longer wanted.
//!
//! ```text
//! PROJECT/FINGERPRINT/   a layer; the time of its file `size` is when a box last took it
//! PROJECT/current        a link to the layer that last equalled the user's files
//! PROJECT/draft/         a layer in the making, or one that a crash cut short
//! trash-*/               on its way out
//! ```
//!
//! A box uses a layer for as long as its folder has a link to it, whether it runs or not. Links are
//! made, and layers renamed, under a lock on the store's folder.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Context;

use super::item::Stamp;
use crate::{
    arguments::NamedArguments,
    sandbox::folder::{self, COPIED_LAYER_LINK, LAYER_LINK},
};

/// The default for the size of one layer, and for that of all the layers that no box uses.
const DEFAULT_MAX_BYTES: u64 = 64 << 30;
/// A layer that no box has taken for this long is removed, even if it is up to date.
const MAX_IDLE: Duration = Duration::from_hours(14 * 24);

const CURRENT_LINK: &str = "current";
const DRAFT: &str = "draft";
const SIZE_FILE: &str = "size";
const TRASH_PREFIX: &str = "trash-";

/// The layers of the boxes in one folder.
pub struct LayerStore {
    pub folder: PathBuf,
    pub boxes: PathBuf,
    pub max_bytes: u64,
}

/// A whole layer.
struct StoredLayer {
    path: PathBuf,
    taken_at: SystemTime,
    bytes: u64,
}

impl LayerStore {
    /// The store that the arguments name for the boxes in this folder, if they name one.
    pub fn named_in(arguments: &NamedArguments, boxes: &Path) -> anyhow::Result<Option<Self>> {
        let max_bytes = arguments.number("layers-max")?.unwrap_or(DEFAULT_MAX_BYTES);
        Ok(arguments.get("layers").map(|folder| Self {
            folder: folder.into(),
            boxes: boxes.into(),
            max_bytes,
        }))
    }

    /// The layers that the box in `dir` can use. `project` is all that they must have in common.
    pub fn for_box<'a>(&'a self, dir: &'a Path, project: &str) -> ProjectLayers<'a> {
        let name = blake3::hash(project.as_bytes()).to_hex();
        ProjectLayers {
            store: self,
            folder: self.folder.join(&name[..16]),
            dir,
        }
    }

    /// Removes the layers that no box uses and that are outdated, long idle or over the limit. What
    /// cannot be removed now is left for the next sweep.
    pub fn sweep(&self) {
        self.sweep_down_to(self.max_bytes, None);
    }

    fn sweep_down_to(&self, max_bytes: u64, spared: Option<PathBuf>) {
        // Removing files takes long, so the lock is held only for renaming.
        self.move_to_trash(max_bytes, spared).ok();
        for path in paths_in(&self.folder).filter(|path| is_trash(path)) {
            folder::remove_tree(&path).ok();
        }
    }

    fn move_to_trash(&self, max_bytes: u64, spared: Option<PathBuf>) -> anyhow::Result<()> {
        let Some(_lock) = folder::lock(&self.folder)? else {
            return Ok(());
        };
        let boxes = fs::read_dir(&self.boxes)?.collect::<io::Result<Vec<_>>>()?;
        let links = boxes
            .iter()
            .flat_map(|dir| [LAYER_LINK, COPIED_LAYER_LINK].map(|link| dir.path().join(link)));
        let used = links.chain(spared).flat_map(fs::canonicalize);
        let used: HashSet<_> = used.collect();

        let projects = paths_in(&self.folder.canonicalize()?).filter(|path| !is_trash(path));
        let projects: Vec<_> = projects.collect();
        let mut unused = Vec::new();
        for project in &projects {
            unused.extend(self.trash_outdated(project, &used)?);
        }

        unused.sort_by_key(|layer| layer.taken_at);
        let mut bytes = 0_u64;
        for layer in unused.iter().rev() {
            bytes = bytes.saturating_add(layer.bytes);
            let is_idle = layer.taken_at.elapsed().is_ok_and(|idle| idle > MAX_IDLE);
            if is_idle || bytes > max_bytes {
                self.trash(&layer.path)?;
            }
        }
        for project in &projects {
            self.tidy(project)?;
        }
        Ok(())
    }

    /// Gives the project's current layer, if no box uses it.
    fn trash_outdated(
        &self,
        project: &Path,
        used: &HashSet<PathBuf>,
    ) -> io::Result<Option<StoredLayer>> {
        let current = project.join(CURRENT_LINK).canonicalize().ok();
        let mut unused = None;
        for path in paths_in(project) {
            if path.ends_with(CURRENT_LINK) || path.ends_with(DRAFT) || used.contains(&path) {
                continue;
            }
            match describe(&path) {
                Some(layer) if current.as_ref() == Some(&path) => unused = Some(layer),
                Some(_) | None => self.trash(&path)?,
            }
        }
        Ok(unused)
    }

    /// Unless a layer is being made, removes a draft, and the project's folder if it has no layer.
    fn tidy(&self, project: &Path) -> io::Result<()> {
        let lock = File::open(project)?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        if project.join(DRAFT).exists() {
            self.trash(&project.join(DRAFT))?;
        }
        if !project.join(CURRENT_LINK).exists() {
            fs::remove_file(project.join(CURRENT_LINK)).ok();
            fs::remove_dir(project).ok();
        }
        Ok(())
    }

    fn trash(&self, path: &Path) -> io::Result<()> {
        // No two folders that exist have the same inode number.
        let inode = path.symlink_metadata()?.ino();
        fs::rename(path, self.folder.join(format!("{TRASH_PREFIX}{inode}")))
    }
}

/// One project's layers, as one box sees them.
pub struct ProjectLayers<'a> {
    store: &'a LayerStore,
    folder: PathBuf,
    /// The box's folder.
    dir: &'a Path,
}

impl ProjectLayers<'_> {
    pub fn max_bytes(&self) -> u64 {
        self.store.max_bytes
    }

    /// The layer that last equalled the user's files. It need not exist.
    pub fn current(&self) -> PathBuf {
        let link = self.folder.join(CURRENT_LINK);
        link.canonicalize().unwrap_or(link)
    }

    /// Gives the box the layer with this fingerprint. `false` if there is none.
    pub fn attach(&self, fingerprint: Stamp) -> anyhow::Result<bool> {
        let Some(_lock) = folder::lock(&self.store.folder)? else {
            return Ok(false);
        };
        let is_there = describe(&self.folder.join(name_of(fingerprint))).is_some();
        if is_there {
            self.link(fingerprint)?;
        }
        Ok(is_there)
    }

    /// Waits for whoever is making a layer of this project, and keeps others from it.
    pub fn lock(&self) -> anyhow::Result<File> {
        loop {
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.folder);
            made.with_context(|| format!("cannot make {}", self.folder.display()))?;
            // A sweep may have removed the folder, which was empty, before the lock was had.
            if let Some(lock) = folder::lock(&self.folder)?
                && lock.metadata()?.nlink() > 0
            {
                return Ok(lock);
            }
        }
    }

    /// Sweeps, so that this many more bytes are within the limit.
    pub fn make_room(&self, bytes: u64) {
        let max_bytes = self.store.max_bytes.saturating_sub(bytes);
        self.store.sweep_down_to(max_bytes, Some(self.current()));
    }

    /// An empty folder to make a layer in. The caller holds the [lock](Self::lock).
    pub fn new_draft(&self) -> anyhow::Result<PathBuf> {
        let draft = self.folder.join(DRAFT);
        folder::remove_tree(&draft)?;
        fs::create_dir(&draft)?;
        Ok(draft)
    }

    pub fn discard_draft(&self) {
        folder::remove_tree(&self.folder.join(DRAFT)).ok();
    }

    /// Makes the draft a layer, and gives it to the box.
    pub fn publish_draft(&self, fingerprint: Stamp, bytes: u64) -> anyhow::Result<()> {
        let draft = self.folder.join(DRAFT);
        fs::write(draft.join(SIZE_FILE), bytes.to_string())?;
        let layer = self.folder.join(name_of(fingerprint));

        let _lock = folder::lock(&self.store.folder)?;
        // The files may have changed back to those of an older layer while they were copied.
        if describe(&layer).is_none() {
            folder::remove_tree(&layer)?;
            fs::rename(draft, layer)?;
        }
        Ok(self.link(fingerprint)?)
    }

    /// The caller holds the store's lock.
    fn link(&self, fingerprint: Stamp) -> io::Result<()> {
        let name = name_of(fingerprint);
        let layer = self.folder.join(&name);
        File::open(layer.join(SIZE_FILE))?.set_modified(SystemTime::now())?;
        fs::remove_file(self.folder.join(CURRENT_LINK)).ok();
        symlink(name, self.folder.join(CURRENT_LINK))?;
        symlink(layer.canonicalize()?, self.dir.join(LAYER_LINK))
    }
}

fn name_of(fingerprint: Stamp) -> OsString {
    format!("{fingerprint:032x}").into()
}

/// `None` if this is not a whole layer.
fn describe(layer: &Path) -> Option<StoredLayer> {
    let size_file = layer.join(SIZE_FILE);
    Some(StoredLayer {
        path: layer.into(),
        taken_at: size_file.metadata().ok()?.modified().ok()?,
        bytes: fs::read_to_string(size_file).ok()?.parse().ok()?,
    })
}

fn is_trash(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(TRASH_PREFIX.as_bytes())
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
