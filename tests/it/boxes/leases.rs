//! Leases under a provider that misbehaves, and their sharing out: the queue, warm boxes and reuse.

use std::time::Duration;

use outrigger_protocol::control::GetGatewayRequest;
use outrigger_tests::{
    plugin::{Mishap, Plugin},
    rig::{Rig, until},
};

use super::*;

const ALWAYS: usize = usize::MAX;

/// A serving Gateway with the plugin as the profile `cloud`.
pub(super) async fn with_plugin(config: &str) -> (Rig, Plugin) {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    rig.configure(config);
    rig.scratch.make_dir(&rig.home().join("failpoints"));
    rig.serve().await;
    (rig, plugin)
}

#[tokio::test]
async fn lost_replies_and_a_restart_buy_one_lease_in_all() {
    let (rig, plugin) = with_plugin("").await;
    plugin.spoil("provision", Mishap::LoseReply, 2);
    arm(&rig, "environment.leased.before");
    let _asking = rig.spawn(["env", "create", "cloud"]);
    rig.gateway().wait().await;
    rig.serve().await;
    let found = states_become(&rig, &["ready"]).await.remove(0);
    assert_eq!(
        (plugin.calls("provision"), plugin.made()),
        (4, vec![found.lease])
    );
    rig.verify().await;
}

#[tokio::test]
async fn a_provision_that_never_answers_is_torn_down_by_its_operation_id() {
    let (rig, plugin) = with_plugin("").await;
    plugin.spoil("provision", Mishap::LoseReply, ALWAYS);
    is_refused(&rig, "cloud", &["cannot read the answer"]).await;
    states_become(&rig, &["failed"]).await;
    assert_eq!((plugin.made().len(), plugin.leases().len()), (1, 0));
    rig.verify().await;
}

#[tokio::test]
async fn without_proof_of_teardown_a_box_is_orphaned_and_retried() {
    let (rig, plugin) = with_plugin("limits.max_workers = 1").await;
    let id = create_box(&rig, "cloud").await.unwrap().id;
    plugin.spoil("destroy", Mishap::Refuse, ALWAYS);
    let orphan = destroy_box(&rig, &id).await.unwrap();
    assert_eq!(orphan.state, "orphaned");
    has_all(&orphan.error, &["the cloud says no", "retried"]);
    create_box(&rig, "sandbox")
        .await
        .expect("an orphan blocks no other box");
    rig.restart().await;
    plugin.heal();
    assert_eq!(becomes(&rig, &id, "destroyed").await.error, "");
    assert_eq!(plugin.leases(), [""; 0]);
    rig.verify().await;
}

#[tokio::test]
async fn a_stalled_provider_delays_only_its_own_box_and_a_late_lease_is_swept() {
    let (rig, plugin) = with_plugin("timing.sweep_interval = '200ms'").await;
    plugin.spoil("provision", Mishap::Stall, 1);
    let _asking = rig.spawn(["env", "create", "cloud"]);
    until("the call has stalled", || plugin.calls("provision") == 1).await;
    let second = create_box(&rig, "cloud").await.unwrap();
    let stalled = states_become(&rig, &["provisioning", "ready"])
        .await
        .remove(0);
    assert_eq!(
        destroy_box(&rig, &stalled.id).await.unwrap().state,
        "destroyed"
    );
    plugin.heal();
    until("the late lease has come and gone", || {
        plugin.made().len() == 2 && plugin.leases() == [&*second.lease]
    })
    .await;
    states_become(&rig, &["destroyed", "ready"]).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_box_whose_bootstrap_fails_is_torn_down() {
    let (rig, plugin) = with_plugin("").await;
    plugin.answer_with(
        "host_key",
        rig.scratch
            .ssh_key(&rig.scratch.path("other"), "ed25519")
            .into(),
    );
    is_refused(&rig, "cloud", &["host key", "is pinned"]).await;
    states_become(&rig, &["failed"]).await;
    assert_eq!((plugin.made().len(), plugin.leases().len()), (1, 0));
}

#[tokio::test]
async fn a_lease_is_renewed_while_unreachable_through_failures_and_restarts() {
    let (rig, plugin) = with_plugin("").await;
    plugin.answer_with("renew_every_ms", 100.into());
    let made = create_box(&rig, "cloud").await.unwrap();
    let goes_on = async || {
        let before = plugin.calls("renew");
        until("renewals go on", || plugin.calls("renew") > before + 3).await;
    };
    plugin.spoil("renew", Mishap::Crash, 2);
    goes_on().await;
    has_all(&rig.log(), &["cannot renew the lease", "the cloud is down"]);
    std::fs::remove_file(plugin.folder(&made.lease).join("ssh.sock")).unwrap();
    rig.restart().await;
    until("the box is in doubt", || plugin.calls("inspect") > 2).await;
    goes_on().await;
    states_become(&rig, &["ready"]).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_free_box_goes_at_its_idle_stop_its_ttl_or_ahead_of_its_hard_expiry() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    rig.configure("profiles.sandbox.idle_stop = '200ms'\nprofiles.aging = { provider = 'sandbox', ttl = '500ms' }");
    rig.serve().await;
    let soon = std::time::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(1);
    plugin.answer_with(
        "expires_at_ms",
        u64::try_from(soon.as_millis()).unwrap().into(),
    );
    for profile in ["cloud", "sandbox", "aging"] {
        create_box(&rig, profile).await.unwrap();
    }
    let ended = states_become(&rig, &["destroyed"; 3]).await;
    assert!(
        ended.iter().all(|found| found.error.is_empty()),
        "{ended:?}"
    );
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_used_box_serves_its_own_project_again_and_no_other() {
    let rig = Rig::serving().await;
    let app = rig.git_project("app");
    let other = rig.git_project("other");
    run_on(
        &rig,
        "first",
        &app,
        "sandbox",
        "echo cached > ~/cache; echo stale > stale; sleep 600 >/dev/null 2>&1 &",
    )
    .await;
    pull_back(&rig, "first").await;
    states_become(&rig, &["idle"]).await;
    assert!(
        rig.workers().is_empty()
            && rig
                .scratch
                .processes()
                .iter()
                .all(|process| process.program() != "sleep")
    );
    has_all(
        &run_on(&rig, "stranger", &other, "sandbox", "cat ~/cache").await,
        &["No such file"],
    );
    has_all(
        &run_on(&rig, "second", &app, "sandbox", "cat ~/cache stale").await,
        &["cached\n", "stale: No such file"],
    );
    states_become(&rig, &["attached", "attached"]).await;
}

#[tokio::test]
async fn warm_boxes_are_kept_refilled_and_replaced_when_the_profile_changes() {
    let (rig, plugin) = with_plugin("profiles.cloud.warm = 2").await;
    let warm = states_become(&rig, &["ready", "ready"]).await;
    does_the_job(&rig, "cloud").await;
    let taken = rig
        .session("job-cloud")
        .await
        .placement
        .unwrap()
        .environment_id;
    assert!(warm.iter().any(|found| found.id == taken));
    let count = async |state: &str| {
        rig.boxes()
            .await
            .iter()
            .filter(|found| found.state == state)
            .count()
    };
    eventually("the pool is full again", || async {
        (count("ready").await == 2).then_some(())
    })
    .await;

    rig.configure("profiles.cloud = { warm = 1, path = ['/opt/bin'] }");
    rig.restart().await;
    let settled = async || {
        (
            count("destroyed").await,
            count("ready").await,
            count("attached").await,
        ) == (2, 1, 1)
    };
    eventually("the old pool has made way", || async {
        settled().await.then_some(())
    })
    .await;
    assert_eq!((plugin.made().len(), plugin.leases().len()), (4, 2));
}

#[tokio::test]
async fn requests_over_the_limit_wait_in_order_and_a_full_queue_refuses_by_name() {
    let (rig, _plugin) = with_plugin("limits = { max_workers = 1, max_queued = 2 }").await;
    let project = rig.plain_project("app");
    create_box(&rig, "cloud").await.unwrap();
    run_on(&rig, "first", &project, "sandbox", "true").await;
    states_become(&rig, &["destroyed", "attached"]).await;
    rig.create("second", &project, "cloud", &running("true"))
        .await;
    states_become(&rig, &["destroyed", "attached", "requested"]).await;
    rig.create("third", &project, "sandbox", &running("true"))
        .await;
    states_become(&rig, &["destroyed", "attached", "requested", "requested"]).await;
    is_refused(&rig, "sandbox", &["limits.max_queued"]).await;

    rig.restart().await;
    let load = rig
        .gateway_service()
        .get_gateway(GetGatewayRequest {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!((load.workers, load.queued), (1, 2));
    pull_back(&rig, "first").await;
    rig.completed("second").await;
    states_become(&rig, &["destroyed", "destroyed", "attached", "requested"]).await;
    pull_back(&rig, "second").await;
    rig.completed("third").await;
    rig.verify().await;
}

#[tokio::test]
async fn a_box_that_is_still_booting_says_so_and_is_waited_for() {
    let (rig, plugin) = with_plugin("").await;
    let late = rig.scratch.path("late.sock");
    plugin.answer_with("dial", serde_json::json!({ "unix": late }));
    let _asking = rig.spawn(["env", "create", "cloud"]);
    let says_why = || async {
        rig.boxes()
            .await
            .pop()
            .filter(|found| found.error.contains("late.sock"))
    };
    let booting = eventually("the cause is shown", says_why).await;
    std::os::unix::fs::symlink(plugin.folder(&booting.lease).join("ssh.sock"), late).unwrap();
    assert_eq!(becomes(&rig, &booting.id, "ready").await.error, "");
}
