//! Stored entries.

use maud::{Markup, html};
use outrigger_protocol::control::Entry;

use super::{Icon, copy_button, format::sentence, lazy, markdown, tool};
use crate::views::Fragment;

/// Consecutive entries, in which every tool result comes after its call. Earlier ones load above them.
pub fn page(session: &str, entries: &[Entry]) -> Markup {
    html! {
        @if let Some(before) = entries.first().map(|first| first.id).filter(|&id| id > 1) {
            (lazy(&format!("earlier-{before}"), Fragment::Earlier { session: session.into(), before }))
        }
        @for (index, it) in entries.iter().enumerate().filter(|(_, it)| it.kind != "tool_result") {
            (entry(session, it, &entries[index + 1..]))
        }
    }
}

/// One entry. `later` are those after it, which hold the results of its calls if there are any yet.
pub fn entry(session: &str, entry: &Entry, later: &[Entry]) -> Markup {
    let id = format!("entry-{}", entry.id);
    let results = later
        .iter()
        .take_while(|it| it.kind != "assistant")
        .filter(|it| it.kind == "tool_result");
    let state = |row: &tool::Row| {
        results
            .clone()
            .find(|result| result.call_id == row.call.id)
            .map_or(tool::State::Waiting, tool::State::Done)
    };
    match entry.kind.as_str() {
        "user" => html! {
            .user id=(id) {
                (images(session, entry))
                @if !entry.text.is_empty() { .bubble { (entry.text) } }
            }
        },
        "assistant" => html! {
            .reply id=(id) {
                @if !entry.thinking.is_empty() { (thinking(&html! { .prose { (markdown::render(&entry.thinking)) } })) }
                @if !entry.text.trim().is_empty() { .prose { (markdown::render(&entry.text)) } }
                @for row in tool::rows(session, entry) { .tool id=(row.id()) { (row.content(state(&row))) } }
                @if entry.calls.is_empty() && !entry.text.is_empty() {
                    .reply-tools data-copy { template data-source { (entry.text) } (copy_button("the reply")) }
                }
            }
        },
        "notice" => html! {
            p.notice id=(id) data-level=(entry.outcome) {
                @if entry.outcome == "info" { (Icon::Info) } @else { (Icon::Alert) }
                span { (sentence(&entry.text)) }
            }
        },
        "summary" => aside(
            &id,
            "Earlier messages were summarised",
            &html! { .prose { (markdown::render(&entry.text)) } },
        ),
        _ => aside(
            &id,
            "Note to the agent",
            &html! { .verbatim { (entry.text) } },
        ),
    }
}

pub fn thinking(content: &Markup) -> Markup {
    html! { details.aside.thinking { summary { (Icon::Chevron) "Thinking" } .aside-body { (content) } } }
}

pub fn images(session: &str, entry: &Entry) -> Markup {
    html! {
        @if entry.images > 0 {
            .images {
                @for index in 0..entry.images {
                    o-image data-own url={ "/api/sessions/" (session) "/images/" (entry.id) "/" (index) } {}
                }
            }
        }
    }
}

fn aside(id: &str, title: &str, content: &Markup) -> Markup {
    html! { details.aside id=(id) { summary { (Icon::Chevron) (title) } .aside-body { (content) } } }
}
