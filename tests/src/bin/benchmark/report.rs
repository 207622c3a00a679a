//! Rows: what was measured, what it is compared with, and whether the target holds.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Context;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Shown for its own sake.
    None,
    AtMost(f64),
    /// This many times less than the rival's figure.
    RivalOver(f64),
    /// This many times more.
    RivalTimes(f64),
    /// At most a multiple of a figure from the same run.
    Within {
        times: f64,
        of: f64,
    },
}

#[derive(Serialize)]
struct Row {
    key: String,
    value: f64,
    unit: &'static str,
    target: Target,
    /// The rival's or the baseline's figure.
    other: Option<f64>,
    /// Unknown when there is no target, or no rival figure.
    holds: Option<bool>,
}

pub struct Report {
    rival: BTreeMap<String, f64>,
    rows: Vec<Row>,
}

impl Report {
    pub fn new(rival: Option<&Path>) -> anyhow::Result<Self> {
        let read = |path: &Path| anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        let rival = rival
            .map(read)
            .transpose()
            .context("cannot read --rival as a JSON object of numbers")?;
        println!(
            "{:<38} {:>10} {:<9} {:>10} {:>11}  holds",
            "row", "measured", "unit", "beside", "target"
        );
        Ok(Self {
            rival: rival.unwrap_or_default(),
            rows: Vec::new(),
        })
    }

    /// Prints a row as soon as it is measured.
    pub fn row(&mut self, key: &str, value: f64, unit: &'static str, target: Target) {
        let rival = self.rival.get(key).copied();
        let (other, bound) = match target {
            Target::None => (None, None),
            Target::AtMost(bound) => (None, Some(bound)),
            Target::RivalOver(times) => (rival, rival.map(|rival| rival / times)),
            Target::RivalTimes(times) => (rival, rival.map(|rival| rival * times)),
            Target::Within { times, of } => (Some(of), Some(of * times)),
        };
        let holds = bound.map(|bound| {
            if let Target::RivalTimes(_) = target {
                value >= bound
            } else {
                value <= bound
            }
        });
        let figure =
            |value: Option<f64>| value.map(|value| format!("{value:.2}")).unwrap_or_default();
        let verdict = holds.map_or("", |holds| if holds { "yes" } else { "NO" });
        println!(
            "{key:<38} {value:>10.2} {unit:<9} {:>10} {:>11}  {verdict}",
            figure(other),
            figure(bound)
        );
        self.rows.push(Row {
            key: key.into(),
            value,
            unit,
            target,
            other,
            holds,
        });
    }

    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        fs::write(path, serde_json::to_vec_pretty(&self.rows)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(samples, 0.5)
}

pub fn quantile(samples: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut sorted = Vec::from_iter(samples);
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
}

/// The median of each column.
pub fn medians<const N: usize>(runs: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|column| median(runs.iter().map(|run| run[column])))
}
