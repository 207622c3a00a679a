//! The command line. Apart from `init`, `doctor` and `serve`, a command is a client of the control API, even when it
//! hosts the Gateway itself.
//!
//! Results go to standard output and progress to standard error, both only through [`screen`].

mod args;
mod commands;
mod connection;
mod error;
mod follow;
mod terminal;
mod wording;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use serde::Serialize;

use self::{
    args::{Args, Command, Diff, EnvCommand, SessionsCommand},
    commands::{apply, approval, changes, doctor, env, init, publish, serve, sessions, turn},
    connection::{
        host,
        link::{self, Link, Need},
    },
    error::{Error, Result},
    follow::{feed, narrator},
    terminal::{input, interrupt, screen},
    wording::format,
};
use gateway_config::home::Home;

/// What every command is given.
struct Context {
    home: Home,
    link: Link,
    json: bool,
    /// `--home DIR` if the user gave it, for the commands that we suggest.
    home_flag: String,
}

pub fn main() -> ExitCode {
    let result = run(Args::parse()).and_then(|()| screen::finish().map_err(Error::Output));
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    screen::error(&gateway_text::chain(&error));
    error.exit_code().into()
}

fn run(
    Args {
        home: dir,
        json,
        mut command,
    }: Args,
) -> Result {
    let home = Home::new(dir.as_deref()).map_err(Error::Home)?;
    let home_flag = dir.map(|_| {
        format!(
            " --home {}",
            format::shell_word(&home.data.to_string_lossy())
        )
    });
    let link = Link::new(home.clone(), need(&command));
    let context = Context {
        home,
        link,
        json,
        home_flag: home_flag.unwrap_or_default(),
    };
    if let Command::Run { message, .. } | Command::Send { message, .. } = &mut command {
        // Before signals are caught, so that Ctrl-C while typing simply ends the program.
        input::read_prompt(&mut message.prompt)?;
    }
    let mut builder = match command {
        Command::Serve => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().map_err(Error::Runtime)?;
    if need(&command) == Need::Work {
        interrupt::catch().map_err(Error::Runtime)?;
    }
    let result = runtime.block_on(async {
        let tidies_up = matches!(
            command,
            Command::Run { .. } | Command::Send { .. } | Command::Doctor { .. }
        );
        let result = tokio::select! {
            result = dispatch(&context, command) => result,
            () = interrupt::first(), if !tidies_up => Err(Error::Interrupted),
        };
        context.link.close().await;
        result
    });
    runtime.shutdown_background();
    result
}

fn need(command: &Command) -> Need {
    match command {
        Command::Run { message, .. } | Command::Send { message, .. } if message.detach => {
            Need::Serve("--detach")
        }
        Command::Open { .. } => Need::Serve("the web UI"),
        Command::Env(EnvCommand::Create { .. }) => Need::Serve("a box that waits for a session"),
        Command::Env(EnvCommand::Credential { .. }) => Need::Serve("a box's tunnel"),
        Command::Watch { .. } => Need::Watch,
        Command::Init(_)
        | Command::Serve
        | Command::Completions { .. }
        | Command::Diff(Diff {
            published: false, ..
        })
        | Command::Path { .. }
        | Command::Checkpoint { list: true, .. }
        | Command::Sessions(
            SessionsCommand::List { .. }
            | SessionsCommand::Show { .. }
            | SessionsCommand::Export { .. },
        )
        | Command::Env(
            EnvCommand::List { .. } | EnvCommand::Show { .. } | EnvCommand::Audit { .. },
        ) => Need::Report,
        _ => Need::Work,
    }
}

async fn dispatch(context: &Context, command: Command) -> Result {
    match command {
        Command::Init(options) => init::init(context, options).await,
        Command::Doctor { profile, lease } => doctor::doctor(context, profile, lease).await,
        Command::Serve => serve::serve(context).await,
        Command::Open { print } => serve::open(context, print).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "gateway-svc", &mut script);
            screen::exact(&script);
            Ok(())
        }
        Command::Run { start, message } => turn::run(context, start, message).await,
        Command::Send { session, message } => turn::send(context, session.into(), message).await,
        Command::Watch { session, follow } => turn::watch(context, session.into(), follow).await,
        Command::Cancel { session } => sessions::cancel(context, session.into()).await,
        Command::Approve(answer) => {
            approval::answer(context, answer, approval::Verdict::Approve).await
        }
        Command::Deny(answer) => approval::answer(context, answer, approval::Verdict::Deny).await,
        Command::Move { session, to, force } => {
            sessions::relocate(context, session.into(), to, force).await
        }
        Command::Diff(options) => changes::diff(context, options).await,
        Command::Path { session } => changes::path(context, session.into()).await,
        Command::Apply(options) => apply::apply(context, options).await,
        Command::Publish(options) => publish::publish(context, options).await,
        Command::Checkpoint {
            session,
            list: true,
            ..
        } => changes::checkpoints(context, session.into()).await,
        Command::Checkpoint {
            session, restore, ..
        } => changes::checkpoint(context, session.into(), restore).await,
        Command::Resolve { session, take } => changes::resolve(context, session.into(), take).await,
        Command::Sessions(command) => sessions::dispatch(context, command).await,
        Command::Env(command) => env::dispatch(context, command).await,
    }
}

impl Context {
    /// Prints a result: as JSON, or else as the text for people.
    fn report<T: Serialize>(&self, value: &T, for_people: impl FnOnce(&T) -> String) {
        if self.json {
            screen::json(value)
        } else {
            screen::line(&for_people(value))
        }
    }

    /// A command of ours, as this user can paste it.
    fn suggest(&self, words: &str) -> String {
        let program = std::env::args_os().next().unwrap_or_default();
        format!(
            "{} {words}{}",
            format::shell_word(&program.to_string_lossy()),
            self.home_flag
        )
    }
}
