//! What a session's requests start with: its frozen prefix, and then the tools of its MCP servers.

use std::sync::Arc;

use gateway_domain::entry::{EntryBody, EntryId, Prefix, ToolSpec};

use crate::{Error, Session};

/// A prefix, with the entry whose tools it holds.
#[derive(Clone)]
pub(crate) struct CachedPrefix {
    tools_entry: EntryId,
    prefix: Arc<Prefix>,
}

impl Session {
    /// The prefix of the next request.
    pub async fn prefix(&self) -> Result<Arc<Prefix>, Error> {
        let tools_entry = self.state().tools_entry;
        let cached = self.prefix.lock().clone();
        if let Some(cached) = cached.filter(|cached| cached.tools_entry == tools_entry) {
            return Ok(cached.prefix);
        }

        let mut prefix = self.frozen().await?.prefix.clone();
        prefix.tools.extend(self.tools_in(tools_entry).await?);
        let prefix = Arc::new(prefix);
        *self.prefix.lock() = Some(CachedPrefix {
            tools_entry,
            prefix: prefix.clone(),
        });
        Ok(prefix)
    }

    /// The MCP tools that the model is offered.
    pub async fn mcp_tools(&self) -> Result<Vec<ToolSpec>, Error> {
        self.tools_in(self.state().tools_entry).await
    }

    /// A damaged entry counts as an empty list, which the next listing replaces.
    async fn tools_in(&self, id: EntryId) -> Result<Vec<ToolSpec>, Error> {
        if id == EntryId::NONE {
            return Ok(Vec::new());
        }
        match &self.entry(id).await?.body {
            EntryBody::Tools(tools) => Ok(tools.clone()),
            _ => Ok(Vec::new()),
        }
    }
}
