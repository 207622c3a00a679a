//! A session's MCP tools.
//!
//! Before each model call, [`McpHubs::prepare_call`] makes sure that the transcript's list of tools
//! is that of the session's servers. The loop lists those that it runs, and the Gateway the rest.
//!
//! - `hub`: one session's servers, and what is known of their tools.
//! - `server`: a server that the Gateway calls, with its secrets.
//! - `specs`: the list that the model is offered.
//! - `call`: a call of a tool on such a server.

mod call;
mod hub;
mod server;
mod specs;

use std::{collections::HashMap, sync::Arc, time::Duration};

use gateway_config::{LiveConfig, mcp::McpServers};
use gateway_domain::{Refused, entry::EntryId, session::RunScope};
use gateway_project::Projects;
use gateway_session::{Caller, Error, Session};
use outrigger_protocol::{
    ids::SessionId,
    worker::{InferRequest, InferResult, StreamKind, infer_result::Next},
};
use parking_lot::Mutex;

pub use self::call::TOOL;
use self::{hub::SessionHub, server::GatewayServer};

/// A session's servers on the Gateway end after one to two of these with no turn.
const QUIET_PERIOD: Duration = Duration::from_mins(10);

type SharedHub = Arc<tokio::sync::Mutex<SessionHub>>;

/// The hubs of the sessions that have MCP servers, and have worked lately.
pub struct McpHubs {
    config: LiveConfig,
    projects: Arc<Projects>,
    hubs: Mutex<HashMap<SessionId, SharedHub>>,
}

impl McpHubs {
    pub fn new(config: LiveConfig, projects: Arc<Projects>) -> Self {
        Self {
            config,
            projects,
            hubs: Mutex::default(),
        }
    }

    /// Brings the session's tools up to date for a new model call. If the loop must first list its
    /// own servers' tools, this gives the answer that tells it so.
    pub async fn prepare_call(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        request: &mut InferRequest,
    ) -> Result<Option<InferResult>, Error> {
        let listings = request.mcp_listings.take();
        let scope = session.scope(request.scope.as_ref(), StreamKind::Inference)?;
        let state = session.state();
        let is_new_call = state.turn_of(caller, &scope).is_ok_and(|turn| {
            turn.inference_ack + 1 == scope.seq && !turn.is_stopping() && state.calling().is_none()
        });
        if !is_new_call {
            return Ok(None);
        }
        let Some(hub) = self.hub_of(session).await? else {
            return Ok(None);
        };

        let mut hub = hub.lock().await;
        self.follow_run(&mut hub, session, caller, scope).await?;
        if let Some(mcp_servers) = hub.take_loop_listings(scope, listings) {
            return Ok(Some(InferResult {
                next: Next::ListTools.into(),
                mcp_servers,
                ..InferResult::default()
            }));
        }
        hub.list_gateway_servers().await;
        hub.store_tools(session, caller, &scope).await?;
        Ok(None)
    }

    /// Ends every server that the Gateway runs.
    pub fn close(&self) {
        self.hubs.lock().clear();
    }

    /// A server that the Gateway calls for this run.
    async fn gateway_server(
        self: &Arc<Self>,
        session: &Arc<Session>,
        caller: Caller,
        scope: RunScope,
        name: &str,
    ) -> Result<Option<Arc<GatewayServer>>, Error> {
        let Some(hub) = self.hub_of(session).await? else {
            return Ok(None);
        };
        let mut hub = hub.lock().await;
        self.follow_run(&mut hub, session, caller, scope).await?;
        Ok(hub.gateway_server(name))
    }

    /// The settings are read once in each run.
    async fn follow_run(
        &self,
        hub: &mut SessionHub,
        session: &Session,
        caller: Caller,
        scope: RunScope,
    ) -> Result<(), Error> {
        if !hub.is_for(scope) {
            hub.begin_run(scope, caller, &*self.servers_of(session).await?);
        }
        Ok(())
    }

    /// `None` for a session that has no server, and has never had one.
    async fn hub_of(self: &Arc<Self>, session: &Arc<Session>) -> Result<Option<SharedHub>, Error> {
        if let Some(hub) = self.hubs.lock().get(&session.id()) {
            return Ok(Some(hub.clone()));
        }
        if session.state().tools_entry == EntryId::NONE
            && self.servers_of(session).await?.is_empty()
        {
            return Ok(None);
        }

        let mut hubs = self.hubs.lock();
        let hub = hubs.entry(session.id()).or_insert_with(|| {
            tokio::spawn(self.clone().close_when_quiet(session.clone()));
            Arc::new(SessionHub::new(self.config.clone()).into())
        });
        Ok(Some(hub.clone()))
    }

    async fn servers_of(&self, session: &Session) -> Result<Arc<McpServers>, Error> {
        let servers = self
            .projects
            .mcp_servers(session.identity.dir.as_ref())
            .await;
        servers.map_err(|error| match error {
            gateway_project::Error::Store(error) => error.into(),
            error => Refused::NotNow(gateway_text::chain(&error).into()).into(),
        })
    }

    async fn close_when_quiet(self: Arc<Self>, session: Arc<Session>) {
        let quiet = async {
            loop {
                let leaf = session.state().leaf;
                tokio::time::sleep(QUIET_PERIOD).await;
                let state = session.state();
                if state.turn.is_none() && state.leaf == leaf {
                    return;
                }
            }
        };
        tokio::select! {
            () = quiet => {}
            () = session.deleted() => {}
        }
        let hub = self.hubs.lock().remove(&session.id());
        drop(hub);
    }
}
