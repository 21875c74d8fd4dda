//! `send_message`.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::idempotency::{DeliveryState, Sent};
use super::mentions::{MAX_MENTIONS, Mention, Mentions, Report};
use super::message::Message;
use super::relay_client::{Delivery, RelayClient};
use super::roster::Roster;
use super::state::Custody;
use super::tools::SEND_MESSAGE;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::Action;
use crate::os;
use crate::policy::Request;
use crate::vault::{Resend, SendMessage, Signed, in_channel};

/// A refused event older than this is signed afresh. Buzz takes none older than 15 minutes.
const WORTH_RESENDING: Duration = Duration::from_secs(10 * 60);

/// Two calls ask for the same post exactly when these are equal.
#[derive(Debug, Hash)]
struct Post<'a> {
    content: &'a str,
    channel: ChannelId,
    reply_to: Option<EventId>,
    mentions: Vec<Mention<'a>>,
    broadcast: bool,
    idempotency_key: Option<&'a str>,
}

impl<'a> Post<'a> {
    fn parse(given: &Arguments<'a>) -> Result<Self, Refusal> {
        let mentions = || {
            given
                .list("mentions", MAX_MENTIONS)?
                .into_iter()
                .map(Mention::parse)
                .collect::<Result<_, _>>()
        };
        Ok(Self {
            content: given.content()?,
            channel: given.channel()?,
            reply_to: given.optional_event("reply_to")?,
            mentions: mentions()?,
            broadcast: given.flag("broadcast")?,
            idempotency_key: given.optional("idempotency_key")?,
        })
    }
}

#[derive(Serialize)]
struct Posted<'a> {
    event_id: EventId,
    channel: ChannelId,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<EventId>,
    accepted: bool,
    mentions: &'a Report,
}

/// A call that repeats the `idempotency_key` of a message that is stored. It is not charged.
struct Repeat(ChannelId);

impl Action for Repeat {
    fn request(&self) -> Request<'_> {
        in_channel(SEND_MESSAGE, Some(self.0))
    }

    fn audit_name(&self) -> Option<&str> {
        Some("repeat_message")
    }

    fn is_metered(&self) -> bool {
        false
    }
}

impl Custody {
    pub(super) async fn send_message(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let result = self.send_once(relay, given).await;
        if result.as_ref().err().is_none_or(|refusal| refusal.code == Code::OutcomeUnknown) {
            relay.context.session().note_spoken();
        }
        result
    }

    async fn send_once(
        &self,
        relay: &RelayClient<'_>,
        given: &Arguments<'_>,
    ) -> Result<Value, Refusal> {
        let post = Post::parse(given)?;
        let Some(key) = post.idempotency_key else {
            return self.answer(&self.post(relay, &post).await?, &post);
        };
        let mut slot = self.idempotency.claim(relay.context.session(), key).await;
        let is_same =
            slot.as_ref().is_some_and(|s| s.fingerprint == self.idempotency.fingerprint(&post));
        slot.take_if(|sent| match &sent.state {
            DeliveryState::Refused(event, _) => !is_same || event.age(os::now()) > WORTH_RESENDING,
            DeliveryState::Stored | DeliveryState::Unknown(_) => false,
        });
        match &mut *slot {
            Some(sent) if is_same => self.repeat(relay, &post, sent).await,
            Some(other) => Err(Refusal::invalid(format!(
                "This idempotency_key belongs to another message, event {}, so nothing was posted \
                now. Repeat that call unchanged, or use a new key.",
                other.id
            ))),
            unused => self.answer(unused.insert(self.post(relay, &post).await?), &post),
        }
    }

    /// An error means that nothing was signed.
    async fn post(&self, relay: &RelayClient<'_>, post: &Post<'_>) -> Result<Sent, Refusal> {
        let Post { channel, content, broadcast, .. } = *post;
        let mentions = Mentions::find(&post.mentions, content)?;
        let reply = match post.reply_to {
            Some(parent) => Some(
                Message::find(relay, parent, Some(channel))
                    .await?
                    .place_reply(channel, broadcast)?,
            ),
            None => None,
        };
        let mentions = match mentions.needs_roster() {
            true => mentions.resolve(&Roster::fetch(relay, channel).await?)?,
            false => mentions.resolve(&Roster::default())?,
        };
        let sign = |distinct| {
            let (content, mentions) = (content.to_owned(), mentions.notified.clone());
            let message = SendMessage { channel, content, reply, mentions, distinct };
            self.vault.sign_message(relay.context.authorize(message)?)
        };
        let (event, delivery) = relay.publish(sign).await?;
        let (id, state) = (event.id(), state_of(event, delivery));
        let root = reply.map(|reply| reply.root);
        Ok(Sent {
            fingerprint: self.idempotency.fingerprint(post),
            id,
            result: json!(Posted {
                event_id: id,
                channel,
                root,
                accepted: true,
                mentions: &mentions
            })
            .to_string()
            .into(),
            state,
        })
    }

    async fn repeat(
        &self,
        relay: &RelayClient<'_>,
        post: &Post<'_>,
        sent: &mut Sent,
    ) -> Result<Value, Refusal> {
        let (event, in_doubt) = match &sent.state {
            DeliveryState::Stored => {
                return relay
                    .context
                    .authorize(Repeat(post.channel))
                    .and_then(|_| self.answer(sent, post));
            }
            DeliveryState::Unknown(event) => (event.clone(), true),
            DeliveryState::Refused(event, _) => (event.clone(), false),
        };
        let event = match relay.context.authorize(Resend(event)) {
            // Refusing to ask again does not make the first copy less likely to be there.
            Err(refusal) if in_doubt => {
                return Err(Refusal { retry_after: refusal.retry_after, ..self.doubt(sent, post) });
            }
            permit => self.vault.renew(permit?)?,
        };
        let delivery = relay.resend(&event, in_doubt).await;
        sent.state = state_of(event, delivery);
        self.answer(sent, post)
    }

    fn answer(&self, sent: &Sent, post: &Post<'_>) -> Result<Value, Refusal> {
        match &sent.state {
            DeliveryState::Stored => Ok(serde_json::from_str(&sent.result).unwrap_or_default()),
            DeliveryState::Unknown(_) => Err(self.doubt(sent, post)),
            DeliveryState::Refused(_, refusal) => Err(refusal.clone()),
        }
    }

    fn doubt(&self, sent: &Sent, post: &Post<'_>) -> Refusal {
        // The cache dies with the process, so a retry after a drain would not be recognised.
        let can_settle = post.idempotency_key.is_some() && !self.draining.is_cancelled();
        let advice = match can_settle {
            true => "Repeat the call now, with the same idempotency_key, to find out.",
            false => "Sending it again could post it twice.",
        };
        let message =
            format!("The relay did not confirm event {}; it may be posted. {advice}", sent.id);
        Refusal::new(Code::OutcomeUnknown, message).retryable(can_settle)
    }
}

fn state_of(event: Signed, delivery: Delivery) -> DeliveryState {
    match delivery {
        Delivery::Accepted | Delivery::Collided => DeliveryState::Stored,
        Delivery::Unknown => DeliveryState::Unknown(event),
        Delivery::Refused(refusal) => DeliveryState::Refused(event, refusal),
    }
}
