//! Telling watchers what is under way, and that it is over however it ends.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use outrigger_protocol::control::Progress;
use parking_lot::Mutex;

use gateway_session::Session;

const INTERVAL: Duration = Duration::from_millis(100);

/// A phase that counts bytes. It ends when this is dropped.
pub(super) struct Meter {
    session: Arc<Session>,
    phase: &'static str,
    /// When it last reported. Emptied at the end, since a cancelled job's threads run on for a moment.
    last: Arc<Mutex<Option<Instant>>>,
}

/// Ends a move's phase, whichever of its steps began it.
pub(super) struct EndPhase<'a>(pub &'a Session);

impl Meter {
    pub fn new(session: &Arc<Session>, phase: &'static str) -> Self {
        Self {
            session: session.clone(),
            phase,
            last: Arc::new(Mutex::new(Some(Instant::now()))),
        }
    }

    /// Passes on bytes done, a few times a second.
    pub fn reporter(&self) -> gateway_anchor::Progress {
        let session = self.session.clone();
        let phase = self.phase;
        let last = self.last.clone();
        Arc::new(move |done, total| {
            if let Some(last) = last
                .lock()
                .as_mut()
                .filter(|last| last.elapsed() >= INTERVAL)
            {
                *last = Instant::now();
                session.feed.progress(Progress {
                    phase: phase.into(),
                    detail: String::new(),
                    done,
                    total,
                });
            }
        })
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.last.lock().take();
        self.session.feed.end_phase_if(self.phase);
    }
}

impl Drop for EndPhase<'_> {
    fn drop(&mut self) {
        self.0.feed.end_phase();
    }
}
