//! The seeded fault run: rounds of faults on fresh rigs, with every promise checked after each round.
//!
//! A seed fixes a round's faults and choices. Their timing against real processes differs from run to run.

use std::{collections::BTreeMap, fmt};

use super::{round, side_by_side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    GatewayKill,
    /// SIGTERM, and a new start.
    GatewayRestart,
    /// SIGSTOP, for longer than the heartbeat deadline.
    GatewayStop,
    WorkerKill,
    /// SIGSTOP, for a moment or until the worker is replaced.
    WorkerStop,
    TunnelCut,
    /// Nothing passes, for a moment or until the box is shown as unreachable.
    BlackHole,
    /// The Gateway hears the box and acts, its replies vanish, and the worker has to repeat itself.
    LostReply,
    /// A message arrives several times at once, and earlier requests arrive again.
    Duplicate,
    ProviderError,
    BoxReboot,
    BoxDeath,
    Move,
    /// `env destroy` on a working session, which the next message wakes.
    Reclaim,
    Dispatch,
    /// The work is reviewed, applied while the turn goes on, and taken back.
    Apply,
    /// The work is reviewed, and published while the turn goes on.
    Publish,
}

impl Kind {
    pub const ALL: [Self; 17] = [
        Self::GatewayKill,
        Self::GatewayRestart,
        Self::GatewayStop,
        Self::WorkerKill,
        Self::WorkerStop,
        Self::TunnelCut,
        Self::BlackHole,
        Self::LostReply,
        Self::Duplicate,
        Self::ProviderError,
        Self::BoxReboot,
        Self::BoxDeath,
        Self::Move,
        Self::Reclaim,
        Self::Dispatch,
        Self::Apply,
        Self::Publish,
    ];
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The first round's. Each later round takes the next number.
    pub seed: u64,
    /// Rounded up to whole rounds, each of which has one fault of every kind.
    pub faults: usize,
    /// Rounds at once.
    pub lanes: usize,
}

#[derive(Debug, Default)]
pub struct Report {
    /// Faults that struck a running turn, in rounds that kept every promise.
    pub faults: BTreeMap<Kind, usize>,
    /// How many of them struck a session that was also moving, or getting a new box.
    pub while_moving: usize,
    pub tool_calls: usize,
    pub model_requests: usize,
    /// Tool calls whose result says that their outcome is unknown.
    pub unknown_outcomes: usize,
    /// Runs of the set-up command.
    pub set_ups: usize,
    /// Applies whose work changed between the review and the confirmation.
    pub stale_reviews: usize,
    /// The seed of each round that failed, and why.
    pub failures: Vec<(u64, String)>,
}

impl Plan {
    /// `done` hears the seed of each round that passes.
    pub fn run(self, done: impl Fn(u64) + Sync) -> Report {
        let rounds = self.faults.div_ceil(Kind::ALL.len()) as u64;
        let seeds: Vec<_> = (0..rounds)
            .map(|round| self.seed.wrapping_add(round))
            .collect();
        let play = async |&seed: &u64| {
            let report = round::play(seed).await;
            done(seed);
            report
        };
        let mut total = Report::default();
        for (&seed, round) in side_by_side(self.lanes, &seeds, play) {
            match round {
                Ok(round) => total.add(round),
                Err(why) => total.failures.push((seed, why)),
            }
        }
        total
    }
}

impl Report {
    fn add(&mut self, round: Self) {
        round
            .faults
            .into_iter()
            .for_each(|(kind, count)| *self.faults.entry(kind).or_default() += count);
        self.while_moving += round.while_moving;
        self.tool_calls += round.tool_calls;
        self.model_requests += round.model_requests;
        self.unknown_outcomes += round.unknown_outcomes;
        self.set_ups += round.set_ups;
        self.stale_reviews += round.stale_reviews;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            faults,
            while_moving,
            tool_calls,
            model_requests,
            unknown_outcomes,
            failures,
            ..
        } = self;
        faults
            .iter()
            .try_for_each(|(kind, count)| writeln!(f, "{count:>6} {kind:?}"))?;
        writeln!(
            f,
            "{:>6} faults in all, {while_moving} of them during a move",
            faults.values().sum::<usize>()
        )?;
        writeln!(
            f,
            "{model_requests} model requests; {tool_calls} tool calls, {unknown_outcomes} of unknown outcome"
        )?;
        writeln!(
            f,
            "{} runs of set-up; {} applies asked again",
            self.set_ups, self.stale_reviews
        )?;
        if failures.is_empty() {
            return writeln!(f, "Every promise was kept.");
        }
        failures.iter().try_for_each(|(seed, why)| {
            writeln!(f, "FAILED (`fault-run --seed {seed} --faults 1`): {why}")
        })
    }
}
