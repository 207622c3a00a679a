//! `kubernetes`: a pod for each lease, through the user's kubectl, with SSH carried by `kubectl exec`.
//!
//! The deny-all policy is made first and removed last, so no pod is ever without it. A lease stays with the context
//! that made it: after `kubectl config use-context`, another cluster's "not found" would prove nothing.

mod manifests;

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use serde::Deserialize;
use serde_json::Value;
use tokio::{process::Command, time::Instant};

use super::{
    BadSetting, Context, Error, Operation, Presence, Probes, Provider, parse, process,
    process::Output,
};
use gateway_config::expand_home;
use gateway_domain::environment::{Dial, Lease};
use gateway_support::clock;

/// One request, with any login that kubectl has to do first.
const CALL_TIME: Duration = Duration::from_mins(2);
/// How long a deleted pod has to disappear before teardown is tried afresh.
const REMOVAL_TIME: Duration = Duration::from_mins(1);
const POLL_WAITS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3));
/// What a pod gets beyond the profile's TTL, for a turn that is running then.
const DEADLINE_MARGIN: Duration = Duration::from_hours(24);
/// Reasons for waiting that will not pass by themselves.
const STUCK: &[&str] = &[
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kubernetes {
    image: String,
    namespace: String,
    context: Option<String>,
    kubeconfig: Option<String>,
    kubectl: String,
    cpu: String,
    memory: String,
    disk: String,
    runtime_class: Option<String>,
    node_selector: BTreeMap<String, String>,
    image_pull_secrets: Vec<String>,
    #[serde(with = "humantime_serde")]
    deadline: Option<Duration>,
    #[serde(with = "humantime_serde")]
    start_timeout: Duration,
    probe: Probes,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            image: String::new(),
            namespace: "outrigger".into(),
            context: None,
            kubeconfig: None,
            kubectl: "kubectl".into(),
            cpu: "1".into(),
            memory: "4Gi".into(),
            disk: "10Gi".into(),
            runtime_class: None,
            node_selector: BTreeMap::new(),
            image_pull_secrets: Vec::new(),
            deadline: None,
            start_timeout: Duration::from_mins(10),
            probe: Probes::default(),
        }
    }
}

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let this: Kubernetes = parse(settings)?;
    BadSetting::unless(
        !this.image.is_empty(),
        "image",
        "name the box image; deploy/kubernetes has its recipe",
    )?;
    let is_name = this
        .namespace
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    BadSetting::unless(
        is_name && !this.namespace.is_empty(),
        "namespace",
        "use lower-case letters, digits and dashes",
    )?;
    BadSetting::unless(
        this.deadline.is_none_or(|time| time.as_secs() > 0),
        "deadline",
        "set it to \"1s\" or more",
    )?;
    BadSetting::unless_anchored("kubeconfig", &this.kubeconfig)?;
    BadSetting::unless_program("kubectl", &this.kubectl)?;
    Ok(Box::new(this))
}

#[derive(Clone, Copy)]
enum Kind {
    Policy,
    Secret,
    Pod,
}

/// One namespace of one cluster.
struct Cluster {
    /// kubectl, and the arguments that choose the cluster.
    argv: Vec<String>,
    namespace: String,
}

impl Cluster {
    async fn kubectl(&self, args: &[&str], input: &[u8]) -> Result<Output, Error> {
        process::run(
            Command::new(&self.argv[0]).args(&self.argv[1..]).args(args),
            input,
            CALL_TIME,
        )
        .await
    }

    /// Raw paths spare kubectl its discovery requests.
    fn path(&self, kind: Kind, rest: &str) -> String {
        let (api, plural) = match kind {
            Kind::Policy => ("apis/networking.k8s.io/v1", "networkpolicies"),
            Kind::Secret => ("api/v1", "secrets"),
            Kind::Pod => ("api/v1", "pods"),
        };
        format!("/{api}/namespaces/{}/{plural}{rest}", self.namespace)
    }

    /// The name is the operation's, so an object that exists is ours from an earlier try.
    async fn create(&self, kind: Kind, manifest: &Value) -> Result<(), Error> {
        let path = self.path(kind, "?fieldValidation=Strict");
        let output = self
            .kubectl(
                &["create", "--raw", &path, "-f", "-"],
                manifest.to_string().as_bytes(),
            )
            .await?;
        let says = |words| output.stderr.contains(words);
        let refused = [
            "(Forbidden)",
            "(Unauthorized)",
            "(BadRequest)",
            "(NotFound)",
            "is invalid",
        ]
        .into_iter()
        .any(says);
        match kind {
            _ if output.status.success() || says("(AlreadyExists)") => Ok(()),
            Kind::Policy if refused => Err(Error::Refused(output.complaint())),
            _ if refused => Err(Error::Failed(output.complaint())),
            _ => Err(Error::Unknown(output.complaint())),
        }
    }

    /// `None` if the API server says that this very object does not exist.
    async fn on_object(&self, verb: &str, kind: Kind, name: &str) -> Result<Option<Value>, Error> {
        let output = self
            .kubectl(&[verb, "--raw", &self.path(kind, &format!("/{name}"))], b"")
            .await?;
        let absent = output.stderr.contains("(NotFound)")
            && output.stderr.contains(&format!("\"{name}\" not found"));
        if absent {
            Ok(None)
        } else {
            output.succeeded()?.json().map(Some)
        }
    }

    /// Before 1.34, kubectl's raw requests drop the path of the server's address, and so may reach another cluster.
    async fn check_address(&self) -> Result<(), Error> {
        let server = self
            .kubectl(
                &[
                    "config",
                    "view",
                    "--minify",
                    "-o=jsonpath={.clusters[0].cluster.server}",
                ],
                b"",
            )
            .await?;
        if String::from_utf8_lossy(&server.stdout)
            .parse::<http::Uri>()
            .is_ok_and(|url| url.path().len() > 1)
        {
            let version: Value = self
                .kubectl(&["version", "--client", "-o=json"], b"")
                .await?
                .json()?;
            let minor = version["clientVersion"]["minor"]
                .as_str()
                .unwrap_or_default()
                .trim_end_matches('+')
                .parse();
            if minor.is_ok_and(|minor: u32| minor < 34) {
                return Err(Error::Refused(
                    "this cluster's address has a path, which needs kubectl 1.34 or later".into(),
                ));
            }
        }
        Ok(())
    }

    async fn list(&self, kind: Kind, query: &str) -> Result<Value, Error> {
        self.kubectl(&["get", "--raw", &self.path(kind, query)], b"")
            .await?
            .succeeded()?
            .json()
    }
}

impl Kubernetes {
    /// The cluster of the context that made a lease, or else the configured one.
    fn cluster(&self, made_in: Option<&String>) -> Cluster {
        let path = |path: &String| expand_home(path.as_ref()).display().to_string();
        let file = self
            .kubeconfig
            .iter()
            .map(|file| format!("--kubeconfig={}", path(file)));
        let context = made_in
            .or(self.context.as_ref())
            .map(|context| format!("--context={context}"));
        Cluster {
            argv: [path(&self.kubectl)]
                .into_iter()
                .chain(file)
                .chain(context)
                .collect(),
            namespace: self.namespace.clone(),
        }
    }

    /// `None` inside a cluster, where there are no contexts to confuse.
    async fn context_name(&self) -> Result<Option<String>, Error> {
        if self.context.is_some() {
            return Ok(self.context.clone());
        }
        let current = self
            .cluster(None)
            .kubectl(&["config", "current-context"], b"")
            .await?;
        Ok(current
            .status
            .success()
            .then(|| String::from_utf8_lossy(&current.stdout).trim().into()))
    }

    async fn wait_until_running(&self, cluster: &Cluster, name: &str) -> Result<(), Error> {
        let started = Instant::now();
        let mut wait = Backoff::new(POLL_WAITS.0, POLL_WAITS.1);
        loop {
            let pod = cluster
                .on_object("get", Kind::Pod, name)
                .await?
                .unwrap_or_default();
            let (status, container) = (
                &pod["status"],
                &pod["status"]["containerStatuses"][0]["state"],
            );
            let details = [
                &container["waiting"],
                &container["terminated"],
                &status["conditions"][0],
                status,
            ];
            let said = |key| {
                details
                    .iter()
                    .find_map(|detail| detail[key].as_str())
                    .unwrap_or_default()
            };
            let problem = match status["phase"].as_str() {
                Some("Running") if container["running"].is_object() => return Ok(()),
                None => Some("was deleted"),
                Some("Failed" | "Succeeded") => Some("ended"),
                _ if STUCK.contains(&said("reason")) => Some("cannot start"),
                _ => (started.elapsed() > self.start_timeout)
                    .then_some("did not start within `start_timeout`"),
            };
            if let Some(problem) = problem {
                let why =
                    gateway_text::one_line(&format!("{} {}", said("reason"), said("message")), 500);
                return Err(Error::Failed(format!("the pod {name} {problem}: {why}")));
            }
            wait.wait().await;
        }
    }
}

#[async_trait]
impl Provider for Kubernetes {
    async fn provision(&self, _: &Context, operation: &Operation) -> Result<Lease, Error> {
        let made_in = self.context_name().await?;
        let cluster = self.cluster(made_in.as_ref());
        let name = manifests::name(operation);
        let deadline = self
            .deadline
            .unwrap_or(operation.ttl.saturating_add(DEADLINE_MARGIN));
        // The API takes a 32-bit number of seconds.
        let deadline = deadline.min(Duration::from_secs(i32::MAX as u64));
        cluster
            .create(Kind::Policy, &manifests::policy(operation))
            .await?;
        cluster
            .create(Kind::Secret, &manifests::secret(operation))
            .await?;
        cluster
            .create(Kind::Pod, &manifests::pod(self, operation, deadline))
            .await?;
        self.wait_until_running(&cluster, &name).await?;
        let exec = [
            "exec",
            "--stdin",
            "--quiet",
            &format!("--namespace={}", self.namespace),
            &name,
            "--",
        ];
        let argv = cluster
            .argv
            .into_iter()
            .chain(exec.iter().chain(manifests::SSHD).map(|&word| word.into()))
            .collect();
        let expires_at = Some(operation.created_at + clock::millis(deadline));
        Ok(Lease {
            expires_at,
            made_in,
            directory: Some(format!("{}/outrigger", manifests::WORK)),
            ..Lease::new(
                name.clone(),
                operation.route(Dial::Command(argv), manifests::USER),
            )
        })
    }

    async fn inspect(&self, _: &Context, _: &Operation, lease: &Lease) -> Result<Presence, Error> {
        let pod = self
            .cluster(lease.made_in.as_ref())
            .on_object("get", Kind::Pod, &lease.id)
            .await?;
        let ended = pod.is_none_or(|pod| {
            matches!(
                pod["status"]["phase"].as_str(),
                Some("Failed" | "Succeeded")
            )
        });
        Ok(if ended {
            Presence::Gone
        } else {
            Presence::Alive
        })
    }

    async fn destroy(
        &self,
        _: &Context,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let cluster = self.cluster(lease.and_then(|lease| lease.made_in.as_ref()));
        let name = manifests::name(operation);
        let started = Instant::now();
        let mut wait = Backoff::new(POLL_WAITS.0, POLL_WAITS.1);
        // A deletion is only a request. The proof is that there is nothing left to delete.
        while cluster
            .on_object("delete", Kind::Pod, &name)
            .await?
            .is_some()
        {
            if started.elapsed() > REMOVAL_TIME {
                return Err(Error::Failed(format!(
                    "the pod {name} is still terminating; check its node and finalizers"
                )));
            }
            wait.wait().await;
        }
        cluster.on_object("delete", Kind::Secret, &name).await?;
        cluster
            .on_object("delete", Kind::Policy, &name)
            .await
            .map(drop)
    }

    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error> {
        let query = format!(
            "?labelSelector={}%3D{}",
            manifests::GATEWAY_LABEL,
            context.gateway
        );
        let mut found = Vec::new();
        for kind in [Kind::Policy, Kind::Pod] {
            let listed = self.cluster(None).list(kind, &query).await?;
            let items = listed["items"].as_array().into_iter().flatten();
            let operations = items
                .filter_map(|item| item["metadata"]["labels"][manifests::OPERATION_LABEL].as_str());
            found.extend(operations.filter_map(|operation| context.environment_of(operation)));
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    async fn preflight(&self, _: &Context) -> Result<(), Error> {
        if self.context.is_none() {
            let listed = self
                .cluster(None)
                .kubectl(&["config", "get-contexts", "--output=name"], b"")
                .await?
                .stdout;
            if listed.trim_ascii().contains(&b'\n') {
                let fix = "set `context`, so that switching between them never sends work to the wrong cluster";
                return Err(Error::Refused(format!(
                    "kubectl knows several contexts; {fix}"
                )));
            }
        }
        self.cluster(None).check_address().await?;
        let fix = "check `context` and `namespace`, and apply deploy/kubernetes/rbac.yaml";
        self.cluster(None)
            .list(Kind::Pod, "?limit=1")
            .await
            .map(drop)
            .map_err(|error| match error {
                Error::Unknown(why) => Error::Refused(format!("{why}; {fix}")),
                error => error,
            })
    }

    fn probes(&self) -> Probes {
        self.probe.clone()
    }
}
