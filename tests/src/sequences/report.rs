//! What a run found, and how much it really exercised.

use std::{collections::BTreeMap, fmt};

use super::steps::Sequence;

/// How often each thing took effect. A step that found nothing to do is not counted.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<String, usize>);

#[derive(Debug)]
pub struct Failure {
    /// The seed of the sequence as it was generated.
    pub seed: u64,
    /// The smallest sequence that was found to fail in the same way.
    pub sequence: Sequence,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Report {
    pub played: u64,
    pub tally: Tally,
    pub failures: Vec<Failure>,
}

impl Tally {
    pub fn count(&mut self, what: impl Into<String>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    pub fn get(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or_default()
    }

    pub fn add(&mut self, other: Self) {
        for (what, count) in other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            seed,
            sequence,
            message,
        } = self;
        writeln!(
            f,
            "The sequence of seed {seed} failed: {message}\n  sequence-run --replay '{sequence}'"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (what, count) in &self.tally.0 {
            writeln!(f, "{count:>7}  {what}")?;
        }
        writeln!(
            f,
            "{} sequences were played, and {} failed.",
            self.played,
            self.failures.len()
        )?;
        for Failure { seed, message, .. } in &self.failures {
            writeln!(f, "  seed {seed}: {}", headline(message))?;
        }
        Ok(())
    }
}

/// The line of a failure's message that says which check failed. It holds nothing that varies with the sequence.
pub fn headline(message: &str) -> &str {
    message.lines().next().unwrap_or_default()
}
