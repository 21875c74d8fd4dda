//! The one error shape that callers see.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Unauthenticated,
    SessionExpired,
    Denied,
    RateLimited,
    InvalidRequest,
    InvalidChannel,
    InvalidEventId,
    EmptyContent,
    ContentTooLarge,
    SecretInContent,
    TooLarge,
    NotFound,
    Unsupported,
    RelayRejected,
    RelayUnavailable,
    OutcomeUnknown,
    UpstreamTimeout,
    UpstreamFailed,
    PinMismatch,
    BindingMismatch,
    Overloaded,
    Internal,
}

impl Code {
    pub const ALL: [Self; 22] = [
        Self::Unauthenticated,
        Self::SessionExpired,
        Self::Denied,
        Self::RateLimited,
        Self::InvalidRequest,
        Self::InvalidChannel,
        Self::InvalidEventId,
        Self::EmptyContent,
        Self::ContentTooLarge,
        Self::SecretInContent,
        Self::TooLarge,
        Self::NotFound,
        Self::Unsupported,
        Self::RelayRejected,
        Self::RelayUnavailable,
        Self::OutcomeUnknown,
        Self::UpstreamTimeout,
        Self::UpstreamFailed,
        Self::PinMismatch,
        Self::BindingMismatch,
        Self::Overloaded,
        Self::Internal,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Unauthenticated => "unauthenticated",
            Self::SessionExpired => "session_expired",
            Self::Denied => "denied",
            Self::RateLimited => "rate_limited",
            Self::InvalidRequest => "invalid_request",
            Self::InvalidChannel => "invalid_channel",
            Self::InvalidEventId => "invalid_event_id",
            Self::EmptyContent => "empty_content",
            Self::ContentTooLarge => "content_too_large",
            Self::SecretInContent => "secret_in_content",
            Self::TooLarge => "too_large",
            Self::NotFound => "not_found",
            Self::Unsupported => "unsupported",
            Self::RelayRejected => "relay_rejected",
            Self::RelayUnavailable => "relay_unavailable",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::UpstreamTimeout => "upstream_timeout",
            Self::UpstreamFailed => "upstream_failed",
            Self::PinMismatch => "pin_mismatch",
            Self::BindingMismatch => "binding_mismatch",
            Self::Overloaded => "overloaded",
            Self::Internal => "internal",
        }
    }
}

/// Why a request was not carried out. The message says what to do next and quotes no caller text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub message: Cow<'static, str>,
    pub retryable: bool,
    pub retry_after: Option<Duration>,
    /// Every later request to this target will get it too.
    pub is_final: bool,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        let retryable = matches!(
            code,
            Code::RateLimited | Code::RelayUnavailable | Code::UpstreamFailed | Code::Overloaded
        );
        Self { code, message: message.into(), retryable, retry_after: None, is_final: false }
    }

    pub fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub fn secret_in_content() -> Self {
        let message = "An argument holds a secret key or a session token, so nothing was sent. \
            Take it out, and tell your operator where you found it.";
        Self::new(Code::SecretInContent, message)
    }

    #[must_use]
    pub fn retryable(self, retryable: bool) -> Self {
        Self { retryable, ..self }
    }

    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn to_json(&self) -> Value {
        let mut error = Map::new();
        error.insert("code".into(), self.code.as_str().into());
        error.insert("message".into(), self.message.as_ref().into());
        error.insert("retryable".into(), self.retryable.into());
        if let Some(wait) = self.retry_after {
            // Rounded up, so that a caller who waits this long is not refused again.
            let millis = u64::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
            error.insert("retry_after_ms".into(), millis.into());
        }
        error.extend(self.is_final.then(|| ("final".into(), true.into())));
        json!({ "error": error })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl AsMut<Self> for Refusal {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl std::error::Error for Refusal {}
