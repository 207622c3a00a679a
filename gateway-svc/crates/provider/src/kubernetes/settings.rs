//! The `settings` of a `kubernetes` profile.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use crate::{
    probes::Probes,
    settings::{BadSetting, require, require_program, require_whole_paths},
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// The box's container image. Required.
    pub image: String,
    /// The namespace of every object. Default: `"outrigger"`.
    pub namespace: String,
    /// kubectl's context. It is required if kubectl knows several. Default: the current one.
    pub context: Option<String>,
    /// The path of kubectl's config file. Default: kubectl's own.
    pub kubeconfig: Option<String>,
    /// The program. Default: `kubectl` on the PATH.
    pub kubectl: String,
    /// The CPUs to reserve, as a Kubernetes quantity. Default: `"1"`.
    pub cpu: String,
    /// The memory limit, as a quantity. Default: `"4Gi"`.
    pub memory: String,
    /// The limit on ephemeral storage, as a quantity. Default: `"10Gi"`.
    pub disk: String,
    /// The pod's `runtimeClassName`. Default: none.
    pub runtime_class: Option<String>,
    /// The pod's `nodeSelector`. Default: none.
    pub node_selector: BTreeMap<String, String>,
    /// The names of the pod's `imagePullSecrets`. Default: none.
    pub image_pull_secrets: Vec<String>,
    /// The age at which the cluster ends the pod, even with no Gateway. Default: a day more than
    /// the profile's `ttl`.
    #[serde(with = "humantime_serde")]
    pub deadline: Option<Duration>,
    /// How long scheduling the pod and pulling its image may take. Default: 10 min.
    #[serde(with = "humantime_serde")]
    pub start_timeout: Duration,
    /// Where a sealed box must fail to connect.
    pub probe: Probes,
}

impl Default for KubernetesSettings {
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

impl KubernetesSettings {
    pub fn validate(&self) -> Result<(), BadSetting> {
        require(
            !self.image.is_empty(),
            "image",
            "name the box image; deploy/kubernetes has its recipe",
        )?;
        require(
            is_namespace_name(&self.namespace),
            "namespace",
            "use lower-case letters, digits and dashes",
        )?;
        require(
            self.deadline.is_none_or(|time| time.as_secs() > 0),
            "deadline",
            "set it to \"1s\" or more",
        )?;
        require_whole_paths("kubeconfig", &self.kubeconfig)?;
        require_program("kubectl", &self.kubectl)
    }
}

fn is_namespace_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
