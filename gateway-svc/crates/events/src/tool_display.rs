//! Which argument sums up a tool call.

/// Finds the argument that sums up a call of the tool with this name.
pub type ToolDisplayLookup = fn(&str) -> Option<&'static str>;

/// The arguments to try for a call's one-line summary, best first.
pub(crate) fn summary_arguments(
    preferred: Option<&'static str>,
) -> impl Iterator<Item = &'static str> {
    let usual = [
        "command", "pattern", "query", "path", "prompt", "title", "action",
    ];
    preferred.into_iter().chain(usual)
}
