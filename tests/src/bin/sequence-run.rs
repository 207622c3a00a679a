//! Plays random sequences against the built programs, and prints the smallest form of each that fails.

use std::{num::NonZeroUsize, process::ExitCode};

use clap::Parser;
use outrigger_tests::sequences::{Plan, Report, Sequence, replay};

/// Plays sequences of turns, edits, moves, restores, applies, publishes and kills, on loopback and in scratch folders,
/// and checks that no content disappears unasked and that what is shown is what happens.
#[derive(Parser)]
struct Args {
    /// The first sequence's seed; the others count up from it [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How many sequences
    #[arg(long, default_value_t = 100)]
    sequences: u64,
    /// How many Gateways run side by side
    #[arg(long, default_value = "3")]
    lanes: NonZeroUsize,
    /// Print a failing sequence as it was generated
    #[arg(long)]
    no_shrink: bool,
    /// Go on after a failure
    #[arg(long)]
    keep_going: bool,
    /// Play just this sequence, as a failure printed it
    #[arg(long, value_name = "JSON", value_parser = parse, exclusive = true)]
    replay: Option<Sequence>,
}

fn parse(json: &str) -> serde_json::Result<Sequence> {
    serde_json::from_str(json)
}

fn main() -> ExitCode {
    let args = Args::parse();
    let passed = match &args.replay {
        Some(sequence) => play_one(sequence),
        None => play_many(&args),
    };
    if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn play_one(sequence: &Sequence) -> bool {
    match replay(sequence) {
        Ok(tally) => {
            print!(
                "{}",
                Report {
                    played: 1,
                    tally,
                    failures: Vec::new()
                }
            );
            true
        }
        Err(message) => {
            println!("The sequence failed: {message}");
            false
        }
    }
}

fn play_many(args: &Args) -> bool {
    let plan = Plan {
        seed: args.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        sequences: args.sequences,
        lanes: args.lanes.get(),
        shrink: !args.no_shrink,
        keep_going: args.keep_going,
    };
    println!(
        "Playing {} sequences from seed {}.",
        plan.sequences, plan.seed
    );
    // A check fails by a panic, which the report shows once. Shrinking would print it many times over.
    std::panic::set_hook(Box::new(|_| {}));
    let report = plan.run(|failure| println!("{failure}"));
    print!("{report}");
    report.failures.is_empty()
}
