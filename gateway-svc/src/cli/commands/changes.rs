//! `diff`, `path`, `checkpoint` and `resolve`, and the lists that `apply` and `publish` share with them.

use std::path::PathBuf;

use outrigger_protocol::control::{
    Changes, Checkpoint, Commit, DiffRequest, FileChange, PublishRequest, ResolveRequest,
    RestoreCheckpointRequest, SessionRef,
};

use crate::cli::{
    Context,
    args::Diff,
    error::{Error, Result},
    format,
    host::explain_if_slow,
    link::{client, rpc},
    publish,
    screen::{self, Document, Style},
};

const SUBJECT_CHARS: usize = 100;
/// A longer path does not widen the diffstat's column.
const PATH_COLUMN: usize = 60;

pub async fn diff(context: &Context, options: Diff) -> Result {
    let request = DiffRequest {
        session: options.session.session,
        paths: workspace_paths(&options.paths),
        binary: options.binary,
        published: options.published,
        remote: options.remote.unwrap_or_default(),
        checkpoint: options.checkpoint.unwrap_or_default(),
    };
    if options.stat || context.json {
        stat(context, request).await
    } else {
        patch(context, request).await
    }
}

async fn patch(context: &Context, request: DiffRequest) -> Result {
    let mut parts = rpc!(context.link, changes.diff(request)).await?;
    let mut patch = Document::new(|line| match line.as_bytes() {
        [b'd', b'i', b'f', b'f', ..]
        | [b'+', b'+', b'+', b' ', ..]
        | [b'-', b'-', b'-', b' ', ..] => Style::Bold,
        [b'+', ..] => Style::Green,
        [b'-', ..] => Style::Red,
        [b'@', ..] => Style::Cyan,
        _ => Style::Plain,
    });
    while let Some(part) = parts
        .message()
        .await
        .map_err(Error::Refused)?
        .filter(|_| !screen::is_closed())
    {
        patch.write(&part.data);
    }
    Ok(())
}

async fn stat(context: &Context, request: DiffRequest) -> Result {
    let DiffRequest {
        session,
        remote,
        checkpoint,
        published,
        ..
    } = request;
    if published {
        return publish::show_plan(
            context,
            PublishRequest {
                session,
                remote,
                checkpoint,
                ..Default::default()
            },
        )
        .await;
    }
    if checkpoint != 0 {
        return Err(Error::Failed(
            "the summary is of the latest work only; leave out --stat and --json for a patch"
                .into(),
        ));
    }
    let changes = rpc!(context.link, changes.get_changes(SessionRef { session })).await?;
    context.report(&changes, |changes| summary(changes, usize::MAX));
    Ok(())
}

/// The commits and a diffstat, with at most `rows` of each.
pub fn summary(changes: &Changes, rows: usize) -> String {
    let mut lines = Vec::new();
    if !changes.commits.is_empty() {
        lines.push(format!(
            "{} on {}:",
            gateway_text::plural(changes.commits.len(), "commit"),
            changes.branch
        ));
        lines.extend(commit_lines(&changes.commits, changes.commits.len(), rows));
    }
    let Changes {
        files_changed,
        insertions,
        deletions,
        ..
    } = changes;
    lines.push(format!(
        "{} changed, +{insertions} -{deletions}",
        gateway_text::plural(*files_changed, "file")
    ));
    lines.extend(file_lines(&changes.files, *files_changed as usize, rows));
    lines.join("\n")
}

/// At most `rows` of the commits, and how many of `all` are left.
pub fn commit_lines(commits: &[Commit], all: usize, rows: usize) -> Vec<String> {
    let line = |commit: &Commit| {
        format!(
            "  {:.10} {}",
            commit.id,
            gateway_text::one_line(&commit.subject, SUBJECT_CHARS)
        )
    };
    with_rest(commits.iter().take(rows).map(line).collect(), all)
}

/// At most `rows` of the files, and how many of `all` are left.
pub fn file_lines(files: &[FileChange], all: usize, rows: usize) -> Vec<String> {
    let files = &files[..files.len().min(rows)];
    let label = |file: &FileChange| match file.old_path.as_str() {
        "" => file.path.clone(),
        old => format!("{old} => {}", file.path),
    };
    let width = files
        .iter()
        .map(|file| label(file).chars().count().min(PATH_COLUMN))
        .max()
        .unwrap_or(0);
    let status_width = files
        .iter()
        .map(|file| file.status.len())
        .fold("modified".len(), usize::max);
    let line = |file: &FileChange| {
        let size = if file.binary {
            "binary".into()
        } else {
            format!("+{} -{}", file.insertions, file.deletions)
        };
        format!(
            "  {:status_width$}  {:width$}  {size}",
            file.status,
            label(file)
        )
    };
    with_rest(files.iter().map(line).collect(), all)
}

fn with_rest(mut lines: Vec<String>, all: usize) -> Vec<String> {
    if all > lines.len() {
        lines.push(format!("  and {} more", all - lines.len()));
    }
    lines
}

/// Names the version of the work that a command acts on.
pub fn of_checkpoint(id: u64) -> String {
    if id == 0 {
        "the anchor's present files".into()
    } else {
        format!("checkpoint {id}")
    }
}

pub fn workspace_paths(typed: &[String]) -> Vec<String> {
    let plain = |path: &String| {
        Some(path.trim_start_matches("./"))
            .filter(|path| !path.is_empty())
            .unwrap_or(".")
            .into()
    };
    typed.iter().map(plain).collect()
}

/// The value of `--dir` as the Gateway takes it, whose working directory is another.
pub fn absolute(dir: Option<PathBuf>) -> Result<String> {
    let Some(dir) = dir else {
        return Ok(String::new());
    };
    let absolute = std::path::absolute(&dir).map_err(|source| Error::File {
        action: "find",
        path: dir,
        source,
    })?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| Error::Failed("the path of --dir is not UTF-8; rename the folder".into()))
}

pub async fn path(context: &Context, session: SessionRef) -> Result {
    context.report(
        &rpc!(context.link, changes.get_path(session)).await?,
        |anchor| anchor.path.clone(),
    );
    Ok(())
}

pub async fn checkpoint(context: &Context, session: SessionRef, restore: Option<u64>) -> Result {
    if let Some(checkpoint) = restore {
        let request = RestoreCheckpointRequest {
            session: session.session,
            checkpoint,
        };
        let now = explain_if_slow(
            "Restoring.",
            rpc!(context.link, changes.restore_checkpoint(request)),
        )
        .await?;
        context.report(&now, |now| {
            format!("Restored checkpoint {checkpoint}, as checkpoint {}. What it replaced is kept before it.", now.id)
        });
    } else {
        let now = explain_if_slow(
            "Saving the work.",
            rpc!(context.link, changes.create_checkpoint(session)),
        )
        .await?;
        context.report(&now, |now| {
            format!("Checkpoint {} holds the workspace as it is now.", now.id)
        });
    }
    Ok(())
}

pub async fn checkpoints(context: &Context, session: SessionRef) -> Result {
    let row = |it: &Checkpoint| {
        [
            it.id.to_string(),
            format::when(it.at_ms),
            format!("{:.10}", it.head),
            it.reason.clone(),
        ]
    };
    context.report(
        &rpc!(context.link, changes.list_checkpoints(session)).await?,
        |list| {
            format::table(
                ["ID", "TAKEN", "HEAD", "REASON"],
                list.checkpoints.iter().map(row),
            )
        },
    );
    Ok(())
}

pub async fn resolve(
    context: &Context,
    SessionRef { session }: SessionRef,
    take: String,
) -> Result {
    let mut changes = client::changes(context.link.channel().await?);
    let resolved = explain_if_slow(
        "Resolving.",
        changes.resolve(ResolveRequest {
            session,
            take: take.clone(),
        }),
    )
    .await;
    context.report(resolved.map_err(Error::Refused)?.get_ref(), |resolved| {
        format!(
            "Took the {take}'s side. The other is kept: {}",
            resolved.kept
        )
    });
    Ok(())
}
