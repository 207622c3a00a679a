//! What a sandbox's host keeps of a box that has been set up, and when it uses that.

use std::fs;

use outrigger_tests::rig::{Account, tree};

use super::{Host, Lender};

/// Changes lent folders in each way that an overlay records differently, and makes others.
const SET_UP: &str = "
    git init -q; mkdir src; echo source > src/main; echo scratch > /tmp/scratch
    rm -r node_modules/replaced node_modules/deleted; mkdir node_modules/replaced
    echo new > node_modules/replaced/new
    mkdir -p .venv/dependency/.git; echo installed > .venv/dependency/.git/HEAD
    echo changed >> ~/.config/tool/settings
    mkdir -p /opt/outrigger/state/lease/setup; cd /opt/outrigger/state/lease
    echo state > token; printf '.venv\\0../out\\0.git\\0' > setup/made";
const LIST: &str = "find . -type f | sort; cat ~/.config/tool/settings ~/.cache/packages/wanted";
const AFTER_SET_UP: &str = "./.venv/dependency/.git/HEAD\n./node_modules/pad/index.js\n\
    ./node_modules/replaced/new\n./src/main\n./web/node_modules/ui/index.js\nmade\nchanged\nwanted\n";

async fn a_box_from_a_snapshot_is_as_set_up_left_it(account: Account, overlay: &str) {
    let host = Host::new(account).await;
    let Lender { app, loan, .. } = Lender::new(&host);
    host.write(&app.join("node_modules/replaced/old"), "old\n");
    host.write(&app.join("node_modules/deleted"), "old\n");
    host.up("first", &loan, &[overlay]).await;
    host.sh("first", &app, SET_UP).await;

    let snapshot = host.path("snapshots/one");
    let to = format!("to={}", snapshot.display());
    let refused = host
        .sandbox("snapshot", "first", &[&to, "max-bytes=1"])
        .await;
    assert_eq!(refused, "too-large\n");
    assert!(!snapshot.exists());
    let take = [&to, "max-bytes=1000000"];
    let size = host.sandbox("snapshot", "first", &take).await;

    host.sh(
        "first",
        &app,
        "echo agent >> src/main; echo agent > .venv/more",
    )
    .await;
    assert_eq!(host.sandbox("snapshot", "first", &take).await, size);
    host.sandbox("down", "first", &[]).await;
    let mut names = tree(&snapshot).into_keys();
    let is_private = |name: &str| {
        ["token", "host_key", "scratch"]
            .iter()
            .any(|it| name.ends_with(it))
    };
    assert_eq!(names.find(|path| is_private(&path.to_string_lossy())), None);

    let from = format!("snapshot={}", snapshot.display());
    let answer = host.up("second", &loan, &[overlay, &from]).await;
    assert!(answer.contains("from-snapshot"), "{answer}");
    assert_eq!(host.sh("second", &app, LIST).await, AFTER_SET_UP);
    let work = "git init -q; git add src; git mv src lib; rm -r .venv; ~/.local/bin/greet";
    assert_eq!(host.sh("second", &app, work).await, "greetings\n");
    host.reboot("second", &[]).await;
    assert_eq!(
        host.sh("second", &app, "cat lib/main; ls -d .[a-z]*").await,
        "source\n.git\n"
    );

    host.write(&app.join("node_modules/added"), "at home\n");
    let answer = host.up("third", &loan, &[overlay, &from]).await;
    assert!(!answer.contains("from-snapshot"), "{answer}");
    let lent = host.sh("third", &app, "ls node_modules").await;
    assert_eq!(lent, "added\ndeleted\npad\nreplaced\n");
}

#[tokio::test]
async fn a_snapshot_serves_the_current_account() {
    a_box_from_a_snapshot_is_as_set_up_left_it(Account::Current, "overlay=true").await;
}

#[tokio::test]
async fn a_snapshot_serves_an_ordinary_account() {
    a_box_from_a_snapshot_is_as_set_up_left_it(Account::Ordinary, "overlay=true").await;
}

#[tokio::test]
async fn a_snapshot_serves_without_overlays() {
    a_box_from_a_snapshot_is_as_set_up_left_it(Account::Ordinary, "overlay=false").await;
}

#[tokio::test]
async fn a_snapshot_that_is_half_made_or_damaged_is_not_used() {
    let host = Host::new(Account::Current).await;
    let Lender { loan, .. } = Lender::new(&host);
    host.up("first", &loan, &[]).await;
    let snapshot = host.path("snapshots/one");
    let take = [&format!("to={}", snapshot.display()), "max-bytes=1000000"];
    let from = format!("snapshot={}", snapshot.display());

    for lost in ["basis", "workspace"] {
        host.sandbox("snapshot", "first", &take).await;
        fs::rename(snapshot.join(lost), snapshot.join("lost")).unwrap();
        let answer = host.up(lost, &loan, &[&from]).await;
        assert!(!answer.contains("from-snapshot"), "{answer}");
    }
    for _ in 0..2 {
        host.sandbox("remove-snapshot", "../snapshots/one", &[])
            .await;
        assert!(!snapshot.exists());
    }
}
