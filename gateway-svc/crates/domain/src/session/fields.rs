//! Transitions that record one fact about a session and start nothing.

use outrigger_protocol::ids::SessionId;

use super::Draft;
use crate::{Millis, advice::Problem, placement::PlacementEvent};

impl Draft {
    /// Chooses the model for the next turn.
    pub fn set_model(&mut self, model: String) {
        self.state.model = model;
    }

    /// Holds off idle stop for this long from now. 0 ends the hold.
    pub fn keep_alive_for(&mut self, duration: Millis) {
        self.state.keepalive_until = if duration == 0 {
            0
        } else {
            self.now + duration
        };
    }

    /// Records that the anchor holds its copy of the user's folder.
    pub fn anchor_created(&mut self) {
        self.state.anchored = true;
    }

    /// Fails the waiting turn and any move, since the user's folder could not be copied.
    pub fn anchor_failed(&mut self, error: Problem) {
        self.give_up(error.clone());
        let abort = PlacementEvent::Abort {
            generation: self.state.placement.generation,
            error: Some(error),
        };
        // The abort is refused when no move is under way, which leaves nothing to do.
        self.place(abort).ok();
        self.state.anchored = false;
    }

    /// Admits no turn until the owning box has the anchor's files, which are about to be edited.
    pub fn require_box_resync(&mut self) {
        self.state.workspace.box_needs_resync = true;
    }

    /// Admits turns again: the box has the anchor's files, or the edit did not happen.
    pub fn clear_box_resync(&mut self) {
        self.state.workspace.box_needs_resync = false;
    }

    /// Records why the owning box cannot be reached, or with `None` that it answers again.
    pub fn set_unreachable(&mut self, cause: Option<String>) {
        self.state.placement.unreachable = cause;
    }

    /// Records, before a box is claimed for the move, whether an embedded Gateway is claiming it.
    pub fn begin_claim(&mut self, is_embedded: bool) {
        if let Some(moving) = &mut self.state.placement.moving {
            moving.is_embedded = is_embedded;
        }
    }

    /// Has the loop cut its step short, because a move has waited long enough for it.
    pub fn interrupt_turn(&mut self) {
        if let Some(turn) = &mut self.state.turn {
            turn.interrupted = true;
        }
    }

    /// Makes this session wait for a child's report.
    pub fn await_child(&mut self, child: SessionId) {
        self.state.children.push(child);
    }

    /// Stops waiting for a child that could not be created.
    pub fn forget_child(&mut self, child: SessionId) {
        self.state.children.retain(|&awaited| awaited != child);
    }

    /// Records that this child's parent has its report.
    pub fn reported_to_parent(&mut self) {
        self.state.owes_report = false;
    }
}
