//! A folder's own instructions, which the model gets with its first result from that folder.
//!
//! The loop sends them with every such result. Only the session knows what the model's context
//! holds, since that outlasts a loop and is emptied by a summary.

use super::Draft;

/// The most folders that are remembered. One that is forgotten is told again.
const MAX_REMEMBERED: usize = 64;

/// The `AGENTS.md` or `CLAUDE.md` of a folder that a tool call worked in.
#[derive(Clone, Debug, PartialEq)]
pub struct FolderInstructions {
    /// Relative to the workspace's root.
    pub folder: String,
    /// The file's text, under a heading.
    pub text: String,
}

impl Draft {
    /// Adds to a result's text the instructions that the model lacks.
    pub(super) fn add_new_instructions(
        &mut self,
        text: &mut String,
        found: Vec<FolderInstructions>,
    ) {
        let told = &mut self.state.instructions_told;
        for instructions in found {
            if !told.contains(&instructions.folder) {
                text.push('\n');
                text.push_str(&instructions.text);
                told.push(instructions.folder);
            }
        }
        let excess = told.len().saturating_sub(MAX_REMEMBERED);
        told.drain(..excess);
    }
}
