//! The warning that `diff`, `apply` and `publish` give when they may miss the newest work.

use gateway_ops::parse;
use outrigger_protocol::control::Session;

use crate::cli::terminal::screen;

/// `session` must have been read before the work is. A view from afterwards could show a checkpoint
/// that came too late for the command.
pub fn warn_if_anchor_is_behind(session: &Session) {
    if parse::is_anchor_behind(session) {
        screen::warn(
            "the session is still working, has unsaved work or has diverged, so this is its work \
             as last adopted",
        );
    }
}
