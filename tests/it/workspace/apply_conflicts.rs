//! Every conflict in an apply has a way out, and a rename is no conflict.

use gateway_domain::advice::{Advice, Problem};
use outrigger_protocol::control::{ApplyRequest, ApplyResponse};

use super::anchor_rig::{RoundTrip, Told};

const NUMBERS: &str = "seq 30 > n; git add n; git commit -qm N";

async fn apply(trip: &RoundTrip, request: ApplyRequest) -> ApplyResponse {
    trip.gateway_side.anchor.apply(&request).await.unwrap()
}

fn undo() -> ApplyRequest {
    ApplyRequest {
        undo: true,
        ..Default::default()
    }
}

fn conflicts(response: &ApplyResponse) -> Vec<&str> {
    response
        .conflicts
        .iter()
        .map(|problem| problem.path.as_str())
        .collect()
}

#[tokio::test]
async fn a_conflict_merged_by_hand_is_settled_and_an_edit_elsewhere_settles_nothing() {
    let trip = RoundTrip::git(NUMBERS).await;
    trip.turn("sed -i 's/^5$/theirs/; s/^25$/also theirs/' n; echo new > new")
        .await;
    trip.project.sh("sed -i 's/^5$/mine/' n");
    assert_eq!(conflicts(&trip.gateway_side.apply(false).await), ["n"]);
    trip.project.sh("sed -i 's/^15$/unrelated/' n");
    assert_eq!(conflicts(&trip.gateway_side.apply(false).await), ["n"]);

    trip.project.sh("sed -i 's/^mine$/mine and theirs/' n");
    trip.turn("sed -i 's/^20$/later/' n").await;
    let response = trip.gateway_side.apply(false).await;
    assert!(response.applied, "{response:?}");
    assert_eq!(response.settled, ["n"]);
    assert_eq!(
        trip.project.sh("grep '[a-z]' n new -h"),
        "mine and theirs\nunrelated\nlater\nalso theirs\nnew\n"
    );
    trip.project.sh(&format!(
        "cmp {}/declined/n {}/n",
        response.kept,
        trip.box_side.dir()
    ));
    assert_eq!(trip.gateway_side.apply(false).await.changed, [""; 0]);
    assert_eq!(trip.gateway_side.anchor.unkept_work().await.unwrap(), None);
}

#[tokio::test]
async fn markers_apply_the_rest_and_what_cannot_be_marked_stays_unapplied() {
    let trip = RoundTrip::git("seq 9 > n; printf '\\0a' > binary; echo x > swapped").await;
    trip.turn(
        "sed -i s/5/theirs/ n; printf '\\0b' > binary; echo new > new; rm swapped; \
        mkdir swapped; echo y > swapped/y",
    )
    .await;
    trip.project
        .sh("sed -i s/5/mine/ n; printf '\\0c' > binary; echo mine > swapped");
    let markers = || ApplyRequest {
        markers: true,
        ..Default::default()
    };
    let response = apply(&trip, markers()).await;
    assert_eq!(response.changed, ["n", "new"]);
    assert_eq!(response.marked, ["n"]);
    assert_eq!(conflicts(&response), ["binary", "swapped", "swapped/y"]);
    assert!(
        trip.project
            .read("n")
            .contains("4\n<<<<<<< yours\nmine\n=======\ntheirs\n>>>>>>> session s\n6\n")
    );
    assert!(
        trip.gateway_side
            .anchor
            .unkept_work()
            .await
            .unwrap()
            .is_some()
    );

    let again = apply(&trip, markers()).await;
    assert_eq!(again.changed, [""; 0], "markers are not put into markers");
    assert_eq!(again.conflicts, response.conflicts);
    let settled = apply(
        &trip,
        ApplyRequest {
            keep_mine: vec!["binary".into(), "swapped".into()],
            ..markers()
        },
    )
    .await;
    assert_eq!(settled.settled, ["binary", "swapped", "swapped/y"]);
    assert_eq!(trip.project.sh("cat binary swapped"), "\0cmine\n");
    assert_eq!(trip.gateway_side.anchor.unkept_work().await.unwrap(), None);
}

#[tokio::test]
async fn the_sessions_rename_merges_with_the_users_edit_and_is_undone_with_it() {
    let trip = RoundTrip::git(NUMBERS).await;
    trip.turn("mkdir moved; mv n moved/m; sed -i 's/^1$/theirs/' moved/m")
        .await;
    trip.project.sh("sed -i 's/^30$/mine/' n");
    assert_eq!(
        trip.gateway_side.apply(false).await.changed,
        ["moved/m", "n"]
    );
    assert_eq!(
        trip.project.sh("test ! -e n; grep '[a-z]' moved/m"),
        "theirs\nmine\n"
    );

    trip.project.sh("sed -i 's/^15$/later/' moved/m");
    assert!(
        apply(
            &trip,
            ApplyRequest {
                undo: true,
                ..Default::default()
            }
        )
        .await
        .applied
    );
    assert_eq!(
        trip.project.sh("test ! -e moved; grep '[a-z]' n"),
        "later\nmine\n"
    );
}

#[tokio::test]
async fn the_users_rename_merges_with_each_later_edit_of_the_sessions() {
    for trip in [
        RoundTrip::git(NUMBERS).await,
        RoundTrip::plain("seq 30 > n").await,
    ] {
        trip.project
            .sh("mv n src/m; sed -i 's/^30$/mine/' src/m; seq 100 120 > unrelated");
        for number in [1, 10] {
            trip.turn(&format!("sed -i 's/^{number}$/theirs/' n")).await;
            assert_eq!(trip.gateway_side.apply(false).await.changed, ["src/m"]);
        }
        assert_eq!(
            trip.project.sh("test ! -e n; grep '[a-z]' src/m"),
            "theirs\ntheirs\nmine\n"
        );
    }
}

#[tokio::test]
async fn a_rename_whose_lines_conflict_moves_nothing() {
    let trip = RoundTrip::git(NUMBERS).await;
    trip.turn("mv n m; sed -i 's/^1$/theirs/' m").await;
    trip.project.sh("sed -i 's/^1$/mine/' n");
    let before = trip.project.checkout();
    assert_eq!(conflicts(&trip.gateway_side.apply(false).await), ["n"]);
    assert_eq!(trip.project.checkout(), before);
    assert_eq!(
        apply(
            &trip,
            ApplyRequest {
                markers: true,
                ..Default::default()
            }
        )
        .await
        .marked,
        ["m"]
    );
    assert!(!trip.project.has("n"));
}

#[tokio::test]
async fn what_an_undo_with_markers_leaves_in_conflict_is_the_next_undos() {
    let trip = RoundTrip::git("printf '\\0start' > binary").await;
    trip.turn("echo first > first").await;
    trip.gateway_side.apply(false).await;
    trip.turn("printf '\\0session' > binary; echo second > second")
        .await;
    trip.gateway_side.apply(false).await;

    trip.project.sh("printf '\\0mine' > binary");
    let with_markers = ApplyRequest {
        markers: true,
        ..undo()
    };
    assert_eq!(conflicts(&apply(&trip, with_markers).await), ["binary"]);
    assert!(!trip.project.has("second"));

    trip.project.sh("printf '\\0session' > binary");
    assert_eq!(apply(&trip, undo()).await.changed, ["binary"]);
    assert_eq!(trip.project.read("binary"), "\0start");
    assert_eq!(apply(&trip, undo()).await.changed, ["first"]);
}

#[tokio::test]
async fn neither_a_new_line_nor_another_branch_settles_a_conflict_and_markers_are_always_written() {
    let trip = RoundTrip::git(NUMBERS).await;
    trip.turn("sed -i 's/^5$/theirs/' n").await;
    trip.project.sh("sed -i 's/^5$/mine/' n");
    assert_eq!(conflicts(&trip.gateway_side.apply(false).await), ["n"]);

    trip.project.sh("sed -i 's/^mine$/comment\\nmine/' n");
    assert_eq!(conflicts(&trip.gateway_side.apply(false).await), ["n"]);

    trip.project
        .sh("git checkout -q n; git checkout -qb other; sed -i 's/^5$/other/' n");
    assert_eq!(conflicts(&trip.gateway_side.apply(false).await), ["n"]);

    trip.project.sh("sed -i 's/^other$/edited/' n");
    let markers = ApplyRequest {
        markers: true,
        ..Default::default()
    };
    assert_eq!(apply(&trip, markers).await.marked, ["n"]);
}

#[tokio::test]
async fn a_conflict_names_the_lines_that_are_still_open_and_then_the_way_to_keep_them() {
    let trip = RoundTrip::git(NUMBERS).await;
    trip.turn("sed -i 's/^5$/theirs/; s/^25$/theirs too/' n")
        .await;
    trip.project.sh("sed -i 's/^5$/mine/; s/^25$/mine too/' n");
    let first = trip.gateway_side.apply(false).await;
    assert!(
        first.conflicts[0].reason.ends_with("at line 5, 25"),
        "{first:?}"
    );
    assert_eq!(trip.gateway_side.apply(false).await.token, first.token);

    trip.project.sh("sed -i 's/^mine$/merged/' n");
    let repeat = trip.gateway_side.apply(false).await;
    let advice = "at line 25; if you have finished merging, add --keep-mine n";
    let conflict = &repeat.conflicts[0];
    let problem = Problem {
        cause: conflict.reason.clone(),
        advice: conflict.advice.as_ref().and_then(Advice::from_proto),
    };
    assert!(problem.told().ends_with(advice), "{repeat:?}");
}

#[tokio::test]
async fn a_stash_settles_no_conflict() {
    let trip = RoundTrip::git(NUMBERS).await;
    trip.turn("sed -i 's/^5$/theirs/' n").await;
    trip.project
        .sh("sed -i 's/^5$/mine/' n; git commit -qam Mine; sed -i 's/^mine$/newer/' n");
    assert_eq!(trip.gateway_side.apply(false).await.conflicts.len(), 1);

    trip.project.sh("git stash -q");
    let repeat = trip.gateway_side.apply(false).await;
    assert!(!repeat.applied && repeat.settled.is_empty(), "{repeat:?}");
}
