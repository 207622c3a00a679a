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

/// The calls of the latest replies that have no row yet.
#[derive(Default)]
pub struct UnannouncedCalls {
    of_agent: Vec<ToolCall>,
    of_helper: Vec<ToolCall>,
    /// Whether the agent's latest row still lacks its result.
    has_open_row: bool,
}

impl UnannouncedCalls {
    pub fn take_in(&mut self, reply: &Entry) {
        self.of_helper.clear();
        if reply.helper {
            self.of_helper.clone_from(&reply.calls);
        } else {
            self.of_agent.clone_from(&reply.calls);
        }
    }

    /// Prints the row of the `task` call whose helper has just started, unless it has been printed.
    pub fn announce_next(&mut self) {
        let Some(call) = self
            .of_agent
            .first()
            .filter(|_| !self.has_open_row)
            .cloned()
        else {
            return;
        };
        self.announce(&call.id, false);
    }

    /// Prints a call's row, unless it has been printed. Gives whether it did.
    pub fn announce(&mut self, call_id: &str, is_helpers: bool) -> bool {
        let calls = if is_helpers {
            &mut self.of_helper
        } else {
            &mut self.of_agent
        };
        let Some(index) = calls.iter().position(|call| call.id == call_id) else {
            return false;
        };
        let call = calls.remove(index);
        let row =
            gateway_text::one_line(&format!("* {} {}", call.name, call.summary), MAX_ROW_CHARS);
        print_rows(TextStyle::Cyan, &row, is_helpers);
        if !is_helpers {
            self.has_open_row = true;
        }
        true
    }

    /// Prints a result, under its call's row.
    pub fn finish(&mut self, result: &Entry) {
        self.announce(&result.call_id, result.helper);
        if !result.helper {
            self.has_open_row = false;
        }
        show_result(result);
    }
}

/// Shows a plan, the start of a report, or the end of what a command printed or of why any tool failed.
fn show_result(entry: &Entry) {
    let has_failed = parse::tool_outcome(entry) != Some(ToolOutcome::Ok);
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
        detail if !has_failed && detail != Some(ToolDetail::ShellCommand) => return,
        _ if hidden > 0 => [&[above.as_str()], &lines[hidden..]].concat(),
        _ => lines,
    };
    let images = format!("({})", gateway_text::plural(entry.images, "image"));
    if entry.images > 0 {
        shown.push(&images);
    }
    if shown.is_empty() {
        return;
    }

    let rows: Vec<_> = shown
        .iter()
        .map(|line| format!("    {line:.MAX_ROW_CHARS$}"))
        .collect();
    let style = if has_failed {
        TextStyle::Yellow
    } else {
        TextStyle::Dim
    };
    print_rows(style, &rows.join("\n"), entry.helper);
}

fn print_rows(style: TextStyle, rows: &str, are_helpers: bool) {
    let margin = if are_helpers { HELPER_MARGIN } else { "" };
    screen::note(style, &format::indent(margin, rows));
}
