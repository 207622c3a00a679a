//! The commands that our advice tells the user to run.

use super::format;

/// Words commands as this user can paste them: with the program as it was called, and its home.
pub struct SuggestedCommands {
    /// Empty, or with a leading space.
    global_options: String,
}

impl SuggestedCommands {
    pub fn new(global_options: String) -> Self {
        Self { global_options }
    }

    pub fn command(&self, arguments: &str) -> String {
        let program = std::env::args_os().next().unwrap_or_default();
        let program = format::shell_word(&program.to_string_lossy());
        format!("{program} {arguments}{}", self.global_options)
    }
}
