//! `plan`: shows the user a checklist. It keeps no state: the transcript's last call is the plan.

use futures_util::FutureExt;
use outrigger_protocol::tool_display::{ToolDetail, ToolDisplay, ToolIcon};
use serde::Deserialize;

use super::{
    answer::{ToolAnswer, ToolError},
    entry::AgentTool,
    invocation::{ApprovalPolicy, ToolInvocation},
    spec::ToolParameter,
};

pub const TOOL: AgentTool = AgentTool {
    name: "plan",
    description: "Show the user a checklist for work of several steps. Send all of it again as \
        steps finish or change, beside your other calls. Skip it for a simple task.",
    required: &[
        ToolParameter::string("title", "The goal, in a few words."),
        ToolParameter::objects("steps", STEP, "In order."),
    ],
    optional: &[],
    run: |_, call| async { run(call) }.boxed(),
    is_read_only: true,
    suits_model: |_| true,
    approval: ApprovalPolicy::Allow,
    display: ToolDisplay {
        label: "Plan",
        icon: ToolIcon::Checklist,
        summary_argument: "title",
        detail: ToolDetail::Result,
    },
};

const STEP: &[ToolParameter] = &[
    ToolParameter::string("text", "One line."),
    ToolParameter::one_of(
        "status",
        &["pending", "in_progress", "completed"],
        "Keep one step in progress.",
    ),
];
const MAX_STEPS: usize = 50;
const MAX_STEP_CHARS: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanArguments {
    /// Only people read it, in the call's summary.
    #[serde(default, rename = "title")]
    _title: String,
    steps: Vec<PlanStep>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `text` and `status`")]
struct PlanStep {
    #[serde(alias = "step", alias = "content")]
    text: String,
    status: StepStatus,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StepStatus {
    Pending,
    InProgress,
    #[serde(alias = "done")]
    Completed,
}

impl PlanStep {
    fn row(&self) -> String {
        let mark = match self.status {
            StepStatus::Pending => ' ',
            StepStatus::InProgress => '>',
            StepStatus::Completed => 'x',
        };
        let words: Vec<_> = self.text.split_whitespace().collect();
        format!("[{mark}] {}", words.join(" "))
    }
}

fn run(call: &ToolInvocation<'_>) -> ToolAnswer {
    let PlanArguments { steps, .. } = call.arguments()?;
    let is_too_long = |step: &PlanStep| step.text.chars().count() > MAX_STEP_CHARS;
    if !(1..=MAX_STEPS).contains(&steps.len()) || steps.iter().any(is_too_long) {
        return Err(ToolError::new(format!(
            "`steps` must hold 1 to {MAX_STEPS} steps, each of at most {MAX_STEP_CHARS} characters."
        )));
    }
    let rows: Vec<_> = steps.iter().map(PlanStep::row).collect();
    Ok(rows.join("\n").into())
}
