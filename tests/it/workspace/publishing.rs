//! `publish` pushes the session branch with the user's credentials, and opens a pull request.

use outrigger_protocol::control::{PublishRequest, Session};
use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig, until},
};
use serde_json::json;

use super::{
    anchor_rig::{RoundTrip, assert_says, noise},
    through_the_gateway::work,
};

const REMOTE: &str = "git init -q --bare ../remote; git remote add origin ../remote";
/// Notes its arguments, and answers as the real one does the first time and afterwards.
const FORGE: &str = r#"#!/bin/sh
url=https://forge.example.com/pull/7
if [ -e "$HOME/asked" ]; then echo "a pull request already exists: $url" >&2; exit 1; fi
printf '%s\n' "$PWD" "$@" > "$HOME/asked"; echo "$url"
"#;

async fn session(config: &str, setup: &str, commands: &str) -> (Rig, Project, Project) {
    let rig = Rig::new().await;
    rig.configure(config);
    let project = rig.git_project("app");
    project.sh(&format!("{REMOTE}; {setup}"));
    rig.cli([
        "run",
        "--name",
        "s",
        "--dir",
        project.dir(),
        &work(commands),
    ])
    .await
    .ok();
    let remote = rig.folder(project.path.with_file_name("remote"));
    (rig, project, remote)
}

#[tokio::test]
async fn a_refused_push_shows_its_cause_and_a_retry_needs_no_box_and_no_model() {
    let hook = "printf '#!/bin/sh\\nrm $0; echo closed for lunch >&2; \
        exit 1\\n' > ../remote/hooks/pre-receive; chmod +x ../remote/hooks/*
        git tag -am Private v1; git config push.followTags true; git branch private";
    let (rig, project, remote) = session(
        "publish.forge = 'gh'",
        hook,
        "echo a > a; git add a; git commit -qm 'Add $(a)'; echo b > b",
    )
    .await;
    rig.scratch.program("gh", FORGE);
    let requests = rig.model.requests().len();
    let before = project.checkout();
    rig.cli(["publish", "s"])
        .await
        .fails_with(&["closed for lunch", "safe on the Gateway"]);
    for _ in 0..2 {
        assert_says(
            [rig.cli(["publish", "s", "--json"]).await.ok()],
            &["https://forge.example.com/pull/7", "left out: b"],
        );
    }
    assert_eq!(
        remote.git(["for-each-ref"]),
        project.git(["for-each-ref", "refs/heads/outrigger/s"])
    );
    let asked = format!(
        "{}\npr\ncreate\n--head\noutrigger/s\n--title\nAdd $(a)\n--body\n- Add $(a)\n\n",
        project.dir()
    );
    assert_eq!(
        (
            project.read("../asked"),
            rig.model.requests().len(),
            project.checkout()
        ),
        (asked, requests, before)
    );
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_stalled_push_holds_up_no_turn_and_records_what_it_pushed() {
    let hook = "printf '#!/bin/sh\\ntouch ~/pushing; until [ -e ~/go ]; do sleep 0.05; \
        done\\n' > ../remote/hooks/pre-receive
        chmod +x ../remote/hooks/*";
    let (rig, project, remote) = session("", hook, "git commit -q --allow-empty -m One").await;
    rig.serve().await;
    let work_meanwhile = async {
        until("the push has begun", || project.has("../pushing")).await;
        rig.cli([
            "send",
            "s",
            &work("echo a > a; git add a; git commit -qm Two"),
        ])
        .await
        .ok();
        project.sh("touch ../go");
    };
    tokio::join!(rig.cli(["publish", "s"]), work_meanwhile)
        .0
        .ok();
    assert_eq!(
        remote.git(["log", "-1", "--format=%s", "outrigger/s"]),
        "One"
    );
    rig.cli(["sessions", "delete", "s"])
        .await
        .fails_with(&["never applied or published"]);
}

#[tokio::test]
async fn the_forge_is_given_its_own_name_for_an_ssh_alias() {
    // The real client only reads the aliases. A push runs here, so no host is dialled.
    const SSH: &str = r#"#!/bin/sh
        [ "$1" != -G ] || exec /usr/bin/ssh -F "$HOME/aliases" "$@"
        for command; do :; done; cd && exec sh -c "$command""#;
    let aliases = "printf 'Host git\\nHostName ssh.github.com\\nHost work\\nHostName \
        gitlab.com\\n' > ../aliases";
    let (rig, project, _) = session("", aliases, "git commit -q --allow-empty -m One").await;
    for (program, script) in [("ssh", SSH), ("gh", FORGE), ("glab", FORGE)] {
        rig.scratch.program(program, script);
    }
    for (url, command, repository) in [
        ("git@git:remote", "pr\ncreate", "git@github.com:remote"),
        ("work:remote", "mr\ncreate", "gitlab.com:remote"),
    ] {
        project.sh(&format!("rm -f ../asked; git remote set-url origin {url}"));
        rig.cli(["publish", "s"]).await.ok();
        assert_says(
            [project.read("../asked")],
            &[command, &format!("--repo\n{repository}\n")],
        );
    }
}

#[tokio::test]
async fn signing_makes_copies_on_a_ref_of_their_own_and_later_pushes_build_on_them() {
    let setup = "ssh-keygen -qt ed25519 -N '' -f ../key; \
        echo \"* $(cat ../key.pub)\" > ../signers; touch ../asked
        git config gpg.format ssh; git config user.signingkey \"$PWD/../key\"; \
        git config gpg.ssh.allowedSignersFile \"$PWD/../signers\"";
    let commits = "for n in One Two; do echo $n > $n; git add $n; \
        git commit -qm $n -m Body --author 'Agent <agent@example.com>'; done";
    let (rig, project, remote) =
        session("publish = { sign = true, forge = 'glab' }", setup, commits).await;
    rig.scratch.program("glab", FORGE);
    let unsigned = project.git(["rev-parse", "outrigger/s"]);
    assert_says(
        [rig.cli(["publish", "s"]).await.ok()],
        &["https://forge.example.com/pull/7"],
    );
    let first = remote.git(["rev-parse", "outrigger/s"]);
    let log = |format: &str, tip: &str| {
        project.git([
            "log",
            &format!("--format={format}"),
            &format!("main..{tip}"),
        ])
    };
    assert_eq!(
        (log("%G?", &first), log("%G?", "outrigger/s")),
        ("G\nG".into(), "N\nN".into())
    );
    assert_eq!(
        log("%T %an %ae %ad %B", &first),
        log("%T %an %ae %ad %B", &unsigned)
    );
    assert_eq!(
        project.git(["rev-parse", "refs/outrigger/published/s"]),
        first
    );

    rig.cli(["send", "s", &work("git commit -q --allow-empty -m Three")])
        .await
        .ok();
    rig.cli(["publish", "s"]).await.ok();
    assert_eq!(remote.git(["rev-parse", "outrigger/s~1"]), first);
}

#[tokio::test]
async fn the_agent_publishes_only_what_the_user_has_seen_and_approved() {
    let rig = Rig::new().await;
    rig.configure("publish = { tool = true, forge = 'gh' }");
    rig.scratch.program("gh", FORGE);
    rig.serve().await;
    let project = rig.git_project("app");
    project.sh(REMOTE);
    let publish = |title| Step::tool("publish", json!({ "title": title }));
    let steps = [
        Step::exec("git commit -q --allow-empty -m One"),
        publish("First"),
        publish("Second"),
    ];
    rig.create("s", &project, "sandbox", &script(steps)).await;
    let mut shown = String::new();
    for (title, answer) in [("First", "deny"), ("Second", "approve")] {
        let asks = |view: &Session| {
            view.approval
                .as_ref()
                .is_some_and(|asked| asked.summary.ends_with(title))
        };
        shown = rig
            .wait_for("s", "approval is asked for", asks)
            .await
            .approval
            .unwrap()
            .summary;
        assert_eq!(project.git(["ls-remote", "origin"]), "");
        rig.cli([answer, "s"]).await.ok();
    }
    rig.completed("s").await;
    let results = rig.tool_results("s").await;
    let pushed = project.git(["ls-remote", "origin", "outrigger/s"]);
    assert_eq!(
        Vec::from_iter(results.iter().map(|result| &result.outcome)),
        ["ok", "denied", "ok"]
    );
    assert_says([shown], &[&pushed[..40]]);
    assert_says(
        [results[2].text.clone()],
        &[&pushed[..40], "https://forge.example.com/pull/7"],
    );
    assert_says([project.read("../asked")], &["--title\nSecond\n"]);
}

#[tokio::test]
async fn a_rewritten_branch_replaces_only_what_we_pushed() {
    let trip = RoundTrip::git(REMOTE).await;
    let remote = trip
        .anchor_rig
        .rig
        .folder(trip.project.path.with_file_name("remote"));
    let request = PublishRequest {
        drop_commits: true,
        ..Default::default()
    };
    let publish = || trip.gateway_side.anchor.publish(&request, None);
    trip.turn("echo a > a; git add a; git commit -qm One").await;
    assert_says(publish().await.unwrap().notes, &["publish.forge"]);
    assert_eq!(trip.gateway_side.anchor.unkept_work().await.unwrap(), None);
    trip.turn("git commit -q --amend -m Amended").await;
    assert_eq!(
        publish().await.unwrap().commit,
        remote.git(["rev-parse", "outrigger/s"])
    );
    remote.sh(
        "git update-ref refs/heads/outrigger/s $(git commit-tree -p outrigger/s -m \
        Theirs outrigger/s^{tree})",
    );
    trip.turn("git commit -q --amend -m Again").await;
    assert!(publish().await.is_err());
    assert_eq!(
        remote.git(["log", "-1", "--format=%s", "outrigger/s"]),
        "Theirs"
    );
    remote.sh("git update-ref -d refs/heads/outrigger/s");
    assert_eq!(
        publish().await.unwrap().commit,
        remote.git(["rev-parse", "outrigger/s"])
    );
}

#[tokio::test]
async fn staged_deletions_and_mode_changes_are_not_taken_for_published() {
    let trip = RoundTrip::git(REMOTE).await;
    trip.turn("git commit -q --allow-empty -m One; git rm -q README.md; chmod +x src/lib.txt")
        .await;
    let published = trip
        .gateway_side
        .anchor
        .publish(&PublishRequest::default(), None)
        .await
        .unwrap();
    assert_says(published.notes, &["left out: README.md, src/lib.txt"]);
    assert!(
        trip.gateway_side
            .anchor
            .unkept_work()
            .await
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
async fn lfs_objects_are_pushed_with_their_commits() {
    let setup = "git init -q --bare ../remote; \
        git remote add origin \"file://$PWD/../remote\"; git lfs install --local; \
        git lfs track '*.bin'
        git add -A; git commit -qm Track";
    let trip = RoundTrip::git(setup).await;
    trip.box_side.write("new.bin", noise(100_000, 1));
    trip.turn("git add -A; git commit -qm Model").await;
    let published = trip
        .gateway_side
        .anchor
        .publish(
            &PublishRequest {
                no_pull_request: true,
                ..Default::default()
            },
            None,
        )
        .await;
    assert_eq!(published.unwrap().notes, [""; 0]);
    trip.project.sh(&format!(
        "cmp {}/new.bin ../remote/lfs/objects/*/*/*",
        trip.box_side.dir()
    ));
}

#[tokio::test]
async fn what_cannot_be_published_says_why_and_pushes_nothing() {
    let refused = async |trip: &RoundTrip, remote: &str, words: &[&str]| {
        let request = PublishRequest {
            remote: remote.into(),
            ..Default::default()
        };
        let error = trip
            .gateway_side
            .anchor
            .publish(&request, None)
            .await
            .unwrap_err();
        assert!(error.is_bad_request());
        assert_says([error], words);
    };
    refused(
        &RoundTrip::plain("").await,
        "",
        &["not a git repository", "apply"],
    )
    .await;
    let trip = RoundTrip::git("").await;
    refused(&trip, "", &["no commits"]).await;
    let approved = trip
        .turn("git commit -q --allow-empty -m One")
        .await
        .checkpoint
        .head;
    refused(&trip, "", &["--remote"]).await;
    let alias = "git remote add web forge://me:token@example.com/r; \
        git config url.../remote.insteadOf forge://me:token@example.com/r";
    trip.project.sh(&format!("{REMOTE}; {alias}"));
    refused(&trip, "nope", &["origin, web"]).await;
    refused(&trip, "--receive-pack=/bin/true", &["not a remote"]).await;
    let request = PublishRequest {
        remote: "forge://me:token@example.com/r".into(),
        ..Default::default()
    };
    let shown = trip
        .gateway_side
        .anchor
        .publish(
            &PublishRequest {
                dry_run: true,
                ..request.clone()
            },
            None,
        )
        .await
        .unwrap();
    assert_eq!(
        [shown.commit, shown.branch, shown.remote],
        [&approved, "outrigger/s", "forge://example.com/r"]
    );
    trip.turn("git commit -q --allow-empty -m Two").await;
    let request = PublishRequest {
        token: shown.plan.unwrap().token,
        ..request
    };
    assert_says(
        [trip
            .gateway_side
            .anchor
            .publish(&request, None)
            .await
            .unwrap_err()
            .to_string()],
        &["has changed since"],
    );
    assert_eq!(trip.project.git(["ls-remote", "origin"]), "");
}
