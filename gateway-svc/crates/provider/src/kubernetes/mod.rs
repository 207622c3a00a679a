//! `kubernetes`: a pod for each lease, made through the user's kubectl, with SSH carried by
//! `kubectl exec`.
//!
//! The deny-all network policy is made first and removed last, so no pod is ever without it. A
//! lease stays with the context that made it: after `kubectl config use-context`, another cluster's
//! "not found" would prove nothing.
//!
//! - `settings`: the profile's keys.
//! - `manifests`: the three objects of a lease.
//! - `cluster`: requests to the API server.
//! - `pod_status`: whether a pod is running, starting or lost.

mod cluster;
mod manifests;
mod pod_status;
mod settings;

use std::time::Duration;

use async_trait::async_trait;
use gateway_domain::environment::{Dial, Lease};
use gateway_support::clock;
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use tokio::time::Instant;

use self::{
    cluster::{Cluster, ResourceKind},
    pod_status::PodStatus,
    settings::KubernetesSettings,
};
use crate::{
    context::ProviderContext,
    contract::{Presence, Provider},
    error::Error,
    operation::Operation,
    probes::Probes,
    settings::{BadSetting, parse},
};

/// How long a deleted pod has to disappear before this try at teardown fails.
const REMOVAL_TIMEOUT: Duration = Duration::from_mins(1);
const FIRST_POLL_WAIT: Duration = Duration::from_millis(100);
const LONGEST_POLL_WAIT: Duration = Duration::from_secs(3);
/// How long a pod may outlive the profile's `ttl`, so that a turn which is running then can finish.
const DEADLINE_MARGIN: Duration = Duration::from_hours(24);
/// The API takes a pod's deadline as a 32-bit number of seconds.
const MAX_DEADLINE: Duration = Duration::from_secs(i32::MAX as u64);

struct Kubernetes {
    settings: KubernetesSettings,
}

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let settings: KubernetesSettings = parse(settings)?;
    settings.validate()?;
    Ok(Box::new(Kubernetes { settings }))
}

impl Kubernetes {
    /// The cluster in which new leases are made.
    fn configured_cluster(&self) -> Cluster {
        Cluster::new(&self.settings, None)
    }

    /// The cluster in which a lease was made.
    fn cluster_of(&self, lease: &Lease) -> Cluster {
        Cluster::new(&self.settings, lease.made_in.as_deref())
    }

    /// The age at which the cluster ends the operation's pod.
    fn pod_deadline(&self, operation: &Operation) -> Duration {
        let default = operation.ttl.saturating_add(DEADLINE_MARGIN);
        self.settings.deadline.unwrap_or(default).min(MAX_DEADLINE)
    }

    async fn wait_until_running(&self, cluster: &Cluster, name: &str) -> Result<(), Error> {
        let started_at = Instant::now();
        let mut backoff = Backoff::new(FIRST_POLL_WAIT, LONGEST_POLL_WAIT);
        loop {
            let pod = cluster
                .get(ResourceKind::Pod, name)
                .await?
                .unwrap_or_default();
            let status = PodStatus::of(&pod);
            if status.is_running() {
                return Ok(());
            }

            let problem = match status.fatal_problem() {
                Some(problem) => problem,
                None if started_at.elapsed() > self.settings.start_timeout => {
                    "did not start within `start_timeout`"
                }
                None => {
                    backoff.wait().await;
                    continue;
                }
            };
            let why = status.explanation();
            return Err(Error::Failed(format!("the pod {name} {problem}: {why}")));
        }
    }
}

/// Deletes a pod and waits for it to go. A deletion is only a request, so the proof is that there
/// is nothing left to delete.
async fn remove_pod(cluster: &Cluster, name: &str) -> Result<(), Error> {
    let started_at = Instant::now();
    let mut backoff = Backoff::new(FIRST_POLL_WAIT, LONGEST_POLL_WAIT);
    while cluster.delete(ResourceKind::Pod, name).await?.is_some() {
        if started_at.elapsed() > REMOVAL_TIMEOUT {
            return Err(Error::Failed(format!(
                "the pod {name} is still terminating; check its node and finalizers"
            )));
        }
        backoff.wait().await;
    }
    Ok(())
}

#[async_trait]
impl Provider for Kubernetes {
    async fn provision(&self, _: &ProviderContext, operation: &Operation) -> Result<Lease, Error> {
        let context_name = match &self.settings.context {
            Some(name) => Some(name.clone()),
            None => self.configured_cluster().current_context().await?,
        };
        let cluster = Cluster::new(&self.settings, context_name.as_deref());
        let name = manifests::name(operation);
        let deadline = self.pod_deadline(operation);

        let policy = manifests::policy(operation);
        let secret = manifests::secret(operation);
        let pod = manifests::pod(&self.settings, operation, deadline);
        cluster.create(ResourceKind::Policy, &policy).await?;
        cluster.create(ResourceKind::Secret, &secret).await?;
        cluster.create(ResourceKind::Pod, &pod).await?;
        self.wait_until_running(&cluster, &name).await?;

        let dial = Dial::Command(cluster.exec_argv(&name, manifests::SSHD_COMMAND));
        Ok(Lease {
            expires_at: Some(operation.created_at + clock::millis(deadline)),
            made_in: context_name,
            directory: Some(format!("{}/outrigger", manifests::WORK_VOLUME_PATH)),
            ..Lease::new(name, operation.route(dial, manifests::USER))
        })
    }

    async fn inspect(
        &self,
        _: &ProviderContext,
        _: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let cluster = self.cluster_of(lease);
        match cluster.get(ResourceKind::Pod, &lease.id).await? {
            Some(pod) if !PodStatus::of(&pod).has_ended() => Ok(Presence::Alive),
            _ => Ok(Presence::Gone),
        }
    }

    async fn destroy(
        &self,
        _: &ProviderContext,
        operation: &Operation,
        lease: Option<&Lease>,
    ) -> Result<(), Error> {
        let cluster = match lease {
            Some(lease) => self.cluster_of(lease),
            None => self.configured_cluster(),
        };
        let name = manifests::name(operation);

        remove_pod(&cluster, &name).await?;
        cluster.delete(ResourceKind::Secret, &name).await?;
        cluster.delete(ResourceKind::Policy, &name).await?;
        Ok(())
    }

    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        let cluster = self.configured_cluster();
        let query = format!(
            "?labelSelector={}%3D{}",
            manifests::GATEWAY_LABEL,
            context.gateway
        );

        let mut found = Vec::new();
        for kind in [ResourceKind::Policy, ResourceKind::Pod] {
            let listed = cluster.list(kind, &query).await?;
            let items = listed["items"].as_array().into_iter().flatten();
            let operation_ids = items
                .filter_map(|item| item["metadata"]["labels"][manifests::OPERATION_LABEL].as_str());
            found.extend(operation_ids.filter_map(|id| context.environment_of(id)));
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    async fn preflight(&self, _: &ProviderContext) -> Result<(), Error> {
        let cluster = self.configured_cluster();
        if self.settings.context.is_none() && cluster.has_several_contexts().await? {
            return Err(Error::Refused(
                "kubectl knows several contexts; set `context`, so that switching between them \
                 never sends work to the wrong cluster"
                    .into(),
            ));
        }
        cluster.check_address().await?;

        match cluster.list(ResourceKind::Pod, "?limit=1").await {
            Ok(_) => Ok(()),
            Err(Error::Unknown(why)) => Err(Error::Refused(format!(
                "{why}; check `context` and `namespace`, and apply deploy/kubernetes/rbac.yaml"
            ))),
            Err(error) => Err(error),
        }
    }

    fn probes(&self) -> Probes {
        self.settings.probe.clone()
    }
}
