//! `sessions`, `cancel` and `move`.

use std::pin::pin;

use futures_util::TryStreamExt;
use outrigger_protocol::control::{
    DeleteSessionRequest, ExportSessionRequest, KeepAliveRequest, ListSessionsRequest,
    ListSessionsResponse, MoveRequest, Session, SessionRef, event::Event,
};

use crate::cli::{
    Context, approval,
    args::{Force, SessionsCommand},
    error::{Error, Result},
    feed::{self, Position},
    format,
    host::explain_if_slow,
    input,
    link::rpc,
    narrator::{Narrator, Replies},
    screen::{self, Document, Style},
};
use gateway_config::LOCAL;
use gateway_events::view::not_saved_yet;
use gateway_support::clock;

/// The most that the Gateway lists at once.
const PAGE: u32 = 500;
const TITLE_CHARS: usize = 50;
const NO_BOX: &str = "released; the next message gets a new one";

pub async fn dispatch(context: &Context, command: SessionsCommand) -> Result {
    match command {
        SessionsCommand::List { search, limit } => {
            list(context, search.unwrap_or_default(), limit).await?
        }
        SessionsCommand::Show { session } => {
            let view = rpc!(
                context.link,
                sessions.get_session(SessionRef::from(session))
            )
            .await?;
            context.report(&view, |view| describe(context, view));
        }
        SessionsCommand::Keepalive {
            session,
            duration,
            off,
        } => {
            let duration_ms = if off {
                0
            } else {
                clock::millis(duration).cast_unsigned()
            };
            let request = KeepAliveRequest {
                session: session.session,
                duration_ms,
            };
            context.report(
                &rpc!(context.link, sessions.keep_alive(request)).await?,
                |view| match duration_ms {
                    0 => format!("Idle stop and TTL apply to {} again.", view.name),
                    _ => format!(
                        "Idle stop and TTL spare {} for {}.",
                        view.name,
                        humantime::format_duration(duration)
                    ),
                },
            );
        }
        SessionsCommand::Export { session, format } => {
            let format =
                format.unwrap_or_else(|| if context.json { "jsonl" } else { "markdown" }.into());
            let request = ExportSessionRequest {
                session: session.session,
                format,
            };
            let mut parts = rpc!(context.link, sessions.export_session(request)).await?;
            let mut document = Document::new(|_| Style::Plain);
            while let Some(part) = parts
                .message()
                .await
                .map_err(Error::Refused)?
                .filter(|_| !screen::is_closed())
            {
                document.write(&part.data);
            }
        }
        SessionsCommand::Delete {
            session,
            discard,
            force,
        } => {
            delete(
                context,
                DeleteSessionRequest {
                    session: session.session,
                    discard,
                    force,
                },
            )
            .await?;
        }
    }
    Ok(())
}

pub async fn cancel(context: &Context, session: SessionRef) -> Result {
    let before = rpc!(context.link, sessions.get_session(session.clone())).await?;
    let view = rpc!(context.link, sessions.cancel(session)).await?;
    let busy = before.turn.is_some()
        || before.messages_answered < before.messages_sent
        || before.children_running > 0;
    let done = if !busy {
        "was not doing anything"
    } else if view.messages_lost == view.messages_sent {
        "is stopped. Its changes since the last checkpoint went with its box"
    } else if view.messages_saved < view.messages_answered {
        "is stopped. Its work so far goes into the next checkpoint"
    } else {
        "is stopped, and keeps its work so far"
    };
    context.report(&view, |view| format!("Session {} {done}.", view.name));
    Ok(())
}

pub async fn relocate(context: &Context, session: SessionRef, to: String, force: Force) -> Result {
    let before = rpc!(context.link, sessions.get_session(session)).await?;
    confirm_loss(std::slice::from_ref(&before), force).await?;
    let request = MoveRequest {
        session: before.id.clone(),
        to,
        force: force.force,
    };
    let view = tokio::select! {
        view = rpc!(context.link, sessions.r#move(request)) => view?,
        Err(error) = show_progress(context, &before) => return Err(error),
    };
    context.report(&view, |view| {
        format!("Session {} is now on {}.", view.name, place(view))
    });
    if context.link.is_hosting() && place(&view) != LOCAL {
        screen::note(
            Style::Dim,
            "With no `serve` running, its box goes now, and its next message gets a new one.",
        );
    }
    if let Some(placement) = view
        .placement
        .filter(|placement| !placement.lost.is_empty())
    {
        screen::warn(&placement.lost);
    }
    Ok(())
}

/// Before `--force`, says what would be lost, and asks if someone is there to answer.
pub async fn confirm_loss(sessions: &[Session], Force { force, yes }: Force) -> Result {
    let on_a_box = |view: &&Session| {
        view.placement
            .as_ref()
            .is_some_and(|it| !it.environment_id.is_empty())
    };
    let at_risk: Vec<_> = sessions.iter().filter(on_a_box).filter(|_| force).collect();
    for view in &at_risk {
        let since = match view.checkpoint_at_ms {
            0 => "it was made, as there is no checkpoint yet".into(),
            at => format!("the last checkpoint, {}", format::when(at)),
        };
        screen::warn(&format!(
            "if the box of {} does not answer, its processes, its ignored files and all changes on it since {since}, \
             will be lost. The transcript is kept.",
            view.name
        ));
    }
    if !at_risk.is_empty() && !yes && input::confirm("Go on?").await == Some(false) {
        return Err(Error::Failed("nothing was changed".into()));
    }
    Ok(())
}

/// The profile that a session is on or is going to, or `local`.
pub fn place(view: &Session) -> &str {
    let names = view
        .placement
        .iter()
        .flat_map(|placement| [&placement.profile, &placement.destination]);
    names
        .map(String::as_str)
        .find(|name| !name.is_empty())
        .unwrap_or(LOCAL)
}

pub fn divergence(context: &Context, view: &Session) -> String {
    let resolve = context.suggest(&format!("resolve {} --take box", view.name));
    format!(
        "{}\nBoth sides are kept. Choose one with `{resolve}`, or `--take anchor`.",
        view.diverged
    )
}

async fn show_progress(context: &Context, view: &Session) -> Result {
    let mut narrator = Narrator::new(Replies::Withhold);
    let mut events = pin!(feed::events(
        &context.link,
        view.id.clone(),
        Position::default()
    ));
    while let Some(event) = events.try_next().await? {
        if let Some(progress @ Event::Progress(_)) = event.event {
            narrator.tell(&progress);
        }
    }
    Ok(())
}

async fn list(context: &Context, search: String, limit: u32) -> Result {
    let mut all = ListSessionsResponse::default();
    loop {
        let left = limit.saturating_sub(all.sessions.len() as u32);
        let request = ListSessionsRequest {
            limit: left.min(PAGE),
            page: all.next_page,
            search: search.clone(),
        };
        let page = rpc!(context.link, sessions.list_sessions(request)).await?;
        all.next_page = page.next_page;
        all.sessions.extend(page.sessions);
        if all.next_page.is_empty() || all.sessions.len() >= limit as usize {
            break;
        }
    }
    if all.sessions.is_empty() && !context.json {
        let start = format!(
            "No sessions yet. Start one with: {}",
            context.suggest("run 'PROMPT'")
        );
        screen::note(
            Style::Plain,
            if search.is_empty() {
                &start
            } else {
                "No session matches."
            },
        );
        return Ok(());
    }
    let row = |view: &Session| {
        let title = gateway_text::one_line(&view.title, TITLE_CHARS);
        [
            view.name.clone(),
            format!("{:.8}", view.id),
            status(view),
            labelled_place(view),
            format::when(view.updated_at_ms),
            title,
        ]
    };
    let headings = ["NAME", "ID", "STATUS", "ON", "ACTIVE", "TITLE"];
    context.report(&all, |all| {
        format::table(headings, all.sessions.iter().map(row))
    });
    if !all.next_page.is_empty() && !context.json {
        screen::note(
            Style::Dim,
            "There are more; raise --limit, or use --search.",
        );
    }
    Ok(())
}

fn status(view: &Session) -> String {
    match view {
        Session {
            approval: Some(_), ..
        } => "needs approval".into(),
        _ if !view.diverged.is_empty() => format!("{}, diverged", view.status),
        _ => view.status.clone(),
    }
}

fn labelled_place(view: &Session) -> String {
    if !view.damaged.is_empty() {
        return "unknown".into();
    }
    let exposed = view
        .placement
        .as_ref()
        .is_some_and(|placement| !placement.not_isolated.is_empty());
    format!(
        "{}{}",
        place(view),
        if exposed { " (not isolated)" } else { "" }
    )
}

fn describe_damaged(context: &Context, view: &Session) -> String {
    let suggest = |verb: &str| context.suggest(&format!("{verb} {}", view.name));
    let advice = format!(
        "Keep its transcript with `{}`, and its last checkpoint with `{}`.\nAny box that it has is kept until `{}`.",
        suggest("sessions export"),
        suggest("apply"),
        suggest("sessions delete")
    );
    format::fields(&[
        ("Name", view.name.clone()),
        ("Id", view.id.clone()),
        ("Title", view.title.clone()),
        ("Folder", view.dir.clone()),
        ("Status", status(view)),
        (
            "Damaged",
            format!(
                "Its stored state cannot be read: {}\n{advice}",
                view.damaged
            ),
        ),
        ("Created", format::when(view.created_at_ms)),
    ])
}

fn describe(context: &Context, view: &Session) -> String {
    if !view.damaged.is_empty() {
        return describe_damaged(context, view);
    }
    let placement = view.placement.clone().unwrap_or_default();
    let suggest = |verb: &str, rest: &str| context.suggest(&format!("{verb} {}{rest}", view.name));
    let with_advice = |trouble: &str, advice: String| {
        if trouble.is_empty() {
            String::new()
        } else {
            format!("{}\n{advice}", trouble.trim_end())
        }
    };
    let turn = view.turn.as_ref().map(|turn| {
        let stopping = if turn.cancelling { ", stopping" } else { "" };
        format!(
            "{}, begun {}{stopping}",
            gateway_text::plural(turn.steps, "step"),
            format::when(turn.started_at_ms)
        )
    });
    let moving = if placement.destination.is_empty() {
        ""
    } else {
        &format!("to {} {}", placement.destination, placement.step)
    };
    let approval = view
        .approval
        .as_ref()
        .map(approval::describe)
        .unwrap_or_default();
    let waiting: Vec<_> = view
        .queued
        .iter()
        .map(|message| gateway_text::one_line(&message.text, 2 * TITLE_CHARS))
        .collect();
    format::fields(&[
        ("Name", view.name.clone()),
        ("Id", view.id.clone()),
        ("Title", view.title.clone()),
        ("Parent", view.parent_id.clone()),
        ("Folder", view.dir.clone()),
        ("Model", view.model.clone()),
        ("Status", status(view)),
        ("On", format!("{} ({})", place(view), placement.state)),
        (
            "Box",
            if placement.state == "reclaimed" {
                NO_BOX.into()
            } else {
                placement.environment_id.clone()
            },
        ),
        ("Not isolated", placement.not_isolated.clone()),
        ("Moving", moving.into()),
        ("Turn", turn.unwrap_or_default()),
        (
            "Children",
            if view.children_running == 0 {
                String::new()
            } else {
                format!("{} running", view.children_running)
            },
        ),
        ("Waiting", waiting.join("\n")),
        (
            "Approval",
            with_advice(
                &approval,
                format!("Answer with `{}`, or `deny`.", suggest("approve", "")),
            ),
        ),
        (
            "Last turn",
            format!("{}\n{}", view.last_outcome, view.last_error)
                .trim()
                .into(),
        ),
        ("Checkpoint", format::when(view.checkpoint_at_ms)),
        (
            "Not saved",
            with_advice(
                not_saved_yet(view),
                format!("Try again with `{}`.", suggest("checkpoint", "")),
            ),
        ),
        (
            "Diverged",
            if view.diverged.is_empty() {
                String::new()
            } else {
                divergence(context, view)
            },
        ),
        (
            "Unreachable",
            with_advice(
                &placement.unreachable,
                format!(
                    "Wait, or give the box up: `{}`.",
                    suggest("move", " --to local --force")
                ),
            ),
        ),
        (
            "Move failed",
            with_advice(
                &placement.error,
                format!(
                    "A message tries again, or: `{}`.",
                    suggest("move", " --to local")
                ),
            ),
        ),
        ("Lost", placement.lost.clone()),
        (
            "Keep-alive ends",
            format::when(placement.keepalive_until_ms),
        ),
        ("Used", format::usage(view.usage)),
        ("Created", format::when(view.created_at_ms)),
        ("Active", format::when(view.updated_at_ms)),
    ])
}

async fn delete(context: &Context, mut request: DeleteSessionRequest) -> Result {
    // By id from here on, so that the answer to the question cannot apply to another session of the same name.
    let view = rpc!(
        context.link,
        sessions.get_session(SessionRef {
            session: request.session
        })
    )
    .await?;
    request.session = view.id;
    loop {
        let delete = rpc!(context.link, sessions.delete_session(request.clone()));
        let result = explain_if_slow("Collecting the work and releasing the box.", delete).await?;
        if result.deleted {
            context.report(&result, |_| format!("Deleted session {}.", view.name));
            return Ok(());
        }
        screen::warn(&format!("session {} has {}", view.name, result.unkept_work));
        if request.discard || input::confirm("Delete it anyway?").await != Some(true) {
            context.report(&result, |_| String::new());
            return Err(Error::Failed(
                "the session is kept; `apply` or `publish` its work, or add --discard".into(),
            ));
        }
        request.discard = true;
    }
}
