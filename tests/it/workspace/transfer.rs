//! The cost follows the change, and a cut loses nothing.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use gateway_anchor::BoxChanges;
use gateway_config::workspace::SyncRules;
use parking_lot::Mutex;

use super::anchor_rig::{
    AnchorRig, RoundTrip, STAMP, assert_says, contents, no_progress, noise, status,
};

const MB: u64 = 1 << 20;

#[tokio::test]
async fn a_result_cut_off_twice_resumes_in_both_directions() {
    let mut trip = RoundTrip::git("").await;
    trip.box_side.write("result", noise(50 << 20, 1));
    for _ in 0..2 {
        trip.box_side.reconnect_for(20 * MB).await;
        let error = trip
            .gateway_side
            .anchor
            .collect(&trip.box_side.remote, STAMP, no_progress())
            .await
            .unwrap_err();
        assert!(
            error.is_connection() && !trip.gateway_side.files.has("result"),
            "{error}"
        );
        trip.anchor_rig.reopen(&mut trip.gateway_side).await;
    }
    trip.box_side.reconnect().await;
    assert!(trip.collect().await.bytes < 20 * MB);

    let mut next = trip.anchor_rig.box_side("next").await;
    for _ in 0..2 {
        next.reconnect_for(22 * MB).await;
        assert!(
            trip.gateway_side
                .anchor
                .send(&next.remote, BoxChanges::Undo, no_progress())
                .await
                .unwrap_err()
                .is_connection()
        );
    }
    next.reconnect().await;
    assert!(trip.gateway_side.send(&next).await.bytes < 25 * MB);
    assert_eq!(
        (contents(&next.path), status(&next)),
        (contents(&trip.box_side.path), status(&trip.box_side))
    );
}

#[tokio::test]
async fn an_edit_or_a_rename_of_a_large_file_moves_little_and_reports_progress() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.rig.empty_project("app");
    let mut data = noise(24 << 20, 1);
    project.write("large", &data);
    let trip = anchor_rig.trip(project).await;
    data.splice(9 << 20..9 << 20, noise(1 << 20, 2));
    trip.box_side.write("large", &data);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = heard.clone();
    let progress = Arc::new(move |done, total| listener.lock().push((done, total)));
    assert!(
        trip.gateway_side
            .anchor
            .collect(&trip.box_side.remote, STAMP, progress)
            .await
            .unwrap()
            .bytes
            < 3 * MB
    );
    assert!(
        heard
            .lock()
            .last()
            .is_some_and(|&(done, total)| done == total && total >= MB)
    );

    data.drain(100..5000);
    trip.gateway_side.files.write("large", &data);
    assert!(trip.send().await.bytes < 2 * MB);
    trip.gateway_side
        .files
        .sh("mv large moved; echo small > large");
    assert!(trip.send().await.bytes < MB / 16);
    assert!(fs::read(trip.box_side.path.join("moved")).unwrap() == data);
}

#[tokio::test]
async fn among_many_files_the_cost_follows_the_change() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.rig.git_project("app");
    (0..2000).for_each(|number| {
        project.write(format!("d{}/f{number}", number % 40), noise(1000, number))
    });
    project.commit("Many");
    let gateway_side = anchor_rig
        .gateway_side("s", &project.path, &SyncRules::default())
        .await;
    let box_side = anchor_rig.box_side("box").await;
    let cold = gateway_side.send(&box_side).await.bytes;
    assert!(
        (2_000_000..2_600_000).contains(&cold),
        "what is in the pack is not sent again: {cold}"
    );
    assert!(
        gateway_side.send(&box_side).await.bytes < 2000
            && gateway_side.collect(&box_side).await.bytes < 2000
    );

    let inode = || {
        fs::metadata(gateway_side.files.path.join("d1/f1"))
            .unwrap()
            .ino()
    };
    let before = inode();
    box_side.sh("echo one >> d0/f0; git commit -qam One");
    assert!(gateway_side.collect(&box_side).await.bytes < 80_000 && inode() == before);
    box_side.sh(
        "git checkout -qb wide; for f in d[1-3]?/*; do echo x >> $f; done; git commit -qam Wide",
    );
    gateway_side.collect(&box_side).await;
    box_side.git(["checkout", "-q", "outrigger/s"]);
    assert!(
        gateway_side.collect(&box_side).await.bytes < 80_000,
        "going back needs no content"
    );
    assert_eq!(
        (
            contents(&gateway_side.files.path),
            status(&gateway_side.files)
        ),
        (contents(&box_side.path), String::new())
    );
}

#[tokio::test]
async fn a_staged_file_crosses_as_an_object_only_once() {
    let trip = RoundTrip::git("").await;
    trip.box_side.write("large", noise(300_000, 1));
    trip.turn("git add large").await;
    assert!(trip.turn("echo x > small; git add small").await.bytes < 5000);
    assert_eq!(status(&trip.gateway_side.files), status(&trip.box_side));
}

#[tokio::test]
async fn a_warm_box_takes_another_session_and_keeps_its_ignored_files() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("echo cache > .gitignore");
    project.write("data", noise(500_000, 1));
    project.commit("Data");
    let trip = anchor_rig.trip(project).await;
    trip.turn(
        "echo built > cache; echo old > old; git add old; git commit -qm Old; \
        git branch side; git config user.name Else; git init -q nested",
    )
    .await;
    let next = trip
        .anchor_rig
        .gateway_side("next", &trip.project.path, &SyncRules::default())
        .await;
    assert!(next.send(&trip.box_side).await.bytes < 20_000);
    assert_eq!(
        trip.box_side
            .sh("git status -s; git branch; git log --format=%s; git config user.name; ls"),
        "* outrigger/next\nData\nStart\nTester\nREADME.md\ncache\ndata\nsrc\n"
    );
    trip.box_side.git(["fsck", "--strict"]);
    assert!(
        trip.collect().await.diverged.is_some(),
        "the first session does not adopt the second's box"
    );
}

#[tokio::test]
async fn a_box_without_git_gets_and_returns_the_files() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig
        .git("echo '*.o' > .gitignore; touch forced.o; git add -Af; git commit -qm Ignore");
    anchor_rig.rig.scratch.set_variable("PATH", "/nonexistent");
    let trip = anchor_rig.trip(project).await;
    assert_says(&trip.gateway_side.notices, &["no git"]);
    assert_eq!(
        (contents(&trip.box_side.path), trip.box_side.has(".git")),
        (contents(&trip.project.path), false)
    );
    ["README.md", "forced.o", "junk.o"]
        .iter()
        .for_each(|file| trip.box_side.write(file, "edited"));
    assert_eq!(trip.collect().await.diverged, None);
    trip.anchor_rig
        .rig
        .scratch
        .set_variable("PATH", std::env::var("PATH").unwrap());
    assert_eq!(
        trip.gateway_side.files.git(["status", "-s", "--ignored"]),
        " M README.md\n M forced.o"
    );
}

#[tokio::test]
async fn a_file_that_never_stops_changing_does_not_hold_up_a_checkpoint() {
    let trip = RoundTrip::plain("").await;
    let path = trip.box_side.path.join("counter");
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    let writer = std::thread::spawn(move || {
        for count in (0..60_000).take_while(|_| !stopped.load(Relaxed)) {
            fs::write(&path, count.to_string()).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    });
    for round in 0..5 {
        trip.turn(&format!("echo {round} > README.md")).await;
        assert_eq!(
            trip.gateway_side.files.read("README.md"),
            format!("{round}\n")
        );
    }
    stop.store(true, Relaxed);
    writer.join().unwrap();
    trip.turn("").await;
    assert_eq!(
        contents(&trip.gateway_side.files.path),
        contents(&trip.box_side.path)
    );
}

#[tokio::test]
async fn dropping_a_collect_at_any_moment_leaves_the_old_tree_or_the_new() {
    let trip = RoundTrip::git("").await;
    for round in 0..12 {
        let old = contents(&trip.gateway_side.files.path);
        trip.box_side.sh(&format!(
            "for f in a b c; do echo {round} > $f; done; git add -A; git commit -qm {round}"
        ));
        let collect = trip
            .gateway_side
            .anchor
            .collect(&trip.box_side.remote, STAMP, no_progress());
        tokio::time::timeout(std::time::Duration::from_millis(round * 8), collect)
            .await
            .ok();
        // Any operation waits for the one before it.
        trip.gateway_side.anchor.changes().await.unwrap();
        assert!(
            [old, contents(&trip.box_side.path)].contains(&contents(&trip.gateway_side.files.path))
        );
    }
    trip.turn("").await;
    assert_eq!(trip.gateway_side.files.checkout(), trip.box_side.checkout());
}

#[tokio::test]
async fn a_large_file_is_patched_in_place_unless_it_has_another_name() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.rig.empty_project("app");
    let mut data = noise(24 << 20, 1);
    project.write("large", &data);
    let trip = anchor_rig.trip(project).await;
    let gateway_side = trip.gateway_side.files.path.join("large");
    let box_side = trip.box_side.path.join("large");
    let twin = trip.anchor_rig.rig.scratch.path("twin");
    let inode = fs::metadata(&gateway_side).unwrap().ino();
    for (seed, length) in [(2, 23 << 20), (3, (23 << 20) + 999)] {
        data.splice(9 << 20..(9 << 20) + 5000, noise(5000, seed));
        data.resize(length, 7);
        trip.box_side.write("large", &data);
        trip.collect().await;
        assert!(
            fs::read(&gateway_side).unwrap() == data
                && fs::metadata(&gateway_side).unwrap().ino() == inode
        );
    }
    fs::hard_link(&box_side, &twin).unwrap();
    trip.gateway_side.files.sh("echo more >> large");
    trip.send().await;
    assert!(
        fs::read(&box_side).unwrap() == fs::read(&gateway_side).unwrap()
            && fs::read(&twin).unwrap() == data
    );
}
