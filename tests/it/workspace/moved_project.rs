//! Nothing is exported, applied or published to a folder that is no longer the session's project.

use outrigger_protocol::control::ApplyRequest;
use outrigger_tests::rig::Rig;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{
    anchor_rig::{RoundTrip, assert_says, contents},
    through_the_gateway::work,
};

const COMMIT: &str = "echo a >> a; git add a; git commit -qm Work";
const ANOTHER_REPOSITORY: &str =
    "mkdir app; cd app; git init -q; echo hello > README.md; git add -A; git commit -qm Other";

fn at(dir: &std::path::Path) -> ApplyRequest {
    ApplyRequest {
        dir: dir.display().to_string(),
        ..Default::default()
    }
}

#[tokio::test]
async fn another_repository_at_the_path_gets_nothing_and_the_advice_finds_the_renamed_project() {
    let rig = Rig::serving().await;
    let project = rig.git_project("app");
    project.sh("git init -q --bare ../remote; git remote add origin ../remote");
    rig.run("s", &project, "sandbox", "hello").await;
    project.sh(&format!(
        "cd ..; mv app renamed; {ANOTHER_REPOSITORY}; git remote add origin ../remote"
    ));
    let renamed = rig.folder(project.path.with_file_name("renamed"));
    let untouched = || {
        (
            project.checkout(),
            project.git(["for-each-ref"]),
            project.git(["count-objects", "-v"]),
        )
    };
    let before = untouched();

    let advice = format!("apply s --dir {}", renamed.dir());
    assert_says(
        [rig.cli(["send", "s", &work(COMMIT)]).await.stderr],
        &["was not updated", &advice],
    );
    for command in ["apply s", "publish s", "diff s --published"] {
        rig.cli(command.split(' '))
            .await
            .fails_with(&["does not seem to be the project", &advice]);
    }
    rig.cli(["apply", "s", "--dir", project.dir()])
        .await
        .fails_with(&["not the session's project"]);
    assert_eq!(untouched(), before);

    rig.cli(advice.split(' ')).await.ok();
    assert_eq!(renamed.read("a"), "a\n");
    rig.restart().await;
    rig.cli(["send", "s", &work(COMMIT)]).await.ok();
    rig.cli(["publish", "s"]).await.ok();
    assert_eq!(
        renamed.git(["rev-parse", "outrigger/s"]),
        renamed.git(["-C", "../remote", "rev-parse", "outrigger/s"])
    );
    assert_eq!(untouched(), before);
}

#[tokio::test]
async fn a_plain_folder_is_known_by_its_id_or_else_by_its_files() {
    let trip = RoundTrip::plain("").await;
    let anchor = &trip.gateway_side.anchor;
    trip.turn("echo new > new").await;
    let elsewhere = trip.project.path.with_file_name("away").join("app");
    trip.project.sh("cd ..; cp -r app copy; mkdir away");
    let copy = trip.project.path.with_file_name("copy");
    assert_says(
        [anchor.apply(&at(&copy)).await.unwrap_err()],
        &["has not moved"],
    );

    trip.project.sh("cd ..; mv app away");
    assert_says(
        [anchor.apply(&ApplyRequest::default()).await.unwrap_err()],
        &["is gone", "--dir PATH"],
    );
    trip.project.write("README.md", "another project\n");
    let before = contents(&trip.project.path);
    assert_says(
        [anchor.apply(&ApplyRequest::default()).await.unwrap_err()],
        &["does not seem to be"],
    );
    assert_eq!(contents(&trip.project.path), before);

    // As after a restore from a backup.
    trip.project.sh("cd ..; rm -r app; mv copy app");
    assert_eq!(trip.gateway_side.apply(false).await.changed, ["new"]);
    assert!(!elsewhere.join("new").exists());
}

/// Makes the stored session like one of the first release, which noted no id for the folder.
async fn forget_the_id(trip: &mut RoundTrip) {
    let root = trip.project.dir().as_bytes().to_vec();
    let append = |ledger: &mut Vec<u8>| {
        let mut location = Vec::new();
        prost::encoding::bytes::encode(1, &root, &mut location);
        encode_key(25, WireType::LengthDelimited, ledger);
        encode_varint(location.len() as u64, ledger);
        ledger.extend(location);
    };
    trip.reopen_with_ledger(append).await;
}

#[tokio::test]
async fn a_session_that_noted_no_id_knows_its_repository_by_its_history() {
    let mut trip = RoundTrip::git("").await;
    forget_the_id(&mut trip).await;
    assert_eq!(trip.turn(COMMIT).await.notices, []);
    trip.project
        .sh(&format!("cd ..; mv app renamed; {ANOTHER_REPOSITORY}"));
    assert_says(
        trip.turn(COMMIT).await.notices,
        &["was not updated", "--dir PATH"],
    );
    assert_eq!(trip.project.git(["branch", "--list", "outrigger/*"]), "");
    assert!(
        trip.gateway_side
            .anchor
            .apply(&ApplyRequest::default())
            .await
            .is_err()
    );
    let applied = trip
        .gateway_side
        .anchor
        .apply(&at(&trip
            .project
            .path
            .with_file_name("renamed")
            .join("src")))
        .await
        .unwrap();
    assert_eq!(applied.changed, ["a"]);
}

#[tokio::test]
async fn a_session_that_noted_no_id_knows_an_edited_plain_folder_from_a_newer_one() {
    let mut trip = RoundTrip::plain("").await;
    forget_the_id(&mut trip).await;
    trip.turn("echo new > new").await;
    trip.project
        .sh("echo edited | tee README.md > src/lib.txt; cd ..; mv app renamed; cp -r renamed app");
    assert!(
        trip.gateway_side
            .anchor
            .apply(&ApplyRequest::default())
            .await
            .is_err()
    );
    trip.project.sh("cd ..; rm -r app; mv renamed app");
    assert_eq!(trip.gateway_side.apply(false).await.changed, ["new"]);
}

#[tokio::test]
async fn the_original_folder_is_taken_back_after_another_clone_was_named_by_mistake() {
    let trip = RoundTrip::git("").await;
    trip.turn(COMMIT).await;
    trip.project
        .sh("cd ..; git clone -q app clone; mv app renamed");
    let clone = trip.project.path.with_file_name("clone");
    let renamed = trip.project.path.with_file_name("renamed");
    let anchor = &trip.gateway_side.anchor;

    assert!(anchor.apply(&at(&clone)).await.unwrap().applied);
    let refused = anchor.apply(&at(&renamed)).await.unwrap_err();
    assert_says([refused], &["was applied to", "undo that first"]);
    let undo = ApplyRequest {
        undo: true,
        ..Default::default()
    };
    assert!(anchor.apply(&undo).await.unwrap().applied);
    assert_eq!(anchor.apply(&at(&renamed)).await.unwrap().changed, ["a"]);
    assert!(renamed.join("a").exists());
}

#[tokio::test]
async fn the_original_folder_gets_the_work_that_went_to_a_clone_which_is_gone() {
    let trip = RoundTrip::git("").await;
    trip.turn(COMMIT).await;
    trip.project
        .sh("cd ..; git clone -q app clone; mv app renamed");
    let clone = trip.project.path.with_file_name("clone");
    let renamed = trip.project.path.with_file_name("renamed");
    let anchor = &trip.gateway_side.anchor;

    assert!(anchor.apply(&at(&clone)).await.unwrap().applied);
    std::fs::remove_dir_all(clone).unwrap();
    assert_eq!(anchor.apply(&at(&renamed)).await.unwrap().changed, ["a"]);
}

#[tokio::test]
async fn a_fresh_clone_gets_the_work_that_was_applied_to_the_folder_it_replaces() {
    let trip = RoundTrip::git("").await;
    trip.turn("echo a > a").await;
    let anchor = &trip.gateway_side.anchor;
    assert!(trip.gateway_side.apply(false).await.applied);
    assert_eq!(anchor.unkept_work().await.unwrap(), None);

    trip.project
        .sh("cd ..; git clone -q app clone; rm -rf app; mv clone app");
    assert_says(anchor.unkept_work().await.unwrap(), &["never applied"]);
    assert_eq!(trip.gateway_side.apply(false).await.changed, ["a"]);
    assert_eq!(anchor.unkept_work().await.unwrap(), None);
}
