//! Sessions on boxes whose provider forgets, refuses or expires them.

use std::time::Duration;

use outrigger_tests::{
    model::{Step, script},
    plugin::{Mishap, Plugin},
    rig::{Rig, until},
};

use super::{every_box_is_destroyed, placement, texts};

async fn cloud(config: &str) -> (Rig, Plugin) {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    rig.configure(config);
    rig.serve().await;
    (rig, plugin)
}

#[tokio::test]
async fn a_lease_that_the_provider_forgets_counts_as_destroyed_and_the_session_goes_on() {
    let (rig, plugin) = cloud("").await;
    rig.run(
        "s",
        &rig.git_project("app"),
        "cloud",
        &script([Step::exec("echo kept > work"), Step::say("ok")]),
    )
    .await;
    plugin.forget(&plugin.leases()[0]).await;
    let view = rig
        .wait_for("s", "the box is found gone", |view| {
            view.status == "reclaimed"
        })
        .await;
    assert!(
        placement(&view)
            .lost
            .contains("holds all that its turns changed"),
        "{view:?}"
    );
    rig.turn("s", &script([Step::exec("cat work"), Step::say("ok")]))
        .await;
    assert_eq!(rig.tool_results("s").await[1].text.trim(), "kept");
    assert_eq!((plugin.made().len(), plugin.leases().len()), (2, 1));
    rig.verify().await;
}

#[tokio::test]
async fn a_failed_placement_leads_to_a_new_box_or_to_local() {
    let (rig, plugin) = cloud("").await;
    let project = rig.git_project("app");
    for (name, way_out) in [
        ("again", vec!["send", "again", "go on"]),
        ("home", vec!["move", "home", "--to", "local"]),
    ] {
        plugin.spoil("provision", Mishap::Refuse, 1);
        rig.create(name, &project, "cloud", "first").await;
        let view = rig.settled(name).await;
        assert_eq!(
            (view.status.as_str(), view.last_outcome.as_str()),
            ("failed", "failed")
        );
        rig.cli(way_out).await.ok();
        rig.turn(name, "second").await;
        assert!(
            texts(&rig, name, "user").await.starts_with("first\n"),
            "the first message was lost"
        );
    }
    rig.verify().await;
}

#[tokio::test]
async fn a_failed_renewal_warns_and_checkpoints_in_the_middle_of_a_turn() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    plugin.lapse_after(Duration::from_secs(20));
    rig.serve().await;
    rig.create(
        "s",
        &rig.git_project("app"),
        "cloud",
        &script([Step::exec("touch work"), Step::say("ok").gate("g")]),
    )
    .await;
    rig.model.reached("g").await;
    plugin.spoil("renew", Mishap::Crash, 1);
    let anchor = rig.anchor("s").await;
    until("the work is collected", || anchor.has("work")).await;
    assert!(
        texts(&rig, "s", "notice")
            .await
            .contains("could not be renewed")
    );
    rig.model.open_gate("g");
    rig.completed("s").await;
    assert_eq!(plugin.made().len(), 1);
    rig.verify().await;
}

async fn work_outlives_a_hard_expiry(new_box_comes_in_time: bool) {
    // A stalled request may be given up, and then make a box that only the sweep finds.
    let (rig, plugin) = cloud("timing.sweep_interval = '500ms'").await;
    plugin.answer_with("renew_every_ms", 300.into());
    let steps = [
        Step::exec("echo one >> work"),
        Step::exec("echo two >> work").gate("g"),
        Step::say("ok"),
    ];
    rig.create("s", &rig.git_project("app"), "cloud", &script(steps))
        .await;
    rig.model.reached("g").await;
    if !new_box_comes_in_time {
        plugin.spoil("provision", Mishap::Stall, usize::MAX);
    }
    let first = plugin.made().remove(0);
    plugin.announce_expiry(&first, Duration::from_secs(5));
    until("the first box is given up", || {
        !plugin.leases().contains(&first)
    })
    .await;
    plugin.heal();
    rig.model.open_gate("g");
    let view = rig.completed("s").await;
    assert_eq!(
        (
            rig.anchor("s").await.read("work"),
            placement(&view).lost.as_str()
        ),
        ("one\ntwo\n".into(), "")
    );
    // On a slow machine, even a new box that nothing stalls can be too late.
    let notices = texts(&rig, "s", "notice").await;
    let moved = new_box_comes_in_time && notices.contains("moved to a box");
    assert!(
        moved || notices.contains("The box was released"),
        "{notices}"
    );
    rig.cli(["env", "destroy", "--all"]).await.ok();
    every_box_is_destroyed(&rig).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_working_session_leaves_its_box_before_a_hard_expiry() {
    work_outlives_a_hard_expiry(true).await;
}

#[tokio::test]
async fn work_is_collected_before_a_hard_expiry_even_if_no_new_box_comes() {
    work_outlives_a_hard_expiry(false).await;
}

/// A week to scale: each day's work outlasts the idle stop and the renewal interval.
#[tokio::test]
async fn seven_days_of_work_and_sleep_renew_wake_and_never_lose_a_working_box() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    plugin.lapse_after(Duration::from_secs(15));
    rig.configure("profiles.cloud.idle_stop = '50ms'");
    rig.serve().await;
    let project = rig.git_project("app");
    for day in 1..=7 {
        let gate = format!("evening {day}");
        let prompt = script([
            Step::exec(format!("echo {day} >> days")),
            Step::say("good night").gate(&gate),
        ]);
        if day == 1 {
            rig.create("s", &project, "cloud", &prompt).await
        } else {
            rig.send("s", &prompt).await
        };
        rig.model.reached(&gate).await;
        let renewals = plugin.calls("renew");
        until("the lease is renewed", || plugin.calls("renew") > renewals).await;
        rig.model.open_gate(&gate);
        rig.completed("s").await;
        until("the night costs nothing", || plugin.leases().is_empty()).await;
        assert_eq!(
            plugin.made().len(),
            day,
            "a box was replaced while it worked"
        );
    }
    assert_eq!(rig.anchor("s").await.read("days"), "1\n2\n3\n4\n5\n6\n7\n");
    rig.verify().await;
}
