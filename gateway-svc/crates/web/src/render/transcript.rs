//! A transcript's stored entries.

use gateway_ops::parse::{self, EntryKind, NoticeLevel};
use maud::{Markup, html};
use outrigger_protocol::control::Entry;

use super::{
    format::sentence,
    icon::Icon,
    markdown,
    project_dialog::advice_button,
    tool::{self, ToolRowState},
    widgets::{copy_button, entry_images, lazy},
};
use crate::{action::LazyFragment, advice::advised};

pub fn is_reply(entry: &Entry) -> bool {
    parse::entry_kind(entry) == Some(EntryKind::Assistant)
}

pub fn is_tool_result(entry: &Entry) -> bool {
    parse::entry_kind(entry) == Some(EntryKind::ToolResult)
}

/// Consecutive entries, under a placeholder that loads any earlier ones.
///
/// A tool result is shown in its call's row, so the call must be among `entries` too.
pub fn page(session_id: &str, entries: &[Entry]) -> Markup {
    let first_id = entries.first().map_or(0, |first| first.id);
    let earlier = LazyFragment::Earlier {
        session: session_id.into(),
        before: first_id,
    };
    html! {
        @if first_id > 1 { (lazy(&format!("earlier-{first_id}"), earlier)) }
        @for (index, current) in entries.iter().enumerate() {
            @if !is_tool_result(current) { (entry(session_id, current, &entries[index + 1..])) }
        }
    }
}

/// One entry. `later` are the entries after it, which hold whatever results its calls have yet.
pub fn entry(session_id: &str, entry: &Entry, later: &[Entry]) -> Markup {
    let content = entry_content(session_id, entry, later);
    if entry.helper {
        html! { .helper role="group" aria-label="Helper" { (content) } }
    } else {
        content
    }
}

fn entry_content(session_id: &str, entry: &Entry, later: &[Entry]) -> Markup {
    let id = format!("entry-{}", entry.id);
    match parse::entry_kind(entry) {
        Some(EntryKind::User) if entry.helper => collapsed(
            &id,
            "The helper's task",
            &html! { .verbatim { (entry.text) } },
        ),
        Some(EntryKind::Tools) => {
            let title = gateway_text::plural(entry.text.lines().count(), "MCP tool");
            collapsed(&id, &title, &html! { .verbatim { (entry.text) } })
        }
        Some(EntryKind::User) => html! {
            .user id=(id) {
                (entry_images(session_id, entry))
                @if !entry.text.is_empty() { .bubble { (entry.text) } }
            }
        },
        Some(EntryKind::Assistant) => {
            html! { .reply id=(id) { (reply(session_id, entry, later)) } }
        }
        Some(EntryKind::UserNotice) => {
            let is_info = parse::notice_level(entry) == Some(NoticeLevel::Info);
            html! {
                p.notice id=(id) data-level=(entry.outcome) {
                    @if is_info { (Icon::Info) } @else { (Icon::Alert) }
                    span {
                        (sentence(&advised(&entry.text, entry.advice.as_ref())))
                        (advice_button(entry.advice.as_ref()))
                    }
                }
            }
        }
        Some(EntryKind::Summary) => {
            collapsed(&id, "Earlier messages were summarised", &prose(&entry.text))
        }
        Some(EntryKind::ModelNote | EntryKind::ToolResult) | None => collapsed(
            &id,
            "Note to the agent",
            &html! { .verbatim { (entry.text) } },
        ),
    }
}

fn reply(session_id: &str, entry: &Entry, later: &[Entry]) -> Markup {
    let is_final_answer = entry.calls.is_empty() && !entry.text.is_empty();
    html! {
        @if !entry.thinking.is_empty() { (thinking(&prose(&entry.thinking))) }
        @if !entry.text.trim().is_empty() { (prose(&entry.text)) }
        @for row in tool::rows(session_id, entry) {
            .tool id=(row.id()) { (row.content(call_state(entry, &row.call.id, later))) }
        }
        @if is_final_answer {
            .reply-tools data-copy {
                template data-source { (entry.text) }
                (copy_button("the reply"))
            }
        }
    }
}

/// A call's id is unique only within its reply, so the search for its result ends at the next reply
/// of the same conversation. The agent's conversation goes on after a helper's entries.
fn call_state<'a>(reply: &Entry, call_id: &str, later: &'a [Entry]) -> ToolRowState<'a> {
    later
        .iter()
        .filter(|entry| entry.helper == reply.helper)
        .take_while(|entry| !is_reply(entry))
        .find(|entry| is_tool_result(entry) && entry.call_id == call_id)
        .map_or(ToolRowState::Waiting, ToolRowState::Done)
}

fn prose(text: &str) -> Markup {
    html! { .prose { (markdown::render(text)) } }
}

pub fn thinking(content: &Markup) -> Markup {
    html! {
        details.aside.thinking { summary { (Icon::Chevron) "Thinking" } .aside-body { (content) } }
    }
}

fn collapsed(id: &str, title: &str, content: &Markup) -> Markup {
    html! {
        details.aside id=(id) { summary { (Icon::Chevron) (title) } .aside-body { (content) } }
    }
}
