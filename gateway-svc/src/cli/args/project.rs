//! The subcommands of `project`.

use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Show a project's settings, what its boxes are lent, and what waits for your trust
    #[command(after_help = "\
Examples:
  gateway-svc project show
  gateway-svc project show --dir ~/src/app --on spare --json")]
    Show {
        #[command(flatten)]
        project: ProjectArgs,
    },
    /// Review and accept the project's .outrigger.toml, a proposed set-up, or lending whole caches
    #[command(after_help = "\
On a terminal it asks about each. Otherwise it trusts what it prints.

Examples:
  gateway-svc project trust
  gateway-svc project trust --token 5f0c9a1be2d34c7891e0a6b3
  gateway-svc project trust --revoke")]
    Trust(TrustArgs),
    /// Let the project's boxes reach a host. Its sessions move to new boxes
    #[command(after_help = "\
Examples:
  gateway-svc project allow docs.example.com
  gateway-svc project allow registry.example.com --setup
  gateway-svc project allow docs.example.com --remove")]
    Allow(AllowArgs),
}

#[derive(clap::Args)]
pub struct ProjectArgs {
    /// Any folder of the project
    #[arg(long, value_name = "PATH", default_value = ".")]
    pub dir: PathBuf,
    /// The profile to work it out for [default: the project's `profile`, or `default_placement`]
    #[arg(long, value_name = "PROFILE|local")]
    pub on: Option<String>,
}

#[derive(clap::Args)]
pub struct TrustArgs {
    #[command(flatten)]
    pub project: ProjectArgs,
    /// Trust only what `project show` gave this token, and fail if that has changed. May be repeated
    #[arg(long = "token", value_name = "TOKEN")]
    pub tokens: Vec<String>,
    /// On a terminal, do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Take back all that the project was granted, allowed hosts included
    #[arg(long, conflicts_with_all = ["tokens", "yes"])]
    pub revoke: bool,
}

#[derive(clap::Args)]
pub struct AllowArgs {
    /// Such as example.com, *.example.com or example.com:8443
    pub host: String,
    #[command(flatten)]
    pub project: ProjectArgs,
    /// Allow it to the set-up command, and not to the agent
    #[arg(long)]
    pub setup: bool,
    /// Take back a host that this command allowed
    #[arg(long)]
    pub remove: bool,
}
