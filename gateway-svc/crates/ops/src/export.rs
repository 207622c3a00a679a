//! A whole transcript as Markdown or JSON Lines, a page at a time.
//!
//! What users, models and boxes wrote stays text: fenced in Markdown, and with nothing that a terminal would obey.

use std::{fmt::Write, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::{Value, json};

use super::Error;
use gateway_domain::entry::{Body, Entry, EntryId, Image};
use gateway_session::Session;
use gateway_store::{Store, sessions::Page};
use gateway_text::printable;

const PAGE_ENTRIES: u64 = 500;
/// Well under the 4 MiB that gRPC clients take by default, however large one entry is.
const PIECE_BYTES: usize = 512 << 10;

/// Exports the entries that exist now.
pub fn export(
    store: Store,
    session: Arc<Session>,
    format: &str,
) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
    let (head, render): (_, fn(&Entry) -> String) = match format {
        "" | "markdown" => (markdown_head(&session), markdown),
        "jsonl" => (
            json_line(&json!({ "kind": "session", "session": session.view() })),
            |entry| json_line(&json!(entry)),
        ),
        _ => {
            return Err(Error::Invalid(format!(
                "there is no format {format:?}; use markdown or jsonl"
            )));
        }
    };
    let id = session.id();
    let last = session.state().last_entry;
    let pages = stream::try_unfold(EntryId::NONE, move |after: EntryId| {
        let store = store.clone();
        async move {
            if after >= last {
                return Ok::<_, gateway_session::Error>(None);
            }
            let page = store
                .entries(
                    id,
                    Page::After(after),
                    PAGE_ENTRIES.min(last.get() - after.get()),
                )
                .await?;
            let end = page
                .last()
                .ok_or_else(|| gateway_session::Error::NotFound(id.into()))?
                .id;
            Ok(Some((page.iter().map(render).collect::<String>(), end)))
        }
    });
    let pieces = |page: Result<String, gateway_session::Error>| match page.map(Bytes::from) {
        Ok(page) => page
            .chunks(PIECE_BYTES)
            .map(|piece| Ok(page.slice_ref(piece)))
            .collect(),
        Err(error) => vec![Err(error.into())],
    };
    Ok(stream::iter([Ok(head)])
        .chain(pages)
        .flat_map(move |page| stream::iter(pieces(page)))
        .boxed())
}

/// JSON escapes only the low control characters by itself.
fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        if c < '\u{7f}' || printable(c.encode_utf8(&mut [0; 4])).chars().eq([c]) {
            line.push(c);
        } else {
            write!(line, "\\u{:04x}", u32::from(c)).ok();
        }
    }
    line + "\n"
}

fn markdown_head(session: &Session) -> String {
    let identity = &session.identity;
    let state = session.state();
    let facts = format!(
        "name: {}\nid: {}\nfolder: {}\ntokens: {} in, {} out",
        identity.name,
        identity.id,
        identity.dir,
        state.usage.input_tokens,
        state.usage.output_tokens
    );
    format!("# Session\n{}", fenced(&facts))
}

fn markdown(entry: &Entry) -> String {
    let listed = |images: &[Image]| {
        if images.is_empty() {
            String::new()
        } else {
            format!("\nImages: {}\n", images.len())
        }
    };
    let section = |title: &str, text: &str| {
        if text.is_empty() {
            String::new()
        } else {
            format!("\n### {title}\n{}", fenced(text))
        }
    };
    let (title, body) = match &entry.body {
        Body::User { text, images } => ("User".into(), fenced(text) + &listed(images)),
        Body::Assistant(reply) => {
            let calls = reply
                .calls
                .iter()
                .map(|call| section("Tool call", &format!("{} {}", call.name, call.arguments)));
            let parts = [
                section("Thinking", &reply.thinking),
                section("Reply", &reply.text),
            ];
            ("Assistant".into(), parts.into_iter().chain(calls).collect())
        }
        Body::ToolResult(result) => (
            format!("Tool result: {}", result.outcome.word()),
            fenced(&result.text) + &listed(&result.images),
        ),
        Body::ModelNote { text } => ("Note".into(), fenced(text)),
        Body::Summary { text } => ("Summary".into(), fenced(text)),
        Body::UserNotice { level, text } => (format!("Notice: {}", level.word()), fenced(text)),
    };
    let at =
        std::time::UNIX_EPOCH + std::time::Duration::from_millis(entry.at.max(0).cast_unsigned());
    format!(
        "\n## {}. {title} ({})\n{body}",
        entry.id,
        humantime::format_rfc3339_seconds(at)
    )
}

/// A code block that nothing in the text can close.
fn fenced(text: &str) -> String {
    let text = printable(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!(
        "\n{fence}text\n{}\n{fence}\n",
        text.strip_suffix('\n').unwrap_or(&text)
    )
}
