//! A real kube-apiserver and etcd on loopback, with the test standing in for the kubelet and the network plugin.
//!
//! The Gateway's kubectl is the real one too, under the shipped RBAC, except for `exec`, which only a kubelet can serve.

use std::{
    collections::BTreeMap,
    env, fs,
    net::TcpListener,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use outrigger_tests::rig::{Rig, Running, Scratch, eventually};
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::boxes::machine::{Machine, PROBES};

pub const PODS: &str = "/api/v1/namespaces/outrigger/pods";
pub const SECRETS: &str = "/api/v1/namespaces/outrigger/secrets";
pub const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/outrigger/networkpolicies";
const ADMIN_TOKEN: &str = "admin-of-the-test";

pub struct Cluster {
    pub api: Api,
    /// Whether new pods are cut off by the policy that selects them.
    pub enforces_policy: Arc<AtomicBool>,
    folder: PathBuf,
    _servers: [Running; 2],
    _kubelet: AbortOnDropHandle<()>,
}

/// The API, as its administrator.
#[derive(Clone)]
pub struct Api(reqwest::Client, String);

impl Api {
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .0
            .request(method, format!("{}{path}", self.1))
            .bearer_auth(ADMIN_TOKEN);
        let request = request
            .header("content-type", kind)
            .body(body.map(|body| body.to_string()).unwrap_or_default());
        let Ok(response) = request.send().await else {
            return Value::Null;
        };
        response.json().await.unwrap_or_default()
    }

    /// The objects at a path, by name.
    pub async fn list(&self, path: &str) -> BTreeMap<String, Value> {
        let listed = self.call(Method::GET, path, None).await;
        let items = listed["items"]
            .as_array()
            .unwrap_or_else(|| panic!("cannot list {path}: {listed}"));
        items
            .iter()
            .map(|item| {
                (
                    item["metadata"]["name"].as_str().unwrap().into(),
                    item.clone(),
                )
            })
            .collect()
    }
}

impl Cluster {
    /// Also adds the profile `p`, which probes only the pod's own network.
    pub async fn start(rig: &Rig) -> Self {
        let scratch = &rig.scratch;
        let folder = rig.scratch.path("cluster");
        let path = env::var_os("PATH").unwrap();
        let find = |program: &str| {
            let found = env::split_paths(&path)
                .map(|folder| folder.join(program))
                .find(|path| path.is_file());
            found.unwrap_or_else(|| panic!("{program} is not on PATH; deploy/test.sh installs it"))
        };
        let at = folder.display();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        scratch.write(
            &folder.join("tokens"),
            format!("{ADMIN_TOKEN},admin,1,system:masters\n"),
        );
        scratch.run(
            scratch
                .command("ssh-keygen")
                .args(["-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f"])
                .arg(folder.join("key")),
        );
        let start = |program: &str, args: String| {
            let mut command = scratch.command(find(program));
            command.args(args.split_whitespace()).current_dir(&folder);
            scratch.spawn(command)
        };
        // etcd names its Unix sockets as if they were hosts with ports.
        let etcd = "--listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 \
                    --listen-peer-urls unix://peer:0 --initial-advertise-peer-urls unix://peer:0 \
                    --initial-cluster default=unix://peer:0 --heartbeat-interval 20 --election-timeout 100";
        let api_server = format!(
            "--etcd-servers unix://client:0 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
             --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens --authorization-mode RBAC \
             --service-account-key-file key --service-account-signing-key-file key --service-account-issuer test \
             --service-cluster-ip-range 198.51.100.0/24 --enable-priority-and-fairness=false --watch-cache=false"
        );
        let servers = [
            start("etcd", etcd.into()),
            start("kube-apiserver", api_server),
        ];
        let client = reqwest::Client::builder()
            .no_proxy()
            .danger_accept_invalid_certs(true)
            .build()
            .unwrap();
        let api = Api(client, format!("https://127.0.0.1:{port}"));
        eventually("the API server is ready", || async {
            servers
                .iter()
                .for_each(|server| assert!(server.status().is_none(), "{}", server.stderr()));
            api.0
                .get(format!("{}/readyz", api.1))
                .send()
                .await
                .ok()
                .filter(|answer| answer.status().is_success())
        })
        .await;

        let kubeconfig = |name: &str, token: &str| {
            let cluster = json!({ "server": api.1, "insecure-skip-tls-verify": true });
            let config = json!({
                "clusters": [{ "name": "test", "cluster": cluster }],
                "users": [{ "name": name, "user": { "token": token } }],
                "contexts": [{ "name": "test", "context": { "cluster": "test", "user": name } }],
                "current-context": "test",
            });
            scratch.write(&folder.join(name), config.to_string());
        };
        kubeconfig("admin", ADMIN_TOKEN);
        let kubectl = find("kubectl");
        let admin = |args: &[&str]| {
            scratch.run(
                scratch
                    .command(&kubectl)
                    .arg(format!("--kubeconfig={at}/admin"))
                    .args(args),
            )
        };
        admin(&[
            "create",
            "--validate=false",
            "-f",
            concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../deploy/kubernetes/rbac.yaml"
            ),
        ]);
        // A controller would make this account.
        admin(&["create", "serviceaccount", "default", "-n", "outrigger"]);
        let account = "--as=system:serviceaccount:outrigger:gateway";
        admin(&[
            "auth",
            "can-i",
            "create",
            "pods",
            "--subresource=exec",
            "-n",
            "outrigger",
            account,
        ]);
        kubeconfig(
            "gateway",
            admin(&["create", "token", "gateway", "-n", "outrigger"]).trim(),
        );

        let wrapper = format!(
            "#!/bin/bash\n[ ! -e {at}/down ] || {{ echo 'The connection to the server was refused' >&2; exit 1; }}\n\
             [ \"$3\" != exec ] || exec sh {at}/\"$7\" \"${{@:9}}\"\nexec {} \"$@\"\n",
            kubectl.display()
        );
        let wrapper = scratch.program("kubectl", &wrapper);
        rig.configure(&format!(
            "[profiles.p]\nprovider = 'kubernetes'\n[profiles.p.settings]\nimage = 'registry.example.com/box'\n\
             kubectl = '{}'\nkubeconfig = '{at}/gateway'\nprobe = {PROBES}",
            wrapper.display()
        ));
        let enforces_policy = Arc::new(AtomicBool::new(true));
        let kubelet = tokio::spawn(kubelet(
            api.clone(),
            scratch.clone(),
            folder.clone(),
            enforces_policy.clone(),
        ));
        Self {
            api,
            enforces_policy,
            folder,
            _servers: servers,
            _kubelet: AbortOnDropHandle::new(kubelet),
        }
    }

    pub fn set_reachable(&self, reachable: bool) {
        let flag = self.folder.join("down");
        if reachable {
            fs::remove_file(flag)
        } else {
            fs::write(flag, "")
        }
        .unwrap();
    }

    /// As `kubectl config use-context` would, to a context that leads nowhere.
    pub fn switch_context(&self) {
        let file = self.folder.join("gateway");
        let config = fs::read_to_string(&file).unwrap();
        fs::write(
            file,
            config.replace(
                r#""current-context":"test""#,
                r#""current-context":"other""#,
            ),
        )
        .unwrap();
    }
}

/// Gives each pod a machine with its Secret mounted, and leaves a script named after the pod that enters it.
async fn kubelet(
    api: Api,
    scratch: Arc<Scratch>,
    folder: PathBuf,
    enforces_policy: Arc<AtomicBool>,
) {
    let mut machines = BTreeMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let pods = api.list(PODS).await;
        machines.retain(|name, _| pods.contains_key(name));
        for (name, pod) in pods
            .into_iter()
            .filter(|(_, pod)| pod["status"]["containerStatuses"].is_null())
        {
            let (phase, state) = if pod["spec"]["containers"][0]["image"] == "absent" {
                (
                    "Pending",
                    json!({ "waiting": { "reason": "ImagePullBackOff", "message": "no such image" } }),
                )
            } else {
                let machine = start_pod(&api, &scratch, &pod, enforces_policy.load(Relaxed)).await;
                scratch.write(
                    &folder.join(&name),
                    format!("exec {} \"$@\"", machine.enter()),
                );
                machines.insert(name.clone(), machine);
                ("Running", json!({ "running": {} }))
            };
            let status = json!({ "status": { "phase": phase, "containerStatuses": [{ "name": "box", "state": state }] } });
            api.call(
                Method::PATCH,
                &format!("{PODS}/{name}/status"),
                Some(status),
            )
            .await;
        }
    }
}

async fn start_pod(
    api: &Api,
    scratch: &Arc<Scratch>,
    pod: &Value,
    enforces_policy: bool,
) -> Machine {
    let volume = &pod["spec"]["volumes"][0]["secret"];
    let secret = api
        .list(SECRETS)
        .await
        .remove(volume["secretName"].as_str().unwrap())
        .unwrap();
    let decode = |value: &Value| {
        String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
    };
    let files: Vec<_> = secret["data"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, data)| (name.clone(), decode(data)))
        .collect();
    let denied = api
        .list(POLICIES)
        .await
        .values()
        .map(|policy| &policy["spec"])
        .any(|policy| {
            let mut labels = policy["podSelector"]["matchLabels"]
                .as_object()
                .into_iter()
                .flatten();
            let covers_egress = policy["policyTypes"]
                .as_array()
                .unwrap()
                .contains(&"Egress".into());
            labels.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
                && covers_egress
                && policy["egress"].is_null()
        });
    let group = &pod["spec"]["securityContext"]["fsGroup"];
    let mode = volume["defaultMode"].as_u64().unwrap();
    let cut = if denied && enforces_policy {
        "ip -n box link set eth0 down"
    } else {
        ""
    };
    Machine::start(
        scratch,
        &format!("chgrp {group} outrigger/*; chmod {mode:o} outrigger/*; serve() {{ :; }}; {cut}"),
        &files,
    )
    .await
}
