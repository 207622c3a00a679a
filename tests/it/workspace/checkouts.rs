//! Every kind of checkout that git makes arrives as it is, and the agent's commit comes back to it.

use std::fs;

use gateway_config::workspace::SyncRules;
use outrigger_tests::rig::{Project, tree};

use super::anchor_rig::{AnchorRig, RoundTrip, Told, assert_says, noise, status};

const TWO_SIDES: &str =
    "git checkout -qb side; echo side > README.md; echo s > s; git add s; git commit -qam Side
    git checkout -q main; echo main > README.md; git commit -qam Main";
const THIRTY: &str =
    "for i in $(seq 30); do echo $i > n; git add n; git commit -qm \"Step $i\"; done";

/// Runs the script in a fresh project, starts from the folder `dir` beside it, and lets the agent
/// commit.
async fn check(script: &str, dir: &str) -> RoundTrip {
    let anchor_rig = AnchorRig::new().await;
    anchor_rig.git(script);
    let project = anchor_rig
        .rig
        .folder(anchor_rig.rig.scratch.user_home().join(dir));
    let expected = status(&project);
    let before = project.checkout();
    let trip = anchor_rig.trip(project).await;
    for copy in [&trip.gateway_side.files, &*trip.box_side] {
        assert_eq!(
            (tree(&copy.path), status(copy)),
            (tree(&trip.project.path), expected.clone())
        );
        assert_eq!(copy.git(["branch", "--show-current"]), "outrigger/s");
        copy.git(["fsck", "--strict", "--no-dangling"]);
    }
    let collected = trip
        .turn("echo work > work.txt; git add -A; git commit -qm Work")
        .await;
    assert_eq!(collected.notices, []);
    assert_eq!(
        (
            status(&trip.gateway_side.files),
            head(&trip.gateway_side.files)
        ),
        (status(&trip.box_side), head(&trip.box_side))
    );
    assert_eq!(
        trip.project.git(["rev-parse", "outrigger/s"]),
        head(&trip.box_side)
    );
    trip.project.git(["fsck", "--no-dangling"]);
    assert_eq!(trip.project.checkout(), before);
    trip
}

fn head(project: &Project) -> String {
    project.git(["rev-parse", "HEAD"])
}

#[tokio::test]
async fn staged_unstaged_and_untracked_work_arrives_as_it_is() {
    let script = "echo staged > README.md; echo new > new; echo gone > gone; git add -A; \
        echo unstaged >> README.md; rm gone
        git mv src/lib.txt src/moved.txt; chmod +x new; echo u > untracked; echo i > intended; \
        git add -N intended";
    check(script, "app").await;
}

#[tokio::test]
async fn a_detached_head_works() {
    check(
        "echo 2 > n; git add n; git commit -qm Two; git checkout -q --detach HEAD~1",
        "app",
    )
    .await;
}

#[tokio::test]
async fn on_an_unborn_branch_the_agent_makes_the_first_commit() {
    let trip = check(
        "git init -q ../new; cd ../new; echo a > untracked; echo b > staged; git add staged",
        "new",
    )
    .await;
    assert_eq!(
        trip.gateway_side
            .anchor
            .changes()
            .await
            .unwrap()
            .commits
            .len(),
        1
    );
    check("git init -q ../new", "new").await;
}

#[tokio::test]
async fn a_box_gets_recent_history_and_the_anchor_borrows_nothing() {
    let trip = check(THIRTY, "app").await;
    assert_eq!(trip.box_side.git(["rev-list", "--count", "HEAD"]), "21");
    fs::remove_dir_all(&trip.project.path).unwrap();
    trip.gateway_side.files.git(["fsck", "--strict"]);
    assert_says(
        trip.turn("git commit -q --allow-empty -m More")
            .await
            .notices,
        &["outrigger/s was not updated"],
    );
    let other = trip.anchor_rig.box_side("other").await;
    trip.gateway_side.send(&other).await;
    assert_eq!(
        (tree(&other.path), head(&other)),
        (tree(&trip.box_side.path), head(&trip.box_side))
    );
}

#[tokio::test]
async fn shallow_shared_and_partial_clones_work() {
    let steps = "for i in 1 2 3 4; do echo $i > src/n; git add -A; git commit -qm $i; done; \
        git config uploadpack.allowFilter true";
    for options in ["--depth 2", "--shared", "--filter=blob:none --sparse"] {
        let source = if options == "--shared" {
            "."
        } else {
            "\"file://$PWD\""
        };
        check(
            &format!("{steps}; git clone -q {options} {source} ../clone"),
            "clone",
        )
        .await;
    }
}

#[tokio::test]
async fn a_linked_worktree_works() {
    check(
        "git worktree add -q ../linked -b other; echo x > ../linked/x; git -C ../linked add x",
        "linked",
    )
    .await;
}

#[tokio::test]
async fn a_merge_with_conflicts_can_be_finished_on_the_box() {
    let trip = check(&format!("{TWO_SIDES}; ! git merge -q side"), "app").await;
    assert_eq!(
        trip.gateway_side.files.git(["log", "-1", "--format=%P"]),
        trip.project
            .git(["rev-parse", "main", "side"])
            .replace('\n', " ")
    );
}

#[tokio::test]
async fn a_stopped_rebase_or_cherry_pick_keeps_its_conflicts() {
    check(&format!("{TWO_SIDES}; ! git rebase -q side"), "app").await;
    check(&format!("{TWO_SIDES}; ! git cherry-pick side"), "app").await;
}

#[tokio::test]
async fn every_index_format_works() {
    let setups = [
        "git update-index --index-version 4 --split-index; echo x >> README.md; git add -A",
        "git sparse-checkout set --sparse-index docs",
        "git update-index --assume-unchanged README.md; \
        git update-index --skip-worktree src/lib.txt; echo x | tee README.md > src/lib.txt",
    ];
    for setup in setups {
        let trip = check(setup, "app").await;
        assert_eq!(
            trip.box_side.git(["show", "HEAD:src/lib.txt"]),
            "one\ntwo\nthree"
        );
    }
}

#[tokio::test]
async fn a_sha256_repository_works() {
    let trip = check(
        "git init -q --object-format=sha256 ../new; cd ../new; echo a > a; git add a; \
        git commit -qm A",
        "new",
    )
    .await;
    assert_says(
        [String::from_utf8(trip.gateway_side.diff(&[], false).await).unwrap()],
        &["+work"],
    );
}

#[tokio::test]
async fn line_endings_stay_as_they_are_on_disk_and_in_commits() {
    let script = "git config core.autocrlf true; git config core.filemode false; rm README.md; \
        git checkout -q .; chmod +x src/lib.txt";
    let trip = check(script, "app").await;
    assert_eq!(trip.box_side.read("README.md"), "hello\r\n");
    trip.turn(r"printf 'more\r\n' >> README.md; git commit -qam More")
        .await;
    assert_eq!(
        trip.project.git(["show", "outrigger/s:README.md"]),
        "hello\nmore"
    );
}

#[tokio::test]
async fn the_box_needs_to_read_no_file_to_know_that_it_is_clean() {
    let trip = RoundTrip::git("").await;
    // Plumbing does not refresh the index, so it lists every file whose cached times do not match.
    assert_eq!(
        (
            trip.box_side.git(["diff-files", "--name-only"]),
            trip.gateway_side.files.git(["diff-files", "--name-only"])
        ),
        Default::default()
    );
}

#[tokio::test]
async fn remotes_hooks_and_settings_stay_home_but_the_identity_travels() {
    let script = "git remote add origin https://me:token@example.com/r; \
        git config credential.helper store; git tag v1
        git config user.name 'A \"B\" \\ C'; echo 'echo hooked' > .git/hooks/pre-commit";
    let trip = check(script, "app").await;
    assert_eq!(
        trip.box_side
            .sh("grep -rlE 'token|credential|hooked' .git || :; git tag"),
        ""
    );
    assert_eq!(
        trip.box_side.git(["log", "-1", "--format=%an"]),
        "A \"B\" \\ C"
    );
}

#[tokio::test]
async fn a_folder_below_the_root_takes_the_whole_checkout_unless_it_is_ignored() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("echo build > .gitignore; mkdir build; echo x > build/x");
    let gateway_side = anchor_rig
        .gateway_side("s", &project.path.join("src"), &SyncRules::default())
        .await;
    assert_eq!(
        (
            gateway_side.anchor.working_directory().to_str(),
            gateway_side.files.has("README.md")
        ),
        (Some("src"), true)
    );
    let gateway_side = anchor_rig
        .gateway_side("t", &project.path.join("build"), &SyncRules::default())
        .await;
    assert_eq!(
        (gateway_side.anchor.branch(), gateway_side.files.has("x")),
        (None, true)
    );
    for (dir, words) in [
        (".git", "git metadata"),
        ("missing", "--dir"),
        ("README.md", "--dir"),
    ] {
        let error = gateway_anchor::survey(&project.path.join(dir), &SyncRules::default())
            .await
            .err()
            .unwrap();
        assert!(
            error.is_bad_request() && error.told().contains(words),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_submodule_arrives_with_its_dirty_file_and_its_edits_and_commits_return() {
    let script = "git init -q ../lib; (cd ../lib; echo a > a; echo b > b; \
        echo '*.o' > .gitignore; git add -A; git commit -qm Lib)
        for name in vendor/lib unused; do git -c protocol.file.allow=always submodule add -q \
        ../lib $name; done
        git commit -qm Submodules; git submodule deinit -q unused; echo dirty > vendor/lib/a; \
        rm -rf ../lib";
    let trip = check(script, "app").await;
    let gitlink = trip.project.git(["rev-parse", "HEAD:vendor/lib"]);
    trip.turn(
        "echo edited > vendor/lib/b; echo junk > vendor/lib/x.o; git add -A; \
        git commit -q --allow-empty -m Edit",
    )
    .await;
    assert_eq!(
        trip.gateway_side
            .files
            .git(["rev-parse", "HEAD:vendor/lib"]),
        gitlink
    );
    assert_eq!(
        trip.gateway_side.files.sh("cd vendor/lib; cat a b; ls"),
        "dirty\nedited\na\nb\n"
    );

    trip.turn("git -C vendor/lib commit -qam Inside; git commit -qam Bump")
        .await;
    let inside = trip.box_side.git(["rev-parse", "HEAD:vendor/lib"]);
    assert_eq!(
        trip.project
            .git(["-C", "vendor/lib", "rev-parse", "outrigger/s"]),
        inside
    );
    assert_eq!(status(&trip.gateway_side.files), "");
    assert!(trip.gateway_side.apply(false).await.applied);
    assert_eq!(trip.project.read("vendor/lib/b"), "edited\n");
    trip.turn("rm -rf vendor; git add -A; git commit -qm Drop")
        .await;
    assert!(!trip.gateway_side.files.has("vendor"));
}

#[tokio::test]
async fn lfs_files_travel_as_real_bytes_and_are_committed_as_pointers() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("git lfs install --local; git lfs track '*.bin'");
    project.write("model.bin", noise(5 << 20, 1));
    project.commit("Model");
    // The box has no git-lfs to call on.
    let broken = anchor_rig
        .rig
        .scratch
        .program("git-lfs", "#!/bin/sh\nexit 127\n");
    let trip = anchor_rig.trip(project).await;
    assert_eq!(
        (
            fs::read(trip.box_side.path.join("model.bin")).unwrap() == noise(5 << 20, 1),
            status(&trip.box_side)
        ),
        (true, String::new())
    );
    trip.box_side
        .sh("echo oops > model.bin; git checkout -q model.bin");
    let collected = trip
        .turn(
            "echo one >> model.bin; git commit -qam One; echo two >> model.bin; \
        git commit -qam Two",
        )
        .await;
    assert!(collected.bytes < 3 << 20, "{collected:?}");
    fs::remove_file(broken).unwrap();

    for commit in ["outrigger/s~1", "outrigger/s"] {
        assert_says(
            [trip.project.git(["show", &format!("{commit}:model.bin")])],
            &["oid sha256:"],
        );
        trip.project.git(["lfs", "fsck", commit]);
    }
    assert!(trip.gateway_side.apply(false).await.applied);
    assert_eq!(
        fs::read(trip.project.path.join("model.bin")).unwrap(),
        [noise(5 << 20, 1), b"one\ntwo\n".into()].concat()
    );
    trip.project.git(["add", "-A"]);
    assert_eq!(
        trip.project.git(["write-tree"]),
        trip.project.git(["rev-parse", "outrigger/s^{tree}"])
    );
}

#[tokio::test]
async fn another_filter_is_named_and_its_files_read_as_unchanged() {
    let script = "git config filter.rot.clean 'tr a-z n-za-m'; \
        git config filter.rot.smudge 'tr a-z n-za-m'
        echo '*.enc filter=rot' > .gitattributes; echo plain > a.enc; \
        touch -d '1 minute ago' a.enc; git add -A; git commit -qm Enc";
    let trip = check(script, "app").await;
    assert_says(&trip.gateway_side.notices, &["filter `rot`"]);
    assert_eq!(
        (
            trip.box_side.read("a.enc"),
            trip.box_side.git(["show", "HEAD:a.enc"])
        ),
        ("plain\n".into(), "cynva".into())
    );
}
