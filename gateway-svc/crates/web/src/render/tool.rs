//! A tool call and its result, as one row. The tool's display hint says how it looks.

use gateway_ops::parse::{self, ToolOutcome};
use gateway_text::printable;
use maud::{Markup, html};
use outrigger_protocol::{
    control::{Entry, ToolCall},
    shell,
    tool_display::{ToolDetail, ToolDisplay, ToolIcon},
};
use serde_json::Value;

use super::{diff, highlight, icon::Icon, widgets::entry_images};

/// An edit of up to this many lines, old and new together, is shown without a click.
const MAX_OPEN_EDIT_LINES: usize = 40;
/// Starts an escape sequence such as a colour code.
const CONTROL_SEQUENCE_START: &str = "\u{1b}[";

pub struct ToolRow<'a> {
    session_id: &'a str,
    /// The id of the assistant entry that made the call.
    entry_id: u64,
    /// The call's position in that entry.
    index: usize,
    pub call: &'a ToolCall,
    /// `None` for a tool that this Gateway does not have.
    display: Option<ToolDisplay>,
}

#[derive(Clone, Copy)]
pub enum ToolRowState<'a> {
    Waiting,
    Running,
    /// Holds the tool result.
    Done(&'a Entry),
}

/// What a call asked for, as the opened row shows it.
struct ShownArguments {
    html: Markup,
    starts_open: bool,
}

/// A row for each call of an assistant entry.
pub fn rows<'a>(session_id: &'a str, entry: &'a Entry) -> impl Iterator<Item = ToolRow<'a>> {
    entry
        .calls
        .iter()
        .enumerate()
        .map(move |(index, call)| ToolRow {
            session_id,
            entry_id: entry.id,
            index,
            call,
            display: gateway_tools::tool_display(&call.name),
        })
}

impl ToolRow<'_> {
    /// The element's id. It goes by position, since a call's own id is the model's to choose.
    pub fn id(&self) -> String {
        format!("call-{}-{}", self.entry_id, self.index)
    }

    /// The id of the element that takes the output while the call runs.
    pub fn output_id(&self) -> String {
        format!("{}-output", self.id())
    }

    pub fn content(&self, state: ToolRowState) -> Markup {
        let arguments = self.arguments();
        html! {
            details open[arguments.starts_open] {
                summary {
                    (self.icon())
                    span.tool-name { (self.label()) }
                    code { (printable(&self.call.summary)) }
                    (state_marker(state))
                }
                .tool-body {
                    (arguments.html)
                    @if let ToolRowState::Done(result) = state { (self.result(result)) }
                }
            }
            @if let ToolRowState::Running = state { .live-output { pre id=(self.output_id()) {} } }
        }
    }

    fn label(&self) -> String {
        match self.display {
            Some(display) if display.detail == ToolDetail::External => {
                let name = self.call.name.trim_start_matches("mcp__");
                name.replacen("__", ": ", 1)
            }
            Some(display) => display.label.into(),
            None => self.call.name.clone(),
        }
    }

    fn icon(&self) -> Icon {
        match self.display.map(|display| display.icon) {
            Some(ToolIcon::Terminal) | None => Icon::Terminal,
            Some(ToolIcon::File) => Icon::File,
            Some(ToolIcon::Pencil) => Icon::Pencil,
            Some(ToolIcon::Search) => Icon::Search,
            Some(ToolIcon::Globe) => Icon::Globe,
            Some(ToolIcon::Branch) => Icon::Branch,
            Some(ToolIcon::Box) => Icon::Box,
            Some(ToolIcon::Checklist) => Icon::Checklist,
            Some(ToolIcon::Plug) => Icon::Plug,
            Some(ToolIcon::Helper) => Icon::Helper,
        }
    }

    fn detail(&self) -> ToolDetail {
        self.display
            .map_or(ToolDetail::Arguments, |display| display.detail)
    }

    fn arguments(&self) -> ShownArguments {
        let arguments: Value = serde_json::from_str(&self.call.arguments).unwrap_or_default();
        hinted_arguments(self.detail(), &arguments).unwrap_or_else(|| ShownArguments {
            html: self.plain_arguments(&arguments),
            starts_open: false,
        })
    }

    /// The arguments as JSON, or nothing if the row's summary already says it all.
    fn plain_arguments(&self, arguments: &Value) -> Markup {
        let Some(fields) = arguments.as_object() else {
            return code_block("", &self.call.arguments);
        };
        if fields.values().all(|value| *value == self.call.summary) {
            return html! {};
        }
        code_block("json", &format!("{arguments:#}"))
    }

    fn result(&self, result: &Entry) -> Markup {
        // A successful edit's diff says all that its result would.
        let is_text_redundant = has_succeeded(result) && self.detail() == ToolDetail::Replacement;
        html! {
            @if !is_text_redundant { pre.output tabindex="0" { (plain_output(&result.text)) } }
            (entry_images(self.session_id, result))
        }
    }
}

/// The arguments in the form that the hint asks for. `None` if the call lacks the ones it needs.
fn hinted_arguments(detail: ToolDetail, arguments: &Value) -> Option<ShownArguments> {
    let path = arguments["path"].as_str().unwrap_or_default();
    match detail {
        ToolDetail::Arguments | ToolDetail::External => None,
        ToolDetail::Helper => Some(ShownArguments {
            html: html! {},
            starts_open: false,
        }),
        ToolDetail::ShellCommand => {
            let folder = arguments["workdir"].as_str().or(arguments["cwd"].as_str());
            let script = shell::in_folder(folder, arguments["command"].as_str()?);
            Some(ShownArguments {
                html: code_block("sh", &script),
                starts_open: false,
            })
        }
        ToolDetail::Patch => {
            let patch = arguments["input"].as_str()?;
            Some(ShownArguments {
                html: code_block("diff", patch),
                starts_open: patch.lines().count() <= MAX_OPEN_EDIT_LINES,
            })
        }
        ToolDetail::Result => Some(ShownArguments {
            html: html! {},
            starts_open: true,
        }),
        ToolDetail::WholeFile => Some(ShownArguments {
            html: diff::between(path, "", arguments["content"].as_str()?),
            starts_open: false,
        }),
        ToolDetail::Replacement => {
            let old = arguments["old"].as_str()?;
            let new = arguments["new"].as_str()?;
            Some(ShownArguments {
                html: diff::between(path, old, new),
                starts_open: old.lines().count() + new.lines().count() <= MAX_OPEN_EDIT_LINES,
            })
        }
    }
}

fn code_block(language: &str, text: &str) -> Markup {
    html! { pre tabindex="0" { (highlight::code(language, &printable(text))) } }
}

fn state_marker(state: ToolRowState) -> Markup {
    match state {
        ToolRowState::Waiting => html! { span.outcome { "waiting" } },
        ToolRowState::Running => html! { span.spinner role="img" aria-label="Running" {} },
        ToolRowState::Done(result) => html! {
            span.outcome data-outcome=(result.outcome) {
                @if has_succeeded(result) {
                    (Icon::Check) span.unseen { "ok" }
                } @else {
                    (result.outcome)
                }
            }
        },
    }
}

fn has_succeeded(result: &Entry) -> bool {
    parse::tool_outcome(result) == Some(ToolOutcome::Ok)
}

/// A command's output without its colour codes. Other control characters are written out.
pub fn plain_output(output: &str) -> String {
    let mut parts = output.split(CONTROL_SEQUENCE_START);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        text += skip_control_sequence(part);
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    printable(&text).into()
}

/// Skips the parameters and the final letter of a sequence, unless the text does not have that
/// shape.
fn skip_control_sequence(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == '?')
        .strip_prefix(|c: char| c.is_ascii_alphabetic())
        .unwrap_or(text)
}
