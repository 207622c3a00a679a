//! The `crabbox` provider, against a stand-in for its CLI. The seal runs on real sudo and nftables.

mod fake;

use outrigger_tests::rig::{Rig, until};
use serde_json::{Value, json};

use self::fake::Crabbox;
use super::{
    conformance::{Subject, conforms},
    *,
};

const FETCH: &str = "busybox wget -qO- http://192.0.2.1/";

impl Subject for Crabbox {
    async fn leases(&self) -> Vec<String> {
        self.running()
    }

    fn set_reachable(&self, reachable: bool) {
        Crabbox::set_reachable(self, reachable);
    }

    async fn lose(&self, _: &Rig, lease: &str) {
        self.state().leases.get_mut(lease).unwrap().machine = None;
    }
}

#[tokio::test]
async fn crabbox_conforms() {
    if machine::available() {
        let rig = Rig::new().await;
        conforms(&rig, &Crabbox::start(&rig).await).await;
    }
}

#[tokio::test]
async fn set_up_has_the_network_and_sudo_and_the_agent_has_neither() {
    if !machine::available() {
        return;
    }
    let rig = Rig::new().await;
    let crabbox = Crabbox::start(&rig).await;
    rig.configure(&format!(
        "[profiles.p]\nsetup = '{FETCH} >~/got; sudo -n id -u >>~/got'\nsettings.idle_timeout = '1s'"
    ));
    rig.scratch.make_dir(&rig.home().join("failpoints"));
    arm(&rig, "provider.seal.after");
    rig.serve().await;
    let look = format!(
        "cat ~/got; {FETCH} || echo no network; sudo -n true || echo no sudo; nft flush ruleset || echo no nft"
    );
    rig.create(
        "s",
        &rig.plain_project("app"),
        "p",
        &running(&format!("PATH=$PATH:/usr/sbin; {look}")),
    )
    .await;
    rig.gateway().wait().await;
    rig.serve().await;
    rig.completed("s").await;
    has_all(
        &last_output(&rig, "s").await,
        &["from the world\n0\n", "no network", "no sudo", "no nft"],
    );
    until("the lease has heartbeats", || {
        crabbox.count("heartbeat") > 2
    })
    .await;
    let flags = crabbox
        .state()
        .leases
        .values()
        .next()
        .unwrap()
        .flags
        .clone();
    assert_eq!(
        ["class", "market", "tailscale", "keep"].map(|flag| &*flags[flag]),
        ["small", "on-demand", "false", "true"]
    );
    rig.verify().await;
}

#[tokio::test]
async fn a_box_that_cannot_be_sealed_runs_no_turn() {
    if !machine::available() {
        return;
    }
    let rig = Rig::new().await;
    let crabbox = Crabbox::start(&rig).await;
    rig.serve().await;
    let project = rig.plain_project("app");
    let cases = [
        (": >/etc/sudoers", "no passwordless sudo"),
        ("echo lxd:x:200:box >>/etc/group", "as good as root"),
        (
            "mount --bind /bin/true /usr/sbin/nft",
            "192.0.2.1:8169 accepts connections",
        ),
    ];
    for (prepare, cause) in cases {
        crabbox.state().prepare = prepare;
        rig.cli(["run", "--on", "p", "--dir", project.dir(), "hi"])
            .await
            .fails_with(&[cause]);
    }
    states_become(&rig, &["destroyed"; 3]).await;
    assert_eq!((crabbox.running().len(), rig.model.request_count()), (0, 0));
}

#[tokio::test]
async fn an_unsafe_installation_is_refused_before_it_leases() {
    let cases = [
        (None, json!({ "coordinator": "" }), "CRABBOX_COORDINATOR"),
        (
            None,
            json!({ "aws": { "instanceProfile": "admin" } }),
            "instance-role",
        ),
        (Some("0.44.1"), Value::Null, "0.46"),
    ];
    let rig = Rig::new().await;
    let crabbox = Crabbox::start(&rig).await;
    rig.serve().await;
    for (version, config, fix) in cases {
        crabbox.state().version = version;
        crabbox.state().config = config;
        is_refused(&rig, "p", &[fix]).await;
    }
    assert_eq!(crabbox.count("warmup"), 0);
}

#[tokio::test]
async fn an_unsafe_lease_fails_closed_and_is_stopped() {
    if !machine::available() {
        return;
    }
    let cases = [
        (json!({ "sshHostKey": "" }), "no host key"),
        (json!({ "sshUser": "<token>" }), "no plain SSH login"),
        (
            json!({ "sshKey": "/absent/.ssh/id_ed25519" }),
            "lost its client key",
        ),
        (json!({ "tailscale": {} }), "tailnet"),
        (
            json!({ "providerMetadata": null }),
            "does not say whether an instance profile",
        ),
    ];
    let rig = Rig::new().await;
    let crabbox = Crabbox::start(&rig).await;
    rig.serve().await;
    for (inspection, cause) in cases {
        crabbox.state().inspection = inspection;
        is_refused(&rig, "p", &[cause]).await;
    }
    states_become(&rig, &["failed"; 5]).await;
    assert_eq!(crabbox.running(), [""; 0]);
}

#[tokio::test]
async fn a_failed_warmup_is_replayed_and_only_the_coordinator_proves_teardown() {
    if !machine::available() {
        return;
    }
    let rig = Rig::new().await;
    let crabbox = Crabbox::start(&rig).await;
    crabbox.state().failures = vec![
        ("warmup", 5, "timed out waiting for SSH on 127.0.0.1".into()),
        (
            "warmup",
            4,
            "lease_id_conflict: unresolved launch attempt".into(),
        ),
        (
            "stop",
            5,
            "coordinator accepted release for ID, but remote cleanup is pending".into(),
        ),
        ("stop", 4, "lease/server not found: ID".into()),
        (
            "stop",
            1,
            "coordinator POST /v1/leases/ID/release: http 401: unauthorized".into(),
        ),
        (
            "stop",
            1,
            r#"coordinator POST /v1/leases/ID/release: http 404: {"error":"not_found"}"#.into(),
        ),
    ];
    rig.serve().await;
    let made = create_box(&rig, "p").await.unwrap();
    assert_eq!(
        (crabbox.count("warmup"), crabbox.running()),
        (3, vec![made.lease])
    );
    assert_eq!(
        destroy_box(&rig, &made.id).await.unwrap().state,
        "destroyed"
    );
    assert_eq!((crabbox.count("stop"), crabbox.running().len()), (5, 0));
}
