//! Playing many seeded sequences side by side, and shrinking those that fail.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use tokio::runtime::{Builder, Runtime};

use super::{
    generator,
    lane::Lane,
    player::Player,
    report::{Failure, Report, Tally, headline},
    steps::Sequence,
};

/// Shrinking one failure stops after this long, since a sequence that hangs takes a whole deadline.
const SHRINK_TIME: Duration = Duration::from_mins(3);
/// A Gateway is replaced after this many sequences, which bounds its logs and scratch files.
const SEQUENCES_PER_GATEWAY: usize = 100;

pub struct Plan {
    /// The first sequence's. The others count up from it.
    pub seed: u64,
    pub sequences: u64,
    /// How many Gateways run side by side.
    pub lanes: usize,
    pub shrink: bool,
    /// Whether more sequences start after one has failed.
    pub keep_going: bool,
}

/// Plays sequences one after another, on a Gateway that they share until one fails.
struct Runner {
    lane: Option<Lane>,
    runtime: Runtime,
}

impl Plan {
    /// Calls `failed` as soon as each failure has been shrunk.
    pub fn run(&self, failed: impl Fn(&Failure) + Sync) -> Report {
        let next = AtomicU64::new(0);
        let report = Mutex::new(Report::default());
        thread::scope(|scope| {
            for _ in 0..self.lanes {
                scope.spawn(|| self.run_lane(&next, &report, &failed));
            }
        });
        report.into_inner()
    }

    fn run_lane(&self, next: &AtomicU64, report: &Mutex<Report>, failed: &impl Fn(&Failure)) {
        let mut runner = Runner::new();
        loop {
            let number = next.fetch_add(1, Relaxed);
            if number >= self.sequences {
                return;
            }
            let seed = self.seed.wrapping_add(number);
            let tree = generate(seed);
            let outcome = runner.play(&tree.current());
            report.lock().played += 1;
            let message = match outcome {
                Ok(tally) => {
                    report.lock().tally.add(tally);
                    continue;
                }
                Err(message) => message,
            };
            if !self.keep_going {
                next.store(self.sequences, Relaxed);
            }
            let mut failure = Failure {
                seed,
                sequence: tree.current(),
                message,
            };
            if self.shrink {
                runner.shrink(tree, &mut failure);
            }
            failed(&failure);
            report.lock().failures.push(failure);
        }
    }
}

/// Plays one sequence, and gives the message of its failure if it fails.
pub fn replay(sequence: &Sequence) -> Result<Tally, String> {
    Runner::new().play(sequence)
}

fn generate(seed: u64) -> impl ValueTree<Value = Sequence> {
    let random = TestRng::from_seed(
        RngAlgorithm::ChaCha,
        blake3::hash(&seed.to_le_bytes()).as_bytes(),
    );
    let mut runner = TestRunner::new_with_rng(Config::default(), random);
    generator::sequence()
        .new_tree(&mut runner)
        .expect("the generator rejects nothing")
}

impl Runner {
    fn new() -> Self {
        Self {
            lane: None,
            runtime: Builder::new_current_thread()
                .enable_all()
                .build()
                .expect("a runtime"),
        }
    }

    fn play(&mut self, sequence: &Sequence) -> Result<Tally, String> {
        self.lane
            .take_if(|lane| lane.sessions_made >= SEQUENCES_PER_GATEWAY);
        let lane = self
            .lane
            .get_or_insert_with(|| self.runtime.block_on(Lane::start()));
        let played = catch_unwind(AssertUnwindSafe(|| {
            self.runtime.block_on(Player::play(lane, sequence))
        }));
        played.map_err(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            let doing = self.lane.take().map(|lane| lane.doing).unwrap_or_default();
            format!("{}\nat {doing}", text.unwrap_or_default())
        })
    }

    /// Replaces the failure's sequence with smaller ones that fail the same check.
    fn shrink(&mut self, mut tree: impl ValueTree<Value = Sequence>, failure: &mut Failure) {
        let began = Instant::now();
        let mut has_more = tree.simplify();
        while has_more && began.elapsed() < SHRINK_TIME {
            let sequence = tree.current();
            // Many of proptest's simplifications, such as those of a dropped step, change nothing that is played.
            if sequence.to_string() == failure.sequence.to_string() {
                has_more = tree.simplify();
                continue;
            }
            match self.play(&sequence) {
                Err(message) if headline(&message) == headline(&failure.message) => {
                    failure.sequence = sequence;
                    failure.message = message;
                    has_more = tree.simplify();
                }
                _ => has_more = tree.complicate(),
            }
        }
    }
}
