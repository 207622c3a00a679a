//! Pieces of the POSIX shell scripts that run on hosts and boxes.

pub use gateway_text::shell_quote as quote;

/// Bytes that need not be text, as one shell word.
pub fn bytes(bytes: &[u8]) -> String {
    let escapes: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"$(printf '{escapes}')\"")
}

/// A path as one shell word, in which a leading `~` is the account's home.
pub fn path(text: &str) -> String {
    match text.strip_prefix("~/") {
        Some(rest) => format!("\"$HOME\"/{}", quote(rest)),
        None => quote(text),
    }
}

/// The start of a script that looks for our files on a host.
///
/// It sets `$@` to the folders that may hold them, best first: `directory` alone, or else the usual
/// places. It also defines `ours FOLDER`, which tells whether a folder exists and can be trusted.
/// One in a shared temporary folder could have been made by another account.
pub fn places(directory: Option<&str>) -> String {
    const USUAL_PLACES: &str =
        r#""${HOME:-/nonexistent}/.outrigger" "/var/tmp/$OWN" "/tmp/$OWN" "/dev/shm/$OWN""#;
    const DEFINE_OURS: &str = r#"ours() { [ -d "$1" ] && { [ "$1" = "$BEST" ] || { [ -O "$1" ] && [ ! -L "$1" ]; }; }; }"#;

    let set_places = match directory {
        Some(directory) => format!("set -- {}", path(directory)),
        None => format!("OWN=outrigger-$(id -u); set -- {USUAL_PLACES}"),
    };
    format!("{set_places}; BEST=$1\n{DEFINE_OURS}\n")
}

/// A script without its comments and indentation, since some servers take only a few kilobytes of
/// command.
pub fn compact(script: &str) -> String {
    let lines = script.lines().map(str::trim);
    let code: Vec<_> = lines.filter(|line| !line.starts_with('#')).collect();
    code.join("\n")
}

/// The values of the lines `key=value` in a script's output.
pub fn values<'a>(output: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    output
        .lines()
        .filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}
