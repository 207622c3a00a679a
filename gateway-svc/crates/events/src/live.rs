//! What is going on in a session right now: the part of a snapshot that the database does not hold.

use gateway_domain::session::{RunScope, SessionState};
use outrigger_protocol::control::{self, Progress, Reply, Snapshot, ToolOutput};

/// A snapshot shows this much of the end of a running tool's output.
const OUTPUT_TAIL_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct LiveState {
    pub session: control::Session,
    /// The model call whose deltas are wanted.
    pub model_call: Option<RunScope>,
    /// What that call has said so far.
    pub partial_reply: Reply,
    pub progress: Option<Progress>,
    /// The ids of the tool calls that have no stored result.
    open_calls: Vec<String>,
    /// Those of them that are running, each with the end of its output.
    running_tools: Vec<ToolOutput>,
}

impl LiveState {
    /// Takes from a committed state which calls may still send events.
    pub fn follow(&mut self, state: &SessionState) {
        self.model_call = state.calling();
        let open_calls = state.turn.iter().flat_map(|turn| &turn.open);
        self.open_calls = open_calls.map(|call| call.id.clone()).collect();
        self.running_tools
            .retain(|tool| self.open_calls.contains(&tool.call_id));
    }

    /// Adds to a running tool's output. Returns false, and adds nothing, if its call is not open.
    pub fn add_tool_output(&mut self, output: &ToolOutput) -> bool {
        if !self.open_calls.contains(&output.call_id) {
            return false;
        }

        let index = self.running_index(&output.call_id).unwrap_or_else(|| {
            self.running_tools.push(ToolOutput {
                call_id: output.call_id.clone(),
                text: String::new(),
            });
            self.running_tools.len() - 1
        });

        let text = &mut self.running_tools[index].text;
        text.push_str(&output.text);
        let excess = text.len().saturating_sub(OUTPUT_TAIL_BYTES);
        text.drain(..text.ceil_char_boundary(excess));
        true
    }

    /// Forgets a running tool. Returns whether it was running.
    pub fn end_tool(&mut self, call_id: &str) -> bool {
        let Some(index) = self.running_index(call_id) else {
            return false;
        };
        self.running_tools.remove(index);
        true
    }

    /// A snapshot that lacks only the stored entries.
    pub fn snapshot(&self) -> Snapshot {
        let partial = if self.partial_reply == Reply::default() {
            None
        } else {
            Some(self.partial_reply.clone())
        };
        Snapshot {
            session: Some(self.session.clone()),
            entries: Vec::new(),
            partial,
            running: self.running_tools.clone(),
            progress: self.progress.clone(),
        }
    }

    fn running_index(&self, call_id: &str) -> Option<usize> {
        self.running_tools
            .iter()
            .position(|tool| tool.call_id == call_id)
    }
}
