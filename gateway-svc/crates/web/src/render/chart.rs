//! A bar for each hour, of the last day, or of the last week if anything is older than a day.

use maud::{Markup, html};
use outrigger_protocol::control::AuditTotal;

use gateway_support::clock::Millis;

const HOUR: Millis = 3_600_000;
/// In the drawing's own units, which are stretched to fit.
const HEIGHT: f64 = 100.0;
/// Anything at all must be told from nothing.
const LOWEST_BAR: f64 = 3.0;

pub struct Measure {
    pub title: &'static str,
    pub value: fn(&AuditTotal) -> u64,
    pub format: fn(u64) -> String,
}

pub fn bars(measure: &Measure, hours: &[AuditTotal], now: Millis) -> Markup {
    let age = |total: &AuditTotal| now / HOUR - total.hour_ms / HOUR;
    let (slots, start) = if hours.iter().all(|total| age(total) < 24) {
        (24, "24 h ago")
    } else {
        (168, "7 days ago")
    };
    let bars = hours
        .iter()
        .map(|total| (age(total), (measure.value)(total)));
    let bars: Vec<_> = bars
        .filter(|&(age, value)| value > 0 && (0..slots).contains(&age))
        .collect();
    let peak = bars.iter().map(|&(_, value)| value).max().unwrap_or(0);
    let summary = format!("peak {} an hour", (measure.format)(peak));
    html! {
        svg viewBox={ "0 0 " (slots) " " (HEIGHT) } preserveAspectRatio="none" role="img"
            aria-label={ (measure.title) " by the hour, " (summary) } {
            @for (age, value) in bars {
                @let height = (value as f64 / peak as f64 * HEIGHT).max(LOWEST_BAR).round();
                rect x={ (slots - 1 - age) ".1" } y=(HEIGHT - height) width="0.8" height=(height) {
                    title { ((measure.format)(value)) @if age == 0 { " this hour" } @else { ", " (age) " h ago" } }
                }
            }
        }
        .axis { span { (start) } @if peak > 0 { span { (summary) } } span { "now" } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_stand_at_their_hours_and_in_proportion() {
        let measure = Measure {
            title: "Egress",
            value: |total| total.bytes_out,
            format: |value| value.to_string(),
        };
        let hour = |hour, bytes_out| AuditTotal {
            hour_ms: hour * HOUR,
            bytes_out,
            ..Default::default()
        };
        let day = bars(&measure, &[hour(197, 50), hour(200, 200)], 200 * HOUR + 5).0;
        assert!(
            day.contains(r#"x="20.1" y="75""#) && day.contains(r#"x="23.1" y="0""#),
            "{day}"
        );
        assert!(
            bars(&measure, &[hour(100, 1)], 200 * HOUR)
                .0
                .contains(r#"x="67.1""#)
        );
    }
}
