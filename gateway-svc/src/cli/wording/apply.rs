//! What an apply, or its undo, did or would do.

use gateway_text::plural;
use outrigger_protocol::control::{ApplyRequest, ApplyResponse};

use super::{
    changes::{checkpoint_name, problem_list},
    suggest::SuggestedCommands,
};

/// Words one response, in the light of the request that it answers.
pub struct ApplyReport<'a> {
    pub suggest: &'a SuggestedCommands,
    pub session_name: &'a str,
    pub request: &'a ApplyRequest,
    pub response: &'a ApplyResponse,
}

impl ApplyReport<'_> {
    /// What was done, or would be. Empty if the apply was refused, which [`Self::failure`]
    /// explains.
    pub fn outcome(&self) -> String {
        let response = self.response;
        let was_refused = !self.request.dry_run && !response.applied && response.failed.is_empty();
        if was_refused {
            return String::new();
        }

        let mut lines = vec![self.headline()];
        for file in &response.files {
            let has_failed = response
                .failed
                .iter()
                .any(|failed| failed.path == file.path);
            if !has_failed {
                lines.push(format!("  {:8}  {}", file.status, file.path));
            }
        }
        if !response.marked.is_empty() {
            let paths = response.marked.join("\n  ");
            lines.push(format!(
                "With conflict markers, for you to edit:\n  {paths}"
            ));
        }
        if !response.settled.is_empty() {
            let paths = response.settled.join("\n  ");
            lines.push(format!(
                "Where these conflict, your side stands:\n  {paths}"
            ));
        }
        if !response.kept.is_empty() {
            let folder = &response.kept;
            lines.push(format!(
                "The versions that gave way are kept for 30 days in {folder}"
            ));
        }
        lines.extend(self.next_step());
        lines.join("\n")
    }

    fn headline(&self) -> String {
        let request = self.request;
        let response = self.response;
        let dir = &response.dir;
        let checkpoint = checkpoint_name(response.checkpoint);
        let purpose = match (request.undo, response.resumed) {
            (true, true) => "to take back an interrupted run".into(),
            (true, false) => format!("to undo the apply of {checkpoint}"),
            (false, true) => format!("to finish an interrupted apply of {checkpoint}"),
            (false, false) => format!("from {checkpoint}"),
        };

        if !response.files.is_empty() || request.undo || response.resumed {
            let verb = if request.dry_run {
                "Would change"
            } else {
                "Changed"
            };
            let written = response.files.len().saturating_sub(response.failed.len());
            let files = plural(written, "file");
            let end = if response.files.is_empty() { '.' } else { ':' };
            format!("{verb} {files} in {dir}, {purpose}{end}")
        } else if request.from_start
            || !response.conflicts.is_empty()
            || !response.settled.is_empty()
        {
            format!("No file to change in {dir}, {purpose}.")
        } else {
            format!(
                "Nothing new for {dir} in {checkpoint}. To repeat an apply that you reverted by \
                 hand, add --from-start."
            )
        }
    }

    /// How to carry out a dry run's plan, or to take back an apply.
    fn next_step(&self) -> Option<String> {
        let request = self.request;
        let response = self.response;
        if request.dry_run && !response.files.is_empty() && !self.is_blocked_by_conflicts() {
            Some(format!(
                "To do exactly this or nothing, replace --dry-run with --token {}",
                response.token
            ))
        } else if response.applied && response.apply_id != 0 && !request.undo {
            let undo = self
                .suggest
                .command(&format!("apply {} --undo", self.session_name));
            Some(format!("`{undo}` takes it back."))
        } else {
            None
        }
    }

    /// Why the command fails, with the way out. `None` if it succeeds.
    pub fn failure(&self) -> Option<String> {
        let response = self.response;
        if response.stale {
            let stale = "nothing was changed, because the session or your folder has changed \
                         since that dry run; repeat it";
            Some(stale.into())
        } else if self.is_blocked_by_conflicts() {
            Some(self.blocking_conflicts())
        } else if !response.failed.is_empty() {
            Some(self.unwritten_files())
        } else if !response.flagged.is_empty() && !self.request.allow_flagged {
            Some(format!(
                "nothing was changed, because git or a shell could run this unasked:{}\n\
                 Read it, then add --allow-flagged.",
                problem_list(&response.flagged)
            ))
        } else if !response.conflicts.is_empty() {
            Some(self.unmarkable_conflicts())
        } else {
            None
        }
    }

    fn is_blocked_by_conflicts(&self) -> bool {
        !self.response.conflicts.is_empty() && !self.request.markers
    }

    fn blocking_conflicts(&self) -> String {
        let conflicts = &self.response.conflicts;
        let mut text = format!(
            "nothing was changed, because of {}:{}\nAdd --markers to get conflict markers and \
             the rest, or --keep-mine PATH to let your side stand.",
            plural(conflicts.len(), "conflict"),
            problem_list(conflicts)
        );
        if !self.request.undo {
            text += &format!(
                " Or merge the lines by hand, from the folder that `{}` prints, and apply again.",
                self.path_command()
            );
        }
        text
    }

    fn unwritten_files(&self) -> String {
        let failed = problem_list(&self.response.failed);
        if self.request.undo {
            format!(
                "the work is taken back, except for:{failed}\n\
                 Put that right and apply again with --undo."
            )
        } else {
            format!(
                "the work is applied, except for:{failed}\n\
                 Put that right and apply again, or take it all back with --undo."
            )
        }
    }

    fn unmarkable_conflicts(&self) -> String {
        let conflicts = &self.response.conflicts;
        let mut text = format!(
            "{} cannot be marked, and your side is left as it is:{}",
            plural(conflicts.len(), "conflict"),
            problem_list(conflicts)
        );
        if !self.request.undo {
            text += &format!(
                "\nCopy each from the folder that `{}` prints, or apply again with \
                 --keep-mine PATH.",
                self.path_command()
            );
        }
        text
    }

    fn path_command(&self) -> String {
        self.suggest.command(&format!("path {}", self.session_name))
    }
}
