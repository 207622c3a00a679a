//! Times Outrigger through its real binaries, with real sshd and an instant scripted model. Build it in release.

#![expect(
    clippy::too_many_lines,
    reason = "a scenario reads best from top to bottom"
)]

mod agent;
mod dispatch;
mod fixtures;
mod fleet;
mod history;
mod probe;
mod ready;
mod report;
mod rpcs;
mod soak;
mod strain;
mod transfer;
mod turns;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use fleet::Load;
use report::Report;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Group {
    /// Start-up, steps, tokens, memory and recovery.
    Turns,
    /// New boxes, checkpoints and moves.
    Dispatch,
    /// The same through a link with a 50 ms round trip.
    Wan,
    /// Lent dependencies, snapshots, and work in a box beside the same at home.
    Ready,
    /// Searching beside ripgrep, MCP calls beside direct ones, and reads side by side.
    Agent,
    /// Workspace transfer beside rsync.
    Transfer,
    /// Many sessions, long sessions and wide diffs, in the CLI, gRPC and the UI.
    History,
    /// Many boxes on one Gateway, each streaming 100 tokens and making a tool call a second.
    Fleet,
    /// 1,000 boxes at 20 tokens a second. Each has its own sshd, so it needs several GB.
    Crowd,
    /// Twice the admitted load, and neighbours that stall or flood.
    Strain,
    /// Sessions coming and going for a long time. It runs only when named.
    Soak,
}

#[derive(Parser)]
#[command(about = "Times Outrigger through its real binaries, and prints a table")]
struct Options {
    /// Run only these groups.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Group>,
    /// Samples of each slow row. Rows are medians.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// A real folder to time transfers and searches on. It is copied first.
    #[arg(long)]
    tree: Option<PathBuf>,
    /// A real checkout for the ready group, whose `package-lock.json` your npm cache can install.
    #[arg(long)]
    node_project: Option<PathBuf>,
    /// Boxes in the fleet group.
    #[arg(long, default_value_t = 200)]
    workers: usize,
    /// How long the soak lasts.
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// A JSON object of another system's figures by row key, in the rows' units.
    #[arg(long)]
    rival: Option<PathBuf>,
    /// Also write the rows here, as JSON.
    #[arg(long)]
    json: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let mut report = Report::new(options.rival.as_deref())?;
    let wanted = |group: &&Group| {
        options.only.contains(group) || options.only.is_empty() && **group != Group::Soak
    };
    for group in Group::value_variants().iter().filter(wanted) {
        match group {
            Group::Turns => turns::on_loopback(&mut report, options.runs).await,
            Group::Dispatch => dispatch::measure(&mut report, options.runs).await,
            Group::Wan => turns::over_a_slow_link(&mut report, options.runs).await,
            Group::Transfer => {
                transfer::measure(&mut report, options.runs, options.tree.as_deref()).await
            }
            Group::Ready => {
                ready::measure(&mut report, options.runs, options.node_project.as_deref()).await
            }
            Group::Agent => {
                agent::measure(&mut report, options.runs, options.tree.as_deref()).await
            }
            Group::History => history::measure(&mut report).await,
            Group::Fleet => fleet::measure(&mut report, options.workers, Load::WORKING).await,
            Group::Crowd => fleet::measure(&mut report, 1000, Load::TALKING).await,
            Group::Strain => strain::measure(&mut report).await,
            Group::Soak => soak::measure(&mut report, options.minutes).await,
        }
    }
    options.json.map_or(Ok(()), |path| report.save(&path))
}
