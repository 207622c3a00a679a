//! Guards that tell watchers when a phase is over, however the work in it ends.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use outrigger_protocol::control::Progress;
use parking_lot::Mutex;

use crate::{Feed, Phase};

/// The least time between two reports of a meter.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// When dropped, ends whichever phase is then under way.
#[must_use = "dropping the guard ends the phase"]
pub struct PhaseGuard<'a> {
    feed: &'a Feed,
}

/// A phase that counts bytes. When dropped, it ends that phase and no other.
#[must_use = "dropping the meter ends its phase"]
pub struct ProgressMeter {
    feed: Feed,
    phase: Phase,
    /// When the meter last reported. `None` once it is dropped: the threads of a cancelled transfer
    /// run on for a moment, and a report from them would start the phase again.
    last_report: Arc<Mutex<Option<Instant>>>,
}

impl Feed {
    /// Starts a phase that lasts until the guard is dropped.
    pub fn begin_phase(&self, phase: Phase, detail: impl Into<String>) -> PhaseGuard<'_> {
        self.phase(phase, detail);
        self.end_phase_on_drop()
    }

    /// A guard for work that starts phases of its own as it goes.
    pub fn end_phase_on_drop(&self) -> PhaseGuard<'_> {
        PhaseGuard { feed: self }
    }

    /// A meter for a transfer. The phase starts with its first report, so a quick transfer shows none.
    pub fn meter(&self, phase: Phase) -> ProgressMeter {
        ProgressMeter {
            feed: self.clone(),
            phase,
            last_report: Arc::new(Mutex::new(Some(Instant::now()))),
        }
    }
}

impl ProgressMeter {
    /// A callback that takes the bytes done and the bytes in all, and passes them on a few times a second.
    pub fn reporter(&self) -> Arc<dyn Fn(u64, u64) + Send + Sync> {
        let feed = self.feed.clone();
        let phase = self.phase;
        let last_report = self.last_report.clone();
        Arc::new(move |done, total| {
            // The lock is held while reporting, so that no report can follow the end of the phase.
            let mut last_report = last_report.lock();
            if last_report.is_some_and(|at| at.elapsed() >= REPORT_INTERVAL) {
                *last_report = Some(Instant::now());
                feed.progress(Progress {
                    phase: phase.word().into(),
                    detail: String::new(),
                    done,
                    total,
                });
            }
        })
    }
}

impl Drop for PhaseGuard<'_> {
    fn drop(&mut self) {
        self.feed.end_phase();
    }
}

impl Drop for ProgressMeter {
    fn drop(&mut self) {
        *self.last_report.lock() = None;
        self.feed.end_phase_if(self.phase);
    }
}
