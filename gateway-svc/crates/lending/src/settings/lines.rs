//! Files with one `key = value`, `key: value` or `key value` on a line.

use super::KeptValues;
use crate::files;

/// The lines that set one of the keys, under their `[section]` headings.
pub fn filter(text: &str, keys: &[&str], kept: &mut KeptValues) -> String {
    let mut filtered = String::new();
    let mut pending_heading = None;
    let mut is_in_kept_value = false;
    for line in text.lines() {
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            continue;
        }
        if trimmed.starts_with('[') {
            pending_heading = Some(trimmed);
            is_in_kept_value = false;
            continue;
        }

        let (key, value) = split_setting(trimmed);
        // pip and YAML go on with a list on indented lines, each with one item.
        let item = trimmed.trim_start_matches("- ");
        let is_list_item = trimmed.len() < line.trim_end().len() && !item.contains([' ', '=']);
        let value = if is_list_item && is_in_kept_value {
            item
        } else if files::name_matches_any(keys, key) && !line.starts_with(' ') {
            value
        } else {
            is_in_kept_value = false;
            continue;
        };

        let value = value.trim_matches(['"', '\'']);
        let safe_value = kept.keep(key, value);
        if !is_list_item {
            is_in_kept_value = safe_value.is_some();
        }
        let Some(safe_value) = safe_value else {
            continue;
        };
        if let Some(heading) = pending_heading.take() {
            filtered.push_str(heading);
            filtered.push('\n');
        }
        filtered.push_str(&without_comment(line).replacen(value, &safe_value, 1));
        filtered.push('\n');
    }
    filtered
}

fn split_setting(line: &str) -> (&str, &str) {
    let line = without_comment(line);
    let (key, rest) = line.split_once(['=', ' ', '\t']).unwrap_or((line, ""));
    let value = rest.trim_start().trim_start_matches('=').trim();
    (key.trim_end_matches(':'), value)
}

fn without_comment(line: &str) -> &str {
    let before_hash = line.split(" #").next().unwrap_or(line);
    before_hash.split(" ;").next().unwrap_or(line).trim_end()
}
