//! A relay's reasons, put in our own words. Its text may quote the message, so none is kept.

use std::fmt;
use std::time::Duration;

use crate::domain::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    AuthRequired,
    RateLimited(Duration),
    /// The relay's own fault, which may pass.
    Fault,
    /// `OK false`, though it says that it has the event or its like.
    Duplicate,
    Final(&'static str),
}

const SIGN_IN_REFUSED: &str = "it wants a sign-in, and does not accept ours. Tell your operator";
const NOT_THE_OWNER: &str = "it does not know this owner for this agent. Set `auth_tag` to the \
    owner's attestation; a members-only relay may ignore that for an agent enrolled as a member itself";
const NOT_IN_CHANNEL: &str =
    "not a channel member, or no such channel. Ask its owner to add this agent";
const NOT_AT_RELAY: &str =
    "not a relay member. The operator must set `auth_tag`, or enrol this key";
const UNVERIFIED: &str = "verification failed. The operator must check that `relay` is the relay's own URL, and the clock";
const WRONG_CLOCK: &str =
    "the timestamp is too far from its own. The operator must correct the clock";
const WRONG_ROOT: &str =
    "the root does not match the thread's ancestry. Reply to its first message";

/// What a reason contains, and what we say. The first match counts, so prefixes come last.
const REASONS: [(&str, &str); 18] = [
    ("not authorized for this agent owner", NOT_THE_OWNER),
    ("freshness window", WRONG_CLOCK),
    ("not a channel member", NOT_IN_CHANNEL),
    ("not a relay member", NOT_AT_RELAY),
    ("channel is archived", "the channel is archived. Post elsewhere"),
    ("timestamp too far", WRONG_CLOCK),
    ("parent not found", "the reply's parent was not found. It may have been deleted"),
    ("different channel", "the reply's parent belongs to a different channel"),
    ("thread ancestry", WRONG_ROOT),
    ("depth limit", "the thread is too deep. Reply to its first message"),
    ("exceeds maximum size", "the content is too large. Send it in parts"),
    ("unknown event kind", "it does not take this kind of event. The operator must check `relay`"),
    ("verification failed", UNVERIFIED),
    ("invalid:", "it finds the request invalid. Tell your operator"),
    ("restricted:", "this key is restricted. Tell your operator"),
    ("blocked:", "this key or message is blocked. Tell your operator"),
    ("pow:", "it demands proof of work, which Keystile does not do"),
    ("mute:", "nobody was listening"),
];

impl Rejection {
    pub const NOT_IN_CHANNEL: Self = Self::Final(NOT_IN_CHANNEL);
    /// This limit is ours, not the relay's.
    pub const TOO_MUCH: Self =
        Self::Final("its answer is over 8 MiB. Ask for less, such as with a lower `limit`");
    pub const NOT_AT_RELAY: Self = Self::Final(NOT_AT_RELAY);
    pub const NOT_THE_OWNER: Self = Self::Final(NOT_THE_OWNER);
    pub const WANTS_IDENTITY: Self = Self::Final(
        "it wants a federated identity. The operator must give a valid Nostr-Federated-Identity in `buzz.headers`",
    );
    pub const UNVERIFIED: Self = Self::Final(UNVERIFIED);

    pub fn from_reason(reason: &str) -> Self {
        let known = REASONS.iter().find(|(phrase, _)| reason.contains(phrase));
        match (reason.split(':').next(), known) {
            (Some("rate-limited"), _) => Self::RateLimited(retry_hint(reason)),
            (Some("error"), _) => Self::Fault,
            (Some("duplicate"), _) => Self::Duplicate,
            (_, Some((_, ours))) => Self::Final(ours),
            (Some("auth-required"), _) => Self::AuthRequired,
            _ => Self::Final("it gave no reason that Keystile knows. Tell your operator"),
        }
    }

    /// Returns its label in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::AuthRequired => "auth",
            Self::RateLimited(_) => "quota",
            Self::Fault => "relay_fault",
            Self::Final(NOT_THE_OWNER) => "not_owner",
            Self::Final(WRONG_CLOCK) => "clock",
            Self::Duplicate | Self::Final(_) => "other",
        }
    }

    /// Reads the reason for a refused AUTH, after which one more sign-in is no remedy.
    pub fn of_sign_in(reason: &str) -> Self {
        match Self::from_reason(reason) {
            Self::AuthRequired => Self::Final(SIGN_IN_REFUSED),
            other => other,
        }
    }
}

/// Returns the `N` of `retry in Ns`, from a second to an hour.
fn retry_hint(reason: &str) -> Duration {
    let after = reason.split_once("retry in ").map_or("", |(_, after)| after);
    let digits = after.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    Duration::from_secs(digits.parse().unwrap_or(1).clamp(1, 3600))
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AuthRequired => SIGN_IN_REFUSED,
            Self::RateLimited(_) => "this key's quota is used up. Try again after retry_after_ms",
            Self::Fault => "it had an internal error. Try again later",
            Self::Duplicate => "it takes this for a duplicate",
            Self::Final(why) => why,
        })
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        let message = format!("Nothing was done. The relay refused: {rejection}.");
        match rejection {
            Rejection::RateLimited(wait) => Self::new(Code::RateLimited, message).retry_after(wait),
            _ => Self::new(Code::RelayRejected, message).retryable(rejection == Rejection::Fault),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_hint_is_read_and_bounded() {
        for (reason, seconds) in [
            ("rate-limited: quota exceeded; retry in 7s", 7),
            ("rate-limited: quota exceeded (events); retry in 40s", 40),
            ("rate-limited: too many concurrent requests", 1),
            ("rate-limited: retry in 0s", 1),
            ("rate-limited: retry in 18446744073709551615s", 3600),
        ] {
            let wait = Duration::from_secs(seconds);
            assert_eq!(Rejection::from_reason(reason), Rejection::RateLimited(wait), "{reason}");
        }
    }
}
