//! A chart with a bar for each hour: of the last day, or of the last week if anything is older.

use gateway_support::clock::Millis;
use maud::{Markup, html};
use outrigger_protocol::control::AuditTotal;

const HOUR: Millis = 3_600_000;
/// In the drawing's own units, which are stretched to fit. Each hour is one unit wide.
const CHART_HEIGHT: f64 = 100.0;
/// Keeps the smallest value visible, so that it can be told from none.
const MIN_BAR_HEIGHT: f64 = 3.0;

const LAST_DAY: TimeAxis = TimeAxis {
    hours: 24,
    start_label: "24 h ago",
};
const LAST_WEEK: TimeAxis = TimeAxis {
    hours: 168,
    start_label: "7 days ago",
};

/// One quantity to chart.
pub struct ChartMeasure {
    pub title: &'static str,
    pub value: fn(&AuditTotal) -> u64,
    pub format: fn(u64) -> String,
}

struct TimeAxis {
    hours: i64,
    start_label: &'static str,
}

struct HourBar {
    hours_ago: i64,
    value: u64,
}

pub fn hourly(measure: &ChartMeasure, hours: &[AuditTotal], now: Millis) -> Markup {
    let mut bars: Vec<_> = hours
        .iter()
        .map(|total| HourBar {
            hours_ago: now / HOUR - total.hour_ms / HOUR,
            value: (measure.value)(total),
        })
        .collect();
    let fits_in_a_day = bars.iter().all(|bar| bar.hours_ago < LAST_DAY.hours);
    let axis = if fits_in_a_day { LAST_DAY } else { LAST_WEEK };
    bars.retain(|bar| bar.value > 0 && (0..axis.hours).contains(&bar.hours_ago));

    let peak = bars.iter().map(|bar| bar.value).max().unwrap_or(0);
    let summary = format!("peak {} an hour", (measure.format)(peak));
    html! {
        svg viewBox={ "0 0 " (axis.hours) " " (CHART_HEIGHT) } preserveAspectRatio="none" role="img"
            aria-label={ (measure.title) " by the hour, " (summary) } {
            @for bar in &bars { (draw_bar(measure, &axis, bar, peak)) }
        }
        .axis { span { (axis.start_label) } @if peak > 0 { span { (summary) } } span { "now" } }
    }
}

fn draw_bar(measure: &ChartMeasure, axis: &TimeAxis, bar: &HourBar, peak: u64) -> Markup {
    let column = axis.hours - 1 - bar.hours_ago;
    let share = bar.value as f64 / peak as f64;
    let height = (share * CHART_HEIGHT).max(MIN_BAR_HEIGHT).round();
    html! {
        rect x={ (column) ".1" } y=(CHART_HEIGHT - height) width="0.8" height=(height) {
            title {
                ((measure.format)(bar.value))
                @if bar.hours_ago == 0 { " this hour" } @else { ", " (bar.hours_ago) " h ago" }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EGRESS: ChartMeasure = ChartMeasure {
        title: "Egress",
        value: |total| total.bytes_out,
        format: |value| value.to_string(),
    };

    fn egress_at(hour: i64, bytes_out: u64) -> AuditTotal {
        AuditTotal {
            hour_ms: hour * HOUR,
            bytes_out,
            ..AuditTotal::default()
        }
    }

    #[test]
    fn bars_stand_at_their_hours_and_in_proportion() {
        let totals = [egress_at(197, 50), egress_at(200, 200)];
        let day = hourly(&EGRESS, &totals, 200 * HOUR + 5).0;
        assert!(day.contains(r#"x="20.1" y="75""#), "{day}");
        assert!(day.contains(r#"x="23.1" y="0""#), "{day}");

        let week = hourly(&EGRESS, &[egress_at(100, 1)], 200 * HOUR).0;
        assert!(week.contains(r#"x="67.1""#), "{week}");
    }
}
