//! Limits, damage, crashes and the sweep. None of them costs a session more than a set-up.

use std::fs;

use outrigger_tests::{plugin::Mishap, rig::until};

use super::*;

/// Runs SQL on the database of a Gateway that has stopped.
fn edit_database(rig: &Rig, sql: &str) {
    let mut sqlite = rig.scratch.command("sqlite3");
    rig.scratch
        .run(sqlite.arg(rig.home().join("gateway.db")).arg(sql));
}

#[tokio::test]
async fn a_snapshot_that_is_missing_or_damaged_or_fails_its_box_is_replaced() {
    let rig = Rig::new().await;
    let plugin = cloud(&rig, INSTALL).await;
    rig.serve().await;
    let project = project(&rig, "app");
    let mut marks = vec![mark(&rig, "first", &project, "cloud").await];

    for harm in ["missing", "refused", "changes", "record"] {
        match harm {
            "missing" => {
                fs::remove_dir_all(plugin.snapshot_folder(&plugin.snapshots()[0])).unwrap();
            }
            "refused" => plugin.spoil("provision", Mishap::Refuse, 1),
            column => {
                rig.stop().await;
                let junk = if column == "record" { "'{'" } else { "x'ff'" };
                edit_database(&rig, &format!("UPDATE snapshots SET {column} = {junk}"));
                rig.serve().await;
            }
        }
        let mark = mark(&rig, harm, &project, "cloud").await;
        assert!(!marks.contains(&mark), "{harm}");
        marks.push(mark);

        let newest = box_of(&rig, harm).await;
        until(
            "only the new snapshot is left",
            || matches!(&plugin.snapshots()[..], [only] if only.ends_with(&newest)),
        )
        .await;
    }
    snapshots_become(&rig, &["ready"]).await;
    assert_eq!(mark(&rig, "last", &project, "cloud").await, marks[4]);
}

#[tokio::test]
async fn a_result_that_cannot_be_kept_is_explained_once_and_set_up_runs_on_each_box() {
    let rig = Rig::new().await;
    rig.configure("snapshots.max_mib = 1\nprofiles.daemon.provider = 'sandbox'");
    let large = format!("{INSTALL}; head -c 2000000 /dev/urandom > deps/large");
    set_up(&rig, "sandbox", &large);
    let daemon = format!(
        "{INSTALL}; setsid sh -c ': > deps/up; exec sleep 600' > /dev/null 2>&1 & \
         until [ -e deps/up ]; do sleep 0.05; done"
    );
    set_up(&rig, "daemon", &daemon);
    rig.serve().await;
    let project = project(&rig, "app");

    let check = async |profile: &str, why: &str| {
        let second = format!("{profile}-again");
        let first_mark = mark(&rig, profile, &project, profile).await;
        assert_ne!(mark(&rig, &second, &project, profile).await, first_mark);
        has(&notices(&rig, profile).await, why);
        assert!(!notices(&rig, &second).await.contains(why));
    };
    tokio::join!(
        check("sandbox", "snapshots.max_mib"),
        check("daemon", "left a process running (sleep)"),
    );
    snapshots_become(&rig, &["skipped"; 2]).await;
    let folders = fs::read_dir(rig.home().join("snapshots")).into_iter();
    assert_eq!(folders.flatten().count(), 0);
}

#[tokio::test]
async fn a_submodule_that_set_up_checks_out_is_a_repository_in_every_box() {
    let rig = Rig::new().await;
    let command = "git -c protocol.file.allow=always -c submodule.lib.url=$PWD/lib.bundle \
        submodule update --init";
    set_up(&rig, "sandbox", command);
    rig.serve().await;
    let library = rig.git_project("library");
    let project = project(&rig, "app");
    library.sh("git bundle create -q ../app/lib.bundle --all");
    project.sh(
        "git -c protocol.file.allow=always submodule add -q ../library lib
         git add lib.bundle; git commit -qm Library; git submodule deinit -q lib",
    );

    for session in ["first", "second"] {
        let top = "git -C lib rev-parse --show-toplevel";
        let top = output(&rig, session, &project, "sandbox", top).await;
        assert!(top.ends_with("/lib"), "{top}");
    }
    has(
        &notices(&rig, "first").await,
        "checked out a submodule (lib)",
    );
}

#[tokio::test]
async fn a_snapshot_over_the_total_is_dropped_and_is_removed_once_no_box_uses_it() {
    let rig = Rig::new().await;
    rig.configure("snapshots.max_mib = 1");
    let install = format!("{INSTALL}; head -c 600000 /dev/urandom > deps/large");
    let plugin = cloud(&rig, &install).await;
    rig.serve().await;
    let older = project(&rig, "older");
    let first = mark(&rig, "first", &older, "cloud").await;
    mark(&rig, "user", &older, "cloud").await;

    mark(&rig, "newer", &project(&rig, "newer"), "cloud").await;
    snapshots_become(&rig, &["dropped", "ready"]).await;
    rig.turn("user", &exec("cat deps/run")).await;
    assert_eq!(last_output(&rig, "user").await, first);
    assert_eq!(plugin.calls("remove_snapshot"), 0);

    plugin.spoil("remove_snapshot", Mishap::Crash, 1);
    destroy_box_of(&rig, "user").await;
    snapshots_become(&rig, &["ready"]).await;
    assert_eq!(plugin.snapshots().len(), 1);
}

#[tokio::test]
async fn a_snapshot_whose_answer_is_lost_fails_no_session_and_is_removed() {
    let rig = Rig::new().await;
    let plugin = cloud(&rig, INSTALL).await;
    plugin.spoil("snapshot", Mishap::LoseReply, 1);
    rig.serve().await;
    mark(&rig, "s", &project(&rig, "app"), "cloud").await;
    has(&notices(&rig, "s").await, "its result was not kept");
    snapshots_become(&rig, &[]).await;
    assert!(plugin.snapshots().is_empty());
}

/// Has the Gateway kill itself at a failpoint while `cause` runs, and starts it again.
async fn crash_at(rig: &Rig, failpoint: &str, cause: &[&str]) {
    rig.scratch
        .write(&rig.home().join("failpoints").join(failpoint), "");
    let _causing = rig.spawn(cause);
    rig.gateway().wait().await;
    rig.serve().await;
}

#[tokio::test]
async fn a_crash_at_any_step_leaves_one_whole_snapshot_and_after_its_drop_none() {
    let rig = Rig::new().await;
    let plugin = cloud(&rig, "mkdir -p deps; echo ran >> deps/runs").await;
    rig.scratch.make_dir(&rig.home().join("failpoints"));
    rig.serve().await;
    let project = project(&rig, "app");
    let prompt = exec("cat deps/runs");

    let crashes = [
        (
            "snapshot.add.after",
            "snapshot.choose.after",
            "snapshot.drop.after",
        ),
        (
            "provider.snapshot.after",
            "environment.leased.before",
            "provider.remove_snapshot.after",
        ),
    ];
    for (number, (taking, using, dropping)) in crashes.into_iter().enumerate() {
        let sessions = [format!("taking-{number}"), format!("using-{number}")];
        for (session, failpoint) in sessions.iter().zip([taking, using]) {
            let dir = project.dir();
            let run = [
                "run", "--detach", "--name", session, "--on", "cloud", "--dir", dir, &prompt,
            ];
            crash_at(&rig, failpoint, &run).await;
            rig.completed(session).await;
            assert_eq!(last_output(&rig, session).await, "ran", "{failpoint}");
        }
        has(&notices(&rig, &sessions[1]).await, "Set-up did not run");
        let ids = snapshots_become(&rig, &["ready"]).await;

        destroy_box_of(&rig, &sessions[1]).await;
        crash_at(&rig, dropping, &["env", "drop-snapshot", &ids[0]]).await;
        snapshots_become(&rig, &[]).await;
        assert!(plugin.snapshots().is_empty(), "{dropping}");
    }
    rig.verify().await;
}
