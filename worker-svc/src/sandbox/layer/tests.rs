//! Layers against real folders. The integration tests mount them.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, symlink},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tempfile::TempDir;

use super::{
    copy::TreeCopy,
    lent::{LentFiles, PATIENCE},
    scan::{Selection, scan},
    store::LayerStore,
};
use crate::sandbox::{account::Owner, folder::LAYER_LINK, layout::Layout, loan::Loan};

const ME: Owner = Owner(None);
const DAY: Duration = Duration::from_hours(24);

/// A checkout `app` that lends `deps`, with a store and a folder of boxes beside it.
struct World {
    root: TempDir,
    store: LayerStore,
}

impl World {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let store = LayerStore {
            folder: root.path().join("layers"),
            boxes: root.path().join("boxes"),
            max_bytes: 1 << 20,
        };
        let world = Self { root, store };
        world.write("app/deps/a", "1");
        world
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Scans the checkout. `more` has further fields of the loan, each followed by a space.
    fn find(&self, more: &str, private: &[PathBuf]) -> LentFiles {
        let app = self.path("app");
        let more = more.replace(' ', "\0");
        let text = format!(
            "workspace={0}\0root={0}\0entry=deps\0{more}end=\0",
            app.display()
        );
        let loan = Loan::parse(text.as_bytes()).unwrap();
        LentFiles::find(&loan, &Layout::new(&loan, &[]).unwrap(), private).unwrap()
    }

    /// Makes a box's folder, and gives the layer that it gets.
    fn attach(&self, name: &str, project: &str, mut lent: LentFiles) -> anyhow::Result<PathBuf> {
        let dir = self.store.boxes.join(name);
        fs::create_dir_all(&dir).unwrap();
        lent.attach_layer(&self.store.for_box(&dir, project), ME, PATIENCE)?;
        Ok(dir.join(LAYER_LINK).canonicalize().unwrap())
    }

    fn new_box(&self, name: &str) -> PathBuf {
        self.attach(name, "app", self.find("", &[])).unwrap()
    }

    fn remove_box(&self, name: &str) {
        fs::remove_dir_all(self.store.boxes.join(name)).unwrap();
        self.store.sweep();
    }
}

/// All that a copy must keep of each path below a folder.
fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap().flatten() {
        let status = entry.metadata().unwrap();
        let content = fs::read_link(entry.path()).map(|target| target.display().to_string());
        let content = content.or_else(|_| fs::read_to_string(entry.path())).ok();
        let facts = (status.mode(), status.modified().unwrap(), content);
        let name = PathBuf::from(entry.file_name());
        if status.is_dir() {
            let below = describe(&entry.path()).into_iter();
            found.extend(below.map(|(path, facts)| (name.join(path), facts)));
        }
        found.insert(name, format!("{facts:?}"));
    }
    found
}

fn names(root: &Path) -> Vec<String> {
    let paths = describe(root).into_keys();
    paths.map(|path| path.display().to_string()).collect()
}

/// Removes, makes or edits one of a few paths, so that changes often meet.
fn change_something(random: &mut fastrand::Rng, root: &Path, step: u64) {
    let mut path = root.to_owned();
    for _ in 0..random.usize(1..4) {
        if path.is_symlink() {
            break;
        }
        path.push(["a", "b", "c d"][random.usize(..3)]);
    }
    let choice = random.u8(..8);
    if choice < 3 {
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .ok();
    }
    match choice {
        0 => {}
        1 => drop(symlink(format!("missing-{step}"), &path)),
        2 | 3 => drop(fs::create_dir_all(&path)),
        4 if !path.is_symlink() => drop(fs::set_permissions(&path, Permissions::from_mode(0o750))),
        // No two writes have one length, so a coarse clock cannot hide one.
        _ if !path.is_symlink() => drop(fs::write(&path, "x".repeat(step as usize))),
        _ => {}
    }
}

#[test]
fn a_copy_follows_its_folder_through_any_changes() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = World::new();
        let source = world.path("app");
        let destination = world.path("copy");
        fs::create_dir(&destination).unwrap();
        let selections = [Selection::all(source.clone(), "top")];
        let mut copy = TreeCopy::new(&selections, &destination, ME);

        for round in 0..6 {
            let items = scan(&selections).unwrap();
            for step in 0..8 {
                change_something(&mut random, &source, round * 8 + step);
            }
            copy.update(&items).unwrap();
        }
        let missed = copy.update(&scan(&selections).unwrap()).unwrap();
        assert!(missed.is_none(), "seed {seed}");
        copy.finish().unwrap();
        assert_eq!(
            describe(&destination.join("top")),
            describe(&source),
            "seed {seed}"
        );
    }
}

#[test]
fn a_layer_has_only_what_is_lent_and_follows_no_link() {
    let world = World::new();
    for name in [
        "outside/key",
        "app/.env",
        "app/deps/token",
        "app/deps/gateway/db",
        "app/web/deps/b",
    ] {
        world.write(name, "text");
    }
    symlink(world.path("outside"), world.path("app/deps/link")).unwrap();
    symlink(world.path("outside"), world.path("app/linked")).unwrap();
    UnixListener::bind(world.path("app/deps/socket")).unwrap();

    let more = "entry=linked/key entry=absent entry=web/deps left-out=deps/token ";
    let private = world.path("app/deps/gateway").canonicalize().unwrap();
    let layer = world
        .attach("one", "app", world.find(more, &[private]))
        .unwrap();
    assert_eq!(
        names(&layer.join("workspace")),
        ["deps", "deps/a", "deps/link"]
    );
    assert_eq!(
        names(&layer.join("unshared")),
        ["web", "web/deps", "web/deps/b"]
    );
}

#[test]
fn a_newer_layer_shares_the_files_that_have_not_changed() {
    let world = World::new();
    world.write("app/deps/b", "1");
    let first = world.new_box("one");
    assert_eq!(world.new_box("two"), first);

    // Package managers write files with fixed times, so the size and the time may both stay.
    let edited = world.path("app/deps/b");
    let time = edited.metadata().unwrap().modified().unwrap();
    world.write("app/deps/b", "2");
    File::open(edited).unwrap().set_modified(time).unwrap();
    let second = world.new_box("three");

    let inode = |path: PathBuf| path.metadata().unwrap().ino();
    let unchanged = "workspace/deps/a";
    assert_eq!(inode(first.join(unchanged)), inode(second.join(unchanged)));
    assert_ne!(
        inode(second.join(unchanged)),
        inode(world.path("app/deps/a"))
    );
    assert_eq!(fs::read(first.join("workspace/deps/b")).unwrap(), b"1");
    assert_eq!(
        describe(&second.join("workspace")),
        describe(&world.path("app"))
    );
}

#[test]
fn a_folder_that_changes_while_it_is_copied_is_waited_for_or_named() {
    let world = World::new();
    let dir = world.path("boxes/one");
    let layers = world.store.for_box(&dir, "app");
    let _lock = layers.lock().unwrap();

    let mut lent = world.find("", &[]);
    world.write("app/deps/a", "longer");
    let draft = layers.new_draft().unwrap();
    let error = lent
        .copy_to(&draft, &layers, ME, Duration::ZERO)
        .unwrap_err();
    assert!(
        error.to_string().contains("app/deps/a keeps changing"),
        "{error}"
    );

    fs::remove_file(world.path("app/deps/a")).unwrap();
    world.write("app/deps/a/b", "new");
    let draft = layers.new_draft().unwrap();
    lent.copy_to(&draft, &layers, ME, PATIENCE).unwrap();
    assert_eq!(
        describe(&draft.join("workspace")),
        describe(&world.path("app"))
    );
}

#[test]
fn a_time_in_the_future_is_not_copied() {
    let world = World::new();
    let original = File::open(world.path("app/deps/a")).unwrap();
    original.set_modified(SystemTime::now() + DAY).unwrap();
    let copy = world.new_box("one").join("workspace/deps/a");
    assert!(copy.metadata().unwrap().modified().unwrap() <= SystemTime::now());
}

#[test]
fn a_layer_goes_once_no_box_uses_it_and_it_is_outdated_or_idle() {
    let world = World::new();
    let first = world.new_box("one");
    world.write("app/deps/b", "new");
    let second = world.new_box("two");
    let crashed_draft = second.with_file_name("draft");
    fs::create_dir(&crashed_draft).unwrap();

    world.remove_box("two");
    assert!(first.exists() && second.exists() && !crashed_draft.exists());
    world.remove_box("one");
    assert!(!first.exists() && second.exists());

    let taken_at = File::open(second.join("size")).unwrap();
    taken_at.set_modified(SystemTime::now() - 15 * DAY).unwrap();
    world.store.sweep();
    assert_eq!(names(&world.store.folder), [""; 0]);
}

#[test]
fn layers_stay_within_their_limit() {
    let world = World::new();
    world.write("app/deps/large", &"x".repeat(600 << 10));
    let older = world.attach("one", "older", world.find("", &[])).unwrap();
    world.remove_box("one");
    assert!(older.exists());
    world.attach("two", "newer", world.find("", &[])).unwrap();
    assert!(!older.exists());

    world.write("app/deps/larger", &"x".repeat(600 << 10));
    let error = world
        .attach("three", "newer", world.find("", &[]))
        .unwrap_err();
    assert!(error.to_string().contains("raise `layers_mib`"), "{error}");
}
