//! Any tree goes out and comes back exactly.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use gateway_config::workspace::SyncRules;
use outrigger_tests::rig::tree;

use super::{
    anchor_rig::{AnchorRig, RoundTrip, STAMP, assert_says, contents, names, noise, status},
    random::RandomEditor,
};

/// Work moves at random between two boxes and the anchor, through restarts of either side.
async fn wander(seed: u64, with_git: bool) {
    let mut anchor_rig = AnchorRig::new().await;
    let mut editor = RandomEditor::new(seed);
    let project = if with_git {
        anchor_rig.rig.git_project("app")
    } else {
        anchor_rig.rig.empty_project("app")
    };
    editor.edit(&project.path, 30);
    if with_git {
        project.commit("Odd files");
        editor.edit(&project.path, 5);
    }
    let start = project.checkout();
    let mut gateway_side = anchor_rig
        .gateway_side("s", &project.path, &SyncRules::default())
        .await;
    let mut boxes = [
        anchor_rig.box_side("one").await,
        anchor_rig.box_side("two").await,
    ];
    let mut history = vec![(1, contents(&project.path))];
    assert_eq!(contents(&gateway_side.files.path), history[0].1);
    for _ in 0..6 {
        let box_side = &mut boxes[editor.pick(2)];
        gateway_side.send(box_side).await;
        assert_eq!(contents(&box_side.path), contents(&gateway_side.files.path));
        for _ in 0..2 {
            editor.flip_bytes_in_place(&box_side.path);
            let count = editor.pick(10);
            editor.edit(&box_side.path, count);
            match editor.pick(6) {
                0 => box_side.reconnect().await,
                1 => anchor_rig.reopen(&mut gateway_side).await,
                2 if with_git => _ = box_side.commit("Work"),
                3 if with_git => _ = box_side.git(["add", "-A"]),
                _ => {}
            }
            let collected = gateway_side.collect(box_side).await;
            assert_eq!(
                (
                    collected.diverged,
                    collected.uncollected_files,
                    collected.notices
                ),
                (None, None, vec![])
            );
            assert_eq!(contents(&gateway_side.files.path), contents(&box_side.path));
            history.push((collected.checkpoint.id, contents(&box_side.path)));
        }
        if with_git {
            assert_eq!(status(&gateway_side.files), status(box_side));
        }
        editor.flip_bytes_in_place(&gateway_side.files.path);
        editor.edit(&gateway_side.files.path, 3);
        if editor.pick(3) == 0 {
            let (id, files) = &history[editor.pick(history.len())];
            gateway_side.anchor.restore(*id, STAMP).await.unwrap();
            assert_eq!(contents(&gateway_side.files.path), *files);
        }
    }
    gateway_side.anchor.checkpoint(STAMP).await.unwrap();
    assert_eq!(project.checkout(), start);

    let patched = anchor_rig.rig.empty_project("patched");
    patched.sh(&format!("cp -a {}/. . && rm -rf .git", project.dir()));
    anchor_rig.rig.scratch.write(
        &anchor_rig.rig.scratch.path("patch"),
        gateway_side.diff(&[], true).await,
    );
    patched.git([
        "apply",
        "--allow-empty",
        "--whitespace=nowarn",
        anchor_rig.rig.scratch.path("patch").to_str().unwrap(),
    ]);
    assert_eq!(tree(&patched.path), tree(&gateway_side.files.path));
    let applied = gateway_side.apply(true).await;
    assert!(applied.applied, "{applied:?}");
    assert_eq!(contents(&project.path), contents(&gateway_side.files.path));
    if with_git {
        gateway_side
            .files
            .git(["fsck", "--strict", "--no-dangling"]);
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
    let trip = RoundTrip::plain("echo 0 > n").await;
    for round in 0..40 {
        let text = format!("{}\n", round % 7);
        if round % 4 < 2 {
            trip.box_side.write("n", &text);
            trip.collect().await;
        } else {
            trip.gateway_side.files.write("n", &text);
            trip.send().await;
        }
        assert_eq!(
            (trip.box_side.read("n"), trip.gateway_side.files.read("n")),
            (text.clone(), text)
        );
    }
}

#[tokio::test]
async fn an_edit_that_restores_the_modification_time_is_seen() {
    let trip = RoundTrip::plain("").await;
    let file = fs::File::open(trip.box_side.path.join("README.md")).unwrap();
    let before = file.metadata().unwrap().modified().unwrap();
    trip.collect().await;
    trip.box_side.sh("sleep 0.02; echo HELLO > README.md");
    file.set_modified(before).unwrap();
    trip.collect().await;
    assert_eq!(trip.gateway_side.files.read("README.md"), "HELLO\n");
}

#[tokio::test]
async fn an_empty_folder_works_and_so_does_emptying_one() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.rig.empty_project("app");
    let trip = anchor_rig.trip(project).await;
    trip.turn("mkdir -p a/b; echo x > a/b/c").await;
    assert_eq!(names(&trip.gateway_side.files), ["a/b/c"]);
    trip.turn("rm -r a").await;
    assert!(contents(&trip.gateway_side.files.path).is_empty());
    assert_eq!(trip.gateway_side.anchor.branch(), None);
}

#[tokio::test]
async fn odd_names_travel_as_bytes_and_are_shown_quoted() {
    let trip = RoundTrip::git("").await;
    let odd: [&[u8]; 6] = [
        b"\xff",
        b"a\nb",
        b"-rf",
        b"*",
        "\u{e9}".as_bytes(),
        "e\u{301}".as_bytes(),
    ];
    odd.iter()
        .for_each(|name| trip.box_side.write(OsStr::from_bytes(name), name));
    trip.turn("git add -A; git commit -qm Odd").await;
    assert_eq!(
        contents(&trip.gateway_side.files.path),
        contents(&trip.box_side.path)
    );
    let shown: Vec<_> = trip
        .gateway_side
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
        String::from_utf8_lossy(&trip.gateway_side.diff(&[r#""\377""#, "*"], false).await)
            .matches("diff --git")
            .count(),
        2
    );
}

#[tokio::test]
async fn links_are_copied_as_links_and_nothing_goes_through_one() {
    let anchor_rig = AnchorRig::new().await;
    let sibling = anchor_rig.rig.plain_project("sibling");
    let project = anchor_rig.git(&format!(
        "ln -s {} absolute; ln -s nowhere dangling; ln -s loop loop",
        sibling.dir()
    ));
    let trip = anchor_rig.trip(project).await;
    let untouched = contents(&sibling.path);
    assert_eq!(contents(&trip.box_side.path), contents(&trip.project.path));
    trip.turn(&format!("rm -r src; ln -s {}/src src", sibling.dir()))
        .await;
    assert_eq!(
        names(&trip.gateway_side.files),
        ["README.md", "absolute", "dangling", "loop", "src"]
    );
    trip.turn("rm src; mkdir src; echo mine > src/lib.txt")
        .await;
    assert_eq!(
        contents(&trip.gateway_side.files.path),
        contents(&trip.box_side.path)
    );
    assert_eq!(contents(&sibling.path), untouched);
}

#[tokio::test]
async fn binary_results_return_exactly_and_the_diff_marks_them() {
    let trip = RoundTrip::git("").await;
    trip.box_side.write("blob.bin", noise(2048, 1));
    trip.turn("echo more >> README.md; mv src/lib.txt src/moved.txt")
        .await;
    assert_eq!(
        fs::read(trip.gateway_side.files.path.join("blob.bin")).unwrap(),
        noise(2048, 1)
    );
    let changes = trip.gateway_side.anchor.changes().await.unwrap();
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
    assert_says(
        [String::from_utf8(trip.gateway_side.diff(&[], false).await).unwrap()],
        &["+more", "Binary files /dev/null and b/blob.bin differ"],
    );
    assert!(
        !String::from_utf8(trip.gateway_side.diff(&["src/"], false).await)
            .unwrap()
            .contains("README")
    );
}
