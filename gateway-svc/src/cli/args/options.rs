//! Groups of options that a command takes whole, or that several commands share.

use std::path::PathBuf;

use outrigger_protocol::control::SessionRef;

#[derive(clap::Args)]
pub struct SessionArg {
    /// A session's name, or the start of its id
    pub session: String,
}

impl From<SessionArg> for SessionRef {
    fn from(SessionArg { session }: SessionArg) -> Self {
        Self { session }
    }
}

#[derive(clap::Args)]
pub struct InitArgs {
    /// A model server of your own: a well-known local one by name, or any OpenAI-style base URL
    #[arg(long, value_name = "NAME|URL")]
    pub server: Option<String>,
    /// The model's id, as its provider knows it
    #[arg(long, value_name = "ID")]
    pub model: Option<String>,
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Check only this profile, and try the project on it
    pub profile: Option<String>,
    /// The project to try in a box [default: the current folder's checkout]
    #[arg(long, value_name = "PATH")]
    pub dir: Option<PathBuf>,
    /// Also try a real box where that may cost money
    #[arg(long)]
    pub lease: bool,
}

#[derive(clap::Args)]
pub struct StartArgs {
    /// Where the agent runs [default: the project's `profile`, or `default_placement`]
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
pub struct MessageArgs {
    /// What to do, or `-` to read it from standard input
    pub prompt: String,
    #[command(flatten)]
    pub settings: SettingsArgs,
    /// Attach a PNG, JPEG, GIF or WebP image. May be repeated
    #[arg(long = "image", value_name = "FILE")]
    pub images: Vec<PathBuf>,
    /// Return once the message is stored. Needs `serve`
    #[arg(long)]
    pub detach: bool,
}

// What a session keeps until it is changed. A doc comment here would replace its command's help.
#[derive(Clone, clap::Args)]
pub struct SettingsArgs {
    /// The model from the next turn on, as PROVIDER/MODEL
    #[arg(long, value_name = "REF")]
    pub model: Option<String>,
    /// How hard the model reasons, in its provider's word, such as `high`; or `default`
    #[arg(long, value_name = "WORD")]
    pub effort: Option<String>,
    /// Pause once the session and its children have cost this many US dollars in all; or `none`
    #[arg(long, value_name = "USD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub max_cost: Option<String>,
}

#[derive(clap::Args)]
pub struct AnswerArgs {
    #[command(flatten)]
    pub session: SessionArg,
    /// Answer only this request, in case the session has gone on to another
    #[arg(long)]
    pub id: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct ForceArgs {
    /// If the box does not answer, go on without the changes since its last checkpoint
    #[arg(long)]
    pub force: bool,
    /// With --force on a terminal, do not ask first
    #[arg(long, short, requires = "force")]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    pub session: SessionArg,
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
pub struct WorkArgs {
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
pub struct ApplyArgs {
    #[command(flatten)]
    pub session: SessionArg,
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
    pub work: WorkArgs,
}

#[derive(clap::Args)]
pub struct PublishArgs {
    #[command(flatten)]
    pub session: SessionArg,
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
    pub work: WorkArgs,
}
