//! `diff`, `path`, `checkpoint` and `resolve`.

use outrigger_protocol::control::{
    DiffRequest, PublishRequest, ResolveRequest, RestoreCheckpointRequest, SessionRef,
};

use super::{paths, publish, unsaved};
use crate::cli::{
    args::DiffArgs,
    connection::{client, rpc},
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, document::DocumentPrinter, explain_if_slow, screen},
    wording::changes::{ALL_ROWS, checkpoint_table, summary},
};

pub async fn diff(context: &CommandContext, options: DiffArgs) -> Result {
    let session = context.get_session(options.session.into()).await?;
    if options.checkpoint.is_none() {
        unsaved::warn_if_anchor_is_behind(&session);
    }

    let request = DiffRequest {
        session: session.id,
        paths: paths::workspace_paths(&options.paths),
        binary: options.binary,
        published: options.published,
        remote: options.remote.unwrap_or_default(),
        checkpoint: options.checkpoint.unwrap_or_default(),
    };
    if options.stat || context.wants_json {
        print_summary(context, request).await
    } else {
        print_patch(context, request).await
    }
}

async fn print_patch(context: &CommandContext, mut request: DiffRequest) -> Result {
    // A patch does not say which checkpoint it is of. So find that first and ask for it by id, in
    // case another is taken in between.
    let should_name_checkpoint = request.checkpoint == 0 && screen::are_notes_on_terminal();
    if should_name_checkpoint {
        let session = SessionRef {
            session: request.session.clone(),
        };
        request.checkpoint = rpc!(context.gateway, changes.get_changes(session))
            .await?
            .checkpoint;
    }
    let checkpoint = request.checkpoint;

    let mut chunks = rpc!(context.gateway, changes.diff(request)).await?;
    let mut printer = DocumentPrinter::new(style_of_patch_line);
    while let Some(chunk) = chunks.message().await.map_err(Error::Refused)?
        && !screen::is_closed()
    {
        printer.write(&chunk.data);
    }
    drop(printer);

    if should_name_checkpoint {
        name_checkpoint(checkpoint);
    }
    Ok(())
}

/// Tells a person how to act on exactly what they were shown. 0 is work that is in no checkpoint.
fn name_checkpoint(id: u64) {
    if id != 0 && screen::are_notes_on_terminal() {
        let advice = format!(
            "This is checkpoint {id}. `apply` and `publish` take exactly this with \
             --checkpoint {id}."
        );
        screen::note(TextStyle::Dim, &advice);
    }
}

fn style_of_patch_line(line: &str) -> TextStyle {
    if line.starts_with("diff") || line.starts_with("+++ ") || line.starts_with("--- ") {
        return TextStyle::Bold;
    }
    match line.chars().next() {
        Some('+') => TextStyle::Green,
        Some('-') => TextStyle::Red,
        Some('@') => TextStyle::Cyan,
        _ => TextStyle::Plain,
    }
}

async fn print_summary(context: &CommandContext, request: DiffRequest) -> Result {
    if request.published {
        let request = PublishRequest {
            session: request.session,
            remote: request.remote,
            checkpoint: request.checkpoint,
            ..PublishRequest::default()
        };
        return publish::print_plan(context, &request).await;
    }
    if request.checkpoint != 0 {
        return Err(Error::failed(
            "the summary is of the latest work only; leave out --stat and --json for a patch",
        ));
    }

    let session = SessionRef {
        session: request.session,
    };
    let changes = rpc!(context.gateway, changes.get_changes(session)).await?;
    context.print_result(&changes, &summary(&changes, ALL_ROWS));
    name_checkpoint(changes.checkpoint);
    Ok(())
}

pub async fn path(context: &CommandContext, session: SessionRef) -> Result {
    let anchor = rpc!(context.gateway, changes.get_path(session)).await?;
    context.print_result(&anchor, &anchor.path);
    Ok(())
}

pub async fn create_checkpoint(context: &CommandContext, session: SessionRef) -> Result {
    let saving = rpc!(context.gateway, changes.create_checkpoint(session));
    let checkpoint = explain_if_slow("Saving the work.", saving).await?;
    let text = format!(
        "Checkpoint {} holds the workspace as it is now.",
        checkpoint.id
    );
    context.print_result(&checkpoint, &text);
    Ok(())
}

pub async fn restore_checkpoint(context: &CommandContext, session: SessionRef, id: u64) -> Result {
    let request = RestoreCheckpointRequest {
        session: session.session,
        checkpoint: id,
    };
    let restoring = rpc!(context.gateway, changes.restore_checkpoint(request));
    let restored = explain_if_slow("Restoring.", restoring).await?;
    let text = format!(
        "Restored checkpoint {id}, as checkpoint {}. What it replaced is kept before it.",
        restored.id
    );
    context.print_result(&restored, &text);
    Ok(())
}

pub async fn list_checkpoints(context: &CommandContext, session: SessionRef) -> Result {
    let list = rpc!(context.gateway, changes.list_checkpoints(session)).await?;
    context.print_result(&list, &checkpoint_table(&list.checkpoints));
    Ok(())
}

/// The Gateway refuses a repeated resolve, so the request is sent only once.
pub async fn resolve(context: &CommandContext, session: SessionRef, side: String) -> Result {
    let request = ResolveRequest {
        session: session.session,
        take: side.clone(),
    };
    let mut client = client::changes(context.gateway.channel().await?);
    let response = explain_if_slow("Resolving.", client.resolve(request)).await;
    let resolved = response.map_err(Error::Refused)?.into_inner();
    let text = format!("Took the {side}'s side. {}", resolved.kept);
    context.print_result(&resolved, &text);
    Ok(())
}
