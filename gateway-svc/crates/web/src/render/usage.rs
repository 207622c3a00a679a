//! Totals, charts and the audit trail: of the whole Gateway, one box or one session.

use std::collections::HashMap;

use gateway_support::clock;
use maud::{Markup, html};
use outrigger_protocol::control::{AuditRow, ListAuditResponse, Usage};

use super::{
    chart::{self, ChartMeasure},
    format,
    widgets::{TimeStyle, empty_state, time},
};
use crate::page_route::{AuditCursor, NEWEST, PageRoute};

pub const AUDIT_PAGE_ROWS: u32 = 50;

const MEASURES: [ChartMeasure; 3] = [
    ChartMeasure {
        title: "Tokens",
        value: |total| tokens(total.usage),
        format: format::count,
    },
    ChartMeasure {
        title: "Cost",
        value: |total| cost_micros(total.usage),
        format: format::dollars,
    },
    ChartMeasure {
        title: "Egress",
        value: |total| total.bytes_out,
        format: format::bytes,
    },
];

/// One page of the audit trail, with the totals of all pages.
pub struct AuditPage {
    pub audit: ListAuditResponse,
    pub cursor: AuditCursor,
    /// The names of its rows' sessions, by id. A deleted session is not here.
    pub session_names: HashMap<String, String>,
}

/// `route_at` gives the address of this same report, with its audit trail at another cursor.
pub fn report(page: &AuditPage, route_at: impl Fn(AuditCursor) -> PageRoute) -> Markup {
    let rows = &page.audit.rows;
    let may_have_older = rows.len() == AUDIT_PAGE_ROWS as usize;
    let oldest_shown = rows.last().map_or(NEWEST, |row| row.id);
    html! {
        h2 { "Usage" }
        #charts { @for measure in &MEASURES { (chart_card(measure, &page.audit)) } }
        h2 { "Audit trail" }
        #audit.card {
            @if rows.is_empty() {
                (empty_state(
                    "Nothing yet",
                    "Every model call, search, transfer and outside connection is recorded here.",
                ))
            } @else {
                .table tabindex="0" { (audit_table(page)) }
            }
        }
        .buttons {
            @if page.cursor != NEWEST { a.button href=(route_at(NEWEST)) { "Newest" } }
            @if may_have_older { a.button href=(route_at(oldest_shown)) { "Older" } }
        }
    }
}

fn chart_card(measure: &ChartMeasure, audit: &ListAuditResponse) -> Markup {
    let total = audit.totals.iter().map(measure.value).sum();
    html! {
        figure.card.chart {
            figcaption { span.hint { (measure.title) } strong { ((measure.format)(total)) } }
            (chart::hourly(measure, &audit.hours, clock::now()))
        }
    }
}

fn audit_table(page: &AuditPage) -> Markup {
    let rows = &page.audit.rows;
    let has_any_box = rows.iter().any(|row| !row.environment_id.is_empty());
    html! {
        table.grid {
            thead { tr {
                @for title in ["Time", "Kind", "Subject", "Outcome"] { th { (title) } }
                @for title in ["Out", "In", "Tokens", "Cost"] { th.figure { (title) } }
                th { "Session" }
                @if has_any_box { th { "Box" } }
            } }
            tbody { @for row in rows { (audit_row(row, page.session_names.get(&row.session_id))) } }
        }
    }
}

fn audit_row(row: &AuditRow, session_name: Option<&String>) -> Markup {
    let box_id = &row.environment_id;
    html! {
        tr id={ "audit-" (row.id) } {
            td { (time(row.at_ms, TimeStyle::Clock)) }
            td { span.tag { (row.kind) } }
            td.wraps { (row.subject) }
            td.wraps.problem[row.outcome != "ok"] { (row.outcome) }
            (figure_cell(row.bytes_out, format::bytes))
            (figure_cell(row.bytes_in, format::bytes))
            (figure_cell(tokens(row.usage), format::count))
            (figure_cell(cost_micros(row.usage), format::dollars))
            td.clipped {
                @if let Some(name) = session_name { a href=(PageRoute::chat(name)) { (name) } }
            }
            @if !box_id.is_empty() {
                td {
                    a href=(PageRoute::environment(box_id)) { code { (format::short_id(box_id)) } }
                }
            }
        }
    }
}

/// The cell is left empty for 0.
fn figure_cell(value: u64, format: fn(u64) -> String) -> Markup {
    html! { td.figure { @if value > 0 { (format(value)) } } }
}

fn tokens(usage: Option<Usage>) -> u64 {
    usage.map_or(0, |usage| usage.input_tokens + usage.output_tokens)
}

fn cost_micros(usage: Option<Usage>) -> u64 {
    usage.map_or(0, |usage| usage.cost_micros)
}
