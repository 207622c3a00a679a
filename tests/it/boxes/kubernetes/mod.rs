//! The `kubernetes` provider. One test does all that needs a cluster, since starting an API server costs more
//! than the rest together.

mod cluster;

use std::sync::atomic::Ordering::Relaxed;

use outrigger_tests::rig::Rig;
use reqwest::Method;
use serde_json::json;

use self::cluster::{Cluster, PODS, POLICIES, SECRETS};
use super::{
    conformance::{Subject, conforms},
    *,
};

impl Subject for Cluster {
    /// A lease exists while any of its objects does.
    async fn leases(&self) -> Vec<String> {
        let mut objects = self.api.list(PODS).await;
        objects.extend(self.api.list(SECRETS).await);
        objects.extend(self.api.list(POLICIES).await);
        objects.into_keys().collect()
    }

    fn set_reachable(&self, reachable: bool) {
        Cluster::set_reachable(self, reachable);
    }

    async fn lose(&self, _: &Rig, lease: &str) {
        self.api
            .call(Method::DELETE, &format!("{PODS}/{lease}"), None)
            .await;
    }
}

#[tokio::test]
async fn kubernetes_conforms_and_keeps_its_pods_closed() {
    if !machine::available() {
        return;
    }
    let rig = Rig::new().await;
    let cluster = Cluster::start(&rig).await;
    conforms(&rig, &cluster).await;
    let foreign = cluster.leases().await;
    the_pod_is_restricted_and_comes_after_its_policy(&cluster, &foreign[0]).await;
    a_cluster_that_ignores_network_policy_fails_hygiene(&rig, &cluster).await;
    what_stops_a_pod_is_named(&rig, &cluster).await;
    teardown_waits_for_the_pod_in_the_cluster_that_made_it(&rig, &cluster).await;
    assert_eq!(cluster.leases().await, foreign);
}

#[tokio::test]
async fn a_kubectl_that_could_reach_the_wrong_cluster_is_refused() {
    const ACCEPTED: &str = "the cluster was asked";
    let rig = Rig::new().await;
    let cases = [
        ("unchosen", "", "", "34", "several contexts; set `context`"),
        (
            "old",
            "context = 'one',",
            "/clusters/one",
            "33+",
            "needs kubectl 1.34",
        ),
        ("new", "context = 'one',", "/clusters/one", "34", ACCEPTED),
        ("pathless", "context = 'one',", "/", "33", ACCEPTED),
    ];
    for (name, context, path, minor, _) in cases {
        let script = format!(
            r#"#!/bin/sh
            case "$*" in
                *get-contexts*) echo one; echo two;;
                *"config view"*) printf https://cluster.example.com{path};;
                *"version --client"*) echo '{{"clientVersion": {{"minor": "{minor}"}}}}';;
                *) echo {ACCEPTED} >&2; exit 1;;
            esac"#
        );
        let kubectl = rig
            .scratch
            .program(&format!("kubectl-{name}"), &script)
            .display()
            .to_string();
        let settings = format!(
            "{context} image = 'box', kubectl = '{kubectl}', probe = {{ egress = [], metadata = [] }}"
        );
        rig.configure(&format!(
            "profiles.{name} = {{ provider = 'kubernetes', settings = {{ {settings} }} }}"
        ));
    }
    rig.serve().await;
    for (name, .., words) in cases {
        is_refused(&rig, name, &[words]).await;
    }
    assert_eq!(rig.boxes().await, []);
}

/// The namespace enforces the `restricted` standard, so the pod's existence proves the rest.
async fn the_pod_is_restricted_and_comes_after_its_policy(cluster: &Cluster, name: &str) {
    let pod = &cluster.api.list(PODS).await[name];
    let policy = &cluster.api.list(POLICIES).await[name];
    assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    assert_eq!(
        Vec::from_iter(
            pod["spec"]["volumes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["name"])
        ),
        ["ssh", "work"]
    );
    assert_eq!(pod["spec"]["activeDeadlineSeconds"], 8 * 24 * 3600);
    assert_eq!(policy["spec"]["policyTypes"], json!(["Ingress", "Egress"]));
    let revision = |object: &serde_json::Value| {
        object["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse::<u64>()
    };
    let secret = &cluster.api.list(SECRETS).await[name];
    assert!(
        revision(policy).unwrap() < revision(secret).unwrap(),
        "the policy precedes what the pod needs to start"
    );
}

async fn a_cluster_that_ignores_network_policy_fails_hygiene(rig: &Rig, cluster: &Cluster) {
    cluster.enforces_policy.store(false, Relaxed);
    let asked = rig.model.request_count();
    let project = rig.plain_project("open");
    let run = rig
        .cli(["run", "--on", "p", "--dir", project.dir(), "hi"])
        .await;
    run.fails_with(&[
        "hygiene",
        "egress (192.0.2.1:80 accepts",
        "metadata (192.0.2.1:8169 accepts",
    ]);
    states_become(rig, &["destroyed"; 4]).await;
    assert_eq!(rig.model.request_count(), asked);
}

async fn what_stops_a_pod_is_named(rig: &Rig, cluster: &Cluster) {
    let before = cluster.leases().await;
    for (image, namespace, cause) in [
        ("box", "default", "forbidden"),
        ("absent", "outrigger", "ImagePullBackOff"),
    ] {
        rig.configure(&format!(
            "profiles.p.settings = {{ image = '{image}', namespace = '{namespace}' }}"
        ));
        rig.restart().await;
        is_refused(rig, "p", &[cause]).await;
    }
    eventually("nothing of them is left", || async {
        (cluster.leases().await == before).then_some(())
    })
    .await;
    rig.configure("profiles.p.settings.image = 'box'");
    rig.restart().await;
}

async fn teardown_waits_for_the_pod_in_the_cluster_that_made_it(rig: &Rig, cluster: &Cluster) {
    let made = create_box(rig, "p").await.unwrap();
    let pod = format!("{PODS}/{}", made.lease);
    let hold = |finalizers| {
        cluster.api.call(
            Method::PATCH,
            &pod,
            Some(json!({ "metadata": { "finalizers": finalizers } })),
        )
    };
    hold(json!(["example.com/hold"])).await;
    cluster.switch_context();
    let destroying = rig.spawn(["env", "destroy", &made.id]);
    let asked = || async {
        cluster.api.call(Method::GET, &pod, None).await["metadata"]
            .get("deletionTimestamp")
            .map(drop)
    };
    eventually("the pod is terminating", asked).await;
    becomes(rig, &made.id, "destroying").await;
    assert!(cluster.api.list(POLICIES).await.contains_key(&made.lease));
    hold(json!([])).await;
    destroying.finish().await.ok();
}
