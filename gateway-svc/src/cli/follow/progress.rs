//! Shows the phases that a session goes through, such as provisioning a box.

use gateway_ops::parse::{self, Phase};
use outrigger_protocol::control::Progress;

use crate::cli::{
    terminal::{TextStyle, screen},
    wording::format,
};

const MAX_NOTE_CHARS: usize = 640;

/// The present phase, and what has been said of earlier ones.
#[derive(Default)]
pub struct ProgressDisplay {
    current: Progress,
    has_seen_copying: bool,
}

impl ProgressDisplay {
    /// Takes the newest progress, and prints what should outlast the status line.
    pub fn update(&mut self, progress: &Progress) {
        let phase = parse::phase(progress);
        if self.deserves_note(progress) {
            let mut note = phase_label(progress).to_owned();
            if phase != Some(Phase::Setup) && !progress.detail.is_empty() {
                note += &format!(": {}", progress.detail);
            }
            screen::note(
                TextStyle::Dim,
                &gateway_text::one_line(&note, MAX_NOTE_CHARS),
            );
        }
        // In the set-up phase, the detail is the command's new output.
        if phase == Some(Phase::Setup) && !progress.detail.trim().is_empty() {
            screen::note(TextStyle::Dim, &format::indent("    ", &progress.detail));
        }

        if phase == Some(Phase::Copying) {
            self.has_seen_copying = true;
        }
        self.current.clone_from(progress);
    }

    fn deserves_note(&self, progress: &Progress) -> bool {
        if progress.phase.is_empty() {
            return false;
        }
        let is_new_phase = progress.phase != self.current.phase;
        match parse::phase(progress) {
            // Each detail of these phases tells the user something new.
            Some(Phase::Queued | Phase::Compacting | Phase::Retrying | Phase::Worker) => {
                is_new_phase || progress.detail != self.current.detail
            }
            // The note is the heading of the set-up's output.
            Some(Phase::Setup) => is_new_phase,
            // The copy runs beside other phases, so each of its reports can look like a new phase.
            Some(Phase::Copying) if self.has_seen_copying => false,
            _ => is_new_phase && !screen::has_status_line(),
        }
    }

    /// The status line's text. `None` when no phase is under way.
    pub fn status(&self) -> Option<String> {
        let progress = &self.current;
        if progress.phase.is_empty() {
            return None;
        }
        let label = phase_label(progress);
        let amount = bytes_done(progress);
        let detail = match parse::phase(progress) {
            Some(Phase::Setup) => "",
            _ => &progress.detail,
        };
        Some(format!("{label} {amount} {detail}"))
    }
}

fn bytes_done(progress: &Progress) -> String {
    let done = gateway_text::bytes(progress.done);
    if progress.total > 0 {
        format!("{done} of {}", gateway_text::bytes(progress.total))
    } else if progress.done > 0 {
        done
    } else {
        String::new()
    }
}

/// A phase from a later version of the Gateway is shown as its word.
fn phase_label(progress: &Progress) -> &str {
    let Some(phase) = parse::phase(progress) else {
        return &progress.phase;
    };
    match phase {
        Phase::Copying => "Copying the folder",
        Phase::Queued => "Waiting in line for a box",
        Phase::Provisioning => "Making a box",
        Phase::Bootstrapping => "Installing the worker",
        Phase::Syncing => "Sending the workspace",
        Phase::Setup => "Running the set-up",
        Phase::Starting => "Starting the worker",
        Phase::Draining => "Waiting for the running step",
        Phase::Reconciling => "Collecting the workspace",
        Phase::Checkpoint => "Saving the work",
        Phase::Compacting => "Summarising the conversation",
        Phase::Retrying => "Trying again",
        Phase::Worker => "Worker",
    }
}
