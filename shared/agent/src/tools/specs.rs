//! What the model is told of each tool. The schemas use only the keywords that every provider takes.

use serde_json::{Map, Value, json};

/// In the order in which they are offered.
pub const TOOL_NAMES: &[&str] = &["exec", "process", "read", "write", "edit", "grep", "glob"];

#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
}

/// A name, a JSON type and a description.
type Field = (&'static str, &'static str, &'static str);

const PATH: Field = ("path", "string", "Relative to the working directory.");
const INCLUDE_IGNORED: Field = (
    "include_ignored",
    "boolean",
    "Also cover what .gitignore leaves out.",
);

pub fn tool_specs() -> Vec<ToolSpec> {
    let exec = spec(
        "exec",
        "Run a shell command (bash if installed, otherwise sh) and get its output, with the exit code if it is not 0. \
         Each call starts afresh in the working directory, with no terminal and no input. Long output keeps its start \
         and end, and the rest is saved for read and grep.",
        &[("command", "string", "The command line or script.")],
        &[
            (
                "timeout_secs",
                "integer",
                "Kill it after this long. Default 300, or never in the background.",
            ),
            (
                "background",
                "boolean",
                "Return an id for the process tool at once. For servers and long jobs.",
            ),
        ],
    );
    let mut process = spec(
        "process",
        "Work with background commands: list them, get the output that is new since you last asked, send input, or \
         kill one with all that it started. To wait, use wait_secs or until instead of asking repeatedly.",
        &[("action", "string", "What to do.")],
        &[
            (
                "id",
                "string",
                "From exec. May be left out when there is only one.",
            ),
            (
                "text",
                "string",
                "For input: sent exactly, so end a line with a newline.",
            ),
            (
                "close",
                "boolean",
                "For input: then close the command's input.",
            ),
            (
                "wait_secs",
                "integer",
                "First wait up to this long for the command to end. Default 0, or 30 with until.",
            ),
            (
                "until",
                "string",
                "Stop waiting as soon as the new output contains this text.",
            ),
        ],
    );
    process.schema["properties"]["action"]["enum"] = json!(["list", "output", "input", "kill"]);
    let read = spec(
        "read",
        "Read a text file, with each line after its number and a tab; view a PNG, JPEG, GIF or WebP image; or list a \
         folder.",
        &[PATH],
        &[
            ("offset", "integer", "The first line, counting from 1."),
            (
                "limit",
                "integer",
                "How many lines. Default 2000. With 1, more of a very long line is shown.",
            ),
        ],
    );
    let write = spec(
        "write",
        "Create a file or replace all of it, making its folders if needed. To change part of a file, use edit.",
        &[PATH, ("content", "string", "The whole content.")],
        &[],
    );
    let edit = spec(
        "edit",
        "Replace text in a file. Everything else, line endings included, stays as it is.",
        &[
            PATH,
            (
                "old",
                "string",
                "The exact text, with its indentation and without line numbers. It must be there once.",
            ),
            ("new", "string", "What takes its place."),
        ],
        &[("replace_all", "boolean", "Replace every match.")],
    );
    let grep = spec(
        "grep",
        "Search file contents. Gives each file's path, then its matching lines with their numbers. Skips binary files \
         and what .gitignore leaves out.",
        &[(
            "pattern",
            "string",
            "A regular expression, as ripgrep takes it.",
        )],
        &[
            (
                "path",
                "string",
                "A file or folder. Default: the working directory.",
            ),
            (
                "glob",
                "string",
                "Only files that match, as in *.{c,h} or src/**/*.rs. A leading ! inverts it.",
            ),
            ("ignore_case", "boolean", "Match either case."),
            ("literal", "boolean", "Take the pattern as plain text."),
            (
                "multiline",
                "boolean",
                "Let the pattern match across lines.",
            ),
            (
                "context",
                "integer",
                "Lines to show before and after each match.",
            ),
            ("files_only", "boolean", "Give only the paths."),
            INCLUDE_IGNORED,
            ("limit", "integer", "The most matches to give. Default 200."),
        ],
    );
    let glob = spec(
        "glob",
        "Find files by name, in sorted order. Skips what .gitignore leaves out.",
        &[(
            "pattern",
            "string",
            "As in src/**/*.{ts,tsx}. One without a slash matches names at any depth.",
        )],
        &[
            (
                "path",
                "string",
                "The folder to search. Default: the working directory.",
            ),
            INCLUDE_IGNORED,
        ],
    );
    vec![exec, process, read, write, edit, grep, glob]
}

fn spec(
    name: &'static str,
    description: &'static str,
    required: &[Field],
    optional: &[Field],
) -> ToolSpec {
    let property = |&(name, kind, description): &Field| {
        (
            name.into(),
            json!({"type": kind, "description": description}),
        )
    };
    let properties: Map<String, Value> = required.iter().chain(optional).map(property).collect();
    let required: Vec<_> = required.iter().map(|field| field.0).collect();
    ToolSpec {
        name,
        description,
        schema: json!({"type": "object", "properties": properties, "required": required}),
    }
}
