//! Numbers, times and tables for people.

pub use gateway_control::advice::shell_word;
use gateway_support::clock::{self, Millis};
use outrigger_protocol::control::Usage;

/// Keeps one long value from pushing the other columns off the screen.
const MAX_CELL_CHARS: usize = 120;

/// Aligned columns, each cell on one line. An empty cell shows as a dash.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = std::iter::once(headings.map(String::from))
        .chain(rows)
        .map(|row| row.map(table_cell))
        .collect();

    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += &format!("{cell:width$}  ");
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

fn table_cell(text: String) -> String {
    if text.is_empty() {
        "-".into()
    } else {
        gateway_text::one_line(&text, MAX_CELL_CHARS)
    }
}

/// Labelled values, one under another. Empty values are left out.
#[derive(Default)]
pub struct FieldList {
    fields: Vec<LabelledValue>,
}

struct LabelledValue {
    label: &'static str,
    value: String,
}

impl FieldList {
    pub fn add(&mut self, label: &'static str, value: impl Into<String>) {
        let value = value.into();
        if !value.is_empty() {
            self.fields.push(LabelledValue { label, value });
        }
    }

    pub fn render(&self) -> String {
        let label_widths = self.fields.iter().map(|field| field.label.len() + 2);
        let width = label_widths.max().unwrap_or(0);
        let line_break = format!("\n{:width$}", "");

        let mut text = String::new();
        for LabelledValue { label, value } in &self.fields {
            let value = value.trim_end().replace('\n', &line_break);
            text += &format!("{label:width$}{value}\n");
        }
        text
    }
}

/// Puts `margin` before each line.
pub fn indent(margin: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("{margin}{line}\n"))
        .collect()
}

/// A length of time in its largest two units.
pub fn duration(millis: Millis) -> String {
    match millis.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// The time since `then`. Empty for 0, which the control API uses for "never".
pub fn age(then: Millis) -> String {
    if then == 0 {
        String::new()
    } else {
        duration(clock::now() - then)
    }
}

/// A moment as "in 5s" or "5s ago". Empty for 0, which the control API uses for "never".
pub fn relative_time(at: Millis) -> String {
    if at == 0 {
        return String::new();
    }
    let ahead = at.saturating_sub(clock::now());
    if ahead > 0 {
        format!("in {}", duration(ahead))
    } else {
        format!("{} ago", age(at))
    }
}

/// Tokens and their cost. Empty when nothing was used.
pub fn usage(usage: Option<Usage>) -> String {
    let usage = usage.unwrap_or_default();
    if usage == Usage::default() {
        return String::new();
    }
    let mut text = format!("{} tokens in", usage.input_tokens);
    if usage.cache_read_tokens > 0 {
        text += &format!(" ({} cached)", usage.cache_read_tokens);
    }
    text += &format!(", {} out", usage.output_tokens);
    if usage.cost_micros > 0 {
        text += &format!(", ${:.4}", usage.cost_micros as f64 / 1e6);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_forge_a_row() {
        let rows = [["é\nfake  row".into(), String::new()]];
        assert_eq!(
            table(["NAME", "STATE"], rows),
            "NAME        STATE\né fake row  -\n"
        );
    }

    #[test]
    fn durations_keep_two_units() {
        assert_eq!(
            [-5, 59_999, 61_000, 3_660_000, 90_000_000].map(duration),
            ["0s", "59s", "1m01s", "1h01m", "1d01h"]
        );
    }
}
