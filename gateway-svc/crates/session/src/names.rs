//! Names for the sessions that the user did not name.

use outrigger_protocol::ids::SessionId;

/// A name takes no further word that would bring it to this length.
const MAX_NAME_CHARS: usize = 24;

/// Names to try until one is free: the title's first words, then those with more and more of the id.
pub(crate) fn candidate_names(title: &str, id: SessionId) -> Vec<String> {
    let name = slug(title);
    let id = id.to_string();
    let with_short_id = format!("{name}-{}", &id[..4]);
    let with_whole_id = format!("{name}-{id}");
    vec![name, with_short_id, with_whole_id]
}

/// The first words of a title, in lower case and joined by dashes.
fn slug(title: &str) -> String {
    let mut words = title
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let Some(first) = words.next() else {
        return "session".into();
    };

    let mut name = first[..first.len().min(MAX_NAME_CHARS)].to_owned();
    for word in words {
        if name.len() + word.len() >= MAX_NAME_CHARS {
            break;
        }
        name.push('-');
        name.push_str(word);
    }
    name.to_ascii_lowercase()
}
