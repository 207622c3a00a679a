//! How a tool's calls are shown to people.
//!
//! Each entry of the agent's and the Gateway's tool registries holds a [`ToolDisplay`], so code
//! that shows a call needs to know no tool by name. The type is here because this is the one crate
//! below both registries and all of their readers.

use std::borrow::Cow;

/// The arguments that usually say most about a call, best first.
const USUAL_SUMMARY_ARGUMENTS: [&str; 8] = [
    "command", "pattern", "query", "path", "url", "prompt", "title", "action",
];

/// Finds the display hint of the tool with this name. A crate below the registries is given one.
pub type ToolDisplayLookup = fn(&str) -> Option<ToolDisplay>;

/// The display hint of one tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolDisplay {
    /// Shown in place of the tool's name, as in "Run" for `exec`.
    pub label: &'static str,
    /// Shown before the label.
    pub icon: ToolIcon,
    /// The argument whose value sums up a call in one line.
    pub summary_argument: &'static str,
    /// What an opened call shows.
    pub detail: ToolDetail,
}

/// The picture beside a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolIcon {
    /// For commands.
    Terminal,
    /// For reading files.
    File,
    /// For changing files.
    Pencil,
    /// For searching the workspace.
    Search,
    /// For the web.
    Globe,
    /// For git branches.
    Branch,
    /// For work on another box.
    Box,
    /// For plans.
    Checklist,
    /// For the tools of MCP servers.
    Plug,
    /// For helpers.
    Helper,
}

/// How a call's arguments are shown. A call that lacks the arguments named here is shown as
/// [`ToolDetail::Arguments`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolDetail {
    /// All of the arguments, as JSON.
    Arguments,
    /// `command`, as a shell script that starts in `workdir`.
    ShellCommand,
    /// `content`, as a new file at `path`.
    WholeFile,
    /// The diff from `old` to `new` in `path`. It takes the place of a successful result's text.
    Replacement,
    /// `input`, as a patch of several files.
    Patch,
    /// None of them, since the result says it all. That is shown whole, and without a click.
    Result,
    /// All of the arguments, of a tool that a server defines. They sum it up if no usual one does.
    External,
    /// None of them, since the helper's own entries start with its prompt.
    Helper,
}

impl ToolDetail {
    /// Sums up a call by the text of its summary argument.
    pub fn summarize(self, text: &str) -> Cow<'_, str> {
        if self != Self::Patch {
            return text.into();
        }
        let headers = text.lines().filter_map(|line| line.strip_prefix("*** "));
        let paths = headers.filter_map(|header| Some(header.split_once(" File:")?.1.trim()));
        Vec::from_iter(paths).join(", ").into()
    }
}

/// The arguments to try for a call's one-line summary, best first.
///
/// A model may name a tool that does not exist or send the wrong arguments, so the usual ones
/// follow the tool's own.
pub fn summary_arguments(display: Option<ToolDisplay>) -> impl Iterator<Item = &'static str> {
    let preferred = display.map(|display| display.summary_argument);
    preferred.into_iter().chain(USUAL_SUMMARY_ARGUMENTS)
}
