//! `run`, `send` and `watch`: following a session until its work is answered and saved.

use std::{convert::Infallible, time::Duration};

use gateway_ops::parse::{self, EntryKind};
use outrigger_protocol::{
    control::{
        CreateSessionRequest, GetGatewayRequest, GetMessageRequest, GetMessageResponse, Image,
        ListEntriesRequest, SendRequest, SendResponse, Session, SessionRef,
    },
    ids::random_bytes,
};

use super::{project, turn_report::TurnReport};
use crate::cli::{
    args::{MessageArgs, StartArgs},
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    follow::{
        events::ResumePoint,
        follow_until,
        goal::{self, MessageGoal},
        narrator::{Narrator, ReplyOutput},
    },
    terminal::{TextStyle, explain_if_slow, input, interrupt, screen},
    wording,
};

/// How often `watch` checks that its output still has a reader.
const READER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long `watch` goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WatchExtent {
    UntilIdle,
    Forever,
}

/// The request that stores a command's message. Its idempotency key makes it safe to resend.
enum MessageRequest {
    Create(CreateSessionRequest),
    Send(SendRequest),
}

impl MessageRequest {
    async fn send(&self, context: &CommandContext) -> Result<SendResponse> {
        match self {
            Self::Create(request) => {
                rpc!(context.gateway, sessions.create_session(request.clone())).await
            }
            Self::Send(request) => rpc!(context.gateway, sessions.send(request.clone())).await,
        }
    }
}

pub async fn run(context: &CommandContext, start: StartArgs, message: MessageArgs) -> Result {
    let project = project::reference(&start.dir, start.on)?;
    let settings = message.settings.clone();
    let request = MessageRequest::Create(CreateSessionRequest {
        dir: project.dir.clone(),
        prompt: message.prompt.clone(),
        placement: project.placement.clone(),
        name: start.name.unwrap_or_default(),
        model: settings.model.unwrap_or_default(),
        effort: settings.effort.unwrap_or_default(),
        max_cost: settings.max_cost.unwrap_or_default(),
        idempotency_key: new_idempotency_key(),
        images: read_images(&message)?,
        wait_for_copy: message.detach,
        caller_environment: project.caller_environment.clone(),
    });
    connect(context).await?;
    tokio::select! {
        offered = project::offer_trust(context, &project) => offered?,
        () = interrupt::requested() => return Err(Error::Interrupted),
    }
    let sent = explain_if_slow("Checking the folder and the model.", request.send(context)).await?;

    let start = ResumePoint {
        cursor: sent.cursor.clone(),
        last_entry: Some(0),
    };
    follow_message(context, message, &request, sent, start).await
}

pub async fn send(context: &CommandContext, session: SessionRef, message: MessageArgs) -> Result {
    let images = read_images(&message)?;
    connect(context).await?;
    let before = context.get_session(session).await?;
    let settings = message.settings.clone();
    let request = MessageRequest::Send(SendRequest {
        session: before.id,
        text: message.prompt.clone(),
        idempotency_key: new_idempotency_key(),
        model: settings.model.unwrap_or_default(),
        effort: settings.effort.unwrap_or_default(),
        max_cost: settings.max_cost.unwrap_or_default(),
        images,
    });
    let sent = request.send(context).await?;

    // A reply may already be streaming, and only a snapshot holds its start.
    let cursor = if before.turn.is_some() {
        String::new()
    } else {
        sent.cursor.clone()
    };
    let start = ResumePoint {
        cursor,
        last_entry: Some(before.last_entry),
    };
    follow_message(context, message, &request, sent, start).await
}

pub async fn watch(context: &CommandContext, session: SessionRef, extent: WatchExtent) -> Result {
    let session = context.get_session(session).await?;
    let mut narrator = if context.wants_json {
        None
    } else {
        Some(Narrator::new(ReplyOutput::Print))
    };
    let following = follow_until(
        context,
        session.id,
        ResumePoint::default(),
        narrator.as_mut(),
        |session| should_stop_watching(context, session, extent),
    );
    tokio::select! {
        last_view = following => {
            last_view?;
        }
        () = reader_gone() => {}
    }
    Ok(())
}

fn should_stop_watching(context: &CommandContext, session: &Session, extent: WatchExtent) -> bool {
    let is_idle = goal::is_idle(session);
    if !context.gateway.is_embedding() {
        return is_idle && extent == WatchExtent::UntilIdle;
    }

    // A Gateway that `watch` embeds resumes no session, so there will be nothing more to see.
    if !is_idle {
        let serve = context.suggest.command("serve");
        screen::warn(&format!(
            "session {} has work to do, but no Gateway is running; `{serve}` resumes it",
            session.name
        ));
    }
    true
}

async fn reader_gone() {
    while !screen::is_closed() {
        tokio::time::sleep(READER_CHECK_INTERVAL).await;
    }
}

/// Waits for a Gateway. Ctrl-C ends this wait at once, since nothing has been sent yet.
async fn connect(context: &CommandContext) -> Result {
    tokio::select! {
        channel = context.gateway.channel() => channel?,
        () = interrupt::requested() => return Err(Error::Interrupted),
    };
    Ok(())
}

fn new_idempotency_key() -> String {
    hex::encode(random_bytes::<16>())
}

fn read_images(message: &MessageArgs) -> Result<Vec<Image>> {
    message
        .images
        .iter()
        .map(|path| input::read_image(path))
        .collect()
}

/// Follows a stored message until it is finished, and reports how it ended.
async fn follow_message(
    context: &CommandContext,
    message: MessageArgs,
    request: &MessageRequest,
    sent: SendResponse,
    start: ResumePoint,
) -> Result {
    let session = sent.session.clone().unwrap_or_default();
    if message.detach {
        context.print_result(&sent, &session.name);
        let watch = context.suggest.command(&format!("watch {}", session.name));
        screen::note(TextStyle::Dim, &format!("Follow it with: {watch}"));
        return Ok(());
    }
    introduce_session(context, &session);

    let reply_output = if context.wants_json {
        ReplyOutput::Withhold
    } else {
        ReplyOutput::Print
    };
    let mut narrator = Narrator::new(reply_output);
    narrator.skip_prompt(message.prompt);
    narrator.leave_failure_to_command();
    let mut goal = MessageGoal::new(sent.message);
    let entry_before_message = start.last_entry.unwrap_or(0);

    let following = follow_until(
        context,
        session.id.clone(),
        start,
        Some(&mut narrator),
        |session| goal.is_reached(session),
    );
    let last_view = tokio::select! {
        last_view = following => last_view?,
        Err(error) = cancel_on_interrupt(context, &session.id) => return Err(error),
        Err(error) = resend_to_each_embedded_gateway(context, request) => return Err(error),
        Err(error) = outlive_terminal_if_embedded(context) => return Err(error),
    };

    let ending = get_ending(context, &session.id, goal).await?;
    let last_reply = narrator.finish(&ending.error);
    // The narrator may have gone on to a later message's reply.
    let answer = if last_reply.entry_id > ending.last_entry {
        find_last_reply(
            context,
            &session.id,
            entry_before_message,
            ending.last_entry,
        )
        .await?
    } else {
        last_reply.text
    };
    let report = TurnReport {
        session: last_view,
        message: sent.message,
        ending,
        answer,
    };
    report.print(context).await;
    report.exit_status(&context.suggest)
}

fn introduce_session(context: &CommandContext, session: &Session) {
    let name = &session.name;
    let location = wording::session::location(session);
    let heading = format!("Session {name}, on {location}, with {}", session.model);
    screen::note(TextStyle::Bold, &heading);

    let show = context.suggest.command(&format!("sessions show {name}"));
    interrupt::add_exit_advice(&format!("Session {name} is kept: `{show}`"));
}

/// Cancels the turn at the first Ctrl-C. The command goes on following, until the work is saved.
async fn cancel_on_interrupt(context: &CommandContext, session_id: &str) -> Result<Infallible> {
    interrupt::requested().await;
    screen::note(
        TextStyle::Yellow,
        "Stopping the turn and saving its work. Ctrl-C again leaves at once.",
    );
    let session = SessionRef {
        session: session_id.into(),
    };
    rpc!(context.gateway, sessions.cancel(session)).await?;
    std::future::pending().await
}

/// An embedded Gateway resumes only the sessions that a client acts on, so each new one must get
/// the message again.
async fn resend_to_each_embedded_gateway(
    context: &CommandContext,
    request: &MessageRequest,
) -> Result<Infallible> {
    loop {
        context.gateway.replaced_by_embedded().await;
        request.send(context).await?;
    }
}

/// An embedded Gateway cancels the turns of clients that have gone, so its clients must survive the
/// closing of their terminal. `serve` goes on without them.
async fn outlive_terminal_if_embedded(context: &CommandContext) -> Result<Infallible> {
    let gateway = rpc!(context.gateway, gateway.get_gateway(GetGatewayRequest {})).await;
    if gateway.is_ok_and(|gateway| gateway.hosted) {
        interrupt::ignore_hangups().map_err(Error::Runtime)?;
    }
    std::future::pending().await
}

/// How the turn ended that finished the goal.
async fn get_ending(
    context: &CommandContext,
    session_id: &str,
    goal: MessageGoal,
) -> Result<GetMessageResponse> {
    let request = GetMessageRequest {
        session: session_id.into(),
        message: goal.last_message,
    };
    let mut ending = rpc!(context.gateway, sessions.get_message(request)).await?;
    if let Some(children) = goal.ending_of_children {
        ending.outcome = children.outcome;
        ending.error = children.error;
    }
    Ok(ending)
}

/// The text of the newest reply with an id above `after` and up to `through`. Empty if none has.
async fn find_last_reply(
    context: &CommandContext,
    session_id: &str,
    after: u64,
    mut through: u64,
) -> Result<String> {
    while through > after {
        let request = ListEntriesRequest {
            session: session_id.into(),
            after: 0,
            before: through + 1,
            limit: 0,
        };
        let page = rpc!(context.gateway, sessions.list_entries(request)).await?;
        through = page.entries.first().map_or(0, |first| first.id - 1);

        for entry in page.entries.into_iter().rev() {
            let is_reply = parse::entry_kind(&entry) == Some(EntryKind::Assistant);
            if entry.id > after && is_reply && !entry.helper {
                return Ok(entry.text);
            }
        }
    }
    Ok(String::new())
}
