//! Deciding from successive views of a session when a message is done with.

use outrigger_protocol::control::Session;

pub struct Goal {
    /// The message whose turn gives the outcome: the command's own, or the last report of the children it started.
    pub last_message: u64,
    /// The outcome and its reason, if the children ended with no report left to answer, as when they are cancelled.
    pub ending_of_children: Option<(String, String)>,
    awaits_children: bool,
    /// The last message was answered and left no children, so any that run from now on are another message's.
    is_answered: bool,
}

impl Goal {
    pub fn new(message: u64) -> Self {
        Self {
            last_message: message,
            ending_of_children: None,
            awaits_children: false,
            is_answered: false,
        }
    }

    pub fn is_reached(&mut self, view: &Session) -> bool {
        if view.children_running > 0 && !self.is_answered {
            self.awaits_children = true;
            return false;
        }
        if std::mem::take(&mut self.awaits_children) {
            // Children report through the inbox, so the turns that their reports start belong to this command too.
            self.last_message = view.messages_sent;
            if view.messages_answered == view.messages_sent {
                self.ending_of_children =
                    Some((view.last_outcome.clone(), view.last_error.clone()));
            }
        }
        self.is_answered = view.messages_answered >= self.last_message;
        is_settled(view, self.last_message)
    }
}

pub fn is_idle(view: &Session) -> bool {
    is_settled(view, view.messages_sent) && view.turn.is_none() && view.children_running == 0
}

/// Whether the work for a message is saved, or is known not to be.
fn is_settled(view: &Session, message: u64) -> bool {
    let checkpoint_failed = view.messages_answered >= message && !view.checkpoint_error.is_empty();
    view.messages_saved >= message || view.messages_lost >= message || checkpoint_failed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view([sent, answered, saved]: [u64; 3], outcome: &str, children_running: u32) -> Session {
        Session {
            messages_sent: sent,
            messages_answered: answered,
            messages_saved: saved,
            last_outcome: outcome.into(),
            children_running,
            ..Session::default()
        }
    }

    #[test]
    fn later_turns_and_their_children_do_not_become_the_goal() {
        let mut goal = Goal::new(2);
        assert!(!goal.is_reached(&view([2, 1, 1], "cancelled", 0)));
        assert!(!goal.is_reached(&view([3, 2, 1], "completed", 0)));
        assert!(goal.is_reached(&view([4, 3, 3], "failed", 1)));
        assert_eq!((goal.last_message, goal.ending_of_children), (2, None));
    }

    #[test]
    fn a_failed_checkpoint_ends_the_wait_only_once_the_message_is_answered() {
        let failing = |counts| Session {
            checkpoint_error: "disk full".into(),
            ..view(counts, "completed", 0)
        };
        assert!(!Goal::new(2).is_reached(&failing([2, 1, 0])));
        assert!(Goal::new(2).is_reached(&failing([2, 2, 0])));
    }

    #[test]
    fn lost_work_ends_the_wait_although_a_later_message_runs() {
        assert!(Goal::new(1).is_reached(&Session {
            messages_lost: 1,
            ..view([2, 1, 0], "completed", 0)
        }));
    }

    #[test]
    fn children_and_the_turns_that_their_reports_start_are_waited_for() {
        let mut goal = Goal::new(1);
        assert!(!goal.is_reached(&view([1, 1, 1], "completed", 1)));
        assert!(!goal.is_reached(&view([2, 1, 1], "completed", 0)));
        assert!(goal.is_reached(&view([2, 2, 2], "failed", 0)));
        assert_eq!((goal.last_message, goal.ending_of_children), (2, None));
    }

    #[test]
    fn cancelling_the_children_is_the_outcome() {
        let mut goal = Goal::new(1);
        assert!(!goal.is_reached(&view([1, 1, 1], "completed", 1)));
        assert!(goal.is_reached(&view([1, 1, 1], "cancelled", 0)));
        assert_eq!(goal.ending_of_children.unwrap().0, "cancelled");
    }
}
