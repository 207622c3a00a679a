//! The MCP servers of a project's sessions, and its `.mcp.json`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use gateway_config::{
    Config,
    home::Home,
    mcp::{MCP_FILE_NAME, McpServers, parse_mcp_file},
    project::ProjectTable,
};

use crate::{
    Error, Project, Projects, SettingSource,
    file::{MAX_ERROR_CHARS, ProjectFile, read_settings},
    layers::Layer,
};

/// With more folders than this, the cache starts again.
const MAX_CACHED_FOLDERS: usize = 256;

/// The servers of the folders whose answer no file of the project can change. It spares every step
/// of their sessions a look at the project.
#[derive(Default)]
pub(crate) struct McpCache {
    /// The version of the config that the answers are for.
    config: Arc<Config>,
    by_folder: HashMap<PathBuf, Arc<McpServers>>,
}

impl ProjectFile {
    /// Reads `.mcp.json`, as a table that sets nothing else.
    pub(crate) fn read_mcp(root: &Path, home: &Home) -> Result<Option<Self>, String> {
        let Some(text) = read_settings(root, MCP_FILE_NAME, home)? else {
            return Ok(None);
        };
        let file = Self::parse_mcp(text).map_err(|error| {
            let error = format!("{}: {error}", root.join(MCP_FILE_NAME).display());
            gateway_text::one_line(&error, MAX_ERROR_CHARS)
        })?;
        Ok(Some(file))
    }

    pub(crate) fn parse_mcp(text: String) -> Result<Self, String> {
        let content = parse_mcp_file(&text)?;
        let table = ProjectTable {
            mcp: content.servers,
            ..ProjectTable::default()
        };
        Ok(Self {
            text,
            table,
            warnings: content.warnings,
        })
    }
}

impl Project {
    /// Its `.mcp.json`, if that is what the user has trusted.
    pub(crate) fn mcp_layer(&self) -> Option<Layer> {
        let file = self.mcp_file.as_ref().ok()?.as_ref()?;
        let is_trusted = self.record.grants.mcp_file.as_ref() == Some(&file.text);
        is_trusted.then(|| Layer {
            source: SettingSource::File,
            table: file.table.clone(),
            levels_up: 0,
        })
    }

    /// Says why its `.mcp.json` is unusable, if it is.
    pub fn mcp_file_error(&self) -> Option<&str> {
        self.mcp_file.as_ref().err().map(String::as_str)
    }

    /// A sentence about each server of its `.mcp.json` that cannot be used.
    pub(crate) fn mcp_file_warnings(&self) -> Vec<String> {
        let file = self.mcp_file.iter().flatten();
        file.flat_map(|file| file.warnings.clone()).collect()
    }

    fn mcp_servers(&self) -> McpServers {
        let mut servers = self.config.mcp.clone();
        for layer in self.layers() {
            servers.extend(layer.table.mcp);
        }
        servers.retain(|_, server| server.enabled != Some(false));
        servers
    }

    /// Whether a trusted file names servers. An edit of it ends that trust, and undoing the edit
    /// brings it back.
    fn has_trusted_servers(&self) -> bool {
        let in_settings = self
            .last_trusted_table()
            .is_some_and(|table| !table.mcp.is_empty());
        in_settings || self.record.grants.mcp_file.is_some()
    }
}

impl Projects {
    /// The servers of a session that was made in the folder `dir`.
    pub async fn mcp_servers(&self, dir: &Path) -> Result<Arc<McpServers>, Error> {
        // Without the lock, trust could be given between opening the project and caching it.
        let mut cache = self.mcp_cache.lock().await;
        let config = self.config.get();
        if !Arc::ptr_eq(&cache.config, &config) || cache.by_folder.len() >= MAX_CACHED_FOLDERS {
            *cache = McpCache {
                config,
                by_folder: HashMap::new(),
            };
        }
        if let Some(servers) = cache.by_folder.get(dir) {
            return Ok(servers.clone());
        }

        let project = match self.open(dir).await {
            Err(Error::Folder(_)) => return Ok(Arc::new(self.open_gone(dir).mcp_servers())),
            opened => opened?,
        };
        let servers = Arc::new(project.mcp_servers());
        if !project.has_trusted_servers() {
            cache.by_folder.insert(dir.into(), servers.clone());
        }
        Ok(servers)
    }
}
