//! The command line.
//!
//! Apart from `init`, `doctor` and `serve`, a command is a client of the control API, even when the
//! Gateway is embedded in the command's own process.
//!
//! - [`args`]: the commands and their options, with the `--help` text.
//! - [`commands`]: what each command does.
//! - [`connection`]: finding or embedding a Gateway, and reconnecting to it.
//! - [`follow`]: following a turn as it runs.
//! - [`wording`]: text for people, made from the control API's messages.
//! - [`terminal`]: all input and output, and Ctrl-C.
//! - [`context`], [`error`]: what every command is given, and how it fails.

mod args;
mod commands;
mod connection;
mod context;
mod error;
mod follow;
mod terminal;
mod wording;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::{Builder, Runtime};

use self::{
    args::{CliCommand, CommandLine},
    connection::GatewayNeed,
    context::CommandContext,
    error::{Error, Result},
    terminal::{input, interrupt, screen},
};

/// Runs the command that the program's arguments name, and prints its error if it fails.
pub fn main() -> ExitCode {
    match run(CommandLine::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            screen::error(&gateway_text::chain(&error));
            error.exit_code().into()
        }
    }
}

fn run(command_line: CommandLine) -> Result {
    let need = commands::gateway_need(&command_line.command);
    let context = CommandContext::new(&command_line, need)?;
    let mut command = command_line.command;

    // Read the prompt before signals are caught, so that Ctrl-C while typing ends the program.
    if let CliCommand::Run { message, .. } | CliCommand::Send { message, .. } = &mut command
        && message.prompt == "-"
    {
        message.prompt = input::read_prompt()?;
    }

    let runtime = build_runtime(&command)?;
    if need == GatewayNeed::Work {
        interrupt::catch_signals().map_err(Error::Runtime)?;
    }
    let result = runtime.block_on(run_and_disconnect(&context, command));
    runtime.shutdown_background();
    result?;

    screen::finish().map_err(Error::Output)
}

/// Only `serve` runs a Gateway on this runtime. An embedded Gateway has a runtime of its own.
fn build_runtime(command: &CliCommand) -> Result<Runtime> {
    let mut builder = match command {
        CliCommand::Serve => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    builder.enable_all().build().map_err(Error::Runtime)
}

async fn run_and_disconnect(context: &CommandContext, command: CliCommand) -> Result {
    let handles_interrupt = commands::handles_interrupt(&command);
    let result = tokio::select! {
        result = commands::dispatch(context, command) => result,
        () = interrupt::requested(), if !handles_interrupt => Err(Error::Interrupted),
    };
    context.gateway.close().await;
    result
}
