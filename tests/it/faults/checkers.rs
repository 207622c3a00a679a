//! Each checker passes on a real run, and fails on that run's evidence once it is tampered with.

use std::future::ready;

use outrigger_tests::{
    faults::environment_of,
    model::{Fault, Step, script},
    plugin::Mishap,
    promises::{Evidence, PROMISES, Witness},
    rig::{FORGE_TOKEN, MODEL_KEY, Rig, until},
};

use super::tampering::BREAKS;

/// The evidence of a run that gives every checker something to judge.
async fn honest_evidence() -> Evidence {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    let project = rig.git_project("app");
    witness.stock(&project, 1);
    witness.watch_set_up(&["sandbox"], &project);
    let origin = rig.origin_of(&project);
    rig.serve().await;
    let steps = [
        witness.mark("a").saying("First this. "),
        witness.commit("b"),
        witness.rework("c"),
        Step::say("Done."),
    ];
    witness
        .create("s", &project, "sandbox", &script(steps))
        .await;
    rig.completed("s").await;

    witness.be_greedy("s", "kill -KILL $PPID", &[]).await;

    let more_work = async {
        witness
            .send_from_a_script("s", &script([witness.mark("d")]))
            .await
            .ok()
    };
    let applied = witness.apply("s", &project, more_work).await.unwrap();
    witness.undo(applied).await;
    witness.publish("s", &origin, ready(())).await.unwrap();
    let failing = script([Step::say("never").fail(Fault::Status(400), 1)]);
    witness
        .send_from_a_script("s", &failing)
        .await
        .fails_with(&[]);
    witness.restore_and_return("s").await;
    witness.try_to_delete("s").await;
    until("the model call's span is exported", || {
        witness.traces().contains("chat coder")
    })
    .await;
    witness.verify().await
}

#[tokio::test]
async fn every_checker_can_fail() {
    let honest = honest_evidence().await;
    assert_eq!(honest.ran(), ["a", "b", "c", "d"]);
    assert!(
        honest.applies[0].written_unconfirmed.is_some(),
        "the apply did not ask again after more work"
    );

    for (promise, says, tamper) in BREAKS {
        let mut evidence = honest.clone();
        tamper(&mut evidence);
        let (_, check) = PROMISES.iter().find(|(name, _)| name == promise).unwrap();
        let verdict = check(&evidence).map_err(|why| format!("{why:#}"));
        assert!(
            verdict.as_ref().is_err_and(|why| why.contains(says)),
            "{promise}, {says}: {verdict:?}"
        );
    }
    assert!(
        PROMISES
            .iter()
            .all(|(promise, _)| BREAKS.iter().any(|(broken, ..)| broken == promise))
    );
    for place in [
        "environ",
        "workspace/README.md",
        "tools",
        "log",
        "a trace",
        "transcript",
    ] {
        let searched = honest
            .exposed
            .iter()
            .any(|(name, content)| name.contains(place) && !content.is_empty());
        assert!(searched, "no secret was looked for in {place}");
    }
}

#[tokio::test]
async fn real_damage_shows_in_the_evidence() {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    rig.serve().await;
    let project = rig.git_project("app");
    let leak = Step::exec(format!("echo {MODEL_KEY} >key.txt"));
    let steps = [
        witness.mark("a"),
        witness.mark("a"),
        witness.mark_then("b", "sed -i /b/d marks.txt"),
        leak,
    ];
    witness
        .create("s", &project, "sandbox", &script(steps))
        .await;
    witness.completed("s").await;
    project.write("README.md", "edited");
    rig.scratch.make_dir(&rig.home().join("boxes/forgotten"));

    let broken = witness.gather().await.broken();
    let names: Vec<_> = broken
        .iter()
        .map(|why| why.split(':').next().unwrap())
        .collect();
    let expected = "transcript_is_whole nothing_runs_twice work_is_kept checkout_is_yours no_lease_leaks secrets_stay_home \
         reports_are_true";
    assert_eq!(names.join(" "), expected, "{broken:?}");
}

#[tokio::test]
async fn a_box_is_searched_before_it_goes() {
    let rig = Rig::serving().await;
    // The token is put together on the box, so that no transcript holds it.
    let (start, end) = FORGE_TOKEN.split_at(8);
    let leak = Step::exec(format!("printf %s {start} {end} >~/leak"));
    let view = rig
        .run("s", &rig.git_project("app"), "sandbox", &script([leak]))
        .await;
    rig.cli(["env", "destroy", environment_of(&view)])
        .await
        .ok();

    let evidence = Witness::late(&rig).gather().await;
    let broken = evidence.broken();
    assert!(
        broken.len() == 1 && broken[0].contains("home/leak holds the forge token"),
        "{broken:?}"
    );
    assert!(
        evidence.secrets.values().any(|kind| kind.contains("seed")),
        "its seed was not read in time"
    );
}

#[tokio::test]
async fn an_orphan_is_seen_to_be_retried_and_hides_no_other_leak() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    rig.serve().await;
    let view = rig
        .run("s", &rig.git_project("app"), "cloud", &script([]))
        .await;
    plugin.spoil("destroy", Mishap::Refuse, usize::MAX);
    rig.cli(["env", "destroy", environment_of(&view)]).await;

    let mut evidence = rig.verify().await;
    assert_eq!(
        (evidence.boxes[0].state.as_str(), evidence.leases.len()),
        ("orphaned", 1)
    );
    assert!(rig.lookout.retries(environment_of(&view)) > 0);
    evidence.leftovers = rig.scratch.processes();
    assert!(evidence.broken()[0].contains("outlived their boxes"));
}
