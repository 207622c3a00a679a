//! A damaged content file, and a box whose workspace server has stopped.

use std::{fs, path::Path};

use outrigger_protocol::control::ApplyRequest;
use outrigger_tests::rig::{Signal, until};

use super::{
    anchor_rig::RoundTrip,
    session::{TestSession, running},
};

/// About 400 kB that do not compress.
const NOISE: &str = "head -c 300000 /dev/urandom | base64";

fn flip_a_bit(file: &Path, offset: usize) {
    let mut data = fs::read(file).unwrap();
    data[offset] ^= 1;
    fs::write(file, data).unwrap();
}

#[tokio::test]
async fn a_flipped_bit_in_the_content_file_is_mended_and_cuts_nothing_off() {
    let session = TestSession::start("local", &format!("{NOISE} > first")).await;
    session.exec(&format!("{NOISE} > second")).await;
    let rig = &session.rig;
    let patch = rig.cli(["diff", "s"]).await.ok();
    let content = session.anchor().await.path.with_file_name("content");
    rig.stop().await;
    let whole = fs::read(&content).unwrap();
    let headers: Vec<usize> = (0..whole.len())
        .filter(|at| whole[*at..].starts_with(b"ORf1"))
        .collect();
    let last_table = headers[headers.len() - 2] + 60;
    for offset in [
        0,
        headers[1] + 5,
        headers[2] + 9,
        whole.len() / 4,
        whole.len() * 3 / 4,
        last_table,
    ] {
        fs::write(&content, &whole).unwrap();
        flip_a_bit(&content, offset);
        assert!(rig.cli(["diff", "s"]).await.ok() == patch, "at {offset}");
        assert!(
            fs::metadata(&content).unwrap().len() >= whole.len() as u64,
            "at {offset}"
        );
    }

    fs::write(&content, &whole).unwrap();
    flip_a_bit(&content, whole.len() * 3 / 4);
    rig.serve().await;
    let sum = session.anchor().await.sh("cat first second | cksum");
    rig.cli(["move", "s", "--to", "sandbox"]).await.ok();
    assert_eq!(
        session.exec("cat first second | cksum").await,
        sum.trim_end()
    );
}

#[tokio::test]
async fn a_checkpoint_that_is_damaged_beyond_mending_is_refused_and_changes_nothing() {
    let session = TestSession::start("local", &format!("{NOISE} > file")).await;
    session.exec("echo later > file").await;
    let rig = &session.rig;
    let content = session.anchor().await.path.with_file_name("content");
    rig.stop().await;
    flip_a_bit(&content, 150_000);
    rig.serve().await;
    rig.cli(["checkpoint", "s", "--restore", "2"])
        .await
        .fails_with(&["content", "damaged"]);
    assert_eq!(session.exec("cat file").await, "later");
}

#[tokio::test]
async fn review_goes_on_while_the_workspace_server_is_stopped_and_the_checkpoint_gets_a_new_one() {
    let session = TestSession::start("sandbox", "echo first > first").await;
    let rig = &session.rig;
    let is_server = |args: &[String]| args.get(1).is_some_and(|verb| verb == "workspace");
    let server = rig
        .scratch
        .processes()
        .into_iter()
        .find(|process| is_server(&process.args))
        .unwrap();
    server.signal(Signal::STOP);
    let send = rig.spawn(["send", "s", &running("echo second > second")]);
    rig.wait_for("s", "the turn has ended", |view| {
        view.messages_answered == 2
    })
    .await;

    assert_eq!(session.changed().await, ["first"]);
    rig.cli(["apply", "s"]).await.ok();
    assert!(session.project.has("first") && !session.project.has("second"));

    until("the checkpoint is stored", || send.status().is_some()).await;
    send.finish().await.ok();
    assert_eq!(session.changed().await, ["first", "second"]);
}

#[tokio::test]
async fn merging_the_anchors_packs_keeps_what_only_checkpoints_name() {
    let trip = RoundTrip::git("").await;
    trip.turn("echo staged > file; git add file").await;
    for turn in 0..52 {
        trip.turn(&format!("echo {turn} > file; git commit -qam {turn}"))
            .await;
    }
    let packs = fs::read_dir(trip.gateway_side.folder().join("git/objects/pack"))
        .unwrap()
        .count();
    assert!(packs < 20, "{packs} files");
    assert_eq!(
        trip.gateway_side.files.git(["rev-list", "--count", "HEAD"]),
        "53"
    );
    let staged = trip
        .gateway_side
        .files
        .sh("git cat-file blob $(echo staged | git hash-object --stdin); git fsck --no-dangling");
    assert_eq!(staged, "staged\n");
}

#[tokio::test]
async fn an_apply_can_be_undone_although_the_stored_starting_version_was_damaged() {
    let mut trip = RoundTrip::plain(&format!("{NOISE} > data")).await;
    let original = trip.project.read("data");
    trip.turn("echo replaced > data").await;
    flip_a_bit(&trip.gateway_side.folder().join("content"), 100_000);
    trip.anchor_rig.reopen(&mut trip.gateway_side).await;

    assert_eq!(trip.gateway_side.apply(false).await.changed, ["data"]);
    let undo = ApplyRequest {
        undo: true,
        ..Default::default()
    };
    assert!(trip.gateway_side.anchor.apply(&undo).await.unwrap().applied);
    assert!(trip.project.read("data") == original);
}
