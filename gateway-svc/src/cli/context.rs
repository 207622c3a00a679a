//! What every command is given.

use gateway_config::home::Home;
use outrigger_protocol::control::{Session, SessionRef};
use serde::Serialize;

use super::{
    args::CommandLine,
    connection::{GatewayConnection, GatewayNeed, rpc},
    error::{Error, Result},
    terminal::screen,
    wording::{SuggestedCommands, format},
};

/// The global options, and the connection to the Gateway of the home that they name.
pub struct CommandContext {
    pub home: Home,
    pub gateway: GatewayConnection,
    /// Whether results are printed as JSON.
    pub wants_json: bool,
    pub suggest: SuggestedCommands,
}

impl CommandContext {
    pub fn new(command_line: &CommandLine, need: GatewayNeed) -> Result<Self> {
        let home = Home::new(command_line.home.as_deref()).map_err(Error::Home)?;
        let global_options = match command_line.home {
            Some(_) => format!(
                " --home {}",
                format::shell_word(&home.data.to_string_lossy())
            ),
            None => String::new(),
        };
        Ok(Self {
            gateway: GatewayConnection::new(home.clone(), need),
            home,
            wants_json: command_line.json,
            suggest: SuggestedCommands::new(global_options),
        })
    }

    /// Prints a command's result: `value` with `--json`, and otherwise `text`.
    pub fn print_result(&self, value: &impl Serialize, text: &str) {
        if self.wants_json {
            screen::json(value);
        } else {
            screen::line(text);
        }
    }

    pub async fn get_session(&self, session: SessionRef) -> Result<Session> {
        rpc!(self.gateway, sessions.get_session(session)).await
    }
}
