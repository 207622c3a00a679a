//! Turns the words in the control API's messages into enums, for the CLI and the web UI.
//!
//! The API keeps states as lower-case words, and a later Gateway may add words. So each function
//! gives `None` both for an empty field and for a word that this version does not know.

use std::sync::LazyLock;

pub use gateway_domain::{
    entry::{NoticeLevel, ToolOutcome},
    environment::EnvironmentState,
    placement::PlacementState,
    session::TurnOutcome,
};
pub use gateway_events::{
    Phase,
    view::{EntryKind, SessionStatus},
};
pub use gateway_project::Lending;
use outrigger_protocol::control::{
    Entry, Environment, FileChange, GetMessageResponse, Placement, Progress, Project, ProjectOffer,
    Session,
};
use strum::{EnumString, IntoStaticStr};

/// What has become of the work that a message caused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MessageWork {
    /// No checkpoint holds it yet.
    Pending,
    /// A checkpoint holds it.
    Saved,
    /// Its box went before a checkpoint was taken.
    Lost,
}

/// How a file has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum FileChangeStatus {
    /// The file is new.
    Added,
    /// Its content or its mode differs.
    Modified,
    /// The file is gone.
    Deleted,
    /// It was at `old_path`.
    Renamed,
    /// One commit of a publish adds it and a later one deletes it, so it is only in the history.
    Transient,
}

/// The one word that sums a session up.
pub fn session_status(session: &Session) -> Option<SessionStatus> {
    session.status.parse().ok()
}

/// Whether a turn is running, or a message waits for one.
pub fn is_working(session: &Session) -> bool {
    session.turn.is_some() || session.messages_answered < session.messages_sent
}

/// Whether a turn has ended whose work is not lost, but is not in a checkpoint either.
pub fn has_unsaved_work(session: &Session) -> bool {
    let settled = session.messages_saved.max(session.messages_lost);
    settled < session.messages_answered || !gateway_events::view::not_saved_yet(session).is_empty()
}

/// Whether the session may have newer work than a diff, an apply or a publish would take now.
pub fn is_anchor_behind(session: &Session) -> bool {
    session.turn.is_some() || has_unsaved_work(session) || !session.diverged.is_empty()
}

/// A session's placement, which the API always sets although its type is optional.
pub fn placement(session: &Session) -> &Placement {
    static UNSET: LazyLock<Placement> = LazyLock::new(Placement::default);
    session.placement.as_ref().unwrap_or(&UNSET)
}

/// `None` for a damaged session too.
pub fn placement_state(placement: &Placement) -> Option<PlacementState> {
    placement.state.parse().ok()
}

/// Parses a session's `last_outcome` or a message's `outcome`. `None` before the turn has ended.
pub fn turn_outcome(word: &str) -> Option<TurnOutcome> {
    word.parse().ok()
}

/// Whether a message's work is in a checkpoint.
pub fn message_work(message: &GetMessageResponse) -> Option<MessageWork> {
    message.work.parse().ok()
}

/// `None` when the last phase is over.
pub fn phase(progress: &Progress) -> Option<Phase> {
    progress.phase.parse().ok()
}

/// Decides which of an entry's other fields are set.
pub fn entry_kind(entry: &Entry) -> Option<EntryKind> {
    entry.kind.parse().ok()
}

/// Reads `outcome`, for an entry that is a tool result.
pub fn tool_outcome(entry: &Entry) -> Option<ToolOutcome> {
    entry.outcome.parse().ok()
}

/// Reads `outcome`, for an entry that is a user notice.
pub fn notice_level(entry: &Entry) -> Option<NoticeLevel> {
    entry.outcome.parse().ok()
}

/// How far a box is between its request and its teardown.
pub fn environment_state(environment: &Environment) -> Option<EnvironmentState> {
    environment.state.parse().ok()
}

/// Whether the box is known to be gone.
pub fn has_ended(environment: &Environment) -> bool {
    environment_state(environment).is_some_and(EnvironmentState::has_ended)
}

/// Reads a file's row in a diff, an apply or a publish.
pub fn file_status(file: &FileChange) -> Option<FileChangeStatus> {
    file.status.parse().ok()
}

/// Whether a project's boxes borrow from the Gateway's machine.
pub fn lending(project: &Project) -> Option<Lending> {
    project.lending.parse().ok()
}

/// An offer's lines, each with a mark: `+` if the version that was last trusted lacks it, `-` if
/// only that version has it, and otherwise a space.
pub fn marked_grants(offer: &ProjectOffer) -> Vec<(char, &str)> {
    let earlier = &offer.earlier_grants;
    let mut lines = Vec::new();
    for line in earlier {
        if !offer.grants.contains(line) {
            lines.push(('-', line.as_str()));
        }
    }
    for line in &offer.grants {
        let is_new = !earlier.is_empty() && !earlier.contains(line);
        lines.push((if is_new { '+' } else { ' ' }, line.as_str()));
    }
    lines
}
