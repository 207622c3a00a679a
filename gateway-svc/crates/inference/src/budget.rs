//! Warnings when a session's totals pass its profile's budget. They stop nothing.

use gateway_config::profile::Budget;
use gateway_domain::entry::Usage;

const NO_PRICES: &str =
    "The budget in dollars cannot warn, because this model has no cost; set its `prices`.";

/// What to say about the call that took the totals from `before` to `after`.
///
/// Only the call that crosses a limit warns of it, so each warning comes once.
pub fn warnings(budget: &Budget, before: Usage, after: Usage) -> Vec<String> {
    let mut warnings = Vec::new();

    let used = tokens(after);
    if let Some(limit) = budget.tokens
        && (tokens(before)..used).contains(&limit)
    {
        warnings.push(format!(
            "This session has used {used} tokens, over its budget of {limit}."
        ));
    }

    let cost = dollars(after);
    if let Some(limit) = budget.usd
        && (dollars(before)..cost).contains(&limit)
    {
        warnings.push(format!(
            "This session has cost ${cost:.2}, over its budget of ${limit:.2}."
        ));
    }

    let is_first_use = tokens(before) == 0 && used > 0;
    if budget.usd.is_some() && is_first_use && after.cost_micros == 0 {
        warnings.push(NO_PRICES.into());
    }
    warnings
}

fn tokens(usage: Usage) -> u64 {
    usage.input_tokens.saturating_add(usage.output_tokens)
}

fn dollars(usage: Usage) -> f64 {
    usage.cost_micros as f64 / 1e6
}
