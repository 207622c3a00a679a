//! Seeded random edits to a tree.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use fastrand::Rng;

use super::anchor_rig::{kinds, noise};

/// Names that are awkward for shells, for git or for Unicode, and some that tools often ignore.
const NAMES: [&[u8]; 12] = [
    b"a",
    b"a.b",
    b"b",
    b"\xff",
    b"new\nline",
    b"-rf",
    b"*",
    "\u{e9}".as_bytes(),
    "e\u{301}".as_bytes(),
    b"q\"uo\\te ",
    b"node_modules",
    b"target",
];

const LINK_TARGETS: [&str; 5] = ["/nonexistent/absolute", "../..", "a", "b/a", "."];
/// Small files are the most common, and the largest has several chunks.
const FILE_SIZES: [usize; 9] = [0, 1, 1, 40, 40, 40, 5000, 5000, 1_300_000];

/// Edits trees at random. It prints its seed if the test fails.
pub struct RandomEditor {
    rng: Rng,
    seed: u64,
}

impl Drop for RandomEditor {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- seed {}", self.seed);
        }
    }
}

impl RandomEditor {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            seed,
        }
    }

    pub fn pick(&mut self, below: usize) -> usize {
        self.rng.usize(..below)
    }

    pub fn edit(&mut self, root: &Path, count: usize) {
        for _ in 0..count {
            self.edit_once(root);
        }
    }

    /// Changes a byte of some files in place. Straight after a transfer, it lands in the clock tick
    /// of their last write.
    pub fn flip_bytes_in_place(&mut self, root: &Path) {
        for path in self.paths(root, |kind| kind == "file").into_iter().take(3) {
            let file = fs::File::options()
                .read(true)
                .write(true)
                .open(path)
                .unwrap();
            let mut byte = [0];
            if file.read_at(&mut byte, 0).unwrap() == 1 {
                file.write_at(&[byte[0] ^ 1], 0).unwrap();
            }
        }
    }

    fn edit_once(&mut self, root: &Path) {
        let place = self.place(root);
        let old = self.paths(root, |_| true).pop();
        let file = self.paths(root, |kind| kind == "file").pop();
        match (self.pick(12), old, file) {
            (0, Some(old), _) => remove(&old),
            (1, Some(old), _) if !place.starts_with(&old) && !old.starts_with(&place) => {
                remove(&place);
                fs::rename(old, place).unwrap();
            }
            (2, Some(old), Some(file)) if !file.starts_with(&old) => {
                let between = root.join("between");
                fs::rename(&old, &between).unwrap();
                fs::rename(&file, &old).unwrap();
                fs::rename(&between, &file).unwrap();
            }
            (3, _, Some(file)) => {
                let mode = fs::metadata(&file).unwrap().permissions().mode();
                fs::set_permissions(file, fs::Permissions::from_mode(mode ^ 0o111)).unwrap();
            }
            (4, _, Some(file)) => {
                let mut data = fs::read(&file).unwrap();
                let at = self.pick(data.len() + 1);
                data.splice(at..at, *b"inserted\r\n");
                fs::write(file, data).unwrap();
            }
            (5, _, _) => {
                remove(&place);
                symlink(LINK_TARGETS[self.pick(LINK_TARGETS.len())], place).unwrap();
            }
            (6 | 7, _, _) => {
                remove(&place);
                fs::create_dir(place).unwrap();
            }
            _ => {
                remove(&place);
                // Few seeds, so that equal content turns up under several names.
                let size = FILE_SIZES[self.pick(FILE_SIZES.len())];
                let seed = self.rng.u64(..4);
                fs::write(place, noise(size, seed)).unwrap();
            }
        }
    }

    /// A name in one of the folders, which may be taken.
    fn place(&mut self, root: &Path) -> PathBuf {
        let folder = match self.paths(root, |kind| kind == "folder").pop() {
            Some(folder) if self.pick(3) > 0 => folder,
            _ => root.into(),
        };
        folder.join(OsStr::from_bytes(NAMES[self.pick(NAMES.len())]))
    }

    /// The paths of the wanted kinds, in random order.
    fn paths(&mut self, root: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let mut paths: Vec<_> = kinds(root)
            .into_iter()
            .filter(|(_, kind)| wanted(kind))
            .map(|(path, _)| root.join(path))
            .collect();
        self.rng.shuffle(&mut paths);
        paths
    }
}

fn remove(path: &Path) {
    fs::remove_file(path)
        .or_else(|_| fs::remove_dir_all(path))
        .ok();
}
