//! Maven's `settings.xml`.
//!
//! Maven records the id of the repository that each artifact came from, and does not use an
//! artifact whose repository it no longer knows. So the ids are needed even with no network.

use std::fmt::Write;

use super::KeptValues;

/// Settings with the listed top-level elements, the mirrors and the repositories.
pub fn filter(text: &str, keys: &[&str], kept: &mut KeptValues) -> String {
    let text = without_comments(text);
    let mut settings = fields(&text, keys, kept).unwrap_or_default();
    settings += &list(&text, "mirrors", "mirror", &["id", "mirrorOf", "url"], kept);

    let mut profile = list(&text, "repositories", "repository", &["id", "url"], kept);
    profile += &list(
        &text,
        "pluginRepositories",
        "pluginRepository",
        &["id", "url"],
        kept,
    );
    if !profile.is_empty() {
        let _ = write!(
            settings,
            "<profiles><profile><id>lent</id>{profile}</profile></profiles>\
             <activeProfiles><activeProfile>lent</activeProfile></activeProfiles>"
        );
    }
    if settings.is_empty() {
        return settings;
    }
    format!("<settings>{settings}</settings>\n")
}

/// Every `item` element with only the named fields, inside one `outer` element.
fn list(text: &str, outer: &str, item: &str, names: &[&str], kept: &mut KeptValues) -> String {
    let mut items = String::new();
    for element in contents(text, item) {
        if let Some(fields) = fields(element, names, kept) {
            let _ = write!(items, "<{item}>{fields}</{item}>");
        }
    }
    if items.is_empty() {
        return items;
    }
    format!("<{outer}>{items}</{outer}>")
}

/// The first element of each name. `None` if one of them cannot be made safe.
fn fields(text: &str, names: &[&str], kept: &mut KeptValues) -> Option<String> {
    let mut fields = String::new();
    for name in names {
        if let Some(value) = contents(text, name).first() {
            let value = kept.keep(name, value.trim())?;
            let _ = write!(fields, "<{name}>{value}</{name}>");
        }
    }
    Some(fields)
}

/// What is between the tags of each element with this name.
fn contents<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let opening = format!("<{name}>");
    let closing = format!("</{name}>");
    let after_openings = text.split(opening.as_str()).skip(1);
    after_openings
        .filter_map(|rest| rest.split_once(closing.as_str()))
        .map(|(inside, _)| inside)
        .collect()
}

fn without_comments(text: &str) -> String {
    let mut pieces = text.split("<!--");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        kept.push_str(piece.split_once("-->").unwrap_or_default().1);
    }
    kept
}
