//! Warnings when a session's totals pass its profile's budget. They stop nothing.

use gateway_config::profile::Budget;
use gateway_domain::entry::Usage;

/// What to say about the call that took the totals from `before` to `after`. Each warning comes once.
pub fn warnings(budget: &Budget, before: Usage, after: Usage) -> Vec<String> {
    let tokens = |usage: Usage| usage.input_tokens.saturating_add(usage.output_tokens);
    let dollars = |usage: Usage| usage.cost_micros as f64 / 1e6;
    let mut warnings = Vec::new();
    if let Some(limit) = budget
        .tokens
        .filter(|&limit| tokens(before) <= limit && limit < tokens(after))
    {
        warnings.push(format!(
            "This session has used {} tokens, over its budget of {limit}.",
            tokens(after)
        ));
    }
    if let Some(limit) = budget
        .usd
        .filter(|&limit| dollars(before) <= limit && limit < dollars(after))
    {
        warnings.push(format!(
            "This session has cost ${:.2}, over its budget of ${limit:.2}.",
            dollars(after)
        ));
    }
    if budget.usd.is_some() && tokens(before) == 0 && tokens(after) > 0 && after.cost_micros == 0 {
        warnings.push(
            "The budget in dollars cannot warn, because this model has no cost; set its `prices`."
                .into(),
        );
    }
    warnings
}
