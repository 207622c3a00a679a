//! Deciding, from successive views of a session, when a command's message is finished.

use outrigger_protocol::control::Session;

/// What `run` and `send` wait for: their message is answered, any children that it started have
/// reported, and the work is saved or known not to be.
pub struct MessageGoal {
    /// The message whose turn gives the outcome: the command's own, or its children's last report.
    pub last_message: u64,
    /// Set if the children ended with no report left to answer, as when they are cancelled. It
    /// then takes the place of that turn's outcome.
    pub ending_of_children: Option<ChildrenEnding>,
    is_awaiting_children: bool,
    /// Whether `last_message` was answered and left no children. Any that run later are another
    /// message's.
    is_answered: bool,
}

/// The session's last outcome and error, as they were when its children ended.
#[derive(Debug, PartialEq)]
pub struct ChildrenEnding {
    pub outcome: String,
    pub error: String,
}

impl MessageGoal {
    pub fn new(message: u64) -> Self {
        Self {
            last_message: message,
            ending_of_children: None,
            is_awaiting_children: false,
            is_answered: false,
        }
    }

    /// Takes the next view of the session, and says whether the wait is over.
    pub fn is_reached(&mut self, session: &Session) -> bool {
        if session.children_running > 0 && !self.is_answered {
            self.is_awaiting_children = true;
            return false;
        }
        if self.is_awaiting_children {
            self.is_awaiting_children = false;
            // Children report through the inbox, and this command waits for those turns too.
            self.last_message = session.messages_sent;
            if session.messages_answered == session.messages_sent {
                self.ending_of_children = Some(ChildrenEnding {
                    outcome: session.last_outcome.clone(),
                    error: session.last_error.clone(),
                });
            }
        }
        self.is_answered = session.messages_answered >= self.last_message;
        is_settled(session, self.last_message)
    }
}

/// Whether the session has nothing left to run or to save.
pub fn is_idle(session: &Session) -> bool {
    is_settled(session, session.messages_sent)
        && session.turn.is_none()
        && session.children_running == 0
}

/// Whether the work for a message is saved, or is known not to be.
fn is_settled(session: &Session, message: u64) -> bool {
    let has_checkpoint_failed =
        session.messages_answered >= message && !session.checkpoint_error.is_empty();
    session.messages_saved >= message || session.messages_lost >= message || has_checkpoint_failed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A session with these counts of messages, and this last outcome.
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
        let mut goal = MessageGoal::new(2);
        assert!(!goal.is_reached(&view([2, 1, 1], "cancelled", 0)));
        assert!(!goal.is_reached(&view([3, 2, 1], "completed", 0)));
        assert!(goal.is_reached(&view([4, 3, 3], "failed", 1)));
        assert_eq!(goal.last_message, 2);
        assert_eq!(goal.ending_of_children, None);
    }

    #[test]
    fn a_failed_checkpoint_ends_the_wait_only_once_the_message_is_answered() {
        let failing = |counts| Session {
            checkpoint_error: "disk full".into(),
            ..view(counts, "completed", 0)
        };
        assert!(!MessageGoal::new(2).is_reached(&failing([2, 1, 0])));
        assert!(MessageGoal::new(2).is_reached(&failing([2, 2, 0])));
    }

    #[test]
    fn lost_work_ends_the_wait_although_a_later_message_runs() {
        assert!(MessageGoal::new(1).is_reached(&Session {
            messages_lost: 1,
            ..view([2, 1, 0], "completed", 0)
        }));
    }

    #[test]
    fn children_and_the_turns_that_their_reports_start_are_waited_for() {
        let mut goal = MessageGoal::new(1);
        assert!(!goal.is_reached(&view([1, 1, 1], "completed", 1)));
        assert!(!goal.is_reached(&view([2, 1, 1], "completed", 0)));
        assert!(goal.is_reached(&view([2, 2, 2], "failed", 0)));
        assert_eq!(goal.last_message, 2);
        assert_eq!(goal.ending_of_children, None);
    }

    #[test]
    fn cancelling_the_children_is_the_outcome() {
        let mut goal = MessageGoal::new(1);
        assert!(!goal.is_reached(&view([1, 1, 1], "completed", 1)));
        assert!(goal.is_reached(&view([1, 1, 1], "cancelled", 0)));
        assert_eq!(goal.ending_of_children.unwrap().outcome, "cancelled");
    }
}
