//! The subcommands of `sessions`.

use std::time::Duration;

use gateway_support::clock;
use outrigger_protocol::control::{
    DeleteSessionRequest, ExportSessionRequest, KeepAliveRequest, ListSessionsRequest,
    ListSessionsResponse, SessionRef, UpdateSessionRequest,
};

use crate::cli::{
    args::{SessionsCommand, SettingsArgs},
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, document::DocumentPrinter, explain_if_slow, input, screen},
    wording,
};

/// The most sessions that the Gateway lists at once.
const MAX_PAGE_SESSIONS: u32 = 500;

pub async fn dispatch(context: &CommandContext, command: SessionsCommand) -> Result {
    match command {
        SessionsCommand::List { search, limit } => {
            list(context, &search.unwrap_or_default(), limit).await
        }
        SessionsCommand::Show { session } => show(context, session.into()).await,
        SessionsCommand::Set { session, settings } => set(context, session.into(), settings).await,
        SessionsCommand::Keepalive {
            session,
            duration,
            off,
        } => {
            let duration = if off { Duration::ZERO } else { duration };
            keep_alive(context, session.into(), duration).await
        }
        SessionsCommand::Export { session, format } => {
            export(context, session.into(), format).await
        }
        SessionsCommand::Delete {
            session,
            discard,
            force,
        } => {
            let request = DeleteSessionRequest {
                session: session.session,
                discard,
                force,
            };
            delete(context, request).await
        }
    }
}

async fn list(context: &CommandContext, search: &str, limit: u32) -> Result {
    let listed = fetch_pages(context, search, limit).await?;
    if context.wants_json {
        screen::json(&listed);
    } else if !listed.sessions.is_empty() {
        screen::line(&wording::session::table(&listed.sessions));
        if !listed.next_page.is_empty() {
            screen::note(
                TextStyle::Dim,
                "There are more; raise --limit, or use --search.",
            );
        }
    } else if search.is_empty() {
        let run = context.suggest.command("run 'PROMPT'");
        screen::note(
            TextStyle::Plain,
            &format!("No sessions yet. Start one with: {run}"),
        );
    } else {
        screen::note(TextStyle::Plain, "No session matches.");
    }
    Ok(())
}

/// Joins as many pages as it takes to list `limit` sessions.
async fn fetch_pages(
    context: &CommandContext,
    search: &str,
    limit: u32,
) -> Result<ListSessionsResponse> {
    let mut listed = ListSessionsResponse::default();
    loop {
        let remaining = limit.saturating_sub(listed.sessions.len() as u32);
        let request = ListSessionsRequest {
            limit: remaining.min(MAX_PAGE_SESSIONS),
            page: listed.next_page,
            search: search.into(),
        };
        let page = rpc!(context.gateway, sessions.list_sessions(request)).await?;
        listed.next_page = page.next_page;
        listed.sessions.extend(page.sessions);
        if listed.next_page.is_empty() || listed.sessions.len() >= limit as usize {
            return Ok(listed);
        }
    }
}

async fn show(context: &CommandContext, session: SessionRef) -> Result {
    let session = context.get_session(session).await?;
    context.print_result(
        &session,
        &wording::session::details(&session, &context.suggest),
    );
    Ok(())
}

async fn set(context: &CommandContext, session: SessionRef, settings: SettingsArgs) -> Result {
    let request = UpdateSessionRequest {
        session: session.session,
        model: settings.model.unwrap_or_default(),
        effort: settings.effort.unwrap_or_default(),
        max_cost: settings.max_cost.unwrap_or_default(),
    };
    let session = rpc!(context.gateway, sessions.update_session(request)).await?;
    context.print_result(&session, &wording::session::settings(&session));
    Ok(())
}

/// A duration of zero ends the keep-alive.
async fn keep_alive(context: &CommandContext, session: SessionRef, duration: Duration) -> Result {
    let duration_ms = clock::millis(duration).cast_unsigned();
    let request = KeepAliveRequest {
        session: session.session,
        duration_ms,
    };
    let session = rpc!(context.gateway, sessions.keep_alive(request)).await?;

    let name = &session.name;
    let text = if duration_ms == 0 {
        format!("Idle stop and TTL apply to {name} again.")
    } else {
        let duration = humantime::format_duration(duration);
        format!("Idle stop and TTL spare {name} for {duration}.")
    };
    context.print_result(&session, &text);
    Ok(())
}

async fn export(context: &CommandContext, session: SessionRef, format: Option<String>) -> Result {
    let default_format = if context.wants_json {
        "jsonl"
    } else {
        "markdown"
    };
    let request = ExportSessionRequest {
        session: session.session,
        format: format.unwrap_or_else(|| default_format.into()),
    };
    let mut chunks = rpc!(context.gateway, sessions.export_session(request)).await?;
    let mut printer = DocumentPrinter::new(|_| TextStyle::Plain);
    while let Some(chunk) = chunks.message().await.map_err(Error::Refused)?
        && !screen::is_closed()
    {
        printer.write(&chunk.data);
    }
    Ok(())
}

/// Deletes a session. If it has work that was never kept, asks the user and tries once more.
async fn delete(context: &CommandContext, mut request: DeleteSessionRequest) -> Result {
    // Go by id from here on. While the question waits, another session could take the name.
    let name_or_id = SessionRef {
        session: request.session,
    };
    let session = context.get_session(name_or_id).await?;
    request.session = session.id;

    loop {
        let deleting = rpc!(context.gateway, sessions.delete_session(request.clone()));
        let response =
            explain_if_slow("Collecting the work and releasing the box.", deleting).await?;
        if response.deleted {
            context.print_result(&response, &format!("Deleted session {}.", session.name));
            return Ok(());
        }

        screen::warn(&format!(
            "session {} has {}",
            session.name, response.unkept_work
        ));
        if request.discard || input::confirm("Delete it anyway?").await != Some(true) {
            context.print_result(&response, "");
            return Err(Error::failed(
                "the session is kept; `apply` or `publish` its work, `resolve` a divergence, and read a \
                 checkpoint that is named with `diff --checkpoint N`. Once you have what you want, \
                 add --discard",
            ));
        }
        request.discard = true;
    }
}
