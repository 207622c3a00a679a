//! A damaged row or a panic costs at most its own box.

use outrigger_tests::rig::{Rig, until};

use super::{leases::with_plugin, *};

/// Sets a box's stored record to the value of an SQL expression. The Gateway must be stopped.
fn set_record(rig: &Rig, id: &str, expression: &str) {
    let update = format!("UPDATE environments SET record = {expression} WHERE id = '{id}'");
    rig.scratch.run(
        rig.scratch
            .command("sqlite3")
            .arg(rig.home().join("gateway.db"))
            .arg(update),
    );
}

#[tokio::test]
async fn unreadable_records_are_shown_and_kept_until_forced_and_other_leases_go_on() {
    let (rig, plugin) = with_plugin("timing.sweep_interval = '500ms'").await;
    plugin.answer_with("renew_every_ms", 500.into());
    let healthy = create_box(&rig, "cloud").await.unwrap();
    let ended = create_box(&rig, "cloud").await.unwrap();
    destroy_box(&rig, &ended.id).await.unwrap();
    let garbled = create_box(&rig, "cloud").await.unwrap();
    run_on(
        &rig,
        "s",
        &rig.plain_project("app"),
        "sandbox",
        "echo kept > file",
    )
    .await;
    let mistyped = rig.session("s").await.placement.unwrap().environment_id;
    rig.stop().await;
    set_record(&rig, &ended.id, "'{'");
    set_record(&rig, &garbled.id, "CAST(x'7bff' AS TEXT)");
    set_record(&rig, &mistyped, "json_set(record, '$.state', 'atached')");

    let listed = rig.cli(["env", "list", "--all"]).await;
    has_all(
        &listed.ok(),
        &[&healthy.id, &ended.id, &garbled.id, &mistyped],
    );
    has_all(
        &listed.stderr,
        &[&format!(
            "Box {}: its record in the database is damaged",
            garbled.id
        )],
    );
    rig.serve().await;
    for call in ["renew", "list"] {
        let before = plugin.calls(call);
        until(&format!("`{call}` is called again"), || {
            plugin.calls(call) > before + 2
        })
        .await;
    }
    assert_eq!(exec(&rig, "s", "cat file").await, "kept\n");
    let entries = rig.entries("s").await;
    let transcript: String = entries.into_iter().map(|entry| entry.text).collect();
    has_all(&transcript, &[&mistyped, "database is damaged"]);
    assert!(!transcript.contains("box is gone"), "{transcript}");
    states_become(
        &rig,
        &["ready", "destroyed", "orphaned", "orphaned", "attached"],
    )
    .await;
    assert_eq!(plugin.leases().len(), 2);
    assert_eq!(names_in(&rig.home().join("boxes")).len(), 2);

    destroy_box(&rig, &healthy.id).await.unwrap();
    for id in [&garbled.id, &mistyped] {
        rig.cli(["env", "destroy", id])
            .await
            .fails_with(&["damaged", "--force"]);
        rig.cli(["env", "destroy", id, "--force"]).await.ok();
    }
    states_become(
        &rig,
        &[
            "destroyed",
            "destroyed",
            "destroyed",
            "destroyed",
            "attached",
        ],
    )
    .await;
    assert_eq!(plugin.leases(), [""; 0]);
    assert_eq!(names_in(&rig.home().join("boxes")).len(), 1);
    rig.verify().await;
}

#[tokio::test]
async fn a_box_with_an_unreadable_profile_keeps_working_and_is_destroyed_only_on_proof() {
    let (rig, plugin) = with_plugin("").await;
    run_on(
        &rig,
        "s",
        &rig.plain_project("app"),
        "sandbox",
        "echo kept > ~/marker",
    )
    .await;
    let held = rig.session("s").await.placement.unwrap().environment_id;
    let unconfigured = create_box(&rig, "cloud").await.unwrap().id;
    rig.stop().await;
    for id in [&held, &unconfigured] {
        set_record(&rig, id, "json_set(record, '$.profile', 'not a profile')");
    }
    rig.unconfigure("profiles.cloud");
    rig.serve().await;

    assert_eq!(exec(&rig, "s", "cat ~/marker").await, "kept\n");
    has_all(
        &becomes(&rig, &held, "attached").await.error,
        &["stored profile", "[profiles.sandbox]"],
    );
    assert_eq!(destroy_box(&rig, &held).await.unwrap().state, "destroyed");
    has_all(
        &becomes(&rig, &unconfigured, "orphaned").await.error,
        &["put [profiles.cloud]"],
    );
    assert_eq!(plugin.leases().len(), 1);

    rig.configure(&plugin.profile("cloud"));
    rig.restart().await;
    becomes(&rig, &unconfigured, "destroyed").await;
    assert_eq!(plugin.leases(), [""; 0]);
    rig.verify().await;
}

#[tokio::test]
async fn a_panic_in_a_reconciler_the_sweep_or_the_writer_is_not_permanent() {
    let (rig, plugin) = with_plugin("timing.sweep_interval = '500ms'").await;
    plugin.answer_with("renew_every_ms", 500.into());
    let places = [
        "provider.provision.after",
        "environment.ready.before",
        "provider.renew.before",
        "provider.list.before",
        "provider.destroy.before",
    ];
    places
        .iter()
        .for_each(|place| arm(&rig, &format!("{place}.panic")));
    let made = create_box(&rig, "cloud").await.unwrap();
    for call in ["renew", "list"] {
        let before = plugin.calls(call);
        until(&format!("`{call}` is called again"), || {
            plugin.calls(call) > before + 2
        })
        .await;
    }

    arm(&rig, "store.commit.before.panic");
    assert!(destroy_box(&rig, &made.id).await.is_err());
    assert_eq!(
        destroy_box(&rig, &made.id).await.unwrap().state,
        "destroyed"
    );
    assert_eq!(plugin.made(), [made.lease]);
    assert_eq!(plugin.leases(), [""; 0]);
    let armed = names_in(&rig.home().join("failpoints"));
    assert!(
        !armed.iter().any(|name| name.ends_with(".panic")),
        "a panic has not happened: {armed:?}"
    );
    has_all(
        &rig.log(),
        &[
            "panicked in the reconciler of box",
            "panicked in the database's writer",
        ],
    );
    rig.verify().await;
}
