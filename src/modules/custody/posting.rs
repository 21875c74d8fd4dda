//! Signing and posting a message, at most once for each idempotency key.

use serde_json::{Value, json};

use super::call::Call;
use super::idempotency::{Claim, DeliveryState, Outcome, Record};
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::Action;
use crate::os;
use crate::policy::Request;
use crate::vault::{SendMessage, Signed, in_channel};

/// A refused event older than this is signed afresh. Buzz takes none older than 15 minutes.
pub const MAX_RESEND_AGE_SECONDS: u64 = 10 * 60;

/// A call of this tool that repeats the `idempotency_key` of a message that is stored. It is not charged.
struct Repeat(&'static str, ChannelId);

impl Action for Repeat {
    fn request(&self) -> Request<'_> {
        in_channel(self.0, Some(self.1))
    }

    fn audit_name(&self) -> Option<&str> {
        Some("repeat_message")
    }

    fn is_metered(&self) -> bool {
        false
    }
}

impl Call<'_> {
    /// `compose` gives the message and the tool's result, and is not run for a repeat. `keyed` is the
    /// call's idempotency key, with a fingerprint of its other arguments.
    pub async fn post_in(
        &self,
        channel: ChannelId,
        keyed: Option<(&str, String)>,
        compose: impl Future<Output = Result<(SendMessage, Value), Refusal>>,
    ) -> Result<Value, Refusal> {
        let outcome = self.post_once(channel, keyed, compose).await;
        match &outcome {
            Err(refusal) if refusal.code != Code::OutcomeUnknown => {
                self.custody.channel_types.forget_if_unknown(channel)
            }
            _ => self.context.session().note_spoken(),
        }
        outcome
    }

    async fn post_once(
        &self,
        channel: ChannelId,
        keyed: Option<(&str, String)>,
        compose: impl Future<Output = Result<(SendMessage, Value), Refusal>>,
    ) -> Result<Value, Refusal> {
        let Some((key, fingerprint)) = keyed else {
            let (message, result) = compose.await?;
            return self.post(&message, result).await;
        };
        let claim = self.custody.idempotency.claim(self.context.session(), key).await;
        // A refused post gives up its key to other text, and to a fresh signature.
        let holds_key = |record: &Record| {
            let age = os::now().unix_seconds().saturating_sub(record.signed_at);
            record.outcome != Outcome::Refused
                || (record.fingerprint == fingerprint && age <= MAX_RESEND_AGE_SECONDS)
        };
        match claim.record().filter(holds_key) {
            None => self.post_with_key(compose.await?, fingerprint, &claim).await,
            Some(record) if record.fingerprint == fingerprint => {
                self.repeat(channel, record, &claim).await
            }
            Some(other) => Err(Refusal::invalid(format!(
                "This idempotency_key belongs to another message, event {}, so nothing was posted \
                now. Repeat that call unchanged, or use a new key.",
                other.id
            ))),
        }
    }

    /// Posts a message that has no idempotency key.
    pub async fn post(&self, message: &SendMessage, result: Value) -> Result<Value, Refusal> {
        let (id, state) = self.relay.publish(&|distinct| self.sign(message, distinct)).await?;
        state.answer(with_id(result, id), || outcome_unknown(id, false))
    }

    fn sign(&self, message: &SendMessage, distinct: bool) -> Result<Signed, Refusal> {
        let permit = self.context.authorize(SendMessage { distinct, ..message.clone() })?;
        self.custody.vault.sign_message(permit)
    }

    /// Each event is recorded before it is sent, so no crash can make a retry sign another.
    async fn post_with_key(
        &self,
        (message, result): (SendMessage, Value),
        fingerprint: String,
        claim: &Claim<'_>,
    ) -> Result<Value, Refusal> {
        let mut distinct = false;
        loop {
            let event = self.sign(&message, distinct)?;
            let record = Record {
                fingerprint: fingerprint.clone(),
                id: event.id(),
                signed_at: event.created_at(),
                result: result.clone(),
                outcome: Outcome::Unknown,
                event: event.to_saved(),
            };
            claim.begin(&record).await?;
            match self.relay.deliver(&event, false).await {
                // Another process with this key did the same in the same second.
                DeliveryState::Collided if !distinct => {
                    claim.forget();
                    distinct = true;
                }
                state => return self.finish(record, self.relay.record(&event, state), claim).await,
            }
        }
    }

    async fn repeat(
        &self,
        channel: ChannelId,
        mut record: Record,
        claim: &Claim<'_>,
    ) -> Result<Value, Refusal> {
        if record.outcome == Outcome::Stored {
            self.context.authorize(Repeat(self.relay.tool, channel)).map(drop)?;
            return Ok(with_id(record.result, record.id));
        }
        let saved = record.event.as_deref().and_then(|it| self.custody.vault.read_saved(it));
        let resend = saved.ok_or_else(|| outcome_unknown(record.id, false))?;
        let in_doubt = record.outcome == Outcome::Unknown;
        let event = match self.context.authorize(resend) {
            // Refusing to ask again does not make the first copy less likely to be there.
            Err(Refusal { retry_after, .. }) if in_doubt => {
                let unknown = outcome_unknown(record.id, self.can_settle(claim));
                return Err(Refusal { retry_after, ..unknown });
            }
            permit => self.custody.vault.renew(permit?)?,
        };
        if !in_doubt {
            record.outcome = Outcome::Unknown;
            claim.begin(&record).await?;
        }
        self.finish(record, self.relay.resend(&event, in_doubt).await, claim).await
    }

    async fn finish(
        &self,
        mut record: Record,
        state: DeliveryState,
        claim: &Claim<'_>,
    ) -> Result<Value, Refusal> {
        record.note(&state);
        claim.finish(&record).await;
        let Record { id, result, .. } = record;
        state.answer(with_id(result, id), || outcome_unknown(id, self.can_settle(claim)))
    }

    /// Without a journal, a retry after a drain would not be recognised.
    fn can_settle(&self, claim: &Claim<'_>) -> bool {
        claim.is_durable() || !self.custody.draining.is_cancelled()
    }
}

fn with_id(mut result: Value, id: EventId) -> Value {
    if let Some(members) = result.as_object_mut() {
        members.insert("event_id".into(), json!(id));
    }
    result
}

fn outcome_unknown(id: EventId, can_settle: bool) -> Refusal {
    let advice = match can_settle {
        true => "Repeat the call now, with the same idempotency_key, to find out.",
        false => "Sending it again could post it twice.",
    };
    let message = format!("The relay did not confirm event {id}; it may be posted. {advice}");
    Refusal::new(Code::OutcomeUnknown, message).retryable(can_settle)
}
