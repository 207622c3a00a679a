//! The three objects of a lease. The pod meets the `restricted` Pod Security Standard.

use std::time::Duration;

use serde_json::{Value, json};

use super::settings::KubernetesSettings;
use crate::operation::Operation;

pub const GATEWAY_LABEL: &str = "outrigger-gateway";
pub const OPERATION_LABEL: &str = "outrigger-operation";
/// The image must have this account, with this id.
pub const USER: &str = "box";
const USER_ID: u32 = 1000;
/// Serves one SSH connection on stdin and stdout.
pub const SSHD_COMMAND: &[&str] = &[
    "/usr/sbin/sshd",
    "-i",
    "-e",
    "-f",
    "/etc/outrigger/sshd_config",
];
/// Where our files go. It is a volume, so the files outlast the container, which restarts as a
/// whole when it runs out of memory.
pub const WORK_VOLUME_PATH: &str = "/srv";
/// The container's command. As process 1 it reaps orphans, and no signal from inside can end it.
const IDLE_SCRIPT: &str = "while :; do sleep 3600 & wait; done";

/// The name of all three objects, which is also the lease's id.
pub fn name(operation: &Operation) -> String {
    format!("outrigger-{operation}")
}

fn metadata(operation: &Operation) -> Value {
    let labels = json!({
        "app.kubernetes.io/managed-by": "outrigger",
        GATEWAY_LABEL: operation.gateway,
        OPERATION_LABEL: operation.to_string(),
    });
    json!({ "name": name(operation), "labels": labels })
}

/// A network policy that names both directions and allows nothing, and so denies everything.
/// `kubectl exec` goes through the kubelet, so it still works.
pub fn policy(operation: &Operation) -> Value {
    let pods = json!({ "matchLabels": { OPERATION_LABEL: operation.to_string() } });
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(operation),
        "spec": { "podSelector": pods, "policyTypes": ["Ingress", "Egress"] },
    })
}

/// The keys and the configuration of the box's sshd.
pub fn secret(operation: &Operation) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(operation),
        "immutable": true,
        "stringData": {
            "host_key": operation.host_key().private,
            "authorized_keys": operation.client_key().public,
            "sshd_config": include_str!("../../../../../worker-svc/src/sandbox/sshd_config"),
        },
    })
}

/// The box. The cluster ends it after `deadline`.
pub fn pod(settings: &KubernetesSettings, operation: &Operation, deadline: Duration) -> Value {
    let container = json!({
        "name": "box",
        "image": settings.image,
        "command": ["/bin/sh", "-c", IDLE_SCRIPT],
        "resources": {
            "requests": { "cpu": settings.cpu },
            "limits": { "memory": settings.memory, "ephemeral-storage": settings.disk },
        },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
        },
        "volumeMounts": [
            { "name": "ssh", "mountPath": "/etc/outrigger", "readOnly": true },
            { "name": "work", "mountPath": WORK_VOLUME_PATH },
        ],
    });
    let ssh_secret = json!({ "secretName": name(operation), "defaultMode": 0o440 });
    let pull_secrets: Vec<_> = settings
        .image_pull_secrets
        .iter()
        .map(|name| json!({ "name": name }))
        .collect();

    let mut metadata = metadata(operation);
    // Scaling a node down must not take a session's only copy of its work.
    metadata["annotations"] = json!({
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    });

    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "containers": [container],
            "volumes": [
                { "name": "ssh", "secret": ssh_secret },
                { "name": "work", "emptyDir": {} },
            ],
            "restartPolicy": "Always",
            "activeDeadlineSeconds": deadline.as_secs(),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "runtimeClassName": settings.runtime_class,
            "nodeSelector": settings.node_selector,
            "imagePullSecrets": pull_secrets,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER_ID,
                "runAsGroup": USER_ID,
                "fsGroup": USER_ID,
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        },
    })
}
