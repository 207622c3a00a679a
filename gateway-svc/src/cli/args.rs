//! The commands, their options and their help.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use outrigger_protocol::control::SessionRef;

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
pub struct Args {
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
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a commented config, unless there is one
    #[command(after_help = "\
Examples:
  ANTHROPIC_API_KEY=... gateway-svc init
  gateway-svc init --server ollama --model qwen3-coder
  gateway-svc init --server http://gpu.example.com:8000/v1 --model coder")]
    Init(Init),
    /// Check the config, the models and the profiles, and say how to fix what fails
    #[command(after_help = "Examples:\n  gateway-svc doctor\n  gateway-svc doctor cloud --lease")]
    Doctor {
        /// Check only this profile
        profile: Option<String>,
        /// Also try a real box where that may cost money
        #[arg(long)]
        lease: bool,
    },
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
        start: Start,
        #[command(flatten)]
        message: Message,
    },
    /// Send a message, which steers the running turn or starts one, and follow it
    #[command(after_help = "\
Examples:
  gateway-svc send fix 'Now commit it'
  gateway-svc send fix --image screenshot.png 'The button is still cut off'")]
    Send {
        #[command(flatten)]
        session: Named,
        #[command(flatten)]
        message: Message,
    },
    /// Show a session's recent transcript, and follow it until it is idle. Ctrl-C cancels nothing
    #[command(
        after_help = "Examples:\n  gateway-svc watch fix\n  gateway-svc watch fix --follow --json"
    )]
    Watch {
        #[command(flatten)]
        session: Named,
        /// Go on through later turns
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop the running turn, keeping its work
    #[command(after_help = "Example:\n  gateway-svc cancel fix")]
    Cancel {
        #[command(flatten)]
        session: Named,
    },
    /// Allow what a session is asking to do
    #[command(after_help = "Example:\n  gateway-svc approve fix")]
    Approve(Answer),
    /// Refuse what a session is asking to do
    #[command(after_help = "Example:\n  gateway-svc deny fix")]
    Deny(Answer),
    /// Move a session to a box or to this machine, even mid-turn
    #[command(
        after_help = "Examples:\n  gateway-svc move fix --to cloud\n  gateway-svc move fix --to local --force"
    )]
    Move {
        #[command(flatten)]
        session: Named,
        /// A profile, or `local`
        #[arg(long, value_name = "PROFILE|local")]
        to: String,
        #[command(flatten)]
        force: Force,
    },
    /// Show a session's changes, committed or not, as a patch
    #[command(after_help = "\
Examples:
  gateway-svc diff fix --stat
  gateway-svc diff fix src/
  gateway-svc diff fix --published
  gateway-svc diff fix --binary > fix.patch")]
    Diff(Diff),
    /// Print the folder that holds the Gateway's copy of a session's workspace
    #[command(after_help = "Example:\n  cd \"$(gateway-svc path fix)\" && git log")]
    Path {
        #[command(flatten)]
        session: Named,
    },
    /// Merge a session's work into your working files. On any conflict, nothing changes
    #[command(after_help = "\
Examples:
  gateway-svc apply fix --dry-run
  gateway-svc apply fix
  gateway-svc apply fix --markers
  gateway-svc apply fix --undo")]
    Apply(Apply),
    /// Push a session's branch, and open a pull request
    #[command(after_help = "\
Examples:
  gateway-svc publish fix --dry-run
  gateway-svc publish fix --title 'Fix the flaky test'
  gateway-svc publish fix --remote fork --no-pull-request")]
    Publish(Publish),
    /// Save a session's workspace now, list its checkpoints, or go back to one
    #[command(after_help = "\
Examples:
  gateway-svc checkpoint fix
  gateway-svc checkpoint fix --list
  gateway-svc checkpoint fix --restore 3")]
    Checkpoint {
        #[command(flatten)]
        session: Named,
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
        session: Named,
        /// The side to go on with. The other is kept too
        #[arg(long, value_parser = ["box", "anchor"])]
        take: String,
    },
    /// List, inspect, export and delete sessions
    #[command(subcommand)]
    Sessions(SessionsCommand),
    /// List, create, audit and destroy boxes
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
        session: Named,
    },
    /// Keep a session's box through idle stop and TTL
    #[command(after_help = "\
Examples:
  gateway-svc sessions keepalive fix --for 3d
  gateway-svc sessions keepalive fix --off")]
    Keepalive {
        #[command(flatten)]
        session: Named,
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
        session: Named,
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
        session: Named,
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
        force: Force,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// A session's name, or the start of its id
    pub session: String,
}

impl From<Named> for SessionRef {
    fn from(Named { session }: Named) -> Self {
        Self { session }
    }
}

#[derive(clap::Args)]
pub struct Init {
    /// A model server of your own: a well-known local one by name, or any OpenAI-style base URL
    #[arg(long, value_name = "NAME|URL")]
    pub server: Option<String>,
    /// The model's id, as its provider knows it
    #[arg(long, value_name = "ID")]
    pub model: Option<String>,
}

#[derive(clap::Args)]
pub struct Start {
    /// Where the agent runs [default: `default_placement`]
    #[arg(long, value_name = "PROFILE|local")]
    pub on: Option<String>,
    /// The folder to work on. It is copied, and never changed
    #[arg(long, value_name = "PATH", default_value = ".")]
    pub dir: PathBuf,
    /// Names the session and its branch [default: made from the prompt]
    #[arg(long)]
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct Message {
    /// What to do, or `-` to read it from standard input
    pub prompt: String,
    /// The model from the next turn on, as PROVIDER/MODEL
    #[arg(long, value_name = "REF")]
    pub model: Option<String>,
    /// Attach a PNG, JPEG, GIF or WebP image. May be repeated
    #[arg(long = "image", value_name = "FILE")]
    pub images: Vec<PathBuf>,
    /// Return once the message is stored. Needs `serve`
    #[arg(long)]
    pub detach: bool,
}

#[derive(clap::Args)]
pub struct Answer {
    #[command(flatten)]
    pub session: Named,
    /// Answer only this request, in case the session has gone on to another
    #[arg(long)]
    pub id: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Force {
    /// If the box does not answer, go on without the changes since its last checkpoint
    #[arg(long)]
    pub force: bool,
    /// With --force on a terminal, do not ask first
    #[arg(long, short, requires = "force")]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    pub session: Named,
    /// Only these files or folders, from the workspace's root
    #[arg(conflicts_with_all = ["stat", "json"])]
    pub paths: Vec<String>,
    /// List the commits and changed files instead
    #[arg(long)]
    pub stat: bool,
    /// Include the content of binary files, so that `git apply` can make them
    #[arg(long)]
    pub binary: bool,
    /// Show each commit that `publish` would add to the remote instead
    #[arg(long)]
    pub published: bool,
    /// With --published, a remote's name or URL [default: the configured one]
    #[arg(long, requires = "published")]
    pub remote: Option<String>,
    /// Show this checkpoint's work [default: the latest]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u64).range(1..))]
    pub checkpoint: Option<u64>,
}

/// What `apply` and `publish` act on.
#[derive(clap::Args)]
pub struct Subject {
    /// Take this checkpoint's work [default: the latest]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u64).range(1..))]
    pub checkpoint: Option<u64>,
    /// Do only what the dry run that printed this token showed
    #[arg(long, conflicts_with = "dry_run", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub token: Option<String>,
    /// Where the project is, if it has moved. This is remembered
    #[arg(long, value_name = "PATH")]
    pub dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    pub session: Named,
    /// Say what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Also write content that git or a shell would run unasked
    #[arg(long)]
    pub allow_flagged: bool,
    /// Merge all of the session's work, even what was applied before and reverted by hand
    #[arg(long)]
    pub from_start: bool,
    /// Take back the last apply, and keep your edits since
    #[arg(long, conflicts_with_all = ["from_start", "checkpoint"])]
    pub undo: bool,
    /// Leave conflicts between markers, and apply the rest
    #[arg(long)]
    pub markers: bool,
    /// Let your side stand where this file or folder conflicts. May be repeated
    #[arg(long, value_name = "PATH")]
    pub keep_mine: Vec<String>,
    #[command(flatten)]
    pub subject: Subject,
}

#[derive(clap::Args)]
pub struct Publish {
    #[command(flatten)]
    pub session: Named,
    /// A remote's name or URL [default: the configured one]
    #[arg(long)]
    pub remote: Option<String>,
    /// Only push
    #[arg(long, conflicts_with_all = ["title", "body"])]
    pub no_pull_request: bool,
    /// The pull request's title [default: from the commits]
    #[arg(long)]
    pub title: Option<String>,
    /// The pull request's description
    #[arg(long)]
    pub body: Option<String>,
    /// Say what would be sent, and push nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Also send work that you had not committed when the session began, and that the agent has committed
    #[arg(long)]
    pub with_my_changes: bool,
    /// Do not ask before taking commits that the session no longer has off the remote's branch
    #[arg(long)]
    pub drop_commits: bool,
    #[command(flatten)]
    pub subject: Subject,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_in_its_help() {
        Args::command().debug_assert();
        let mut commands = vec![Args::command()];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                command.has_subcommands() || help.contains(command.get_name()),
                "{}",
                command.get_name()
            );
        }
    }
}
