//! Numbers, times and tables for people.

use outrigger_protocol::control::Usage;

use gateway_support::clock::{self, Millis};

/// Keeps one long value from pushing the other columns off the screen.
const CELL_CHARS: usize = 120;

/// Aligned columns, each cell on one line. An empty cell shows as a dash.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cell = |text: String| {
        if text.is_empty() {
            "-".into()
        } else {
            gateway_text::one_line(&text, CELL_CHARS)
        }
    };
    let rows: Vec<_> = std::iter::once(headings.map(String::from))
        .chain(rows)
        .map(|row| row.map(cell))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Labelled values, leaving out the empty ones.
pub fn fields(fields: &[(&str, String)]) -> String {
    let shown = || fields.iter().filter(|(_, value)| !value.is_empty());
    let width = shown().map(|(label, _)| label.len() + 2).max().unwrap_or(0);
    let margin = format!("\n{:width$}", "");
    shown()
        .map(|(label, value)| {
            format!(
                "{label:width$}{}\n",
                value.trim_end().replace('\n', &margin)
            )
        })
        .collect()
}

pub fn indent(margin: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("{margin}{line}\n"))
        .collect()
}

/// A length of time in its largest two units.
pub fn span(millis: Millis) -> String {
    match millis.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// The time since then. Empty for never.
pub fn age(then: Millis) -> String {
    if then == 0 {
        String::new()
    } else {
        span(clock::now() - then)
    }
}

/// A moment, relative to now. Empty for never.
pub fn when(at: Millis) -> String {
    match at.saturating_sub(clock::now()) {
        _ if at == 0 => String::new(),
        ahead @ 1.. => format!("in {}", span(ahead)),
        _ => format!("{} ago", age(at)),
    }
}

/// Empty when nothing was used.
pub fn usage(usage: Option<Usage>) -> String {
    let Some(usage) = usage.filter(|usage| *usage != Usage::default()) else {
        return String::new();
    };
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

/// The text as one word for a POSIX shell, quoted only if it has to be.
pub fn shell_word(text: &str) -> String {
    let plain = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-:+@".contains(c));
    if plain {
        text.into()
    } else {
        gateway_text::shell_quote(text)
    }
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
    fn spans_keep_two_units() {
        assert_eq!(
            [-5, 59_999, 61_000, 3_660_000, 90_000_000].map(span),
            ["0s", "59s", "1m01s", "1h01m", "1d01h"]
        );
    }
}
