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

use super::site::{STAMP, Site, Trip, noise, says, status, unwatched, whole};

const MB: u64 = 1 << 20;

#[tokio::test]
async fn a_result_cut_off_twice_resumes_in_both_directions() {
    let mut trip = Trip::git("").await;
    trip.far.write("result", noise(50 << 20, 1));
    for _ in 0..2 {
        trip.far.reconnect_for(20 * MB).await;
        let error = trip
            .near
            .anchor
            .collect(&trip.far.remote, STAMP, unwatched())
            .await
            .unwrap_err();
        assert!(
            error.is_connection() && !trip.near.files.has("result"),
            "{error}"
        );
        trip.site.reopen(&mut trip.near).await;
    }
    trip.far.reconnect().await;
    assert!(trip.collect().await.bytes < 20 * MB);

    let mut next = trip.site.far("next").await;
    for _ in 0..2 {
        next.reconnect_for(22 * MB).await;
        assert!(
            trip.near
                .anchor
                .send(&next.remote, BoxChanges::Undo, unwatched())
                .await
                .unwrap_err()
                .is_connection()
        );
    }
    next.reconnect().await;
    assert!(trip.near.send(&next).await.bytes < 25 * MB);
    assert_eq!(
        (whole(&next.path), status(&next)),
        (whole(&trip.far.path), status(&trip.far))
    );
}

#[tokio::test]
async fn an_edit_or_a_rename_of_a_large_file_moves_little_and_reports_progress() {
    let site = Site::new().await;
    let project = site.rig.empty_project("app");
    let mut data = noise(24 << 20, 1);
    project.write("large", &data);
    let trip = site.trip(project).await;
    data.splice(9 << 20..9 << 20, noise(1 << 20, 2));
    trip.far.write("large", &data);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = heard.clone();
    let progress = Arc::new(move |done, total| listener.lock().push((done, total)));
    assert!(
        trip.near
            .anchor
            .collect(&trip.far.remote, STAMP, progress)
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
    trip.near.files.write("large", &data);
    assert!(trip.send().await.bytes < 2 * MB);
    trip.near.files.sh("mv large moved; echo small > large");
    assert!(trip.send().await.bytes < MB / 16);
    assert!(fs::read(trip.far.path.join("moved")).unwrap() == data);
}

#[tokio::test]
async fn among_many_files_the_cost_follows_the_change() {
    let site = Site::new().await;
    let project = site.rig.git_project("app");
    (0..2000).for_each(|number| {
        project.write(format!("d{}/f{number}", number % 40), noise(1000, number))
    });
    project.commit("Many");
    let near = site.near("s", &project.path, &SyncRules::default()).await;
    let far = site.far("box").await;
    let cold = near.send(&far).await.bytes;
    assert!(
        (2_000_000..2_600_000).contains(&cold),
        "what is in the pack is not sent again: {cold}"
    );
    assert!(near.send(&far).await.bytes < 2000 && near.collect(&far).await.bytes < 2000);

    let inode = || fs::metadata(near.files.path.join("d1/f1")).unwrap().ino();
    let before = inode();
    far.sh("echo one >> d0/f0; git commit -qam One");
    assert!(near.collect(&far).await.bytes < 80_000 && inode() == before);
    far.sh(
        "git checkout -qb wide; for f in d[1-3]?/*; do echo x >> $f; done; git commit -qam Wide",
    );
    near.collect(&far).await;
    far.git(["checkout", "-q", "outrigger/s"]);
    assert!(
        near.collect(&far).await.bytes < 80_000,
        "going back needs no content"
    );
    assert_eq!(
        (whole(&near.files.path), status(&near.files)),
        (whole(&far.path), String::new())
    );
}

#[tokio::test]
async fn a_staged_file_crosses_as_an_object_only_once() {
    let trip = Trip::git("").await;
    trip.far.write("large", noise(300_000, 1));
    trip.turn("git add large").await;
    assert!(trip.turn("echo x > small; git add small").await.bytes < 5000);
    assert_eq!(status(&trip.near.files), status(&trip.far));
}

#[tokio::test]
async fn a_warm_box_takes_another_session_and_keeps_its_ignored_files() {
    let site = Site::new().await;
    let project = site.git("echo cache > .gitignore");
    project.write("data", noise(500_000, 1));
    project.commit("Data");
    let trip = site.trip(project).await;
    trip.turn("echo built > cache; echo old > old; git add old; git commit -qm Old; git branch side; git config user.name Else; git init -q nested").await;
    let next = trip
        .site
        .near("next", &trip.project.path, &SyncRules::default())
        .await;
    assert!(next.send(&trip.far).await.bytes < 20_000);
    assert_eq!(
        trip.far
            .sh("git status -s; git branch; git log --format=%s; git config user.name; ls"),
        "* outrigger/next\nData\nStart\nTester\nREADME.md\ncache\ndata\nsrc\n"
    );
    trip.far.git(["fsck", "--strict"]);
    assert!(
        trip.collect().await.diverged.is_some(),
        "the first session does not adopt the second's box"
    );
}

#[tokio::test]
async fn a_box_without_git_gets_and_returns_the_files() {
    let site = Site::new().await;
    let project =
        site.git("echo '*.o' > .gitignore; touch forced.o; git add -Af; git commit -qm Ignore");
    site.rig.scratch.set_variable("PATH", "/nonexistent");
    let trip = site.trip(project).await;
    says(&trip.near.notices, &["no git"]);
    assert_eq!(
        (whole(&trip.far.path), trip.far.has(".git")),
        (whole(&trip.project.path), false)
    );
    ["README.md", "forced.o", "junk.o"]
        .iter()
        .for_each(|file| trip.far.write(file, "edited"));
    assert_eq!(trip.collect().await.diverged, None);
    trip.site
        .rig
        .scratch
        .set_variable("PATH", std::env::var("PATH").unwrap());
    assert_eq!(
        trip.near.files.git(["status", "-s", "--ignored"]),
        " M README.md\n M forced.o"
    );
}

#[tokio::test]
async fn a_file_that_never_stops_changing_does_not_hold_up_a_checkpoint() {
    let trip = Trip::plain("").await;
    let path = trip.far.path.join("counter");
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
        assert_eq!(trip.near.files.read("README.md"), format!("{round}\n"));
    }
    stop.store(true, Relaxed);
    writer.join().unwrap();
    trip.turn("").await;
    assert_eq!(whole(&trip.near.files.path), whole(&trip.far.path));
}

#[tokio::test]
async fn dropping_a_collect_at_any_moment_leaves_the_old_tree_or_the_new() {
    let trip = Trip::git("").await;
    for round in 0..12 {
        let old = whole(&trip.near.files.path);
        trip.far.sh(&format!(
            "for f in a b c; do echo {round} > $f; done; git add -A; git commit -qm {round}"
        ));
        let collect = trip
            .near
            .anchor
            .collect(&trip.far.remote, STAMP, unwatched());
        tokio::time::timeout(std::time::Duration::from_millis(round * 8), collect)
            .await
            .ok();
        // Any operation waits for the one before it.
        trip.near.anchor.changes().await.unwrap();
        assert!([old, whole(&trip.far.path)].contains(&whole(&trip.near.files.path)));
    }
    trip.turn("").await;
    assert_eq!(trip.near.files.checkout(), trip.far.checkout());
}

#[tokio::test]
async fn a_large_file_is_patched_in_place_unless_it_has_another_name() {
    let site = Site::new().await;
    let project = site.rig.empty_project("app");
    let mut data = noise(24 << 20, 1);
    project.write("large", &data);
    let trip = site.trip(project).await;
    let near = trip.near.files.path.join("large");
    let far = trip.far.path.join("large");
    let twin = trip.site.rig.scratch.path("twin");
    let inode = fs::metadata(&near).unwrap().ino();
    for (seed, length) in [(2, 23 << 20), (3, (23 << 20) + 999)] {
        data.splice(9 << 20..(9 << 20) + 5000, noise(5000, seed));
        data.resize(length, 7);
        trip.far.write("large", &data);
        trip.collect().await;
        assert!(fs::read(&near).unwrap() == data && fs::metadata(&near).unwrap().ino() == inode);
    }
    fs::hard_link(&far, &twin).unwrap();
    trip.near.files.sh("echo more >> large");
    trip.send().await;
    assert!(
        fs::read(&far).unwrap() == fs::read(&near).unwrap() && fs::read(&twin).unwrap() == data
    );
}
