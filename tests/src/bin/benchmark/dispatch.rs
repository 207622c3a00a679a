//! New boxes, checkpoints and moves, on a small repository and a large one.

use std::time::Duration;

use outrigger_tests::{
    model::{Step, now_micros, script},
    rig::Rig,
};

use crate::{
    fixtures,
    probe::{follow, millis, move_to, turn},
    report::{Report, Target, medians},
};

pub async fn measure(report: &mut Report, runs: u32) {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    rig.serve().await;
    for (files, cold_target) in [(10, 15.0), (10_000, 10.0)] {
        let project = fixtures::repository(&rig, &format!("files{files}"), files);
        let mut samples = Vec::new();
        for run in 0..runs {
            let name = format!("s{files}-{run}");
            let began = now_micros();
            let cold = millis(
                began,
                follow(&rig, rig.create(&name, &project, "sandbox", "hello").await)
                    .await
                    .active_at,
            );
            let edit = Step::exec(format!("echo edited >> {}", fixtures::path(0)));
            let saved = turn(&rig, &name, &script([edit, Step::say("done")]))
                .await
                .saved_at;
            let checkpoint = millis(
                rig.model
                    .requests()
                    .last()
                    .and_then(|last| last.answered)
                    .expect("a reply"),
                saved,
            );
            assert!(
                rig.anchor(&name)
                    .await
                    .read(fixtures::path(0))
                    .ends_with("edited\n")
            );
            let back = move_to(&rig, &name, "local").await;
            let warm = move_to(&rig, &name, "sandbox").await;
            let home = handoff(&rig, &name, "local").await;
            let away = handoff(&rig, &name, "sandbox").await;
            samples.push([cold, checkpoint, back, warm, home.max(away)]);
            rig.cli(["sessions", "delete", &name, "--discard"])
                .await
                .ok();
            project.sh("sync");
        }
        let [cold, checkpoint, back, warm, pause] = medians(&samples);
        let large = |target| if files > 10 { target } else { Target::None };
        report.row(
            &format!("dispatch_cold_{files}"),
            cold,
            "ms",
            Target::RivalOver(cold_target),
        );
        report.row(
            &format!("dispatch_warm_{files}"),
            warm,
            "ms",
            large(Target::RivalOver(50.0)),
        );
        report.row(
            &format!("checkpoint_{files}"),
            checkpoint,
            "ms",
            large(Target::RivalOver(100.0)),
        );
        report.row(
            &format!("move_back_{files}"),
            back,
            "ms",
            large(Target::RivalOver(50.0)),
        );
        report.row(
            &format!("handoff_pause_{files}"),
            pause,
            "ms",
            large(Target::Within {
                times: 2.0,
                of: checkpoint,
            }),
        );
    }
}

/// Moves a working session, and gives the longest pause between two of its steps.
async fn handoff(rig: &Rig, session: &str, to: &str) -> f64 {
    let before = rig.model.request_count();
    let step = Step::exec(format!("echo more >> {}", fixtures::path(1)))
        .saying("on")
        .slowly(Duration::from_millis(20));
    rig.send(session, &script([step.times(900)])).await;
    rig.model.wait_for_requests(before + 2).await;
    move_to(rig, session, to).await;
    rig.model
        .wait_for_requests(rig.model.request_count() + 2)
        .await;
    rig.cli(["cancel", session]).await.ok();
    rig.settled(session).await;
    let requests = rig.model.requests();
    let pauses = requests[before..]
        .windows(2)
        .filter_map(|pair| Some(millis(pair[0].answered?, pair[1].arrived)));
    pauses.fold(0.0, f64::max)
}
