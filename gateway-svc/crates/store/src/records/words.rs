//! The stored names of the domain's plain enums, for use in `#[serde(with = ..)]`.
//!
//! Every name is spelled out, so that renaming a variant leaves it as it is. A variant that is added
//! to the domain does not compile until it has a name here.

use gateway_domain::{
    entry::{Api, NoticeLevel, ReplyStop, ToolOutcome},
    placement::{MoveMode, MoveStep},
    session::{ApprovalDecision, LoopDirective, TurnOutcome},
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Api")]
pub enum ApiWord {
    #[serde(rename = "anthropic")]
    Anthropic,
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    #[serde(rename = "openai-chat")]
    OpenAiChat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReplyStop")]
pub enum StopWord {
    #[serde(rename = "end")]
    End,
    #[serde(rename = "tool_use")]
    ToolUse,
    #[serde(rename = "pause")]
    Pause,
    #[serde(rename = "length")]
    Length,
    #[serde(rename = "refusal")]
    Refusal,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ToolOutcome")]
pub enum ToolOutcomeWord {
    #[serde(rename = "ok")]
    Ok,
    #[serde(rename = "error")]
    Error,
    #[serde(rename = "cancelled")]
    Cancelled,
    #[serde(rename = "denied")]
    Denied,
    #[serde(rename = "unknown")]
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NoticeLevel")]
pub enum LevelWord {
    #[serde(rename = "info")]
    Info,
    #[serde(rename = "warning")]
    Warning,
    #[serde(rename = "error")]
    Error,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MoveMode")]
pub enum MoveModeWord {
    #[serde(rename = "orderly")]
    Orderly,
    #[serde(rename = "expiring")]
    Expiring,
    #[serde(rename = "forced")]
    Forced,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MoveStep")]
pub enum StepWord {
    #[serde(rename = "request")]
    Request,
    #[serde(rename = "provision")]
    Provision,
    #[serde(rename = "sync")]
    Sync,
    #[serde(rename = "start")]
    Start,
    #[serde(rename = "stop_admission")]
    StopAdmission,
    #[serde(rename = "drain")]
    Drain,
    #[serde(rename = "revoke")]
    Revoke,
    #[serde(rename = "flush")]
    Flush,
    #[serde(rename = "end_processes")]
    EndProcesses,
    #[serde(rename = "fence")]
    Fence,
    #[serde(rename = "reconcile")]
    Reconcile,
    #[serde(rename = "activate")]
    Activate,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TurnOutcome")]
pub enum OutcomeWord {
    #[serde(rename = "completed")]
    Completed,
    #[serde(rename = "cancelled")]
    Cancelled,
    #[serde(rename = "paused")]
    Paused,
    #[serde(rename = "failed")]
    Failed,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LoopDirective")]
pub enum NextWord {
    #[serde(rename = "step")]
    Step,
    #[serde(rename = "stop")]
    Stop,
    #[serde(rename = "drain")]
    Drain,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ApprovalDecision")]
pub enum DecisionWord {
    #[serde(rename = "approved")]
    Approved,
    #[serde(rename = "denied")]
    Denied,
    #[serde(rename = "withdrawn")]
    Withdrawn,
}
