//! Several clients at once on one session.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use outrigger_protocol::control::{DestroyEnvironmentRequest, SessionRef};
use outrigger_tests::{
    model::{Step, script},
    promises::Witness,
    rig::{Rig, within},
};
use tonic::Code;

use super::{every_box_is_destroyed, move_to};

/// One client's seeded requests. Gives the marks of the messages that it sent.
async fn client(witness: &Witness<'_>, seed: u64) -> Vec<String> {
    let rig = witness.rig;
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut marks = Vec::new();
    for round in 0..12 {
        // Not a wait for anything: it varies where in the others' work this request lands.
        tokio::time::sleep(Duration::from_millis(rng.u64(..400))).await;
        let result = match rng.u32(..8) {
            0..4 => {
                let mark = format!("m{seed}-{round}-");
                let tags = ["a", "b"].map(|step| format!("{mark}{step}"));
                let steps = tags.map(|tag| {
                    witness.mark_then(&tag, &format!("echo {tag} >> ran && echo {tag}"))
                });
                witness.send("s", &script(steps)).await;
                marks.push(mark);
                Ok(())
            }
            4 => within(
                "cancel",
                rig.sessions().cancel(SessionRef {
                    session: "s".into(),
                }),
            )
            .await
            .map(drop),
            5 | 6 => move_to(rig, "s", rng.choice(["local", "sandbox", "other"]).unwrap())
                .await
                .map(drop),
            _ => {
                let request = DestroyEnvironmentRequest {
                    environment: rig.boxes().await[0].id.clone(),
                    force: false,
                };
                within("destroy", rig.environments().destroy_environment(request))
                    .await
                    .map(drop)
            }
        };
        if let Err(status) = result {
            let outraced = ["another command", "was destroyed"]
                .iter()
                .any(|cause| status.message().contains(cause));
            assert_eq!(
                (status.code(), outraced),
                (Code::FailedPrecondition, true),
                "{status}"
            );
        }
    }
    marks
}

#[tokio::test]
async fn racing_sends_cancels_moves_idle_stops_and_destroys_lose_and_repeat_nothing() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    witness.add_sandbox("other");
    rig.configure("profiles.sandbox.idle_stop = '50ms'\nprofiles.other.idle_stop = '300ms'");
    rig.serve().await;
    witness
        .create(
            "s",
            &rig.git_project("app"),
            "sandbox",
            &script([Step::exec("touch ran"), Step::say("ok")]),
        )
        .await;
    rig.completed("s").await;
    let marks = join_all((1..=4).map(|seed| client(&witness, seed)))
        .await
        .concat();
    rig.settled("s").await;
    rig.cli(["move", "s", "--to", "local"]).await.ok();
    every_box_is_destroyed(&rig).await;

    let entries = rig.entries("s").await;
    for mark in marks {
        assert_eq!(
            entries
                .iter()
                .filter(|entry| entry.kind == "user" && entry.text.contains(&mark))
                .count(),
            1,
            "{mark}"
        );
    }
    let ran = rig.anchor("s").await.read("ran");
    let distinct: BTreeSet<_> = ran.lines().collect();
    assert_eq!(
        distinct.len(),
        ran.lines().count(),
        "a call ran twice:\n{ran}"
    );
    let results = rig.tool_results("s").await;
    assert_eq!(
        results.len(),
        entries.iter().map(|entry| entry.calls.len()).sum::<usize>()
    );
    for result in results
        .iter()
        .filter(|result| result.outcome == "ok" && result.text.starts_with('m'))
    {
        assert!(
            distinct.contains(result.text.lines().next().unwrap()),
            "the work of {} was lost",
            result.text
        );
    }
    assert!(
        !entries
            .iter()
            .any(|entry| entry.kind == "notice" && entry.text.contains("lost")),
        "{entries:#?}"
    );
    witness.verify().await;
}
