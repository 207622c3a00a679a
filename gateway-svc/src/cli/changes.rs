//! `diff`, `path`, `apply`, `publish`, `checkpoint` and `resolve`.

use outrigger_protocol::control::{
    ApplyRequest, ApplyResponse, Changes, Checkpoint, DiffRequest, FileChange, PathProblem, PublishRequest,
    ResolveRequest, RestoreCheckpointRequest, SessionRef,
};

use super::{
    Context,
    args::{Apply, Publish},
    error::{Error, Result},
    format,
    host::explain_if_slow,
    link::{client, rpc},
    screen::{self, Document, Style},
};
use crate::text;

const SUBJECT_CHARS: usize = 100;
/// A longer path does not widen the diffstat's column.
const PATH_COLUMN: usize = 60;

pub async fn diff(context: &Context, SessionRef { session }: SessionRef, paths: Vec<String>, binary: bool) -> Result {
    let paths = paths.iter().map(|path| path.trim_start_matches("./").into()).collect();
    let mut parts = rpc!(context.link, changes.diff(DiffRequest { session, paths, binary })).await?;
    let mut patch = Document::new(|line| match line.as_bytes() {
        [b'd', b'i', b'f', b'f', ..] | [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => Style::Bold,
        [b'+', ..] => Style::Green,
        [b'-', ..] => Style::Red,
        [b'@', ..] => Style::Cyan,
        _ => Style::Plain,
    });
    while let Some(part) = parts.message().await.map_err(Error::Refused)?.filter(|_| !screen::is_closed()) {
        patch.write(&part.data);
    }
    Ok(())
}

pub async fn stat(context: &Context, session: SessionRef) -> Result {
    context.report(&rpc!(context.link, changes.get_changes(session)).await?, |changes| summary(changes, usize::MAX));
    Ok(())
}

/// The commits and a diffstat, with at most `rows` of each.
pub fn summary(changes: &Changes, rows: usize) -> String {
    let more = |all: usize, shown: usize| (all > shown).then(|| format!("  and {} more", all - shown));
    let mut lines = Vec::new();
    if !changes.commits.is_empty() {
        lines.push(format!("{} on {}:", text::plural(changes.commits.len(), "commit"), changes.branch));
        let commits = changes.commits.iter().take(rows);
        lines.extend(commits.map(|it| format!("  {:.10} {}", it.id, text::one_line(&it.subject, SUBJECT_CHARS))));
        lines.extend(more(changes.commits.len(), rows));
    }
    let Changes { files_changed, insertions, deletions, .. } = changes;
    lines.push(format!("{} changed, +{insertions} -{deletions}", text::plural(*files_changed, "file")));
    let files = &changes.files[..changes.files.len().min(rows)];
    let label = |file: &FileChange| match file.old_path.as_str() {
        "" => file.path.clone(),
        old => format!("{old} => {}", file.path),
    };
    let width = files.iter().map(|file| label(file).chars().count().min(PATH_COLUMN)).max().unwrap_or(0);
    lines.extend(files.iter().map(|file| {
        let size = if file.binary { "binary".into() } else { format!("+{} -{}", file.insertions, file.deletions) };
        format!("  {:8}  {:width$}  {size}", file.status, label(file))
    }));
    lines.extend(more(*files_changed as usize, files.len()));
    lines.join("\n")
}

pub async fn path(context: &Context, session: SessionRef) -> Result {
    context.report(&rpc!(context.link, changes.get_path(session)).await?, |anchor| anchor.path.clone());
    Ok(())
}

pub async fn apply(context: &Context, Apply { session, dry_run, allow_flagged, from_start }: Apply) -> Result {
    let view = rpc!(context.link, sessions.get_session(SessionRef::from(session))).await?;
    let request = ApplyRequest { session: view.id.clone(), allow_flagged, dry_run, from_start };
    let result = explain_if_slow("Merging.", rpc!(context.link, changes.apply(request))).await?;
    let list = |problems: &[PathProblem]| -> String {
        problems.iter().map(|problem| format!("\n  {}: {}", problem.path, problem.reason)).collect()
    };
    let refusal = match &result {
        ApplyResponse { conflicts, .. } if !conflicts.is_empty() => Some(format!(
            "nothing was changed, because of {}:{}\nSet your own version of each aside and apply again, or merge by hand \
             from the folder that `{}` prints.",
            text::plural(conflicts.len(), "conflict"),
            list(conflicts),
            context.suggest(&format!("path {}", view.name))
        )),
        ApplyResponse { failed, .. } if !failed.is_empty() => {
            Some(format!("the work is applied, except for:{}\nPut that right and apply again.", list(failed)))
        }
        ApplyResponse { flagged, .. } if !flagged.is_empty() && !allow_flagged => Some(format!(
            "nothing was changed, because git or a shell could run this unasked:{}\nRead it, then add --allow-flagged.",
            list(flagged)
        )),
        _ => None,
    };
    context.report(&result, |result| match result.changed.len() {
        _ if refusal.is_some() => String::new(),
        0 if from_start => format!("Nothing new for {}.", view.dir),
        0 => format!("Nothing new for {}. To repeat an apply that you undid, add --from-start.", view.dir),
        files => {
            let verb = if dry_run { "Would change" } else { "Changed" };
            format!("{verb} {} in {}:\n  {}", text::plural(files, "file"), view.dir, result.changed.join("\n  "))
        }
    });
    if view.turn.is_some() || !view.diverged.is_empty() {
        screen::warn("the session is still working or has diverged, so this is its work as last adopted");
    }
    refusal.map_or(Ok(()), |refusal| Err(Error::Failed(refusal)))
}

pub async fn publish(context: &Context, options: Publish) -> Result {
    let request = PublishRequest {
        session: options.session.session,
        remote: options.remote.unwrap_or_default(),
        no_pull_request: options.no_pull_request,
        title: options.title.unwrap_or_default(),
        body: options.body.unwrap_or_default(),
    };
    let done = explain_if_slow("Publishing.", rpc!(context.link, changes.publish(request))).await?;
    done.notes.iter().for_each(|note| screen::note(Style::Yellow, note));
    context.report(&done, |done| {
        format!("Pushed {:.10} to {} on {}.\n{}", done.commit, done.branch, done.remote, done.pull_request_url)
    });
    Ok(())
}

pub async fn checkpoint(context: &Context, session: SessionRef, restore: Option<u64>) -> Result {
    if let Some(checkpoint) = restore {
        let request = RestoreCheckpointRequest { session: session.session, checkpoint };
        let now = explain_if_slow("Restoring.", rpc!(context.link, changes.restore_checkpoint(request))).await?;
        context.report(&now, |now| {
            format!("Restored checkpoint {checkpoint}, as checkpoint {}. What it replaced is kept before it.", now.id)
        });
    } else {
        let now = explain_if_slow("Saving the work.", rpc!(context.link, changes.create_checkpoint(session))).await?;
        context.report(&now, |now| format!("Checkpoint {} holds the workspace as it is now.", now.id));
    }
    Ok(())
}

pub async fn checkpoints(context: &Context, session: SessionRef) -> Result {
    let row =
        |it: &Checkpoint| [it.id.to_string(), format::when(it.at_ms), format!("{:.10}", it.head), it.reason.clone()];
    context.report(&rpc!(context.link, changes.list_checkpoints(session)).await?, |list| {
        format::table(["ID", "TAKEN", "HEAD", "REASON"], list.checkpoints.iter().map(row))
    });
    Ok(())
}

pub async fn resolve(context: &Context, SessionRef { session }: SessionRef, take: String) -> Result {
    let mut changes = client::changes(context.link.channel().await?);
    let resolved = explain_if_slow("Resolving.", changes.resolve(ResolveRequest { session, take: take.clone() })).await;
    context.report(resolved.map_err(Error::Refused)?.get_ref(), |resolved| {
        format!("Took the {take}'s side. The other is kept: {}", resolved.kept)
    });
    Ok(())
}
