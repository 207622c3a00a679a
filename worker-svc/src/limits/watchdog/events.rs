//! The latest times that the box met a limit, in words for the model.

use std::collections::VecDeque;

use outrigger_os::system::monotonic_micros;

/// More than this between two tool results would tell the model nothing new.
const MAX_EVENTS: usize = 8;

/// Each event is numbered by the clock that the worker reads too, so that the worker can tell which
/// came after a command began.
#[derive(Default)]
pub struct Events(VecDeque<(u64, String)>);

impl Events {
    pub fn add(&mut self, text: String) {
        if self.0.len() == MAX_EVENTS {
            self.0.pop_front();
        }
        self.0.push_back((monotonic_micros(), text));
    }

    pub fn all(&self) -> Vec<(u64, String)> {
        self.0.iter().cloned().collect()
    }
}
