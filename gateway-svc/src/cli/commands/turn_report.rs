//! What `run` and `send` print when their message is finished, and how they exit.

use gateway_domain::advice::{Advice, Remedy};
use gateway_events::view::WORK_LOST;
use gateway_ops::parse::{self, MessageWork, TurnOutcome};
use outrigger_protocol::control::{Changes, GetMessageResponse, Session, SessionRef};
use serde_json::json;

use crate::cli::{
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, interrupt, screen},
    wording::{
        self, SuggestedCommands,
        format::{self, FieldList},
    },
};

/// How many commits and files the summary lists.
const MAX_SUMMARY_ROWS: usize = 20;

pub struct TurnReport {
    /// The view in which the message was seen to be finished.
    pub session: Session,
    /// The number of the command's own message.
    pub message: u64,
    pub ending: GetMessageResponse,
    /// The model's last reply.
    pub answer: String,
}

impl TurnReport {
    /// Prints the session's changes, and the commands that the user may want next.
    pub async fn print(&self, context: &CommandContext) {
        let session = SessionRef {
            session: self.session.id.clone(),
        };
        // This fails for a session that failed before its folder was copied.
        let changes = rpc!(context.gateway, changes.get_changes(session))
            .await
            .ok();
        let result = json!({
            "session": self.session,
            "message": self.message,
            "outcome": self.ending.outcome,
            "error": self.ending.error,
            "saved": self.is_saved(),
            "answer": self.answer,
            "changes": changes,
        });

        let changes =
            changes.filter(|changes| changes.files_changed > 0 || !changes.commits.is_empty());
        let summary = match &changes {
            Some(changes) => format!("\n{}", wording::changes::summary(changes, MAX_SUMMARY_ROWS)),
            None => String::new(),
        };
        context.print_result(&result, &summary);

        let next_steps = self.next_steps(changes.as_ref(), &context.suggest);
        screen::note(TextStyle::Plain, &format!("\n{next_steps}"));
    }

    fn next_steps(&self, changes: Option<&Changes>, suggest: &SuggestedCommands) -> String {
        let name = &self.session.name;
        let mut fields = FieldList::default();
        fields.add("Used", format::usage(self.session.usage));
        if let Some(changes) = changes {
            fields.add("Review", suggest.command(&format!("diff {name}")));
            fields.add("Apply", suggest.command(&format!("apply {name}")));
            if !changes.commits.is_empty() {
                fields.add("Publish", suggest.command(&format!("publish {name}")));
            }
        }
        let advice = self
            .ending
            .error_advice
            .as_ref()
            .and_then(Advice::from_proto);
        let option = match advice {
            Some(advice) if advice.remedy == Remedy::RaiseMaxCost => " --max-cost USD",
            _ => "",
        };
        fields.add(
            "Go on",
            suggest.command(&format!("send {name}{option} 'MESSAGE'")),
        );
        fields.render()
    }

    /// Succeeds only if the turn completed, and its work is saved and has not diverged.
    pub fn exit_status(&self, suggest: &SuggestedCommands) -> Result {
        if let Some(problem) = self.problem_with_work(suggest) {
            return Err(Error::Failed(problem));
        }
        match parse::turn_outcome(&self.ending.outcome) {
            Some(TurnOutcome::Completed) if self.session.diverged.is_empty() => Ok(()),
            Some(TurnOutcome::Completed) => Err(Error::Failed(wording::session::divergence(
                &self.session,
                suggest,
            ))),
            Some(TurnOutcome::Cancelled) if interrupt::is_requested() => Err(Error::Interrupted),
            Some(TurnOutcome::Cancelled) => Err(Error::failed(
                "the turn was cancelled; its work so far is saved",
            )),
            Some(TurnOutcome::Paused | TurnOutcome::Failed) | None => Err(Error::Failed(format!(
                "the turn {}: {}",
                self.ending.outcome, self.ending.error
            ))),
        }
    }

    /// Says that the work is lost or unsaved, where that matters more than the turn's outcome.
    fn problem_with_work(&self, suggest: &SuggestedCommands) -> Option<String> {
        let has_failed = parse::turn_outcome(&self.ending.outcome) == Some(TurnOutcome::Failed);
        let is_lost = parse::message_work(&self.ending) == Some(MessageWork::Lost);
        if is_lost && has_failed {
            Some(format!(
                "the turn failed: {}. The session goes on from its last checkpoint",
                self.ending.error
            ))
        } else if is_lost {
            Some(format!(
                "{WORK_LOST}; the session goes on from its last checkpoint"
            ))
        } else if !self.is_saved() && !has_failed {
            let checkpoint = suggest.command(&format!("checkpoint {}", self.session.name));
            Some(format!(
                "the turn's work is not saved: {}. It stays on the box; `{checkpoint}` tries again",
                self.session.checkpoint_error
            ))
        } else {
            None
        }
    }

    fn is_saved(&self) -> bool {
        parse::message_work(&self.ending) == Some(MessageWork::Saved)
    }
}
