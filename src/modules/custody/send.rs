//! `send_message`.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::Custody;
use super::arguments::Post;
use super::courier::{Courier, Delivery};
use super::idempotency::{Fate, Sent};
use super::mentions::{Mentions, Report};
use super::roster::Roster;
use super::thread::place_reply;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::{Action, Scope, Subject};
use crate::modules::Call;
use crate::os;
use crate::vault::{BUZZ, SEND_MESSAGE, SendMessage, Signed};

/// A refused event older than this is signed afresh. Buzz takes none older than 15 minutes.
const WORTH_RESENDING: Duration = Duration::from_secs(10 * 60);

#[derive(Serialize)]
struct Posted<'a> {
    event_id: EventId,
    channel: ChannelId,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<EventId>,
    accepted: bool,
    mentions: &'a Report,
}

/// A call that repeats an `idempotency_key`. It is charged only if it has to send again.
struct Repeat {
    channel: ChannelId,
    resends: bool,
}

impl Action for Repeat {
    fn scope(&self) -> Scope<'_> {
        let Self { channel, resends } = *self;
        Scope {
            target: BUZZ,
            action: "repeat_message",
            subject: Subject::Builtin { tool: SEND_MESSAGE, channel: Some(channel) },
            metered: resends,
        }
    }
}

impl Custody {
    pub(super) async fn send_message(&self, call: &Call) -> Result<Value, Refusal> {
        let courier = Courier::new(self, call);
        let post = Post::parse(call, &self.vault, self.relay.max_frame())?;
        let Some(key) = post.idempotency_key else {
            return self.answer(&self.post(&courier, &post).await?, &post);
        };
        let mut slot = self.ledger.claim(call.caller.session(), key).await;
        let is_same =
            slot.as_ref().is_some_and(|s| s.fingerprint == self.ledger.fingerprint(&post));
        slot.take_if(|sent| match &sent.fate {
            Fate::Refused(event, _) => !is_same || event.age(os::now()) > WORTH_RESENDING,
            Fate::Stored | Fate::Unknown(_) => false,
        });
        match &mut *slot {
            Some(sent) if is_same => self.repeat(&courier, &post, sent).await,
            Some(other) => Err(Refusal::invalid(format!(
                "This idempotency_key belongs to another message, event {}, so nothing was posted \
                now. Repeat that call unchanged, or use a new key.",
                other.id
            ))),
            unused => self.answer(unused.insert(self.post(&courier, &post).await?), &post),
        }
    }

    /// An error means that nothing was signed.
    async fn post(&self, courier: &Courier<'_>, post: &Post<'_>) -> Result<Sent, Refusal> {
        let Post { channel, content, broadcast, .. } = *post;
        let mentions = Mentions::find(&post.mentions, content)?;
        let reply = match post.reply_to {
            Some(parent) => Some(place_reply(courier, channel, parent, broadcast).await?),
            None => None,
        };
        let mentions = match mentions.needs_roster() {
            true => mentions.resolve(&Roster::fetch(courier, channel).await?)?,
            false => mentions.resolve(&Roster::default())?,
        };
        let mut distinct = false;
        let (id, fate) = loop {
            let (content, mentions) = (content.to_owned(), mentions.notified.clone());
            let message = SendMessage { channel, content, reply, mentions, distinct };
            let event = self.vault.sign_message(courier.call.authorize(message)?)?;
            match courier.publish(&event, false).await {
                // Another process with this key posted the same text in the same second.
                Delivery::Collided if !distinct => distinct = true,
                delivery => break (event.id(), conclude(courier.call, event, delivery)),
            }
        };
        let root = reply.map(|reply| reply.root);
        Ok(Sent {
            fingerprint: self.ledger.fingerprint(post),
            id,
            result: json!(Posted {
                event_id: id,
                channel,
                root,
                accepted: true,
                mentions: &mentions
            }),
            fate,
        })
    }

    async fn repeat(
        &self,
        courier: &Courier<'_>,
        post: &Post<'_>,
        sent: &mut Sent,
    ) -> Result<Value, Refusal> {
        let (event, in_doubt) = match &sent.fate {
            Fate::Stored => (None, false),
            Fate::Unknown(event) => (Some(event.clone()), true),
            Fate::Refused(event, _) => (Some(event.clone()), false),
        };
        let repeat = Repeat { channel: post.channel, resends: event.is_some() };
        match (courier.call.authorize(repeat), event) {
            // Refusing to ask again does not make the first copy less likely to be there.
            (Err(refusal), _) if in_doubt => {
                return Err(Refusal { retry_after: refusal.retry_after, ..self.doubt(sent, post) });
            }
            (Err(refusal), _) => return Err(refusal),
            (Ok(_), Some(event)) => {
                let delivery = courier.publish(&event, in_doubt).await;
                sent.fate = conclude(courier.call, event, delivery);
            }
            (Ok(_), None) => {}
        }
        self.answer(sent, post)
    }

    fn answer(&self, sent: &Sent, post: &Post<'_>) -> Result<Value, Refusal> {
        match &sent.fate {
            Fate::Stored => Ok(sent.result.clone()),
            Fate::Unknown(_) => Err(self.doubt(sent, post)),
            Fate::Refused(_, refusal) => Err(refusal.clone()),
        }
    }

    fn doubt(&self, sent: &Sent, post: &Post<'_>) -> Refusal {
        // The ledger dies with the process, so a retry after a drain would not be recognised.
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

/// Puts the event's fate on record.
fn conclude(call: &Call, event: Signed, delivery: Delivery) -> Fate {
    let id = event.id();
    let (failure, fate) = match delivery {
        Delivery::Accepted | Delivery::Collided => (None, Fate::Stored),
        Delivery::Unknown => (Some(Code::OutcomeUnknown), Fate::Unknown(event)),
        Delivery::Refused(refusal) => (Some(refusal.code), Fate::Refused(event, refusal)),
    };
    call.engine().published(&call.caller, BUZZ, id, failure, os::now());
    fate
}
