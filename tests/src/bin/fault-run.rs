//! Runs seeded faults against the built programs, and says whether every promise held.

use std::{num::NonZeroUsize, process::ExitCode};

use clap::Parser;
use outrigger_tests::faults::Plan;

/// Injects faults into working sessions, on loopback and in scratch folders, and checks every promise.
#[derive(Parser)]
struct Args {
    /// The first round's seed [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults, rounded up to an equal number of each kind
    #[arg(long, default_value_t = 100)]
    faults: u16,
    /// How many Gateways run side by side
    #[arg(long, default_value = "4")]
    lanes: NonZeroUsize,
}

fn main() -> ExitCode {
    let Args {
        seed,
        faults,
        lanes,
    } = Args::parse();
    let plan = Plan {
        seed: seed.unwrap_or_else(|| fastrand::u32(..).into()),
        faults: faults.into(),
        lanes: lanes.get(),
    };
    let report = plan.run(|seed| eprintln!("the round of seed {seed} passed"));
    print!("{report}");
    if report.failures.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
