//! Listing and leasing boxes, and reading their audit trail.

use gateway_domain::{
    advice::{Problem, Remedy},
    environment::EnvironmentRecord,
};
use gateway_store::audit::AuditFilter;
use outrigger_protocol::{
    control::{
        BoxLimit, CreateEnvironmentRequest, DebugCredential, Environment, EnvironmentRef,
        ListAuditRequest, ListAuditResponse, ListEnvironmentsRequest, ListEnvironmentsResponse,
    },
    ids::EnvironmentId,
    limits::BoxLimits,
};

use crate::{
    Error, Ops,
    request::{PageLimits, non_empty},
};

const AUDIT_PAGE: PageLimits = PageLimits {
    default: 100,
    max: 1000,
};
/// How much of an unknown id an error repeats.
const MAX_QUOTED_ID_CHARS: usize = 40;

impl Ops {
    /// Lists boxes, newest first.
    pub async fn list_environments(
        &self,
        request: ListEnvironmentsRequest,
    ) -> Result<ListEnvironmentsResponse, Error> {
        let mut environments = Vec::new();
        for record in self.store.environments(request.ended).await? {
            environments.push(self.describe_environment(&record).await?);
        }
        Ok(ListEnvironmentsResponse { environments })
    }

    /// Reads the one box whose id starts with the request's text.
    pub async fn get_environment(&self, request: EnvironmentRef) -> Result<Environment, Error> {
        let record = self.find_environment(&request.environment).await?;
        self.describe_environment(&record).await
    }

    /// Leases a box for a later session, and returns when it is ready. Each call leases another.
    pub async fn create_environment(
        &self,
        request: CreateEnvironmentRequest,
    ) -> Result<Environment, Error> {
        let config = self.config.get();
        let name = non_empty(request.profile).unwrap_or_else(|| config.default_placement().into());
        let profile = config.placement(&name).map_err(Error::invalid)?;
        if profile.is_none() {
            return Err(Error::invalid(
                "a box needs a profile; name one from config.toml",
            ));
        }
        if self.is_embedded {
            return Err(Error::needs_serve("a box that waits for a session"));
        }

        self.environments.preflight(&name).await?;
        let environment = self.environments.create(&name).await?;
        environment.ready().await?;
        self.describe_environment(&environment.record()).await
    }

    /// Records a box that `doctor` is about to lease, so that it is torn down even if `doctor`
    /// dies.
    pub async fn begin_trial(
        &self,
        request: CreateEnvironmentRequest,
    ) -> Result<Environment, Error> {
        let environment = self.environments.begin_trial(&request.profile).await?;
        self.describe_environment(&environment.record()).await
    }

    /// Closes a trial's record, once `doctor` has proof that no lease is left.
    pub async fn end_trial(&self, request: EnvironmentRef) -> Result<Environment, Error> {
        let record = self.find_environment(&request.environment).await?;
        let Some(environment) = self.environments.get(record.id) else {
            return self.describe_ended_environment(record.id).await;
        };
        if !environment.end_trial() {
            return Err(Error::NotNow(Problem::new(
                "that box is not on trial",
                Remedy::DestroyBox,
            )));
        }
        let ended = environment.ended().await;
        self.describe_environment(&ended).await
    }

    /// Reads one page of the audit trail, newest first, with its totals.
    pub async fn list_audit(&self, request: ListAuditRequest) -> Result<ListAuditResponse, Error> {
        let mut filter = AuditFilter {
            environment: None,
            session: None,
            before: if request.before > 0 {
                Some(request.before)
            } else {
                None
            },
            limit: AUDIT_PAGE.size_for(request.limit).into(),
        };
        if let Some(environment) = non_empty(request.environment) {
            filter.environment = Some(self.find_environment(&environment).await?.id);
        }
        if let Some(session) = non_empty(request.session) {
            filter.session = Some(self.sessions.find(&session).await?.id());
        }
        Ok(self.store.list_audit(filter).await?)
    }

    /// Mints a short-lived, read-only credential for a box's tunnel.
    pub async fn create_debug_credential(
        &self,
        request: EnvironmentRef,
    ) -> Result<DebugCredential, Error> {
        let record = self.find_environment(&request.environment).await?;
        let environment = self.environments.get(record.id);
        let tunnel = environment.and_then(|environment| environment.tunnel_socket());
        let (Some(claim), Some((socket, host_socket))) = (record.claim, tunnel) else {
            let advice = "that box has no tunnel; it has one while `serve` runs and a session is \
                          placed on it";
            return Err(Error::NotNow(advice.into()));
        };

        let (credential, expires_at_ms) = self.credentials.mint_read_only(record.id, claim.session);
        let host_socket = host_socket.map(|path| path.display().to_string());
        Ok(DebugCredential {
            credential,
            expires_at_ms,
            socket,
            host_socket: host_socket.unwrap_or_default(),
        })
    }

    /// The stored record of the one box whose id starts with `prefix`.
    pub(crate) async fn find_environment(&self, prefix: &str) -> Result<EnvironmentRecord, Error> {
        let mut found = if prefix.is_empty() {
            Vec::new()
        } else {
            self.store.find_environments(prefix).await?
        };
        let prefix = gateway_text::one_line(prefix, MAX_QUOTED_ID_CHARS);
        if found.len() > 1 {
            return Err(Error::invalid(format!(
                "several ids start with {prefix:?}; give more of it"
            )));
        }
        found.pop().ok_or_else(|| {
            Error::NotFound(Problem::new(
                format!("there is no box {prefix:?}"),
                Remedy::ListBoxes,
            ))
        })
    }

    /// Reads the record again, since the box may have ended after the caller read it.
    pub(crate) async fn describe_ended_environment(
        &self,
        id: EnvironmentId,
    ) -> Result<Environment, Error> {
        let record = self.find_environment(&id.to_string()).await?;
        self.describe_environment(&record).await
    }

    pub(crate) async fn describe_environment(
        &self,
        record: &EnvironmentRecord,
    ) -> Result<Environment, Error> {
        let problem = record
            .error
            .clone()
            .or_else(|| record.renewal_error.clone())
            .or_else(|| self.environments.get(record.id)?.damage());
        let holder = match record.claim {
            Some(claim) => self.store.session(claim.session).await?,
            None => None,
        };
        let idle_since = match &holder {
            _ if record.state.has_ended() => None,
            Some(holder) if holder.state.is_working() => None,
            Some(holder) => Some(holder.state.active_at),
            None => record.idle_since,
        };

        let error_advice = if record.damaged && !record.state.has_ended() {
            Some(Remedy::ForceDestroyBox.on(record.id).to_proto())
        } else {
            None
        };

        let mut environment = Environment {
            id: record.id.into(),
            profile: record.profile_name.clone(),
            provider: record.provider.clone(),
            lease: record.lease_id.clone().unwrap_or_default(),
            state: record.state.word().into(),
            created_at_ms: record.created_at,
            idle_since_ms: idle_since.unwrap_or_default(),
            expires_at_ms: record.expires_at.unwrap_or_default(),
            session_id: String::new(),
            session_name: String::new(),
            not_isolated: record.exposure().unwrap_or_default(),
            error: problem.unwrap_or_default(),
            error_advice,
            limits: match &record.lease {
                Some(lease) => describe_limits(&lease.limits),
                None => Vec::new(),
            },
        };
        if let Some(holder) = holder {
            environment.session_id = holder.identity.id.into();
            environment.session_name = holder.identity.name;
        }
        Ok(environment)
    }
}

fn describe_limits(limits: &BoxLimits) -> Vec<BoxLimit> {
    let mut described = Vec::new();
    for limit in &limits.limits {
        described.push(BoxLimit {
            name: limit.resource.word().into(),
            amount: limit.amount,
            mechanism: limit.mechanism.word().into(),
            text: limit.describe(),
        });
    }
    if let Some(wall) = limits.wall {
        described.push(BoxLimit {
            name: "wall".into(),
            amount: 0,
            mechanism: wall.word().into(),
            text: wall.describe().into(),
        });
    }
    described
}
