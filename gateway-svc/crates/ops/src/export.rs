//! A whole transcript as Markdown or JSON Lines, read a page at a time.
//!
//! What users, models and boxes wrote stays text: it is fenced in Markdown, and has nothing that a
//! terminal would obey.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use gateway_domain::entry::{Entry, EntryBody, EntryId, Image};
use gateway_session::Session;
use gateway_store::{Store, transcript::EntryPage};
use outrigger_protocol::{control::ExportSessionRequest, ids::SessionId};
use serde_json::json;

use crate::{ByteStream, Error, Ops, json::terminal_safe_json_line};

const ENTRIES_PER_PAGE: u64 = 500;
/// Well under the 4 MiB that gRPC clients take by default, however large one entry is.
const MAX_CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
enum ExportFormat {
    Markdown,
    JsonLines,
}

/// Reads and renders the entries after `exported`, up to `last`.
struct TranscriptExport {
    store: Store,
    session_id: SessionId,
    format: ExportFormat,
    exported: EntryId,
    last: EntryId,
}

impl Ops {
    /// Streams the entries that exist now, with nothing shortened.
    pub async fn export_session(&self, request: ExportSessionRequest) -> Result<ByteStream, Error> {
        let session = self.sessions.find(&request.session).await?;
        let format = ExportFormat::parse(&request.format)?;
        let heading = format.heading(&session);
        let export = TranscriptExport {
            store: self.store.clone(),
            session_id: session.id(),
            format,
            exported: EntryId::NONE,
            last: session.state().last_entry,
        };

        let pages = stream::try_unfold(export, |mut export| async move {
            let page = export.next_page().await?;
            Ok(page.map(|page| (page, export)))
        });
        let document = stream::iter([Ok(heading)]).chain(pages);
        Ok(document
            .flat_map(|page| stream::iter(split_into_chunks(page)))
            .boxed())
    }
}

impl TranscriptExport {
    async fn next_page(&mut self) -> Result<Option<String>, Error> {
        if self.exported >= self.last {
            return Ok(None);
        }
        let limit = ENTRIES_PER_PAGE.min(self.last.get() - self.exported.get());
        let entries = self
            .store
            .entries(self.session_id, EntryPage::After(self.exported), limit)
            .await?;
        let Some(newest) = entries.last() else {
            // The session has been deleted since the export began.
            return Err(gateway_session::Error::NotFound(self.session_id.into()).into());
        };
        self.exported = newest.id;
        Ok(Some(
            entries
                .iter()
                .map(|entry| self.format.entry(entry))
                .collect(),
        ))
    }
}

fn split_into_chunks(page: Result<String, Error>) -> Vec<Result<Bytes, Error>> {
    let page = match page {
        Ok(page) => Bytes::from(page),
        Err(error) => return vec![Err(error)],
    };
    page.chunks(MAX_CHUNK_BYTES)
        .map(|chunk| Ok(page.slice_ref(chunk)))
        .collect()
}

impl ExportFormat {
    fn parse(word: &str) -> Result<Self, Error> {
        match word {
            "" | "markdown" => Ok(Self::Markdown),
            "jsonl" => Ok(Self::JsonLines),
            _ => Err(Error::invalid(format!(
                "there is no format {word:?}; use markdown or jsonl"
            ))),
        }
    }

    fn heading(self, session: &Session) -> String {
        match self {
            Self::Markdown => markdown_heading(session),
            Self::JsonLines => {
                terminal_safe_json_line(&json!({ "kind": "session", "session": session.view() }))
            }
        }
    }

    fn entry(self, entry: &Entry) -> String {
        match self {
            Self::Markdown => markdown_entry(entry),
            Self::JsonLines => {
                terminal_safe_json_line(&gateway_store::transcript::entry_json(entry))
            }
        }
    }
}

fn markdown_heading(session: &Session) -> String {
    let identity = &session.identity;
    let usage = session.state().usage;
    let facts = format!(
        "name: {}\nid: {}\nfolder: {}\ntokens: {} in, {} out",
        identity.name, identity.id, identity.dir, usage.input_tokens, usage.output_tokens
    );
    format!("# Session\n{}", fenced(&facts))
}

fn markdown_entry(entry: &Entry) -> String {
    let stored_at = UNIX_EPOCH + Duration::from_millis(entry.at.max(0).cast_unsigned());
    format!(
        "\n## {}. {}{} ({})\n{}",
        entry.id,
        if entry.is_helper { "Helper: " } else { "" },
        markdown_title(&entry.body),
        humantime::format_rfc3339_seconds(stored_at),
        markdown_body(&entry.body)
    )
}

fn markdown_title(body: &EntryBody) -> String {
    match body {
        EntryBody::User { .. } => "User".into(),
        EntryBody::Assistant(_) => "Assistant".into(),
        EntryBody::ToolResult(result) => format!("Tool result: {}", result.outcome.word()),
        EntryBody::ModelNote { .. } => "Note".into(),
        EntryBody::Summary { .. } => "Summary".into(),
        EntryBody::Tools(_) => "MCP tools".into(),
        EntryBody::UserNotice { level, .. } => format!("Notice: {}", level.word()),
    }
}

fn markdown_body(body: &EntryBody) -> String {
    match body {
        EntryBody::User { text, images } => fenced(text) + &image_count(images),
        EntryBody::Assistant(reply) => {
            let mut sections = section("Thinking", &reply.thinking);
            sections += &section("Reply", &reply.text);
            for call in &reply.calls {
                sections += &section("Tool call", &format!("{} {}", call.name, call.arguments));
            }
            sections
        }
        EntryBody::ToolResult(result) => fenced(&result.text) + &image_count(&result.images),
        EntryBody::Tools(tools) => {
            let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
            fenced(&names.join("\n"))
        }
        EntryBody::ModelNote { text }
        | EntryBody::Summary { text }
        | EntryBody::UserNotice { text, .. } => fenced(text),
    }
}

/// Empty if the text is.
fn section(title: &str, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    format!("\n### {title}\n{}", fenced(text))
}

fn image_count(images: &[Image]) -> String {
    if images.is_empty() {
        return String::new();
    }
    format!("\nImages: {}\n", images.len())
}

/// A code block that nothing in the text can close.
fn fenced(text: &str) -> String {
    let text = gateway_text::printable(text);
    let longest_backtick_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_backtick_run.max(2) + 1);
    let content = text.strip_suffix('\n').unwrap_or(&text);
    format!("\n{fence}text\n{content}\n{fence}\n")
}
