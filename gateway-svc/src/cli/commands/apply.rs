//! `apply`, and its undo.

use outrigger_protocol::control::{ApplyRequest, ApplyResponse, PathProblem, Session, SessionRef};

use crate::cli::{
    Context,
    args::Apply,
    changes::{absolute, of_checkpoint, workspace_paths},
    error::{Error, Result},
    host::explain_if_slow,
    link::rpc,
    screen,
};

pub async fn apply(context: &Context, options: Apply) -> Result {
    let view = rpc!(
        context.link,
        sessions.get_session(SessionRef::from(options.session))
    )
    .await?;
    let mut request = ApplyRequest {
        session: view.id.clone(),
        allow_flagged: options.allow_flagged,
        dry_run: options.dry_run,
        from_start: options.from_start,
        undo: options.undo,
        markers: options.markers,
        keep_mine: workspace_paths(&options.keep_mine),
        dir: absolute(options.subject.dir)?,
        checkpoint: options.subject.checkpoint.unwrap_or_default(),
        token: options.subject.token.unwrap_or_default(),
        apply_id: 0,
    };
    if request.undo && !request.dry_run {
        // A call is repeated if the Gateway restarts, and the repeat must not undo a second apply.
        let preview = ApplyRequest {
            dry_run: true,
            ..request.clone()
        };
        request.apply_id = explain_if_slow("Merging.", rpc!(context.link, changes.apply(preview)))
            .await?
            .apply_id;
    }
    let result = explain_if_slow(
        "Merging.",
        rpc!(context.link, changes.apply(request.clone())),
    )
    .await?;
    let report = Report {
        context,
        view: &view,
        request: &request,
        result: &result,
    };
    context.report(&result, |_| report.outcome());
    let is_behind = view.turn.is_some() || !view.diverged.is_empty();
    if is_behind && !request.undo && request.checkpoint == 0 {
        screen::warn(
            "the session is still working or has diverged, so this is its work as last adopted",
        );
    }
    report
        .failure()
        .map_or(Ok(()), |failure| Err(Error::Failed(failure)))
}

/// The words for one result.
struct Report<'a> {
    context: &'a Context,
    view: &'a Session,
    request: &'a ApplyRequest,
    result: &'a ApplyResponse,
}

impl Report<'_> {
    /// What was done, or would be.
    fn outcome(&self) -> String {
        let Self {
            request, result, ..
        } = self;
        if !request.dry_run && !result.applied && result.failed.is_empty() {
            return String::new();
        }
        let mut lines = vec![self.headline()];
        let written = result
            .files
            .iter()
            .filter(|file| result.failed.iter().all(|failed| failed.path != file.path));
        lines.extend(written.map(|file| format!("  {:8}  {}", file.status, file.path)));
        if !result.marked.is_empty() {
            lines.push(format!(
                "With conflict markers, for you to edit:\n  {}",
                result.marked.join("\n  ")
            ));
        }
        if !result.settled.is_empty() {
            lines.push(format!(
                "Where these conflict, your side stands:\n  {}",
                result.settled.join("\n  ")
            ));
        }
        if !result.kept.is_empty() {
            lines.push(format!(
                "The versions that gave way are kept for 30 days in {}",
                result.kept
            ));
        }
        let is_blocked = !result.conflicts.is_empty() && !request.markers;
        if request.dry_run && !result.files.is_empty() && !is_blocked {
            lines.push(format!(
                "To do exactly this or nothing, replace --dry-run with --token {}",
                result.token
            ));
        } else if result.applied && result.apply_id != 0 && !request.undo {
            lines.push(format!("`{}` takes it back.", self.command("--undo")));
        }
        lines.join("\n")
    }

    fn headline(&self) -> String {
        let Self {
            request, result, ..
        } = self;
        let dir = &result.dir;
        let checkpoint = of_checkpoint(result.checkpoint);
        let purpose = match (request.undo, result.resumed) {
            (true, true) => "to take back an interrupted run".into(),
            (true, false) => format!("to undo the apply of {checkpoint}"),
            (false, true) => format!("to finish an interrupted apply of {checkpoint}"),
            (false, false) => format!("from {checkpoint}"),
        };
        if !result.files.is_empty() || request.undo || result.resumed {
            let verb = if request.dry_run {
                "Would change"
            } else {
                "Changed"
            };
            let files = gateway_text::plural(
                result.files.len().saturating_sub(result.failed.len()),
                "file",
            );
            let end = if result.files.is_empty() { '.' } else { ':' };
            format!("{verb} {files} in {dir}, {purpose}{end}")
        } else if request.from_start || !result.conflicts.is_empty() || !result.settled.is_empty() {
            format!("No file to change in {dir}, {purpose}.")
        } else {
            format!(
                "Nothing new for {dir} in {checkpoint}. To repeat an apply that you reverted by hand, add --from-start."
            )
        }
    }

    fn failure(&self) -> Option<String> {
        let Self {
            request, result, ..
        } = self;
        let conflicts = gateway_text::plural(result.conflicts.len(), "conflict");
        let anchor = self.context.suggest(&format!("path {}", self.view.name));
        if result.stale {
            Some(
                "nothing was changed, because the session or your folder has changed since that dry run; repeat it"
                    .into(),
            )
        } else if !result.conflicts.is_empty() && !request.markers {
            let by_hand = if request.undo {
                String::new()
            } else {
                format!(
                    " Or merge the lines by hand, from the folder that `{anchor}` prints, and apply again."
                )
            };
            Some(format!(
                "nothing was changed, because of {conflicts}:{}\nAdd --markers to get conflict markers and the rest, \
                 or --keep-mine PATH to let your side stand.{by_hand}",
                list(&result.conflicts)
            ))
        } else if !result.failed.is_empty() {
            Some(format!(
                "the work is {}, except for:{}\nPut that right and apply again{}.",
                if request.undo {
                    "taken back"
                } else {
                    "applied"
                },
                list(&result.failed),
                if request.undo {
                    " with --undo"
                } else {
                    ", or take it all back with --undo"
                }
            ))
        } else if !result.flagged.is_empty() && !request.allow_flagged {
            Some(format!(
                "nothing was changed, because git or a shell could run this unasked:{}\nRead it, then add --allow-flagged.",
                list(&result.flagged)
            ))
        } else if !result.conflicts.is_empty() {
            let way_out = if request.undo {
                String::new()
            } else {
                format!(
                    "\nCopy each from the folder that `{anchor}` prints, or apply again with --keep-mine PATH."
                )
            };
            Some(format!(
                "{conflicts} cannot be marked, and your side is left as it is:{}{way_out}",
                list(&result.conflicts)
            ))
        } else {
            None
        }
    }

    fn command(&self, options: &str) -> String {
        self.context
            .suggest(&format!("apply {} {options}", self.view.name))
    }
}

pub fn list(problems: &[PathProblem]) -> String {
    problems
        .iter()
        .map(|problem| format!("\n  {}: {}", problem.path, problem.reason))
        .collect()
}
