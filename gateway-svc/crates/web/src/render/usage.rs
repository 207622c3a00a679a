//! Totals, charts and the audit trail, of the Gateway, one box or one session.

use std::collections::HashMap;

use maud::{Markup, html};
use outrigger_protocol::control::{AuditTotal, ListAuditResponse, Usage};

use super::{
    chart::{self, Measure},
    empty, format, time,
};
use crate::route::{Before, Route};
use gateway_support::clock;

pub const AUDIT_ROWS: u32 = 50;

const MEASURES: [Measure; 3] = [
    Measure {
        title: "Tokens",
        value: |total| tokens(total.usage),
        format: format::count,
    },
    Measure {
        title: "Cost",
        value: |total| total.usage.unwrap_or_default().cost_micros,
        format: format::dollars,
    },
    Measure {
        title: "Egress",
        value: |total| total.bytes_out,
        format: format::bytes,
    },
];

/// One page of the audit trail, with the totals.
pub struct Trail {
    pub audit: ListAuditResponse,
    pub before: Before,
    /// The names of its rows' sessions, by id. A deleted session has none.
    pub names: HashMap<String, Option<String>>,
}

/// `page` gives the address of this report with its trail starting elsewhere.
pub fn report(trail: &Trail, page: impl Fn(Before) -> Route) -> Markup {
    let audit = &trail.audit;
    let older = audit
        .rows
        .last()
        .filter(|_| audit.rows.len() == AUDIT_ROWS as usize);
    html! {
        h2 { "Usage" }
        #charts { @for measure in &MEASURES { (card(measure, &audit.totals, &audit.hours)) } }
        h2 { "Audit trail" }
        #audit.card {
            @if audit.rows.is_empty() {
                (empty("Nothing yet", "Every model call, search, transfer and outside connection is recorded here."))
            } @else { .table tabindex="0" { (table(trail)) } }
        }
        .buttons {
            @if trail.before > 0 { a.button href=(page(0)) { "Newest" } }
            @if let Some(last) = older { a.button href=(page(last.id)) { "Older" } }
        }
    }
}

fn card(measure: &Measure, totals: &[AuditTotal], hours: &[AuditTotal]) -> Markup {
    html! {
        figure.card.chart {
            figcaption {
                span.hint { (measure.title) }
                strong { ((measure.format)(totals.iter().map(measure.value).sum())) }
            }
            (chart::bars(measure, hours, clock::now()))
        }
    }
}

fn table(trail: &Trail) -> Markup {
    let boxes = trail
        .audit
        .rows
        .iter()
        .any(|row| !row.environment_id.is_empty());
    let unless_zero = |value: u64, format: fn(u64) -> String| html! { td.figure { @if value > 0 { (format(value)) } } };
    html! {
        table.grid {
            thead { tr {
                @for title in ["Time", "Kind", "Subject", "Outcome"] { th { (title) } }
                @for title in ["Out", "In", "Tokens", "Cost"] { th.figure { (title) } }
                th { "Session" }
                @if boxes { th { "Box" } }
            } }
            tbody {
                @for row in &trail.audit.rows {
                    tr id={ "audit-" (row.id) } {
                        td { (time(row.at_ms, "clock")) }
                        td { span.tag { (row.kind) } }
                        td.wraps { (row.subject) }
                        td.wraps.problem[row.outcome != "ok"] { (row.outcome) }
                        (unless_zero(row.bytes_out, format::bytes))
                        (unless_zero(row.bytes_in, format::bytes))
                        (unless_zero(tokens(row.usage), format::count))
                        (unless_zero(row.usage.unwrap_or_default().cost_micros, format::dollars))
                        td.clipped {
                            @if let Some(Some(name)) = trail.names.get(&row.session_id) {
                                a href=(Route::chat(name)) { (name) }
                            }
                        }
                        @if !row.environment_id.is_empty() {
                            @let id = &row.environment_id;
                            td { a href=(Route::Environment(id.clone(), 0)) { code { (format::short(id)) } } }
                        }
                    }
                }
            }
        }
    }
}

fn tokens(usage: Option<Usage>) -> u64 {
    usage.map_or(0, |usage| usage.input_tokens + usage.output_tokens)
}
