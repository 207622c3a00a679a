//! Any tree goes out and comes back exactly.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use gateway_config::workspace::SyncRules;
use outrigger_tests::rig::tree;

use super::{
    random::Editor,
    site::{STAMP, Site, Trip, names, noise, says, status, whole},
};

/// Work moves at random between two boxes and the anchor, through restarts of either side.
async fn wander(seed: u64, with_git: bool) {
    let mut site = Site::new().await;
    let mut editor = Editor::new(seed);
    let project = if with_git {
        site.rig.git_project("app")
    } else {
        site.rig.empty_project("app")
    };
    editor.edit(&project.path, 30);
    if with_git {
        project.commit("Odd files");
        editor.edit(&project.path, 5);
    }
    let start = project.checkout();
    let mut near = site.near("s", &project.path, &SyncRules::default()).await;
    let mut boxes = [site.far("one").await, site.far("two").await];
    let mut history = vec![(1, whole(&project.path))];
    assert_eq!(whole(&near.files.path), history[0].1);
    for _ in 0..6 {
        let far = &mut boxes[editor.pick(2)];
        near.send(far).await;
        assert_eq!(whole(&far.path), whole(&near.files.path));
        for _ in 0..2 {
            editor.edit_slyly(&far.path);
            let count = editor.pick(10);
            editor.edit(&far.path, count);
            match editor.pick(6) {
                0 => far.reconnect().await,
                1 => site.reopen(&mut near).await,
                2 if with_git => _ = far.commit("Work"),
                3 if with_git => _ = far.git(["add", "-A"]),
                _ => {}
            }
            let collected = near.collect(far).await;
            assert_eq!(
                (collected.diverged, collected.held, collected.notices),
                (None, None, vec![])
            );
            assert_eq!(whole(&near.files.path), whole(&far.path));
            history.push((collected.checkpoint.id, whole(&far.path)));
        }
        if with_git {
            assert_eq!(status(&near.files), status(far));
        }
        editor.edit_slyly(&near.files.path);
        editor.edit(&near.files.path, 3);
        if editor.pick(3) == 0 {
            let (id, files) = &history[editor.pick(history.len())];
            near.anchor.restore(*id, STAMP).await.unwrap();
            assert_eq!(whole(&near.files.path), *files);
        }
    }
    near.anchor.checkpoint(STAMP).await.unwrap();
    assert_eq!(project.checkout(), start);

    let patched = site.rig.empty_project("patched");
    patched.sh(&format!("cp -a {}/. . && rm -rf .git", project.dir()));
    site.rig
        .scratch
        .write(&site.rig.scratch.path("patch"), near.diff(&[], true).await);
    patched.git([
        "apply",
        "--allow-empty",
        "--whitespace=nowarn",
        site.rig.scratch.path("patch").to_str().unwrap(),
    ]);
    assert_eq!(tree(&patched.path), tree(&near.files.path));
    let applied = near.apply(true).await;
    assert!(applied.applied, "{applied:?}");
    assert_eq!(whole(&project.path), whole(&near.files.path));
    if with_git {
        near.files.git(["fsck", "--strict", "--no-dangling"]);
    }
}

#[tokio::test]
async fn random_plain_trees_round_trip_exactly() {
    for seed in 0..4 {
        wander(seed, false).await;
    }
}

#[tokio::test]
async fn random_checkouts_round_trip_exactly() {
    for seed in 10..13 {
        wander(seed, true).await;
    }
}

#[tokio::test]
async fn same_size_edits_in_one_clock_tick_are_never_missed() {
    let trip = Trip::plain("echo 0 > n").await;
    for round in 0..40 {
        let text = format!("{}\n", round % 7);
        if round % 4 < 2 {
            trip.far.write("n", &text);
            trip.collect().await;
        } else {
            trip.near.files.write("n", &text);
            trip.send().await;
        }
        assert_eq!(
            (trip.far.read("n"), trip.near.files.read("n")),
            (text.clone(), text)
        );
    }
}

#[tokio::test]
async fn an_edit_that_restores_the_modification_time_is_seen() {
    let trip = Trip::plain("").await;
    let file = fs::File::open(trip.far.path.join("README.md")).unwrap();
    let before = file.metadata().unwrap().modified().unwrap();
    trip.collect().await;
    trip.far.sh("sleep 0.02; echo HELLO > README.md");
    file.set_modified(before).unwrap();
    trip.collect().await;
    assert_eq!(trip.near.files.read("README.md"), "HELLO\n");
}

#[tokio::test]
async fn an_empty_folder_works_and_so_does_emptying_one() {
    let site = Site::new().await;
    let project = site.rig.empty_project("app");
    let trip = site.trip(project).await;
    trip.turn("mkdir -p a/b; echo x > a/b/c").await;
    assert_eq!(names(&trip.near.files), ["a/b/c"]);
    trip.turn("rm -r a").await;
    assert!(whole(&trip.near.files.path).is_empty());
    assert_eq!(trip.near.anchor.branch(), None);
}

#[tokio::test]
async fn odd_names_travel_as_bytes_and_are_shown_quoted() {
    let trip = Trip::git("").await;
    let odd: [&[u8]; 6] = [
        b"\xff",
        b"a\nb",
        b"-rf",
        b"*",
        "\u{e9}".as_bytes(),
        "e\u{301}".as_bytes(),
    ];
    odd.iter()
        .for_each(|name| trip.far.write(OsStr::from_bytes(name), name));
    trip.turn("git add -A; git commit -qm Odd").await;
    assert_eq!(whole(&trip.near.files.path), whole(&trip.far.path));
    let shown: Vec<_> = trip
        .near
        .anchor
        .changes()
        .await
        .unwrap()
        .files
        .into_iter()
        .map(|file| file.path)
        .collect();
    assert_eq!(
        shown,
        ["*", "-rf", r#""a\nb""#, "e\u{301}", "\u{e9}", r#""\377""#]
    );
    assert_eq!(
        String::from_utf8_lossy(&trip.near.diff(&[r#""\377""#, "*"], false).await)
            .matches("diff --git")
            .count(),
        2
    );
}

#[tokio::test]
async fn links_are_copied_as_links_and_nothing_goes_through_one() {
    let site = Site::new().await;
    let sibling = site.rig.plain_project("sibling");
    let project = site.git(&format!(
        "ln -s {} absolute; ln -s nowhere dangling; ln -s loop loop",
        sibling.dir()
    ));
    let trip = site.trip(project).await;
    let untouched = whole(&sibling.path);
    assert_eq!(whole(&trip.far.path), whole(&trip.project.path));
    trip.turn(&format!("rm -r src; ln -s {}/src src", sibling.dir()))
        .await;
    assert_eq!(
        names(&trip.near.files),
        ["README.md", "absolute", "dangling", "loop", "src"]
    );
    trip.turn("rm src; mkdir src; echo mine > src/lib.txt")
        .await;
    assert_eq!(whole(&trip.near.files.path), whole(&trip.far.path));
    assert_eq!(whole(&sibling.path), untouched);
}

#[tokio::test]
async fn binary_results_return_exactly_and_the_diff_marks_them() {
    let trip = Trip::git("").await;
    trip.far.write("blob.bin", noise(2048, 1));
    trip.turn("echo more >> README.md; mv src/lib.txt src/moved.txt")
        .await;
    assert_eq!(
        fs::read(trip.near.files.path.join("blob.bin")).unwrap(),
        noise(2048, 1)
    );
    let changes = trip.near.anchor.changes().await.unwrap();
    let rows: Vec<_> = changes
        .files
        .iter()
        .map(|file| {
            (
                &file.path[..],
                &file.status[..],
                &file.old_path[..],
                file.binary,
            )
        })
        .collect();
    let expected = [
        ("README.md", "modified", "", false),
        ("blob.bin", "added", "", true),
        ("src/moved.txt", "renamed", "src/lib.txt", false),
    ];
    assert_eq!(
        (
            &rows[..],
            changes.files_changed,
            changes.insertions,
            changes.deletions
        ),
        (&expected[..], 3, 1, 0)
    );
    says(
        [String::from_utf8(trip.near.diff(&[], false).await).unwrap()],
        &["+more", "Binary files /dev/null and b/blob.bin differ"],
    );
    assert!(
        !String::from_utf8(trip.near.diff(&["src/"], false).await)
            .unwrap()
            .contains("README")
    );
}
