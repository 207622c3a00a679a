//! The user's terminal. Results go to standard output, and progress to standard error.
//!
//! - [`screen`]: all printing, and the status line.
//! - [`document`]: patches and exports, which must stay exact in a pipe.
//! - [`style`]: colours, and when to use them.
//! - [`input`]: prompts, images and answers to questions.
//! - [`interrupt`]: Ctrl-C and other signals.

pub mod document;
pub mod input;
pub mod interrupt;
pub mod screen;
mod style;

use std::time::Duration;

pub use self::style::TextStyle;

/// A wait that is over sooner needs no explaining.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Awaits `work`, and prints `explanation` if that takes a while.
pub async fn explain_if_slow<T>(explanation: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(QUIET_WAIT, &mut work).await {
        return result;
    }
    screen::note(TextStyle::Dim, explanation);
    work.await
}
