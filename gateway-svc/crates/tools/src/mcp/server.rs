//! An MCP server that the Gateway runs or dials. It gets only the secrets that its settings name,
//! and nothing that it says shows them.

use std::{collections::HashMap, env, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use gateway_config::{Config, LiveConfig, mcp::McpServerConfig};
use gateway_model_api::http::{build_client, root_cause};
use http::{HeaderName, HeaderValue};
use outrigger_agent::{CommandConnector, MachineKind, Secrets, Workplace};
use outrigger_mcp::{
    Connection, Connector, Error, Handshake, MAX_MESSAGE_BYTES, McpServer, ServerTerms, expand,
    variables_in,
};

use parking_lot::Mutex;
use reqwest::Url;
use rmcp::transport::{
    StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
};

pub struct GatewayServer {
    pub settings: McpServerConfig,
    pub client: McpServer,
}

/// Reads the secrets afresh for each connection, since a token may have been renewed.
struct GatewayConnector {
    settings: McpServerConfig,
    config: LiveConfig,
    /// Those that the latest connection was given.
    secrets: Mutex<Secrets>,
}

/// The value of each secret, by name.
type SecretValues = HashMap<String, String>;

impl GatewayServer {
    /// Starts nothing.
    pub fn new(name: &str, settings: &McpServerConfig, config: LiveConfig) -> Self {
        let terms = ServerTerms {
            name: name.into(),
            tools: settings.tools.clone(),
            timeout: settings.call_timeout(),
        };
        let connector = GatewayConnector {
            settings: settings.clone(),
            config,
            secrets: Mutex::default(),
        };
        Self {
            settings: settings.clone(),
            client: McpServer::new(terms, Arc::new(connector)),
        }
    }
}

#[async_trait]
impl Connector for GatewayConnector {
    async fn connect(&self, handshake: Handshake) -> Result<Connection, Error> {
        let config = self.config.get();
        let values = self.read_secrets(&config).await?;
        let secrets = Secrets::new(values.clone());
        *self.secrets.lock() = secrets.clone();
        if let Some(url) = &self.settings.url {
            return self.dial(url, &values, handshake).await;
        }

        // The command starts in the user's home, where no file is the agent's or a repository's.
        let workplace = Workplace {
            root: env::home_dir()
                .filter(|home| home.is_dir())
                .unwrap_or_else(|| "/".into()),
            working_directory: PathBuf::new(),
            state_dir: PathBuf::new(),
            path_entries: Vec::new(),
            variables: Vec::new(),
            secrets,
            site: MachineKind::Gateway,
        };
        let command = CommandConnector {
            workplace,
            command: self.settings.command.clone(),
            env: self.settings.env.clone(),
        };
        command.connect(handshake).await
    }

    fn mask(&self, text: &mut String) {
        self.secrets.lock().mask(text);
    }
}

impl GatewayConnector {
    async fn read_secrets(&self, config: &Config) -> Result<SecretValues, Error> {
        let mut values = SecretValues::new();
        let names: Vec<_> = self
            .settings
            .templates()
            .flat_map(|text| variables_in(text))
            .collect();
        for name in names {
            let Some(source) = config
                .secrets
                .get(name)
                .and_then(|secret| secret.sources().pop())
            else {
                continue;
            };
            let value = source.read("its command").await.map_err(|error| {
                Error::Start(format!(
                    "the secret {name} cannot be read: {}",
                    gateway_text::chain(&error)
                ))
            })?;
            values.insert(name.into(), value);
        }
        Ok(values)
    }

    async fn dial(
        &self,
        url: &str,
        secrets: &SecretValues,
        handshake: Handshake,
    ) -> Result<Connection, Error> {
        let url = Url::parse(&with_secrets(url, secrets)?)
            .map_err(|error| Error::Start(format!("its url is wrong: {error}")))?;
        let mut headers = HashMap::new();
        for (name, template) in &self.settings.headers {
            let value = HeaderValue::try_from(with_secrets(template, secrets)?);
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), value) else {
                return Err(Error::Start(format!(
                    "its header {name} must be one line of ASCII text"
                )));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }

        let client = build_client(&url)
            .await
            .map_err(|error| Error::Start(root_cause(error)))?;
        let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .custom_headers(headers)
            // Otherwise a call that gets a 404 is sent again, though it may have run.
            .reinit_on_expired_session(false)
            .max_sse_event_size(MAX_MESSAGE_BYTES)
            .max_json_response_size(MAX_MESSAGE_BYTES);
        handshake
            .over(StreamableHttpClientTransport::with_client(client, settings))
            .await
    }
}

fn with_secrets(template: &str, secrets: &SecretValues) -> Result<String, Error> {
    expand(template, |name| secrets.get(name).cloned()).map_err(|name| {
        Error::Start(format!(
            "${{{name}}} has no value; add a [secrets.{name}] table to config.toml"
        ))
    })
}
