//! One session's MCP servers, and what is known of their tools. None of it is stored: a new hub asks
//! again, and finds the list that the transcript has.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::join_all;
use gateway_config::{
    LiveConfig,
    gateway::LocalExec,
    mcp::{McpServerConfig, McpServers},
};
use gateway_domain::{
    Refused,
    entry::NoticeLevel,
    session::{Draft, RunScope},
};
use gateway_session::{Caller, Error, Session};
use outrigger_protocol::worker::{McpCommand, McpListing, McpListings};

use super::{server::GatewayServer, specs::ToolList};

/// Completes "The MCP server NAME". Such a server could run the agent's own code, unasked.
const NOT_ON_GATEWAY: &str = "runs beside the workspace, so a local session has it only with \
    local_exec = \"allow\". Move the session to a box, or give the server on = \"gateway\"";

pub struct SessionHub {
    config: LiveConfig,
    /// The run that the servers were last looked up for.
    run: Option<RunScope>,
    gateway_servers: BTreeMap<String, Arc<GatewayServer>>,
    loop_servers: Vec<McpCommand>,
    /// The settings of every server of the run.
    settings: McpServers,
    loop_listing: LoopListing,
    /// The model call that the loop last sent listings for. Each call may bring them once, or a box
    /// could fill the transcript with lists without ever taking a step.
    listed_for: Option<RunScope>,
    /// The latest listing of each server, wherever it runs.
    listings: BTreeMap<String, McpListing>,
    /// Whether `listings` may differ from the transcript's list.
    has_news: bool,
    /// What the user was told when the list was last stored.
    warnings: Vec<String>,
}

/// Where things stand with the tools of the servers that the loop runs.
#[derive(Clone, Copy, PartialEq)]
enum LoopListing {
    Current,
    /// The loop has yet to be told which servers to run.
    Needed,
    Asked,
}

impl SessionHub {
    pub fn new(config: LiveConfig) -> Self {
        Self {
            config,
            run: None,
            gateway_servers: BTreeMap::new(),
            loop_servers: Vec::new(),
            settings: McpServers::new(),
            loop_listing: LoopListing::Current,
            listed_for: None,
            listings: BTreeMap::new(),
            has_news: true,
            warnings: Vec::new(),
        }
    }

    pub fn is_for(&self, scope: RunScope) -> bool {
        self.run == Some(scope.of_run())
    }

    pub fn gateway_server(&self, name: &str) -> Option<Arc<GatewayServer>> {
        self.gateway_servers.get(name).cloned()
    }

    /// Takes the servers of a new run. Those that are unchanged go on running, and those that
    /// failed get another try.
    pub fn begin_run(&mut self, scope: RunScope, caller: Caller, servers: &McpServers) {
        // An idle local loop is replaced without a new epoch.
        let is_same_loop =
            caller != Caller::Local && self.run.is_some_and(|run| run.epoch == scope.epoch);
        self.run = Some(scope.of_run());
        self.settings = servers.clone();
        self.has_news = true;
        self.listings
            .retain(|name, listing| servers.contains_key(name) && listing.error.is_empty());

        let may_run_commands =
            caller != Caller::Local || self.config.get().gateway.local_exec == LocalExec::Allow;
        let mut earlier = std::mem::take(&mut self.gateway_servers);
        let mut loop_servers = Vec::new();
        for (name, server) in servers {
            if server.is_on_gateway() {
                self.add_gateway_server(name, server, earlier.remove(name));
            } else if may_run_commands {
                loop_servers.push(loop_command(name, server));
            } else {
                self.listings
                    .insert(name.clone(), failed(name, NOT_ON_GATEWAY));
            }
        }

        let is_listed =
            |server: &McpCommand| is_same_loop && self.listings.contains_key(&server.name);
        let is_current = self.loop_listing == LoopListing::Current
            && loop_servers == self.loop_servers
            && loop_servers.iter().all(is_listed);
        if !is_current {
            self.loop_listing = LoopListing::Needed;
        }
        self.loop_servers = loop_servers;
    }

    fn add_gateway_server(
        &mut self,
        name: &str,
        settings: &McpServerConfig,
        earlier: Option<Arc<GatewayServer>>,
    ) {
        let server = match earlier {
            Some(earlier) if earlier.settings == *settings => earlier,
            _ => {
                self.listings.remove(name);
                Arc::new(GatewayServer::new(name, settings, self.config.clone()))
            }
        };
        self.gateway_servers.insert(name.into(), server);
    }

    /// Takes what came with a loop's request. Gives the servers that it must run and list first, if
    /// it must.
    pub fn take_loop_listings(
        &mut self,
        call: RunScope,
        given: Option<McpListings>,
    ) -> Option<Vec<McpCommand>> {
        // Listings that come unasked are of the servers that the loop had before.
        let is_answer = given.as_ref().is_some_and(|given| given.is_answer);
        if self.loop_listing == LoopListing::Needed
            || (self.loop_listing == LoopListing::Asked && !is_answer)
        {
            self.loop_listing = LoopListing::Asked;
            return Some(self.loop_servers.clone());
        }
        self.loop_listing = LoopListing::Current;

        let mut given = given.filter(|_| self.listed_for != Some(call))?;
        for McpCommand { name, .. } in &self.loop_servers {
            let own = given
                .servers
                .iter_mut()
                .find(|listing| listing.server == *name);
            let listing = own.map_or_else(|| failed(name, "was not listed"), std::mem::take);
            self.listings.insert(name.clone(), listing);
        }
        self.listed_for = Some(call);
        self.has_news = true;
        None
    }

    /// Lists the Gateway's servers that have no listing, or say that their tools have changed.
    pub async fn list_gateway_servers(&mut self) {
        let servers = self.gateway_servers.iter();
        let due = servers.filter(|(name, server)| {
            !self.listings.contains_key(*name) || server.client.has_new_tools()
        });
        let lists: Vec<_> = due.map(|(_, server)| server.client.list()).collect();
        for listing in join_all(lists).await {
            self.listings.insert(listing.server.clone(), listing);
            self.has_news = true;
        }
    }

    /// Stores the list of tools if it has changed, and tells the user of any new trouble.
    pub async fn store_tools(
        &mut self,
        session: &Session,
        caller: Caller,
        scope: &RunScope,
    ) -> Result<(), Error> {
        if !self.has_news {
            return Ok(());
        }
        let stored = session.mcp_tools().await?;
        let mut list = ToolList::default();
        for (name, settings) in &self.settings {
            if let Some(listing) = self.listings.get(name) {
                list.add_server(listing, settings, &stored);
            }
        }

        let store = |draft: &mut Draft| {
            if list.tools != stored {
                draft.offer_tools(caller, scope, list.tools)?;
            }
            for warning in list
                .warnings
                .iter()
                .filter(|warning| !self.warnings.contains(warning))
            {
                draft.notice(NoticeLevel::Warning, warning.as_str());
            }
            Ok::<_, Refused>(())
        };
        session.change("tool.list", store).await?;
        self.warnings = list.warnings;
        self.has_news = false;
        Ok(())
    }
}

fn loop_command(name: &str, server: &McpServerConfig) -> McpCommand {
    McpCommand {
        name: name.into(),
        command: server.command.clone(),
        env: server.env.clone().into_iter().collect(),
        tools: server.tools.clone(),
        timeout_ms: gateway_support::clock::millis(server.call_timeout()).unsigned_abs(),
    }
}

fn failed(server: &str, error: &str) -> McpListing {
    McpListing {
        server: server.into(),
        tools: Vec::new(),
        error: error.into(),
    }
}

#[cfg(test)]
mod tests {
    use gateway_config::Config;
    use gateway_domain::{Epoch, Generation};
    use outrigger_protocol::ids::RunId;

    use super::*;

    /// Begins a local run that has one server for its loop, and gives the scope of its first call.
    fn begin_run(hub: &mut SessionHub) -> RunScope {
        let scope = RunScope {
            generation: Generation::NONE,
            run: RunId::random(),
            epoch: Epoch::new(1),
            seq: 1,
        };
        let config = hub.config.get();
        hub.begin_run(scope, Caller::Local, &config.mcp);
        scope
    }

    fn listings(is_answer: bool, error: &str) -> Option<McpListings> {
        Some(McpListings {
            servers: vec![failed("a", error)],
            is_answer,
        })
    }

    #[test]
    fn each_local_run_is_asked_until_it_answers_and_each_call_may_list_once() {
        let text = "gateway.local_exec = 'allow'\nmcp.a.command = ['a']";
        let config = Config::parse("config.toml".as_ref(), text.into()).unwrap();
        let mut hub = SessionHub::new(LiveConfig::new(config.into()));
        for _run in 0..2 {
            let call = begin_run(&mut hub);
            for _repeat in 0..2 {
                assert!(hub.take_loop_listings(call, listings(false, "")).is_some());
            }
            assert_eq!(hub.take_loop_listings(call, listings(true, "")), None);
            assert_eq!(hub.take_loop_listings(call, listings(true, "again")), None);
            assert_eq!(hub.listings["a"].error, "");
        }
    }
}
