//! `run`, `send` and `watch`: following a session until its work is answered and saved.

mod goal;

use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, TryStreamExt, future::OptionFuture};
use outrigger_protocol::{
    control::{
        CreateSessionRequest, GetGatewayRequest, GetMessageRequest, GetMessageResponse, Image,
        ListEntriesRequest, SendRequest, SendResponse, Session, SessionRef, event::Event,
    },
    ids::random_bytes,
};
use serde_json::json;

use self::goal::{Goal, is_idle};
use crate::cli::{
    Context, approval,
    args::{Message, Start},
    changes,
    error::{Error, Result},
    feed::{self, Position},
    format,
    host::explain_if_slow,
    input, interrupt,
    link::rpc,
    narrator::{Narrator, Replies},
    screen::{self, Style},
    sessions,
};
use gateway_events::view::WORK_LOST;

/// How often the status line's clock moves.
const TICK: Duration = Duration::from_secs(1);
/// How many commits and files a turn's summary lists.
const SUMMARY_ROWS: usize = 20;

pub async fn run(context: &Context, start: Start, message: Message) -> Result {
    let dir = start
        .dir
        .canonicalize()
        .map_err(|source| match source.kind() {
            std::io::ErrorKind::NotFound => Error::Failed(format!(
                "there is no folder {}; give --dir one that exists",
                start.dir.display()
            )),
            _ => Error::File {
                action: "open the folder",
                path: start.dir,
                source,
            },
        })?;
    let not_utf8 = |_| {
        Error::Failed("the folder's own path is not UTF-8; rename it, or a folder above it".into())
    };
    let request = CreateSessionRequest {
        dir: dir.into_os_string().into_string().map_err(not_utf8)?,
        prompt: message.prompt.clone(),
        placement: start.on.unwrap_or_default(),
        name: start.name.unwrap_or_default(),
        model: message.model.clone().unwrap_or_default(),
        idempotency_key: idempotency_key(),
        images: images(&message)?,
        wait_for_copy: message.detach,
    };
    connect(context).await?;
    let create = async || rpc!(context.link, sessions.create_session(request.clone())).await;
    let sent = explain_if_slow("Checking the folder and the model.", create()).await?;
    let position = Position {
        cursor: sent.cursor.clone(),
        entry: Some(0),
    };
    see_through(context, message, sent, position, create).await
}

pub async fn send(context: &Context, session: SessionRef, message: Message) -> Result {
    let images = images(&message)?;
    connect(context).await?;
    let before = rpc!(context.link, sessions.get_session(session)).await?;
    let request = SendRequest {
        session: before.id,
        text: message.prompt.clone(),
        idempotency_key: idempotency_key(),
        model: message.model.clone().unwrap_or_default(),
        images,
    };
    let send = async || rpc!(context.link, sessions.send(request.clone())).await;
    let sent = send().await?;
    // Only a snapshot holds the start of a reply that is already streaming.
    let cursor = if before.turn.is_some() {
        String::new()
    } else {
        sent.cursor.clone()
    };
    see_through(
        context,
        message,
        sent,
        Position {
            cursor,
            entry: Some(before.last_entry),
        },
        send,
    )
    .await
}

pub async fn watch(context: &Context, session: SessionRef, keep_on: bool) -> Result {
    let Session { id, name, .. } = rpc!(context.link, sessions.get_session(session)).await?;
    let mut narrator = (!context.json).then(|| Narrator::new(Replies::Print));
    let done = |view: &Session| {
        let idle = is_idle(view);
        let hosting = context.link.is_hosting();
        if hosting && !idle {
            let serve = context.suggest("serve");
            screen::warn(&format!(
                "session {name} has work to do, but no Gateway is running; `{serve}` resumes it"
            ));
        }
        hosting || idle && !keep_on
    };
    tokio::select! {
        result = follow(context, id, Position::default(), narrator.as_mut(), done) => result.map(drop),
        () = async { while !screen::is_closed() { tokio::time::sleep(TICK).await } } => Ok(()),
    }
}

/// Until it has a Gateway, an interrupted command has nothing to undo.
async fn connect(context: &Context) -> Result {
    tokio::select! {
        channel = context.link.channel() => channel.map(drop),
        () = interrupt::first() => Err(Error::Interrupted),
    }
}

fn idempotency_key() -> String {
    hex::encode(random_bytes::<16>())
}

fn images(message: &Message) -> Result<Vec<Image>> {
    message
        .images
        .iter()
        .map(|path| input::read_image(path))
        .collect()
}

/// Follows a stored message to its end, and reports on it.
async fn see_through(
    context: &Context,
    message: Message,
    sent: SendResponse,
    position: Position,
    repeat: impl AsyncFn() -> Result<SendResponse>,
) -> Result {
    let session = sent.session.clone().unwrap_or_default();
    let name = &session.name;
    if message.detach {
        context.report(&sent, |_| name.clone());
        screen::note(
            Style::Dim,
            &format!(
                "Follow it with: {}",
                context.suggest(&format!("watch {name}"))
            ),
        );
        return Ok(());
    }
    screen::note(
        Style::Bold,
        &format!(
            "Session {name}, on {}, with {}",
            sessions::place(&session),
            session.model
        ),
    );
    interrupt::on_leaving(&format!(
        "Session {name} is kept: `{}`",
        context.suggest(&format!("sessions show {name}"))
    ));
    let mut narrator = Narrator::new(if context.json {
        Replies::Withhold
    } else {
        Replies::Print
    });
    narrator.own_prompt = Some(message.prompt);
    let mut goal = Goal::new(sent.message);
    let entries_before = position.entry.unwrap_or(0);
    let cancel = async {
        interrupt::first().await;
        screen::note(
            Style::Yellow,
            "Stopping the turn and saving its work. Ctrl-C again leaves at once.",
        );
        rpc!(
            context.link,
            sessions.cancel(SessionRef {
                session: session.id.clone()
            })
        )
        .await?;
        std::future::pending().await
    };
    let resume = async {
        // A hosted Gateway resumes only the sessions that a client acts on.
        loop {
            context.link.host_changed().await;
            repeat().await?;
        }
    };
    let outlive_terminal = async {
        // `serve` goes on without us, but a hosted Gateway ends the turns of clients that have gone.
        if rpc!(context.link, gateway.get_gateway(GetGatewayRequest {}))
            .await
            .is_ok_and(|gateway| gateway.hosted)
        {
            interrupt::ignore_hangups().map_err(Error::Runtime)?;
        }
        std::future::pending().await
    };
    let done = |view: &Session| goal.is_reached(view);
    let last = tokio::select! {
        last = follow(context, session.id.clone(), position, Some(&mut narrator), done) => last?,
        failed = cancel => return failed,
        failed = resume => return failed,
        failed = outlive_terminal => return failed,
    };
    let request = GetMessageRequest {
        session: session.id.clone(),
        message: goal.last_message,
    };
    let mut status = rpc!(context.link, sessions.get_message(request)).await?;
    if let Some((outcome, error)) = goal.ending_of_children {
        status.outcome = outcome;
        status.error = error;
    }
    let answer = if narrator.answer_entry > status.last_entry {
        last_reply(context, &session.id, entries_before, status.last_entry).await?
    } else {
        narrator.answer
    };
    conclude(context, &last, sent.message, &status, &answer).await
}

/// The newest reply after one entry and up to another. Empty if there is none.
async fn last_reply(
    context: &Context,
    session: &str,
    after: u64,
    mut through: u64,
) -> Result<String> {
    while through > after {
        let request = ListEntriesRequest {
            session: session.into(),
            after: 0,
            before: through + 1,
            limit: 0,
        };
        let entries = rpc!(context.link, sessions.list_entries(request))
            .await?
            .entries;
        through = entries.first().map_or(0, |first| first.id - 1);
        if let Some(reply) = entries
            .into_iter()
            .rfind(|entry| entry.id > after && entry.kind == "assistant")
        {
            return Ok(reply.text);
        }
    }
    Ok(String::new())
}

/// Tells events, or else prints them as JSON, and asks for approvals, until a view of the session is the last.
async fn follow(
    context: &Context,
    session: String,
    position: Position,
    mut narrator: Option<&mut Narrator>,
    mut is_last: impl FnMut(&Session) -> bool,
) -> Result<Session> {
    let mut events = pin!(feed::events(&context.link, session, position));
    let mut asked = None;
    let mut asking = None;
    let mut tick = tokio::time::interval(TICK);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        let event = tokio::select! {
            event = events.try_next() => event?.unwrap_or_default(),
            Some(()) = OptionFuture::from(asking.as_mut()) => { asking = None; continue }
            _ = tick.tick(), if screen::has_status() => { narrator.as_deref().inspect(|it| it.draw_status()); continue }
        };
        match (&mut narrator, &event.event) {
            (Some(narrator), Some(event)) => narrator.tell(event),
            (Some(_), None) => {}
            (None, _) => screen::json(&event),
        }
        let view = match event.event {
            Some(Event::Session(view)) => *view,
            Some(Event::Snapshot(snapshot)) => snapshot.session.unwrap_or_default(),
            _ => continue,
        };
        if view.approval != asked && narrator.is_some() {
            asked.clone_from(&view.approval);
            asking = asked
                .clone()
                .map(|request| approval::ask(context, view.name.clone(), request).boxed_local());
        }
        if is_last(&view) {
            return Ok(view);
        }
    }
}

async fn conclude(
    context: &Context,
    last: &Session,
    message: u64,
    status: &GetMessageResponse,
    answer: &str,
) -> Result {
    let name = &last.name;
    let GetMessageResponse {
        outcome,
        error: reason,
        work,
        ..
    } = status;
    let saved = work == "saved";
    // A session that failed before its folder was copied has no changes to list.
    let changes = rpc!(
        context.link,
        changes.get_changes(SessionRef {
            session: last.id.clone()
        })
    )
    .await
    .ok();
    let changed = changes
        .as_ref()
        .filter(|changes| changes.files_changed > 0 || !changes.commits.is_empty());
    let result = json!({
        "session": last, "message": message, "outcome": outcome, "error": reason, "saved": saved,
        "answer": answer, "changes": changes,
    });
    context.report(&result, |_| {
        changed
            .map(|it| format!("\n{}", changes::summary(it, SUMMARY_ROWS)))
            .unwrap_or_default()
    });

    let suggest = |words: &str| context.suggest(&words.replace("NAME", name));
    let when_changed = |words| changed.map(|_| suggest(words)).unwrap_or_default();
    let published = changed
        .filter(|changes| !changes.commits.is_empty())
        .map(|_| suggest("publish NAME"));
    let next = format::fields(&[
        ("Used", format::usage(last.usage)),
        ("Review", when_changed("diff NAME")),
        ("Apply", when_changed("apply NAME")),
        ("Publish", published.unwrap_or_default()),
        ("Go on", suggest("send NAME 'MESSAGE'")),
    ]);
    screen::note(Style::Plain, &format!("\n{next}"));

    Err(Error::Failed(match outcome.as_str() {
        "failed" if work == "lost" => {
            format!("the turn failed: {reason}. The session goes on from its last checkpoint")
        }
        _ if work == "lost" => format!("{WORK_LOST}; the session goes on from its last checkpoint"),
        _ if !saved && outcome != "failed" => format!(
            "the turn's work is not saved: {}. It stays on the box; `{}` tries again",
            last.checkpoint_error,
            suggest("checkpoint NAME")
        ),
        "cancelled" if interrupt::happened() => return Err(Error::Interrupted),
        "cancelled" => "the turn was cancelled; its work so far is saved".into(),
        "completed" if last.diverged.is_empty() => return Ok(()),
        "completed" => sessions::divergence(context, last),
        outcome => format!("the turn {outcome}: {reason}"),
    }))
}
