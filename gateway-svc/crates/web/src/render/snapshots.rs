//! The kept results of set-up commands, on the page of all boxes.

use gateway_text::{bytes, one_line};
use maud::{Markup, html};
use outrigger_protocol::control::SetUpSnapshot;

use super::{
    format::{folder, sentence},
    widgets::{ButtonStyle, TimeStyle, badge, button, time},
};
use crate::action::UiAction;

const COLUMNS: [&str; 6] = ["Project", "Profile", "Set-up", "State", "Size", "Used"];
const MAX_COMMAND_CHARS: usize = 60;

/// Nothing if there are none.
pub fn section(snapshots: &[SetUpSnapshot]) -> Markup {
    html! {
        @if !snapshots.is_empty() {
            h2 { "Snapshots" span.hint { "New boxes start from these, and run no set-up" } }
            #snapshots.card { table.grid.stacks {
                thead { tr {
                    @for title in COLUMNS { th { (title) } }
                    th { span.unseen { "Actions" } }
                } }
                @for snapshot in snapshots {
                    tbody id={ "snapshot-" (snapshot.id) } {
                        (row(snapshot))
                        @if !snapshot.error.is_empty() {
                            tr { td.problem colspan="7" { (sentence(&snapshot.error)) } }
                        }
                    }
                }
            } }
        }
    }
}

fn row(snapshot: &SetUpSnapshot) -> Markup {
    let drop = UiAction::DropSnapshot {
        snapshot: snapshot.id.clone(),
    };
    html! {
        tr {
            td.clipped data-label="Project" title=(snapshot.project) { (folder(&snapshot.project)) }
            td data-label="Profile" { (snapshot.profile) }
            td.clipped data-label="Set-up" title=(snapshot.command) {
                code { (one_line(&snapshot.command, MAX_COMMAND_CHARS)) }
            }
            td data-label="State" { (badge(&snapshot.state)) }
            td data-label="Size" { (bytes(snapshot.bytes)) }
            td data-label="Used" { (time(snapshot.used_at_ms, TimeStyle::Ago)) }
            td.figure { (button(ButtonStyle::Small, &drop, "Drop")) }
        }
    }
}
