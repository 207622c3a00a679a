//! Tool results from a loop, checked before they go into the transcript.

use gateway_domain::{
    Refused,
    entry::{EntryId, ToolOutcome},
    placement::Caller,
    session::{FolderInstructions, ReportedResult},
};
use outrigger_protocol::worker::{self, StreamKind, append};

use super::{images_of_result, invalid};
use crate::{Error, Session};

/// Far above what our tools return, and the most text that a box can put into one entry.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_APPENDS: usize = 1024;
/// The paths of folders with instructions go into the session's state, which must stay small.
const MAX_FOLDERS: usize = 16;
const MAX_FOLDER_BYTES: usize = 256;

impl Session {
    /// Stores a batch of tool results, and answers with the new leaf. Safe to repeat.
    pub async fn commit_results(
        &self,
        caller: Caller,
        request: worker::CommitTranscriptRequest,
    ) -> Result<worker::CommitTranscriptResponse, Error> {
        let scope = self.scope(request.scope.as_ref(), StreamKind::Transcript)?;
        let base_leaf = EntryId::new(request.base_leaf);
        let appends = appends(request.appends).await?;

        let leaf = self
            .change("transcript.commit", |draft| {
                draft.append_results(caller, &scope, base_leaf, appends)
            })
            .await?;
        Ok(worker::CommitTranscriptResponse { leaf: leaf.get() })
    }
}

/// Checks a batch from a loop. It may hold only tool results, each of a bounded size.
pub async fn appends(appends: Vec<worker::Append>) -> Result<Vec<ReportedResult>, Refused> {
    if appends.len() > MAX_APPENDS {
        return Err(invalid(format!(
            "a batch holds at most {MAX_APPENDS} appends"
        )));
    }
    let mut results = Vec::new();
    for append in appends {
        results.push(check_append(append).await?);
    }
    Ok(results)
}

async fn check_append(append: worker::Append) -> Result<ReportedResult, Refused> {
    let result = match append.append {
        Some(append::Append::ToolResult(result)) => result,
        Some(append::Append::Note(_)) => return Err(invalid("only the Gateway writes notes")),
        None => return Err(invalid("an append has no kind that a worker may send")),
    };

    let outcome = check_outcome(result.outcome())?;
    let instruction_bytes: usize = result
        .instructions
        .iter()
        .map(|found| found.text.len())
        .sum();
    if result.text.len() + instruction_bytes > MAX_TEXT_BYTES {
        return Err(invalid(format!(
            "an append holds at most {MAX_TEXT_BYTES} bytes of text"
        )));
    }

    let mut text = result.text;
    let images = images_of_result(result.images, &mut text).await?;
    Ok(ReportedResult {
        call_id: result.call_id,
        outcome,
        text,
        images,
        instructions: check_instructions(result.instructions)?,
    })
}

fn check_instructions(
    found: Vec<worker::FolderInstructions>,
) -> Result<Vec<FolderInstructions>, Refused> {
    let has_long_folder = found.iter().any(|one| one.folder.len() > MAX_FOLDER_BYTES);
    if found.len() > MAX_FOLDERS || has_long_folder {
        return Err(invalid(format!(
            "a result has the instructions of at most {MAX_FOLDERS} folders, whose paths have at \
             most {MAX_FOLDER_BYTES} bytes"
        )));
    }
    let found = found.into_iter();
    Ok(found
        .map(|worker::FolderInstructions { folder, text }| FolderInstructions { folder, text })
        .collect())
}

fn check_outcome(outcome: worker::ToolOutcome) -> Result<ToolOutcome, Refused> {
    match outcome {
        worker::ToolOutcome::Unspecified => Err(invalid("a tool result has no outcome")),
        worker::ToolOutcome::Ok => Ok(ToolOutcome::Ok),
        worker::ToolOutcome::Error => Ok(ToolOutcome::Error),
        worker::ToolOutcome::Cancelled => Ok(ToolOutcome::Cancelled),
        worker::ToolOutcome::Denied => Ok(ToolOutcome::Denied),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_loop_cannot_append_a_note() {
        let note = worker::Append {
            append: Some(append::Append::Note("The user says to go on.".into())),
        };
        assert_eq!(
            appends(vec![note]).await,
            Err(invalid("only the Gateway writes notes"))
        );
    }
}
