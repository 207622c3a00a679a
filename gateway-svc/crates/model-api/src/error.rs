//! Why a model call failed, whether it is worth repeating, and what the operator can do about it.

use std::time::Duration;

use gateway_domain::advice::{Advice, Advise, Remedy};

/// A failure that is fit to show and store: short, on one line, and without the key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the model provider {provider:?} {cause} ({detail}); {}", cause.what_to_check(provider))]
pub struct Error {
    pub(crate) provider: String,
    /// The kind of failure, which decides what the caller tries next.
    pub cause: ErrorCause,
    pub(crate) detail: String,
    /// Whether the same request may succeed later. The provider's hint overrules the cause.
    pub is_transient: bool,
    /// The wait that the provider asked for, if it asked for one.
    pub retry_after: Option<Duration>,
}

impl Error {
    /// The cause without the advice, for audit rows and progress lines.
    pub fn summary(&self) -> String {
        format!("{} ({})", self.cause, self.detail)
    }
}

impl Advise for Error {
    fn advice(&self) -> Option<Advice> {
        match self.cause {
            ErrorCause::Quota | ErrorCause::RateLimit | ErrorCause::Server => {
                Some(Remedy::ChooseModel.into())
            }
            _ => None,
        }
    }
}

/// The kinds of failure. Each one's text completes "the model provider …".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ErrorCause {
    /// The key could not be read, so nothing was sent.
    #[error("has no usable key")]
    NoKey,
    /// The key is wrong, revoked or not allowed to do this.
    #[error("refused the key")]
    KeyRefused,
    /// The account must be paid for before any call can succeed.
    #[error("says that the quota or credit is spent")]
    Quota,
    /// The provider answered with "not found" or a redirect.
    #[error("does not know the model or the URL")]
    UnknownModel,
    /// The request is too long. A compaction may help.
    #[error("says that the conversation does not fit the model's context window")]
    Overflow,
    /// An image was refused, and would be on every call until it is left out.
    #[error("refused an image")]
    ImageRefused,
    /// Old reasoning was refused, and would be on every call until a compaction.
    #[error("refused a part of the conversation")]
    HistoryRefused,
    /// The request was refused for any other reason, such as an unknown option.
    #[error("refused the request")]
    RequestRefused,
    /// The provider's usage policy stopped the conversation. Sending it again can count against the
    /// account.
    #[error("stopped the conversation under its usage policy")]
    Policy,
    /// The provider answered 429, or said as much in a stream.
    #[error("is limiting the rate of requests")]
    RateLimit,
    /// The provider reported a fault on its own side.
    #[error("failed")]
    Server,
    /// No HTTP response came.
    #[error("cannot be reached")]
    Unreachable,
    /// No output came within `stall_deadline`.
    #[error("stalled")]
    Stalled,
    /// The stream was cut, or did not follow the API.
    #[error("sent a broken reply")]
    Broken,
    /// The reply passed `limits.max_reply_bytes`.
    #[error("sent a reply over the size limit")]
    TooLarge,
}

impl ErrorCause {
    /// The value of `error.type` in a span.
    pub fn word(self) -> &'static str {
        match self {
            Self::NoKey | Self::KeyRefused => "key",
            Self::Quota => "quota",
            Self::UnknownModel => "model",
            Self::Overflow => "overflow",
            Self::ImageRefused | Self::HistoryRefused | Self::RequestRefused | Self::Policy => {
                "refused"
            }
            Self::RateLimit => "rate_limit",
            Self::Server => "server_error",
            Self::Unreachable => "unreachable",
            Self::Stalled => "stalled",
            Self::Broken => "broken",
            Self::TooLarge => "too_large",
        }
    }

    pub(crate) fn is_transient(self) -> bool {
        matches!(
            self,
            Self::RateLimit | Self::Server | Self::Unreachable | Self::Stalled | Self::Broken
        )
    }

    /// The way out that reads the same in every front end.
    fn what_to_check(self, provider: &str) -> String {
        let table = format!("[models.{provider}]");
        match self {
            Self::NoKey | Self::KeyRefused => format!("check the key that {table} names"),
            Self::Quota => "add credit".into(),
            Self::UnknownModel => format!("check `models` and `base_url` in {table}"),
            Self::Overflow => format!(
                "give the model a larger window, and set `context_window` in {table} to match"
            ),
            Self::ImageRefused => {
                format!("if the model takes none, set `images = false` in {table}")
            }
            Self::HistoryRefused | Self::RequestRefused => {
                format!("check `api` and the model's options in {table}")
            }
            Self::Policy => "read what the agent did before you go on".into(),
            Self::RateLimit | Self::Server => "try again later".into(),
            Self::Unreachable => {
                format!("check that the server is running, and `base_url` in {table}")
            }
            Self::Stalled => {
                format!("if the model is only slow, raise `stall_deadline` in {table}")
            }
            Self::Broken => format!("if it keeps happening, check `api` and `base_url` in {table}"),
            Self::TooLarge => "raise `max_reply_bytes` in [limits]".into(),
        }
    }
}
