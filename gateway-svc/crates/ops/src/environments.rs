//! Boxes and their audit trail.

use outrigger_protocol::{
    control::{
        CreateEnvironmentRequest, DebugCredential, DestroyEnvironmentRequest, Environment,
        EnvironmentRef, ListAuditRequest, ListAuditResponse, ListEnvironmentsRequest,
        ListEnvironmentsResponse,
    },
    ids::EnvironmentId,
};

use super::{
    Error, Ops, given, needs_serve,
    sessions::{mode, page_size},
};
use gateway_domain::{
    environment::{Record, State},
    placement::Event,
};
use gateway_environment::Release;
use gateway_store::audit::Filter;

/// The default and the largest page.
const AUDIT_PAGE: (u32, u32) = (100, 1000);

impl Ops {
    pub async fn list_environments(
        &self,
        request: ListEnvironmentsRequest,
    ) -> Result<ListEnvironmentsResponse, Error> {
        let mut environments = Vec::new();
        for record in self.store.environments(request.ended).await? {
            environments.push(self.describe(&record).await?);
        }
        Ok(ListEnvironmentsResponse { environments })
    }

    pub async fn get_environment(&self, request: EnvironmentRef) -> Result<Environment, Error> {
        self.describe(&self.find_environment(&request.environment).await?)
            .await
    }

    pub async fn create_environment(
        &self,
        request: CreateEnvironmentRequest,
    ) -> Result<Environment, Error> {
        let profile =
            given(request.profile).unwrap_or_else(|| self.config.default_placement().into());
        if self
            .config
            .placement(&profile)
            .map_err(Error::Invalid)?
            .is_none()
        {
            return Err(Error::Invalid(
                "a box needs a profile; name one from config.toml".into(),
            ));
        } else if self.hosted {
            return Err(needs_serve("a box that waits for a session"));
        }
        self.environments.preflight(&profile).await?;
        let environment = self.environments.create(&profile).await?;
        environment.ready().await?;
        self.describe(&environment.record()).await
    }

    pub async fn destroy_environment(
        &self,
        request: DestroyEnvironmentRequest,
    ) -> Result<Environment, Error> {
        let record = self.find_environment(&request.environment).await?;
        let Some(environment) = self.environments.get(record.id) else {
            return self.describe_ended(record.id).await;
        };
        if environment.record().damaged && !request.force {
            return Err(Error::NotNow(environment.damage().unwrap_or_default()));
        }
        self.placements.act();
        // A box that a session has claimed is given up only through that session, which collects its work.
        while !environment.release_unclaimed().await? {
            let Some(claim) = environment.record().claim else {
                continue;
            };
            let session = match self.sessions.get(claim.session).await {
                Err(gateway_session::Error::NotFound(_)) => {
                    environment
                        .release_for(claim.session, Release::Destroy)
                        .await?;
                    continue;
                }
                session => session?,
            };
            let driver = self.placements.drive(&session);
            if session
                .state()
                .placement
                .assignment()
                .is_some_and(|assignment| assignment.environment == record.id)
            {
                driver.vacate(mode(request.force)).await?;
                continue;
            }
            let error = Some("its new box was destroyed".into());
            let abort = Event::Abort {
                generation: gateway_domain::Generation::new(claim.generation),
                error,
            };
            session
                .change("move.abort", |draft| Ok(draft.place(abort).is_ok()))
                .await?;
            if !driver.release_strays().await {
                return Err(Error::Unavailable(
                    "the box could not be released; repeat the command".into(),
                ));
            }
        }
        let ended = if request.force {
            environment.ended_or_silent().await?
        } else {
            environment.ended().await
        };
        self.describe(&ended).await
    }

    pub async fn begin_trial(
        &self,
        request: CreateEnvironmentRequest,
    ) -> Result<Environment, Error> {
        self.describe(
            &self
                .environments
                .begin_trial(&request.profile)
                .await?
                .record(),
        )
        .await
    }

    pub async fn end_trial(&self, request: EnvironmentRef) -> Result<Environment, Error> {
        let record = self.find_environment(&request.environment).await?;
        let Some(environment) = self.environments.get(record.id) else {
            return self.describe_ended(record.id).await;
        };
        if !environment.end_trial() {
            return Err(Error::NotNow(
                "that box is not on trial; use `gateway-svc env destroy`".into(),
            ));
        }
        self.describe(&*environment.ended().await).await
    }

    pub async fn list_audit(&self, request: ListAuditRequest) -> Result<ListAuditResponse, Error> {
        let limit = page_size(request.limit, AUDIT_PAGE).into();
        let mut filter = Filter {
            environment: None,
            session: None,
            before: Some(request.before).filter(|&id| id > 0),
            limit,
        };
        if let Some(environment) = given(request.environment) {
            filter.environment = Some(self.find_environment(&environment).await?.id);
        }
        if let Some(session) = given(request.session) {
            filter.session = Some(self.sessions.find(&session).await?.id());
        }
        Ok(self.store.list_audit(filter).await?)
    }

    pub async fn create_debug_credential(
        &self,
        request: EnvironmentRef,
    ) -> Result<DebugCredential, Error> {
        let record = self.find_environment(&request.environment).await?;
        let tunnel = self
            .environments
            .get(record.id)
            .and_then(|environment| environment.tunnel_socket());
        let (claim, (socket, host_socket)) = record.claim.zip(tunnel).ok_or_else(|| {
            Error::NotNow("that box has no tunnel; it has one while `serve` runs and a session is placed on it".into())
        })?;
        let (credential, expires_at_ms) = self.credentials.mint_read_only(record.id, claim.session);
        let host_socket = host_socket
            .map(|path| path.display().to_string())
            .unwrap_or_default();
        Ok(DebugCredential {
            credential,
            expires_at_ms,
            socket,
            host_socket,
        })
    }

    async fn find_environment(&self, prefix: &str) -> Result<Record, Error> {
        let mut found = if prefix.is_empty() {
            Vec::new()
        } else {
            self.store.find_environments(prefix).await?
        };
        let prefix = gateway_text::one_line(prefix, 40);
        match (found.pop(), found.is_empty()) {
            (Some(record), true) => Ok(record),
            (Some(_), false) => Err(Error::Invalid(format!(
                "several ids start with {prefix:?}; give more of it"
            ))),
            (None, _) => Err(Error::NotFound(format!(
                "there is no box {prefix:?}; `gateway-svc env list` shows them"
            ))),
        }
    }

    /// Reads the row again, since the box may have ended after the caller found it.
    async fn describe_ended(&self, id: EnvironmentId) -> Result<Environment, Error> {
        self.describe(&self.find_environment(&id.to_string()).await?)
            .await
    }

    async fn describe(&self, record: &Record) -> Result<Environment, Error> {
        let ended = matches!(record.state, State::Destroyed | State::Failed);
        let problem = record.error.clone().or(record.renewal_error.clone());
        let problem = problem.or_else(|| self.environments.get(record.id)?.damage());
        let holder = match record.claim {
            Some(claim) => self.store.session(claim.session).await?,
            None => None,
        };
        let idle_since = match &holder {
            Some(holder) => Some(holder.state.active_at).filter(|_| !holder.state.working()),
            None => record.idle_since,
        };
        Ok(Environment {
            id: record.id.into(),
            profile: record.profile_name.clone(),
            provider: record.provider.clone(),
            lease: record.lease_id.clone().unwrap_or_default(),
            state: record.state.word().into(),
            created_at_ms: record.created_at,
            idle_since_ms: idle_since.filter(|_| !ended).unwrap_or_default(),
            expires_at_ms: record.expires_at.unwrap_or_default(),
            session_id: holder
                .as_ref()
                .map(|holder| holder.identity.id.into())
                .unwrap_or_default(),
            session_name: holder
                .map(|holder| holder.identity.name)
                .unwrap_or_default(),
            not_isolated: record.exposure().unwrap_or_default(),
            error: problem.unwrap_or_default(),
        })
    }
}
