//! Keeping count of which turns' work a checkpoint holds.

use super::{Draft, SavedMessages, SessionState};
use crate::{advice::Problem, entry::NoticeLevel, placement::Owner};

/// How much of the session a checkpoint will hold.
///
/// It is read before the files are. Read after them, it could count a turn that ended during the
/// scan, whose last changes the checkpoint lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckpointCoverage {
    turns: u64,
    messages: u64,
}

/// What came of taking a checkpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckpointReport {
    /// The checkpoint that holds the files. If none had changed, it is an earlier one.
    pub id: u64,
    /// From [`SessionState::saved`], before the files were read.
    pub saved: CheckpointCoverage,
    /// How the anchor and the box have diverged, if they have.
    pub diverged: Option<Problem>,
    /// What the checkpoint had to leave on the box, if anything.
    pub uncollected_files: Option<String>,
}

impl SessionState {
    /// What a checkpoint that starts now will hold.
    pub fn checkpoint_coverage(&self) -> CheckpointCoverage {
        CheckpointCoverage {
            turns: self.workspace.turns_ended,
            messages: self.messages.answered,
        }
    }
}

impl Draft {
    /// Records a checkpoint, and tells the user of any new trouble that it met.
    ///
    /// A checkpoint that had to leave files on the box marks no message as saved. It still counts as
    /// taken, since another would meet the same files until a turn has changed them.
    pub fn record_checkpoint(&mut self, report: CheckpointReport) {
        self.announce_new_trouble(&report);

        let workspace = &mut self.state.workspace;
        workspace.turns_saved = workspace.turns_saved.max(report.saved.turns);
        workspace.checkpoint_at = self.now;
        workspace.diverged = report.diverged;
        if report.uncollected_files.is_none() {
            self.mark_messages_saved(report.saved.messages, report.id);
        }

        // Files that were left behind are an error only once no turn is coming that could remove them.
        let is_final = !self.state.is_working() && !self.state.is_checkpoint_due();
        let workspace = &mut self.state.workspace;
        workspace.checkpoint_error = if is_final {
            report.uncollected_files.clone()
        } else {
            None
        };
        workspace.uncollected_files = report.uncollected_files;
    }

    /// Records why a checkpoint failed. The user is told only of the first failure in a row.
    pub fn checkpoint_failed(&mut self, error: String) {
        if self.state.workspace.checkpoint_error.is_none() {
            let text = format!("The checkpoint failed, and will be tried again: {error}");
            self.notice(NoticeLevel::Error, text);
        }
        self.state.workspace.checkpoint_error = Some(error);
    }

    /// Counts all work as saved when there is none to collect: with no owner the anchor holds all
    /// that there is, and with no anchor there are no files.
    pub(super) fn settle_needless_checkpoint(&mut self) {
        if self.state.placement.owner != Owner::Nobody && self.state.anchored {
            return;
        }

        let SessionState {
            workspace,
            messages,
            ..
        } = &mut self.state;
        workspace.turns_saved = workspace.turns_ended;
        workspace.box_needs_resync = false;
        if workspace.checkpoint_error.is_none() && messages.answered > messages.lost {
            messages.saved = messages.answered;
        }
    }

    fn announce_new_trouble(&mut self, report: &CheckpointReport) {
        if let Some(paths) = &report.diverged
            && report.diverged != self.state.workspace.diverged
        {
            self.notice(NoticeLevel::Warning, paths.clone());
        }
        if let Some(files) = &report.uncollected_files
            && report.uncollected_files != self.state.workspace.uncollected_files
        {
            self.notice(
                NoticeLevel::Warning,
                format!("The checkpoint is not whole: {files}"),
            );
        }
    }

    /// Marks the messages up to a number as saved, unless each is saved or lost already.
    fn mark_messages_saved(&mut self, last_message: u64, checkpoint: u64) {
        let messages = &mut self.state.messages;
        let first_message = messages.saved.max(messages.lost) + 1;
        if first_message <= last_message {
            messages.saved = last_message;
            self.saved_messages.push(SavedMessages {
                first_message,
                last_message,
                checkpoint,
            });
        }
    }
}
