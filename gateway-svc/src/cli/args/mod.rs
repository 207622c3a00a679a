//! The commands, their options and their help.
//!
//! clap prints the doc comments of this module and of its submodules as the `--help` text.

mod options;
mod project;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};

pub use self::{
    options::{
        AnswerArgs, ApplyArgs, DiffArgs, DoctorArgs, ForceArgs, InitArgs, MessageArgs, PublishArgs,
        SessionArg, SettingsArgs, StartArgs,
    },
    project::{AllowArgs, ProjectArgs, ProjectCommand, TrustArgs},
};

/// Outrigger runs a coding agent on a disposable machine, and brings its commits back.
#[derive(Parser)]
#[command(
    name = "gateway-svc",
    version,
    after_help = "\
Examples:
  gateway-svc init                                  write a config
  gateway-svc run --name fix 'Fix the flaky test'   work on this folder, in a sandbox
  gateway-svc diff fix                              review the work
  gateway-svc apply fix                             bring it into your files
  gateway-svc serve                                 keep boxes between turns, and serve the web UI"
)]
pub struct CommandLine {
    /// Where the config, the database and the workspaces live [default: the XDG directories]
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        help_heading = "Global options"
    )]
    pub home: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: CliCommand,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Write a commented config, unless there is one
    #[command(after_help = "\
Examples:
  ANTHROPIC_API_KEY=... gateway-svc init
  gateway-svc init --server ollama --model qwen3-coder
  gateway-svc init --server http://gpu.example.com:8000/v1 --model coder")]
    Init(InitArgs),
    /// Check the config, the models, the profiles and this project, and say how to fix what fails
    #[command(after_help = "\
Examples:
  gateway-svc doctor
  gateway-svc doctor --dir ~/src/app
  gateway-svc doctor cloud --lease")]
    Doctor(DoctorArgs),
    /// Run the Gateway and its web UI until stopped. Boxes outlive it
    #[command(after_help = "Example:\n  gateway-svc serve")]
    Serve,
    /// Log a browser in to the web UI
    #[command(after_help = "Examples:\n  gateway-svc open\n  gateway-svc open --print")]
    Open {
        /// Only print the one-time URL
        #[arg(long)]
        print: bool,
    },
    /// Print a completion script for a shell
    #[command(after_help = "\
Example:
  gateway-svc completions bash > ~/.local/share/bash-completion/completions/gateway-svc")]
    Completions { shell: clap_complete::Shell },
    /// Start a session on a folder, and follow its first turn
    #[command(after_help = "\
Exits 0 once the turn has completed and its work is saved. Ctrl-C cancels the turn and keeps its work.

Examples:
  gateway-svc run 'Add a --verbose flag, with a test'
  gateway-svc run --on local --dir ~/src/app --name docs 'Update the README'
  gateway-svc run --detach - < task.md")]
    Run {
        #[command(flatten)]
        start: StartArgs,
        #[command(flatten)]
        message: MessageArgs,
    },
    /// Send a message, which steers the running turn or starts one, and follow it
    #[command(after_help = "\
Examples:
  gateway-svc send fix 'Now commit it'
  gateway-svc send fix --image screenshot.png 'The button is still cut off'")]
    Send {
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        message: MessageArgs,
    },
    /// Show a session's recent transcript, and follow it until it is idle. Ctrl-C cancels nothing
    #[command(
        after_help = "Examples:\n  gateway-svc watch fix\n  gateway-svc watch fix --follow --json"
    )]
    Watch {
        #[command(flatten)]
        session: SessionArg,
        /// Go on through later turns
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop the running turn, keeping its work
    #[command(after_help = "Example:\n  gateway-svc cancel fix")]
    Cancel {
        #[command(flatten)]
        session: SessionArg,
    },
    /// Replace a session's conversation with a summary, to make room in the model's context
    #[command(after_help = "Example:\n  gateway-svc compact fix")]
    Compact {
        #[command(flatten)]
        session: SessionArg,
    },

    /// Allow what a session is asking to do
    #[command(after_help = "Example:\n  gateway-svc approve fix")]
    Approve(AnswerArgs),
    /// Refuse what a session is asking to do
    #[command(after_help = "Example:\n  gateway-svc deny fix")]
    Deny(AnswerArgs),
    /// Move a session to a box or to this machine, even mid-turn
    #[command(
        after_help = "Examples:\n  gateway-svc move fix --to cloud\n  gateway-svc move fix --to local --force"
    )]
    Move {
        #[command(flatten)]
        session: SessionArg,
        /// A profile, or `local`
        #[arg(long, value_name = "PROFILE|local")]
        to: String,
        #[command(flatten)]
        force: ForceArgs,
    },
    /// Show a session's changes, committed or not, as a patch
    #[command(after_help = "\
Examples:
  gateway-svc diff fix --stat
  gateway-svc diff fix src/
  gateway-svc diff fix --published
  gateway-svc diff fix --binary > fix.patch")]
    Diff(DiffArgs),
    /// Print the folder that holds the Gateway's copy of a session's workspace
    #[command(after_help = "Example:\n  cd \"$(gateway-svc path fix)\" && git log")]
    Path {
        #[command(flatten)]
        session: SessionArg,
    },
    /// Merge a session's work into your working files. On any conflict, nothing changes
    #[command(after_help = "\
Examples:
  gateway-svc apply fix --dry-run
  gateway-svc apply fix
  gateway-svc apply fix --markers
  gateway-svc apply fix --undo")]
    Apply(ApplyArgs),
    /// Push a session's branch, and open a pull request
    #[command(after_help = "\
Examples:
  gateway-svc publish fix --dry-run
  gateway-svc publish fix --title 'Fix the flaky test'
  gateway-svc publish fix --remote fork --no-pull-request")]
    Publish(PublishArgs),
    /// Save a session's workspace now, list its checkpoints, or go back to one
    #[command(after_help = "\
Examples:
  gateway-svc checkpoint fix
  gateway-svc checkpoint fix --list
  gateway-svc checkpoint fix --restore 3")]
    Checkpoint {
        #[command(flatten)]
        session: SessionArg,
        /// List the kept checkpoints
        #[arg(long, conflicts_with = "restore")]
        list: bool,
        /// Save the present state, then return to this checkpoint
        #[arg(long, value_name = "ID")]
        restore: Option<u64>,
    },
    /// Settle a workspace that changed both on its box and on the Gateway
    #[command(after_help = "Example:\n  gateway-svc resolve fix --take box")]
    Resolve {
        #[command(flatten)]
        session: SessionArg,
        /// The side to go on with. The other is kept too
        #[arg(long, value_parser = ["box", "anchor"])]
        take: String,
    },
    /// Show a project's settings, trust them, and allow it hosts
    #[command(subcommand)]
    Project(ProjectCommand),
    /// List, inspect, export and delete sessions
    #[command(subcommand)]
    Sessions(SessionsCommand),
    /// List, create, audit and destroy boxes, and manage their snapshots
    #[command(subcommand)]
    Env(EnvCommand),
}

#[derive(Subcommand)]
pub enum SessionsCommand {
    /// List sessions, most recently active first
    #[command(
        after_help = "Examples:\n  gateway-svc sessions list\n  gateway-svc sessions list --search flaky --json"
    )]
    List {
        /// Only those whose name, title or folder holds this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// How many to list
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show a session's state, and the way out of any trouble
    #[command(after_help = "Example:\n  gateway-svc sessions show fix")]
    Show {
        #[command(flatten)]
        session: SessionArg,
    },
    /// Change a session's model, effort or cost limit, even during a turn
    #[command(after_help = "\
Examples:
  gateway-svc sessions set fix --max-cost 10
  gateway-svc sessions set fix --effort high --max-cost none")]
    Set {
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        settings: SettingsArgs,
    },

    /// Keep a session's box through idle stop and TTL
    #[command(after_help = "\
Examples:
  gateway-svc sessions keepalive fix --for 3d
  gateway-svc sessions keepalive fix --off")]
    Keepalive {
        #[command(flatten)]
        session: SessionArg,
        /// How long, from now
        #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
        duration: Duration,
        /// End the hold
        #[arg(long, conflicts_with = "duration")]
        off: bool,
    },
    /// Print a session's whole transcript
    #[command(after_help = "\
Examples:
  gateway-svc sessions export fix > fix.md
  gateway-svc sessions export fix --format jsonl")]
    Export {
        #[command(flatten)]
        session: SessionArg,
        /// [default: markdown, or jsonl with --json]
        #[arg(long, value_parser = ["markdown", "jsonl"])]
        format: Option<String>,
    },
    /// Release a session's box, and delete its transcript and workspace
    #[command(after_help = "\
Examples:
  gateway-svc sessions delete fix
  gateway-svc sessions delete fix --discard")]
    Delete {
        #[command(flatten)]
        session: SessionArg,
        /// Do not ask about work that was never applied or published
        #[arg(long)]
        discard: bool,
        /// Delete it even if its box does not answer. Implies --discard
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum EnvCommand {
    /// List boxes, newest first
    #[command(after_help = "Example:\n  gateway-svc env list --all")]
    List {
        /// Also the latest destroyed and failed ones
        #[arg(long)]
        all: bool,
    },
    /// Show one box
    #[command(after_help = "Example:\n  gateway-svc env show 3fa9")]
    Show {
        /// Its id, or the start of it
        id: String,
    },
    /// Lease a box now, for the next session on its profile
    #[command(after_help = "Example:\n  gateway-svc env create cloud")]
    Create {
        /// [default: `default_placement`]
        profile: Option<String>,
    },
    /// Show the model calls, tool calls, transfers and connections that were made, with totals
    #[command(
        after_help = "Examples:\n  gateway-svc env audit 3fa9\n  gateway-svc env audit --session fix --json"
    )]
    Audit {
        /// A box's id, or the start of it [default: every box, and local sessions]
        id: Option<String>,
        /// Only this session's
        #[arg(long)]
        session: Option<String>,
        /// How many rows, newest first
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
        /// Start below this row
        #[arg(long, value_name = "ROW")]
        before: Option<u64>,
    },
    /// Print a grpcurl command, with a short-lived read-only credential, for a box's tunnel
    #[command(after_help = "Example:\n  gateway-svc env credential 3fa9 | sh")]
    Credential {
        /// The box's id, or the start of it
        id: String,
    },
    /// List the kept results of set-up commands, from which new boxes start
    #[command(after_help = "Example:\n  gateway-svc env snapshots")]
    Snapshots,
    /// Remove a snapshot, so that the project's next box runs its set-up again
    #[command(after_help = "\
Examples:
  gateway-svc env drop-snapshot 3fa9
  gateway-svc env drop-snapshot --all")]
    DropSnapshot {
        /// Its id, or the start of it
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Every snapshot
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Collect a box's work, and destroy it. Its session gets a new box with its next message
    #[command(
        after_help = "Examples:\n  gateway-svc env destroy 3fa9\n  gateway-svc env destroy --all"
    )]
    Destroy {
        /// Its id, or the start of it
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Every box
        #[arg(long, conflicts_with = "id")]
        all: bool,
        #[command(flatten)]
        force: ForceArgs,
    },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_in_its_help() {
        CommandLine::command().debug_assert();
        let mut commands = vec![CommandLine::command()];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            let name = command.get_name();
            let help = command.get_after_help().map(ToString::to_string);
            let has_example = help.is_some_and(|help| help.contains(name));
            assert!(command.has_subcommands() || has_example, "{name}");
        }
    }
}
