//! The tools. Whatever a call holds and however it ends, it gives exactly one result, of bounded size.

mod desk;
mod edit;
mod encoding;
mod exec;
mod glob;
mod grep;
mod image;
mod miss;
mod process;
mod read;
mod specs;
mod splice;
mod write;

use std::{fmt::Display, sync::Arc};

use desk::Desk;
use outrigger_protocol::worker::{
    Image, LiveEvent, Scope, ToolCall, ToolOutcome, ToolResult, live_event::Event,
};
use serde::de::DeserializeOwned;
pub use specs::{TOOL_NAMES, ToolSpec, tool_specs};

use crate::{Backend, Verdict, Workplace, files::Files, jobs::Jobs, stop::StopSignal, text::clip};

/// What `read`, `grep` and `glob` fill before they stop: about 12,000 tokens.
const PAGE_BYTES: usize = 50_000;
/// No result is longer, even one that quotes the model's own arguments.
const MAX_TEXT_BYTES: usize = 100_000;
/// Of a name or a value quoted in an error.
const MAX_QUOTE_BYTES: usize = 500;

pub struct Tools {
    files: Arc<Files>,
    pub jobs: Arc<Jobs>,
}

/// A tool call, with its way to the session.
pub struct Call<'a> {
    pub request: &'a ToolCall,
    pub backend: &'a dyn Backend,
    pub run: &'a Scope,
    pub signal: &'a StopSignal,
}

pub struct Reply {
    text: String,
    image: Option<Image>,
}

pub struct Failure {
    outcome: ToolOutcome,
    text: String,
}

pub type Answer = Result<Reply, Failure>;

impl Tools {
    pub fn new(place: Workplace) -> Self {
        let files = Arc::new(Files::new(
            &place.root,
            &place.working_directory,
            place.site,
        ));
        Self {
            files,
            jobs: Arc::new(Jobs::new(place)),
        }
    }

    /// Returns soon after a cancel, with whatever the call started ended.
    pub async fn run(&self, call: &Call<'_>) -> Answer {
        match call.request.name.as_str() {
            "exec" => {
                self.jobs
                    .attend(exec::run(&self.jobs, call, call.arguments()?))
                    .await
            }
            "process" => {
                self.jobs
                    .attend(process::run(&self.jobs, call, call.arguments()?))
                    .await
            }
            "read" => Desk::work(self, call, read::run).await,
            "write" => Desk::work(self, call, write::run).await,
            "edit" => Desk::work(self, call, edit::run).await,
            "grep" => Desk::work(self, call, grep::run).await,
            "glob" => Desk::work(self, call, glob::run).await,
            other => Err(Failure::new(format!(
                "There is no tool called `{}`. The tools for commands and files are {}.",
                clip(other, MAX_QUOTE_BYTES),
                TOOL_NAMES.join(", ")
            ))),
        }
    }
}

impl Call<'_> {
    pub fn publish(&self, event: Event) {
        self.backend
            .publish(self.run, LiveEvent { event: Some(event) });
    }

    fn arguments<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let json = Some(self.request.arguments.trim())
            .filter(|json| !json.is_empty())
            .unwrap_or("{}");
        let refuse = |cause: &str| {
            Failure::new(format!(
                "Nothing was done, because the arguments are wrong: {cause}."
            ))
        };
        // Serde would take an array as the fields in order.
        if !json.starts_with('{') {
            return Err(refuse("they must be a JSON object"));
        }
        serde_json::from_str(json)
            .map_err(|error| refuse(&clip(&error.to_string(), MAX_QUOTE_BYTES)))
    }

    async fn approved(&self, summary: &str) -> Result<(), Failure> {
        tokio::select! {
            biased;
            () = self.signal.cancelled() => Err(Failure::not_run()),
            verdict = self.backend.approve(self.run, self.request, summary) => match verdict {
                Verdict::Run => Ok(()),
                Verdict::Refuse(text) => Err(Failure { outcome: ToolOutcome::Denied, text }),
            },
        }
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { text, image: None }
    }
}

impl Failure {
    pub fn not_run() -> Self {
        Self::cancelled("Not run, because the turn was stopped first.")
    }

    fn new(text: impl Into<String>) -> Self {
        Self {
            outcome: ToolOutcome::Error,
            text: text.into(),
        }
    }

    fn cancelled(text: impl Into<String>) -> Self {
        Self {
            outcome: ToolOutcome::Cancelled,
            text: text.into(),
        }
    }

    fn cannot(action: &str, path: &str, cause: impl Display) -> Self {
        Self::new(format!(
            "Cannot {action} {}: {cause}.",
            clip(path, MAX_QUOTE_BYTES)
        ))
    }
}

pub fn into_result(call: &ToolCall, answer: Answer) -> ToolResult {
    let (outcome, text, image) = match answer {
        Ok(Reply { text, image }) => (ToolOutcome::Ok, text, image),
        Err(Failure { outcome, text }) => (outcome, text, None),
    };
    // Some model servers end a string at a NUL.
    let text = clip(&text.replace('\0', "\u{fffd}"), MAX_TEXT_BYTES).into_owned();
    ToolResult {
        call_id: call.id.clone(),
        outcome: outcome.into(),
        text,
        images: image.into_iter().collect(),
    }
}
