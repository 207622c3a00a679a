//! Makes a layer of what a loan lends copy-on-write, or finds that one is up to date.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{bail, ensure};
use outrigger_os::fs::sync_file_system;

use super::{
    UNSHARED,
    copy::TreeCopy,
    item::{self, Item, Stamp},
    require_room,
    scan::{Selection, scan},
    store::ProjectLayers,
};
use crate::sandbox::{
    account::Owner,
    layout::{Layout, WORKSPACE},
    loan::Loan,
};

/// The file of a layer that has the stamps of the user's files that it equals.
const STAMPS_FILE: &str = "stamps";
/// Two writes this close together can give a file the same change time.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The same, on a file system that keeps whole seconds.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);
/// How long a build or an install at home is waited for, after the first copy.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The user's files that a loan lends copy-on-write.
pub struct LentFiles {
    selections: Vec<Selection>,
    items: Vec<Item>,
    /// When the scan that found `items` began.
    pub seen_at: SystemTime,
}

impl LentFiles {
    /// Scans them. Nothing is lent from the `private` paths.
    pub fn find(loan: &Loan, layout: &Layout, private: &[PathBuf]) -> anyhow::Result<Self> {
        let mut files = Self {
            selections: select(loan, layout, private),
            items: Vec::new(),
            seen_at: UNIX_EPOCH,
        };
        files.scan_again()?;
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Changes whenever one of the files does.
    pub fn fingerprint(&self) -> Stamp {
        item::fingerprint(&self.items)
    }

    /// Points the box's link at a layer that equals the files, making one if need be.
    pub fn attach_layer(
        &mut self,
        layers: &ProjectLayers<'_>,
        owner: Owner,
        patience: Duration,
    ) -> anyhow::Result<()> {
        if layers.attach(self.fingerprint())? {
            return Ok(());
        }
        // Of several boxes that start at once, one makes the layer.
        let _lock = layers.lock()?;
        if layers.attach(self.fingerprint())? {
            return Ok(());
        }
        self.scan_again()?;
        if layers.attach(self.fingerprint())? {
            return Ok(());
        }

        let draft = layers.new_draft()?;
        let made = self.copy_to(&draft, layers, owner, patience);
        if made.is_err() {
            layers.discard_draft();
        }
        made?;
        layers.publish_draft(self.fingerprint(), item::disk_bytes(&self.items))
    }

    /// Copies until a scan after the copy finds what the scan before it did. The copy is then what
    /// the folders held at one instant.
    pub(super) fn copy_to(
        &mut self,
        draft: &Path,
        layers: &ProjectLayers<'_>,
        owner: Owner,
        patience: Duration,
    ) -> anyhow::Result<()> {
        let previous = layers.current();
        let unchanged = read_stamps(&previous);
        let twin_of = |item: &Item| {
            let is_unchanged = unchanged.contains(&item.stamp);
            is_unchanged.then(|| previous.join(&item.path))
        };
        let new_items = self
            .items
            .iter()
            .filter(|it| !unchanged.contains(&it.stamp));
        let new_bytes = item::disk_bytes(new_items);
        self.require_size(layers.max_bytes())?;
        layers.make_room(new_bytes);
        require_room(draft, new_bytes)?;

        let selections = self.selections.clone();
        let mut copy = TreeCopy::new(&selections, draft, owner).linking(&twin_of);
        let mut deadline = None;
        loop {
            self.wait_for_the_clock();
            let missed = copy.update(&self.items)?;
            let before = self.scan_again()?;
            let Some(changing) = missed.or_else(|| difference(&before, &self.items)) else {
                break;
            };
            let give_up_at = *deadline.get_or_insert(Instant::now() + patience);
            if Instant::now() >= give_up_at {
                bail!(
                    "{} keeps changing, so it cannot be lent; wait for the build or the install \
                     there to end, or stop the program that writes it",
                    copy.origin(&changing).display()
                );
            }
            self.require_size(layers.max_bytes())?;
        }

        let stamps = copy.finish()?.into_iter().flat_map(Stamp::to_le_bytes);
        fs::write(draft.join(STAMPS_FILE), Vec::from_iter(stamps))?;
        // After a power cut, a layer that has its name must have its contents too.
        Ok(sync_file_system(&File::open(draft)?)?)
    }

    /// Gives the items of the scan before.
    fn scan_again(&mut self) -> anyhow::Result<Vec<Item>> {
        self.seen_at = SystemTime::now();
        let mut items = scan(&self.selections)?;
        items.retain(Item::is_copied);
        Ok(std::mem::replace(&mut self.items, items))
    }

    /// Waits until any further write to one of the files would change its stamp.
    fn wait_for_the_clock(&self) {
        let times = self.items.iter().map(|item| item.changed);
        let is_coarse = times.clone().all(|time| {
            let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
            since_epoch.subsec_nanos() == 0
        });
        let tick = if is_coarse {
            COARSE_CLOCK_TICK
        } else {
            CLOCK_TICK
        };
        let age = times.max().unwrap_or(UNIX_EPOCH).elapsed();
        thread::sleep(tick.saturating_sub(age.unwrap_or_default()));
    }

    fn require_size(&self, max_bytes: u64) -> anyhow::Result<()> {
        let bytes = item::disk_bytes(&self.items);
        ensure!(
            bytes <= max_bytes,
            "there are {} MiB to lend, and the limit is {} MiB; clean the project's build folders, \
             or raise `layers_mib`",
            bytes.div_ceil(1 << 20),
            max_bytes >> 20
        );
        Ok(())
    }
}

/// Sorts the loan's entries into the folders of a layer.
fn select(loan: &Loan, layout: &Layout, private: &[PathBuf]) -> Vec<Selection> {
    let mut selections = Vec::new();
    for files in &loan.copies {
        let Some(mount) = layout.mount_of(&files.root) else {
            continue;
        };
        let Some(area) = mount.area() else {
            continue;
        };
        let real_root = files.root.canonicalize().unwrap_or(files.root.clone());
        if private.iter().any(|path| real_root.starts_with(path)) {
            continue;
        }
        let private = private
            .iter()
            .flat_map(|path| path.strip_prefix(&real_root));
        let left_out: Vec<_> = files
            .left_out
            .iter()
            .map(AsRef::as_ref)
            .chain(private)
            .collect();

        let root_in_area = mount.below(&files.root);
        let mut entries_by_part: BTreeMap<&str, Vec<PathBuf>> = BTreeMap::new();
        for entry in &files.entries {
            // Only the workspace's root is sure not to be a tracked folder that can be moved.
            let is_nested = root_in_area.iter().chain(entry).count() > 1;
            let part = if area == WORKSPACE && is_nested {
                UNSHARED
            } else {
                area
            };
            entries_by_part.entry(part).or_default().push(entry.clone());
        }
        for (part, entries) in entries_by_part {
            let place = PathBuf::from_iter(Path::new(part).iter().chain(root_in_area));
            selections.push(Selection {
                root: files.root.clone(),
                entries: Some(entries),
                left_out: left_out.iter().map(|path| place.join(path)).collect(),
                is_screened: files.is_screened,
                place,
            });
        }
    }
    selections
}

/// An item that only one of two scans found.
fn difference(before: &[Item], after: &[Item]) -> Option<Item> {
    if item::fingerprint(before) == item::fingerprint(after) {
        return None;
    }
    let only_in = |items: &[Item], others: &[Item]| {
        let others: HashSet<_> = others.iter().map(|item| item.stamp).collect();
        items
            .iter()
            .find(|item| !others.contains(&item.stamp))
            .cloned()
    };
    only_in(after, before).or_else(|| only_in(before, after))
}

/// None, if there is no such layer.
fn read_stamps(layer: &Path) -> HashSet<Stamp> {
    let bytes = fs::read(layer.join(STAMPS_FILE)).unwrap_or_default();
    let (stamps, _) = bytes.as_chunks();
    stamps.iter().copied().map(Stamp::from_le_bytes).collect()
}
