//! The scripts that wrap a command, and how a command is named in lists.
//!
//! Each script waits for one line of input, and runs it before the command. That line is sent once
//! the shell is marked and limited, so nothing that the command starts can miss either.

use crate::text::clip;

/// Leaves standard input open, so that the `process` tool can write to it.
pub const BACKGROUND: &str =
    r#"read -r _command || exit; eval "$_command"; _command=$1; shift; eval "$_command""#;
/// Takes standard input from `/dev/null`. Some programs search their input in place of the folder
/// when it is a pipe, even a closed one.
pub const FOREGROUND: &str = r#"read -r _command || exit; eval "$_command"; _command=$1; shift; exec </dev/null; eval "$_command""#;
/// How both scripts begin, in earlier versions too.
const OPENING: &str = "read -r _command || exit;";

/// The line that lets a shell go on.
pub const GO: &str = "\n";
/// The same in a sandbox, where the kernel must kill a command before anything else when memory
/// runs out. The worker cannot set that itself, because a shell is hidden from it just as it starts.
pub const GO_IN_SANDBOX: &str = "echo 1000 2>&- >/proc/self/oom_score_adj\n";

/// Enough of a command to recognise it.
const MAX_LABEL_BYTES: usize = 200;

/// The command, if these are the arguments of a shell that runs one of the scripts.
pub fn wrapped_command<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    match arguments {
        [.., "-c", script, _shell_name, command] if script.starts_with(OPENING) => Some(command),
        _ => None,
    }
}

/// A command, shortened for lists.
pub fn label(command: &str) -> String {
    clip(command.trim(), MAX_LABEL_BYTES).into_owned()
}
