//! Settings in TOML.

use std::path::Path;

use toml::{Table, Value};

use super::KeptValues;
use crate::files;

/// Words that mark a key as a credential, even inside a table that is kept whole.
const SECRET_WORDS: &[&str] = &["credential", "password", "secret", "token"];

struct Filter<'a> {
    patterns: &'a [&'a str],
    workspace: &'a Path,
    kept: &'a mut KeptValues,
    /// The keys from the top down to the value in hand.
    keys: Vec<String>,
}

/// A document with only the values whose keys match a pattern, or lie below one that does.
pub fn filter(text: &str, patterns: &[&str], workspace: &Path, kept: &mut KeptValues) -> String {
    let mut filter = Filter {
        patterns,
        workspace,
        kept,
        keys: Vec::new(),
    };
    let table = filter.table(text.parse().unwrap_or_default());
    toml::to_string(&table).unwrap_or_default()
}

impl Filter<'_> {
    fn table(&mut self, table: Table) -> Table {
        let mut filtered = Table::new();
        for (key, value) in table {
            self.keys.push(key.clone());
            if let Some(value) = self.value(value) {
                filtered.insert(key, value);
            }
            self.keys.pop();
        }
        filtered
    }

    fn value(&mut self, value: Value) -> Option<Value> {
        match value {
            Value::Table(table) => {
                let table = self.table(table);
                (!table.is_empty()).then_some(Value::Table(table))
            }
            // A list with an item missing would mean something else.
            Value::Array(items) if !items.is_empty() => {
                let items = items.into_iter().map(|item| self.value(item));
                items.collect::<Option<_>>().map(Value::Array)
            }
            _ if !self.is_listed() => None,
            Value::String(text) => self
                .kept
                .keep(&self.keys.join("."), &text)
                .map(Value::String),
            other => Some(other),
        }
    }

    fn is_listed(&self) -> bool {
        let last = self.keys.last().map(String::as_str).unwrap_or_default();
        let is_secret =
            !last.starts_with('/') && SECRET_WORDS.iter().any(|word| last.contains(word));
        !is_secret && self.patterns.iter().any(|pattern| self.matches(pattern))
    }

    fn matches(&self, pattern: &str) -> bool {
        let parts = pattern.split('.');
        parts.clone().count() <= self.keys.len()
            && parts.zip(&self.keys).all(|(part, key)| match part {
                "$WORKSPACE" => {
                    self.workspace.starts_with(key) || Path::new(key).starts_with(self.workspace)
                }
                _ => files::name_matches(part, key),
            })
    }
}
