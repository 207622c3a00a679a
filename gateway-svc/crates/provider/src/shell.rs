//! Pieces of the POSIX shell scripts that run on hosts and boxes.

pub use gateway_text::shell_quote as quote;

/// Bytes that need not be text, as one shell word.
pub fn bytes(bytes: &[u8]) -> String {
    format!(
        "\"$(printf '{}')\"",
        bytes
            .iter()
            .map(|byte| format!("\\{byte:03o}"))
            .collect::<String>()
    )
}

/// A path as one shell word, in which a leading `~` is the account's home.
pub fn path(text: &str) -> String {
    text.strip_prefix("~/")
        .map_or_else(|| quote(text), |rest| format!("\"$HOME\"/{}", quote(rest)))
}

/// Sets `$@` to the places that may hold our files, best first. `ours PLACE` then tells whether one exists and can be
/// trusted: in a shared temporary folder, another account could have made it.
pub fn places(directory: Option<&str>) -> String {
    const USUAL: &str =
        r#""${HOME:-/nonexistent}/.outrigger" "/var/tmp/$OWN" "/tmp/$OWN" "/dev/shm/$OWN""#;
    const OURS: &str = r#"ours() { [ -d "$1" ] && { [ "$1" = "$BEST" ] || { [ -O "$1" ] && [ ! -L "$1" ]; }; }; }"#;
    let set = match directory {
        Some(directory) => format!("set -- {}", path(directory)),
        None => format!("OWN=outrigger-$(id -u); set -- {USUAL}"),
    };
    format!("{set}; BEST=$1\n{OURS}\n")
}

/// A script without its comments and indentation, since some servers take only a few kilobytes of command.
pub fn compact(script: &str) -> String {
    Vec::from_iter(
        script
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#')),
    )
    .join("\n")
}

/// The values of the lines `key=value` in a script's output.
pub fn values<'a>(output: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    output
        .lines()
        .filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}
