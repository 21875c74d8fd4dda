//! The one error shape that callers see.

use std::{borrow::Cow, fmt, time::Duration};

use serde_json::{Map, Value, json};

use super::approval_id::ApprovalId;

/// Declares each code once, with its name on the wire.
macro_rules! codes {
    ($($code:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($code,)* }

        impl Code {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$code),*];

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$code => $name,)* }
            }
        }
    };
}

codes! {
    Unauthenticated = "unauthenticated",
    SessionExpired = "session_expired",
    Denied = "denied",
    ApprovalPending = "approval_pending",
    ApprovalRejected = "approval_rejected",
    RateLimited = "rate_limited",
    InvalidRequest = "invalid_request",
    InvalidChannel = "invalid_channel",
    InvalidEventId = "invalid_event_id",
    EmptyContent = "empty_content",
    ContentTooLarge = "content_too_large",
    SecretInContent = "secret_in_content",
    TooLarge = "too_large",
    NotFound = "not_found",
    Conflict = "conflict",
    Unsupported = "unsupported",
    RelayRejected = "relay_rejected",
    RelayUnavailable = "relay_unavailable",
    OutcomeUnknown = "outcome_unknown",
    UpstreamTimeout = "upstream_timeout",
    UpstreamFailed = "upstream_failed",
    ToolError = "tool_error",
    PinMismatch = "pin_mismatch",
    BindingMismatch = "binding_mismatch",
    Overloaded = "overloaded",
    Internal = "internal",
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
    /// The question that it is about.
    pub approval: Option<ApprovalId>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        let retryable = matches!(
            code,
            Code::ApprovalPending
                | Code::RateLimited
                | Code::RelayUnavailable
                | Code::UpstreamFailed
                | Code::Overloaded
        );
        Self {
            code,
            message: message.into(),
            retryable,
            retry_after: None,
            is_final: false,
            approval: None,
        }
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
        error.extend(self.approval.map(|id| ("approval".into(), json!(id))));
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
