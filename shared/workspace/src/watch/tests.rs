//! Tests that a watch notices every change but our own writes.

use std::process::Command;

use outrigger_protocol::workspace::Rules;

use super::MIN_WATCHED_PATHS;
use crate::{
    IGNORE_PROGRESS, NameCache, PathChange, StatCache, TreeRoot,
    walk::{TransferSide, TreeWalk},
    write::{FileTimes, OnConflict, TreeWriter},
};

fn scan(root: &TreeRoot, before: &StatCache) -> StatCache {
    let rules = Rules {
        max_files: 1 << 20,
        max_bytes: 1 << 20,
        max_file_bytes: 1 << 20,
        ..Rules::default()
    };
    let watch = before.next_watch();
    let name_cache = NameCache::default();
    let walk = TreeWalk {
        name_cache: Some(&name_cache),
        watch: watch.as_ref(),
        ..TreeWalk::new(root, TransferSide::Box, &rules, &before.manifest)
    };
    let mut listing = walk.list().unwrap();
    let scanned = listing.scan(root, before, None, IGNORE_PROGRESS).unwrap();
    StatCache { watch, ..scanned }
}

fn run_shell(root: &TreeRoot, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(root.path());
    assert!(shell.status().unwrap().success());
}

/// Gives the file `target` the content of the file `source` through our own writer.
fn copy_with_writer(
    root: &TreeRoot,
    before: &StatCache,
    source: &[u8],
    target: &[u8],
) -> StatCache {
    let change = PathChange {
        path: target,
        from: before.manifest.get(target),
        to: before.manifest.get(source),
    };
    let writer = TreeWriter {
        times: &FileTimes::default(),
        root,
        stat_cache: before,
        source: &before.manifest.locate(root.path(), |_| true),
        on_conflict: OnConflict::Refuse,
        on_progress: IGNORE_PROGRESS,
    };
    let outcome = writer.write(&[change]).unwrap();
    outcome.stat_cache(before, before.manifest.with([(target, change.to)]))
}

#[test]
fn a_tree_is_current_until_someone_else_changes_it() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let root = &TreeRoot::open(folder.path()).unwrap();
    let fill = format!("mkdir -p a/b; seq {MIN_WATCHED_PATHS} | xargs touch; echo one > a/b/c");
    run_shell(root, &fill);
    // The first scan only shows that the tree is large enough to watch.
    let mut cache = scan(root, &scan(root, &StatCache::default()));

    let edits = [
        "echo two > a/b/c",
        "chmod +x a/b/c",
        "mv a/b/c a/d",
        "ln -s d a/link",
        "rmdir a/b; mkdir a/b",
        "touch a/b/new",
        "mv a z",
        "rm z/b/new",
        "seq 20000 | sed 's/.*/passing-&/' | xargs touch; rm passing-*; echo three >> z/d",
        "echo four >> z/d",
    ];
    for edit in edits {
        run_shell(root, "grep -r one . > /dev/null || true");
        assert!(cache.is_current(root), "before {edit}");

        run_shell(root, edit);
        assert!(!cache.is_current(root), "after {edit}");
        assert!(!cache.is_current(root), "when asked again after {edit}");

        let later = scan(root, &cache);
        assert!(
            !cache.is_current(root),
            "a later walk took the news of {edit}"
        );
        cache = later;
    }

    let cache = copy_with_writer(root, &cache, b"z/d", b"1");
    assert!(cache.is_current(root), "our own write casts doubt");
    run_shell(root, "echo FOUR > 1");
    assert!(!cache.is_current(root));
}
