//! What each command does.
//!
//! | Module | Commands |
//! |---|---|
//! | [`init`], [`doctor`] | `init`, `doctor` |
//! | [`serve`] | `serve`, `open` |
//! | [`turn`] | `run`, `send`, `watch`; [`turn_report`] prints how the turn ended |
//! | [`steer`] | `cancel`, `compact`, `approve`, `deny`, `move` |
//! | [`changes`] | `diff`, `path`, `checkpoint`, `resolve` |
//! | [`apply`], [`publish`] | `apply`, `publish` |
//! | [`project`], [`sessions`], [`env`] | The subcommands of `project`, `sessions` and `env` |
//! | [`snapshots`] | `env snapshots`, `env drop-snapshot` |
//!
//! [`paths`], [`force`] and [`unsaved`] hold steps that several commands share.

mod apply;
mod changes;
mod doctor;
mod env;
mod force;
mod init;
mod paths;
mod project;
mod publish;
mod serve;
mod sessions;
mod snapshots;
mod steer;
mod turn;
mod turn_report;
mod unsaved;

use clap::CommandFactory;

use super::{
    args::{CliCommand, CommandLine, EnvCommand, ProjectCommand, SessionsCommand},
    connection::GatewayNeed,
    context::CommandContext,
    error::Result,
    follow::approval::ApprovalAnswer,
    terminal::screen,
};

pub async fn dispatch(context: &CommandContext, command: CliCommand) -> Result {
    use CliCommand::*;

    match command {
        Init(options) => init::init(context, options).await,
        Doctor(options) => doctor::doctor(context, options).await,
        Serve => serve::serve(context).await,
        Open { print: true } => serve::print_login_url(context).await,
        Open { print: false } => serve::open_browser(context).await,
        Completions { shell } => print_completions(shell),
        Run { start, message } => turn::run(context, start, message).await,
        Send { session, message } => turn::send(context, session.into(), message).await,
        Watch { session, follow } => {
            let extent = if follow {
                turn::WatchExtent::Forever
            } else {
                turn::WatchExtent::UntilIdle
            };
            turn::watch(context, session.into(), extent).await
        }
        Cancel { session } => steer::cancel(context, session.into()).await,
        Compact { session } => steer::compact(context, session.into()).await,
        Approve(options) => steer::answer(context, options, ApprovalAnswer::Approve).await,
        Deny(options) => steer::answer(context, options, ApprovalAnswer::Deny).await,
        Move { session, to, force } => steer::move_to(context, session.into(), to, force).await,
        Diff(options) => changes::diff(context, options).await,
        Path { session } => changes::path(context, session.into()).await,
        Apply(options) => apply::apply(context, options).await,
        Publish(options) => publish::publish(context, options).await,
        Checkpoint {
            session,
            list,
            restore,
        } => match restore {
            Some(id) => changes::restore_checkpoint(context, session.into(), id).await,
            None if list => changes::list_checkpoints(context, session.into()).await,
            None => changes::create_checkpoint(context, session.into()).await,
        },
        Resolve { session, take } => changes::resolve(context, session.into(), take).await,
        Project(command) => project::dispatch(context, command).await,
        Sessions(command) => sessions::dispatch(context, command).await,
        Env(command) => env::dispatch(context, command).await,
    }
}

pub fn gateway_need(command: &CliCommand) -> GatewayNeed {
    use CliCommand::*;

    match command {
        Run { message, .. } | Send { message, .. } if message.detach => {
            GatewayNeed::Serve("--detach")
        }
        Open { .. } => GatewayNeed::Serve("the web UI"),
        Env(EnvCommand::Create { .. }) => GatewayNeed::Serve("a box that waits for a session"),
        Env(EnvCommand::Credential { .. }) => GatewayNeed::Serve("a box's tunnel"),

        Watch { .. } => GatewayNeed::Watch,

        // These three never connect.
        Init(_) | Serve | Completions { .. } => GatewayNeed::Read,
        Diff(options) if !options.published => GatewayNeed::Read,
        Path { .. }
        | Checkpoint { list: true, .. }
        | Project(ProjectCommand::Show { .. })
        | Sessions(SessionsCommand::List { .. })
        | Sessions(SessionsCommand::Show { .. })
        | Sessions(SessionsCommand::Export { .. })
        | Env(EnvCommand::List { .. })
        | Env(EnvCommand::Show { .. })
        | Env(EnvCommand::Snapshots)
        | Env(EnvCommand::Audit { .. }) => GatewayNeed::Read,

        _ => GatewayNeed::Work,
    }
}

/// Whether the command tidies up after Ctrl-C by itself. Any other is simply dropped.
pub fn handles_interrupt(command: &CliCommand) -> bool {
    matches!(
        command,
        CliCommand::Run { .. } | CliCommand::Send { .. } | CliCommand::Doctor(_)
    )
}

fn print_completions(shell: clap_complete::Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut CommandLine::command(),
        "gateway-svc",
        &mut script,
    );
    screen::write_raw(&script);
    Ok(())
}
