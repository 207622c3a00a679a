//! The rows that show tool calls and their results in a terminal.

use gateway_ops::parse::{self, ToolOutcome};
use outrigger_protocol::{
    control::{Entry, ToolCall},
    tool_display::ToolDetail,
};

use crate::cli::{
    terminal::{TextStyle, screen},
    wording::format,
};

pub const MAX_ROW_CHARS: usize = 160;
/// How many lines of a tool's result are shown.
const MAX_OUTPUT_LINES: usize = 4;
/// Stands before each row of a helper's.
const HELPER_MARGIN: &str = "  | ";

/// The calls of the latest replies, until they have their results.
#[derive(Default)]
pub struct ToolRows {
    open: Vec<OpenRow>,
}

struct OpenRow {
    call: ToolCall,
    is_helpers: bool,
    state: RowState,
}

#[derive(Clone, Copy, PartialEq)]
enum RowState {
    Unprinted,
    /// It is the last row that was printed.
    Latest,
    /// Another row has been printed since. Results are stored in batches, so the next call may have
    /// begun before this one's result comes.
    Earlier,
}

impl ToolRows {
    pub fn take_in(&mut self, reply: &Entry) {
        self.open.retain(|row| reply.helper && !row.is_helpers);
        self.open.extend(reply.calls.iter().map(|call| OpenRow {
            call: call.clone(),
            is_helpers: reply.helper,
            state: RowState::Unprinted,
        }));
    }

    /// Prints the row of the `task` call whose helper has just started, unless it has been printed.
    pub fn announce_task(&mut self) {
        if self
            .open
            .first()
            .is_some_and(|row| row.state == RowState::Unprinted)
        {
            self.print(0, TextStyle::Cyan);
        }
    }

    /// Prints a call's row, unless it has been printed. Gives whether it did.
    pub fn announce(&mut self, call_id: &str, is_helpers: bool) -> bool {
        let index = self.find(call_id, is_helpers);
        let Some(index) = index.filter(|&index| self.open[index].state == RowState::Unprinted)
        else {
            return false;
        };
        self.print(index, TextStyle::Cyan);
        true
    }

    /// Prints a result. If it would stand under another call's row, its own is printed again.
    pub fn finish(&mut self, result: &Entry) {
        self.announce(&result.call_id, result.helper);
        let lines = result_lines(result);
        if let Some(index) = self.find(&result.call_id, result.helper) {
            if !lines.is_empty() && self.open[index].state == RowState::Earlier {
                self.print(index, TextStyle::Dim);
            }
            self.open.remove(index);
        }
        if !lines.is_empty() {
            let style = if has_failed(result) {
                TextStyle::Yellow
            } else {
                TextStyle::Dim
            };
            print_rows(style, &lines, result.helper);
        }
    }

    fn find(&self, call_id: &str, is_helpers: bool) -> Option<usize> {
        self.open
            .iter()
            .position(|row| row.call.id == call_id && row.is_helpers == is_helpers)
    }

    fn print(&mut self, index: usize, style: TextStyle) {
        for row in self
            .open
            .iter_mut()
            .filter(|row| row.state == RowState::Latest)
        {
            row.state = RowState::Earlier;
        }
        let OpenRow {
            call,
            is_helpers,
            state,
        } = &mut self.open[index];
        *state = RowState::Latest;
        let row = format!("* {} {}", call.name, call.summary);
        print_rows(
            style,
            &gateway_text::one_line(&row, MAX_ROW_CHARS),
            *is_helpers,
        );
    }
}

fn has_failed(result: &Entry) -> bool {
    parse::tool_outcome(result) != Some(ToolOutcome::Ok)
}

/// A plan, the start of a report, or the end of what a command printed or of why any tool failed.
fn result_lines(entry: &Entry) -> String {
    let has_failed = has_failed(entry);
    let lines: Vec<_> = entry
        .text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let hidden = lines.len().saturating_sub(MAX_OUTPUT_LINES);
    let hidden_lines = gateway_text::plural(hidden, "line");
    let above = format!("({hidden_lines} above)");
    let below = format!("({hidden_lines} more)");

    let mut shown = match gateway_tools::tool_display(&entry.tool).map(|display| display.detail) {
        Some(ToolDetail::Result) if !has_failed => lines,
        Some(ToolDetail::External | ToolDetail::Helper) if hidden > 0 => {
            [&lines[..MAX_OUTPUT_LINES], &[&below]].concat()
        }
        Some(ToolDetail::External | ToolDetail::Helper) => lines,
        detail if !has_failed && detail != Some(ToolDetail::ShellCommand) => Vec::new(),
        _ if hidden > 0 => [&[above.as_str()], &lines[hidden..]].concat(),
        _ => lines,
    };
    let images = format!("({})", gateway_text::plural(entry.images, "image"));
    if entry.images > 0 {
        shown.push(&images);
    }
    let rows: Vec<_> = shown
        .iter()
        .map(|line| format!("    {line:.MAX_ROW_CHARS$}"))
        .collect();
    rows.join("\n")
}

fn print_rows(style: TextStyle, rows: &str, are_helpers: bool) {
    let margin = if are_helpers { HELPER_MARGIN } else { "" };
    screen::note(style, &format::indent(margin, rows));
}
