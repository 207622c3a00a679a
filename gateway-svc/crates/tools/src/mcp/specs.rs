//! The list of MCP tools that a model is offered. A listing can come from a box, so all of it is
//! bounded here.

use gateway_config::mcp::McpServerConfig;
use gateway_domain::entry::ToolSpec;
use gateway_text::{one_line, plural};
use outrigger_mcp::{offered_tool, server_of};
use outrigger_protocol::worker::McpListing;

/// OpenAI takes 128 tools, and a session has up to 16 others.
const MAX_TOOLS: usize = 112;
/// Of descriptions and schemas: about 130,000 tokens, in every request.
const MAX_BYTES: usize = 512 << 10;
const MAX_ERROR_CHARS: usize = 1000;

/// The tools so far, and what the user should know about them.
#[derive(Default)]
pub struct ToolList {
    pub tools: Vec<ToolSpec>,
    pub warnings: Vec<String>,
    bytes: usize,
}

impl ToolList {
    /// A server that has failed keeps its tools of the `stored` list. Taking them away would cost
    /// the provider's cache, and a call of one starts the server again.
    pub fn add_server(
        &mut self,
        listing: &McpListing,
        settings: &McpServerConfig,
        stored: &[ToolSpec],
    ) {
        let on_gateway = settings.is_on_gateway();
        let server = &listing.server;
        if !listing.error.is_empty() {
            let error = one_line(&listing.error, MAX_ERROR_CHARS);
            let advice = advice_for(&error, on_gateway);
            self.warnings
                .push(format!("The MCP server {server} {error}{advice}"));
            for earlier in stored
                .iter()
                .filter(|tool| server_of(&tool.name) == Some(server))
            {
                self.add(ToolSpec {
                    on_gateway,
                    ..earlier.clone()
                });
            }
            return;
        }

        for named in settings.tools.iter().chain(settings.approvals.keys()) {
            if !listing.tools.iter().any(|tool| tool.name == *named) {
                self.warnings.push(format!(
                    "The MCP server {server} offers no tool called {named:?}; check its `tools` and `approvals`."
                ));
            }
        }

        let count_before = self.tools.len();
        for tool in listing
            .tools
            .iter()
            .take(2 * MAX_TOOLS)
            .filter_map(|tool| offered_tool(server, tool))
        {
            self.add(ToolSpec {
                name: tool.name,
                description: tool.description,
                schema: tool.schema,
                on_gateway,
            });
        }
        let left_out = listing.tools.len() - (self.tools.len() - count_before);
        if left_out > 0 {
            self.warnings.push(format!(
                "The model goes without {} of the MCP server {server}. A session has at most \
                 {MAX_TOOLS} such tools and {} KiB of their descriptions, each with a usable schema. \
                 Name those that you want in the server's `tools`.",
                plural(left_out, "tool"),
                MAX_BYTES >> 10
            ));
        }
    }

    fn add(&mut self, tool: ToolSpec) {
        let bytes = self.bytes + tool.description.len() + tool.schema.to_string().len();
        let is_new = self.tools.iter().all(|other| other.name != tool.name);
        if is_new && self.tools.len() < MAX_TOOLS && bytes <= MAX_BYTES {
            self.bytes = bytes;
            self.tools.push(tool);
        }
    }
}

/// The usual way out of a server's failure, with the punctuation that joins it to the error.
fn advice_for(error: &str, on_gateway: bool) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| error.contains(word));
    if on_gateway && mentions(&["401", "403", "Auth required", "authorization required"]) {
        ". Give it a token in its `headers`; logging in with OAuth is not supported."
    } else if on_gateway && mentions(&["404", "405"]) {
        ". Check that its url is for streamable HTTP, which usually ends in /mcp."
    } else if !on_gateway && mentions(&["not found", "No such file"]) {
        ". It runs in the box, which has only what is lent, mounted or set up. Put it there, or give \
         it on = \"gateway\" in your config."
    } else {
        ""
    }
}
