//! The scripts that wrap a command, and how a command is named in lists.
//!
//! Each script waits for one line of input before it runs the command. That line is sent once the
//! shell is marked, so nothing that the command starts can miss the mark.

use crate::text::clip;

/// Leaves standard input open, so that the `process` tool can write to it.
pub const BACKGROUND: &str = r#"read -r _command || exit; _command=$1; shift; eval "$_command""#;
/// Takes standard input from `/dev/null`. Some programs search their input in place of the folder
/// when it is a pipe, even a closed one.
pub const FOREGROUND: &str =
    r#"read -r _command || exit; _command=$1; shift; exec </dev/null; eval "$_command""#;

/// Enough of a command to recognise it.
const MAX_LABEL_BYTES: usize = 200;

/// The command, if these are the arguments of a shell that runs one of the scripts.
pub fn wrapped_command<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    match arguments {
        [.., "-c", BACKGROUND | FOREGROUND, _shell_name, command] => Some(command),
        _ => None,
    }
}

/// A command, shortened for lists.
pub fn label(command: &str) -> String {
    clip(command.trim(), MAX_LABEL_BYTES).into_owned()
}
