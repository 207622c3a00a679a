//! A tool call and its result, as one row.

use maud::{Markup, html};
use outrigger_protocol::control::{Entry, ToolCall};
use serde_json::Value;

use super::{Icon, diff, highlight, transcript};
use gateway_text::printable;

/// An edit of up to this many lines, old and new together, is shown without a click.
const OPEN_EDIT_LINES: usize = 40;

pub struct Row<'a> {
    session: &'a str,
    entry: u64,
    index: usize,
    pub call: &'a ToolCall,
}

#[derive(Clone, Copy)]
pub enum State<'a> {
    Waiting,
    Running,
    Done(&'a Entry),
}

pub fn rows<'a>(session: &'a str, entry: &'a Entry) -> impl Iterator<Item = Row<'a>> {
    entry
        .calls
        .iter()
        .enumerate()
        .map(move |(index, call)| Row {
            session,
            entry: entry.id,
            index,
            call,
        })
}

impl Row<'_> {
    /// By position, since a call's own id is the model's to choose.
    pub fn id(&self) -> String {
        format!("call-{}-{}", self.entry, self.index)
    }

    pub fn output_id(&self) -> String {
        format!("{}-output", self.id())
    }

    pub fn content(&self, state: State) -> Markup {
        let (icon, label) = self.label();
        let (arguments, open) = self.arguments();
        html! {
            details open[open] {
                summary {
                    (icon) span.tool-name { (label) } code { (printable(&self.call.summary)) }
                    @match state {
                        State::Waiting => span.outcome { "waiting" },
                        State::Running => span.spinner role="img" aria-label="Running" {},
                        State::Done(result) => span.outcome data-outcome=(result.outcome) {
                            @if result.outcome == "ok" { (Icon::Check) span.unseen { "ok" } } @else { (result.outcome) }
                        },
                    }
                }
                .tool-body {
                    (arguments)
                    @if let State::Done(result) = state {
                        // A diff says all that "Edited a.txt" would.
                        @if result.outcome != "ok" || self.call.name != "edit" {
                            pre.output tabindex="0" { (plain(&result.text)) }
                        }
                        (transcript::images(self.session, result))
                    }
                }
            }
            @if let State::Running = state { .live-output { pre id=(self.output_id()) {} } }
        }
    }

    fn label(&self) -> (Icon, &str) {
        match self.call.name.as_str() {
            "exec" => (Icon::Terminal, "Run"),
            "process" => (Icon::Terminal, "Process"),
            "read" => (Icon::File, "Read"),
            "write" => (Icon::Pencil, "Write"),
            "edit" => (Icon::Pencil, "Edit"),
            "grep" => (Icon::Search, "Search"),
            "glob" => (Icon::Search, "Find"),
            "web_search" => (Icon::Globe, "Web search"),
            "publish" => (Icon::Branch, "Publish"),
            "dispatch_worker" => (Icon::Box, "Dispatch"),
            other => (Icon::Terminal, other),
        }
    }

    /// What was asked, where the row's own line does not say it all, and whether to show it at once.
    fn arguments(&self) -> (Markup, bool) {
        let fields: Value = serde_json::from_str(&self.call.arguments).unwrap_or_default();
        let field = |name: &str| fields[name].as_str();
        let code = |language, text: &str| html! { pre tabindex="0" { (highlight::code(language, &printable(text))) } };
        let path = field("path").unwrap_or_default();
        match (
            self.call.name.as_str(),
            field("old").zip(field("new")),
            field("content"),
            field("command"),
        ) {
            ("edit", Some((old, new)), ..) => (
                diff::edit(path, old, new),
                old.lines().count() + new.lines().count() <= OPEN_EDIT_LINES,
            ),
            ("write", _, Some(content), _) => (diff::edit(path, "", content), false),
            ("exec", .., Some(command)) => (code("sh", command), false),
            _ if fields
                .as_object()
                .is_some_and(|all| all.values().all(|it| *it == self.call.summary)) =>
            {
                (html! {}, false)
            }
            _ if fields.is_object() => (code("json", &format!("{fields:#}")), false),
            _ => (code("", &self.call.arguments), false),
        }
    }
}

/// A command's output without its colour codes. Other control characters are written out.
pub fn plain(output: &str) -> String {
    let mut parts = output.split("\u{1b}[");
    let first = parts.next();
    let rest = parts.map(|part| {
        let after_numbers =
            part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == '?');
        after_numbers
            .strip_prefix(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(part)
    });
    let text: String = first.into_iter().chain(rest).collect();
    printable(&text.replace("\r\n", "\n").replace('\r', "\n")).into()
}
