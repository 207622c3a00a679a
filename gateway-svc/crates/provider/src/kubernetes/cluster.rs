//! Requests to a cluster's API server, made through the user's kubectl.

use std::time::Duration;

use gateway_config::expand_home;
use serde_json::Value;
use tokio::process::Command;

use super::settings::KubernetesSettings;
use crate::{
    error::Error,
    process::{self, ProgramOutput},
};

/// The time for one request, including any login that kubectl has to do first.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
/// What kubectl prints when the API server has turned a request down for good.
const REFUSALS: [&str; 5] = [
    "(Forbidden)",
    "(Unauthorized)",
    "(BadRequest)",
    "(NotFound)",
    "is invalid",
];

/// The kinds of object that make up a lease, in the order in which they are created.
#[derive(Clone, Copy, PartialEq)]
pub enum ResourceKind {
    Policy,
    Secret,
    Pod,
}

/// One namespace of one cluster.
pub struct Cluster {
    /// kubectl, and the arguments that choose the cluster.
    argv: Vec<String>,
    namespace: String,
}

impl Cluster {
    /// The cluster of `context`. With `None`, it is the configured context, or else kubectl's
    /// current one.
    pub fn new(settings: &KubernetesSettings, context: Option<&str>) -> Self {
        let kubectl = expand_home(settings.kubectl.as_ref());
        let mut argv = vec![kubectl.display().to_string()];
        if let Some(file) = &settings.kubeconfig {
            let file = expand_home(file.as_ref());
            argv.push(format!("--kubeconfig={}", file.display()));
        }
        if let Some(context) = context.or(settings.context.as_deref()) {
            argv.push(format!("--context={context}"));
        }
        Self {
            argv,
            namespace: settings.namespace.clone(),
        }
    }

    /// The command line that runs `command` in a pod, with its stdin and stdout connected.
    pub fn exec_argv(&self, pod: &str, command: &[&str]) -> Vec<String> {
        let namespace = format!("--namespace={}", self.namespace);
        let exec = ["exec", "--stdin", "--quiet", &namespace, pod, "--"];

        let mut argv = self.argv.clone();
        argv.extend(exec.iter().chain(command).map(|&word| word.to_owned()));
        argv
    }

    /// Creates an object. It succeeds too if the object exists: its name holds the operation id, so
    /// it must be ours from an earlier try.
    pub async fn create(&self, kind: ResourceKind, manifest: &Value) -> Result<(), Error> {
        let path = self.path(kind, "?fieldValidation=Strict");
        let args = ["create", "--raw", &path, "-f", "-"];
        let output = self.kubectl(&args, manifest.to_string().as_bytes()).await?;
        if output.status.success() || output.stderr.contains("(AlreadyExists)") {
            return Ok(());
        }

        let message = output.failure_message();
        let is_refused = REFUSALS.iter().any(|words| output.stderr.contains(words));
        if !is_refused {
            Err(Error::Unknown(message))
        } else if kind == ResourceKind::Policy {
            // The policy is the first object of a lease, so nothing has been made.
            Err(Error::Refused(message))
        } else {
            Err(Error::Failed(message))
        }
    }

    /// Reads an object. Gives `None` if it does not exist.
    pub async fn get(&self, kind: ResourceKind, name: &str) -> Result<Option<Value>, Error> {
        self.request_object("get", kind, name).await
    }

    /// Asks for an object to be deleted. Gives `None` if there was nothing to delete.
    pub async fn delete(&self, kind: ResourceKind, name: &str) -> Result<Option<Value>, Error> {
        self.request_object("delete", kind, name).await
    }

    /// Lists the objects that match `query`, which starts with `?`.
    pub async fn list(&self, kind: ResourceKind, query: &str) -> Result<Value, Error> {
        let path = self.path(kind, query);
        let output = self.kubectl(&["get", "--raw", &path], b"").await?;
        output.require_success()?.json()
    }

    /// The name of kubectl's current context. It is `None` inside a cluster, which has no contexts.
    pub async fn current_context(&self) -> Result<Option<String>, Error> {
        let output = self.kubectl(&["config", "current-context"], b"").await?;
        if !output.status.success() {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy(&output.stdout).trim().into()))
    }

    pub async fn has_several_contexts(&self) -> Result<bool, Error> {
        let args = ["config", "get-contexts", "--output=name"];
        let names = self.kubectl(&args, b"").await?.stdout;
        Ok(names.trim_ascii().contains(&b'\n'))
    }

    /// Fails if kubectl would send our requests to the wrong address. Before 1.34, a raw request
    /// drops any path in the server's URL, and so may reach another cluster.
    pub async fn check_address(&self) -> Result<(), Error> {
        let args = [
            "config",
            "view",
            "--minify",
            "-o=jsonpath={.clusters[0].cluster.server}",
        ];
        let printed = self.kubectl(&args, b"").await?.stdout;
        let server = String::from_utf8_lossy(&printed).parse::<http::Uri>();
        let has_path = server.is_ok_and(|url| url.path().len() > 1);

        if has_path
            && self
                .kubectl_minor_version()
                .await?
                .is_some_and(|minor| minor < 34)
        {
            return Err(Error::Refused(
                "this cluster's address has a path, which needs kubectl 1.34 or later".into(),
            ));
        }
        Ok(())
    }

    async fn kubectl_minor_version(&self) -> Result<Option<u32>, Error> {
        let output = self
            .kubectl(&["version", "--client", "-o=json"], b"")
            .await?;
        let version: Value = output.json()?;
        let minor = version["clientVersion"]["minor"]
            .as_str()
            .unwrap_or_default();
        Ok(minor.trim_end_matches('+').parse().ok())
    }

    /// Gives `None` only if the API server says that this very object does not exist. A "not found"
    /// about anything else proves nothing, and is an error.
    async fn request_object(
        &self,
        verb: &str,
        kind: ResourceKind,
        name: &str,
    ) -> Result<Option<Value>, Error> {
        let path = self.path(kind, &format!("/{name}"));
        let output = self.kubectl(&[verb, "--raw", &path], b"").await?;

        let is_absent = output.stderr.contains("(NotFound)")
            && output.stderr.contains(&format!("\"{name}\" not found"));
        if is_absent {
            return Ok(None);
        }
        output.require_success()?.json().map(Some)
    }

    /// The API path of a kind's collection, followed by `rest`. We give kubectl raw paths because
    /// they spare it its discovery requests.
    fn path(&self, kind: ResourceKind, rest: &str) -> String {
        let (api, plural) = match kind {
            ResourceKind::Policy => ("apis/networking.k8s.io/v1", "networkpolicies"),
            ResourceKind::Secret => ("api/v1", "secrets"),
            ResourceKind::Pod => ("api/v1", "pods"),
        };
        format!("/{api}/namespaces/{}/{plural}{rest}", self.namespace)
    }

    async fn kubectl(&self, args: &[&str], input: &[u8]) -> Result<ProgramOutput, Error> {
        let mut command = Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).args(args);
        process::run(&mut command, input, REQUEST_TIMEOUT).await
    }
}
